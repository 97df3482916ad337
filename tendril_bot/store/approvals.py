"""Approvals. Each change of state is one conditional write."""

import json
import time
from dataclasses import replace

from tendril_bot.domain import Approval, Need
from tendril_bot.store.database import Row
from tendril_bot.store.forms import encode, from_json, upgraded_message
from tendril_bot.store.tables import Records


class ApprovalStore(Records[Approval]):
    _select = "SELECT * FROM approvals"

    async def add(self, approval: Approval) -> Approval:
        values = {
            "workspace": approval.session.workspace,
            "session": approval.session.id,
            "schedule_id": approval.then and approval.then.schedule_id,
            "approval": encode(approval),
            "expires_at": approval.expires_at,
        }
        return replace(approval, id=await self._insert("approvals", values | {"details": "{}", "secret_ids": "[]"}))

    async def update(self, approval: Approval) -> None:
        stored = encode(replace(approval, replaces=()))
        await self._db.all("UPDATE approvals SET approval = ?, details = '{}' WHERE id = ?", (stored, approval.id))

    async def get(self, workspace: str, approval_id: int) -> Approval | None:
        return await self._first("workspace = ? AND id = ?", (workspace, approval_id))

    async def waiting(self, workspace: str, state: str = "waiting") -> list[Approval]:
        """In the state "approved", they wait for their run."""
        return await self._where(
            "state = ? AND workspace = ? AND expires_at > ? ORDER BY id", (state, workspace, time.time())
        )

    async def state(self, approval_id: int) -> str | None:
        return await self._db.value("SELECT state FROM approvals WHERE id = ?", (approval_id,))

    async def settle(self, approval: Approval, state: str, was: str = "waiting") -> bool:
        """False if someone else has settled it."""
        query = "UPDATE approvals SET state = ? WHERE id = ? AND state = ? RETURNING id"
        return await self._db.has(query, (state, approval.id, was))

    async def spend(self, approval_id: int) -> Approval | None:
        """Spends an approval, so that it lets one run through. Gives None if it is spent, or was never given."""
        rows = await self._db.durably(
            "UPDATE approvals SET state = 'used' WHERE id = ? AND state = 'approved' RETURNING *", (approval_id,)
        )
        return self._read(rows[0]) if rows else None

    async def make_overdue(self, approval: Approval) -> None:
        await self._db.all("UPDATE approvals SET expires_at = ? WHERE id = ?", (time.time(), approval.id))

    async def overdue(self, now: float) -> list[Approval]:
        return await self._where("state = 'waiting' AND expires_at <= ?", (now,))

    def _read(self, row: Row) -> Approval:
        """Format 13 kept some fields in `details`. Format 4 had none, and its kind said all that it asked for."""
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
