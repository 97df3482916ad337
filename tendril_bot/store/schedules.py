"""Stored schedules, each a message and when to submit it, and their firings: one for each time or event."""

import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tendril_bot.domain import PROVIDED, Caller, Json, Message, Person, Session, is_person
from tendril_bot.domain.messages import Firing, FromReplay
from tendril_bot.domain.when import At, Cron, OnWebhook, Trigger, When, parse_trigger
from tendril_bot.store.database import Row
from tendril_bot.store.forms import decode, decode_message, encode
from tendril_bot.store.tables import Records, Tables, from_row, trimming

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
    " AND NOT EXISTS (SELECT 1 FROM firings WHERE state = 'waiting' AND schedule_id = schedules.id)"
)
_COUNT = "(SELECT count(*) FROM firings WHERE state = '{}' AND schedule_id = schedules.id)"

# "waiting" is for a card. "held" and "failed" wait for a replay.
FiringState = Literal["held", "started", "waiting", "done", "failed", "stopped"]

_REPLAYABLE = "schedule_id = ? AND state IN ('held', 'failed')"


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
    # The end of its address, if it is a webhook.
    hook: str | None = None
    # The firings that wait for a replay.
    held: int = 0
    failed: int = 0
    # Events that came when no more could be held.
    turned_away: int = 0
    offered_to: str | None = None
    # The ids of the newer versions that its owner was offered, as one text.
    newer: str = ""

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
    def caller(self) -> Caller:
        """Its owner in its thread, as far as that is known without Slack."""
        return Caller(self.session, Person(self.owner), self.audience)

    @property
    def args(self) -> Json:
        """Its tool's arguments, without the place that is kept for a trigger's event."""
        args = self.message.call.args if self.message.call else {}
        return {name: value for name, value in args.items() if name != "event" or not self.trigger}

    @property
    def versions(self) -> list[int]:
        """The ids of the version that it runs, and of those that that calls."""
        call = self.message.call
        return [call.version_id, *call.pins.values()] if call else []

    @property
    def to(self) -> str:
        """The channel or the person that gets its answers, in place of its own thread."""
        return self.message.posting.to

    @property
    def channels(self) -> set[str]:
        """The one that it was set up in, and the one that it posts in."""
        return {place for place in (self.session.channel, self.to) if place and not is_person(place)}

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


def schedule_key(schedule_id: int | None) -> str:
    """Gives the key of the transactions on one schedule's firings."""
    return f"schedule:{schedule_id}"


class ScheduleStore(Records[Schedule]):
    _select = f"SELECT *, {_COUNT.format('held')} AS held, {_COUNT.format('failed')} AS failed FROM schedules"

    def _read(self, row: Row) -> Schedule:
        trigger = parse_trigger(json.loads(row["on_event"])) if row["on_event"] else None
        return from_row(Schedule, row, message=decode_message(row["message"]), trigger=trigger)

    async def add(self, schedule: Schedule) -> Schedule:
        values = _values(schedule)
        return replace(schedule, id=await self._insert("schedules", values), hook=values["hook"])

    async def update(self, schedule: Schedule) -> None:
        """Stores what it does, when and for whom. An offer to someone else was for what it did before, and ends."""
        values = _values(schedule)
        changes = ", ".join(f"{column} = :{column}" for column in values)
        await self._db.all(
            f"UPDATE schedules SET {changes}, offered_to = NULL WHERE id = :id", values | {"id": schedule.id}
        )

    async def get(self, workspace: str, schedule_id: int) -> Schedule | None:
        if not 0 < schedule_id < 2**63:
            return None
        return await self._first("workspace = ? AND id = ?", (workspace, schedule_id))

    async def in_workspace(self, workspace: str) -> list[Schedule]:
        return await self._where("workspace = ? ORDER BY id", (workspace,))

    async def of_owner(self, workspace: str, owner: str) -> list[Schedule]:
        return await self._where("workspace = ? AND owner = ? ORDER BY id", (workspace, owner))

    async def everywhere(self) -> list[Schedule]:
        return await self._where("1 = 1 ORDER BY id")

    async def watching(self, workspace: str, channel: str) -> list[Schedule]:
        """Gives the channel's triggers, the paused ones too."""
        return await self._where("workspace = ? AND watches = ? ORDER BY id", (workspace, channel))

    async def at_hooks(self, hooks: Sequence[str]) -> list[Schedule]:
        return await self._where("hook IN ?", (list(hooks),))

    async def counted_after(self, moment: float) -> list[Schedule]:
        """Gives the repeating ones whose next time was counted from later than `moment`."""
        return await self._where("counted_from > ? AND cron IS NOT NULL", (moment,))

    async def due(self, now: float, limit: int = DUE_AT_ONCE) -> list[Schedule]:
        """Gives the longest overdue. One whose last firing has not ended is held back, so that none piles up."""
        return await self._where(f"next_at <= ? AND paused = 0 AND {_IS_IDLE} ORDER BY next_at LIMIT ?", (now, limit))

    async def advance(self, schedule: Schedule, next_at: float) -> bool:
        """Gives False if it has been moved or cancelled since it was read, as by another replica."""
        return await self._db.has(
            "UPDATE schedules SET next_at = ?, counted_from = ? WHERE id = ? AND next_at = ? RETURNING id",
            (next_at, time.time(), schedule.id, schedule.next_at),
        )

    async def pause(self, schedule: Schedule, reason: PauseReason) -> bool:
        """Gives False if it was paused already."""
        return await self._db.has(
            "UPDATE schedules SET paused = 1, pause_reason = ? WHERE id = ? AND paused = 0 RETURNING id",
            (reason, schedule.id),
        )

    async def resume(self, schedule: Schedule) -> None:
        await self._db.all(
            "UPDATE schedules SET paused = 0, pause_reason = NULL, failures = 0, next_at = ?, counted_from = ?"
            " WHERE id = ?",
            (schedule.next_at, time.time(), schedule.id),
        )

    async def offer(self, schedule: Schedule, user: str | None) -> None:
        await self._db.all("UPDATE schedules SET offered_to = ? WHERE id = ?", (user, schedule.id))

    async def note_newer(self, schedule: Schedule, newer: str) -> bool:
        """Gives False if these versions have been offered already."""
        query = "UPDATE schedules SET newer = :newer WHERE id = :id AND newer != :newer RETURNING id"
        return await self._db.has(query, {"newer": newer, "id": schedule.id})

    async def releases(self) -> int:
        """Gives a number that changes whenever any tool gets another current version."""
        return await self._db.number("SELECT sum(current_version) FROM tools")

    async def successors(self, version_ids: Sequence[int]) -> dict[int, int]:
        """Gives the id of the current version for each that is older than it. Tendril's own tools are left out."""
        rows = await self._db.all(
            "SELECT v.id, t.current_version FROM versions v JOIN tools t ON t.id = v.tool_id"
            " WHERE v.id IN ? AND t.current_version > v.id AND t.removed_at IS NULL AND t.audience != ?",
            (list(version_ids), PROVIDED),
        )
        return {row["id"]: row["current_version"] for row in rows}

    async def count_success(self, schedule: Schedule) -> None:
        await self._db.all("UPDATE schedules SET failures = 0 WHERE id = ? AND paused = 0", (schedule.id,))

    async def count_failure(self, schedule: Schedule, pause_at: int) -> bool:
        """Counts failures in a row, and says whether this one paused the schedule."""
        paused = await self._db.number(
            "UPDATE schedules SET failures = failures + 1,"
            " paused = CASE WHEN failures + 1 >= :pause_at THEN 1 ELSE 0 END,"
            " pause_reason = CASE WHEN failures + 1 >= :pause_at THEN 'failures' END"
            " WHERE id = :id AND paused = 0 RETURNING paused",
            {"id": schedule.id, "pause_at": pause_at},
        )
        return paused == 1

    async def delete(self, schedule: Schedule) -> None:
        await self._db.atomically(
            ("DELETE FROM firings WHERE schedule_id = ?", (schedule.id,)),
            ("DELETE FROM schedules WHERE id = ?", (schedule.id,)),
        )

    async def end_if_spent(self, schedule: Schedule) -> None:
        """Deletes a one-time schedule whose firing has ended. If that failed, it stays for a replay, paused."""
        is_spent = f"id = ? AND next_at = ? AND paused = 0 AND {_IS_IDLE}"
        async with self._db.transaction(schedule_key(schedule.id)):
            for spent in await self._where(is_spent, (schedule.id, schedule.next_at)):
                if spent.failed:
                    await self.pause(spent, "failures")
                else:
                    await self.delete(spent)

    async def has_posted_in(self, session: Session) -> bool:
        """Says whether a firing of any schedule has ended in this thread with something other than silence."""
        query = (
            "SELECT 1 FROM inbox WHERE session = ? AND schedule_id IS NOT NULL AND state = 'done'"
            " AND (answer IS NULL OR answer != '') LIMIT 1"
        )
        return await self._db.has(query, (session.id,))

    async def is_news(self, schedule: Schedule, trouble: Literal["capped", "failing"], seconds: float) -> bool:
        """Gives True at most once in that many seconds, so that its owner is not told of each event."""
        query = f"UPDATE schedules SET {trouble}_until = ? WHERE id = ? AND {trouble}_until <= ? RETURNING id"
        now = time.time()
        return await self._db.has(query, (now + seconds, schedule.id, now))

    async def turn_away(self, schedule: Schedule) -> bool:
        """Counts an event that found no room, and says whether it is the first."""
        query = "UPDATE schedules SET turned_away = turned_away + 1 WHERE id = ? RETURNING turned_away"
        return await self._db.number(query, (schedule.id,)) == 1

    async def clear_troubles(self, schedule: Schedule) -> None:
        """The next trouble is news again."""
        query = "UPDATE schedules SET turned_away = 0, capped_until = 0, failing_until = 0 WHERE id = ?"
        await self._db.all(query, (schedule.id,))

    async def trim_runs(self, session: Session, unseen: Sequence[int]) -> None:
        """Deletes the runs that no answer points to, and all but the newest of the thread's others."""
        values = {"session": session.id, "unseen": [0, *unseen]}
        delete = "DELETE FROM runs WHERE session = :session AND id IN :unseen"
        await self._db.atomically((delete, values), trimming("runs", "session = :session", values, RUNS_KEPT))


def _values(schedule: Schedule) -> dict[str, Any]:
    trigger = schedule.trigger
    is_webhook = isinstance(trigger, OnWebhook)
    return {
        "workspace": schedule.session.workspace,
        "owner": schedule.owner,
        "audience": schedule.audience,
        "message": encode(schedule.message),
        "summary": schedule.summary,
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "next_at": schedule.next_at,
        "counted_from": time.time(),
        "on_event": json.dumps(trigger.as_json()) if trigger else None,
        "watches": schedule.session.channel if trigger and not is_webhook else None,
        "hook": (schedule.hook or secrets.token_urlsafe(16)) if is_webhook else None,
        "newer": schedule.newer,
    }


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
