"""Runs one query on the database of a `postgres` secret: read-only, and within limits on time, rows and bytes."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Self

import psycopg
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader

from tendril_bot.domain import Refusal
from tendril_bot.domain.hosts import host_matches
from tendril_bot.secrets.host_requests import resolve
from tendril_bot.secrets.kinds.base import Use
from tendril_bot.secrets.kinds.postgres import connection_parameters
from tendril_bot.secrets.sql_functions import require_no_action
from tendril_bot.settings import MB
from tendril_bot.store.certificates import tls_parameters

_PIECE = 65536
_SECONDS_FOR_EACH_ADDRESS = 4

MAX_SECONDS = 30
MAX_ROWS = 50_000
MAX_MB = 10
CONNECT_SECONDS = 10

# A read-only transaction would still let COPY run a program, or DO and CALL run a script. Block comments can nest, so
# one that opens another is not skipped.
_QUERY = re.compile(
    r"(?:[\s(]|--[^\r\n]*+|/\*(?:[^*/]|\*(?!/)|/(?!\*))*+\*/)*+(?:select|with|values|table|explain|show)\b",
    re.IGNORECASE,
)
# These come as PostgreSQL writes them, since Python's own types would round them or have no room for some values.
_AS_TEXT = ("numeric", "date", "time", "timetz", "timestamp", "timestamptz", "interval", "bytea")
_CAUSES = {
    "password": "the user or the password is wrong",
    "certificate": (
        "its certificate is not trusted. The secret's owner can set it again with the certificate of its authority"
        " (--ca FILE), and with sslmode=verify-ca in the URL if the certificate has another name than the host"
    ),
    "does not exist": "the user or the database does not exist",
    "pg_hba": "the server does not admit this user from the bot's address",
    "SSL": "it does not offer TLS",
    "too many": "it has no free connection",
    "timeout": "it did not answer",
}


class MeteredRelay:
    """Carries a connection on loopback, to choose its address and limit its size. TLS passes through untouched.

    libpq reads a whole row into memory before it shows any of it, and one row can be a gigabyte.
    """

    address = "127.0.0.1"

    def __init__(self, addresses: Sequence[str], port: int, max_bytes: int) -> None:
        self.port = 0
        self._addresses = addresses
        self._remote_port = port
        self._bytes_left = max_bytes
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def is_over_limit(self) -> bool:
        return self._bytes_left < 0

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, self.address, 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # There may be a second connection: a request to cancel the query has one of its own.
        self._tasks.append(asyncio.create_task(self._carry(reader, writer)))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            remote_reader, remote_writer = await self._connect()
            await asyncio.gather(self._copy(reader, remote_writer), self._copy(remote_reader, writer))
        finally:
            writer.close()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for address in self._addresses:
            with suppress(OSError):
                async with asyncio.timeout(_SECONDS_FOR_EACH_ADDRESS):
                    return await asyncio.open_connection(address, self._remote_port)
        raise ConnectionError

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                while piece := await reader.read(_PIECE):
                    self._bytes_left -= len(piece)
                    if self.is_over_limit:
                        return
                    writer.write(piece)
                    await writer.drain()
        finally:
            writer.close()


@dataclass(frozen=True)
class QueryRows:
    columns: list[str]
    rows: list[tuple[Any, ...]]
    has_more: bool


async def run_query(use: Use, sql: str, params: Sequence[object]) -> QueryRows:
    """No refusal holds the URL. An error's text is the server's, so the caller scrubs it."""
    if "\0" in sql or not _QUERY.match(sql):
        raise Refusal("sql.query only reads. Give one SELECT, WITH, VALUES, TABLE, EXPLAIN or SHOW statement.")
    parameters = connection_parameters(use.value)
    port = int(parameters["port"])
    addresses = await resolve(use.settings, parameters["host"], port)
    async with MeteredRelay(addresses, port, MAX_MB * MB) as relay, _connected(use, parameters, relay) as connection:
        try:
            return await _fetch(connection, sql, params, seconds=min(MAX_SECONDS, use.settings.tool_timeout * 0.9))
        except (psycopg.Error, UnicodeError) as error:
            if relay.is_over_limit:
                raise Refusal(
                    f"The result is larger than {MAX_MB} MB. Select fewer rows or columns, or sum in SQL."
                ) from None
            raise Refusal(_explained(error)) from None


@asynccontextmanager
async def _connected(
    use: Use, parameters: dict[str, str], relay: MeteredRelay
) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
    # libpq fills every gap from the bot's own environment and home folder, which must not log anybody in.
    chosen = {"password": "", "dbname": parameters["user"], "options": "", "application_name": "tendril"} | parameters
    chosen |= {"passfile": "/dev/null/none", "sslcertmode": "disable", "gssencmode": "disable"}
    chosen |= {"hostaddr": relay.address, "port": str(relay.port)}
    chosen |= {"connect_timeout": str(CONNECT_SECONDS), "client_encoding": "utf8"}
    is_private = host_matches(parameters["host"], int(parameters["port"]), use.settings.private_hosts)
    chosen |= tls_parameters(parameters, use.secret.options.ca, is_private, use.settings)
    try:
        connection = await psycopg.AsyncConnection.connect(psycopg.conninfo.make_conninfo(**chosen))
    except psycopg.Error as error:
        cause = next((words for sign, words in _CAUSES.items() if sign in str(error)), "it could not be reached")
        raise Refusal(f"Could not connect to the database of {use.secret.name}: {cause}.") from None
    try:
        yield connection
    finally:
        # Closing rolls the transaction back.
        await connection.close()


async def _fetch(
    connection: psycopg.AsyncConnection[Any], sql: str, params: Sequence[object], seconds: float
) -> QueryRows:
    for name in _AS_TEXT:
        connection.adapters.register_loader(name, TextLoader)
    set_json_loads(partial(json.loads, parse_float=_exactly), connection)
    await connection.set_read_only(True)
    # After its first query, a transaction can no longer be made read-write.
    await connection.execute("SELECT set_config('statement_timeout', %s, true)", [str(max(1, int(seconds * 1000)))])
    await require_no_action(connection, sql)
    cursor = psycopg.AsyncRawCursor(connection)
    columns: list[str] = []
    rows: list[tuple[Any, ...]] = []
    # `stream` uses the extended protocol, in which the server itself refuses a second statement.
    async with aclosing(cursor.stream(sql, params)) as stream:  # type: ignore[type-var]
        async for row in stream:
            if not rows:
                columns = [column.name for column in cursor.description or ()]
            if len(rows) == MAX_ROWS:
                return QueryRows(columns, rows, has_more=True)
            rows.append(row)
            if len(rows) % 500 == 0:
                await asyncio.sleep(0)
    return QueryRows(columns, rows, has_more=False)


def _exactly(number: str) -> float | str:
    """A number in a JSON column stays text if a float would round it."""
    value = float(number)
    return value if Decimal(repr(value)) == Decimal(number) else number


def _explained(error: Exception) -> str:
    if isinstance(error, psycopg.errors.QueryCanceled):
        return "The query took too long, and was cancelled. Narrow it, or use a column that has an index."
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
        return f"sql.query only reads: {error.diag.message_primary}."
    if isinstance(error, psycopg.Error) and error.sqlstate:
        if "multiple commands" in (error.diag.message_primary or ""):
            return "sql.query runs exactly one statement. Leave out what follows the semicolon."
        return f"PostgreSQL says: {error.diag.message_primary}. {error.diag.message_hint or ''}".strip()
    if isinstance(error, psycopg.OperationalError):
        return "The connection to the database broke. Try again."
    return "The query or one of its params cannot be sent as it is. Check that the params are plain values."
