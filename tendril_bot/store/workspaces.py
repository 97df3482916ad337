"""Each workspace's OAuth installation or its removal, and its people: who was welcomed, and who owns what."""

import math
from typing import Literal

from tendril_bot.domain import EVERYONE
from tendril_bot.store.tables import Tables

Owned = Literal["tools", "secrets"]

_SHARED = f"workspace = :workspace AND audience = '{EVERYONE}' AND owner = :owner"


class InstallationStore(Tables):
    async def put(self, workspace: str, ciphertext: bytes) -> None:
        await self._db.durably(
            "INSERT INTO installations (workspace, ciphertext) VALUES (?, ?)"
            " ON CONFLICT (workspace) DO UPDATE SET ciphertext = excluded.ciphertext",
            (workspace, ciphertext),
        )

    async def get(self, workspace: str) -> bytes | None:
        return await self._db.value("SELECT ciphertext FROM installations WHERE workspace = ?", (workspace,))

    async def delete(self, workspace: str) -> None:
        await self._db.all("DELETE FROM installations WHERE workspace = ?", (workspace,))

    async def workspaces(self) -> list[str]:
        return await self._db.column("SELECT workspace FROM installations ORDER BY workspace")

    async def ever_installed(self) -> set[str]:
        """Includes those that have left, so that an empty installation does not fall to a stranger."""
        rows = await self._db.all(
            "SELECT workspace FROM installations UNION SELECT workspace FROM removals"
            " UNION SELECT workspace FROM audit WHERE action = 'purged'"
        )
        return {row["workspace"] for row in rows}

    async def add_removal(self, workspace: str, at: float) -> bool:
        """False if the workspace was already removed."""
        return await self._insert_once("removals", {"workspace": workspace, "removed_at": at})

    async def delete_removal(self, workspace: str, before: float = math.inf) -> bool:
        """False if the workspace had no removal from before that time."""
        query = "DELETE FROM removals WHERE workspace = ? AND removed_at < ? RETURNING workspace"
        return await self._db.has(query, (workspace, before))

    async def removed(self, before: float = math.inf) -> list[str]:
        return await self._db.column("SELECT workspace FROM removals WHERE removed_at < ?", (before,))


class WelcomeStore(Tables):
    async def has(self, workspace: str, user: str, tab: str) -> bool:
        query = 'SELECT 1 FROM welcomes WHERE workspace = ? AND "user" = ? AND tab = ?'
        return await self._db.has(query, (workspace, user, tab))

    async def add(self, workspace: str, user: str, tab: str) -> bool:
        """Gives True the first time only, among all replicas."""
        return await self._insert_once("welcomes", {"workspace": workspace, "user": user, "tab": tab})


class OwnerStore(Tables):
    """Who owns a workspace's shared tools and secrets, and which owners have left."""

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
