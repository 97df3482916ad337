"""The facts that people asked to have remembered."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tendril_bot.domain import EVERYONE
from tendril_bot.store.tables import Records, as_row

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


class FactStore(Records[Fact]):
    _kind = Fact
    _select = f"SELECT {_COLUMNS} FROM facts"

    async def add(self, fact: Fact) -> Fact:
        return replace(fact, id=await self._insert("facts", as_row(fact)))

    async def same_as(self, fact: Fact) -> Fact | None:
        same = "workspace = :workspace AND audience = :audience AND text = :text AND is_instruction = :is_instruction"
        return await self._first(f"{same} AND gone_at IS NULL", vars(fact))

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
        return await self._first(f"id = :id AND {_IN_RANGE}", vars(visible) | {"id": fact_id})

    async def newest_first(self, visible: FactRange, model: str = "") -> list[Fact]:
        """Each has its vector, if `model` made one for it."""
        vector = "CASE WHEN vector_model = :model THEN vector END AS vector"
        query = f"SELECT {_COLUMNS}, {vector} FROM facts WHERE {_IN_RANGE} AND gone_at IS NULL ORDER BY id DESC"
        return [self._read(row) for row in await self._db.all(query, vars(visible) | {"model": model})]

    async def save_vectors(self, model: str, vectors: Mapping[int, bytes]) -> None:
        rows = [(vector, model, fact_id) for fact_id, vector in vectors.items()]
        await self._db.many("UPDATE facts SET vector = ?, vector_model = ? WHERE id = ?", rows)

    async def corrected_by_others(self, workspace: str, author: str) -> list[Fact]:
        return await self._where(
            "workspace = :workspace AND author = :author AND gone_at IS NOT NULL"
            " AND id IN (SELECT replaces FROM facts WHERE workspace = :workspace AND author <> :author)",
            {"workspace": workspace, "author": author},
        )

    async def remove(self, fact: Fact, user: str) -> bool:
        """Says whether it was still there."""
        query = "UPDATE facts SET gone_at = ?, gone_by = ? WHERE id = ? AND gone_at IS NULL RETURNING id"
        return await self._db.has(query, (time.time(), user, fact.id))

    async def restore(self, fact: Fact) -> None:
        await self._db.all("UPDATE facts SET gone_at = NULL, gone_by = '' WHERE id = ?", (fact.id,))

    async def remove_correction_of(self, fact: Fact, user: str) -> None:
        await self._db.all(
            "UPDATE facts SET gone_at = coalesce(gone_at, ?), gone_by = ?, replaces = 0"
            " WHERE workspace = ? AND replaces = ?",
            (time.time(), user, fact.workspace, fact.id),
        )
