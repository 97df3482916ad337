"""Who owns a workspace's shared tools and secrets, and which owners have left."""

from typing import Literal

from tendril_bot.domain import EVERYONE
from tendril_bot.store.tables import Tables

Owned = Literal["tools", "secrets"]

_SHARED = f"workspace = :workspace AND audience = '{EVERYONE}' AND owner = :owner"


class OwnerStore(Tables):
    async def all(self) -> list[tuple[str, str]]:
        """Gives the workspace and the id of each person without whom something would stop."""
        rows = await self._db.all(
            "SELECT workspace, owner FROM schedules UNION SELECT workspace, owner FROM secrets WHERE audience = ?",
            (EVERYONE,),
        )
        return [(workspace, owner) for workspace, owner in rows]

    async def workspaces(self, owner: str) -> list[str]:
        queries = (f"SELECT workspace FROM {table} WHERE owner = :owner" for table in ("schedules", "tools", "secrets"))
        return await self._db.column(" UNION ".join(queries), {"owner": owner})

    async def names(self, table: Owned, workspace: str, owner: str) -> list[str]:
        query = f"SELECT DISTINCT name FROM {table} WHERE {_SHARED} ORDER BY name"
        return await self._db.column(query, {"workspace": workspace, "owner": owner})

    async def hand_over(self, table: Owned, workspace: str, owner: str, heir: str) -> list[str]:
        """Gives the names of those that changed hands."""
        query = f"UPDATE {table} SET owner = :heir WHERE {_SHARED} RETURNING name"
        return sorted(set(await self._db.column(query, {"workspace": workspace, "owner": owner, "heir": heir})))

    async def add_departure(self, workspace: str, user: str) -> bool:
        """Gives False if it was known."""
        return await self._insert_once("departures", {"workspace": workspace, "user": user})

    async def delete_departure(self, workspace: str, user: str) -> None:
        await self._db.all('DELETE FROM departures WHERE workspace = ? AND "user" = ?', (workspace, user))
