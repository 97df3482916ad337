"""Statements and transactions, over a driver for one kind of database.

The same SQL runs on every driver. docs/architecture.md lists the few rules that keep it portable.
"""

import asyncio
import itertools
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

import structlog

from tendril_bot.domain import Refusal
from tendril_bot.domain.errors import Outage, causes
from tendril_bot.domain.faults import back_off

log = structlog.get_logger()

FILE_NAME = "tendril.db"
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2
# A lock whose holder has died is free after this long.
LOCK_SECONDS = 90

T = TypeVar("T")

Parameters = Sequence[Any] | Mapping[str, Any]
Statement = tuple[str, Parameters]


class Row(Protocol):
    """A result's columns, by name or by position."""

    def __getitem__(self, column: str | int, /) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...

    def keys(self) -> list[str]: ...


class Connection(Protocol):
    async def fetch(self, sql: str, parameters: Parameters) -> list[Row]: ...

    async def fetch_all(
        self, statements: Sequence[Statement], guard: Statement | None, keys: Sequence[str]
    ) -> list[list[Row]] | None:
        """Locks the keys, and runs all of the statements or none. If `guard` gives no row, runs none and gives None."""


class Driver(Protocol):
    # The errors that mean that the database failed.
    errors: tuple[type[Exception], ...]

    @property
    def ordinary(self) -> Connection: ...

    @property
    def durable(self) -> Connection:
        """Its writes outlast a power cut, and do not queue behind ordinary statements."""

    def transaction(self, keys: Sequence[str]) -> AbstractAsyncContextManager[Connection]:
        """It is durable, and never runs beside another that has one of its keys."""

    def is_outage(self, error: Exception) -> bool:
        """Says whether the same statement may work later."""

    async def erase_deleted(self) -> None: ...


@dataclass
class _Transaction:
    connection: Connection
    keys: set[str]
    after_commit: list[Callable[[], None]] = field(default_factory=list)


class Database:
    """A statement commits by itself, unless its task has opened a transaction."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        # The service sets it. A command would rather say at once that the database is failing.
        self.waits_out_outages = False
        self._waiting = 0
        self._transactions: dict[asyncio.Task[Any] | None, _Transaction] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def all(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return await self.once_possible(lambda: self._connection(self.driver.ordinary).fetch(sql, parameters))

    async def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        rows = await self.all(sql, parameters)
        return rows[0] if rows else None

    async def has(self, sql: str, parameters: Parameters = ()) -> bool:
        """Says whether a statement gives any row, as a change with RETURNING does if it took effect."""
        return bool(await self.all(sql, parameters))

    async def column(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        return [row[0] for row in await self.all(sql, parameters)]

    async def value(self, sql: str, parameters: Parameters = ()) -> T | None:
        return next(iter(await self.column(sql, parameters)), None)

    async def number(self, sql: str, parameters: Parameters = ()) -> int:
        """Gives 0 for no row or NULL."""
        values = await self.column(sql, parameters)
        return int(values[0] or 0) if values else 0

    async def durably(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        """Runs one statement, and returns once it is synced to disk."""
        return await self.once_possible(lambda: self._connection(self.driver.durable).fetch(sql, parameters))

    async def many(self, sql: str, rows: Iterable[Parameters]) -> None:
        await self.atomically(*((sql, row) for row in rows))

    async def atomically(
        self, *statements: Statement, guard: Statement | None = None, keys: Sequence[str] = (), durable: bool = False
    ) -> list[list[Row]] | None:
        """Runs statements that are known in advance as one write, and gives the rows of each.

        Unlike a transaction, it holds no lock while the event loop is busy, so it suits the path of every turn.
        If `guard` gives no row, nothing else runs and the result is None. `keys` are as in `transaction`.
        """
        if not (statements or guard):
            return []
        connection = self._connection(self.driver.durable if durable else self.driver.ordinary)
        return await self.once_possible(lambda: connection.fetch_all(statements, guard, keys))

    @asynccontextmanager
    async def transaction(self, key: str = "", *further: str) -> AsyncIterator[None]:
        """All or nothing for this task's statements; may be nested.

        Other transactions with one of its keys wait, and on SQLite all writers do, so await nothing slow.
        The usual key is the workspace. Take wider keys first, or two transactions may wait for each other.
        """
        keys = [key, *further]
        task = asyncio.current_task()
        if outer := self._transactions.get(task):
            if not outer.keys.issuperset(keys):
                outer.keys.update(keys)
                await outer.connection.fetch_all((), None, keys)
            yield
            return
        async with AsyncExitStack() as stack:
            connection = await self.once_possible(lambda: stack.enter_async_context(self.driver.transaction(keys)))
            transaction = self._transactions[task] = _Transaction(connection, set(keys))
            stack.callback(self._transactions.pop, task)
            yield
        for action in transaction.after_commit:
            action()

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        """Lets one task at a time through, in all processes together. It may be held over a network call."""
        values = {"name": name, "holder": uuid.uuid4().hex, "seconds": LOCK_SECONDS}
        take = (
            "INSERT INTO locks VALUES (:name, :holder, :now + :seconds) ON CONFLICT (name) DO UPDATE"
            " SET holder = :holder, ends_at = excluded.ends_at WHERE locks.ends_at < :now OR locks.holder = :holder"
            " RETURNING 1"
        )
        async with self._locks.setdefault(name, asyncio.Lock()):
            try:
                for refusals in itertools.count():
                    if await self.one(take, values | {"now": time.time()}):
                        break
                    await back_off(refusals, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
                yield
            finally:
                await self.all("DELETE FROM locks WHERE name = :name AND holder = :holder", values)

    def after_commit(self, action: Callable[[], None]) -> None:
        """Calls `action` once this task's transaction has committed, or at once if it has none."""
        if transaction := self._transactions.get(asyncio.current_task()):
            transaction.after_commit.append(action)
        else:
            action()

    async def once_possible(self, work: Callable[[], Awaitable[T]]) -> T:
        """Waits for a database that is away or has a full disk, and does the work once it can.

        Each statement does this by itself. A transaction that an outage breaks off needs it, to be done again whole.
        """
        failures = 0
        try:
            while True:
                try:
                    return await work()
                except self.driver.errors as error:
                    is_in_transaction = asyncio.current_task() in self._transactions
                    if is_in_transaction or not (self.waits_out_outages and self.driver.is_outage(error)):
                        raise
                    if not self.is_failing():
                        log.error("the database is failing; work waits for it", reason=str(error))
                self._waiting += not failures
                failures += 1
                await back_off(failures - 1, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        finally:
            self._waiting -= bool(failures)
            if failures and not self.is_failing():
                log.info("no work waits for the database any more")

    def is_failing(self) -> bool:
        return self._waiting > 0

    def is_outage(self, error: BaseException) -> bool:
        """Says whether an error is, or arose from, a passing fault of this database or of another service."""
        driver = self.driver
        return any(
            isinstance(each, Outage) or (isinstance(each, driver.errors) and driver.is_outage(each))
            for each in causes(error)
        )

    async def is_writable(self, within: float) -> bool:
        """Really writes, because a full disk still grants a lock."""
        failures: tuple[type[Exception], ...] = (TimeoutError, *self.driver.errors)
        try:
            await asyncio.wait_for(self.driver.ordinary.fetch("UPDATE pulse SET beats = beats + 1", ()), within)
        except failures:
            return False
        return True

    async def erase_deleted(self) -> None:
        """Removes what deleted rows have left on the disk, as far as the database can."""
        await self.driver.erase_deleted()

    def _connection(self, otherwise: Connection) -> Connection:
        transaction = self._transactions.get(asyncio.current_task())
        return transaction.connection if transaction else otherwise


def migrations() -> list[str]:
    """The scripts that lead to today's format, in order. A format's number is its count of them."""
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda script: script.name)
    return [script.read_text("utf-8") for script in scripts]


class GivenUp(Refusal):
    def __init__(self) -> None:
        super().__init__("This replica was silent for too long, so another one has taken its work over.")


@dataclass(eq=False)
class Lease:
    """The right of a task to do queued work, which a replica loses if the others give it up for dead."""

    # Whether the replica has been silent for long enough to have been given up.
    is_in_doubt: Callable[[], bool]
    # Asks the database whether it has been.
    confirm: Callable[[], Coroutine[None, None, None]]
    on_lost: Callable[[], object] = lambda: None
    is_lost: bool = False


current_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


def is_lease_in_doubt() -> bool:
    lease = current_lease.get()
    return lease is not None and (lease.is_lost or lease.is_in_doubt())


async def require_lease() -> None:
    """Comes before whatever has an effect: a statement, a call to Slack, the start of a tool."""
    while (lease := current_lease.get()) and is_lease_in_doubt():
        if lease.is_lost:
            raise GivenUp
        # In a task of its own, it is outside this one's lease and transaction.
        await asyncio.create_task(lease.confirm())
