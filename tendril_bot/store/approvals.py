"""Approvals, and the versions that a person always allows. Each change of state is one conditional write."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from tendril_bot.domain import Approval, Caller, Tool
from tendril_bot.domain.runs import Need, NeedKind
from tendril_bot.store.database import Database, Row
from tendril_bot.store.forms import Form, decode_approval, encode_approval

_ALLOWED = (
    "FROM always_allowed a JOIN versions v ON v.id = a.version_id JOIN tools t ON t.id = v.tool_id"
    ' WHERE t.workspace = ? AND a."user" = ?'
)


class NeedForm(Form, frozen=True):
    kind: NeedKind
    subject: str
    deciders: tuple[str, ...]
    version_id: int = 0
    secret_id: int = 0
    key: str = ""
    channel: str = ""


class DetailsForm(Form, frozen=True):
    needs: tuple[NeedForm, ...] = ()
    given: tuple[str, ...] = ()
    family: tuple[int, ...] = ()
    always: str | None = None
    is_standing: bool = False
    is_repeat: bool = False
    is_with_admins: bool = False

    @classmethod
    def of(cls, approval: Approval) -> "DetailsForm":
        return cls(
            needs=tuple(NeedForm(**asdict(need)) for need in approval.needs),
            given=approval.given,
            family=approval.family,
            always=approval.always,
            is_standing=approval.is_standing,
            is_repeat=approval.is_repeat,
            is_with_admins=approval.is_with_admins,
        )

    def added_to(self, approval: Approval) -> Approval:
        return replace(
            approval,
            needs=tuple(Need(**need.model_dump()) for need in self.needs),
            given=self.given,
            family=self.family,
            always=self.always,
            is_standing=self.is_standing,
            is_repeat=self.is_repeat,
            is_with_admins=self.is_with_admins,
        )


def confirmation_key(kind: NeedKind, version: str, family: str = "", secret_id: int = 0) -> str:
    """Names a confirmation, as it is stored with an approval or a schedule."""
    return f"{kind}:{secret_id}:{version}:{family}"


class ApprovalStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, approval: Approval, secret_ids: Sequence[int] = ()) -> Approval:
        details = None
        if approval.needs:
            details = DetailsForm.of(approval).dump()
        [row] = await self._db.all(
            "INSERT INTO approvals (workspace, session, schedule_id, approval, details, secret_ids, expires_at)"
            " VALUES (:workspace, :session, :schedule_id, :approval, :details, :secret_ids, :expires_at) RETURNING id",
            {
                "workspace": approval.session.workspace,
                "session": approval.session.id,
                "schedule_id": approval.then and approval.then.schedule_id,
                "approval": encode_approval(approval),
                "details": details,
                "secret_ids": json.dumps(secret_ids),
                "expires_at": approval.expires_at,
            },
        )
        return replace(approval, id=row["id"])

    async def update_details(self, approval: Approval) -> None:
        details = DetailsForm.of(approval).dump()
        await self._db.all("UPDATE approvals SET details = ? WHERE id = ?", (details, approval.id))

    async def get(self, workspace: str, approval_id: int) -> Approval | None:
        row = await self._db.one("SELECT * FROM approvals WHERE workspace = ? AND id = ?", (workspace, approval_id))
        return _approval(row) if row else None

    async def waiting(self, workspace: str) -> list[Approval]:
        rows = await self._db.all(
            "SELECT * FROM approvals WHERE state = 'waiting' AND workspace = ? AND expires_at > ? ORDER BY id",
            (workspace, time.time()),
        )
        return [_approval(row) for row in rows]

    async def is_waiting(self, approval: Approval) -> bool:
        query = "SELECT 1 FROM approvals WHERE id = ? AND state = 'waiting'"
        return await self._db.one(query, (approval.id,)) is not None

    async def settle(self, approval: Approval, state: str) -> list[int] | None:
        """Gives the ids of the secrets that it asked for, or None if it was no longer waiting."""
        row = await self._db.one(
            "UPDATE approvals SET state = ? WHERE id = ? AND state = 'waiting' RETURNING secret_ids",
            (state, approval.id),
        )
        return json.loads(row["secret_ids"]) if row else None

    async def spend(self, approval_id: int) -> Approval | None:
        """Spends an approval, so that it lets one run through. Gives None if it is spent, or was never given."""
        rows = await self._db.durably(
            "UPDATE approvals SET state = 'used' WHERE id = ? AND state = 'approved' RETURNING *", (approval_id,)
        )
        return _approval(rows[0]) if rows else None

    async def make_overdue(self, approval: Approval) -> None:
        await self._db.all("UPDATE approvals SET expires_at = ? WHERE id = ?", (time.time(), approval.id))

    async def overdue(self, now: float) -> list[Approval]:
        rows = await self._db.all("SELECT * FROM approvals WHERE state = 'waiting' AND expires_at <= ?", (now,))
        return [_approval(row) for row in rows]

    async def allow_always(self, caller: Caller, tool: Tool, family: str = "") -> None:
        await self._db.all(
            'INSERT INTO always_allowed (version_id, "user", family) VALUES (?, ?, ?)'
            ' ON CONFLICT (version_id, "user") DO UPDATE SET family = excluded.family',
            (tool.version_id, caller.person.id, family),
        )

    async def is_always_allowed(self, caller: Caller, tool: Tool, family: str = "") -> bool:
        query = 'SELECT 1 FROM always_allowed WHERE version_id = ? AND "user" = ? AND family = ?'
        return await self._db.one(query, (tool.version_id, caller.person.id, family)) is not None

    async def always_allowed(self, caller: Caller) -> list[str]:
        """Gives the names of the tools that this person always allows."""
        rows = await self._db.all(f"SELECT DISTINCT t.name {_ALLOWED} ORDER BY 1", (caller.workspace, caller.person.id))
        return [row["name"] for row in rows]

    async def end_always_allowed(self, caller: Caller) -> None:
        await self._db.all(
            f'DELETE FROM always_allowed WHERE (version_id, "user") IN (SELECT a.version_id, a."user" {_ALLOWED})',
            (caller.workspace, caller.person.id),
        )


def _approval(row: Row) -> Approval:
    approval = decode_approval(row["approval"], row["id"])
    if row["details"] is not None:
        return DetailsForm.model_validate(json.loads(row["details"])).added_to(approval)

    # Without details, its kind says all that it asks for.
    deciders = (approval.decider,)
    if approval.kind == "write":
        key = confirmation_key("write", str(approval.version_id))
        need = Need("write", "", deciders, version_id=approval.version_id, key=key)
        return replace(approval, needs=(need,), given=(key,), always="")
    needs = [
        Need("grant", shown, deciders, version_id=approval.version_id, secret_id=secret_id)
        for shown, secret_id in zip(approval.secrets, json.loads(row["secret_ids"]), strict=False)
    ]
    return replace(approval, needs=tuple(needs))
