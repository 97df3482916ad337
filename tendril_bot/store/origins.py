"""The origins of what is stored, and the links that a thread has come across."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from tendril_bot.domain import Session
from tendril_bot.store.database import Database

# A version's `definition` is what search shows of it.
HolderKind = Literal["thread", "schedule", "version", "definition", "fact", "state"]

LINK_BATCHES_KEPT = 20


def holder(kind: HolderKind, *ids: object) -> str:
    """Names something that has origins, or for which a consent holds."""
    return ":".join(map(str, (kind, *ids)))


class OriginStore:
    """A thread's origins are never deleted, since Slack keeps its messages after its session has expired."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def of(self, holders: Sequence[str]) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {each: set() for each in holders}
        for each, origin in await self._db.all("SELECT holder, origin FROM origins WHERE holder IN ?", (list(found),)):
            found[each].add(origin)
        return found

    async def add(self, to: str, origins: Iterable[str]) -> None:
        if rows := [(to, origin) for origin in sorted(origins)]:
            await self._db.many("INSERT INTO origins (holder, origin) VALUES (?, ?) ON CONFLICT DO NOTHING", rows)

    async def copy(self, source: str, to: str, *, as_origin: str | None = None) -> None:
        """With `as_origin`, that one stands for all of them."""
        await self._db.all(
            "INSERT INTO origins (holder, origin) SELECT DISTINCT ?, coalesce(?, origin) FROM origins"
            " WHERE holder = ? AND origin != 'outside' ON CONFLICT DO NOTHING",
            (to, as_origin, source),
        )

    async def add_links(self, session: Session, links: Mapping[str, bool]) -> None:
        """Each link says whether it stood on the public web."""
        if not links:
            return
        values = {"session": session.id, "links": json.dumps(links), "kept": LINK_BATCHES_KEPT}
        own = "FROM links WHERE session = :session"
        await self._db.atomically(
            ("INSERT INTO links (session, links) VALUES (:session, :links)", values),
            (f"DELETE {own} AND id NOT IN (SELECT id {own} ORDER BY id DESC LIMIT :kept)", values),
        )

    async def links(self, session: Session) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for (batch,) in await self._db.all("SELECT links FROM links WHERE session = ?", (session.id,)):
            found |= {link: is_public or found.get(link, False) for link, is_public in json.loads(batch).items()}
        return found
