"""Decides which stored message runs next, among replicas that share a database."""

import asyncio
from functools import partial

from tendril_bot.domain import Message, Operate
from tendril_bot.services import Services
from tendril_bot.store.database import current_lease
from tendril_bot.store.tickets import Queue, Tickets
from tendril_bot.work.dispatch import schedules_share
from tendril_bot.work.worker import Worker

# Each has its own places, so neither schedules nor turns can keep a person's command waiting.
TURNS = "turns"
SCHEDULES = "schedules"
CONTROLS = "controls"
MAX_CONTROLS = 32
STOP_POLL_SECONDS = 0.25
LOCK_PREFIX = "session:"


class SharedDispatcher:
    def __init__(self, services: Services, tickets: Tickets, worker: Worker) -> None:
        self._store = services.store
        self._settings = services.settings
        self._tickets = tickets
        self._worker = worker
        self._is_stopping = False

    async def add(self, message: Message, sent_at: float) -> bool:
        async with self._store.transaction(exclusive=False):
            if await self._store.messages.add(message, sent_at) is None:
                return False
            queue = _queue_of(message)
            # The more a person has waiting, the later their next turn, so that one flood starves nobody.
            waiting = await self._store.messages.count_unfinished(message) if queue == TURNS else 0
            await self._tickets.add(queue, LOCK_PREFIX + message.session.id, priority=-waiting)
        return True

    async def recover(self) -> None:
        """What a dead replica left is taken over once it has been silent for long enough, by whichever is alive."""

    async def run(self) -> None:
        queues = [
            Queue(TURNS, self._settings.max_turns, partial(self._take_next, TURNS), needed=self._tickets_needed),
            Queue(SCHEDULES, schedules_share(self._settings), partial(self._take_next, SCHEDULES)),
            Queue(CONTROLS, MAX_CONTROLS, partial(self._take_next, CONTROLS)),
        ]
        for queue in queues:
            self._tickets.serve(queue)
        try:
            while True:
                await asyncio.sleep(STOP_POLL_SECONDS)
                await self._store.once_possible(self._pass_on_interruptions)
        finally:
            self._is_stopping = True
            for queue in queues:
                self._tickets.stop(queue.name)

    async def _take_next(self, queue: str, lock: str) -> None:
        """Works through a session's oldest message. A person's ticket also clears the firings ahead of theirs."""
        while oldest := await self._store.messages.oldest_unfinished(lock.removeprefix(LOCK_PREFIX)):
            message, has_begun = oldest
            if self._is_stopping:
                return
            if has_begun:
                # We hold its lock, so whoever began it has died or been given up.
                await self._worker.report_interrupted(message)
            else:
                await self._carry_out(message)
            if queue != TURNS or message.schedule_id is None:
                return

    async def _carry_out(self, message: Message) -> None:
        lease = current_lease.get()
        assert lease is not None
        lease.on_lost = lambda: self._worker.interrupt(message.id, "withdraw")
        await self._worker.begin(message)

    async def _tickets_needed(self) -> dict[str, int]:
        unfinished = await self._store.messages.unfinished_by_session()
        return {LOCK_PREFIX + session: count for session, count in unfinished.items()}

    async def _pass_on_interruptions(self) -> None:
        """Stop may have been pressed on another replica."""
        if running := [message.id for message in self._worker.messages]:
            for message_id, how in (await self._store.messages.interruptions(running)).items():
                self._worker.interrupt(message_id, how)


def _queue_of(message: Message) -> str:
    if isinstance(message.work, Operate):
        return CONTROLS
    return TURNS if message.schedule_id is None else SCHEDULES
