"""Approvals of secrets and of writes."""

import asyncio
import copy

import pytest

from tests.harness import build, eventually, execute
from tests.slack.team import (
    HOSTILE,
    POST,
    WITH_TOKEN,
    add_secret,
    ask_for_card,
    audit,
    card_in,
    make,
    press_in_home,
    said,
    settled,
    showing,
    use,
)
from tests.standins import fail


def build_post(site, code=POST, **args):
    return build("file_ticket", code, {"url": f"{site.url}/tickets", **args}, writes=True)


async def decide(bot, user, card, button, answer="Filed."):
    bot.model.script(answer)
    await bot.slack.click(user, card, button)
    await bot.slack.wait_for(card.channel, card.thread_ts, answer)


async def test_a_secrets_card_survives_a_restart_and_runs_once_however_it_is_clicked(bot, slack, model, site):
    await add_secret(bot, slack.admin, "shared")
    building = build("call_api", WITH_TOKEN, {"url": f"{site.url}/a"}, secrets=["API_TOKEN"], hosts=[site.host])
    card = await ask_for_card(bot, slack.bob, slack.general, building)
    for fact in (f"API_TOKEN ({site.host})", f"Hosts: {site.host}", "Ada or an admin", "only to read"):
        assert fact in card.shown
    for user, button in ((slack.bob, "Approve"), (slack.alice, "Deny")):
        refusal = await bot.click_reply(user, card, button)
        assert "Only the secret's owner or an admin" in refusal.shown and refusal.visible_to == user
    assert WITH_TOKEN in (await bot.open_modal(slack.alice, card, "View code")).shown
    assert site.hits == []

    await bot.restart()
    stale, in_dm = copy.copy(card), await card_in(bot, slack.dm(slack.admin), None)
    model.script("Carried on.")
    await asyncio.gather(*(slack.click(slack.admin, each, "Approve") for each in (card, stale, in_dm)))
    await slack.wait_for(slack.general, card.thread_ts, "Carried on.")
    assert "page /a" in model.requests[-1].last_user_text and "do it" in model.requests[-1].text
    for each in (card, in_dm):
        await settled(bot, each, "Approved by Ada")
    assert "already decided" in (await bot.click_reply(slack.admin, stale, "Deny")).shown
    assert len(site.hits) == 1


async def test_a_write_shows_its_exact_arguments_and_asks_the_requester_each_time(bot, slack, model, site):
    card = await ask_for_card(bot, slack.alice, slack.general, build_post(site, title=f"pay \u202e01 {HOSTILE}"))
    assert f"Title: pay \\u202e01 {HOSTILE}" in card.shown
    assert f'"title": "pay \\u202e01 {HOSTILE}"' in (await bot.open_modal(slack.alice, card, "Details")).shown
    for user in (slack.bob, slack.admin):
        assert "Only the person who asked" in (await bot.click_reply(user, card, "Approve")).shown

    model.script(execute("file_ticket", {"url": f"{site.url}/tickets", "title": f"pay \u202e01 {HOSTILE}"}))
    await slack.click(slack.alice, card, "Approve")
    await settled(bot, card, "Approved by Alice")
    await slack.click(slack.alice, await card_in(bot, slack.general, card.thread_ts), "Deny")
    await slack.wait_for(slack.general, card.thread_ts, "Denied by Alice")
    await bot.ask(slack.alice, slack.general, "so?", "Denied.", thread=card.thread_ts)
    assert "was denied" in model.requests[-1].last_user_text
    assert [hit[0] for hit in site.hits] == ["POST"]
    assert "limited to 6,000" in await use(bot, slack.alice, slack.general, "file_ticket", {"body": "x" * 6000})
    longest = await ask_for_card(bot, slack.alice, slack.general, execute("file_ticket", {"body": "é" * 5950 + "end"}))
    assert "éend" in longest.shown
    assert slack.pings == []


async def test_always_allow_is_for_one_person_and_one_version_and_can_be_taken_back(bot, slack, site):
    await decide(
        bot, slack.alice, await ask_for_card(bot, slack.alice, slack.general, build_post(site)), "Always allow"
    )
    run = f'run file_ticket {{"url": "{site.url}"}}'
    assert "posted" in await said(bot, slack.alice, run)
    assert "approval" in await said(bot, slack.bob, run)
    await ask_for_card(bot, slack.alice, slack.general, build_post(site, f"{POST} // v2"))

    assert "Always allow for file_ticket" in (await slack.open_home(slack.alice)).shown
    assert "Ask me again" not in (await press_in_home(bot, slack.alice, "Ask me again", "From now on")).buttons
    assert "approval" in await said(bot, slack.alice, run)
    assert len(site.hits) == 2
    assert [each["action"] for each in await audit(bot) if each["outcome"] == "always"] == ["approved", "revoked"]


async def test_a_write_with_a_secret_needs_both_and_a_slash_command_stays_private(bot, slack, model, site):
    await add_secret(bot, slack.admin, "shared")
    args = {"url": site.url, "method": "POST"}
    building = build("call_api", WITH_TOKEN, args, secrets=["API_TOKEN"], writes=True)
    first = await ask_for_card(bot, slack.bob, slack.random, building)
    await slack.click(slack.admin, first, "Approve")
    await decide(bot, slack.bob, await card_in(bot, slack.random, first.thread_ts, "Always allow"), "Approve")
    assert [hit[0] for hit in site.hits] == ["POST"]

    await add_secret(bot, slack.admin, "shared", hosts=f"{site.host} more.test")
    run = f'run call_api {{"url": "{site.url}/b"}}'
    await said(bot, slack.alice, run)
    await slack.click(slack.admin, await card_in(bot, slack.dm(slack.admin), None), "Deny")
    await slack.wait_for(slack.dm(slack.alice), None, "Ada denied the run of call_api v1")

    replies = await slack.command(slack.alice, slack.general, run)
    await slack.click(slack.admin, await card_in(bot, slack.dm(slack.admin), None), "Approve")
    card = await slack.until(lambda: next((each for each in replies if "Always allow" in each.buttons), None))
    await slack.click(slack.alice, card, "Approve")
    await slack.until(lambda: "page /b" in replies.shown)
    assert slack.messages(slack.general) == []


async def test_an_approval_expires_and_the_agent_view_stops_waiting(world, slack, site):
    slack.agent = True
    slack.scopes.add("assistant:write")
    bot = await world.start(approval_hours=4 / 3600, agent_view=True)
    waiting = await bot.ask(slack.alice, slack.general, "do it", build_post(site))
    thread = waiting.thread_ts
    stale = copy.copy(await card_in(bot, slack.general, thread))
    await bot.restart()
    await slack.wait_for(slack.general, thread, "expired with no decision, so it did not run")
    await slack.until(lambda: not showing(bot, slack.general, thread, "[Approve]"))
    await slack.until(lambda: slack.statuses[slack.general, thread] == "active")
    assert "expired" in (await bot.click_reply(slack.alice, stale, "Approve")).shown
    assert site.hits == []
    assert [(each["subject"], each["outcome"]) for each in await audit(bot, action="expired")] == [
        ("file_ticket", "write")
    ]


@pytest.mark.parametrize("button", ["Approve", "Always allow"])
async def test_retry_after_an_approved_run_asks_only_the_model(world, slack, model, site, button):
    bot = await world.start(model_attempts=1)
    card = await ask_for_card(bot, slack.alice, slack.general, build_post(site))
    model.script(fail("503"), "Filed.")
    await slack.click(slack.alice, card, button)
    await slack.click(slack.alice, await card_in(bot, slack.general, card.thread_ts, "Retry"), "Retry")
    await slack.wait_for(slack.general, card.thread_ts, "Filed.")
    assert "<output>\nposted" in model.requests[-1].last_user_text
    assert len(site.hits) == 1


async def test_a_long_tools_card_fits_a_message_and_one_that_slack_refuses_points_to_the_home_tab(bot, slack, site):
    await add_secret(bot, slack.admin, "shared")
    code = WITH_TOKEN + "\n// padding" * 2000
    building = build("call_api", code, {"url": site.url}, secrets=["API_TOKEN"])
    card = await ask_for_card(bot, slack.alice, slack.general, building)
    assert "more characters" in (await bot.open_modal(slack.alice, card, "Details")).shown

    slack.inject("chat.postMessage", error="msg_blocks_too_long", when=lambda args: "Always allow" in str(args))
    waiting = await bot.ask(slack.alice, slack.general, "do it", build_post(site))
    card = await slack.wait_for(slack.general, waiting.thread_ts, "Review it in my Home tab")
    assert not card.buttons
    assert "/tickets" in (await bot.open_modal(slack.alice, await slack.open_home(slack.alice), "Review")).shown


async def test_an_approved_runs_result_outlasts_a_spent_budget(world, slack, model, site):
    bot = await world.start(daily_tokens_per_person=1000)
    card = await ask_for_card(bot, slack.alice, slack.general, build_post(site).usage(900, 100))
    await slack.click(slack.alice, card, "Approve")
    await slack.wait_for(slack.general, card.thread_ts, "is used up")
    await bot.restart(daily_tokens_per_person=0)
    await bot.ask(slack.alice, slack.general, "did it work?", "Yes.", thread=card.thread_ts)
    assert "<output>\nposted" in model.requests[-1].last_user_text
    assert len(site.hits) == 1


async def test_an_approved_write_cut_short_by_a_crash_asks_again_before_it_repeats(world, slack, site):
    bot = await world.spawn()
    card = await ask_for_card(bot, slack.alice, slack.general, build_post(site, url=f"{site.url}/hang"))
    await slack.click(slack.alice, card, "Approve")
    await eventually(lambda: site.hits)
    await settled(bot, card, "Approved by Alice")
    await bot.kill()
    await bot.start()
    await slack.click(slack.alice, await slack.wait_for(slack.general, card.thread_ts, "I was restarted"), "Retry")
    await card_in(bot, slack.general, card.thread_ts)
    assert len(site.hits) == len(await audit(bot, action="started")) == 1


async def test_a_tool_disabled_while_its_card_waits_does_not_run(bot, slack, model, site):
    await make(bot, slack.alice, slack.general, "file_ticket")
    card = await ask_for_card(bot, slack.alice, slack.general, build_post(site))
    await said(bot, slack.admin, "disable file_ticket")
    await decide(bot, slack.alice, card, "Approve", "It is disabled.")
    assert "An admin has disabled" in model.requests[-1].last_user_text
    assert site.hits == []
