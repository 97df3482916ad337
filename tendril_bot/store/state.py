"""What a tool keeps between runs, apart for each schedule, channel or DM."""

import json
from collections.abc import Mapping

from tendril_bot.domain import Tool
from tendril_bot.store.tables import Tables

_SCOPE = "workspace = :workspace AND tool_id = :tool_id AND place = :place"
_DELETE = f"DELETE FROM tool_state WHERE {_SCOPE} AND key = :key"
# The tool may have been deleted while it ran.
_SET = (
    "INSERT INTO tool_state SELECT id, :workspace, :place, :key, :value, :left_by FROM tools WHERE id = :tool_id"
    " ON CONFLICT (tool_id, workspace, place, key) DO UPDATE SET value = excluded.value, left_by = excluded.left_by"
)


class StateStore(Tables):
    async def of(self, tool: Tool, place: str) -> dict[str, str]:
        rows = await self._db.all(f"SELECT key, value FROM tool_state WHERE {_SCOPE}", _scope(tool, place))
        return {json.loads(key): value for key, value in rows}

    async def change(self, tool: Tool, place: str, changes: Mapping[str, str | None], left_by: str = "") -> None:
        scope = _scope(tool, place) | {"left_by": left_by}
        entries = [scope | {"key": json.dumps(key), "value": value} for key, value in changes.items()]
        await self._db.atomically(*((_DELETE if entry["value"] is None else _SET, entry) for entry in entries))

    async def copy(self, workspace: str, left_by: str, place: str, to: str) -> set[int]:
        """Copies what one call has left in a place, and gives the ids of the tools whose state that is."""
        rows = await self._db.all(
            "INSERT INTO tool_state SELECT tool_id, workspace, ?, key, value, left_by FROM tool_state"
            " WHERE workspace = ? AND place = ? AND left_by = ? ON CONFLICT DO NOTHING RETURNING tool_id",
            (to, workspace, place, left_by),
        )
        return {row["tool_id"] for row in rows}

    async def delete(self, workspace: str, place: str) -> None:
        await self._db.all("DELETE FROM tool_state WHERE workspace = ? AND place = ?", (workspace, place))


def _scope(tool: Tool, place: str) -> dict[str, object]:
    return {"workspace": tool.workspace, "tool_id": tool.id, "place": place}
