"""The append-only record of who did what. It holds names and hosts, never arguments, output or secret values."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from tendril_bot.domain import Caller, Json, Tool
from tendril_bot.store.database import Database


class Audit:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def record(
        self,
        caller: Caller,
        action: str,
        subject: Tool | str,
        *,
        outcome: str = "ok",
        hosts: Sequence[str] = (),
        secrets: Sequence[str] = (),
    ) -> None:
        name, version = (subject.name, subject.version) if isinstance(subject, Tool) else (subject, None)
        who = (caller.workspace, caller.person.id, caller.session.channel)
        await self._db.all(
            "INSERT INTO audit (at, workspace, actor, channel, action, subject, version, outcome, hosts, secrets)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (time.time(), *who, action, name, version, outcome, json.dumps(hosts), json.dumps(secrets)),
        )

    async def record_tool(
        self, caller: Caller, action: str, tool: Tool, *, outcome: str = "ok", contacted: Sequence[str] | None = None
    ) -> None:
        """With the secrets that it declares, and the hosts that a run contacted or else those that it declares."""
        hosts = (tool.definition.hosts or ()) if contacted is None else contacted
        await self.record(caller, action, tool, outcome=outcome, hosts=hosts, secrets=tool.definition.secrets)

    async def entries(
        self,
        workspace: str,
        *,
        actor: str | None = None,
        action: str | None = None,
        subject: str | None = None,
        since: float = 0,
    ) -> list[Json]:
        rows = await self._db.all(
            "SELECT * FROM audit WHERE workspace = ? AND at >= ? AND actor = coalesce(?, actor)"
            " AND action = coalesce(?, action) AND subject = coalesce(?, subject) ORDER BY id",
            (workspace, since, actor, action, subject),
        )
        return [
            dict(row)
            | {
                "at": datetime.fromtimestamp(row["at"], UTC).isoformat(timespec="seconds"),
                "hosts": json.loads(row["hosts"]),
                "secrets": json.loads(row["secrets"]),
            }
            for row in rows
        ]
