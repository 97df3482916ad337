"""Carries out one stored message, and sees to it that it gets exactly one outcome, which counts for its schedule."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

import structlog

from tendril_bot.agent.mind import Mind
from tendril_bot.agent.turn import Turn
from tendril_bot.domain import Done, Event, Message, Operate, Refusal, Request, faults
from tendril_bot.domain.messages import Firing, FromApproval, FromRetry
from tendril_bot.domain.text import clip, redacted
from tendril_bot.domain.when import At
from tendril_bot.schedules.firings import thread_of
from tendril_bot.schedules.notices import Notice, buttons
from tendril_bot.schedules.timing import brief
from tendril_bot.services import Services
from tendril_bot.store.database import current_lease
from tendril_bot.store.messages import Claimed, Interruption
from tendril_bot.store.origins import holder
from tendril_bot.store.schedules import Schedule, schedule_key

log = structlog.get_logger()

INTERRUPTED = (
    "I was restarted in the middle of this, so it did not finish. A tool that had started may have had effect."
)
STOPPED = Done("stopped", "Stopped.")
RESTARTING = "I was restarted in the middle of this. It had changed nothing, so I am starting it again."
# The job itself may be what ends the process.
MAX_RESTARTS = 3
ANSWER_KEPT_CHARS = 2000

REMINDER_SECONDS = 86_400


class Skipped(Exception):
    """The message is no longer wanted. Nothing runs, and nothing is posted."""


class Reply(Protocol):
    """A transport's side of one message."""

    async def read(self) -> Request:
        """Looks up who asked, and what came with the message. Raises `Refusal` or `Skipped` to turn it away."""

    def show(self, event: Event) -> None:
        """Never blocks and never raises."""

    async def finish(self, done: Done) -> None:
        """Stores the outcome for delivery. After a crash it is called with no `read` before it."""

    async def abandon(self) -> None:
        """In place of `finish`, when the question was deleted: takes down whatever was shown."""


@dataclass
class Assignment:
    """A message that this process is working on."""

    message: Message
    task: asyncio.Task[None]
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    interruption: Interruption | None = None
    # Until then it can be cancelled, and stays queued for the next start.
    has_begun: bool = False


class Worker:
    def __init__(
        self,
        services: Services,
        mind: Mind,
        reply_to: Callable[[Message], Reply],
        operate: Callable[[Message], Awaitable[None]] | None,
    ) -> None:
        self._services = services
        self._store = services.store
        self._mind = mind
        self._reply_to = reply_to
        self._operate = operate
        self._assignments: dict[int, Assignment] = {}

    async def carry_out(self, claimed: Claimed) -> None:
        message = claimed.message
        if isinstance(message.work, Operate):
            await self._carry_out_operation(message)
        elif claimed.state == "done":
            # Its answer was stored just before a crash.
            await self._store.messages.finish(message, None)
        elif claimed.state == "running":
            # Its process died.
            await self._finish_interrupted(message, self._reply_to(message), Done("stopped", ""))
        else:
            with self._assigned(message) as assignment:
                async with AsyncExitStack() as stack:
                    await self._take_turn(assignment, stack)

    @property
    def message_ids(self) -> list[int]:
        return list(self._assignments)

    def interrupt(self, message_id: int, how: Interruption) -> None:
        if assignment := self._assignments.get(message_id):
            assignment.interruption = how
            assignment.stop.set()

    def stop_all(self) -> None:
        for assignment in self._assignments.values():
            assignment.stop.set()
            if not assignment.has_begun:
                assignment.task.cancel()

    @contextmanager
    def _assigned(self, message: Message) -> Iterator[Assignment]:
        task = asyncio.current_task()
        lease = current_lease.get()
        assert task and lease
        lease.on_lost = lambda: self.interrupt(message.id, "withdraw")
        self._assignments[message.id] = Assignment(message, task)
        try:
            yield self._assignments[message.id]
        finally:
            del self._assignments[message.id]

    async def _carry_out_operation(self, message: Message) -> None:
        """An operation is never marked as begun. Its change finishes it, so after a crash it is simply done again."""
        try:
            if self._operate:
                await self._operate(message)
        except Exception as error:
            if self._store.is_outage(error) and await self._store.messages.postpone(message):
                return
            log.exception("a command failed", session=message.session.id)
        await self._store.messages.finish_operation(message)

    async def _take_turn(self, assignment: Assignment, stack: AsyncExitStack) -> None:
        message = assignment.message
        reply = self._reply_to(message)
        try:
            await stack.enter_async_context(self._services.files.using(message.session))
            request = await reply.read()
            assignment.has_begun = True
            if not await self._store.messages.start(message):
                how = (await self._store.messages.interruptions([message.id])).get(message.id)
                await (self._finish(message, reply, STOPPED) if how == "stop" else self._abandon(message, reply))
                return
            done = await Turn(self._mind, self._services, message, request, reply.show).take(assignment.stop)
        except Skipped:
            await self._abandon(message, reply)
            return
        except Exception as error:
            assignment.has_begun = True
            is_outage = self._store.is_outage(error)
            can_retry = is_outage or not isinstance(error, Refusal)
            done = Done("failed", faults.explain(error), can_retry=can_retry, is_outage=is_outage)

        if assignment.interruption == "withdraw":
            await self._abandon(message, reply)
        elif done.outcome == "stopped" and assignment.interruption is None:
            await self._finish_interrupted(message, reply, done)
        else:
            await self._finish(message, reply, done)

    async def _abandon(self, message: Message, reply: Reply) -> None:
        await reply.abandon()
        await self._store.messages.finish(message, None)

    async def _finish_interrupted(self, message: Message, reply: Reply, done: Done) -> None:
        done = replace(done, outcome="failed", text=INTERRUPTED, can_retry=True, is_outage=True)
        if not message.schedule_id and await self._restart_long_job(message):
            done = replace(done, text=RESTARTING, can_retry=False)
        await self._finish(message, reply, done)

    async def _restart_long_job(self, message: Message) -> bool:
        """Nobody watches a long job, so one that has written nothing does not wait for Retry."""
        restarts = message.source.restarts if isinstance(message.source, FromRetry) else 0
        if restarts >= MAX_RESTARTS or not await self._store.messages.has_long_job(message):
            return False
        writes = await self._store.writes.of(message.session.workspace, message.root)
        if any(write.outcome in ("done", "possibly_done") for write in writes):
            return False
        again = message.again(f"retry:{message.id}", FromRetry(message.first_source, restarts + 1))
        await self._store.messages.add(again, time.time())
        return True

    async def _finish(self, message: Message, reply: Reply, done: Done) -> None:
        await self._services.files.save(message.session)
        if message.schedule_id:
            if done.is_outage and await self._store.once_possible(lambda: _start_again(self._services, message)):
                log.warning("a firing will start again", schedule=message.schedule_id, reason=done.text)
                return
            done = await self._store.once_possible(lambda: _record_outcome(self._services, message, done))
        await reply.finish(done)
        answer = clip(redacted(done.text, done.unstored), ANSWER_KEPT_CHARS) if done.outcome == "answered" else None
        await self._store.messages.finish(message, answer)
        log.info(
            "turn ended",
            session=message.session.id,
            user=message.user,
            outcome=done.outcome,
            seconds=round(done.seconds, 2),
            model_calls=done.usage.model_calls,
            tokens=done.usage.tokens,
            runs=len(done.runs),
        )


async def _start_again(services: Services, message: Message) -> bool:
    """Puts back what an outage or a restart cut short. Gives False if it needs a person, or has had its tries."""
    if await _may_have_written(services, message):
        return False
    store = services.store
    async with store.transaction(schedule_key(message.schedule_id)):
        if not await store.messages.postpone(message, tries=services.settings.schedule_attempts):
            return False
        # What a watcher has seen is not announced yet, so it must see it again.
        await store.states.undo(holder("schedule", message.schedule_id or 0), message.key)
    return True


async def _may_have_written(services: Services, message: Message) -> bool:
    """The ledger keeps a finished write from being sent again, and a built-in knows what it has done."""
    ours = services.runner.built_ins
    entries = await services.store.writes.of(message.session.workspace, message.root)
    return any(entry.outcome == "possibly_done" and entry.method not in ours for entry in entries)


async def _record_outcome(services: Services, message: Message, done: Done) -> Done:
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
    if not await store.writes.of(message.session.workspace, message.root):
        await store.states.undo(holder("schedule", schedule.id), message.key)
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
