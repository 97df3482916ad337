"""The message that a firing becomes, and the one turn in which the model may repair a tool that keeps failing."""

from dataclasses import replace

from tendril_bot.domain import PROVIDED, Ask, Done, Json, Message, Run
from tendril_bot.domain.sources import Firing, FromClock, FromRepair, FromTrigger
from tendril_bot.domain.text import compact, head_and_tail
from tendril_bot.store.schedules import Schedule

# The outcome of a firing that an outage kept from starting. It is not its schedule's failure.
NOT_CHECKED = "I could not check who reads this schedule's posts, so it did not run this time."

ERROR_CHARS = 3000
TASK = (
    "The tool {label} keeps failing on its schedule, which is now paused. Repair it: read its code, change as little"
    " as you can, and run the new version with exactly the arguments that failed. If a newer version exists, try that"
    " first. Do not change the schedule, as its owner gets a button for that. Then say briefly what was wrong."
    " If the fault is not in the code, say so and change nothing."
)


def timed_firing(schedule: Schedule) -> Message:
    """Gives the firing that is due. Its key makes it happen once, however many clocks see that."""
    return _firing(schedule, FromClock(schedule.id, schedule.next_at), str(schedule.next_at), schedule.session.thread)


def triggered_firing(schedule: Schedule, event: Json, now: float) -> Message:
    """Gives the firing for a message. Its key makes it happen once, however often Slack tells of it or people react."""
    source = FromTrigger(schedule.id, now, event, author=event["user"])
    firing = _firing(schedule, source, event["ts"], event.get("thread_ts") or event["ts"])
    call = firing.call
    if call and "event" in call.args:
        return firing.running(replace(call, args=call.args | {"event": event}))
    return firing


def other_readers(message: Message) -> str:
    """Gives the channel or the person that gets the answer and may not know its thread. Empty if there is none."""
    to = message.posting.to
    if to in (message.session.channel, message.user):
        return ""
    return to


def _firing(schedule: Schedule, source: Firing, occasion: str, thread: str) -> Message:
    session = replace(schedule.session, thread=thread)
    if schedule.message.asks_model and other_readers(schedule.message):
        # What was said in the thread may not be for those readers, so the model starts without it.
        session = replace(session, thread=f"schedule-{schedule.id}")
    elif schedule.once:
        # A session runs one turn at a time, so no firing begins before the last one could end the schedule.
        session = schedule.session
    posting = replace(schedule.message.posting, thread=thread)
    return Message(
        session, f"schedule:{schedule.id}:{occasion}", schedule.owner, schedule.message.work, source, posting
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


def _without_event(args: Json) -> Json:
    """A trigger's event differs each time, and may be longer than the model is shown."""
    return {name: value for name, value in args.items() if name != "event"}
