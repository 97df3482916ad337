"""A schedule keeps the versions that it was set up with. Its owner is offered newer ones, and the model's repairs."""

from contextlib import suppress
from dataclasses import replace

from tendril_bot.domain import PROVIDED, Ask, Done, Json, Message, Refusal, Run
from tendril_bot.domain.messages import FromRepair
from tendril_bot.domain.text import compact, head_and_tail
from tendril_bot.registry import Registry
from tendril_bot.running.runner import Runner
from tendril_bot.schedules.notices import Notice
from tendril_bot.store.schedules import Schedule, schedule_key
from tendril_bot.store.store import Store

ERROR_CHARS = 3000
TASK = (
    "The tool {label} keeps failing on its schedule, which is now paused. Repair it: read its code, change as little"
    " as you can, and run the new version with exactly the arguments that failed. If a newer version exists, try that"
    " first. Do not change the schedule, as its owner gets a button for that. Then say briefly what was wrong."
    " If the fault is not in the code, say so and change nothing."
)


class VersionWatch:
    def __init__(self, store: Store, registry: Registry, runner: Runner) -> None:
        self._store = store
        self._registry = registry
        self._runner = runner
        self._releases_seen: int | None = None

    async def pin_old_schedules(self) -> None:
        """Formats up to 13 kept only the version that a schedule runs, and not those that it calls."""
        for schedule in await self._store.schedules.everywhere():
            call = schedule.message.call
            # A tool that cannot run fails at its firing, where its owner sees why.
            with suppress(Refusal):
                if call and not call.pins:
                    tool = await self._registry.version(schedule.caller, call.version_id)
                    if tool.definition.uses:
                        pinned = replace(call, pins=await self._runner.pins(schedule.caller, tool))
                        await self._store.schedules.update(replace(schedule, message=schedule.message.running(pinned)))

    async def offer_newer(self) -> None:
        """Where no tool has changed, it costs one read."""
        store = self._store.schedules
        releases = await store.releases()
        if releases == self._releases_seen:
            return
        schedules = await store.everywhere()
        successors = await store.successors(list({each for schedule in schedules for each in schedule.versions}))
        for schedule in schedules:
            await self._offer(schedule, {old: successors[old] for old in schedule.versions if old in successors})
        self._releases_seen = releases

    async def _offer(self, schedule: Schedule, successors: dict[int, int]) -> None:
        newer = ",".join(map(str, sorted(successors.values())))
        # Its owner may no longer see its tools.
        if newer == schedule.newer or schedule.pause_reason in ("owner_out", "owner_gone"):
            return
        workspace = schedule.session.workspace
        sentences = []
        diffs = []
        for old_id, new_id in successors.items():
            old = await self._registry.version_for_review(workspace, old_id)
            new = await self._registry.version_for_review(workspace, new_id)
            sentences.append(f"Schedule {schedule.id} keeps {old.label}, and there is now v{new.version}.")
            diffs.append(await self._registry.diff(new, against=old))
        async with self._store.transaction(schedule_key(schedule.id)):
            if await self._store.schedules.note_newer(schedule, newer) and newer:
                update = {"Update": f"update:{schedule.id}:{newer}"}
                offer = Notice(
                    schedule.owner,
                    " ".join(sentences),
                    update,
                    {"This is what changed:": "\n".join(diffs)},
                    schedule.session,
                )
                await offer.send(self._store, workspace)


def repair_request(schedule: Schedule, done: Done) -> Message | None:
    """Asks the model to repair a tool that keeps failing. Gives None if that was not the fault of the tool's code."""
    if schedule.message.call is None or not done.runs:
        return None
    run = done.runs[-1]
    if run.ok or run.blameless or run.tool.kind != "script" or run.tool.audience == PROVIDED:
        return None
    return Message(
        schedule.session,
        # One turn for each version, however often the schedule is resumed and fails again.
        key=f"repair:{schedule.id}:{run.tool.version_id}",
        user=schedule.owner,
        work=Ask(TASK.format(label=run.tool.label)),
        source=FromRepair(schedule.id, run.tool.version_id, run.args, head_and_tail(run.error, ERROR_CHARS)),
    )


def failure_in_words(failure: FromRepair) -> str:
    """Gives what the model is shown as data. The error may hold any text that the tool fetched."""
    return f"The arguments that failed: {compact(failure.args)}\nThe error:\n{failure.error}"


def repaired_run(failure: FromRepair, done: Done, tool_id: int) -> Run | None:
    """Gives the last run in which another version of the tool worked with the very arguments that failed."""
    for run in reversed(done.runs):
        is_other_version = run.tool.id == tool_id and run.tool.version_id != failure.version_id
        if run.ok and is_other_version and _without_event(run.args) == _without_event(failure.args):
            return run
    return None


def repair_offer(repair: Message, run: Run, diff: str) -> Notice:
    """Shows the owner what the repair changed and what it now prints, with the button that accepts it."""
    return Notice(
        repair.user,
        f"{run.tool.label} works with the arguments of schedule {repair.schedule_id}.",
        {f"Move to v{run.tool.version} and resume": f"{repair.schedule_id}:{run.tool.version}"},
        {"This is what changed:": diff, "It now prints:": run.output.strip() or "(nothing)"},
        about=repair.session,
    )


def _without_event(args: Json) -> Json:
    """A trigger's event differs each time, and may be longer than the model is shown."""
    return {name: value for name, value in args.items() if name != "event"}
