"""The three tools as an MCP client sees them, and one call to one, with the approvals that it needs."""

import uuid
from dataclasses import replace
from importlib.resources import files

from mcp import types

from tendril_bot.agent import specs
from tendril_bot.agent.briefing import system_prompt
from tendril_bot.agent.scope import Progress, Report, learn, reported
from tendril_bot.agent.toolbox import Toolbox
from tendril_bot.domain import Approval, Ask, Call, Caller, Json, Message
from tendril_bot.domain.text import clip
from tendril_bot.local.screen import Answer, Question, how_to_set, question_for
from tendril_bot.secrets.authorizers import describe
from tendril_bot.services import Services

SECRETS_CHARS = 4000
UNASKED = (
    "Not run: it needs an approval, and this client gave no answer or cannot ask for one (MCP elicitation)."
    " The person can run it with `tendril chat` or `tendril tools run`. The question was: {title}"
)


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
        toolbox = self._toolbox(self._message)
        self._report = await toolbox.call(name, given)
        await learn(toolbox.scope)
        if name != specs.SEARCH["name"] or given.get("name"):
            return
        # In Tendril's own turns, the model learns of the secrets with the request.
        if secrets := await self._services.vault.usable(self._caller):
            lines = "\n".join(map(describe, secrets.values()))
            self._add(f"<secrets>\n{clip(lines, SECRETS_CHARS)}\n</secrets>")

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
        toolbox = self._toolbox(message)
        tool = await self._services.registry.version(self._caller, call.version_id)
        run = await toolbox.run(tool, call.args)
        if run is None:
            return Report("It waits for another approval.", ok=False)
        await learn(toolbox.scope)
        return await toolbox.conclude(tool, run, is_final=False)

    def _toolbox(self, cause: Message) -> Toolbox:
        return Toolbox(self._services, self._caller, cause, self._progress)

    def _add(self, text: str) -> None:
        self._report = replace(self._report, text=f"{self._report.text}\n{text}".strip())


def instructions() -> str:
    return (files(__package__) / "instructions.md").read_text("utf-8")


def offered_tools() -> list[types.Tool]:
    tools = []
    for spec in specs.ALL:
        schema = spec["inputSchema"]["json"]
        # Only the client can end its model's turn.
        properties = {name: part for name, part in schema["properties"].items() if name != "final"}
        description = spec["description"]
        if spec is specs.REGISTER:
            # Many clients never show their model a server's instructions.
            description += f"\n\n{_how_to_write_tools()}"
        tool = types.Tool(
            name=spec["name"],
            description=description,
            input_schema=schema | {"properties": properties},
            annotations=types.ToolAnnotations(read_only_hint=spec is specs.SEARCH),
        )
        tools.append(tool)
    return tools


def _how_to_write_tools() -> str:
    """Gives that section of Tendril's own prompt."""
    _, _, rest = system_prompt([]).partition("\n# Tools\n")
    return rest.partition("\n# ")[0].strip()
