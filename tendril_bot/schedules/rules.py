"""Who may set up, see and change a schedule."""

from dataclasses import replace
from typing import Any

from tendril_bot.domain import Caller, Refusal, Tool, dm_audience
from tendril_bot.domain.text import count
from tendril_bot.registry import Registry
from tendril_bot.schedules.planning import Planner, SchedulePlan, Wish, next_time
from tendril_bot.schedules.timing import describe
from tendril_bot.settings import Settings
from tendril_bot.store.audit import Audit
from tendril_bot.store.schedules import PauseReason, Schedule, ScheduleStore

__all__ = ["Schedules", "describe"]


class Schedules:
    def __init__(self, store: ScheduleStore, settings: Settings, registry: Registry, audit: Audit) -> None:
        self._store = store
        self._settings = settings
        self._registry = registry
        self._audit = audit
        self.planner = Planner(settings, registry)
        self.transaction = store.transaction

    async def create(self, caller: Caller, **wish: Any) -> Schedule:
        """Plans and stores a schedule, and asks nobody. It takes the fields of `Wish`."""
        plan = await self.plan(caller, Wish(**wish))
        return await self.add(caller, plan.schedule)

    async def plan(self, caller: Caller, wish: Wish) -> SchedulePlan:
        """Gives the schedule that `add` would store, so that nobody is asked to confirm one that cannot be."""
        plan = await self.planner.plan(caller, wish)
        await self._require_room(plan.schedule)
        return plan

    async def add(self, caller: Caller, wanted: Schedule) -> Schedule:
        async with self._store.transaction():
            await self._require_room(wanted)
            schedule = await self._store.add(wanted, self._settings.schedules_per_person)
            assert schedule is not None
            await self._record(caller, "scheduled", schedule)
        return schedule

    async def plan_move(self, caller: Caller, schedule_id: int, version: int | None) -> SchedulePlan:
        return await self.planner.plan_move(caller, await self.managed(caller, schedule_id), version)

    async def move(self, caller: Caller, moved: Schedule) -> Schedule:
        """Stores what `plan_move` gave. A schedule that the old version's failures paused is resumed."""
        async with self._store.transaction():
            await self._store.change_work(moved)
            schedule = await self.managed(caller, moved.id)
            if schedule.pause_reason == "failures":
                schedule = await self._resume(schedule)
            await self._record(caller, "rescheduled", schedule)
        return schedule

    async def visible(self, caller: Caller) -> list[Schedule]:
        """Gives those that were set up in this channel and, where only they are looking, all of this person's own."""
        return [schedule for schedule in await self._store.in_workspace(caller.workspace) if _sees(caller, schedule)]

    async def all_in(self, caller: Caller) -> list[Schedule]:
        """Gives an admin every schedule and trigger of the workspace. Private ones are to be shown without content."""
        _require_admin(caller)
        return await self._store.in_workspace(caller.workspace)

    async def pinning(self, caller: Caller, tool: Tool) -> list[Schedule]:
        """Gives the schedules that this caller sees, and that run another version of this tool."""
        found = []
        for schedule in await self.visible(caller):
            call = schedule.message.call
            if call is None or call.name != tool.name or call.version_id == tool.version_id:
                continue
            try:
                pinned = await self._registry.version_for_review(caller.workspace, call.version_id)
            except Refusal:
                continue  # It runs a removed tool that had the same name.
            if pinned.id == tool.id:
                found.append(schedule)
        return found

    async def managed(self, caller: Caller, schedule_id: int) -> Schedule:
        """Finds a schedule that this caller may change. It must be visible, as the reply says what it does."""
        schedule = await self._store.get(caller.workspace, schedule_id)
        if schedule is None or not _sees(caller, schedule):
            raise Refusal(f"There is no schedule {schedule_id} here. `/tendril schedules` lists all of yours.")
        if not caller.person.manages(schedule.owner):
            raise Refusal(f"Only its owner or an admin can change schedule {schedule_id}.")
        return schedule

    async def cancel(self, caller: Caller, schedule_id: int) -> Schedule:
        return await self._cancel(caller, await self.managed(caller, schedule_id))

    async def cancel_as_admin(self, caller: Caller, schedule_id: int) -> Schedule:
        """Cancels any schedule of the workspace, even one whose content the admin may not see."""
        _require_admin(caller)
        schedule = await self._store.get(caller.workspace, schedule_id)
        if schedule is None:
            raise Refusal(f"There is no schedule {schedule_id}. It may have been cancelled already.")
        return await self._cancel(caller, schedule)

    async def pause(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = await self.managed(caller, schedule_id)
        if not await self.pause_for(caller, schedule, "asked"):
            raise Refusal(f"Schedule {schedule.id} is paused already.")
        return replace(schedule, paused=True, pause_reason="asked")

    async def pause_for(self, caller: Caller, schedule: Schedule, reason: PauseReason) -> bool:
        """Pauses a schedule, whoever the caller is. Gives False if it was paused already."""
        async with self._store.transaction():
            if not await self._store.pause(schedule, reason):
                return False
            await self._record(caller, "paused", schedule)
        return True

    async def resume(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = await self.managed(caller, schedule_id)
        if not schedule.paused:
            raise Refusal(f"Schedule {schedule.id} is not paused.")
        schedule = await self._resume(schedule)
        await self._record(caller, "resumed", schedule)
        return schedule

    async def pause_all(self, workspace: str, reason: PauseReason) -> None:
        await self._store.pause_all(workspace, reason)

    async def resume_all(self, workspace: str, reason: PauseReason) -> None:
        """Resumes those that were paused for this reason, and no others."""
        for schedule in await self._store.in_workspace(workspace):
            if schedule.pause_reason == reason:
                await self._resume(schedule)

    async def count_outcome(self, schedule_id: int, failed: bool) -> bool:
        """Counts a firing's outcome, and says whether that paused the schedule."""
        return await self._store.count_outcome(schedule_id, failed, self._settings.schedule_failures)

    async def delete_all(self, workspace: str, audience: str | None = None) -> None:
        for schedule in await self._store.in_workspace(workspace):
            if audience in (None, schedule.audience):
                await self._store.delete(schedule)

    async def _cancel(self, caller: Caller, schedule: Schedule) -> Schedule:
        await self._store.delete(schedule)
        await self._record(caller, "unscheduled", schedule)
        return schedule

    async def _resume(self, schedule: Schedule) -> Schedule:
        """What was due during the pause is not made up for, but a one-time schedule whose time has passed fires now."""
        next_at = next_time(schedule.when, schedule.timezone)
        schedule = replace(schedule, paused=False, pause_reason=None, failures=0, next_at=next_at)
        await self._store.resume(schedule)
        return schedule

    async def _require_room(self, wanted: Schedule) -> None:
        others = await self._store.of_owner(wanted.session.workspace, wanted.owner)
        for other in others:
            if wanted.repeats(other):
                raise Refusal(f"That is already set up. {describe(other)}")
        limit = self._settings.schedules_per_person
        if len(others) >= limit:
            raise Refusal(f"One person may have {count(limit, 'schedule')}. Cancel one first.")

    async def _record(self, caller: Caller, action: str, schedule: Schedule) -> None:
        call = schedule.message.call
        await self._audit.record(caller, action, call.name if call else "prompt", outcome=f"schedule {schedule.id}")


def _sees(caller: Caller, schedule: Schedule) -> bool:
    if schedule.session.channel == caller.session.channel:
        return True
    return schedule.owner == caller.person.id and dm_audience(caller.person.id) in caller.audiences


def _require_admin(caller: Caller) -> None:
    if not caller.person.is_admin:
        raise Refusal("Only an admin can see or cancel everyone's schedules.")
