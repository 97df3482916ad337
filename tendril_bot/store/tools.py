"""Reads tools and their versions, with how each has run and the arguments that it worked with."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tendril_bot.domain import PROVIDED, Caller, Json, Tool
from tendril_bot.store.database import Parameters, Row, Statement
from tendril_bot.store.tables import Records, Tables, as_row, from_row, trimming

# The tools that are in the registry. One that has a session is a one-off.
LIVE = "t.removed_at IS NULL AND t.shared_as IS NULL AND t.session IS NULL"
ERROR_CHARS = 500


def seen_by(audience_column: str) -> str:
    """A condition that takes the parameters of `scope`."""
    return f"(:sees_all = 1 OR {audience_column} IN :audiences)"


def scope(caller: Caller) -> Json:
    return {
        "workspace": caller.workspace,
        "audiences": caller.tool_audiences,
        "sees_all": caller.sees_all,
        "session": caller.session.id,
    }


# Search reads on from the last change and the last phrase that it saw, so this key makes their ids commit in order.
SEARCH_KEY = "search"


def marking_changed(condition: str, parameters: Parameters) -> list[Statement]:
    """Gives the statements that make every process's search index read these versions again.

    Run them in the change's own write, under `SEARCH_KEY`.
    `condition` may name the versions as `v` and their tools as `t`.
    """
    versions = f"FROM versions v JOIN tools t ON t.id = v.tool_id WHERE t.session IS NULL AND ({condition})"
    return [
        (f"DELETE FROM search_changes WHERE version_id IN (SELECT v.id {versions})", parameters),
        (f"INSERT INTO search_changes (workspace, version_id) SELECT t.workspace, v.id {versions}", parameters),
    ]


@dataclass(frozen=True)
class Stored:
    """A version, with what only the registry needs to know of it."""

    tool: Tool
    session: str
    folder: str
    extras: Json
    on_trial: bool
    removed: bool
    replaces: int | None
    shared_from: int | None
    # The source of a version that has no folder.
    code: bytes | None = None


class ToolReader(Records[Stored]):
    # A private tool that was shared is disabled or removed along with the tool that it became.
    _select = """
        SELECT v.*, t.workspace, t.audience, coalesce(t.owner, v.author) AS owner,
            v.id = t.current_version AS is_current, t.disabled + coalesce(shared.disabled, 0) AS disabled,
            coalesce(t.removed_at, shared.removed_at) IS NOT NULL AS removed
        FROM versions v JOIN tools t ON t.id = v.tool_id LEFT JOIN tools shared ON shared.id = t.shared_as
    """

    def _read(self, row: Row) -> Stored:
        tool = from_row(Tool, row, id=row["tool_id"], version_id=row["id"], version=row["number"])
        return from_row(Stored, row, tool=tool)

    async def versions(self, ids: Sequence[int]) -> list[Stored]:
        """In the order given, without those that no longer exist."""
        found = await self._where("v.id IN ?", (list(ids),))
        by_id = {stored.tool.version_id: stored for stored in found}
        return [by_id[version_id] for version_id in ids if version_id in by_id]

    async def version(self, version_id: int) -> Stored | None:
        return await self._first("v.id = ?", (version_id,))

    async def history(self, tool_id: int) -> list[Stored]:
        return await self._where("v.tool_id = ? ORDER BY v.number DESC", (tool_id,))

    async def current(self, tool_id: int) -> Stored | None:
        return await self._first("t.id = ? AND v.id = t.current_version", (tool_id,))

    async def named(self, caller: Caller, name: str) -> list[Stored]:
        """The current versions of this name that the caller sees, and those on trial in the caller's session."""
        return await self._where(
            f"t.workspace = :workspace AND t.name = :name AND {LIVE} AND {seen_by('t.audience')}"
            " AND (v.id = t.current_version OR (v.on_trial = 1 AND v.session = :session))",
            scope(caller) | {"name": name},
        )

    async def one_off(self, caller: Caller, name: str) -> Stored | None:
        """Returns the newest one-off of this name in the caller's session."""
        where = "t.session = ? AND t.name = ? ORDER BY v.number DESC LIMIT 1"
        return await self._first(where, (caller.session.id, name))

    async def removed(self, caller: Caller, name: str) -> list[Stored]:
        """The last current version of each removed tool of this name, the most recently removed first."""
        return await self._where(
            f"t.workspace = :workspace AND t.name = :name AND {seen_by('t.audience')} AND t.removed_at IS NOT NULL"
            " AND v.id = t.current_version ORDER BY t.removed_at DESC",
            scope(caller) | {"name": name},
        )

    async def all_current(self, caller: Caller) -> list[Stored]:
        """Returns the current version of each tool that the caller sees, apart from the provided ones."""
        return await self._where(
            f"t.workspace = :workspace AND {LIVE} AND {seen_by('t.audience')} AND v.id = t.current_version"
            f" AND t.audience != '{PROVIDED}' ORDER BY t.name, t.audience",
            scope(caller),
        )

    async def workspaces(self) -> list[str]:
        """Gives the workspaces that have tools of their own."""
        query = "SELECT DISTINCT workspace FROM tools WHERE audience != ? AND removed_at IS NULL ORDER BY workspace"
        return await self._db.column(query, (PROVIDED,))

    async def provided(self, workspace: str) -> list[Stored]:
        return await self._where(
            f"t.workspace = ? AND t.audience = ? AND {LIVE} AND v.id = t.current_version", (workspace, PROVIDED)
        )

    async def imports(self, workspace: str, package: str) -> bool:
        """Says whether a version here has had this package fetched."""
        query = (
            "SELECT 1 FROM versions v JOIN tools t ON t.id = v.tool_id WHERE t.workspace = :workspace"
            " AND replace(replace(v.packages, :pinned, ''), :bare, '') != v.packages LIMIT 1"
        )
        values = {"workspace": workspace, "pinned": f":{package}@", "bare": f':{package}"'}
        return await self._db.has(query, values)

    async def names_ever_used(self, workspace: str) -> set[str]:
        return set(
            await self._db.column("SELECT name FROM tools WHERE workspace = ? AND session IS NULL", (workspace,))
        )

    async def listing(self, caller: Caller) -> list[tuple[str, str, int]]:
        """Name, audience and version id of each tool that the caller sees, by name."""
        rows = await self._db.all(
            "SELECT t.name, t.audience, coalesce(trial.id, t.current_version) AS version_id FROM tools t"
            " LEFT JOIN (SELECT tool_id, max(id) AS id FROM versions WHERE on_trial = 1 AND session = :session"
            " GROUP BY tool_id) trial ON trial.tool_id = t.id"
            f" WHERE t.workspace = :workspace AND {LIVE} AND {seen_by('t.audience')}"
            " AND coalesce(trial.id, t.current_version) IS NOT NULL"
            " ORDER BY t.name, t.audience",
            scope(caller),
        )
        return [(name, audience, version_id) for name, audience, version_id in rows]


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
