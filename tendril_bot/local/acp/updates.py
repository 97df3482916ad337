"""A turn's events as session updates, sent in order, and its approvals as permission requests."""

import asyncio
import uuid
from contextlib import suppress
from typing import Literal, Self

from acp import Client, RequestError, schema

from tendril_bot.agent.failures import SAFETY_STOP
from tendril_bot.agent.history import Asked
from tendril_bot.domain import Act, Done, Event, Observe, StepKind, Think
from tendril_bot.domain.text import fenced, receipt
from tendril_bot.local.conversation import Answer, Conversation
from tendril_bot.local.screen import Question

Update = schema.UserMessageChunk | schema.AgentMessageChunk | schema.ToolCallStart | schema.ToolCallProgress

KINDS: dict[StepKind, Literal["search", "read", "edit", "execute", "other"]] = {
    "search": "search",
    "read": "read",
    "build": "edit",
    "run": "execute",
    "wait": "other",
}
OPTIONS: dict[Answer, schema.PermissionOption] = {
    "yes": schema.PermissionOption(option_id="yes", name="Approve", kind="allow_once"),
    "always": schema.PermissionOption(option_id="always", name="Always allow", kind="allow_always"),
    "no": schema.PermissionOption(option_id="no", name="Deny", kind="reject_once"),
}


class Updates:
    """Leaving the context waits until all are sent, since none may follow the request's response."""

    def __init__(self, client: Client, conversation: Conversation, stop: asyncio.Event) -> None:
        self._client = client
        self._conversation = conversation
        self._session_id = conversation.caller.session.thread
        self._stop = stop
        self._queue: asyncio.Queue[Update] = asyncio.Queue()
        # By step. A child's step begins and ends within its parent's.
        self._begun: dict[str, schema.ToolCallStart] = {}
        self.failure = ""

    async def __aenter__(self) -> Self:
        self._sender = asyncio.create_task(self._send_all())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._queue.join()
        finally:
            self._sender.cancel()

    def emit(self, event: Event | Asked) -> None:
        match event:
            case Asked(text):
                self._queue.put_nowait(schema.UserMessageChunk(content=schema.TextContentBlock(text=text)))
            case Think(text, is_repeat=False):
                self._say(text)
            case Act():
                detail = event.detail and fenced(event.detail)
                self._begun[event.step] = self._begin(event.title, event.kind, detail, "in_progress")
            case Observe():
                self._end(self._begun.pop(event.step), event.ok, event.title, event.detail and fenced(event.detail))
            case Done():
                self._finish(event)

    async def ask(self, question: Question) -> Answer | None:
        # Clients approve reads unasked, and guess the kind from the title if there is none.
        start = self._begin(question.title, "run", question.body, "pending")
        await self._queue.join()
        call = schema.ToolCallUpdate(
            tool_call_id=start.tool_call_id, title=start.title, kind=start.kind, content=start.content
        )
        offered = [answer for answer in OPTIONS if answer != "always" or question.offers_always]
        chosen = await self._choice(call, [OPTIONS[answer] for answer in offered])
        answer = next((answer for answer in offered if answer == chosen), None)
        is_approved = answer in ("yes", "always")
        self._end(start, is_approved, f"{question.title} {'Approved' if is_approved else 'Not approved'}.", "")
        return answer

    async def _choice(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        asking = asyncio.create_task(
            self._client.request_permission(session_id=self._session_id, tool_call=call, options=options)
        )
        stopped = asyncio.create_task(self._stop.wait())
        try:
            await asyncio.wait([asking, stopped], return_when=asyncio.FIRST_COMPLETED)
            outcome = asking.result().outcome if asking.done() else None
        except (RequestError, ConnectionError):
            return None
        finally:
            asking.cancel()
            stopped.cancel()
        return outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None

    def _begin(
        self, title: str, kind: StepKind, text: str, status: Literal["pending", "in_progress"]
    ) -> schema.ToolCallStart:
        # A step's own id is unique only within its turn, and the protocol wants one for the whole session.
        start = schema.ToolCallStart(tool_call_id=uuid.uuid4().hex, title=title, kind=KINDS[kind], status=status)
        start.content = [*_contents(text)]
        self._queue.put_nowait(start)
        return start

    def _end(self, start: schema.ToolCallStart, ok: bool, title: str, text: str) -> None:
        end = schema.ToolCallProgress(tool_call_id=start.tool_call_id, title=title)
        end.status = "completed" if ok else "failed"
        # An update's content replaces the earlier one.
        end.content = [*(start.content or ()), *_contents(text)]
        self._queue.put_nowait(end)

    def _finish(self, done: Done) -> None:
        if done.outcome == "failed":
            self.failure = done.text
        if done.outcome == "out_of_budget" or self.failure == SAFETY_STOP:
            self._say(f"\n\n{done.text}")
        for notice in done.notices:
            self._say(f"\n\n{notice}")
        for path in self._conversation.files_of(done):
            link = schema.ResourceContentBlock(name=path.name, uri=path.as_uri())
            self._queue.put_nowait(schema.AgentMessageChunk(content=link))
        for advice in self._conversation.advice_on_secrets(done):
            self._say(f"\n\nA secret is missing. {advice}")
        self._say(f"\n\n*{receipt(done)}*\n\n")

    def _say(self, text: str) -> None:
        self._queue.put_nowait(schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)))

    async def _send_all(self) -> None:
        while True:
            update = await self._queue.get()
            # A failed update never ends a turn.
            with suppress(OSError, ValueError):
                await self._client.session_update(session_id=self._session_id, update=update)
            self._queue.task_done()


def _contents(text: str) -> list[schema.ContentToolCallContent]:
    if not text:
        return []
    return [schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))]
