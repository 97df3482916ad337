"""Sends PostgreSQL several statements in one round trip, which it runs all or none.

A turn's cost there is mostly round trips. psycopg's own pipeline makes several for this, and if it is cancelled
half way, it commits the half that it has sent.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from psycopg import AsyncConnection, OperationalError, abc, generators
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGresult

from tendril_bot.store.database import Row, Statement

_TOKEN = re.compile(r"'[^']*'|(?P<test>NOT IN |\bIN )?(?P<parameter>\?|(?<!:):[a-z_]\w*)")


class PostgresRow:
    __slots__ = ("_positions", "_values")

    def __init__(self, positions: dict[str, int], values: Sequence[Any]) -> None:
        self._positions = positions
        self._values = values

    def __getitem__(self, column: str | int) -> Any:
        return self._values[self._positions[column] if isinstance(column, str) else column]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def keys(self) -> list[str]:
        return list(self._positions)


async def exchange(connection: AsyncConnection, statements: Sequence[Statement]) -> list[list[Row]]:
    """Gives the rows of each statement."""
    return await connection.wait(_exchange(connection, statements))


def _exchange(connection: AsyncConnection, statements: Sequence[Statement]) -> abc.PQGen[list[list[Row]]]:
    transformer = Transformer(connection)
    # A value that cannot be sent must fail before anything is.
    queries = [_query(transformer, statement) for statement in statements]
    libpq = connection.pgconn
    libpq.enter_pipeline_mode()
    for query in queries:
        libpq.send_query_params(*query)
    libpq.pipeline_sync()
    yield from generators.send(libpq)
    results: list[PGresult] = []
    while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
        results += yield from generators.fetch_many(libpq)
        if libpq.status == ConnStatus.BAD:
            raise OperationalError("the connection was lost")
    libpq.exit_pipeline_mode()
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return [_rows(transformer, result) for result in results[:-1]]


def _query(transformer: abc.Transformer, statement: Statement) -> tuple[Any, ...]:
    sql, parameters = statement
    translated, names = _in_postgres(sql)
    values = transformer.dump_sequence([storable(parameters[name]) for name in names], [PyFormat.AUTO] * len(names))
    return translated, values, transformer.types, transformer.formats


def _rows(transformer: abc.Transformer, result: PGresult) -> list[Row]:
    if not result.ntuples:
        return []
    positions = {(result.fname(index) or b"").decode(): index for index in range(result.nfields)}
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, lambda values: PostgresRow(positions, values))


@lru_cache(maxsize=1024)
def _in_postgres(sql: str) -> tuple[bytes, list[Any]]:
    """Gives the statement with numbered parameters, and the name or the position of each."""
    names: list[str | int] = []

    def translated(token: re.Match[str]) -> str:
        if token["parameter"] is None:
            return token[0]
        name = token["parameter"][1:] or len(names)
        if name not in names:
            names.append(name)
        number = f"${names.index(name) + 1}"
        return {None: number, "IN ": f"= ANY({number})", "NOT IN ": f"!= ALL({number})"}[token["test"]]

    return _TOKEN.sub(translated, sql).encode(), names


def storable(value: object) -> object:
    """Flags are integers, as in SQLite, and PostgreSQL's text cannot hold NUL."""
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, str):
        return value.replace("\0", "\N{REPLACEMENT CHARACTER}")
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return value
