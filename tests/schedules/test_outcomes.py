"""Every event has one outcome: it runs, is held, starts again by itself, or waits for a replay."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from tendril_bot.agent import turn
from tendril_bot.store import messages
from tests.harness import FETCH, build, eventually
from tests.schedules.scheduling import (
    ANY_MESSAGE,
    EVENT,
    SAMPLE,
    YEARLY,
    answers,
    approve,
    ask,
    confirmed_schedule,
    fire,
    make_due,
    notice,
    outcomes,
    schedule,
    settled_firings,
    stored,
    told,
)
from tests.slack.team import POST, ask_for_card, card_in, make, said
from tests.standins import fail

TOMORROW = datetime.fromtimestamp(time.time() + 86_400, UTC).isoformat()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(messages, "FIRST_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(messages, "LONGEST_PAUSE_SECONDS", 0.3)


async def test_a_pause_holds_events_up_to_the_limit_and_a_replay_fires_each_once(world, slack, pager):
    bot = await world.start(trigger_held=3)
    general = slack.general
    await make(bot, slack.alice, general, "note", EVENT, SAMPLE)
    await schedule(bot, slack.alice, general, tool="note", on=ANY_MESSAGE)
    await ask(bot, slack.alice, general, "pause")
    alerts = [await slack.say(pager, general, f"alert {n}", times=2 if n < 3 else 1) for n in range(5)]
    assert await settled_firings(bot) == 0
    listed = await said(bot, slack.alice, "schedules")
    assert "3 held events" in listed and "lack of room: 2 events" in listed
    assert len(told(slack, slack.alice, "turn further ones away")) == 1

    await bot.restart()
    assert "3 held events" in await ask(bot, slack.alice, general, "resume")
    assert "Only its owner" in await ask(bot, slack.bob, general, "replay")
    assert "Replaying 3 held events" in await ask(bot, slack.alice, general, "replay")
    assert "no held event" in await ask(bot, slack.alice, general, "replay")
    await settled_firings(bot)
    assert [answers(slack, ts) for ts in alerts] == [["saw alert 0"], ["saw alert 1"], ["saw alert 2"], [], []]

    await ask(bot, slack.alice, general, "pause")
    await slack.say(pager, general, "stale")
    assert "Discarded 1 held event" in await ask(bot, slack.alice, general, "discard")
    assert await outcomes(bot) == ["done", "done", "done", "stopped"]


async def test_a_pause_holds_what_is_queued_already(world, slack, site, pager):
    bot = await world.start(max_turns=4)
    await make(bot, slack.alice, slack.general, "fetch_url", FETCH, {"url": site.url})
    args = {"url": f"{site.url}/hang"}
    await schedule(bot, slack.alice, slack.general, tool="fetch_url", args=args, on=ANY_MESSAGE)
    for number in range(3):
        await slack.say(pager, slack.general, f"alert {number}")
    await eventually(lambda: len(site.hits) == 2)
    await ask(bot, slack.alice, slack.general, "pause")
    site.release.set()
    await settled_firings(bot)
    assert await outcomes(bot) == ["done", "held", "held"]
    assert "It stays paused" in await ask(bot, slack.alice, slack.general, "replay")
    await settled_firings(bot)
    assert (await outcomes(bot), len(site.hits)) == (["done"] * 3, 4)


async def test_a_spell_of_429s_pauses_no_trigger_and_loses_no_reminder(world, slack, model, pager):
    bot = await world.start(model_attempts=1, schedule_failures=1)
    await schedule(bot, slack.alice, slack.general, prompt="Triage", on=ANY_MESSAGE)
    reminder = await schedule(bot, slack.alice, slack.general, prompt="Remind me", at=TOMORROW)
    calls = len(model.requests)
    model.respond = lambda _: fail("throttle")
    alerts = [await slack.say(pager, slack.general, f"alert {number}") for number in range(3)]
    await make_due(bot)
    await eventually(lambda: sum("Do the task now" in each.text for each in model.requests[calls:]) >= 12)
    await eventually(lambda: sum("Remind me" in each.last_user_text for each in model.requests[calls:]) >= 2)
    model.respond = lambda _: "Seen."
    await settled_firings(bot, 4)
    assert [answers(slack, ts) for ts in alerts] == [["Seen."]] * 3
    assert answers(slack, reminder.thread_ts)[1:] == ["Seen."]
    assert max(each.text.count("Do the task now") for each in model.requests) == 1
    assert [(each.paused, each.failures) for each in await stored(bot)] == [(False, 0)]


async def test_a_reminder_that_outlasts_its_tries_waits_for_a_replay(world, slack, model):
    bot = await world.start(model_attempts=1, schedule_attempts=2)
    reminder = await schedule(bot, slack.alice, slack.general, prompt="Remind me", at=TOMORROW)
    model.script(fail("503"), fail("503"), "Send the report.")
    await make_due(bot)
    failure = await notice(slack, slack.alice, "waits for a replay")

    async def is_paused():
        return [each.paused for each in await stored(bot)] == [True]

    await slack.until(is_paused)
    await slack.click(slack.alice, failure, "Replay")
    await slack.wait_for(slack.general, reminder.thread_ts, "Send the report.")
    assert await stored(bot) == []


async def test_restarts_and_slacks_outages_end_in_one_answer(world, slack, site):
    bot = await world.start(schedule_failures=1)
    await make(bot, slack.alice, slack.general, "fetch_url", FETCH, {"url": site.url})
    args = {"url": f"{site.url}/hang"}
    thread = (await schedule(bot, slack.alice, slack.general, tool="fetch_url", args=args, cron=YEARLY)).thread_ts
    await make_due(bot)
    await eventually(lambda: len(site.hits) == 2)
    await bot.stop()
    outage = slack.inject("conversations.info", status=503, times=2)
    site.release.set()
    await bot.start()
    await settled_firings(bot)
    assert outage.times == 0
    assert answers(slack, thread)[1:] == ["page /hang"]
    assert [(each.paused, each.failures) for each in await stored(bot)] == [(False, 0)]


async def test_an_outage_of_slack_inside_a_tool_is_not_its_failure(bot, slack):
    slack.write(slack.bob, slack.random, "lunch is at noon")
    args = {"channel": "#random"}
    setup = await schedule(bot, slack.alice, slack.general, tool="slack.history", args=args, cron=YEARLY)
    slack.inject("conversations.history", status=503, times=4)
    await fire(bot)
    [answer] = answers(slack, setup.thread_ts)[1:]
    assert "lunch is at noon" in answer


async def test_a_reaction_outlasts_an_outage_of_slack(bot, slack):
    await make(bot, slack.alice, slack.general, "note", EVENT, SAMPLE)
    await schedule(bot, slack.alice, slack.general, tool="note", on={"reaction": "eyes"})
    ts = await slack.say(slack.bob, slack.general, "look")
    slack.inject("conversations.replies", status=503, times=2)
    await slack.react(slack.bob, slack.general, ts, "eyes")
    await settled_firings(bot, 1)
    assert answers(slack, ts) == ["saw look"]


async def test_failures_are_told_once_and_replayed_with_todays_arguments(bot, slack, site, pager):
    general = slack.general
    await make(bot, slack.alice, general, "fetch_url", FETCH, {"url": site.url})
    await schedule(bot, slack.alice, general, tool="fetch_url", args={"url": f"{site.url}/broken"}, on=ANY_MESSAGE)
    alerts = [await slack.say(pager, general, f"alert {number}") for number in range(2)]
    await settled_firings(bot, 2)
    [failure] = told(slack, slack.alice, "waits for a replay")
    assert (await ask(bot, slack.alice, general, "history")).count("failed. fetch_url v1 failed") == 2

    await ask(bot, slack.alice, general, "edit", args={"url": f"{site.url}/mended"})
    assert "Replaying 2 failed firings" in (await bot.click_reply(slack.alice, failure, "Replay")).shown
    await settled_firings(bot)
    assert [answers(slack, ts)[1:] for ts in alerts] == [["page /mended"]] * 2
    assert await outcomes(bot) == ["done", "done"]


async def test_a_card_is_told_to_the_owner_and_its_verdict_is_the_firings(bot, slack, model, site, pager, db):
    await schedule(bot, slack.alice, slack.general, prompt="Report it", on=ANY_MESSAGE)
    model.script(
        build("post", POST, {"url": site.url}, writes=True), build("post", POST, {"url": site.url}, writes=True)
    )
    denied = await slack.say(pager, slack.general, "alert 1")
    await settled_firings(bot, 1)
    await slack.say(pager, slack.general, "alert 2")
    await settled_firings(bot, 2)
    assert len(told(slack, slack.alice, "waits for approval")) == 2
    assert await outcomes(bot) == ["waiting", "waiting"]

    await slack.click(slack.alice, await card_in(bot, slack.general, denied), "Deny")
    await settled_firings(bot)
    await db.all("UPDATE approvals SET expires_at = 1 WHERE state = 'waiting'")

    async def are_closed():
        return await outcomes(bot) == ["stopped", "failed"]

    await slack.until(are_closed)
    assert site.hits == []


@pytest.mark.parametrize("is_in_doubt", [False, True])
async def test_a_restart_repeats_no_write_and_needs_a_person_only_in_the_middle_of_one(bot, slack, site, is_in_doubt):
    code = """if (await state.get(args.write)) throw new Error("seen before");
    await state.set(args.write, true);
    await fetch(args.write, { method: "POST" }); await fetch(args.read); console.log("paid");"""
    building = build("pay", code, {"write": site.url, "read": site.url}, writes=True)
    await approve(bot, slack.alice, await ask_for_card(bot, slack.alice, slack.general, building))
    args = {"write": f"{site.url}/{'hang' if is_in_doubt else 'pay'}", "read": f"{site.url}/hang"}
    _, thread = await confirmed_schedule(bot, slack.alice, slack.general, tool="pay", args=args, cron=YEARLY)
    site.hits.clear()
    await make_due(bot)
    await eventually(lambda: any(path == "/hang" for _, path, _ in site.hits))
    await bot.stop()
    site.release.set()
    await bot.start()
    await settled_firings(bot)
    assert [method for method, _, _ in site.hits].count("POST") == 1
    assert await outcomes(bot) == ["failed" if is_in_doubt else "done"]
    assert len(told(slack, slack.alice, "in the middle of a write")) == is_in_doubt
    assert answers(slack, thread).count("paid") == (not is_in_doubt)


@pytest.mark.parametrize("needs_replay", [False, True])
async def test_a_watcher_cut_short_after_its_run_still_announces_it(world, slack, site, monkeypatch, needs_replay):
    bot = await world.start(schedule_attempts=1 if needs_replay else 2)
    code = """const page = await (await fetch(args.url)).text();
    const [seen, mark] = [await state.get("page"), await state.get("mark")];
    await state.set("page", page);
    await state.set("mark", mark ? undefined : "marked");
    if (seen !== page) console.log(`${seen} became ${page}, ${mark}`);"""
    site.pages["/"] = "A"
    await make(bot, slack.alice, slack.general, "watch", code, {"url": site.url})
    answer = await schedule(bot, slack.alice, slack.general, tool="watch", args={"url": site.url}, cron=YEARLY)
    site.pages["/"] = "B"
    has_run = asyncio.Event()

    async def never_answer(*_):
        has_run.set()
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        patch.setattr(turn, "as_answer", never_answer)
        await make_due(bot)
        await eventually(has_run.is_set)
        await bot.stop()
    await bot.start()
    if needs_replay:
        await ask(bot, slack.alice, slack.general, "replay")
    await settled_firings(bot)
    site.pages["/"] = "C"
    await fire(bot)
    assert answers(slack, answer.thread_ts)[-2:] == ["A became B, marked", "B became C, undefined"]
