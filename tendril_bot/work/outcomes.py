"""What the outcome of a firing means for its schedule."""

from dataclasses import replace

from tendril_bot.domain import Done, Message
from tendril_bot.domain.sources import FromRepair
from tendril_bot.domain.when import At
from tendril_bot.schedules.firings import NOT_CHECKED
from tendril_bot.services import Services


async def count_firing(services: Services, message: Message, done: Done) -> Done:
    """Counts a schedule's firing, and gives the outcome to post, which says so if the schedule has paused or ended."""
    # A turn that waits or was stopped says nothing about whether its schedule works.
    if (
        message.schedule_id is None
        or done.outcome in ("waiting", "stopped")
        or isinstance(message.first_source, FromRepair)
    ):
        return done
    if done.outcome == "failed" and done.text == NOT_CHECKED:
        return replace(done, can_retry=True)
    store = services.store.schedules
    if done.runs:
        await store.trim_runs(message.session, unseen=[run.id for run in done.runs if done.is_silent])
    if done.outcome != "answered":
        return await _count_failure(services, message, message.schedule_id, done)

    if done.is_silent:
        # Stored as no answer, so that the thread does not count as one in which a schedule has spoken.
        done = replace(done, text="", runs=tuple(replace(run, files=()) for run in done.runs))
    schedule = await store.get(message.session.workspace, message.schedule_id)
    if schedule is None:
        return done
    if schedule.failures:
        await services.schedules.count_outcome(schedule.id, failed=False)
    if isinstance(schedule.when, At):
        await store.delete(schedule)
    elif schedule.once and not done.is_silent:
        await store.delete(schedule)
        return replace(done, notices=(*done.notices, f"Schedule {schedule.id} has now ended."))
    return done


async def _count_failure(services: Services, message: Message, schedule_id: int, done: Done) -> Done:
    if not await services.schedules.count_outcome(schedule_id, failed=True):
        return done
    paused = (
        f"<@{message.user}>, schedule {schedule_id} has failed {services.settings.schedule_failures} times"
        " in a row, so I have paused it. Resume or cancel it with `/tendril schedules`."
    )
    return replace(done, text=f"{done.text}\n\n{paused}")
