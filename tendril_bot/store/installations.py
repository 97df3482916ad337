"""Each workspace's OAuth installation, the workspaces that have removed the app, and who has been welcomed."""

import math

from tendril_bot.store.database import Database


class InstallationStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def put(self, workspace: str, ciphertext: bytes) -> None:
        await self._db.durably(
            "INSERT INTO installations (workspace, ciphertext) VALUES (?, ?)"
            " ON CONFLICT (workspace) DO UPDATE SET ciphertext = excluded.ciphertext",
            (workspace, ciphertext),
        )

    async def get(self, workspace: str) -> bytes | None:
        row = await self._db.one("SELECT ciphertext FROM installations WHERE workspace = ?", (workspace,))
        return None if row is None else row["ciphertext"]

    async def delete(self, workspace: str) -> None:
        await self._db.all("DELETE FROM installations WHERE workspace = ?", (workspace,))

    async def workspaces(self) -> list[str]:
        return [
            row["workspace"] for row in await self._db.all("SELECT workspace FROM installations ORDER BY workspace")
        ]

    async def ever_installed(self) -> set[str]:
        """Includes those that have left, so that an empty installation does not fall to a stranger."""
        rows = await self._db.all(
            "SELECT workspace FROM installations UNION SELECT workspace FROM removals"
            " UNION SELECT workspace FROM audit WHERE action = 'purged'"
        )
        return {row["workspace"] for row in rows}

    async def add_removal(self, workspace: str, at: float) -> bool:
        """False if the workspace was already removed."""
        row = await self._db.one(
            "INSERT INTO removals (workspace, removed_at) VALUES (?, ?)"
            " ON CONFLICT (workspace) DO NOTHING RETURNING workspace",
            (workspace, at),
        )
        return row is not None

    async def delete_removal(self, workspace: str, before: float = math.inf) -> bool:
        """False if the workspace had no removal from before that time."""
        row = await self._db.one(
            "DELETE FROM removals WHERE workspace = ? AND removed_at < ? RETURNING workspace", (workspace, before)
        )
        return row is not None

    async def removed(self, before: float = math.inf) -> list[str]:
        rows = await self._db.all("SELECT workspace FROM removals WHERE removed_at < ?", (before,))
        return [row["workspace"] for row in rows]


class WelcomeStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def has(self, workspace: str, user: str, tab: str) -> bool:
        query = 'SELECT 1 FROM welcomes WHERE workspace = ? AND "user" = ? AND tab = ?'
        return await self._db.one(query, (workspace, user, tab)) is not None

    async def add(self, workspace: str, user: str, tab: str) -> bool:
        """Gives True the first time only, among all replicas."""
        row = await self._db.one(
            'INSERT INTO welcomes (workspace, "user", tab) VALUES (?, ?, ?)'
            ' ON CONFLICT (workspace, "user", tab) DO NOTHING RETURNING tab',
            (workspace, user, tab),
        )
        return row is not None

    async def delete_workspace(self, workspace: str) -> None:
        await self._db.all("DELETE FROM welcomes WHERE workspace = ?", (workspace,))
