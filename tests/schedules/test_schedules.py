"""Schedules, on the real clock. Six cron fields count in seconds."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from tendril_bot.cli.backup import restore_from
from tendril_bot.domain import Session
from tendril_bot.store.store import open_store
from tests.formats import make as make_formats
from tests.harness import FETCH, build, eventually, execute, open_world, repeat_result
from tests.schedules.scheduling import (
    ANY_MESSAGE,
    YEARLY,
    answers,
    approve,
    confirmed_schedule,
    fire,
    make_due,
    posts,
    schedule,
    settled_firings,
    stored,
)
from tests.slack.team import (
    COUNT,
    HOSTILE,
    POST,
    WITH_TOKEN,
    add_secret,
    ask_for_card,
    card_in,
    change,
    make,
    said,
    settled,
    showing,
    use,
)
from tests.standins import call

EVERY_SECOND = "* * * * * *"
WATCH = """const now = await (await fetch(args.url)).text();
if (now !== await state.get("last")) console.log(`changed to ${now}`);
await state.set("last", now);"""


@pytest.fixture
async def bot(world):
    return await world.start(schedule_min_minutes=0.01)


async def test_weekdays_at_9_is_9_for_the_person_who_asked(bot, slack, model):
    await make(bot, slack.bob, slack.general, "digest")
    for user, zone in ((slack.alice, "America/Denver"), (slack.bob, "Europe/Berlin")):
        setting_up = execute("schedule", {"tool": "digest", "cron": "0 9 * * 1-5"})
        answer = await bot.ask(user, slack.general, "do that on weekdays at 9", setting_up, repeat_result)
        assert '"name": "schedule"' in model.requests[-2].last_user_text
        assert f"At 09:00 on Monday through Friday ({zone})" in answer.markdown
        first = datetime.fromtimestamp((await stored(bot))[-1].next_at, ZoneInfo(zone))
        assert (first.hour, first.minute, first.weekday() < 5) == (9, 0, True)


async def test_the_second_monday_is_confirmed_with_its_next_three_firings(bot, slack):
    card, _ = await confirmed_schedule(bot, slack.alice, slack.general, prompt="Hi", cron="0 9 * * 1#2", to="#random")
    days = re.findall(r"Mon \d{4}-\d\d-(\d\d) 09:00", card)
    assert [8 <= int(day) <= 14 for day in days] == [True] * 3


async def test_it_goes_on_after_the_machines_time_was_a_day_ahead(bot, slack, db):
    thread = (await make(bot, slack.alice, slack.general, "tally", COUNT)).thread_ts
    await schedule(bot, slack.alice, slack.general, thread, tool="tally", cron="*/30 * * * *")
    [before] = await stored(bot)
    with pytest.MonkeyPatch.context() as ahead:
        for module in ("work.clock", "store.schedules"):
            ahead.setattr(f"tendril_bot.{module}.time", SimpleNamespace(time=lambda: time.time() + 86_400))
        await settled_firings(bot, 1)
        assert (await stored(bot))[0].next_at > before.next_at + 80_000

    async def is_back():
        return (await stored(bot))[0].next_at <= time.time() + 1800

    await slack.until(is_back)


async def test_a_watcher_calls_no_model_and_speaks_only_on_a_change(bot, slack, model, site):
    args = {"url": f"{site.url}/status"}
    thread = (await make(bot, slack.alice, slack.general, "watch", WATCH, args)).thread_ts
    await schedule(bot, slack.alice, slack.general, thread, tool="watch", args=args, cron=EVERY_SECOND, broadcast=True)
    before = len(slack.replies(slack.general, thread))
    await eventually(lambda: len(site.hits) >= 3)
    assert len(slack.replies(slack.general, thread)) == before
    site.pages["/status"] = f"down {HOSTILE}"
    news = await slack.wait_for(slack.general, thread, "changed to down")
    assert "no model" in news.shown and len(model.requests) == 4
    assert [each.method for each in slack.calls if each.args.get("reply_broadcast")] == ["chat.postMessage"]
    assert slack.pings == []

    assert "Cancel" not in (await bot.command_reply(slack.bob, "schedules")).buttons
    assert "Only its owner or an admin" in await use(
        bot, slack.bob, slack.general, "schedule", {"action": "cancel", "id": 1}
    )
    listed = await bot.command_reply(slack.alice, "schedules", slack.random)
    assert "Cancelled schedule 1" in (await bot.click_reply(slack.alice, listed, "Cancel")).shown
    assert "no schedule 1" in (await bot.click_reply(slack.alice, listed, "Cancel")).shown
    assert await stored(bot) == []


async def test_a_watcher_goes_on_from_a_trial_with_its_own_arguments_only(bot, slack, site):
    tried, other = ({"url": f"{site.url}/{page}"} for page in "ab")
    await make(bot, slack.alice, slack.general, "watch", f"{COUNT} await fetch(args.url);", tried)
    setups = [
        await schedule(bot, slack.alice, slack.general, tool="watch", args=args, cron=YEARLY) for args in (tried, other)
    ]
    await fire(bot)
    assert [answers(slack, setup.thread_ts)[-1] for setup in setups] == ["count 2", "count 1"]


async def test_a_missed_stretch_fires_once_with_the_pinned_version_and_its_threads_files(bot, slack):
    thread = (await make(bot, slack.alice, slack.general, "tally", COUNT)).thread_ts
    await schedule(bot, slack.alice, slack.general, thread, tool="tally", cron=YEARLY)
    newer = await change(bot, slack.alice, slack.random, "tally", "console.log('newer')")
    folder = bot.settings.session_dir(Session(slack.workspace, slack.general, thread))
    other = bot.settings.session_dir(Session(slack.workspace, slack.random, newer.thread_ts))
    assert other.exists()
    await bot.restart(session_days=1e-9)
    await eventually(lambda: not other.exists())
    await bot.stop()
    assert folder.exists()
    await make_due(bot, 3 * 366 * 86_400)
    await bot.start(session_days=30)
    assert "tally v1" in (await slack.wait_for(slack.general, thread, "count 2")).shown
    assert (await stored(bot))[0].next_at > time.time()
    await bot.restart()
    await bot.ask(slack.alice, slack.general, "done?", "Yes.", thread=thread)
    assert len(showing(bot, slack.general, thread, "count")) == 2


async def test_a_prompt_fires_once_and_cannot_schedule_another(bot, slack, model):
    at = datetime.fromtimestamp(time.time() + 86_400, UTC).isoformat()
    answer = await schedule(bot, slack.alice, slack.dm(slack.alice), prompt="Say hello", at=at)
    model.script(execute("schedule", {"prompt": "again", "cron": YEARLY}), repeat_result)
    await make_due(bot, 1)
    await slack.wait_for(answer.channel, answer.thread_ts, "Result: This turn was started by a schedule")
    for fact in ("Say hello", "Schedule 1, which the requester set up", f"<@{slack.alice.id}>"):
        assert fact in model.requests[-2].last_user_text
    assert await stored(bot) == []


async def test_repeated_failures_pause_it_and_tell_the_owner_who_can_resume(world, slack, site):
    bot = await world.start(schedule_min_minutes=0.01, schedule_failures=2)
    args = {"url": f"{site.url}/a"}
    thread = (await make(bot, slack.alice, slack.general, "fetch_url", FETCH, args)).thread_ts
    await schedule(bot, slack.bob, slack.general, thread, tool="fetch_url", args=args, cron=YEARLY)

    async def fire(expected):
        before = len(bot.answers(slack.general, thread))
        await make_due(bot, 1)
        assert expected in (await bot.answer(slack.general, thread, before + 1)).shown

    for verb, expected in (("remove", "was removed"), ("restore", "page /a"), ("remove", "was removed")):
        await said(bot, slack.alice, f"{verb} fetch_url")
        await fire(expected)
    assert slack.pings == []
    await fire("failed 2 times in a row")
    assert slack.pings == [slack.bob.mention]

    await make_due(bot, 1)
    listed = await bot.command_reply(slack.bob, "schedules")
    assert "paused after 2 failures" in listed.shown
    assert re.search(
        r"Resumed.*next on \w+ \d{4}-01-01 09:00", (await bot.click_reply(slack.bob, listed, "Resume")).shown
    )
    assert "not paused" in (await bot.click_reply(slack.bob, listed, "Resume")).shown
    assert len(showing(bot, slack.general, thread, "was removed")) == 3


async def test_bad_requests_and_the_limits_are_explained(world, slack, model):
    bot = await world.start(schedules_per_person=1, schedule_min_minutes=60)
    thread = (
        await make(bot, slack.alice, slack.general, "add", args={"n": 1}, parameters={"required": ["n"]})
    ).thread_ts
    await bot.ask(slack.alice, slack.general, "x", build("untried", "console.log(1)"), "Stored.", thread=thread)
    one_off = call(
        "registerCapability",
        {"definition": {"name": "sum", "capability": "Adds."}, "code": "void 0", "keep": False, "args": {}},
    )
    await bot.ask(slack.alice, slack.general, "x", one_off, "Done.", thread=thread)
    cases = [
        ({"tool": "sum", "cron": YEARLY}, "is a one-off"),
        ({"prompt": "x", "at": "2" * 65}, "at most 64 characters"),
        ({"cron": YEARLY, "prompt": " "}, "either `tool`"),
        ({"tool": "add", "prompt": "x", "cron": YEARLY}, "either `tool`"),
        ({"prompt": "x"}, "either `cron`"),
        ({"prompt": "x", "cron": "*/30 * * * *"}, "at most every 60 minutes"),
        ({"prompt": "x", "at": "2001-01-01T09:00"}, "has passed"),
        ({"prompt": "x", "at": "9999-12-31T23:59-12:00"}, "too far off"),
        ({"tool": "ad", "cron": YEARLY}, "nearest names are: add"),
        ({"tool": "add", "cron": YEARLY}, "Wrong arguments for add"),
        ({"tool": "untried", "cron": YEARLY}, "has not run successfully"),
        ({"prompt": "x", "cron": YEARLY, "channel": slack.random}, "Wrong arguments for schedule"),
        ({"prompt": "x", "cron": "0 9 8-14 * 1"}, "write `0 9 * * 1#2`"),
        ({"prompt": "x", "cron": "30 8 15-21 * fri"}, "write `30 8 * * fri#3`"),
        ({"prompt": "x", "cron": YEARLY, "args": {"n": 1}}, "either `tool`"),
        ({"prompt": "x", "cron": YEARLY, "to": "me", "broadcast": True}, "`broadcast` does not apply"),
        ({"prompt": "x", "cron": YEARLY, "id": 1}, "`id` does not apply"),
        ({"action": "move", "id": 1, "cron": YEARLY}, "`cron` does not apply"),
        ({"action": "pause", "id": 1, "at": "2040-01-01"}, "`at` does not apply"),
        ({"action": "transfer", "id": 1}, "give its `owner`"),
        ({"prompt": "x", "on": {"webhook": {"secret": "HOOK"}}}, "TENDRIL_PUBLIC_URL"),
        ({"action": "cancel"}, "give its `id`"),
        ({"prompt": "x", "cron": f"{'1' * 5000} * * * *"}, "at most 300 characters"),
        ({"prompt": "x" * 200_001, "cron": YEARLY}, "at most 200,000 characters"),
        ({"tool": "schedule", "args": {"action": "list"}, "cron": YEARLY}, "cannot run `schedule` itself"),
        ({"tool": "add", "args": '{"n": 1, "m": 2}', "cron": YEARLY, "at": None}, "Schedule 1: run add v1"),
        ({"tool": "add", "args": {"m": 2, "n": 1}, "cron": YEARLY}, "already set up"),
        ({"prompt": "x", "cron": YEARLY}, "may have 1 schedule"),
        ({"action": "list"}, "Schedule 1: run add v1"),
        ({"action": "cancel", "id": 1}, "Cancelled schedule 1"),
        ({"action": "list"}, "no schedules"),
    ]
    first, *rest = (execute("schedule", args) for args, _ in cases)
    await bot.ask(slack.alice, slack.general, "try", sum(rest, first), "Tried.", thread=thread)
    for (_, expected), result in zip(cases, model.requests[-1].last_results, strict=True):
        assert expected in result
    assert "Ask me in a channel" in await said(bot, slack.alice, 'run schedule {"prompt": "x", "cron": "@daily"}')


async def test_a_dm_schedule_is_not_shown_in_a_channel_even_to_its_owner_or_an_admin(bot, slack):
    await schedule(bot, slack.alice, slack.dm(slack.alice), prompt="my diagnosis", cron=YEARLY)
    for user in (slack.alice, slack.admin):
        for args in ({"action": "list"}, {"action": "resume", "id": 1}, {"action": "cancel", "id": 1}):
            assert "no schedule" in await use(bot, user, slack.general, "schedule", args)
    assert "diagnosis" not in await said(bot, slack.admin, "schedules")
    assert "diagnosis" in await said(bot, slack.alice, "schedules")


async def writing_tool(bot, code):
    """Builds the tool `post`, with Alice's approval of its first run. Returns the thread."""
    slack = bot.slack
    card = await ask_for_card(bot, slack.alice, slack.general, build("post", code, {"url": bot.site.url}, writes=True))
    await approve(bot, slack.alice, card)
    return card.thread_ts


async def test_a_write_is_confirmed_once_for_all_firings_and_for_nothing_else(bot, slack, site):
    general = slack.general
    thread = await writing_tool(bot, POST)
    wish = {"tool": "post", "args": {"url": site.url}}
    denied = await ask_for_card(bot, slack.alice, general, execute("schedule", wish | {"cron": YEARLY}))
    await slack.click(slack.alice, denied, "Deny")
    await settled(bot, denied, "Denied")
    assert await stored(bot) == []

    await confirmed_schedule(bot, slack.alice, general, cron=YEARLY, **wish)
    await confirmed_schedule(bot, slack.alice, general, on=ANY_MESSAGE, **wish)
    form = await bot.open_modal(slack.bob, slack.find(general, thread, "Carried on."), "Schedule")
    await slack.submit(slack.bob, form, {"cron": YEARLY})
    await slack.click(slack.bob, await card_in(bot, general, thread), "Approve")
    await slack.wait_for(general, thread, "Bob set this up")
    await fire(bot)
    await fire(bot)
    await slack.say(slack.bob, general, "anything")
    assert await settled_firings(bot) == 5
    assert len(site.hits) == 6
    assert not any("Approve" in each.buttons for each in slack.messages(general))
    await ask_for_card(bot, slack.alice, general, execute("post", {"url": site.url}), thread)


async def test_a_secret_is_granted_when_the_schedule_is_set_up(bot, slack, site):
    alice, dm = slack.alice, slack.dm(slack.alice)
    args = {"url": site.url}
    await add_secret(bot, alice, "mine")
    await approve(
        bot, alice, await ask_for_card(bot, alice, dm, build("mine", WITH_TOKEN, args, secrets=["API_TOKEN"]))
    )
    card, _ = await confirmed_schedule(bot, alice, dm, tool="mine", args=args, cron=YEARLY, to="#random")
    assert "API_TOKEN" in card
    await fire(bot)
    assert [each.markdown for each in posts(slack, slack.random)] == ["page /"]


async def test_a_workspace_secret_is_refused_at_set_up_for_a_channel_with_outsiders(bot, slack, site):
    admin = slack.admin
    args = {"url": site.url}
    await add_secret(bot, admin, "shared")
    building = build("ours", WITH_TOKEN, args, secrets=["API_TOKEN"])
    await approve(bot, admin, await ask_for_card(bot, admin, slack.general, building))
    partners = slack.add_channel("partners", shared=True)
    answer = await schedule(bot, admin, slack.general, tool="ours", args=args, cron=YEARLY, to=partners)
    assert "API_TOKEN" in answer.markdown
    assert await stored(bot) == []


async def test_an_unconfirmed_write_waits_with_one_card_while_other_schedules_go_on(bot, slack, site):
    """The release stored no consent with a schedule."""
    thread = await writing_tool(bot, POST)
    await confirmed_schedule(bot, slack.alice, slack.general, thread, tool="post", args={"url": site.url}, cron=YEARLY)
    async with open_store(bot.settings) as store:
        await store.all("DELETE FROM consents")
        await store.all("UPDATE schedules SET cron = ?, next_at = 0", (EVERY_SECOND,))
    card = await card_in(bot, slack.general, thread)
    clock = (await make(bot, slack.bob, slack.random, "tally", COUNT)).thread_ts
    await schedule(bot, slack.bob, slack.random, clock, tool="tally", cron=EVERY_SECOND)
    await slack.wait_for(slack.random, clock, "count 3")
    assert len(showing(bot, slack.general, thread, "[Approve]")) == len(site.hits) == 1
    await slack.click(slack.alice, card, "Approve")
    await eventually(lambda: len(site.hits) >= 3)


async def test_a_write_that_keeps_failing_is_paused_with_no_card(world, slack, model, site):
    bot = await world.start(schedule_failures=2)
    thread = await writing_tool(bot, 'if (!(await fetch(args.url, { method: "POST" })).ok) throw new Error("refused")')
    args = {"url": f"{site.url}/broken"}
    await confirmed_schedule(bot, slack.alice, slack.general, thread, tool="post", args=args, cron=YEARLY)
    model.script(execute("post", args))
    await fire(bot)
    await fire(bot)
    assert len(showing(bot, slack.general, thread, "v1 failed")) == 2
    assert [each.paused for each in await stored(bot)] == [True]
    # The schedule's consent does not reach what the model tries in its repair.
    await card_in(bot, slack.general, thread)
    assert len(site.hits) == 3


async def test_a_schedule_that_the_release_stored_fires(tmp_path):
    async with open_world(tmp_path, rate_scale=None) as bot:
        restore_from(bot.settings, Path(make_formats.__file__).with_name("format-4.tar.gz"))
        bot.model.script("Tom.")
        await bot.start(**make_formats.FOR_EVER)
        await fire(bot)
        [watch] = await stored(bot)
        assert (watch.paused, watch.failures, watch.next_at > time.time()) == (False, 0, True)
        async with open_store(bot.settings) as store:
            assert {row["answer"] for row in await store.all("SELECT answer FROM inbox WHERE schedule_id = 1")} == {""}


async def test_old_firings_are_deleted_while_the_schedule_keeps_its_thread(bot, slack, db):
    thread = (await make(bot, slack.alice, slack.general, "count", COUNT)).thread_ts
    await schedule(bot, slack.alice, slack.general, thread, tool="count", cron=YEARLY)
    await make_due(bot, 1)
    await slack.wait_for(slack.general, thread, "count 2")
    await bot.stop()
    await db.all("UPDATE inbox SET done_at = done_at - 31 * 86400")
    await bot.start()

    async def only_peoples_messages():
        return [row["schedule_id"] for row in await db.all("SELECT schedule_id FROM inbox")] == [None, None]

    await slack.until(only_peoples_messages)


async def test_a_prompt_is_not_told_to_start_again_after_its_approved_write(bot, slack, model, site):
    thread = (await schedule(bot, slack.alice, slack.general, prompt="Post it", cron=YEARLY)).thread_ts
    model.script(build("post", POST, {"url": site.url}, writes=True), "Posted.")
    await make_due(bot, 1)
    await slack.click(slack.alice, await card_in(bot, slack.general, thread), "Approve")
    await slack.wait_for(slack.general, thread, "Posted.")
    assert ["Do the task now" in each.last_user_text for each in model.requests[-2:]] == [True, False]
