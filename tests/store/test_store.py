"""What the store promises, on either database."""

import asyncio
import json
import time
from dataclasses import replace

import pytest

from tendril_bot.domain import (
    OPERATOR,
    Ask,
    Call,
    Caller,
    Invoke,
    Message,
    Operate,
    Posting,
    Resume,
    Seen,
    Session,
    Usage,
)
from tendril_bot.domain.messages import (
    FromApproval,
    FromButton,
    FromClock,
    FromPerson,
    FromRepair,
    FromRetry,
    FromTrigger,
)
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.store.audit import BATCH_ROWS
from tendril_bot.store.deliveries import Delivery, Post
from tendril_bot.store.forms import decode_message
from tendril_bot.store.store import open_store

SESSION = Session("T1", "C1", "1.0")
CALL = Call("tool", {"odd": "nul \0, half a pair \ud800, 100% ? :name"}, 1)


@pytest.mark.parametrize("work", [Ask("hi \0"), Invoke(CALL), Resume("hi", CALL), Operate("decide", {"a": [1]})])
async def test_a_message_comes_back_as_it_was_and_is_stored_once(db, work):
    message = Message(SESSION, "key", "U1", work, FromRetry(FromPerson({"a": 1})), Posting(mention=("U2",)), "root")
    sent_at = time.time()
    message_id = await db.messages.add(message, sent_at)
    assert await db.messages.add(message, sent_at) is None
    [(stored_at, stored)] = await db.messages.in_state("queued")
    assert (stored_at, stored) == (sent_at, replace(message, id=message_id))


def test_a_message_as_the_first_release_wrote_it_is_read():
    text = """{"session": {"workspace": "T1", "channel": "C1", "thread": "1.0"}, "key": "k", "user": "U1", "text": "hi",
        "call": {"name": "tool", "args": {}, "version_id": 3, "approval_id": 4, "report": null},
        "asks_model": true, "schedule_id": null, "origin": {}, "id": 0}"""
    assert decode_message(text) == Message(SESSION, "k", "U1", work=Resume("hi", Call("tool", {}, 3, approval_id=4)))


EVENT = {"ts": "5.0", "user": "U2"}
FAILURE = {"version_id": 3, "args": {}, "error": "oops"}


@pytest.mark.parametrize(
    ("key", "schedule_id", "origin", "source", "root"),
    [
        ("C1:5.0", None, {"event": EVENT}, FromPerson(EVENT), "C1:5.0"),
        ("retry:9", None, {"event": EVENT}, FromRetry(FromPerson(EVENT)), "C1:5.0"),
        ("form:V1", None, {}, FromPerson(), "form:V1"),
        ("move:1", None, {}, FromButton(), "move:1"),
        ("approval:4", 7, {"due": 2.5}, FromApproval(FromClock(7, 2.5), 4), "schedule:7:2.5"),
        ("retry:9", 7, {"due": 2, "trigger": EVENT}, FromRetry(FromTrigger(7, 2, EVENT, "U2")), "schedule:7:5.0"),
        ("repair:7:3", 7, {"repair": FAILURE}, FromRepair(7, 3, {}, "oops"), "repair:7:3"),
    ],
)
def test_a_message_of_format_13_gets_its_source_and_root(key, schedule_id, origin, source, root):
    call = {"name": "tool", "args": {}, "version_id": 3}
    stored = {"session": vars(SESSION), "key": key, "user": "U1", "call": call, "asks_model": False}
    stored |= {"schedule_id": schedule_id, "origin": origin | {"to": "C2", "mention": ["U3"]}}
    posting = Posting(to="C2", mention=("U3",))
    work = Invoke(Call("tool", {}, 3))
    assert decode_message(json.dumps(stored)) == Message(SESSION, key, "U1", work, source, posting, root)


async def test_a_message_is_answered_once(db):
    message = Message(SESSION, "key", "U1", work=Ask("hi"))
    message_id = await db.messages.add(message, 1)
    answer = Address.of(message).delivery_of(Post(message={"text": "hello", "blocks": []}))
    stored = await asyncio.gather(*(db.deliveries.add([answer], message_id) for _ in range(3)))
    assert sorted(map(len, stored)) == [0, 0, 1]
    assert [Delivery.of(row).payload for row in await db.all("SELECT * FROM outbox")] == [answer.payload]


async def test_a_transaction_is_all_or_nothing_and_its_actions_wait_for_the_commit(db):
    actions = []
    with pytest.raises(ZeroDivisionError):
        async with db.transaction():
            await db.sessions.add_note(SESSION, "lost")
            db.after_commit(lambda: actions.append("lost"))
            raise ZeroDivisionError
    async with db.transaction():
        await db.sessions.add_note(SESSION, "kept")
        db.after_commit(lambda: actions.append("kept"))
        assert actions == []
    assert actions == await db.sessions.take_notes(SESSION) == ["kept"]


async def test_a_lock_and_a_transaction_each_keep_another_process_out(db, settings):
    async with open_store(settings) as other:
        for section in (lambda store: store.lock("name"), lambda store: store.transaction()):
            order = []

            async def enter(store, section=section, order=order):
                async with section(store):
                    order.append("in")
                    await asyncio.sleep(0.2)
                    order.append("out")

            await asyncio.gather(enter(db), enter(other))
            assert order == ["in", "out", "in", "out"]


async def test_a_budget_counts_what_every_process_spends(db, settings):
    caller = Caller(SESSION, OPERATOR)
    async with open_store(settings) as other:
        await asyncio.gather(*(store.usage.add(caller, Usage(1, 3_000_000_000)) for store in (db, other, db, other)))
    assert await db.usage.tokens_today(caller) == (12_000_000_000, 12_000_000_000)


async def test_a_session_takes_its_rows_with_it(db):
    await db.messages.add(Message(SESSION, "key", "U1", work=Ask("hi")), 1)
    await db.sessions.save_history(SESSION, "{}", Seen("1.0", people=frozenset({"U1"})))
    await db.files.write(SESSION, "threads", b"a.txt", b"\0content", "digest")
    assert await db.sessions.seen(SESSION) == Seen("1.0", people=frozenset({"U1"}))
    assert await db.files.read(SESSION, "threads", b"a.txt") == b"\0content"
    await db.sessions.delete([SESSION])
    assert await db.messages.in_state("queued") == []
    assert (await db.sessions.history(SESSION), await db.files.digests(SESSION)) == (None, {})


async def test_the_audit_record_is_read_in_batches(db):
    caller = Caller(SESSION, OPERATOR)
    async with db.transaction():
        for number in range(BATCH_ROWS + 1):
            await db.audit.record(caller, "ran", str(number))
    batches = [batch async for batch in db.audit.batches(SESSION.workspace)]
    assert [len(batch) for batch in batches] == [BATCH_ROWS, 1]
    assert [entry["subject"] for batch in batches for entry in batch] == list(map(str, range(BATCH_ROWS + 1)))


async def test_a_batch_is_all_or_nothing_when_it_fails_or_is_cancelled(db):
    def note(session, text="'x'"):
        return (f"INSERT INTO notes (session, text) VALUES (?, {text})", (session,))

    for guard in (None, ("SELECT 1", ())):
        with pytest.raises(db.driver.errors):
            await db.atomically(note("failed"), note("failed", "NULL"), guard=guard)
        with pytest.raises(UnicodeError):
            await db.atomically(note("unsendable"), note("\ud800"), guard=guard)
        for hops in range(12):
            batch = asyncio.create_task(db.atomically(*[note(f"{guard} {hops}")] * 3, guard=guard))
            for _ in range(hops):
                await asyncio.sleep(0)
            batch.cancel()
            await asyncio.wait([batch])
    assert await db.atomically(note("guarded"), guard=("SELECT 1 WHERE 1 = 0", ())) is None
    await db.atomically(*[note("whole")] * 3)
    assert {count for (count,) in await db.all("SELECT count(*) FROM notes GROUP BY session")} == {3}


async def test_a_transaction_holds_its_keys_and_those_of_nested_ones_and_no_others(db, settings, database):
    if not database:
        pytest.skip("SQLite has one writer at a time.")

    async def enter(store, key):
        async with store.transaction(key):
            pass

    async with open_store(settings) as other:
        async with db.transaction("outer"), db.transaction("inner"):
            waiting = [asyncio.create_task(enter(other, key)) for key in ("outer", "inner")]
            await asyncio.wait_for(enter(other, "another"), 10)
            await asyncio.sleep(0.2)
            assert not any(task.done() for task in waiting)
        await asyncio.gather(*waiting)
