"""Approvals. Each change of state is one conditional write."""

import json
import time
from dataclasses import replace

from tendril_bot.domain import Approval, Need
from tendril_bot.store.database import Database, Row
from tendril_bot.store.forms import encode, from_json, upgraded_message


class ApprovalStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, approval: Approval) -> Approval:
        [row] = await self._db.all(
            "INSERT INTO approvals (workspace, session, schedule_id, approval, details, secret_ids, expires_at)"
            " VALUES (?, ?, ?, ?, '{}', '[]', ?) RETURNING id",
            (
                approval.session.workspace,
                approval.session.id,
                approval.then and approval.then.schedule_id,
                encode(approval),
                approval.expires_at,
            ),
        )
        return replace(approval, id=row["id"])

    async def update(self, approval: Approval) -> None:
        stored = encode(replace(approval, replaces=()))
        await self._db.all("UPDATE approvals SET approval = ?, details = '{}' WHERE id = ?", (stored, approval.id))

    async def get(self, workspace: str, approval_id: int) -> Approval | None:
        row = await self._db.one("SELECT * FROM approvals WHERE workspace = ? AND id = ?", (workspace, approval_id))
        return _approval(row) if row else None

    async def waiting(self, workspace: str, state: str = "waiting") -> list[Approval]:
        """In the state "approved", they wait for their run."""
        rows = await self._db.all(
            "SELECT * FROM approvals WHERE state = ? AND workspace = ? AND expires_at > ? ORDER BY id",
            (state, workspace, time.time()),
        )
        return [_approval(row) for row in rows]

    async def state(self, approval_id: int) -> str | None:
        row = await self._db.one("SELECT state FROM approvals WHERE id = ?", (approval_id,))
        return row["state"] if row else None

    async def settle(self, approval: Approval, state: str, was: str = "waiting") -> bool:
        """False if someone else has settled it."""
        query = "UPDATE approvals SET state = ? WHERE id = ? AND state = ? RETURNING id"
        return await self._db.one(query, (state, approval.id, was)) is not None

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


def _approval(row: Row) -> Approval:
    """Format 13 kept some of the fields in `details`. Format 4 had none, and its kind said all that it asked for."""
    stored = json.loads(row["approval"]) | json.loads(row["details"] or "{}")
    approval = from_json(Approval, stored | {"id": row["id"], "then": upgraded_message(stored["then"])})
    if row["details"] is not None:
        return approval
    deciders = (approval.decider,)
    if approval.kind == "write":
        key = f"write:0:{approval.version_id}:"
        need = Need("write", "", deciders, version_id=approval.version_id, key=key)
        return replace(approval, needs=(need,), given=(key,), always="")
    needs = [
        Need("grant", shown, deciders, version_id=approval.version_id, secret_id=secret_id)
        for shown, secret_id in zip(stored["secrets"], json.loads(row["secret_ids"]), strict=False)
    ]
    return replace(approval, needs=tuple(needs))
