"""Statements and transactions, over a driver for one kind of database.

The same SQL runs on every driver. docs/architecture.md lists the few rules that keep it portable.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

import structlog

from tendril_bot.domain import Refusal

log = structlog.get_logger()

FILE_NAME = "tendril.db"
MAX_PAUSE_SECONDS = 2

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

    async def fetch_all(self, statements: Sequence[Statement], guard: Statement | None) -> list[list[Row]] | None:
        """Runs all of the statements or none. Gives None, and runs none, if `guard` gives no row."""


class Driver(Protocol):
    # The errors that mean that the database failed.
    errors: tuple[type[Exception], ...]

    @property
    def ordinary(self) -> Connection: ...

    @property
    def durable(self) -> Connection:
        """Its writes outlast a power cut, and do not queue behind ordinary statements."""

    def transaction(self, exclusive: bool) -> AbstractAsyncContextManager[Connection]:
        """It is durable. An exclusive one never runs beside another on the same database."""

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:
        """Keeps other processes out."""

    def is_outage(self, error: Exception) -> bool:
        """Says whether the same statement may work later."""

    async def erase_deleted(self) -> None: ...


@dataclass
class _Transaction:
    connection: Connection
    after_commit: list[Callable[[], None]] = field(default_factory=list)


class Database:
    """A statement commits by itself, unless its task has opened a transaction."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._transactions: dict[asyncio.Task[Any] | None, _Transaction] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def all(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return await self._connection(self.driver.ordinary).fetch(sql, parameters)

    async def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        rows = await self.all(sql, parameters)
        return rows[0] if rows else None

    async def durably(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        """Runs one statement, and returns once it is synced to disk."""
        return await self._connection(self.driver.durable).fetch(sql, parameters)

    async def many(self, sql: str, rows: Iterable[Parameters]) -> None:
        await self.atomically(*((sql, row) for row in rows))

    async def atomically(
        self, *statements: Statement, guard: Statement | None = None, durable: bool = False
    ) -> list[list[Row]] | None:
        """Runs statements that are known in advance as one write, and gives the rows of each.

        Unlike a transaction, it holds no lock while the event loop is busy, so it suits the path of every turn.
        If `guard` gives no row, nothing else runs and the result is None.
        """
        connection = self._connection(self.driver.durable if durable else self.driver.ordinary)
        return await connection.fetch_all(statements, guard)

    @asynccontextmanager
    async def transaction(self, *, exclusive: bool = True) -> AsyncIterator[None]:
        """All or nothing for this task's statements; may be nested. Other writers wait, so await nothing slow."""
        task = asyncio.current_task()
        if task in self._transactions:
            yield
            return
        async with self.driver.transaction(exclusive) as connection:
            transaction = self._transactions[task] = _Transaction(connection)
            try:
                yield
            finally:
                del self._transactions[task]
        for action in transaction.after_commit:
            action()

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        """Lets one task at a time through, in all processes together. It may be held over a network call."""
        async with self._locks.setdefault(name, asyncio.Lock()), self.driver.lock(name):
            yield

    @property
    def open_transaction(self) -> Connection:
        """The connection of this task's transaction, for a library that must write within it."""
        return self._transactions[asyncio.current_task()].connection

    def after_commit(self, action: Callable[[], None]) -> None:
        """Calls `action` once this task's transaction has committed, or at once if it has none."""
        if transaction := self._transactions.get(asyncio.current_task()):
            transaction.after_commit.append(action)
        else:
            action()

    async def once_possible(self, write: Callable[[], Awaitable[T]]) -> T:
        """Waits for a database that is failing, as on a full disk, and does the write once it works again."""
        if asyncio.current_task() in self._transactions:
            return await write()
        failures = 0
        while True:
            try:
                result = await write()
            except self.driver.errors as error:
                if not self.driver.is_outage(error):
                    raise
                if not failures:
                    log.error("the database is failing; a write waits for it", reason=str(error))
                failures += 1
                await asyncio.sleep(min(failures * 0.2, MAX_PAUSE_SECONDS))
                continue
            if failures:
                log.info("the database works again")
            return result

    async def is_writable(self, within: float) -> bool:
        """Really writes, because a full disk still grants a lock."""
        failures: tuple[type[Exception], ...] = (TimeoutError, *self.driver.errors)
        try:
            await asyncio.wait_for(self.all("UPDATE pulse SET beats = beats + 1"), within)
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


@dataclass
class Lease:
    # Asks the database whether the replica still holds its work, unless it did so only just now.
    confirm: Callable[[], Awaitable[None]]
    on_lost: Callable[[], object] = lambda: None
    is_lost: bool = False


current_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


async def require_lease() -> None:
    """Comes before whatever has an effect: a statement, a call to Slack, the start of a tool."""
    if lease := current_lease.get():
        await lease.confirm()
        if lease.is_lost:
            raise GivenUp
