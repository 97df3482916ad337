"""The one table of consent: who agreed, to what, for which version, and where."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tendril_bot.domain import PROVIDED, Caller, Tool
from tendril_bot.store.database import Database, Statement

# grant: a version may use a secret. channel: `subject` may see what the giver's own secret gives.
# always: a version, which calls the versions in `subject`, may write. target: it was approved for `subject` once.
# release: a version may send `origin` to `subject`. named, denied: the giver typed `subject`, or refused it.
# write, place: a schedule's firings have the confirmation `subject`, or may post there.
ConsentKind = Literal["grant", "channel", "always", "target", "release", "named", "denied", "write", "place"]

_ADD = (
    "INSERT INTO consents (workspace, kind, giver, subject, version_id, secret_id, origin, scope, approval_id)"
    " SELECT :workspace, :kind, :giver, :subject, nullif(:version_id, 0), nullif(:secret_id, 0), :origin, :scope,"
    " :approval_id WHERE (:secret_id = 0 OR EXISTS (SELECT 1 FROM secrets WHERE id = :secret_id))"
    " AND (:version_id = 0 OR EXISTS (SELECT 1 FROM versions WHERE id = :version_id)) ON CONFLICT DO NOTHING"
)
_OF_TOOL = "LEFT JOIN versions v ON v.id = c.version_id"


@dataclass(frozen=True)
class Consent:
    kind: ConsentKind
    giver: str
    subject: str = ""
    # With 0 it is for any version.
    version_id: int = 0
    secret_id: int = 0
    origin: str = ""
    # The thread or schedule with which it ends. Without one it holds until it is revoked.
    scope: str = ""
    approval_id: int = 0
    # The tool of its version, once it is stored.
    tool_id: int = 0

    def is_for(self, tool: Tool) -> bool:
        """Tendril's own tools change with a release, which voids no consent."""
        is_ours = tool.audience == PROVIDED and tool.kind != "mcp"
        return self.version_id in (0, tool.version_id) or (is_ours and self.tool_id == tool.id)


@dataclass(frozen=True)
class Permission:
    """A consent that holds until it is revoked, with the names that people know it by."""

    id: int
    kind: ConsentKind
    # Who may revoke it, besides an admin: the secret's owner, or its giver.
    holder: str
    subject: str
    tool: str
    version: int
    tool_audience: str
    secret: str
    secret_audience: str

    @property
    def key(self) -> str:
        """Names it, for the value of a button."""
        return str(self.id)


class ConsentStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, workspace: str, consents: Iterable[Consent]) -> None:
        if statements := _adding(workspace, consents):
            await self._db.atomically(*statements)

    async def renew(self, workspace: str, schedule: str, consents: Iterable[Consent]) -> None:
        """Gives a schedule these, in place of the confirmations that it had."""
        drop = "DELETE FROM consents WHERE scope = ? AND kind IN ('write', 'place')"
        scoped = (replace(consent, scope=schedule) for consent in consents)
        await self._db.atomically((drop, (schedule,)), *_adding(workspace, scoped))

    async def serving(
        self, caller: Caller, tools: Sequence[Tool], thread: str, schedule: str, *, with_always: bool
    ) -> list[Consent]:
        """Gives the grants of these tools, a schedule's consent, and the caller's own."""
        rows = await self._db.all(
            "SELECT c.kind, c.giver, c.subject, coalesce(c.version_id, 0), coalesce(c.secret_id, 0), c.origin, c.scope,"
            f" c.approval_id, coalesce(v.tool_id, 0) FROM consents c {_OF_TOOL}"
            " WHERE c.workspace = :workspace AND c.scope IN :scopes AND CASE"
            " WHEN c.kind = 'grant' THEN v.tool_id IN :tools"
            " WHEN c.scope != '' THEN c.scope != :thread OR c.giver = :user"
            " ELSE c.giver = :user AND (c.kind = 'channel' OR (:with_always = 1 AND v.tool_id IN :tools)) END"
            " ORDER BY c.id",
            {
                "workspace": caller.workspace,
                "scopes": ["", thread, schedule],
                "thread": thread,
                "tools": [0, *(tool.id for tool in tools)],
                "user": caller.person.id,
                "with_always": int(with_always),
            },
        )
        return [Consent(*row) for row in rows]

    async def last_granted_before(self, tool: Tool, secret_id: int) -> int | None:
        """Gives the id of the tool's newest earlier version that may use this secret."""
        [(version_id,)] = await self._db.all(
            f"SELECT max(v.id) FROM consents c {_OF_TOOL}"
            " WHERE c.kind = 'grant' AND v.tool_id = ? AND v.id < ? AND c.secret_id = ?",
            (tool.id, tool.version_id, secret_id),
        )
        return int(version_id) if version_id else None

    async def permissions(self, workspace: str) -> list[Permission]:
        """A release of several origins to one destination is one permission."""
        rows = await self._db.all(
            "SELECT min(c.id), c.kind, CASE WHEN c.kind = 'grant' THEN s.owner ELSE c.giver END, c.subject,"
            " coalesce(t.name, ''), coalesce(v.number, 0), coalesce(t.audience, ''), coalesce(s.name, ''),"
            f" coalesce(s.audience, '') FROM consents c {_OF_TOOL} LEFT JOIN tools t ON t.id = v.tool_id"
            " LEFT JOIN secrets s ON s.id = c.secret_id WHERE c.workspace = ? AND c.scope = '' AND c.kind != 'target'"
            " GROUP BY 2, 3, 4, 5, 6, 7, 8, 9, v.id ORDER BY c.kind != 'grant', 2, 8, 5, 6, 4",
            (workspace,),
        )
        return [Permission(*row) for row in rows]

    async def revoke(self, permission: Permission) -> None:
        """With an Always allow go the targets that it knew."""
        await self._db.all(
            "DELETE FROM consents WHERE id IN (SELECT c.id FROM consents c JOIN consents p ON p.id = ?"
            " WHERE c.workspace = p.workspace AND c.scope = '' AND (c.giver = p.giver OR p.kind = 'grant')"
            " AND coalesce(c.version_id, 0) = coalesce(p.version_id, 0)"
            " AND coalesce(c.secret_id, 0) = coalesce(p.secret_id, 0)"
            " AND ((c.kind = p.kind AND c.subject = p.subject) OR (c.kind = 'target' AND p.kind = 'always')))",
            (permission.id,),
        )


def _adding(workspace: str, consents: Iterable[Consent]) -> list[Statement]:
    return [(_ADD, vars(consent) | {"workspace": workspace}) for consent in consents]
