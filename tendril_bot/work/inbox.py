"""The durable queue: a message is stored before it is acknowledged, then run in order within its session."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from tendril_bot.agent.mind import Mind
from tendril_bot.domain import Message, Person, Refusal, Session
from tendril_bot.domain.messages import FromRetry
from tendril_bot.services import Services
from tendril_bot.store.messages import Claimed, Interruption
from tendril_bot.store.queue import POLL_SECONDS, Slots
from tendril_bot.work.worker import Reply, Worker

# Schedules take at most this share of the turns, so that a person never waits for a place behind them.
SCHEDULES_SHARE = 0.25
FINISH_SECONDS = 10


class Inbox:
    def __init__(
        self,
        services: Services,
        mind: Mind,
        reply_to: Callable[[Message], Reply],
        operate: Callable[[Message], Awaitable[None]] | None = None,
    ) -> None:
        self._settings = services.settings
        self._messages = services.store.messages
        self._queue = self._messages.queue
        self._worker = Worker(services, mind, reply_to, operate)

    async def submit(self, message: Message, sent_at: float | None = None) -> bool:
        """Returns once the message is on disk. False if it is a duplicate."""
        return await self._messages.add(message, sent_at or time.time()) is not None

    async def retry(self, workspace: str, message_id: int, person: Person) -> None:
        message = await self._messages.get(workspace, message_id)
        if message is None:
            raise Refusal("That message has expired. Ask again.")
        if not person.manages(message.user):
            raise Refusal("Only the person who asked, or an admin, can retry this.")
        if not await self.submit(message.again(f"retry:{message_id}", FromRetry(message.first_source))):
            raise Refusal("This was already retried.")

    async def request_stop(self, session: Session, person: Person, message_id: int | None = None) -> None:
        """Stops the session's running turn, in whichever process it runs."""
        running = await self._messages.running_in(session)
        if running is None or message_id not in (None, running.id):
            raise Refusal("That turn has already ended.")
        if not person.manages(running.user):
            raise Refusal("Only the person who asked, or an admin, can stop this.")
        await self._interrupt(session.workspace, running.key, "stop")

    async def stop_own(self, session: Session, user: str, is_meant: Callable[[Session], bool]) -> int:
        """Stops a person's turns, running or waiting, in a channel's threads that are meant. Gives their number."""
        unfinished = await self._messages.unfinished_of(session.workspace, session.channel, user)
        meant = [message for message in unfinished if is_meant(message.session)]
        for message in meant:
            await self._interrupt(session.workspace, message.key, "stop")
        return len(meant)

    async def withdraw(self, workspace: str, key: str) -> None:
        """Ends a message whose question was deleted, unless it has been answered. Nothing is posted."""
        await self._interrupt(workspace, key, "withdraw")

    async def recover(self) -> None:
        """Takes over what an earlier process left, so that it comes before anything new."""
        await self._queue.poll()

    async def dispatch(self) -> None:
        """Starts turns until it is cancelled."""
        settings = self._settings
        slots = Slots(
            total=settings.max_turns,
            for_an_owner=settings.max_turns_per_person,
            for_background=max(1, int(settings.max_turns * SCHEDULES_SHARE)),
        )
        serving = self._queue.serve(lambda row: self._worker.carry_out(Claimed.of(row)), slots)
        await asyncio.gather(serving, self._pass_on_interruptions())

    async def drain(self) -> None:
        """After `dispatch` has ended: lets running turns finish for a while, then interrupts the rest."""
        await self._queue.settle(self._settings.drain_seconds)
        self._worker.stop_all()
        await self._queue.settle(FINISH_SECONDS)
        # What is left waits for a failing database. The next process reports it.
        await self._queue.close()

    async def _pass_on_interruptions(self) -> None:
        """Stop may have been pressed on another replica."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if running := self._worker.message_ids:
                for message_id, how in (await self._messages.interruptions(running)).items():
                    self._worker.interrupt(message_id, how)

    async def _interrupt(self, workspace: str, key: str, how: Interruption) -> None:
        if message_id := await self._messages.interrupt(workspace, key, how):
            self._worker.interrupt(message_id, how)
