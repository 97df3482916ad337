"""The rules of schedules: what may be scheduled, by whom, and when one pauses."""

import time
from dataclasses import replace

from tendril_bot.control import timing
from tendril_bot.domain import OPERATOR, Call, Caller, Json, Message, Refusal, dm_audience
from tendril_bot.registry import Registry, check_args
from tendril_bot.settings import Settings
from tendril_bot.store.audit import Audit
from tendril_bot.store.schedules import Schedule, ScheduleStore


class Schedules:
    def __init__(self, store: ScheduleStore, settings: Settings, registry: Registry, audit: Audit) -> None:
        self._store = store
        self._settings = settings
        self._registry = registry
        self._audit = audit

    async def create(
        self,
        caller: Caller,
        *,
        tool: str | None = None,
        args: Json | None = None,
        prompt: str | None = None,
        cron: str | None = None,
        at: str | None = None,
        broadcast: bool = False,
    ) -> Schedule:
        if caller.person.id == OPERATOR.id:
            raise Refusal("A schedule posts to Slack, so it can only be created there.")
        if bool(tool) == bool(prompt):
            raise Refusal("A schedule takes either `tool` (with `args`) or `prompt`.")
        first = self._first_firing(cron, at, caller.person.timezone)
        call = await self._pinned_call(caller, tool, args or {}) if tool else None
        message = Message(
            caller.session, "", caller.person.id, prompt or "", call, call is None, origin={"broadcast": broadcast}
        )
        limit = self._settings.schedules_per_person
        schedule = await self._store.add(
            Schedule(message, caller.audience, cron or None, caller.person.timezone, first), limit
        )
        if schedule is None:
            raise Refusal(f"One person may have {limit} schedules. Cancel one first.")
        await self._audit.record(caller, "scheduled", _subject(schedule))
        return schedule

    async def visible(self, caller: Caller) -> list[Schedule]:
        """Those that post in this channel and, where only they are looking, all of this person's own."""
        in_private = dm_audience(caller.person.id) in caller.audiences
        return [
            each
            for each in await self._store.in_workspace(caller.workspace)
            if (in_private and each.owner == caller.person.id) or each.message.session.channel == caller.session.channel
        ]

    async def cancel(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = await self._managed(caller, schedule_id)
        await self._store.delete(schedule)
        await self._audit.record(caller, "unscheduled", _subject(schedule))
        return schedule

    async def resume(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = await self._managed(caller, schedule_id)
        await self._store.resume(schedule)
        await self._audit.record(caller, "resumed", _subject(schedule))
        return replace(schedule, paused=False, failures=0)

    async def count_outcome(self, schedule_id: int, failed: bool) -> bool:
        """Whether this outcome paused the schedule."""
        return await self._store.count_outcome(schedule_id, failed, self._settings.schedule_failures)

    async def delete_all(self, workspace: str, audience: str | None = None) -> None:
        for each in await self._store.in_workspace(workspace):
            if audience in (None, each.audience):
                await self._store.delete(each)

    def _first_firing(self, cron: str | None, at: str | None, timezone: str) -> float:
        now = time.time()
        if at and not cron:
            return timing.parse_time(at, timezone, now)
        if cron and not at:
            timing.check_interval(cron, timezone, now, self._settings.schedule_min_minutes)
            return timing.next_firing(cron, timezone, now)
        raise Refusal("A schedule takes either `cron`, to repeat, or `at`, to fire once.")

    async def _pinned_call(self, caller: Caller, name: str, args: Json) -> Call:
        tool = await self._registry.get(caller, name)
        if tool.status == "draft":
            raise Refusal(f"{tool.label} has not run successfully yet. Run it once, then schedule it.")
        check_args(tool.definition, args)
        return Call(tool.name, args, tool.version_id)

    async def _managed(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = next((s for s in await self._store.in_workspace(caller.workspace) if s.id == schedule_id), None)
        if schedule is None or not caller.person.manages(schedule.owner):
            raise Refusal(f"You have no schedule {schedule_id}. Only its owner or an admin can change a schedule.")
        return schedule


def describe(schedule: Schedule) -> str:
    message = schedule.message
    what = f"run {message.call.name}" if message.call else f"ask “{message.text[:200]}”"
    when = timing.explain(schedule.cron) if schedule.cron else "Once"
    upcoming = f"next {timing.local_time(schedule.next_at, schedule.timezone):%a %Y-%m-%d %H:%M}"
    return f"Schedule {schedule.id}: {what}. {when} ({schedule.timezone}), {'paused' if schedule.paused else upcoming}."


def _subject(schedule: Schedule) -> str:
    return schedule.message.call.name if schedule.message.call else f"schedule {schedule.id}"
