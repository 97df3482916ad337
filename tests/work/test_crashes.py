"""What a crash at the worst moment leaves. A trigger in the bot's database holds it there until it is killed."""

import asyncio
import resource
import sqlite3
from contextlib import closing

import psutil
import pytest

from tendril_bot.domain import Ask, Message, Refusal, Session
from tendril_bot.services import open_services
from tendril_bot.store.database import FILE_NAME
from tendril_bot.work.inbox import Inbox
from tests.harness import build, eventually
from tests.slack.team import POST, ask_for_card, make, said, settled
from tests.standins import say

pytestmark = pytest.mark.sqlite_only


def sql(world, script):
    with closing(sqlite3.connect(world.settings.data_dir / FILE_NAME, timeout=30)) as connection:
        connection.executescript(script)


def rows(world, query):
    with closing(sqlite3.connect(world.settings.data_dir / FILE_NAME)) as connection:
        return connection.execute(query).fetchall()


def hold_at(world, moment):
    """Makes the bot spin for good when it reaches this write."""
    sql(
        world,
        f"""CREATE VIEW endless AS WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n;
        CREATE TRIGGER hold {moment} BEGIN SELECT count(*) FROM endless; END;""",
    )


async def crash_there_and_restart(world):
    def is_held():
        try:
            with closing(sqlite3.connect(world.settings.data_dir / FILE_NAME, timeout=2)) as connection:
                connection.executescript("BEGIN IMMEDIATE; ROLLBACK;")
        except sqlite3.OperationalError:
            return True
        return False

    async with asyncio.timeout(60):
        while not await asyncio.to_thread(is_held):
            await asyncio.sleep(0.05)
    await world.kill()
    sql(world, "DROP TRIGGER hold; DROP VIEW endless;")
    await world.start()


async def test_a_crash_once_the_answer_is_stored_leaves_that_answer_alone(world, slack, model):
    await world.spawn()
    hold_at(world, "BEFORE UPDATE OF done_at ON inbox")
    model.script("The answer.")
    ts = await slack.mention(slack.alice, slack.general, "ask")
    await crash_there_and_restart(world)

    await world.ask(slack.alice, slack.general, "again", "Second.", thread=ts)
    await slack.wait_for(slack.general, ts, "Second.")
    assert [answer.markdown for answer in world.answers(slack.general, ts)] == ["The answer.", "Second."]


async def test_a_crash_between_approving_and_submitting_still_runs_it_once(world, slack, model, site):
    await world.spawn()
    card = await ask_for_card(world, slack.alice, slack.general, build("post", POST, {"url": site.url}, writes=True))
    hold_at(world, "BEFORE INSERT ON inbox WHEN NEW.key LIKE 'approval:%'")
    model.script("Posted.")
    await slack.click(slack.alice, card, "Approve")
    await crash_there_and_restart(world)

    await slack.wait_for(slack.general, card.thread_ts, "Posted.")
    await settled(world, card, "Approved by")
    assert len(site.hits) == 1


async def test_an_approval_that_is_rolled_back_starts_nothing(bot, slack, model, site):
    card = await ask_for_card(bot, slack.alice, slack.general, build("post", POST, {"url": site.url}, writes=True))
    sql(
        bot,
        "CREATE TRIGGER fail BEFORE INSERT ON outbox WHEN NEW.kind = 'settle_card' BEGIN SELECT RAISE(FAIL, 'no'); END",
    )
    assert "Something went wrong" in (await bot.click_reply(slack.alice, card, "Approve")).shown

    model.script("Still here.")
    await slack.mention(slack.alice, slack.general, "hello?", card.thread_ts)
    await slack.wait_for(slack.general, card.thread_ts, "Still here.")
    assert "hello?" in model.requests[-1].last_user_text
    assert site.hits == []
    assert rows(bot, "SELECT state FROM approvals") == [("waiting",)]


async def test_a_command_that_was_acknowledged_happens_exactly_once(world, slack):
    await world.spawn()
    for number in range(3):
        await make(world, slack.alice, slack.general, "greet", f"console.log(1); // {number}")
    hold_at(world, "BEFORE UPDATE OF done_at ON inbox WHEN NEW.channel = 'controls'")
    command = asyncio.create_task(world.command_reply(slack.alice, "rollback greet"))
    await crash_there_and_restart(world)

    assert "Rolled back to greet v2" in (await command).shown
    assert "*greet* v2" in await said(world, slack.alice, "list")


async def test_messages_and_decisions_are_synced_to_disk(bot, slack, model, site):
    """A power cut cannot be staged, so this reads the setting of the connection that makes each write."""
    note = "BEGIN INSERT INTO syncing SELECT '{}', synchronous FROM pragma_synchronous; END;"
    sql(
        bot,
        f"""CREATE TABLE syncing (what, level);
        CREATE TRIGGER on_message AFTER INSERT ON inbox {note.format("message")}
        CREATE TRIGGER on_decision AFTER UPDATE ON approvals {note.format("decision")}""",
    )
    card = await ask_for_card(bot, slack.alice, slack.general, build("post", POST, {"url": site.url}, writes=True))
    model.script("Posted.")
    await slack.click(slack.alice, card, "Approve")
    await slack.wait_for(slack.general, card.thread_ts, "Posted.")
    full = 2
    assert set(rows(bot, "SELECT * FROM syncing")) == {("message", full), ("decision", full)}


async def test_a_full_disk_heals_by_itself_and_health_says_so_meanwhile(world, slack, model, unused_tcp_port):
    await world.spawn(port=unused_tcp_port)
    release = asyncio.Event()
    model.script(say("Worth the wait.").held(release))
    ts = await slack.mention(slack.alice, slack.general, "ask")
    await model.until(lambda: model.requests)

    # No file can be written past this size, which the database has passed and the log has not.
    process = psutil.Process(world.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (30_000, resource.RLIM_INFINITY))
    release.set()
    await eventually(lambda: "the database is failing" in world.log.read_text())
    assert await world.health(unused_tcp_port) == 503

    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    await world.answer(slack.general, ts)
    assert await world.health(unused_tcp_port) == 200
    assert (await world.ask(slack.alice, slack.general, "more", "More.", thread=ts)).markdown == "More."
    assert rows(world, "SELECT count(*) FROM inbox WHERE state = 'queued'") == [(0,)]


async def test_a_turn_starts_only_once_its_transaction_has_committed(settings):
    began = []

    class Refusing:
        def __init__(self, message):
            began.append(message.key)

        async def read(self):
            raise Refusal("No.")

        async def finish(self, done):
            pass

    async with open_services(settings) as services:
        inbox = Inbox(services, None, Refusing)
        dispatching = asyncio.create_task(inbox.dispatch())
        async with services.store.transaction():
            await inbox.submit(Message(Session("T1", "C1", "1"), "key", "U1", work=Ask("hello")))
            await asyncio.sleep(0.2)
            assert began == []
        await eventually(lambda: began == ["key"])
        dispatching.cancel()
        await inbox.drain()
