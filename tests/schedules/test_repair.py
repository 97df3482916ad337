"""The one turn in which the model may repair a scheduled tool that keeps failing."""

import pytest

from tests.harness import build, execute
from tests.schedules.scheduling import YEARLY, fire, settled_firings, stored
from tests.slack.team import card_in, make, said, showing, use

OLD = "console.log(`Total: ${(await (await fetch(args.url)).json()).total.toFixed(1)}`);"
NEW = OLD.replace(".total", ".sum")


@pytest.fixture
async def bot(world):
    return await world.start(schedule_failures=2)


async def broken_schedule(bot, author, owner, channel):
    """Schedules a tool whose API then changes, and lets it fail once. Returns its thread and arguments."""
    args = {"url": f"{bot.site.url}/sales"}
    bot.site.pages["/sales"] = '{"total": 1}'
    await make(bot, author, bot.slack.general, "sales", OLD, args)
    setting_up = execute("schedule", {"tool": "sales", "args": args, "cron": YEARLY})
    thread = (await bot.ask(owner, channel, f"watch {args['url']}", setting_up, "Set up.")).thread_ts
    bot.site.pages["/sales"] = '{"sum": 2}'
    await fire(bot)
    return thread, args


async def test_its_owner_sees_the_diff_and_the_output_and_one_click_moves_it(bot, slack, model):
    general = slack.general
    thread, args = await broken_schedule(bot, slack.alice, slack.bob, general)
    calls = len(model.requests)
    moving = execute("schedule", {"action": "move", "id": 1})
    model.script(build("sales", NEW, args), moving, "The field was renamed.")
    await fire(bot)
    asked = model.requests[calls].last_user_text
    assert f"Bob ({slack.bob})" in asked
    assert "toFixed" in asked.partition("</earlier>")[0]
    assert "may not move one" in model.requests[-1].last_results[0]

    offer = await card_in(bot, general, thread, "Move to v2 and resume")
    assert all(part in offer.shown for part in (f"-{OLD}", f"+{NEW}", "Total: 2.0"))
    [paused] = await stored(bot)
    assert (paused.paused, paused.summary[:12]) == (True, "run sales v1")

    for other, refusal in ((slack.alice, "Only its owner or an admin"), (slack.admin, "only they can move it")):
        assert refusal in (await bot.click_reply(other, offer, "Move to v2 and resume")).shown
    elsewhere = await use(bot, slack.bob, slack.dm(slack.bob), "schedule", {"action": "move", "id": 1, "version": 2})
    assert "in the channel where it was set up" in elsewhere
    await slack.click(slack.bob, offer, "Move to v2 and resume")
    await slack.wait_for(general, thread, "Schedule 1: run sales v2")
    assert "already runs sales v2" in (await bot.click_reply(slack.bob, offer, "Move to v2 and resume")).shown
    await fire(bot)
    assert slack.replies(general, thread)[-1].markdown == "Total: 2.0"
    assert len(model.requests) == calls + 5
    # Alice has not accepted Bob's change, so everyone else keeps her version.
    assert "*sales* v1" in await said(bot, slack.admin, "list")


async def test_a_version_gets_one_turn_and_a_repair_that_proves_nothing_is_not_offered(bot, slack, model, site):
    general = slack.general
    thread, _ = await broken_schedule(bot, slack.alice, slack.alice, general)
    site.pages["/other"] = '{"sum": 3}'
    model.script(build("sales", NEW, {"url": f"{site.url}/other"}), "It works on another page.")
    await fire(bot)
    assert showing(bot, general, thread, "It works on another page.")
    assert not showing(bot, general, thread, "Move to")

    await use(bot, slack.alice, general, "schedule", {"action": "resume", "id": 1})
    calls = len(model.requests)
    await fire(bot)
    await fire(bot)
    assert len(showing(bot, general, thread, "I have paused it")) == 2
    assert len(showing(bot, general, thread, "try once to repair")) == 1
    assert len(model.requests) == calls


async def test_it_stays_within_its_owners_budget(bot, slack, model):
    thread, _ = await broken_schedule(bot, slack.alice, slack.bob, slack.general)
    await bot.restart(daily_tokens_per_person=1)
    calls = len(model.requests)
    await fire(bot)
    assert showing(bot, slack.general, thread, "Your daily budget")
    assert len(model.requests) == calls


async def test_another_organisation_is_not_shown_the_code(bot, slack, model):
    shared = slack.add_channel("partners", shared=True)
    thread, args = await broken_schedule(bot, slack.alice, slack.alice, shared)
    model.script(build("sales", NEW, args), "Repaired.")
    await fire(bot)
    assert not any("toFixed" in each.shown for each in slack.messages(shared))
    offer = await card_in(bot, slack.dm(slack.alice), None, "Move to v2 and resume")
    await slack.click(slack.alice, offer, "Move to v2 and resume")
    await slack.wait_for(shared, thread, "Schedule 1: run sales v2")
    await settled_firings(bot)
    assert [each.paused for each in await stored(bot)] == [False]
