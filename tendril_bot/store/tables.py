"""What the classes for tables share: a dataclass as a row and back, and the statements that many of them make."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache, partial
from typing import Any, Generic, TypeVar, get_origin, get_type_hints

from tendril_bot.domain import Json
from tendril_bot.store.database import Database, Parameters, Row, Statement
from tendril_bot.store.forms import Form, decode, encode

T = TypeVar("T")


class Tables:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def _insert(self, table: str, values: Json) -> int:
        """Gives the new row's id."""
        return await self._db.number(*inserting(table, values, "RETURNING id"))

    async def _insert_once(self, table: str, values: Json) -> bool:
        """Gives True the first time only, among all replicas."""
        return await self._db.has(*inserting(table, values, "ON CONFLICT DO NOTHING RETURNING 1"))

    async def _put(self, table: str, key: Json, values: Json, only_new: Json | None = None) -> None:
        """Sets values in the row that has this key. If there is none, it adds one, which gets `only_new` too."""
        changes = ", ".join(f'"{column}" = excluded."{column}"' for column in values if column not in key)
        ending = f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
        await self._db.all(*inserting(table, key | values | (only_new or {}), ending))


class Records(Tables, Generic[T]):
    """Tables whose rows, as `_select` gives them, are read as one `_kind` of dataclass."""

    _kind: type[T]
    _select: str

    def _read(self, row: Row) -> T:
        return from_row(self._kind, row)

    async def _where(self, condition: str, parameters: Parameters = ()) -> list[T]:
        return [self._read(row) for row in await self._db.all(f"{self._select} WHERE {condition}", parameters)]

    async def _first(self, condition: str, parameters: Parameters) -> T | None:
        return next(iter(await self._where(condition, parameters)), None)


def from_row(kind: type[T], row: Row, **given: object) -> T:
    """A field that is not given comes from the column of its name, or else keeps its default."""
    readers = _readers(kind)  # type: ignore[arg-type]
    names = (readers.keys() & row.keys()) - given.keys()
    return kind(**{name: readers[name](row[name]) for name in names}, **given)


def as_row(record: object) -> Json:
    """Gives a dataclass's fields as columns, but for the id, which the database chooses."""
    fields = {name: value for name, value in vars(record).items() if name != "id"}
    return {name: encode(value) if _is_json(type(value)) else value for name, value in fields.items()}


def inserting(table: str, values: Json, ending: str = "") -> Statement:
    columns = ", ".join(f'"{column}"' for column in values)
    return f"INSERT INTO {table} ({columns}) VALUES (:{', :'.join(values)}) {ending}", values


def trimming(table: str, condition: str, values: Json, keep: int) -> Statement:
    """Deletes all but the newest of the rows that meet a condition."""
    rows = f"FROM {table} WHERE {condition}"
    return f"DELETE {rows} AND id NOT IN (SELECT id {rows} ORDER BY id DESC LIMIT :keep)", values | {"keep": keep}


@cache
def _readers(kind: type) -> dict[str, Callable[[Any], object]]:
    return {name: _reader(hint) for name, hint in get_type_hints(kind).items()}


def _reader(hint: Any) -> Callable[[Any], object]:
    if _is_json(get_origin(hint) or hint):
        return partial(decode, hint)
    return bool if hint is bool else lambda value: value


def _is_json(kind: object) -> bool:
    """Whatever holds several values takes one column, as JSON."""
    return isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, tuple | list | frozenset | dict | Form))
