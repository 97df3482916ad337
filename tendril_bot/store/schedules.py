"""Stored schedules: a message, and when to submit it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tendril_bot.domain import Message, Session
from tendril_bot.domain.when import At, Cron, Trigger, When, parse_trigger
from tendril_bot.store.database import Database, Parameters, Row
from tendril_bot.store.forms import decode_message, encode

# The `next_at` of a trigger, which the clock never fires.
NEVER = 1e11
DUE_AT_ONCE = 200
# The buttons under an answer need its run. A schedule keeps its thread alive, so they would pile up for ever.
RUNS_KEPT = 1000

PauseReason = Literal["failures", "asked", "owner_out", "owner_gone", "channel_gone", "recipient_gone", "uninstalled"]

# Its last firing is not queued, running or waiting for approval.
_IS_IDLE = (
    "NOT EXISTS (SELECT 1 FROM inbox WHERE state != 'done' AND schedule_id = schedules.id)"
    " AND schedules.id NOT IN (SELECT schedule_id FROM approvals WHERE state = 'waiting' AND schedule_id IS NOT NULL)"
)


@dataclass(frozen=True)
class Schedule:
    message: Message
    # What it does, in words.
    summary: str
    audience: str
    # None for a trigger, and for a schedule that fires once.
    cron: str | None
    timezone: str
    next_at: float
    failures: int = 0
    paused: bool = False
    id: int = 0
    trigger: Trigger | None = None
    pause_reason: PauseReason | None = None

    @property
    def when(self) -> When:
        if self.trigger:
            return self.trigger
        if self.cron:
            return Cron(self.cron)
        return At(self.next_at)

    @property
    def owner(self) -> str:
        return self.message.user

    @property
    def session(self) -> Session:
        """The thread in which it was set up."""
        return self.message.session

    @property
    def to(self) -> str:
        """The channel or the person that gets its answers, in place of its own thread."""
        return self.message.posting.to

    @property
    def mention(self) -> list[str]:
        return list(self.message.posting.mention)

    @property
    def once(self) -> bool:
        """Says whether it ends after its first post."""
        return self.message.posting.once

    def repeats(self, other: "Schedule") -> bool:
        """Says whether both do the same thing in the same place at the same times."""
        return self._terms == other._terms

    @property
    def _terms(self) -> tuple[object, ...]:
        return (self.session, self.owner, self.message.work, self.message.posting, self.when, self.timezone)


class ScheduleStore:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.transaction = db.transaction

    async def add(self, schedule: Schedule, limit: int) -> Schedule | None:
        """Gives None if the owner already has this very schedule, or `limit` others."""
        values = {
            "workspace": schedule.session.workspace,
            "owner": schedule.owner,
            "audience": schedule.audience,
            "message": encode(schedule.message),
            "summary": schedule.summary,
            "cron": schedule.cron,
            "timezone": schedule.timezone,
            "next_at": schedule.next_at,
            "on_event": json.dumps(schedule.trigger.as_json()) if schedule.trigger else None,
            "watches": schedule.session.channel if schedule.trigger else None,
        }
        async with self._db.transaction():
            others = await self.of_owner(schedule.session.workspace, schedule.owner)
            if len(others) >= limit or any(schedule.repeats(other) for other in others):
                return None
            [row] = await self._db.all(
                "INSERT INTO schedules"
                " (workspace, owner, audience, message, summary, cron, timezone, next_at, on_event, watches) VALUES"
                " (:workspace, :owner, :audience, :message, :summary, :cron, :timezone, :next_at, :on_event, :watches)"
                " RETURNING id",
                values,
            )
        return replace(schedule, id=row["id"])

    async def get(self, workspace: str, schedule_id: int) -> Schedule | None:
        if not 0 < schedule_id < 2**63:
            return None
        return next(iter(await self._where("workspace = ? AND id = ?", (workspace, schedule_id))), None)

    async def in_workspace(self, workspace: str) -> list[Schedule]:
        return await self._where("workspace = ? ORDER BY id", (workspace,))

    async def of_owner(self, workspace: str, owner: str) -> list[Schedule]:
        return await self._where("workspace = ? AND owner = ? ORDER BY id", (workspace, owner))

    async def watching(self, workspace: str, channel: str) -> list[Schedule]:
        """Gives the channel's triggers that are not paused."""
        return await self._where("workspace = ? AND watches = ? AND paused = 0", (workspace, channel))

    async def due(self, now: float, limit: int = DUE_AT_ONCE) -> list[Schedule]:
        """Gives the longest overdue. One whose last firing has not ended is held back, so that none piles up."""
        return await self._where(f"next_at <= ? AND paused = 0 AND {_IS_IDLE} ORDER BY next_at LIMIT ?", (now, limit))

    async def advance(self, schedule: Schedule, next_at: float) -> bool:
        """Gives False if it has been moved or cancelled since it was read, as by another replica."""
        return await self._changed(
            "UPDATE schedules SET next_at = ? WHERE id = ? AND next_at = ? RETURNING id",
            (next_at, schedule.id, schedule.next_at),
        )

    async def pause(self, schedule: Schedule, reason: PauseReason) -> bool:
        """Gives False if it was paused already."""
        return await self._changed(
            "UPDATE schedules SET paused = 1, pause_reason = ? WHERE id = ? AND paused = 0 RETURNING id",
            (reason, schedule.id),
        )

    async def pause_all(self, workspace: str, reason: PauseReason) -> None:
        await self._db.all(
            "UPDATE schedules SET paused = 1, pause_reason = ? WHERE workspace = ? AND paused = 0", (reason, workspace)
        )

    async def resume(self, schedule: Schedule) -> None:
        await self._db.all(
            "UPDATE schedules SET paused = 0, pause_reason = NULL, failures = 0, next_at = ? WHERE id = ?",
            (schedule.next_at, schedule.id),
        )

    async def change_work(self, schedule: Schedule) -> None:
        await self._db.all(
            "UPDATE schedules SET message = ?, summary = ? WHERE id = ?",
            (encode(schedule.message), schedule.summary, schedule.id),
        )

    async def count_outcome(self, schedule_id: int, failed: bool, pause_at: int) -> bool:
        """Counts failures in a row, and says whether this one paused the schedule."""
        if not failed:
            await self._db.all(
                "UPDATE schedules SET failures = 0 WHERE id = ? AND paused = 0 AND failures > 0", (schedule_id,)
            )
            return False
        row = await self._db.one(
            "UPDATE schedules SET failures = failures + 1,"
            " paused = CASE WHEN failures + 1 >= :pause_at THEN 1 ELSE 0 END,"
            " pause_reason = CASE WHEN failures + 1 >= :pause_at THEN 'failures' END"
            " WHERE id = :id AND paused = 0 RETURNING paused",
            {"id": schedule_id, "pause_at": pause_at},
        )
        return row is not None and bool(row["paused"])

    async def delete(self, schedule: Schedule) -> bool:
        """Gives False if it was gone already."""
        return await self._changed("DELETE FROM schedules WHERE id = ? RETURNING id", (schedule.id,))

    async def delete_if_spent(self, schedule: Schedule) -> None:
        """Deletes a one-time schedule whose firing has ended."""
        await self._db.all(
            f"DELETE FROM schedules WHERE id = ? AND next_at = ? AND paused = 0 AND {_IS_IDLE}",
            (schedule.id, schedule.next_at),
        )

    async def has_fired(self, firing: Message) -> bool:
        query = "SELECT 1 FROM inbox WHERE workspace = ? AND key = ?"
        return await self._db.one(query, (firing.session.workspace, firing.key)) is not None

    async def firings_since(self, schedule: Schedule, moment: float) -> int:
        query = "SELECT count(*) FROM inbox WHERE schedule_id = ? AND sent_at > ?"
        [row] = await self._db.all(query, (schedule.id, moment))
        return int(row[0])

    async def has_posted_in(self, session: Session) -> bool:
        """Says whether a firing of any schedule has ended in this thread with something other than silence."""
        query = (
            "SELECT 1 FROM inbox WHERE session = ? AND schedule_id IS NOT NULL AND state = 'done'"
            " AND (answer IS NULL OR answer != '') LIMIT 1"
        )
        return await self._db.one(query, (session.id,)) is not None

    async def note_capped(self, schedule: Schedule, now: float, until: float) -> bool:
        """Records that a rate cap holds events back. Gives False if that is known already."""
        return await self._changed(
            "UPDATE schedules SET capped_until = ? WHERE id = ? AND capped_until <= ? RETURNING id",
            (until, schedule.id, now),
        )

    async def trim_runs(self, session: Session, unseen: Sequence[int]) -> None:
        """Deletes the runs that no answer points to, and all but the newest of the thread's others."""
        delete = "DELETE FROM runs WHERE session = ? AND id = ?"
        trim = (
            "DELETE FROM runs WHERE session = :session"
            " AND id <= (SELECT id FROM runs WHERE session = :session ORDER BY id DESC LIMIT 1 OFFSET :kept)"
        )
        await self._db.atomically(
            *((delete, (session.id, run_id)) for run_id in unseen),
            (trim, {"session": session.id, "kept": RUNS_KEPT}),
        )

    async def _where(self, condition: str, parameters: Parameters) -> list[Schedule]:
        return [_schedule(row) for row in await self._db.all(f"SELECT * FROM schedules WHERE {condition}", parameters)]

    async def _changed(self, sql: str, parameters: Parameters) -> bool:
        return await self._db.one(sql, parameters) is not None


def _schedule(row: Row) -> Schedule:
    return Schedule(
        message=decode_message(row["message"]),
        summary=row["summary"],
        audience=row["audience"],
        cron=row["cron"],
        timezone=row["timezone"],
        next_at=row["next_at"],
        failures=row["failures"],
        paused=bool(row["paused"]),
        id=row["id"],
        trigger=parse_trigger(json.loads(row["on_event"])) if row["on_event"] else None,
        pause_reason=row["pause_reason"],
    )
