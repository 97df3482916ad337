"""Tools and their versions."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from tendril_bot.domain import PROVIDED, Caller, Definition, Json, Kind, Session, Tool, VersionStatus
from tendril_bot.domain.tools import ONE_OFF
from tendril_bot.store.database import Parameters, Row, Statement
from tendril_bot.store.tables import Records, Tables, as_row, from_row, trimming

# The tools that are in the registry. One that has a session is a one-off.
LIVE = "t.removed_at IS NULL AND t.shared_as IS NULL AND t.session IS NULL"
HOLDS_NAME = "removed_at IS NULL AND shared_as IS NULL"
# Search reads on from the last change and the last phrase that it saw, so this key makes their ids commit in order.
SEARCH_KEY = "search"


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
        query = "SELECT name FROM tools WHERE workspace = ? AND session IS NULL"
        return set(await self._db.column(query, (workspace,)))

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
class NewVersion:
    audience: str
    definition: Definition
    sha256: str
    folder: str
    packages: str | None
    extras: Json = field(default_factory=dict)
    shared_from: int | None = None
    kind: Kind = "script"
    # The source, where there is no folder.
    code: bytes | None = None
    # The version that it was edited from, until releasing it records the one that it really replaced.
    replaces: int | None = None


class ToolWriter(Tables):
    """The caller holds a transaction around steps that belong together."""

    async def add_draft(self, caller: Caller, new: NewVersion) -> int:
        """Adds a version, and its tool if need be. The draft takes the place of its session's earlier ones."""
        tool_id = await self._claim_name(caller, new.audience, new.definition.name)
        values = as_row(new) | {
            "tool": tool_id,
            "author": caller.person.id,
            "session": caller.session.id,
            "now": time.time(),
        }
        end_trial = "UPDATE versions SET on_trial = 0 WHERE tool_id = :tool AND on_trial = 1 AND session = :session"
        insert = (
            "INSERT INTO versions"
            " (tool_id, number, author, session, created_at, shared_from, sha256, folder, definition, extras,"
            " packages, kind, code, replaces)"
            " SELECT :tool, coalesce(max(number), 0) + 1, :author, :session, :now, :shared_from, :sha256, :folder,"
            " :definition, :extras, :packages, :kind, :code, :replaces FROM versions WHERE tool_id = :tool RETURNING id"
        )
        _, [added] = await self._change(tool_id, (end_trial, values), (insert, values))
        return int(added["id"])

    async def release(self, tool: Tool, first_owner: str) -> None:
        values = {"tool": tool.id, "version": tool.version_id, "owner": first_owner}
        release = (
            "UPDATE versions SET status = 'released', on_trial = 0,"
            " replaces = (SELECT current_version FROM tools WHERE id = :tool) WHERE id = :version"
        )
        own = "UPDATE tools SET owner = coalesce(owner, :owner) WHERE id = :tool"
        await self._change(tool.id, (release, values), (own, values), *_making_current(tool))

    async def make_current(self, tool: Tool) -> None:
        await self._change(tool.id, *_making_current(tool))

    async def end_trials(self, tool: Tool, *, spare_untried: bool) -> None:
        sql = "UPDATE versions SET on_trial = 0 WHERE tool_id = ? AND on_trial = 1"
        if spare_untried:
            sql += " AND EXISTS (SELECT 1 FROM health WHERE version_id = versions.id)"
        await self._change(tool.id, (sql, (tool.id,)))

    async def set_status(self, tool: Tool, status: VersionStatus, *, on_trial: bool) -> None:
        sql = "UPDATE versions SET status = ?, on_trial = ? WHERE id = ?"
        await self._change(tool.id, (sql, (status, on_trial, tool.version_id)))

    async def hold(self, tool: Tool, reason: str) -> None:
        await self._db.all("UPDATE versions SET held = ? WHERE id = ?", (reason, tool.version_id))

    async def trim_one_offs(self, session: Session, keep: int) -> None:
        """Deletes all but the newest one-offs of a session."""
        values = {"session": session.id}
        older = trimming("versions", "tool_id IN (SELECT id FROM tools WHERE session = :session)", values, keep)
        is_emptied = "session = :session AND NOT EXISTS (SELECT 1 FROM versions WHERE tool_id = tools.id)"
        await self._db.atomically(older, (f"DELETE FROM tools WHERE {is_emptied}", values))

    async def pin_packages(self, tool: Tool, packages: str) -> None:
        sql = "UPDATE versions SET packages = ? WHERE id = ? AND packages IS NULL"
        await self._db.all(sql, (packages, tool.version_id))

    async def set_disabled(self, tool: Tool, disabled: bool) -> None:
        await self._change(tool.id, ("UPDATE tools SET disabled = ? WHERE id = ?", (disabled, tool.id)))

    async def remove(self, tool: Tool) -> None:
        await self._change(tool.id, ("UPDATE tools SET removed_at = ? WHERE id = ?", (time.time(), tool.id)))

    async def restore(self, tool: Tool) -> None:
        """Brings a removed tool back. It takes its name back from a tool that has nothing but drafts."""
        displaced = await self._db.all(
            "UPDATE tools AS t SET removed_at = ?"
            f" WHERE workspace = ? AND audience = ? AND name = ? AND {HOLDS_NAME}"
            " AND current_version IS NULL RETURNING id",
            (time.time(), tool.workspace, tool.audience, tool.name),
        )
        for row in displaced:
            await self._change(row["id"])
        await self._change(tool.id, ("UPDATE tools SET removed_at = NULL WHERE id = ?", (tool.id,)))

    async def retire_private(self, private_version: int, shared: Tool) -> None:
        """Hands a private tool's name over to its shared copy, unless it has changed since that was offered."""
        retired = await self._db.all(
            "UPDATE tools AS t SET shared_as = ?"
            f" WHERE workspace = ? AND name = ? AND current_version = ? AND {HOLDS_NAME} RETURNING id",
            (shared.id, shared.workspace, shared.name, private_version),
        )
        for row in retired:
            await self._change(row["id"])

    async def erase_audience(self, workspace: str, audience: str) -> int:
        """Deletes an audience's tools, and what it left on other tools. Gives the number of tools."""
        key = {"workspace": workspace, "audience": audience}
        affected = (
            "t.workspace = :workspace AND (t.audience = :audience"
            " OR EXISTS (SELECT 1 FROM phrases p WHERE p.version_id = v.id AND p.audience = :audience)"
            " OR EXISTS (SELECT 1 FROM health h WHERE h.version_id = v.id AND h.audience = :audience))"
        )
        await self._db.atomically(*marking_changed(affected, key), keys=[SEARCH_KEY])
        versions = "SELECT v.id FROM versions v JOIN tools t ON t.id = v.tool_id WHERE t.workspace = :workspace"
        for table in ("phrases", "health"):
            await self._db.all(f"DELETE FROM {table} WHERE version_id IN ({versions}) AND audience = :audience", key)
        tools = "SELECT id FROM tools WHERE workspace = :workspace"
        await self._db.all(f"DELETE FROM examples WHERE tool_id IN ({tools}) AND audience = :audience", key)
        delete = "DELETE FROM tools WHERE workspace = :workspace AND audience = :audience RETURNING id"
        return len(await self._db.all(delete, key))

    async def _claim_name(self, caller: Caller, audience: str, name: str) -> int:
        """Returns the id of the tool that has this name in this audience, and adds the tool if there is none."""
        values = {"workspace": caller.workspace, "audience": audience, "name": name}
        same = f"workspace = :workspace AND audience = :audience AND name = :name AND {HOLDS_NAME}"
        if tool_id := await self._db.number(f"SELECT id FROM tools WHERE {same}", values):
            return tool_id
        session = caller.session.id if audience.startswith(ONE_OFF) else None
        return await self._insert("tools", values | {"session": session})

    async def _change(self, tool_id: int, *statements: Statement) -> list[list[Row]]:
        """Runs statements that change a tool, tells search of it, and gives their rows."""
        results = await self._db.atomically(*statements, *marking_changed("t.id = ?", (tool_id,)), keys=[SEARCH_KEY])
        return (results or [])[: len(statements)]


def _making_current(tool: Tool) -> list[Statement]:
    """What search has learned of a tool follows its current version."""
    values = {"tool": tool.id, "version": tool.version_id}
    move_learned = (
        "UPDATE phrases SET version_id = :version"
        " WHERE version_id = (SELECT current_version FROM tools WHERE id = :tool) AND learned = 1"
    )
    return [(move_learned, values), ("UPDATE tools SET current_version = :version WHERE id = :tool", values)]
