"""What a tool's runs leave behind: its health, the arguments that it worked with, and its state."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tendril_bot.domain import Caller, Json, Tool
from tendril_bot.store.database import Row
from tendril_bot.store.tables import Tables, as_row, from_row, trimming
from tendril_bot.store.tools import SEARCH_KEY, marking_changed, scope, seen_by

ERROR_CHARS = 500

_STATE = "workspace = :workspace AND tool_id = :tool_id AND place = :place"
_SWEEP_STATE = f"DELETE FROM tool_state WHERE {_STATE} AND value = '' AND left_by != :left_by"
# The tool may have been deleted while it ran.
_SET_STATE = (
    "INSERT INTO tool_state SELECT id, :workspace, :place, :key, :value, :left_by, '' FROM tools WHERE id = :tool_id"
    " ON CONFLICT (tool_id, workspace, place, key) DO UPDATE SET value = excluded.value, left_by = excluded.left_by,"
    " previous = CASE WHEN tool_state.left_by = excluded.left_by THEN tool_state.previous ELSE tool_state.value END"
)


@dataclass(frozen=True)
class Health:
    runs: int = 0
    successes: int = 0
    last_used: float | None = None
    last_error: str | None = None
    thumbs_down: int = 0

    @property
    def share_ok(self) -> float:
        """A run whose answer got a thumbs-down does not count as a success."""
        return max(self.successes - self.thumbs_down, 0) / self.runs

    def _plus(self, row: Row) -> "Health":
        return Health(
            self.runs + row["runs"],
            self.successes + row["successes"],
            max(self.last_used or 0, row["last_used"]),
            row["last_error"] or self.last_error,
        )


class HealthLog(Tables):
    async def record(self, caller: Caller, tool: Tool, ok: bool, error: str) -> None:
        run = {"version": tool.version_id, "audience": caller.audience, "now": time.time()}
        if not ok:
            await self._count(run, failed=1, error=error[:ERROR_CHARS])
            return
        # Most runs follow a success. They change nothing that search knows, so one statement will do.
        was_healthy = await self._db.one(
            "UPDATE health SET runs = runs + 1, successes = successes + 1, last_used = :now"
            " WHERE version_id = :version AND audience = :audience AND failures_in_a_row = 0 RETURNING runs",
            run,
        )
        if not was_healthy:
            await self._count(run, failed=0, error=None)

    async def _count(self, run: Json, failed: int, error: str | None) -> None:
        values = run | {"failed": failed, "error": error, "error_at": run["now"] if failed else None}
        count = (
            "INSERT INTO health"
            " (version_id, audience, runs, successes, failures_in_a_row, last_used, last_error, last_error_at)"
            " SELECT id, :audience, 1, 1 - :failed, :failed, :now, :error, :error_at FROM versions WHERE id = :version"
            " ON CONFLICT (version_id, audience) DO UPDATE SET runs = health.runs + 1,"
            " successes = health.successes + excluded.successes, last_used = excluded.last_used,"
            " failures_in_a_row = (health.failures_in_a_row + 1) * excluded.failures_in_a_row,"
            " last_error = coalesce(excluded.last_error, health.last_error),"
            " last_error_at = coalesce(excluded.last_error_at, health.last_error_at)"
        )
        await self._db.atomically((count, values), *marking_changed("v.id = :version", run), keys=[SEARCH_KEY])

    async def vote(self, caller: Caller, tool: Tool, key: str, *, is_down: bool) -> bool:
        """Records a thumbs-down or takes it back. Gives True for the first thumbs-down with this key."""
        vote = {"version": tool.version_id, "key": key, "is_down": is_down, "audience": caller.audience}
        change = "UPDATE votes SET is_down = :is_down WHERE version_id = :version AND key = :key RETURNING key"
        if await self._db.one(change, vote) or not is_down:
            return False
        # Search takes it for a failure.
        fail = (
            "UPDATE health SET failures_in_a_row = failures_in_a_row + 1"
            " WHERE version_id = :version AND audience = :audience"
        )
        add = "INSERT INTO votes (version_id, key, is_down) VALUES (:version, :key, 1)"
        await self._db.atomically(
            (add, vote), (fail, vote), *marking_changed("v.id = :version", vote), keys=[SEARCH_KEY]
        )
        return True

    async def of(self, caller: Caller, tools: Sequence[Tool]) -> dict[int, Health]:
        """Sums the versions given and the released ones: somebody's failed draft is not the tool's failure."""
        wanted = {
            "tools": [tool.id for tool in tools if tool.workspace == caller.workspace],
            "versions": [tool.version_id for tool in tools],
        }
        rows = await self._db.all(
            "SELECT v.tool_id, h.* FROM versions v JOIN health h ON h.version_id = v.id"
            f" WHERE v.tool_id IN :tools AND {seen_by('h.audience')}"
            " AND (v.status = 'released' OR v.id IN :versions) ORDER BY h.last_error_at",
            scope(caller) | wanted,
        )
        totals = {tool.id: Health() for tool in tools}
        for row in rows:
            totals[row["tool_id"]] = totals[row["tool_id"]]._plus(row)
        # These count from every audience, since a vote is meant for the owner. A fix starts afresh.
        votes = await self._db.all("SELECT version_id FROM votes WHERE is_down = 1 AND version_id IN :versions", wanted)
        down = Counter(version for (version,) in votes)
        return {tool.id: replace(totals[tool.id], thumbs_down=down[tool.version_id]) for tool in tools}


@dataclass(frozen=True)
class Example:
    """Arguments that worked."""

    args: Json
    origins: frozenset[str]


class ExampleStore(Tables):
    async def add(self, tool_id: int, audience: str, example: Example, keep: int) -> None:
        """Adds arguments that are not there yet, and keeps only the newest ones of that audience."""
        values = as_row(example) | {
            "tool": tool_id,
            "audience": audience,
            "args": json.dumps(example.args, sort_keys=True),
        }
        theirs = "tool_id = :tool AND audience = :audience"
        add = (
            "INSERT INTO examples (tool_id, audience, args, origins) SELECT id, :audience, :args, :origins FROM tools"
            f" WHERE id = :tool AND NOT EXISTS (SELECT 1 FROM examples WHERE {theirs} AND args = :args) RETURNING id"
        )
        await self._db.atomically(trimming("examples", theirs, values, keep), guard=(add, values))

    async def of(self, tool_ids: Sequence[int], audiences: Sequence[str]) -> dict[int, list[Example]]:
        """Returns the arguments that these audiences saw, by tool id, newest first."""
        query = "SELECT * FROM examples WHERE tool_id IN ? AND audience IN ? ORDER BY id DESC"
        examples = defaultdict(list)
        for row in await self._db.all(query, (list(tool_ids), list(audiences))):
            examples[row["tool_id"]].append(from_row(Example, row))
        return examples

    async def clear(self, tool_id: int) -> None:
        await self._db.all("DELETE FROM examples WHERE tool_id = ?", (tool_id,))


class StateStore(Tables):
    """What a tool keeps between runs, apart for each schedule, channel or DM."""

    async def of(self, tool: Tool, place: str) -> dict[str, str]:
        rows = await self._db.all(f"SELECT key, value FROM tool_state WHERE {_STATE}", _state_of(tool, place))
        return {json.loads(key): value for key, value in rows if value}

    async def change(self, tool: Tool, place: str, changes: Mapping[str, str | None], left_by: str = "") -> None:
        """A deleted key keeps its row until the next change, so that it can be brought back."""
        state = _state_of(tool, place) | {"left_by": left_by}
        entries = [state | {"key": json.dumps(key), "value": value or ""} for key, value in changes.items()]
        await self._db.atomically((_SWEEP_STATE, state), *((_SET_STATE, entry) for entry in entries))

    async def undo(self, place: str, left_by: str) -> None:
        await self._db.all("UPDATE tool_state SET value = previous WHERE place = ? AND left_by = ?", (place, left_by))

    async def copy(self, workspace: str, left_by: str, place: str, to: str) -> set[int]:
        """Copies what one call has left in a place, and gives the ids of the tools whose state that is."""
        rows = await self._db.all(
            "INSERT INTO tool_state SELECT tool_id, workspace, ?, key, value, left_by, '' FROM tool_state"
            " WHERE workspace = ? AND place = ? AND left_by = ? ON CONFLICT DO NOTHING RETURNING tool_id",
            (to, workspace, place, left_by),
        )
        return {row["tool_id"] for row in rows}


def _state_of(tool: Tool, place: str) -> dict[str, object]:
    return {"workspace": tool.workspace, "tool_id": tool.id, "place": place}
