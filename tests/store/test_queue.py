"""The queue's order, slots and second tries, on either database."""

import asyncio
import itertools
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import pytest

from tendril_bot.domain import CONTROLS, Ask, Message, Operate, Session
from tendril_bot.domain.messages import FromRepair
from tendril_bot.store import messages, queue
from tendril_bot.store.messages import Claimed
from tendril_bot.store.queue import Slots, without_slot
from tendril_bot.store.store import open_store
from tests.harness import eventually

POLL_SECONDS = 0.02
times = itertools.count(1)


class Desk:
    """Works on messages until each is released, unless `special` has something else for its key."""

    def __init__(self):
        self.began, self.running, self.released, self.special = [], set(), set(), {}

    @asynccontextmanager
    async def serving(self, store, total=9, for_an_owner=9):
        async def work(row):
            message = Claimed.of(row).message
            self.began.append(message.key)
            await self.special.get(message.key, self.hold)(store, message)

        task = asyncio.create_task(store.messages.queue.serve(work, Slots(total, for_an_owner, 1)))
        try:
            yield
        finally:
            task.cancel()
            await store.messages.queue.close()

    async def hold(self, store, message):
        self.running.add(message.key)
        await eventually(lambda: message.key in self.released)
        self.running.remove(message.key)
        await store.messages.finish(message, None)

    async def comes_to(self, *keys):
        await eventually(lambda: self.running >= set(keys))
        await asyncio.sleep(POLL_SECONDS * 5)
        assert self.running == set(keys)


@pytest.fixture
def desk(monkeypatch):
    monkeypatch.setattr(queue, "POLL_SECONDS", POLL_SECONDS)
    return Desk()


def message(key, user="U1", thread=None):
    return Message(Session("T1", "C1", thread or key), key, user, Ask("hi"))


async def add(store, *new):
    for each in new:
        await store.messages.add(each, next(times))


async def test_a_thread_runs_in_the_order_sent_and_threads_side_by_side(db, desk):
    await db.messages.add(message("late", thread="t"), 2)
    await db.messages.add(message("early", thread="t"), 1)
    await add(db, message("other"))
    async with desk.serving(db):
        await desk.comes_to("early", "other")
        desk.released.add("early")
        await desk.comes_to("late", "other")


async def test_one_person_cannot_take_every_slot_and_a_command_needs_none(db, desk):
    await add(db, *(message(f"flood{number}") for number in range(4)))
    async with desk.serving(db, total=3, for_an_owner=2):
        await desk.comes_to("flood0", "flood1")
        command = replace(message("command"), session=Session("T1", CONTROLS, "U1"), work=Operate("x", {}))
        await add(db, message("bob", "U2"), message("carol", "U3"), command)
        await desk.comes_to("flood0", "flood1", "bob", "command")
        desk.released.add("flood0")
        await desk.comes_to("flood1", "bob", "carol", "command")


async def test_a_long_job_gives_up_its_slot_and_keeps_its_thread(db, desk):
    async def long_job(store, job):
        async with without_slot():
            await desk.hold(store, job)

    desk.special["job"] = long_job
    await add(db, message("job"), message("behind", thread="job"), message("other"), message("third"))
    async with desk.serving(db, total=1):
        await desk.comes_to("job", "other")


async def test_a_postponed_message_holds_up_its_thread_until_its_tries_are_spent(db, desk, monkeypatch):
    monkeypatch.setattr(messages, "FIRST_PAUSE_SECONDS", 0.1)

    async def put_off(store, postponed):
        assert await store.messages.start(postponed)
        if not await store.messages.postpone(postponed, tries=3):
            await store.messages.finish(postponed, None)

    desk.special["first"] = put_off
    async with desk.serving(db, total=1):
        await add(db, message("first"), message("behind", thread="first"))
        await desk.comes_to("behind")
    assert desk.began == ["first", "first", "first", "behind"]


async def test_a_postponed_firing_holds_up_later_firings_and_no_person(db, desk):
    def firing(key):
        return replace(message(key, thread="t"), source=FromRepair(1, 1, {}, ""))

    desk.special["first"] = lambda store, first: store.messages.postpone(first, until=time.time() + 3600)
    desk.released |= {"second", "person"}
    async with desk.serving(db):
        await add(db, firing("first"), firing("second"), message("person", thread="t"))
        await eventually(lambda: "person" in desk.began)
        await desk.comes_to()
    assert desk.began == ["first", "person"]


async def test_work_that_meets_an_unexpected_error_is_kept_and_holds_up_nothing(db, desk, monkeypatch):
    monkeypatch.setattr(queue, "FIRST_RETRY_SECONDS", 1)

    async def fail_once(store, broken):
        del desk.special[broken.key]
        raise ZeroDivisionError

    desk.special["broken"] = fail_once
    desk.released.add("behind")
    await add(db, message("broken"), message("behind", thread="broken"))
    async with desk.serving(db):
        await desk.comes_to("broken")
    assert desk.began == ["broken", "behind", "broken"]


@pytest.mark.parametrize("threads", [1, 6])
async def test_replicas_share_a_thread_and_a_persons_cap(settings, database, desk, threads):
    if not database:
        pytest.skip("Only PostgreSQL has replicas.")
    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(open_store(settings)) for _ in range(3)]
        for store in stores:
            await stack.enter_async_context(store.replica.joined(30))
            await stack.enter_async_context(desk.serving(store, for_an_owner=2))
        most = 0

        async def count(store, counted):
            nonlocal most
            desk.running.add(counted.key)
            most = max(most, len(desk.running))
            await asyncio.sleep(POLL_SECONDS)
            desk.running.remove(counted.key)
            await store.messages.finish(counted, None)

        keys = [str(number) for number in range(30)]
        desk.special = dict.fromkeys(keys, count)
        await asyncio.gather(
            *(add(stores[int(key) % 3], message(key, thread=f"t{int(key) % threads}")) for key in keys)
        )
        await eventually(lambda: len(desk.began) >= len(keys) and not desk.running)
    assert sorted(desk.began) == sorted(keys)
    assert most == min(threads, 2)
