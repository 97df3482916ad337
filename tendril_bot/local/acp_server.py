"""The agent for editors and desktop hosts, over version 1 of the Agent Client Protocol."""

import asyncio
import base64
import mimetypes
import signal
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from os import fstat
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self, cast
from urllib.parse import unquote, urlsplit

from acp import Agent, Client, RequestError, run_agent, schema
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES
from acp.stdio import stdio_streams

from tendril_bot.agent.failures import SAFETY_STOP
from tendril_bot.agent.history import Asked, transcript
from tendril_bot.agent.mind import Mind
from tendril_bot.domain import Act, Attachment, Done, Event, Observe, Outcome, Refusal, Session, StepKind, Think, faults
from tendril_bot.domain.text import fenced, head_and_tail, receipt
from tendril_bot.local.conversation import Conversation
from tendril_bot.local.question import Answer, Question
from tendril_bot.runtime import open_runtime
from tendril_bot.sandbox import Folder
from tendril_bot.services import Services
from tendril_bot.settings import MB, Settings, installed_version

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

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)

PROTOCOL_VERSION = 1
INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NOT_FOUND = -32002
STOP_REASONS: dict[Outcome, Literal["end_turn", "cancelled", "max_turn_requests"]] = {
    "answered": "end_turn",
    "waiting": "end_turn",
    "stopped": "cancelled",
    "out_of_budget": "max_turn_requests",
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
            case Act(step) if step in self._begun:
                call = self._begun[step].tool_call_id
                self._queue.put_nowait(schema.ToolCallProgress(tool_call_id=call, title=event.title))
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


@dataclass(frozen=True)
class Prompt:
    text: str
    context: str
    attachments: tuple[Attachment, ...]


def read_prompt(blocks: list[Block], folder: Path, settings: Settings) -> Prompt:
    """Reads a prompt, and copies its files into the session's folder, which is all that tools reach. Blocking."""
    text = ""
    quoted = []
    attachments = []
    follows_mention = False
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            text = _joined(text, block.text, " " if follows_mention else "\n")
            follows_mention = False
            continue
        if isinstance(block, schema.ResourceContentBlock) and _local_file(block.uri) is None:
            mention = block.uri
        else:
            name, data = _file(block, settings)
            _require_small(name, len(data), settings)
            mention = Folder(folder, settings).attach(name, data)
            attachments.append(Attachment(mention, len(data)))
            if isinstance(resource := getattr(block, "resource", None), schema.TextResourceContents):
                quoted.append(f"The attached file {mention} holds:\n{resource.text}")
        # An editor sends "compare @a with @b" as four blocks, so each file's name takes its place in the sentence.
        text = _joined(text, mention, " ")
        follows_mention = True
    if not text.strip():
        raise Refusal("The prompt is empty. Say what you want.")
    context = head_and_tail("\n\n".join(quoted), settings.thread_context_chars)
    return Prompt(text.strip(), context, tuple(attachments))


def _joined(text: str, more: str, separator: str) -> str:
    if text[-1:].isspace() or more[:1].isspace() or more.startswith(tuple(",.;:!?)")):
        return text + more
    return text + separator + more


def _file(block: Block, settings: Settings) -> tuple[str, bytes]:
    match block:
        case schema.ImageContentBlock():
            return f"image{mimetypes.guess_extension(block.mime_type) or ''}", _decoded(block.data)
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as text):
            return _name(text.uri), text.text.encode(errors="replace")
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            return _name(blob.uri), _decoded(blob.blob)
        case schema.ResourceContentBlock() if path := _local_file(block.uri):
            try:
                _require_small(path.name, path.stat().st_size, settings)
                return path.name, path.read_bytes()
            except OSError as error:
                raise Refusal(f"Cannot read {path} ({error.strerror}). Attach another file.") from None
    raise Refusal("Tendril takes text, images and files, but no audio.")


def _local_file(uri: str) -> Path | None:
    parts = urlsplit(uri)
    path = Path(unquote(parts.path))
    if parts.scheme == "file" and parts.netloc in ("", "localhost") and path.is_file():
        return path
    return None


def _name(uri: str) -> str:
    return PurePosixPath(unquote(urlsplit(uri).path)).name


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise Refusal("An attachment is not valid base64. Attach it again.") from None


def _require_small(name: str, size: int, settings: Settings) -> None:
    if size > settings.max_file_mb * MB:
        raise Refusal(f"{name} is over the limit of {settings.max_file_mb:g} MB (TENDRIL_MAX_FILE_MB).")


async def serve(settings: Settings, workspace: str) -> None:
    """Until the host closes stdin or sends SIGTERM."""
    settings.workspace_dir(workspace)  # Refuses a malformed id now, and not at the first prompt.
    if not all(map(_is_pipe, (sys.stdin.fileno(), sys.stdout.fileno()))):
        raise Refusal("`tendril acp` is for an editor to start, with pipes for stdin and stdout. Try `tendril chat`.")
    reader, writer = await stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    # A library's stray print would break the protocol.
    with redirect_stdout(sys.stderr):
        async with open_runtime(settings) as (services, mind):
            # The package answers "method not found" for each method that an agent leaves out.
            agent = cast(Agent, TendrilAgent(services, mind, workspace))
            serving = asyncio.create_task(run_agent(agent, writer, reader))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
            await serving


class TendrilAgent:
    def __init__(self, services: Services, mind: Mind, workspace: str) -> None:
        self._services = services
        self._mind = mind
        self._workspace = workspace
        self._stops: dict[str, asyncio.Event] = {}

    def on_connect(self, client: Client) -> None:
        self._client = client

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        prompts = schema.PromptCapabilities(image=True, embedded_context=True)
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities(load_session=True, prompt_capabilities=prompts),
            auth_methods=[],
            agent_info=schema.Implementation(name="tendril", title="Tendril", version=installed_version()),
        )

    async def new_session(self, cwd: str, **_: Any) -> schema.NewSessionResponse:
        session = Session(self._workspace, "acp", uuid.uuid4().hex)
        await self._services.sessions.touch(Conversation(self._services, self._mind, session).caller)
        return schema.NewSessionResponse(session_id=session.thread)

    async def load_session(self, cwd: str, session_id: str, **_: Any) -> schema.LoadSessionResponse:
        conversation = await self._conversation(session_id)
        stored = await self._services.sessions.history(conversation.caller.session)
        async with Updates(self._client, conversation, asyncio.Event()) as updates:
            for entry in transcript(stored) if stored else ():
                updates.emit(entry)
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Block], **_: Any) -> schema.PromptResponse:
        with self._one_at_a_time(session_id) as stop:
            conversation = await self._conversation(session_id)
            with _reported_as(INVALID_PARAMS):
                given = await asyncio.to_thread(read_prompt, prompt, conversation.folder, self._services.settings)
            async with Updates(self._client, conversation, stop) as updates:
                with _reported_as(INTERNAL_ERROR):
                    outcome = await conversation.take(given.text, updates, stop, given.context, given.attachments)
        if updates.failure == SAFETY_STOP:
            return schema.PromptResponse(stop_reason="refusal")
        if outcome == "failed":
            raise RequestError(INTERNAL_ERROR, updates.failure)
        return schema.PromptResponse(stop_reason=STOP_REASONS[outcome])

    async def cancel(self, session_id: str, **_: Any) -> None:
        if stop := self._stops.get(session_id):
            stop.set()

    async def _conversation(self, session_id: str) -> Conversation:
        session = Session(self._workspace, "acp", session_id)
        if not await self._services.sessions.exists(session):
            raise RequestError(NOT_FOUND, "There is no such session, or it has expired. Start a new one.")
        return Conversation(self._services, self._mind, session)

    @contextmanager
    def _one_at_a_time(self, session_id: str) -> Iterator[asyncio.Event]:
        if session_id in self._stops:
            raise RequestError(INVALID_REQUEST, "This session is still working on a prompt. Wait for it, or cancel it.")
        self._stops[session_id] = asyncio.Event()
        try:
            yield self._stops[session_id]
        finally:
            del self._stops[session_id]


@contextmanager
def _reported_as(code: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RequestError(code, faults.explain(error)) from None


def _is_pipe(descriptor: int) -> bool:
    mode = fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
