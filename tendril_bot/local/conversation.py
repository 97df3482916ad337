"""One session of the operator's: a prompt, the approvals that it needs, and the turns that follow them."""

import asyncio
import uuid
from pathlib import Path
from typing import Protocol

from tendril_bot.agent.mind import Mind
from tendril_bot.agent.turn import Turn
from tendril_bot.domain import Approval, Ask, Attachment, Caller, Done, Event, Message, Outcome, Request, Session
from tendril_bot.local.operator import local_operator
from tendril_bot.local.question import Answer, Question, question_for
from tendril_bot.local.screen import how_to_set
from tendril_bot.services import Services


class Listener(Protocol):
    def emit(self, event: Event) -> None: ...

    async def ask(self, question: Question) -> Answer | None:
        """None if nobody could be asked, or nobody answered."""


class Conversation:
    def __init__(self, services: Services, mind: Mind, session: Session) -> None:
        self._services = services
        self._mind = mind
        self.caller = Caller(session, local_operator())
        self.folder = services.settings.session_dir(session)
        self._to_connect: list[str] = []

    async def take(
        self,
        text: str,
        listener: Listener,
        stop: asyncio.Event,
        context: str = "",
        attachments: tuple[Attachment, ...] = (),
    ) -> Outcome:
        """Emits every event, each turn's `Done` included. "waiting" means that an approval was not given."""
        request = Request(self.caller, text, context, attachments)
        pending = [Message(self.caller.session, uuid.uuid4().hex, self.caller.person.id, work=Ask(text))]
        while pending and not stop.is_set():
            message = pending.pop(0)
            async with self._services.files.using(self.caller.session):
                done = await Turn(self._mind, self._services, message, request, listener.emit).take(stop)
                await self._services.files.save(self.caller.session)
            self._to_connect = await self._services.vault.to_connect(message, done)
            listener.emit(done)
            for approval in done.approvals:
                pending += await self._decide(approval, listener, stop)
            request = Request(self.caller, text)
        return "stopped" if stop.is_set() else done.outcome

    def files_of(self, done: Done) -> list[Path]:
        return [self.folder / path for path in done.files]

    def advice_on_secrets(self, done: Done) -> list[str]:
        return how_to_set(done.missing_secrets, self.caller.workspace, self._to_connect)

    async def _decide(self, approval: Approval, listener: Listener, stop: asyncio.Event) -> list[Message]:
        answer = None if stop.is_set() else await listener.ask(await question_for(approval, self._services.registry))
        if answer is None and approval.kind == "change":
            return []  # The tool's owner can still decide.
        approve = answer in ("yes", "always") and not stop.is_set()
        message = await self._services.approvals.decide(self.caller, approval.id, approve, answer == "always")
        return [message] if message else []
