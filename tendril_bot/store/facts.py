"""The facts that people asked to have remembered."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tendril_bot.store.database import Database, Row

_COLUMNS = "id, workspace, audience, channel, author, author_name, text, saved_at"
_IN_RANGE = (
    "workspace = :workspace AND (author = :or_author"
    " OR (audience IN :audiences AND (:only_channel = '' OR channel = :only_channel)))"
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
    id: int = 0
    vector: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class FactRange:
    """Which facts a reader may see."""

    workspace: str
    audiences: tuple[str, ...]
    # If it is set, only the facts that were said there count.
    only_channel: str = ""
    # This person's own facts count too, wherever they were said.
    or_author: str = ""


class FactStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, fact: Fact) -> Fact:
        [row] = await self._db.all(
            "INSERT INTO facts (workspace, audience, channel, author, author_name, text, saved_at)"
            " VALUES (:workspace, :audience, :channel, :author, :author_name, :text, :saved_at) RETURNING id",
            vars(fact),
        )
        return replace(fact, id=row["id"])

    async def same_as(self, fact: Fact) -> Fact | None:
        query = f"SELECT {_COLUMNS} FROM facts WHERE workspace = ? AND audience = ? AND text = ?"
        row = await self._db.one(query, (fact.workspace, fact.audience, fact.text))
        return _fact(row) if row else None

    async def count_beside(self, fact: Fact) -> tuple[int, int]:
        """Gives how many facts its author has, and how many its audience has."""
        [(of_author, of_audience)] = await self._db.all(
            "SELECT (SELECT count(*) FROM facts WHERE workspace = :workspace AND author = :author),"
            " (SELECT count(*) FROM facts WHERE workspace = :workspace AND audience = :audience)",
            vars(fact),
        )
        return of_author, of_audience

    async def get(self, visible: FactRange, fact_id: int) -> Fact | None:
        if not 0 < fact_id < 2**63:
            return None
        query = f"SELECT {_COLUMNS} FROM facts WHERE id = :id AND {_IN_RANGE}"
        row = await self._db.one(query, vars(visible) | {"id": fact_id})
        return _fact(row) if row else None

    async def newest_first(self, visible: FactRange, model: str = "") -> list[Fact]:
        """Each has its vector, if `model` made one for it."""
        vector = "CASE WHEN vector_model = :model THEN vector END AS vector"
        query = f"SELECT {_COLUMNS}, {vector} FROM facts WHERE {_IN_RANGE} ORDER BY id DESC"
        return [_fact(row) for row in await self._db.all(query, vars(visible) | {"model": model})]

    async def save_vectors(self, model: str, vectors: Mapping[int, bytes]) -> None:
        rows = [(vector, model, fact_id) for fact_id, vector in vectors.items()]
        await self._db.many("UPDATE facts SET vector = ?, vector_model = ? WHERE id = ?", rows)

    async def delete(self, fact: Fact) -> None:
        await self._db.all("DELETE FROM facts WHERE id = ?", (fact.id,))

    async def delete_audience(self, workspace: str, audience: str) -> None:
        await self._db.all("DELETE FROM facts WHERE workspace = ? AND audience = ?", (workspace, audience))

    async def delete_workspace(self, workspace: str) -> None:
        await self._db.all("DELETE FROM facts WHERE workspace = ?", (workspace,))


def _fact(row: Row) -> Fact:
    return Fact(**dict(row))
