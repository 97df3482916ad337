"""What the end of a firing's turn means: another try, or an outcome that is recorded and counted for its schedule."""

from dataclasses import replace

from tendril_bot.domain import Done, Message
from tendril_bot.domain.sources import Firing, FromApproval, FromRetry
from tendril_bot.domain.when import At
from tendril_bot.schedules.firings import thread_of
from tendril_bot.schedules.notices import Notice, buttons
from tendril_bot.schedules.timing import brief
from tendril_bot.services import Services
from tendril_bot.store.schedules import Schedule, schedule_key

REMINDER_SECONDS = 86_400


async def start_again(services: Services, message: Message) -> bool:
    """Puts back what an outage or a restart cut short. Gives False if it needs a person, or has had its tries."""
    if await _may_have_written(services, message):
        return False
    return await services.store.messages.postpone(message, tries=services.settings.schedule_attempts)


async def _may_have_written(services: Services, message: Message) -> bool:
    """The ledger keeps a finished write from being sent again, and a built-in knows what it has done."""
    ours = services.runner.built_ins
    entries = await services.store.writes.of(message.session.workspace, message.root)
    return any(entry.outcome == "possibly_done" and entry.method not in ours for entry in entries)


async def record_outcome(services: Services, message: Message, done: Done) -> Done:
    """Gives the outcome to post, which says so if the schedule has paused or ended."""
    store = services.store
    source = message.first_source
    if not isinstance(source, Firing):
        return done
    if done.runs:
        await store.schedules.trim_runs(message.session, unseen=[run.id for run in done.runs if done.is_silent])
    if done.is_silent:
        # Stored as no answer, so that the thread does not count as one in which a schedule has spoken.
        done = replace(done, text="", runs=tuple(replace(run, files=()) for run in done.runs))
    async with store.transaction(schedule_key(source.schedule_id)):
        schedule = await store.schedules.get(message.session.workspace, source.schedule_id)
        if schedule is None:
            return done
        match done.outcome:
            case "answered":
                return await _succeeded(services, schedule, message, done, source.due)
            case "waiting":
                card = next(approval.id for approval in done.approvals if approval.then)
                await store.firings.record(message, "waiting", approval_id=card)
                await _tell_owner(services, message, f"A firing of schedule {schedule.id} waits for approval.", {})
            case "stopped":
                await store.firings.record(message, "stopped")
            case "failed" | "out_of_budget":
                return await _failed(services, schedule, message, done)
    return done


async def _succeeded(services: Services, schedule: Schedule, message: Message, done: Done, due: float) -> Done:
    store = services.store
    if schedule.failures:
        await store.schedules.count_success(schedule)
    if schedule.when == At(due):
        await store.schedules.delete(schedule)
    elif schedule.once and not done.is_silent:
        await store.schedules.delete(schedule)
        done = replace(done, notices=(*done.notices, f"Schedule {schedule.id} has now ended."))
    # It outlasts its schedule, so that a crash before its answer is stored does not make it look cancelled.
    await store.firings.record(message, "done", "It had nothing to post." if done.is_silent else "")
    return done


async def _failed(services: Services, schedule: Schedule, message: Message, done: Done) -> Done:
    store = services.store
    await store.firings.record(message, "failed", brief(done.text.replace("`", "")))
    limit = services.settings.schedule_failures
    if not done.is_outage and await store.schedules.count_failure(schedule, pause_at=limit):
        paused = (
            f"<@{message.user}>, schedule {schedule.id} has failed {limit} times in a row, so I have paused it."
            " Resume, replay or cancel it with `/tendril schedules`."
        )
        return replace(done, text=f"{done.text}\n\n{paused}")
    # An earlier failure of the day must not hide that a write is in doubt.
    if await _may_have_written(services, message):
        words = f"A firing of schedule {schedule.id} ended in the middle of a write. Check that before you replay it."
    elif await store.schedules.is_news(schedule, "failing", REMINDER_SECONDS):
        words = f"A firing of schedule {schedule.id} failed, and waits for a replay."
    else:
        return done
    await _tell_owner(services, message, words, buttons(schedule.id, "replay", "history"))
    return done


async def _tell_owner(services: Services, firing: Message, words: str, choices: dict[str, str]) -> None:
    """Nobody watches a firing's thread, unless they have just pressed a button in it."""
    if not isinstance(firing.source, FromApproval | FromRetry):
        notice = Notice(firing.user, words, choices, about=thread_of(firing))
        await notice.send(services.store, firing.session.workspace)
