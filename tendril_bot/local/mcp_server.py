"""`tendril mcp serve`: the three tools on stdio, for an MCP client whose own model uses them."""

import asyncio
import base64
import secrets
import uuid
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from tendril_bot.agent import toolbox
from tendril_bot.agent.briefing import secrets_section, system_prompt
from tendril_bot.agent.execute import conclude, run_tool
from tendril_bot.agent.media import picture_blocks
from tendril_bot.agent.scope import Progress, Report, Scope, learn, reported
from tendril_bot.domain import Approval, Ask, Call, Caller, Json, Message, Session, faults
from tendril_bot.domain.text import well_formed
from tendril_bot.local.operator import local_operator
from tendril_bot.local.question import Answer, Question, question_for
from tendril_bot.local.screen import harmless, how_to_set
from tendril_bot.runtime import open_capabilities
from tendril_bot.sandbox import Folder
from tendril_bot.services import Services
from tendril_bot.settings import Settings, installed_version
from tendril_bot.store.mcp import Server as RemoteServer

UNASKED = (
    "Not run: it needs an approval, and this client gave no answer or cannot ask for one (MCP elicitation)."
    " The person can run it with `tendril chat` or `tendril tools run`. The question was: {title}"
)

_ANSWERS: dict[str, Answer] = {"Deny": "no", "Approve": "yes", "Always allow": "always"}

# From this revision on, a server asks by answering with its question, and the client then repeats the call.
STATELESS_REVISION = "2026-07-28"
MAX_WAITING = 100
QUESTION_KEY = "approval"
GONE = "That question was already answered, or has expired. Make the call again."

Context = ServerRequestContext[Any]
Reply = types.CallToolResult | types.InputRequiredResult


class ToolCall:
    def __init__(self, services: Services, caller: Caller) -> None:
        self._services = services
        self._caller = caller
        self._message = Message(caller.session, uuid.uuid4().hex, caller.person.id, work=Ask(""))
        self._progress = Progress(lambda _: None)
        self._report = Report("")

    @property
    def report(self) -> Report:
        """What the client's model is told, once no approval waits."""
        advice = how_to_set(self._progress.missing_secrets, self._caller.workspace)
        return replace(self._report, text="\n".join([self._report.text, *self._progress.notices, *advice]))

    async def start(self, name: str, given: Json) -> None:
        await self._services.sessions.touch(self._caller)
        scope = Scope(self._services, self._caller, self._message, self._progress)
        self._report = await toolbox.call(scope, name, given)
        await learn(scope)
        if name != toolbox.SEARCH["name"] or given.get("name"):
            return
        # In Tendril's own turns, the model learns of the secrets with the request.
        usable = await self._services.vault.usable(self._caller)
        self._add(secrets_section(list(usable.values()), has_shown=lambda _: False))

    async def question(self) -> Question | None:
        """Gives the next approval that waits, in words."""
        if not self._progress.approvals:
            return None
        return await question_for(self._progress.approvals[0], self._services.registry)

    async def answer(self, question: Question, answer: Answer | None) -> None:
        """Settles that approval. No `answer` means that nobody could be asked, which refuses the run."""
        approval = self._progress.approvals.pop(0)
        if approval.kind != "change":
            self._report = await reported(self._decide_run(approval, question, answer))
        elif answer is not None:
            # With no answer, the tool's owner can still decide.
            self._add((await reported(self._decide_change(approval, answer))).text)

    async def _decide_run(self, approval: Approval, question: Question, answer: Answer | None) -> Report:
        approvals = self._services.approvals
        if answer is None:
            # It is not denied, because the thread would then never ask about that host again.
            await self._services.store.approvals.settle(approval, "expired")
            return Report(UNASKED.format(title=question.title), ok=False)
        message = await approvals.decide(self._caller, approval.id, answer != "no", answer == "always")
        if message is None or message.call is None:
            return Report("Not run: the person denied it. Do not try it another way.", ok=False)
        return await self._run(message, message.call)

    async def _decide_change(self, approval: Approval, answer: Answer) -> Report:
        await self._services.approvals.decide(self._caller, approval.id, answer != "no")
        if answer == "no":
            return Report("[The person declined the change.]")
        return Report("[The person accepted the change, so everyone has it now.]")

    async def _run(self, message: Message, call: Call) -> Report:
        scope = Scope(self._services, self._caller, message, self._progress)
        tool = await self._services.registry.version(self._caller, call.version_id)
        run = await run_tool(scope, tool, call.args, is_dry=call.is_dry)
        if run is None:
            return Report("It waits for another approval.", ok=False)
        await learn(scope)
        return await conclude(scope, tool, run, is_final=False)

    def _add(self, text: str) -> None:
        self._report = replace(self._report, text=f"{self._report.text}\n{text}".strip())


def instructions() -> str:
    return (files(__package__) / "mcp_instructions.md").read_text("utf-8")


def offered_tools(settings: Settings) -> list[types.Tool]:
    tools = []
    for spec in toolbox.SPECS:
        schema = spec["inputSchema"]["json"]
        # Only the client can end its model's turn.
        properties = {name: part for name, part in schema["properties"].items() if name != "final"}
        description = spec["description"]
        if spec is toolbox.REGISTER:
            # Many clients never show their model a server's instructions.
            description += f"\n\n{_how_to_write_tools(settings)}"
        tool = types.Tool(
            name=spec["name"],
            description=description,
            input_schema=schema | {"properties": properties},
            annotations=types.ToolAnnotations(read_only_hint=spec is toolbox.SEARCH),
        )
        tools.append(tool)
    return tools


def _how_to_write_tools(settings: Settings) -> str:
    """Gives that section of Tendril's own prompt."""
    _, _, rest = system_prompt(settings).partition("\n# Tools\n")
    return rest.partition("\n# ")[0].strip()


async def as_result(report: Report, folder: Folder) -> types.CallToolResult:
    """Names each file by its path on this machine, and also shows the first few pictures."""
    lines = [report.text, *(f"[File: {folder.path / path}]" for path in report.files)]
    content: list[types.ContentBlock] = [types.TextContent(text=well_formed("\n".join(lines)))]
    for block in await picture_blocks(report.files, folder):
        if picture := block.get("image"):
            data = base64.b64encode(picture["source"]["bytes"]).decode()
            content.append(types.ImageContent(data=data, mime_type=f"image/{picture['format']}"))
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
    caller = Caller(Session(workspace, "mcp", uuid.uuid4().hex), local_operator())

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
        return types.ListToolsResult(tools=offered_tools(self._services.settings))

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        files = self._services.files
        try:
            async with self._turn, files.using(self._caller.session):
                outcome = await self._call(context, params)
                await files.save(self._caller.session)
        except Exception as error:
            outcome = Report(faults.explain(error), ok=False)
        if isinstance(outcome, Report):
            return await as_result(outcome, self._folder)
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
