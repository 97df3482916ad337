"""Withdraw, "stop", and a message that comes while the model thinks."""

import asyncio
import copy

import pytest

from tests.harness import eventually, execute
from tests.slack.team import POST, WITH_TOKEN, audit, card_in, settled
from tests.standins import hang


async def waiting_for_second(stage, bot, slack, site):
    await stage.secret(approvers=(slack.bob, slack.admin))
    await stage.tool("flip_flag", WITH_TOKEN, secrets=["API_TOKEN"], writes=True)
    own = await stage.card(slack.alice, slack.general, "flip_flag", {"url": site.url, "method": "POST"})
    await slack.click(slack.alice, own, "Approve")
    await settled(bot, own, "Approved")
    return await card_in(bot, slack.general, own.thread_ts), await card_in(bot, slack.dm(slack.admin), None)


@pytest.mark.parametrize("way", ["button", "admin", "word", "model"])
async def test_a_waiting_card_can_be_taken_back(stage, bot, slack, model, site, way):
    card, in_dm = await waiting_for_second(stage, bot, slack, site)
    stale = copy.copy(in_dm)
    asked = len(model.requests)
    if way == "word":
        await slack.mention(slack.alice, slack.general, " Cancel! ", card.thread_ts)
    elif way == "model":
        assert (
            "Withdrew 1 request"
            in (await stage.run(slack.alice, slack.general, "approval.withdraw", thread=card.thread_ts)).markdown
        )
        asked += 2
    else:
        assert "Only the person who asked, or an admin" in (await bot.click_reply(slack.bob, card, "Withdraw")).shown
        await slack.click(slack.alice if way == "button" else slack.admin, card, "Withdraw")
    for each in (card, in_dm):
        await settled(bot, each, "Withdrawn by")
    assert "already decided" in (await bot.click_reply(slack.admin, stale, "Approve")).shown
    assert (site.hits, len(model.requests), len(await audit(bot, action="withdrew"))) == ([], asked, 1)


async def test_stop_ends_a_turn_with_no_model_and_is_an_ordinary_word_when_nothing_runs(bot, slack, model):
    dm = slack.dm(slack.alice)
    model.script(hang())
    thread = await slack.say(slack.alice, dm, "think hard")
    await eventually(lambda: model.requests)
    await slack.say(slack.alice, dm, "STOP.")
    await slack.wait_for(dm, thread, "Stopped")
    assert len(model.requests) == 1
    assert (await bot.ask(slack.alice, dm, "stop", "Stop what?")).markdown == "Stop what?"


async def wrote_again(stage, slack, thread):
    await slack.say(slack.alice, slack.general, "Wait, not in production", thread)
    async with stage.store() as store:
        while not await store.messages.in_state("queued"):
            await asyncio.sleep(0.02)


async def test_a_message_reaches_the_model_before_its_next_step(stage, bot, slack, model, site):
    await stage.tool("deploy", POST, writes=True)
    args = {"url": site.url}
    await stage.approve(slack.alice, await stage.card(slack.alice, slack.general, "deploy", args), "Always allow")
    thinking = asyncio.Event()
    model.script(execute("deploy", args).held(thinking), "Understood.")
    thread = await slack.mention(slack.alice, slack.general, "deploy it")
    await wrote_again(stage, slack, thread)
    thinking.set()
    await slack.wait_for(slack.general, thread, "Understood.")
    assert "not in production" in model.requests[-1].last_user_text and "deploy it" in model.requests[-1].text
    assert len(site.hits) == 1


async def test_no_write_starts_while_a_message_is_unread(stage, bot, slack, model, site):
    await stage.tool("deploy", f'await fetch(args.url + "/hang"); {POST}', writes=True)
    card = await stage.card(slack.alice, slack.general, "deploy", {"url": site.url})
    model.script("Understood.")
    await slack.click(slack.alice, card, "Approve")
    await eventually(lambda: site.hits)
    await wrote_again(stage, slack, card.thread_ts)
    site.release.set()
    await slack.wait_for(slack.general, card.thread_ts, "Understood.")
    assert "not in production" in model.requests[-1].last_user_text and "was not sent" in model.requests[-1].text
    assert [hit[0] for hit in site.hits] == ["GET"]
