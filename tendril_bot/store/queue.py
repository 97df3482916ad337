"""The queue behind the inbox and the outbox: a key's rows run in order and one at a time, and keys side by side.

The table is the truth, and a ticket only a reminder of one of its rows. A row runs once a process has claimed it
there. So a spare ticket does no harm, and a lost one is issued again at the next poll.
"""

import asyncio
import bisect
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import structlog

from tendril_bot.domain.faults import pause_after
from tendril_bot.store.database import Database, GivenUp, Row
from tendril_bot.store.replica import Replica

log = structlog.get_logger()

# A queue hears at once of what its own process stores. It polls for the rest, and for what has come due.
POLL_SECONDS = 0.25
# A longer queue is read less often.
ROWS_A_SECOND = 4000
CLEAR_POLL_SECONDS = 0.02
FIRST_RETRY_SECONDS = 2
LONGEST_RETRY_SECONDS = 3600

_HELD_ELSEWHERE = "holder IN (SELECT id FROM replicas WHERE id != :me)"


@dataclass(frozen=True)
class Table:
    """A queue's table, and the SQL that tells these things of a row."""

    name: str
    is_unfinished: str
    key: str
    place: str = "id"
    owner: str = "''"
    is_background: str = "1 = 0"

    @property
    def ticket(self) -> str:
        return f"{self.place}, id, {self.key}, {self.owner}, {self.is_background}"

    @property
    def holds_up(self) -> str:
        """A postponed row keeps its kind waiting: people do not wait for background work, and commands for nothing.

        A row that met an unexpected error stands aside, since it may never work.
        """
        return f"(due_at > :now AND failures = 0 AND {self.owner} != '')"

    @property
    def unfinished(self) -> str:
        return f"FROM {self.name} WHERE {self.is_unfinished}"


class Ticket(NamedTuple):
    # Among the tickets of its key.
    place: float
    id: int
    key: str
    # Whose share of the slots it takes. With no owner it needs no slot.
    owner: str
    # Nobody is waiting for it, so it goes last.
    is_background: bool


@dataclass(frozen=True)
class Slots:
    total: int = 0
    for_an_owner: int = 0
    for_background: int = 0


@dataclass
class _Run:
    ticket: Ticket
    changed: asyncio.Event
    task: asyncio.Task[None] = field(init=False)
    # How many of its tasks are inside `without_slot`.
    asides: int = 0


_current_run: ContextVar[_Run] = ContextVar("run")


@asynccontextmanager
async def without_slot() -> AsyncIterator[None]:
    """Lets others have this task's slot, while its key stays held. It goes on afterwards even if none is free."""
    run = _current_run.get(None)
    if run:
        run.asides += 1
        run.changed.set()
    try:
        yield
    finally:
        if run:
            run.asides -= 1


class Queue:
    def __init__(self, db: Database, replica: Replica, table: Table) -> None:
        self._db = db
        self._replica = replica
        self._table = table
        self._slots = Slots()
        self._is_serving = False
        self._waiting: dict[str, list[Ticket]] = {}
        self._since_poll: list[Ticket] = []
        self._running: dict[str, _Run] = {}
        self._elsewhere: list[Ticket] = []
        self._changed = asyncio.Event()

    def put(self, stored: Row) -> None:
        """Takes the `Table.ticket` of a row that this task has stored. It runs once its transaction has committed."""
        if self._is_serving:
            self._db.after_commit(partial(self._add, Ticket(*stored)))

    async def poll(self) -> int:
        """Reads what waits afresh, and gives the number of rows."""
        table = self._table
        self._is_serving = True
        self._since_poll = []
        in_hand = {run.ticket.id for run in self._running.values()}
        rows = await self._db.all(
            f"SELECT {_HELD_ELSEWHERE}, {table.holds_up}, due_at <= :now, {table.ticket} {table.unfinished}",
            {"me": self._replica.id, "now": time.time()},
        )
        due = set(self._since_poll)
        held_up = set()
        self._elsewhere = []
        for is_elsewhere, holds_up, is_due, *columns in rows:
            ticket = Ticket(*columns)
            if is_elsewhere:
                self._elsewhere.append(ticket)
            if holds_up:
                held_up.add((ticket.key, ticket.is_background))
            if is_due and ticket.id not in in_hand:
                due.add(ticket)
        taken = {ticket.key for ticket in self._elsewhere}
        self._waiting = {}
        for ticket in sorted(due):
            if ticket.key not in taken and (ticket.key, ticket.is_background) not in held_up:
                self._waiting.setdefault(ticket.key, []).append(ticket)
        return len(rows)

    async def serve(self, work: Callable[[Row], Awaitable[None]], slots: Slots) -> None:
        """Starts work until it is cancelled. `work` must finish its row or postpone it, and goes on until `close`."""
        self._slots = slots
        while True:
            rows = 0
            try:
                rows = await self.poll()
            except self._db.driver.errors:
                log.exception("cannot read a queue", table=self._table.name)
            with suppress(TimeoutError):
                async with asyncio.timeout(max(POLL_SECONDS, rows / ROWS_A_SECOND)):
                    await self._keep_starting(work)

    async def is_clear(self, key: str, within: float) -> bool:
        """Waits until a key has nothing left to do."""
        deadline = time.monotonic() + within
        while key in self._running or key in self._waiting or await self._has_work_elsewhere(key):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            if run := self._running.get(key):
                await asyncio.wait([run.task], timeout=left)
            else:
                await asyncio.sleep(CLEAR_POLL_SECONDS)
        return True

    async def settle(self, within: float) -> None:
        """Waits until nothing runs here any more."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                # What has just been stored or made next starts in the meantime.
                await asyncio.sleep(CLEAR_POLL_SECONDS)
                while self._running:
                    await asyncio.wait([run.task for run in self._running.values()])
                    await asyncio.sleep(CLEAR_POLL_SECONDS)

    async def close(self) -> None:
        """Cancels what still runs. Its rows stay, for the next process."""
        self._is_serving = False
        tasks = [run.task for run in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _add(self, ticket: Ticket) -> None:
        self._since_poll.append(ticket)
        tickets = self._waiting.setdefault(ticket.key, [])
        if ticket not in tickets:
            bisect.insort(tickets, ticket)
        self._changed.set()

    async def _has_work_elsewhere(self, key: str) -> bool:
        query = f"SELECT 1 {self._table.unfinished} AND {self._table.key} = ? AND due_at <= ? LIMIT 1"
        return self._replica.has_joined and await self._db.one(query, (key, time.time())) is not None

    async def _keep_starting(self, work: Callable[[Row], Awaitable[None]]) -> None:
        while True:
            self._changed.clear()
            if (key := self._fairest()) is not None:
                self._start(key, work)
                # One at a time, so that a burst does not hold up acknowledgements.
                await asyncio.sleep(0)
            else:
                await self._changed.wait()

    @property
    def _seated(self) -> list[Ticket]:
        return [run.ticket for run in self._running.values() if run.ticket.owner and not run.asides]

    def _fairest(self) -> str | None:
        """The owner with the fewest running goes first, so that one flood starves nobody."""
        seated = self._seated
        is_full = len(seated) >= self._slots.total
        has_background_room = sum(ticket.is_background for ticket in seated) < self._slots.for_background
        load = Counter((ticket.owner, bool(ticket.is_background)) for ticket in [*seated, *self._elsewhere])
        best = None
        best_rank = (True, math.inf)
        for key, tickets in self._waiting.items():
            if key in self._running:
                continue
            if not tickets[0].owner:
                return key
            if is_full:
                continue
            # Background work with a person behind it in its key is as urgent as they are.
            ticket = next((ticket for ticket in tickets if not ticket.is_background), tickets[0])
            running = load[ticket.owner, bool(ticket.is_background)]
            has_room = has_background_room if ticket.is_background else running < self._slots.for_an_owner
            if has_room and (ticket.is_background, running) < best_rank:
                best, best_rank = key, (ticket.is_background, running)
        return best

    def _start(self, key: str, work: Callable[[Row], Awaitable[None]]) -> None:
        ticket = self._waiting[key].pop(0)
        if not self._waiting[key]:
            del self._waiting[key]
        run = self._running[key] = _Run(ticket, self._changed)
        run.task = asyncio.create_task(self._redeem(run, work))
        run.task.add_done_callback(lambda _: self._end(key))

    def _end(self, key: str) -> None:
        del self._running[key]
        self._changed.set()

    async def _redeem(self, run: _Run, work: Callable[[Row], Awaitable[None]]) -> None:
        _current_run.set(run)
        with self._replica.leasing(), suppress(GivenUp):
            try:
                if row := await self._claim(run.ticket):
                    await work(row)
                else:
                    # The table knows more than our tickets do.
                    self._waiting.pop(run.ticket.key, None)
            except GivenUp:
                raise
            except Exception:
                log.exception("queued work failed, and will be tried again", table=self._table.name, id=run.ticket.id)
                await self._stand_aside(run.ticket)

    async def _claim(self, ticket: Ticket) -> Row | None:
        """Gives the row if it is its key's first, no other process has the key, and its owner has room."""
        table = self._table
        of_key = f"{table.unfinished} AND {table.key} = :key"
        values = {"id": ticket.id, "key": ticket.key, "me": self._replica.id, "now": time.time()}
        first = (
            f"SELECT id, attempts {of_key} AND due_at <= :now"
            f" AND ({table.is_background}) NOT IN (SELECT {table.is_background} {of_key} AND {table.holds_up})"
            f" ORDER BY {table.place}, id LIMIT 1"
        )
        # Of two replicas that try for one row, the second finds `attempts` changed.
        conditions = f"id = :id AND (id, attempts) = ({first}) AND NOT EXISTS (SELECT 1 {of_key} AND {_HELD_ELSEWHERE})"
        locks = []
        if ticket.owner and self._replica.has_joined:
            locks.append(f"{table.name}:{ticket.key}")
        if locks and not ticket.is_background:
            locks.append(f"slots:{ticket.owner}")
            here = sum(each.owner == ticket.owner and not each.is_background for each in self._seated)
            values |= {"owner": ticket.owner, "room": self._slots.for_an_owner - here}
            theirs = f"{table.owner} = :owner AND NOT ({table.is_background}) AND {_HELD_ELSEWHERE}"
            conditions += f" AND (SELECT count(*) {table.unfinished} AND {theirs}) <= :room"
        claim = f"UPDATE {table.name} SET holder = :me, attempts = attempts + 1 WHERE {conditions} RETURNING *"
        results = await self._db.atomically((claim, values), keys=locks)
        return results[0][0] if results and results[0] else None

    async def _stand_aside(self, ticket: Ticket) -> None:
        table = self._table.name
        with suppress(*self._db.driver.errors):
            for (failures,) in await self._db.all(f"SELECT failures FROM {table} WHERE id = ?", (ticket.id,)):
                due_at = time.time() + pause_after(failures, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
                change = f"UPDATE {table} SET holder = NULL, failures = failures + 1, due_at = ? WHERE id = ?"
                await self._db.all(change, (due_at, ticket.id))
