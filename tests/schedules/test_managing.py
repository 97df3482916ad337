"""Running a schedule: edit, run now, history, and the versions that it keeps."""

from dataclasses import replace

from tests.harness import build, execute
from tests.schedules.scheduling import (
    ANY_MESSAGE,
    YEARLY,
    answers,
    approve,
    ask,
    confirmed_schedule,
    fire,
    notice,
    schedule,
    settled_firings,
    stored,
    told,
)
from tests.slack.team import POST, ask_for_card, change, make, press_in_home

ECHO = "console.log(`to ${args.city}`);"
REPORT = 'console.log(`revenue ${await tools.call("revenue", {})}`);'


async def test_an_edit_changes_what_it_names_and_keeps_the_rest(bot, slack):
    alice, general = slack.alice, slack.general
    await make(bot, alice, general, "trip", ECHO, {"city": "Oslo"})
    setup = await schedule(bot, alice, general, tool="trip", args={"city": "Oslo"}, cron=YEARLY, mention=[slack.bob])
    await change(bot, alice, general, "trip", "console.log('newer')", {"city": "Oslo"})
    edited = await ask(bot, alice, general, "edit", tool="trip", cron="0 10 1 1 *")
    assert all(part in edited for part in ("trip v1", "Oslo", "10:00", slack.bob))
    assert "changes nothing" in await ask(bot, alice, general, "edit", cron="0 10 1 1 *")
    assert "only they can edit it" in await ask(bot, slack.admin, general, "edit", cron=YEARLY)

    await ask(bot, alice, general, "edit", args={"city": "Rome"}, mention=[])
    [before] = await stored(bot)
    assert "runs now" in await ask(bot, alice, general, "run")
    await settled_firings(bot, 1)
    assert answers(slack, setup.thread_ts)[1:] == ["to Rome"]
    assert await stored(bot) == [before]
    assert (before.id, before.message.posting.mention) == (1, ())

    assert "On each message, watching" in await ask(bot, alice, general, "edit", prompt="Look", on=ANY_MESSAGE)
    assert "needs a message to run on" in await ask(bot, alice, general, "run")


async def test_only_an_edit_that_widens_asks_again(bot, slack, site):
    alice, general = slack.alice, slack.general
    building = build("post", POST, {"url": site.url}, writes=True)
    await approve(bot, alice, await ask_for_card(bot, alice, general, building))
    await confirmed_schedule(bot, alice, general, tool="post", args={"url": site.url}, cron="0 9 * * 1-5")
    for narrower in ({"cron": "30 11 * * 2-6"}, {"cron": "0 9 * * 1"}, {"once": True}):
        assert "Schedule 1: run post v1" in await ask(bot, alice, general, "edit", **narrower)
    [before] = await stored(bot)
    elsewhere = {"args": {"url": f"{site.url}/other"}}
    for wider in ({"cron": "0 9 * * 1,2"}, {"once": False}, {"to": "#random"}, {"on": ANY_MESSAGE}, elsewhere):
        card = await ask_for_card(bot, alice, general, execute("schedule", {"action": "edit", "id": 1} | wider))
    assert await stored(bot) == [before]
    assert "/other" in card.shown and "At 09:00 on Monday" in card.shown
    await approve(bot, alice, card)
    await fire(bot)
    assert [path for _, path, _ in site.hits] == ["/", "/other"]


async def test_home_runs_edits_and_shows_the_history(bot, slack):
    alice, general = slack.alice, slack.general
    await make(bot, alice, general, "trip", ECHO, {"city": "Oslo"})
    thread = (await schedule(bot, alice, general, tool="trip", args={"city": "Oslo"}, cron=YEARLY)).thread_ts
    form = await bot.open_modal(alice, await slack.open_home(alice), "Edit")
    assert "not valid JSON" in (await slack.submit(alice, form, {"args": "{city"}))["errors"]["args"]
    await slack.submit(alice, form, {"args": "{“city”: “Rome”}", "cron": "0 7 * * 1"})
    await slack.wait_for(general, thread, "Alice changed this")
    slack.close_modal(alice)

    await press_in_home(bot, alice, "Run now", "runs now")
    await slack.wait_for(general, thread, "to Rome")
    history = await bot.open_modal(alice, slack.home(alice), "history:1")
    assert "07:00 on Monday" in history.shown and history.shown.count(": ran.") == 1


async def test_a_triggers_conditions_are_fields_of_its_form(bot, slack):
    await schedule(bot, slack.alice, slack.general, prompt="Look", on={"message": {"contains": "disk"}})
    form = await bot.open_modal(slack.alice, await slack.open_home(slack.alice), "Edit")
    await slack.submit(slack.alice, form, {"Not contains": "resolved"})
    await settled_firings(bot)
    assert (await stored(bot))[0].trigger.explain() == "On each message that contains “disk” without “resolved”"


async def test_it_keeps_the_tools_that_it_calls_until_its_owner_takes_the_newer_ones(bot, slack, db):
    alice, bob, general = slack.alice, slack.bob, slack.general
    await make(bot, bob, general, "revenue", "console.log(4711)")
    await make(bot, alice, general, "report", REPORT, uses=["revenue"])
    thread = (await schedule(bot, alice, general, tool="report", cron=YEARLY)).thread_ts
    older = (await schedule(bot, slack.admin, general, tool="report", cron=YEARLY)).thread_ts
    await bot.stop()
    _, second = await stored(bot)
    # As format 13 stored it.
    await db.schedules.update(replace(second, message=second.message.running(replace(second.message.call, pins={}))))
    await bot.start()

    await change(bot, bob, general, "revenue", "console.log(471100)")
    offer = await notice(slack, alice, "keeps revenue v1, and there is now v2")
    assert "+console.log(471100)" in offer.shown
    await ask(bot, alice, general, "edit", cron="0 10 1 1 *")
    await fire(bot)
    assert answers(slack, thread)[-1] == answers(slack, older)[-1] == "revenue 4711"

    await slack.click(alice, offer, "Update")
    await slack.wait_for(general, thread, "Alice changed this")
    await fire(bot)
    assert (answers(slack, thread)[-1], answers(slack, older)[-1]) == ("revenue 471100", "revenue 4711")
    assert "have changed since" in (await bot.click_reply(alice, offer, "Update")).shown
    assert len(told(slack, alice, "there is now")) == 1
