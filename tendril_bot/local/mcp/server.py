"""The protocol's methods, on stdio."""

import asyncio
import base64
import mimetypes
import secrets
import uuid
from contextlib import suppress
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from tendril_bot.agent.media import prepare_picture
from tendril_bot.agent.scope import Report
from tendril_bot.domain import OPERATOR, Caller, Refusal, Session, faults
from tendril_bot.domain.text import well_formed
from tendril_bot.local.mcp.call import ToolCall, instructions, offered_tools
from tendril_bot.local.screen import Answer, Question, harmless
from tendril_bot.runtime import open_capabilities
from tendril_bot.sandbox import Folder
from tendril_bot.services import Services
from tendril_bot.settings import MB, Settings, installed_version
from tendril_bot.store.mcp import Server as RemoteServer

MAX_PICTURES = 4
MAX_PICTURE_BYTES = 25 * MB
_ANSWERS: dict[str, Answer] = {"Deny": "no", "Approve": "yes", "Always allow": "always"}

# From this revision on, a server asks by answering with its question, and the client then repeats the call.
STATELESS_REVISION = "2026-07-28"
MAX_WAITING = 100
QUESTION_KEY = "approval"
GONE = "That question was already answered, or has expired. Make the call again."

Context = ServerRequestContext[Any]
Reply = types.CallToolResult | types.InputRequiredResult


def as_result(report: Report, folder: Folder) -> types.CallToolResult:
    """Names each file by its path on this machine, and also shows the first few pictures. Blocking."""
    lines = [report.text, *(f"[File: {folder.path / path}]" for path in report.files)]
    content: list[types.ContentBlock] = [types.TextContent(text=well_formed("\n".join(lines)))]
    pictures = [path for path in report.files if (mimetypes.guess_type(path)[0] or "").startswith("image/")]
    for path in pictures[:MAX_PICTURES]:
        with suppress(Refusal):
            picture = prepare_picture(folder.read(path, MAX_PICTURE_BYTES))
            data = base64.b64encode(picture.data).decode()
            content.append(types.ImageContent(data=data, mime_type=f"image/{picture.format.lower()}"))
    return types.CallToolResult(content=content, is_error=not report.ok)


def as_form(question: Question) -> types.ElicitRequestFormParams:
    """It has a field with no default, so that a client which accepts every empty form approves nothing."""
    choices = [label for label, answer in _ANSWERS.items() if answer != "always" or question.offers_always]
    decision = {"type": "string", "title": "Your decision", "enum": choices}
    return types.ElicitRequestFormParams(
        message=harmless(f"{question.title}\n\n{question.body}"),
        requested_schema={"type": "object", "properties": {"decision": decision}, "required": ["decision"]},
    )


def answer_in(response: object) -> Answer | None:
    if not isinstance(response, types.ElicitResult) or response.action == "cancel":
        return None
    if response.action == "decline":
        return "no"
    return _ANSWERS.get(str((response.content or {}).get("decision")))


async def serve(settings: Settings, workspace: str) -> None:
    """Serves one client, as one thread, until it closes stdin."""
    caller = Caller(Session(workspace, "mcp", uuid.uuid4().hex), OPERATOR)

    async def place_of(remote: RemoteServer) -> Caller | None:
        return caller if remote.workspace == workspace else None

    async with stdio_server() as (reader, writer), open_capabilities(settings) as services:
        services.sandbox.log_wall()
        services.registry.load_search_model()
        handlers = Handlers(services, caller)
        server = Server(
            "tendril",
            title="Tendril",
            version=installed_version(),
            instructions=instructions(),
            on_list_tools=handlers.list_tools,
            on_call_tool=handlers.call_tool,
        )
        checking = asyncio.create_task(services.mcp.checks.refresh_due(place_of))
        try:
            await server.run(reader, writer, server.create_initialization_options())
        finally:
            checking.cancel()
            await asyncio.wait([checking])
            await handlers.abandon(keep=0)


class Handlers:
    def __init__(self, services: Services, caller: Caller) -> None:
        self._services = services
        self._caller = caller
        self._folder = Folder(services.settings.session_dir(caller.session), services.settings)
        # The calls whose question a stateless client has yet to answer, each under a key that works once.
        self._waiting: dict[str, tuple[ToolCall, Question]] = {}
        # A thread takes one step at a time, or a second question about a tool would replace the first.
        self._turn = asyncio.Lock()

    async def list_tools(self, _context: Context, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=offered_tools())

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        files = self._services.files
        try:
            async with self._turn, files.using(self._caller.session):
                outcome = await self._call(context, params)
                await files.save(self._caller.session)
        except Exception as error:
            outcome = Report(faults.explain(error), ok=False)
        if isinstance(outcome, Report):
            return await asyncio.to_thread(as_result, outcome, self._folder)
        return outcome

    async def abandon(self, keep: int) -> None:
        """Refuses all but the newest of the calls that wait."""
        while len(self._waiting) > keep:
            call, question = self._waiting.pop(next(iter(self._waiting)))
            await call.answer(question, None)

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Report | types.InputRequiredResult:
        if params.request_state is None:
            call = ToolCall(self._services, self._caller)
            await call.start(params.name, params.arguments or {})
        elif params.request_state in self._waiting:
            call, asked = self._waiting.pop(params.request_state)
            await call.answer(asked, answer_in((params.input_responses or {}).get(QUESTION_KEY)))
        else:
            return Report(GONE, ok=False)

        while question := await call.question():
            if not _can_ask(context):
                await call.answer(question, None)
            elif context.protocol_version >= STATELESS_REVISION:
                return await self._hand_over(call, question)
            else:
                await self._ask(context, call, question)
        return call.report

    async def _hand_over(self, call: ToolCall, question: Question) -> types.InputRequiredResult:
        await self.abandon(keep=MAX_WAITING - 1)
        key = secrets.token_urlsafe()
        self._waiting[key] = (call, question)
        request = types.ElicitRequest(params=as_form(question))
        return types.InputRequiredResult(input_requests={QUESTION_KEY: request}, request_state=key)

    async def _ask(self, context: Context, call: ToolCall, question: Question) -> None:
        form = as_form(question)
        answer = None
        try:
            with suppress(MCPError, ValidationError):
                response = await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
                answer = answer_in(response)
        except asyncio.CancelledError:
            # Or else its approval would wait, for a client that has stopped listening.
            self._waiting[secrets.token_urlsafe()] = (call, question)
            raise
        await call.answer(question, answer)


def _can_ask(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    if capabilities is None or capabilities.elicitation is None:
        return False
    # A client that names no mode takes forms.
    return capabilities.elicitation.form is not None or capabilities.elicitation.url is None
