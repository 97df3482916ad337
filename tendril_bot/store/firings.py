"""The firings table: one row for each time or event of a schedule, with what came of it."""

import time
from dataclasses import dataclass
from typing import Literal

from tendril_bot.domain import Message
from tendril_bot.domain.sources import Firing, FromReplay
from tendril_bot.store.forms import decode, encode
from tendril_bot.store.tables import Tables

# "waiting" is for a card. "held" and "failed" wait for a replay.
FiringState = Literal["held", "started", "waiting", "done", "failed", "stopped"]

_REPLAYABLE = "schedule_id = ? AND state IN ('held', 'failed')"


@dataclass(frozen=True)
class FiringRecord:
    state: FiringState
    due: float
    thread: str
    detail: str


class FiringStore(Tables):
    async def record(
        self,
        firing: Message,
        state: FiringState,
        detail: str = "",
        *,
        alias: str | None = None,
        is_counted: bool = False,
        approval_id: int | None = None,
    ) -> None:
        """Adds a firing, or changes how it stands."""
        source = firing.first_source
        assert isinstance(source, Firing)
        standing = {
            "state": state,
            "source": None if state in ("done", "stopped") else encode(FromReplay(source)),
            "approval_id": approval_id,
            "detail": detail,
            "changed_at": time.time(),
        }
        thread = firing.posting.thread or firing.session.thread
        first = {"alias": alias, "thread": thread, "due": source.due, "is_counted": is_counted}
        await self._put("firings", {"schedule_id": source.schedule_id, "root": firing.root}, standing, only_new=first)

    async def state(self, firing: Message) -> FiringState | None:
        query = "SELECT state FROM firings WHERE schedule_id = ? AND root = ?"
        return await self._db.value(query, (firing.schedule_id, firing.root))

    async def is_known(self, firing: Message, alias: str | None = None) -> bool:
        """The inbox alone knows the firings of formats up to 13."""
        values = {"schedule": firing.schedule_id, "root": firing.root, "alias": alias}
        return await self._db.has(
            "SELECT 1 FROM firings WHERE schedule_id = :schedule AND root = :root"
            " UNION SELECT 1 FROM firings WHERE schedule_id = :schedule AND alias = :alias"
            " UNION SELECT 1 FROM inbox WHERE workspace = :workspace AND key = :root",
            values | {"workspace": firing.session.workspace},
        )

    async def count_since(self, schedule_id: int, moment: float) -> int:
        """Counts those that the rate caps are about."""
        query = "SELECT count(*) FROM firings WHERE schedule_id = ? AND due > ? AND is_counted = 1"
        return await self._db.number(query, (schedule_id, moment))

    async def count_held(self, schedule_id: int) -> int:
        query = "SELECT count(*) FROM firings WHERE state = 'held' AND schedule_id = ?"
        return await self._db.number(query, (schedule_id,))

    async def latest(self, schedule_id: int, limit: int) -> list[FiringRecord]:
        rows = await self._db.all(
            "SELECT state, due, thread, detail FROM firings WHERE schedule_id = ? ORDER BY id DESC LIMIT ?",
            (schedule_id, limit),
        )
        return [FiringRecord(*row) for row in rows]

    async def replayable(self, schedule_id: int) -> list[tuple[str, Firing]]:
        """Gives the root and the source of each, oldest first."""
        rows = await self._db.all(f"SELECT root, source FROM firings WHERE {_REPLAYABLE} ORDER BY id", (schedule_id,))
        return [(row["root"], decode(FromReplay, row["source"]).first) for row in rows]

    async def discard(self, schedule_id: int) -> None:
        changes = "state = 'stopped', source = NULL, detail = 'It was discarded.'"
        await self._db.all(f"UPDATE firings SET {changes} WHERE {_REPLAYABLE}", (schedule_id,))

    async def follow_cards(self) -> None:
        """Ends the firings whose cards were closed with no approval. One that nobody decided can be replayed."""
        rows = await self._db.all(
            "SELECT f.approval_id, a.state FROM firings f JOIN approvals a ON a.id = f.approval_id"
            " WHERE f.state = 'waiting' AND a.state NOT IN ('waiting', 'approved', 'used')"
        )
        for approval_id, verdict in rows:
            await self._db.all(
                "UPDATE firings SET state = ?, detail = ? WHERE state = 'waiting' AND approval_id = ?",
                ("failed" if verdict == "expired" else "stopped", f"Its card was closed: {verdict}.", approval_id),
            )

    async def delete_old(self, before: float) -> None:
        """Held events stay for as long as their schedule does."""
        await self._db.all(
            "DELETE FROM firings WHERE changed_at < ?"
            " AND (state != 'held' OR schedule_id NOT IN (SELECT id FROM schedules))",
            (before,),
        )
