"""The one turn in which the model may repair a tool that keeps failing on its schedule."""

from tendril_bot.domain import PROVIDED, Ask, Done, Json, Message, Run
from tendril_bot.domain.sources import FromRepair
from tendril_bot.domain.text import compact, head_and_tail
from tendril_bot.schedules.notices import Notice
from tendril_bot.store.schedules import Schedule

ERROR_CHARS = 3000
TASK = (
    "The tool {label} keeps failing on its schedule, which is now paused. Repair it: read its code, change as little"
    " as you can, and run the new version with exactly the arguments that failed. If a newer version exists, try that"
    " first. Do not change the schedule, as its owner gets a button for that. Then say briefly what was wrong."
    " If the fault is not in the code, say so and change nothing."
)


def repair_request(schedule: Schedule, done: Done) -> Message | None:
    """Gives the message that asks for a repair, or None if the failure was not the fault of the tool's code."""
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


def offer(repair: Message, run: Run, diff: str) -> Notice:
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
