"""The facts that people asked to have remembered."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tendril_bot.domain import EVERYONE
from tendril_bot.store.database import Database, Row

_COLUMNS = "id, workspace, audience, channel, author, author_name, text, saved_at, is_instruction, replaces, gone_by"
_IN_RANGE = (
    "workspace = :workspace AND (author = :or_author OR audience IN :audiences"
    f" OR (audience = '{EVERYONE}' AND channel = :channel))"
)


@dataclass(frozen=True)
class Fact:
    workspace: str
    audience: str
    # Where it was said.
    channel: str
    author: str
    author_name: str
    text: str
    saved_at: float
    is_instruction: bool = False
    replaces: int = 0
    # Who deleted or corrected it, if anybody has.
    gone_by: str = ""
    id: int = 0
    vector: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class FactRange:
    """Which facts a reader may see."""

    workspace: str
    audiences: tuple[str, ...]
    # The workspace's facts that were said here count, even if its others do not.
    channel: str
    # This person's own facts count too, wherever they were said.
    or_author: str = ""


class FactStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, fact: Fact) -> Fact:
        [row] = await self._db.all(
            "INSERT INTO facts (workspace, audience, channel, author, author_name, text, saved_at, is_instruction,"
            " replaces) VALUES (:workspace, :audience, :channel, :author, :author_name, :text, :saved_at,"
            " :is_instruction, :replaces) RETURNING id",
            vars(fact) | {"is_instruction": int(fact.is_instruction)},
        )
        return replace(fact, id=row["id"])

    async def same_as(self, fact: Fact) -> Fact | None:
        row = await self._db.one(
            f"SELECT {_COLUMNS} FROM facts"
            " WHERE workspace = ? AND audience = ? AND text = ? AND is_instruction = ? AND gone_at IS NULL",
            (fact.workspace, fact.audience, fact.text, int(fact.is_instruction)),
        )
        return _fact(row) if row else None

    async def count_beside(self, fact: Fact) -> tuple[int, int, int]:
        """Gives how many facts its author has, how many its audience has, and the characters of its instructions."""
        [(of_author, of_audience, characters)] = await self._db.all(
            "SELECT count(*) FILTER (WHERE author = :author), count(*) FILTER (WHERE audience = :audience),"
            " sum(length(text)) FILTER (WHERE audience = :audience AND is_instruction = 1)"
            " FROM facts WHERE workspace = :workspace AND gone_at IS NULL",
            vars(fact),
        )
        return of_author, of_audience, int(characters or 0)

    async def get(self, visible: FactRange, fact_id: int) -> Fact | None:
        """Also gives a fact that is gone."""
        if not 0 < fact_id < 2**63:
            return None
        query = f"SELECT {_COLUMNS} FROM facts WHERE id = :id AND {_IN_RANGE}"
        row = await self._db.one(query, vars(visible) | {"id": fact_id})
        return _fact(row) if row else None

    async def newest_first(self, visible: FactRange, model: str = "") -> list[Fact]:
        """Each has its vector, if `model` made one for it."""
        vector = "CASE WHEN vector_model = :model THEN vector END AS vector"
        query = f"SELECT {_COLUMNS}, {vector} FROM facts WHERE {_IN_RANGE} AND gone_at IS NULL ORDER BY id DESC"
        return [_fact(row) for row in await self._db.all(query, vars(visible) | {"model": model})]

    async def save_vectors(self, model: str, vectors: Mapping[int, bytes]) -> None:
        rows = [(vector, model, fact_id) for fact_id, vector in vectors.items()]
        await self._db.many("UPDATE facts SET vector = ?, vector_model = ? WHERE id = ?", rows)

    async def corrected_by_others(self, workspace: str, author: str) -> list[Fact]:
        rows = await self._db.all(
            f"SELECT {_COLUMNS} FROM facts WHERE workspace = :workspace AND author = :author AND gone_at IS NOT NULL"
            " AND id IN (SELECT replaces FROM facts WHERE workspace = :workspace AND author <> :author)",
            {"workspace": workspace, "author": author},
        )
        return list(map(_fact, rows))

    async def remove(self, fact: Fact, user: str) -> bool:
        """Says whether it was still there."""
        query = "UPDATE facts SET gone_at = ?, gone_by = ? WHERE id = ? AND gone_at IS NULL RETURNING id"
        return bool(await self._db.all(query, (time.time(), user, fact.id)))

    async def restore(self, fact: Fact) -> None:
        await self._db.all("UPDATE facts SET gone_at = NULL, gone_by = '' WHERE id = ?", (fact.id,))

    async def remove_correction_of(self, fact: Fact, user: str) -> None:
        await self._db.all(
            "UPDATE facts SET gone_at = coalesce(gone_at, ?), gone_by = ?, replaces = 0"
            " WHERE workspace = ? AND replaces = ?",
            (time.time(), user, fact.workspace, fact.id),
        )

    async def delete_gone(self, before: float) -> None:
        await self._db.all("DELETE FROM facts WHERE gone_at < ?", (before,))

    async def delete_audience(self, workspace: str, audience: str) -> None:
        await self._db.all("DELETE FROM facts WHERE workspace = ? AND audience = ?", (workspace, audience))

    async def delete_workspace(self, workspace: str) -> None:
        await self._db.all("DELETE FROM facts WHERE workspace = ?", (workspace,))


def _fact(row: Row) -> Fact:
    fields = dict(row)
    fields["is_instruction"] = bool(fields["is_instruction"])
    return Fact(**fields)
