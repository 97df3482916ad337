"""The SQLite driver: one file in the data folder, and three aiosqlite connections to it."""

import asyncio
import json
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import aiosqlite

from tendril_bot.domain import Refusal
from tendril_bot.store.database import FILE_NAME, Parameters, Row, Statement, migrations

BUSY_SECONDS = 60
ERASE_SECONDS = 5
_OUTAGES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)

T = TypeVar("T")


class SqliteConnection(aiosqlite.Connection):
    """Each call is one hop to aiosqlite's thread, however many statements it holds."""

    def __init__(self, path: Path, synchronous: str) -> None:
        super().__init__(lambda: _connect(path, synchronous), iter_chunk_size=1)

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return await self._in_thread(lambda connection: _execute(connection, sql, parameters))

    async def fetch_all(
        self, statements: Sequence[Statement], guard: Statement | None, keys: Sequence[str]
    ) -> list[list[Row]] | None:
        """SQLite has one writer at a time, who so holds every key."""
        return await self._in_thread(lambda connection: _execute_atomically(connection, statements, guard))

    async def _in_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return cast(T, await self._execute(work, self._conn))  # type: ignore[no-untyped-call]


class SqliteDriver:
    errors: tuple[type[Exception], ...] = (sqlite3.Error,)

    def __init__(
        self, path: Path, ordinary: SqliteConnection, durable: SqliteConnection, transactional: SqliteConnection
    ) -> None:
        self.ordinary = ordinary
        self.durable = durable
        self._path = path
        self._transactional = transactional
        self._one_at_a_time = asyncio.Lock()

    @asynccontextmanager
    async def transaction(self, keys: Sequence[str]) -> AsyncIterator[SqliteConnection]:
        async with self._one_at_a_time:
            try:
                await self._transactional.fetch("BEGIN IMMEDIATE")
                yield self._transactional
                await self._transactional.fetch("COMMIT")
            except BaseException:
                # A second cancellation must not leave the write lock held.
                await asyncio.shield(self._transactional.rollback())
                raise

    def is_outage(self, error: Exception) -> bool:
        # The low byte of an extended code is its primary one.
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTAGES

    async def erase_deleted(self) -> None:
        """Empties the write-ahead log, which still holds deleted rows, unless a long reader such as a backup has it."""
        deadline = time.monotonic() + ERASE_SECONDS
        while not await asyncio.to_thread(_empty_log, self._path) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)


@asynccontextmanager
async def open_sqlite(data_dir: Path) -> AsyncIterator[SqliteDriver]:
    path = data_dir / FILE_NAME
    try:
        await asyncio.to_thread(_migrate, path)
    except (OSError, sqlite3.Error) as error:
        raise Refusal(
            f"Cannot open {path} ({error}). Point TENDRIL_DATA_DIR at a writable folder, or restore a backup."
        ) from error
    async with AsyncExitStack() as stack:

        async def connect(synchronous: str) -> SqliteConnection:
            connection = SqliteConnection(path, synchronous)
            await stack.enter_async_context(connection)
            return connection

        yield SqliteDriver(
            path, ordinary=await connect("NORMAL"), durable=await connect("FULL"), transactional=await connect("FULL")
        )


def refuse_newer(connection: sqlite3.Connection, path: Path) -> int:
    """Gives the file's format number, and refuses one that this release does not know."""
    format_number: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if format_number > len(migrations()):
        raise Refusal(f"{path} was written by a newer Tendril (format {format_number}). Upgrade Tendril to open it.")
    return format_number


def _connect(path: Path, synchronous: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
    connection.executescript(
        f"PRAGMA synchronous = {synchronous}; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
    )
    connection.row_factory = sqlite3.Row
    # PostgreSQL has these, and older SQLite releases do not.
    connection.create_function("greatest", 2, max, deterministic=True)
    connection.create_function("least", 2, min, deterministic=True)
    connection.create_function("octet_length", 1, lambda text: len(text.encode()), deterministic=True)
    return connection


def _execute(connection: sqlite3.Connection, sql: str, parameters: Parameters) -> list[Row]:
    return connection.execute(_in_sqlite(sql), _with_lists_as_json(parameters)).fetchall()


def _execute_atomically(
    connection: sqlite3.Connection, statements: Sequence[Statement], guard: Statement | None
) -> list[list[Row]] | None:
    with ExitStack() as stack:
        if not connection.in_transaction:
            connection.execute("BEGIN IMMEDIATE")
            stack.enter_context(connection)
        if guard and not _execute(connection, *guard):
            return None
        return [_execute(connection, *statement) for statement in statements]


def _migrate(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The folder may be there already and open to all, as it is in a checkout.
    if not path.exists():
        path.touch(0o600)
    with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as connection:
        if refuse_newer(connection, path) == len(migrations()):
            return
        from filelock import FileLock

        # The bot and a command may both meet an old file at the same moment.
        with FileLock(path.with_name("migrate.lock")):
            applied = refuse_newer(connection, path)
            connection.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(migrations()[applied:], start=applied + 1):
                connection.executescript(f"BEGIN IMMEDIATE;\n{script}\nPRAGMA user_version = {number};\nCOMMIT;")


def _empty_log(path: Path) -> bool:
    # It must not wait for a reader, because it keeps every writer out while it does.
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy


@lru_cache(maxsize=1024)
def _in_sqlite(sql: str) -> str:
    return re.sub(r"\bIN (\?|:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)


def _with_lists_as_json(parameters: Parameters) -> Any:
    def adapted(value: object) -> object:
        return json.dumps(value) if isinstance(value, list | tuple) else value

    if isinstance(parameters, Mapping):
        return {name: adapted(value) for name, value in parameters.items()}
    return [adapted(value) for value in parameters]


def copy_database(source: Path, target: Path) -> None:
    """One consistent moment, whatever is being written meanwhile."""
    try:
        with closing(sqlite3.connect(source, timeout=BUSY_SECONDS)) as live, closing(sqlite3.connect(target)) as copy:
            refuse_newer(live, source)
            live.backup(copy)
    except sqlite3.Error as error:
        raise Refusal(f"Cannot copy {source} ({error}). Check the free space, and run `tendril doctor`.") from None


def require_sound(path: Path, shown_as: Path | None = None) -> None:
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection:
            is_ours = refuse_newer(connection, shown_as or path) > 0
            verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0] if is_ours else "it has no format"
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise Refusal(f"The database in {shown_as or path} is damaged ({verdict}). Restore an earlier backup.")


def is_open_elsewhere(path: Path) -> bool:
    """In WAL mode, a connection holds a shared lock for as long as it is open."""
    if not path.exists():
        return False
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK;")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
