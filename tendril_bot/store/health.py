"""How often each version ran, and how it went."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tendril_bot.domain import Caller, Tool
from tendril_bot.store.database import Database, Row
from tendril_bot.store.tools import scope, seen_by

ERROR_CHARS = 500


@dataclass(frozen=True)
class Health:
    runs: int = 0
    successes: int = 0
    last_used: float | None = None
    last_error: str | None = None

    def _plus(self, row: Row) -> "Health":
        return Health(
            self.runs + row["runs"],
            self.successes + row["successes"],
            max(self.last_used or 0, row["last_used"]),
            row["last_error"] or self.last_error,
        )


class HealthLog:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def record(self, caller: Caller, tool: Tool, ok: bool, error: str) -> None:
        await self._db.all(
            "INSERT INTO health SELECT id, :audience, 1, :ok, NOT :ok, :now, iif(:ok, NULL, :error),"
            " iif(:ok, NULL, :now) FROM versions WHERE id = :version"
            " ON CONFLICT DO UPDATE SET runs = runs + 1, successes = successes + :ok,"
            " failures_in_a_row = iif(:ok, 0, failures_in_a_row + 1), last_used = :now,"
            " last_error = iif(:ok, last_error, :error), last_error_at = iif(:ok, last_error_at, :now)",
            {
                "version": tool.version_id,
                "audience": caller.audience,
                "ok": ok,
                "error": error[:ERROR_CHARS],
                "now": time.time(),
            },
        )

    async def of(self, caller: Caller, tools: Sequence[Tool]) -> dict[int, Health]:
        """Sums the versions given and the released ones: somebody's failed draft is not the tool's failure."""
        rows = await self._db.all(
            "SELECT v.tool_id, h.* FROM versions v JOIN health h ON h.version_id = v.id"
            f" WHERE v.tool_id IN (SELECT value FROM json_each(:tools)) AND {seen_by('h.audience')}"
            " AND (v.status = 'released' OR v.id IN (SELECT value FROM json_each(:versions))) ORDER BY h.last_error_at",
            scope(caller)
            | {
                "tools": json.dumps([tool.id for tool in tools if tool.workspace == caller.workspace]),
                "versions": json.dumps([tool.version_id for tool in tools]),
            },
        )
        totals = {tool.id: Health() for tool in tools}
        for row in rows:
            totals[row["tool_id"]] = totals[row["tool_id"]]._plus(row)
        return totals
