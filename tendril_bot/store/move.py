"""Copies a SQLite database into an empty PostgreSQL one, and checks the copy before it counts."""

import hashlib
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

import psycopg
from psycopg import AsyncConnection

from tendril_bot.domain import Refusal
from tendril_bot.store.postgres import connect, definitions, migrate, storable

BATCH_ROWS = 100


class _Checksum:
    """Sums up rows whatever their order, so that neither side has to sort them or hold them all."""

    def __init__(self) -> None:
        self.rows = 0
        self.total = 0

    def add(self, row: Sequence[object]) -> None:
        self.rows += 1
        self.total += int.from_bytes(hashlib.sha256(repr(tuple(row)).encode()).digest())


class Move:
    def __init__(self, source: sqlite3.Connection, target: AsyncConnection) -> None:
        self._source = source
        self._target = target

    def set_sources(self, read: Callable[[str, str], bytes | None]) -> None:
        """Puts each script's code in its row. `read` takes the version's folder and the tool's name."""
        self._source.create_function("source", 2, read)
        self._source.execute(
            "UPDATE versions SET code = source(folder, (SELECT name FROM tools WHERE id = tool_id)) WHERE folder != ''"
        )

    def sessions(self) -> list[tuple[str, str, str]]:
        return self._source.execute("SELECT workspace, channel, thread FROM sessions").fetchall()

    async def copy_tables(self) -> int:
        """Gives the number of rows."""
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%' ORDER BY rowid"
        total = 0
        for (table,) in self._source.execute(names).fetchall():
            if table not in ("pulse", "files"):
                cursor = self._source.execute(f'SELECT * FROM "{table}"')
                total += await self.copy(table, [column for column, *_ in cursor.description], cursor)
        # An id that was used and deleted must not come again, since buttons in Slack still name it.
        for table, last_id in self._source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0").fetchall():
            await self._target.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", (table, last_id))
        return total

    async def copy(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> int:
        """Writes the rows, reads them back, and refuses if they differ."""
        quoted = ", ".join(f'"{column}"' for column in columns)
        written = _Checksum()
        async with (
            self._target.cursor() as cursor,
            cursor.copy(f'COPY "{table}" ({quoted}) FROM STDIN'.encode()) as copy,
        ):
            for row in rows:
                values = [storable(value) for value in row]
                written.add(values)
                await copy.write_row(values)

        read = _Checksum()
        async with self._target.cursor(name="checking", binary=True) as reader:
            reader.itersize = 1 if table == "files" else BATCH_ROWS
            await reader.execute(f'SELECT {quoted} FROM "{table}"'.encode())
            async for stored in reader:
                read.add(stored)
        if vars(read) != vars(written):
            raise Refusal(f"The copy of the table {table} differs from the original, so nothing was kept.")
        return read.rows


@asynccontextmanager
async def moving(snapshot: Path, url: str) -> AsyncIterator[Move]:
    """One transaction, so that a move which fails leaves the database empty. `snapshot` is changed."""
    async with await connect(url) as target:
        try:
            async with target.transaction():
                await migrate(target)
                await _require_empty(target)
                with closing(sqlite3.connect(snapshot)) as source:
                    yield Move(source, target)
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0]
            raise Refusal(f"PostgreSQL did not take the copy ({reason}), so nothing was kept.") from None


async def _require_empty(target: AsyncConnection) -> None:
    """Tendril's own empty tables do not count, since `tendril doctor` may have made them."""
    ours = definitions()
    cursor = await target.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
    for (table,) in await cursor.fetchall():
        if table in ("format", "pulse") or table.startswith("procrastinate_"):
            continue
        if table not in ours or await (await target.execute(f'SELECT 1 FROM "{table}" LIMIT 1'.encode())).fetchone():
            raise Refusal(
                f"That database is not empty: it has the table {table} in use. Create a new one for the move."
            )
