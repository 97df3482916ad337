"""What a firing checks, where it posts, and what it outlasts."""

import asyncio
import resource
import time
from dataclasses import replace
from datetime import UTC, datetime

import psutil
import pytest

from tendril_bot.domain import Session
from tendril_bot.store.store import open_store
from tests.harness import FETCH, eventually, execute
from tests.schedules.scheduling import (
    YEARLY,
    confirmed_schedule,
    fire,
    posts,
    schedule,
    settled_firings,
    stored,
)
from tests.slack.team import COUNT, make, said, showing, use
from tests.standins import say


def everything_said(slack):
    return [each for channel in slack.channels for each in slack.messages(channel) if each.from_bot]


async def test_each_firing_checks_its_owner_and_channel_and_redirects_nothing(bot, slack, site, monkeypatch):
    # Setting up this much in a minute is a rush, in which facts about a channel may be a little old.
    monkeypatch.setattr("tendril_bot.slack.api.channels.RUSH_SECONDS", 0)
    args = {"url": f"{site.url}/figures"}
    await make(bot, slack.admin, slack.general, "report", FETCH, args)
    carol = slack.add_user("Carol")
    left, archived, deleted, kicked = (slack.add_channel(name, private=True) for name in "abcd")
    for channel in (left, archived, deleted, kicked):
        await confirmed_schedule(bot, slack.alice, channel, tool="report", args=args, cron=YEARLY)
    await schedule(bot, carol, slack.general, tool="report", args=args, cron=YEARLY)
    await fire(bot)
    assert len(site.hits) == 6

    slack.leave(slack.alice, left)
    slack.archive(archived)
    slack.delete_channel(deleted)
    kicked.bot_member = False
    await slack.deactivate(carol, event=False)
    before = everything_said(slack)
    await fire(bot)

    reasons = ["owner_out", "channel_gone", "channel_gone", "channel_gone", "owner_gone"]
    assert [(each.paused, each.pause_reason) for each in await stored(bot)] == [(True, reason) for reason in reasons]
    assert len(site.hits) == 6
    notices = [each for each in everything_said(slack) if each not in before and "Carol" not in each.shown]
    assert [each.channel for each in notices] == [slack.dm(slack.alice)] * 4
    assert all("I paused your schedule" in each.shown and "figures" not in each.shown for each in notices)
    assert "paused because its owner is no longer in a channel" in await said(bot, slack.alice, "schedules")

    slack.join(slack.alice, left)
    await use(bot, slack.alice, left, "schedule", {"action": "resume", "id": 1})
    await fire(bot)
    assert len(site.hits) == 7


async def test_to_is_confirmed_once_and_only_its_mentions_ping(bot, slack, model):
    code = "console.log(`Stand-up, <@${args.a}> and <@${args.b}> <!channel>`)"
    await make(bot, slack.alice, slack.general, "standup", code)
    secret = slack.add_channel("secret", private=True, members=[slack.bob])
    uninvited = slack.add_channel("uninvited", bot_member=False)
    wish = {"tool": "standup", "args": {"a": slack.bob, "b": slack.admin}, "cron": YEARLY}
    refused = [
        ({"to": "#secret"}, "#secret is neither"),
        ({"to": "#nowhere"}, "#nowhere is neither"),
        ({"to": secret}, "is neither"),
        ({"to": uninvited}, "not been invited"),
        ({"to": slack.outsider}, "only to an active person of this organisation"),
        ({"to": slack.guest}, "only to people who may use me"),
        ({"mention": ["@channel"]}, "never pinged"),
        ({"mention": [f"U{number:08}" for number in range(21)]}, "at most 20 people"),
    ]
    first, *rest = (execute("schedule", wish | more) for more, _ in refused)
    await bot.ask(slack.alice, slack.general, "try", sum(rest, first), "Tried.")
    for (_, expected), result in zip(refused, model.requests[-1].last_results, strict=True):
        assert expected in result

    card, thread = await confirmed_schedule(bot, slack.alice, slack.general, to="#random", mention=[slack.bob], **wish)
    assert "posting in #random" in card
    in_thread = len(slack.replies(slack.general, thread))
    slack.pings.clear()
    await fire(bot)
    await fire(bot)
    assert ["Posted for Alice by schedule 1" in each.shown for each in posts(slack, slack.random)] == [True, True]
    assert slack.pings == [slack.bob.mention] * 2
    assert len(slack.replies(slack.general, thread)) == in_thread

    slack.leave(slack.alice, slack.random)
    await fire(bot)
    assert [each.pause_reason for each in await stored(bot)] == ["owner_out"]
    assert len(posts(slack, slack.random)) == 2


async def test_to_a_person_needs_a_card_unless_it_is_oneself(bot, slack):
    await make(bot, slack.alice, slack.general, "nudge", "console.log('Timesheets are due')")
    await schedule(bot, slack.alice, slack.general, tool="nudge", cron=YEARLY, to="me")
    card, _ = await confirmed_schedule(bot, slack.alice, slack.general, tool="nudge", cron=YEARLY, to=slack.bob.mention)
    assert "the DM of Bob" in card
    await fire(bot)
    for user in (slack.alice, slack.bob):
        assert posts(slack, slack.dm(user))[-1].markdown == "Timesheets are due"
    await slack.deactivate(slack.bob, event=False)
    await fire(bot)
    assert [each.pause_reason for each in await stored(bot)] == [None, "recipient_gone"]


async def test_a_prompt_that_posts_elsewhere_knows_nothing_of_its_private_thread(bot, slack, model):
    leads = slack.private
    slack.write(slack.bob, leads, "the merger is off")
    thread = (await make(bot, slack.alice, leads, "salaries", "console.log('a kumquat each')")).thread_ts
    wish = {"prompt": "Post the news", "cron": YEARLY, "to": "#general", "once": True}
    await confirmed_schedule(bot, slack.alice, leads, thread, **wish)

    model.script("`[silent]`")
    await fire(bot)
    assert posts(slack, slack.general) == []

    prying = execute("salaries") + execute("slack.history") + execute("schedule", {"action": "list"})
    model.script(prying, "No news.")
    await fire(bot)
    tool, history, listed = model.requests[-1].last_results
    assert "no tool named" in tool
    assert "cannot read that channel" in history
    assert "cannot be listed" in listed
    assert not any(word in model.requests[-1].text for word in ("kumquat", "merger", "#leads"))
    assert [each.markdown for each in posts(slack, slack.general)] == ["No news."]
    assert await stored(bot) == []


async def test_built_ins_and_standard_tools_run_on_a_schedule_with_no_model(bot, slack, model, site):
    slack.write(slack.bob, slack.random, "lunch is at noon")
    site.pages["/news"] = "Exports are faster"
    history = await schedule(
        bot, slack.alice, slack.general, tool="slack.history", args={"channel": "#random"}, cron=YEARLY
    )
    page = await schedule(
        bot, slack.alice, slack.general, tool="read_page", args={"url": f"{site.url}/news"}, cron=YEARLY
    )
    calls = len(model.requests)
    await fire(bot)
    assert "no model" in slack.find(slack.general, history.thread_ts, "lunch is at noon").shown
    assert "no model" in slack.find(slack.general, page.thread_ts, "Exports are faster").shown
    assert len(model.requests) == calls


async def test_firings_leave_a_bounded_number_of_files_and_rows(bot, slack, monkeypatch):
    monkeypatch.setattr("tendril_bot.store.schedules.RUNS_KEPT", 2)
    await make(bot, slack.alice, slack.random, "flood", f"{COUNT} console.log('line\\n'.repeat(10_000));")
    await make(bot, slack.alice, slack.random, "quiet", "void 0")
    loud = (await schedule(bot, slack.alice, slack.general, tool="flood", cron=YEARLY)).thread_ts
    quiet = (await schedule(bot, slack.alice, slack.general, tool="quiet", cron=YEARLY)).thread_ts
    for _ in range(3):
        await fire(bot)
    folder = bot.settings.session_dir(Session(slack.workspace, slack.general, loud))
    assert [path.read_text()[:7] for path in folder.rglob("*") if path.is_file()] == ["count 3"]
    uploaded = [file.content[:7] for each in slack.replies(slack.general, loud) for file in each.files]
    assert uploaded == [b"count 1", b"count 2", b"count 3"]
    async with open_store(bot.settings) as store:
        threads = [row["session"].rpartition("/")[2] for row in await store.all("SELECT session FROM runs")]
    # The quiet thread has only the run that set its schedule up.
    assert (threads.count(loud), threads.count(quiet)) == (2, 1)


async def test_a_revoked_token_pauses_schedules_until_there_is_a_new_one(bot, slack):
    thread = (await make(bot, slack.alice, slack.general, "tally", COUNT)).thread_ts
    await schedule(bot, slack.alice, slack.general, thread, tool="tally", cron=YEARLY)
    await schedule(bot, slack.alice, slack.general, thread, tool="tally", on={"message": {}})
    await use(bot, slack.alice, slack.general, "schedule", {"action": "pause", "id": 2})
    await settled_firings(bot)
    await slack.revoke_tokens()

    async def reasons():
        return [each.pause_reason for each in await stored(bot)]

    async def is_paused():
        return await reasons() == ["uninstalled", "asked"]

    await slack.until(is_paused)
    slack.workspace.installed = True
    await bot.restart()
    assert await reasons() == [None, "asked"]
    await fire(bot)
    assert showing(bot, slack.general, thread, "count 2")


@pytest.mark.sqlite_only
async def test_a_schedule_goes_on_after_the_disk_was_full(world, slack, site):
    await world.spawn(schedule_min_minutes=0.01)
    await make(world, slack.alice, slack.general, "poll", "await fetch(args.url)", {"url": site.url})
    args = {"url": f"{site.url}/hang"}
    await schedule(world, slack.alice, slack.general, tool="poll", args=args, cron="* * * * * *")
    await eventually(lambda: len(site.hits) == 2)

    # No file can be written past this size, which the database has passed and the log has not.
    process = psutil.Process(world.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (30_000, resource.RLIM_INFINITY))
    site.release.set()
    await eventually(lambda: "the database is failing" in world.log.read_text())
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    await eventually(lambda: len(site.hits) >= 5)
    assert [each.paused for each in await stored(world)] == [False]


async def test_a_person_is_answered_while_2000_due_schedules_wait(world, slack, model):
    bot = await world.start(max_turns=4)
    at = datetime.fromtimestamp(time.time() + 86_400, UTC).isoformat()
    await schedule(bot, slack.alice, slack.general, prompt="Say hello", at=at)
    [first] = await stored(bot)
    owners = [slack.add_user(f"Person {number}") for number in range(100)]
    never = asyncio.Event()
    model.respond = lambda request: "Here." if "anyone?" in request.last_user_text else say("Hello.").held(never)

    async with open_store(bot.settings) as store:
        async with store.transaction():
            for number in range(2000):
                message = replace(
                    first.message, session=replace(first.session, thread=f"1.{number}"), user=owners[number % 100]
                )
                await store.schedules.add(replace(first, message=message, next_at=1))
        await slack.until(lambda: model.open_streams)
        assert (await bot.ask(slack.bob, slack.random, "anyone?")).markdown == "Here."
    assert not [each for each in slack.messages(slack.general) if "Hello." in each.shown]
