"""The durable queue: a message is stored before it is acknowledged, then run in order within its session."""

import time
from collections.abc import Awaitable, Callable

from tendril_bot.agent.mind import Mind
from tendril_bot.domain import Message, Person, Refusal, Session
from tendril_bot.domain.sources import FromRetry
from tendril_bot.services import Services
from tendril_bot.store.messages import Interruption
from tendril_bot.work.dispatch import Dispatcher, LocalDispatcher
from tendril_bot.work.worker import Reply, Worker


class Inbox:
    def __init__(
        self,
        services: Services,
        mind: Mind,
        reply_to: Callable[[Message], Reply],
        operate: Callable[[Message], Awaitable[None]] | None = None,
    ) -> None:
        self._messages = services.store.messages
        self._worker = Worker(services, mind, reply_to, operate)
        self._dispatcher = _dispatcher(services, self._worker)

    async def submit(self, message: Message, sent_at: float | None = None) -> bool:
        """Returns once the message is on disk. False if it is a duplicate."""
        return await self._dispatcher.add(message, sent_at or time.time())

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
        message = _stoppable(await self._messages.running_in(session), person, message_id)
        await self._interrupt(session.workspace, message.key, "stop")

    async def withdraw(self, workspace: str, key: str) -> None:
        """Ends a message whose question was deleted, unless it has been answered. Nothing is posted."""
        await self._interrupt(workspace, key, "withdraw")

    def is_running(self, session: Session) -> bool:
        """Says whether this very process is working on the session."""
        return any(message.session == session for message in self._worker.messages)

    def stop(self, session: Session, person: Person, message_id: int | None = None) -> None:
        """Like `request_stop`, for a turn in this very process."""
        running = next((message for message in self._worker.messages if message.session == session), None)
        self._worker.interrupt(_stoppable(running, person, message_id).id, "stop")

    async def recover(self) -> None:
        await self._dispatcher.recover()

    async def dispatch(self) -> None:
        """Starts turns until it is cancelled."""
        await self._dispatcher.run()

    async def drain(self) -> None:
        """After `dispatch` has ended: lets running turns finish for a while, then interrupts the rest."""
        await self._worker.drain()

    async def _interrupt(self, workspace: str, key: str, how: Interruption) -> None:
        if message_id := await self._messages.interrupt(workspace, key, how):
            self._worker.interrupt(message_id, how)


def _dispatcher(services: Services, worker: Worker) -> Dispatcher:
    if services.tickets is None:
        return LocalDispatcher(services, worker)
    from tendril_bot.work.shared_dispatch import SharedDispatcher

    return SharedDispatcher(services, services.tickets, worker)


def _stoppable(running: Message | None, person: Person, message_id: int | None) -> Message:
    if running is None or message_id not in (None, running.id):
        raise Refusal("That turn has already ended.")
    if not person.manages(running.user):
        raise Refusal("Only the person who asked, or an admin, can stop this.")
    return running
