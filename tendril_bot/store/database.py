"""The SQLite connections and the migration runner."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import aiosqlite

from tendril_bot.domain import Refusal

FILE_NAME = "tendril.db"
BUSY_SECONDS = 60

Row = sqlite3.Row
Parameters = Sequence[Any] | Mapping[str, Any]


class Database:
    """Single statements commit by themselves in one hop to the connection's thread, so a busy loop holds no lock."""

    def __init__(
        self, shared: aiosqlite.Connection, durable: aiosqlite.Connection, transactional: aiosqlite.Connection
    ) -> None:
        self._shared = shared
        self._durable = durable
        self._transactional = transactional
        self._transaction_lock = asyncio.Lock()
        self._transaction_owner: asyncio.Task[Any] | None = None

    def _connection(self, otherwise: aiosqlite.Connection) -> aiosqlite.Connection:
        return self._transactional if self._transaction_owner is asyncio.current_task() else otherwise

    async def all(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return list(await self._connection(self._shared).execute_fetchall(sql, parameters))

    async def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        rows = await self.all(sql, parameters)
        return rows[0] if rows else None

    async def many(self, sql: str, rows: Iterable[Parameters]) -> None:
        async with self.transaction():
            await self._transactional.executemany(sql, rows)

    async def durably(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        """One statement, synced to disk before it returns. It does not queue behind ordinary statements."""
        return list(await self._connection(self._durable).execute_fetchall(sql, parameters))

    async def is_writable(self, within: float) -> bool:
        """Takes the write lock and changes nothing."""
        try:
            await asyncio.wait_for(self.all("DELETE FROM notes WHERE id = 0"), within)
        except (sqlite3.Error, TimeoutError):
            return False
        return True

    async def erase_deleted(self) -> None:
        """Empties the write-ahead log, which still holds deleted rows."""
        await self.all("PRAGMA wal_checkpoint(TRUNCATE)")

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """All or nothing for this task's statements; may be nested. Other writers wait, so await nothing slow."""
        if self._transaction_owner is asyncio.current_task():
            yield
            return
        async with self._transaction_lock:
            self._transaction_owner = asyncio.current_task()
            try:
                await self.all("BEGIN IMMEDIATE")
                yield
                await self._transactional.commit()
            except BaseException:
                await self._transactional.rollback()
                raise
            finally:
                self._transaction_owner = None


def migrations() -> list[str]:
    folder = files(__package__) / "migrations"
    return [each.read_text("utf-8") for each in sorted(folder.iterdir(), key=lambda each: each.name)]


def refuse_newer(connection: sqlite3.Connection, path: Path) -> int:
    """The file's format number, if this release knows it."""
    format_number: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if format_number > len(migrations()):
        raise Refusal(f"{path} was written by a newer Tendril (format {format_number}). Upgrade Tendril to open it.")
    return format_number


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


@asynccontextmanager
async def open_database(data_dir: Path) -> AsyncIterator[Database]:
    path = data_dir / FILE_NAME
    try:
        await asyncio.to_thread(_migrate, path)
    except (OSError, sqlite3.Error) as error:
        raise Refusal(
            f"Cannot open {path} ({error}). Point TENDRIL_DATA_DIR at a writable folder, or restore a backup."
        ) from error
    async with AsyncExitStack() as stack:

        async def connect(synchronous: str) -> aiosqlite.Connection:
            opening = aiosqlite.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
            connection = await stack.enter_async_context(opening)
            connection.row_factory = Row
            await connection.executescript(
                f"PRAGMA synchronous = {synchronous}; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
            )
            return connection

        yield Database(await connect("NORMAL"), await connect("FULL"), await connect("FULL"))
