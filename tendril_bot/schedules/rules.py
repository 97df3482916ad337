"""Who may set up, see and change a schedule."""

from dataclasses import replace

from tendril_bot.domain import Caller, Refusal, Tool, dm_audience
from tendril_bot.domain.text import count
from tendril_bot.domain.when import HOOKS_PATH
from tendril_bot.registry import Registry
from tendril_bot.running.runner import Runner
from tendril_bot.schedules.firings import Firings
from tendril_bot.schedules.planning import Planner, SchedulePlan, Wish, next_time
from tendril_bot.schedules.timing import backlog, describe
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.schedules import FiringRecord, PauseReason, Schedule, schedule_key
from tendril_bot.store.store import Store

FIRINGS_LISTED = 20


class Schedules:
    def __init__(self, store: Store, settings: Settings, registry: Registry, vault: Vault, runner: Runner) -> None:
        self._store = store.schedules
        self._records = store.firings
        self._audit = store.audit
        self._settings = settings
        self.planner = Planner(settings, registry, vault, runner)
        self.firings = Firings(store, settings)
        self.transaction = store.transaction

    async def plan(self, caller: Caller, wish: Wish) -> SchedulePlan:
        """Gives the schedule that `add` would store, so that nobody is asked to confirm one that cannot be."""
        plan = await self.planner.plan(caller, wish)
        await self._require_room(plan.schedule)
        return plan

    async def add(self, caller: Caller, wanted: Schedule) -> Schedule:
        async with self.transaction(caller.workspace):
            await self._require_room(wanted)
            schedule = await self._store.add(wanted)
            await self.record(caller, "scheduled", schedule)
        return schedule

    async def plan_edit(self, caller: Caller, schedule_id: int, wish: Wish) -> SchedulePlan:
        plan = await self.planner.plan_edit(caller, await self.managed(caller, schedule_id), wish)
        await self._require_room(plan.schedule)
        return plan

    async def edit(self, caller: Caller, edited: Schedule) -> Schedule:
        """Stores what `plan_edit` gave. A schedule that its failures paused is resumed."""
        async with self.transaction(caller.workspace, schedule_key(edited.id)):
            if (await self.managed(caller, edited.id)).owner != edited.owner:
                raise Refusal(f"Schedule {edited.id} has just changed hands.")
            await self._store.update(edited)
            schedule = await self.managed(caller, edited.id)
            if schedule.pause_reason == "failures":
                schedule = await self.restart(schedule)
            await self.record(caller, "rescheduled", schedule)
        return schedule

    async def run_now(self, caller: Caller, schedule_id: int, request: str) -> str:
        schedule = await self.managed(caller, schedule_id)
        if schedule.trigger:
            raise Refusal(
                f"Schedule {schedule.id} needs a {schedule.trigger.name} to run on. Send one, replay one that is held,"
                " or try its tool with `dry_run`."
            )
        await self.firings.run_now(schedule, request)
        await self.record(caller, "fired", schedule)
        return f"Schedule {schedule.id} runs now, and posts where it always does."

    async def replay(self, caller: Caller, schedule_id: int) -> str:
        schedule = await self._with_backlog(caller, schedule_id)
        await self.firings.replay(schedule)
        await self.record(caller, "replayed", schedule)
        words = f"Replaying {backlog(schedule)} of schedule {schedule.id}."
        return f"{words} It stays paused." if schedule.paused else words

    async def discard(self, caller: Caller, schedule_id: int) -> str:
        schedule = await self._with_backlog(caller, schedule_id)
        async with self.transaction(schedule_key(schedule.id)):
            await self._records.discard(schedule.id)
            await self._store.clear_troubles(schedule)
            await self.record(caller, "discarded", schedule)
        return f"Discarded {backlog(schedule)} of schedule {schedule.id}."

    def describe(self, schedule: Schedule) -> str:
        """Adds a webhook's address, for those who may see the schedule."""
        if schedule.hook is None or not self._settings.public_url:
            return describe(schedule)
        address = f"{str(self._settings.public_url).rstrip('/')}{HOOKS_PATH}/{schedule.hook}"
        return f"{describe(schedule)} Its address is {address}"

    async def visible(self, caller: Caller) -> list[Schedule]:
        """Gives those that were set up in this channel and, where only they are looking, all of this person's own."""
        return [schedule for schedule in await self._store.in_workspace(caller.workspace) if _sees(caller, schedule)]

    async def pinning(self, caller: Caller, tool: Tool) -> list[Schedule]:
        """Gives the schedules that this caller sees, and that run or call an older version of this tool."""
        schedules = await self.visible(caller)
        successors = await self._store.successors([each for schedule in schedules for each in schedule.versions])
        return [schedule for schedule in schedules if tool.version_id in map(successors.get, schedule.versions)]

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
        if not caller.person.is_admin:
            raise Refusal("Only an admin can cancel anyone's schedule.")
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
        async with self.transaction(caller.workspace):
            if not await self._store.pause(schedule, reason):
                return False
            await self.record(caller, "paused", schedule)
        return True

    async def resume(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = await self.managed(caller, schedule_id)
        if not schedule.paused:
            raise Refusal(f"Schedule {schedule.id} is not paused.")
        schedule = await self.restart(schedule)
        await self.record(caller, "resumed", schedule)
        return schedule

    async def history(self, schedule: Schedule) -> list[FiringRecord]:
        return await self._records.latest(schedule.id, FIRINGS_LISTED)

    async def _cancel(self, caller: Caller, schedule: Schedule) -> Schedule:
        await self._store.delete(schedule)
        await self.record(caller, "unscheduled", schedule)
        return schedule

    async def restart(self, schedule: Schedule) -> Schedule:
        """Ends a pause. The times that it missed are not made up for, but a one-time schedule fires now."""
        next_at = next_time(schedule.when, schedule.timezone)
        schedule = replace(schedule, paused=False, pause_reason=None, failures=0, next_at=next_at)
        await self._store.resume(schedule)
        return schedule

    async def _with_backlog(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = await self.managed(caller, schedule_id)
        if not backlog(schedule):
            raise Refusal(f"Schedule {schedule.id} has no held event and no failed firing.")
        return schedule

    async def _require_room(self, wanted: Schedule) -> None:
        theirs = await self._store.of_owner(wanted.session.workspace, wanted.owner)
        others = [other for other in theirs if other.id != wanted.id]
        for other in others:
            if wanted.repeats(other):
                raise Refusal(f"That is already set up. {describe(other)}")
        limit = self._settings.schedules_per_person
        if not wanted.id and len(others) >= limit:
            raise Refusal(f"One person may have {count(limit, 'schedule')}. Cancel one first.")

    async def record(self, caller: Caller, action: str, schedule: Schedule) -> None:
        call = schedule.message.call
        await self._audit.record(caller, action, call.name if call else "prompt", outcome=f"schedule {schedule.id}")


def _sees(caller: Caller, schedule: Schedule) -> bool:
    if schedule.session.channel == caller.session.channel:
        return True
    return schedule.owner == caller.person.id and dm_audience(caller.person.id) in caller.audiences
