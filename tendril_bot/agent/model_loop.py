"""The model's part of a turn: one Strands agent, with its limits, its meter and its recoveries."""

import asyncio
import copy
from typing import Any

import structlog
from strands import Agent
from strands.agent import AgentResult, InvocationContext
from strands.hooks import AfterModelCallEvent, AfterToolsEvent, BeforeModelCallEvent, BeforeToolCallEvent, HookOrder
from strands.tools.executors import SequentialToolExecutor
from strands.tools.tools import PythonAgentTool
from strands.types.content import ContentBlock, Message, Messages
from strands.types.exceptions import ContextWindowOverflowException, MaxTokensReachedException
from strands.types.tools import ToolResult, ToolUse

from tendril_bot.agent import failures, history, media, toolbox
from tendril_bot.agent.mind import Mind
from tendril_bot.agent.providers.errors import BrokenReply, reason_for, status_of
from tendril_bot.agent.providers.reply_check import FILTERED
from tendril_bot.agent.scope import Report, Scope
from tendril_bot.domain import Refusal, Request, Usage
from tendril_bot.domain.text import clip, head_and_tail
from tendril_bot.gateway.job import MAX_DEPTH
from tendril_bot.running.budgets import OutOfBudget

BROKEN_REPLIES = 3
FINAL_ANSWER_CHARS = 2000
WAITING = "I need an approval before I can go on."
GIVING_WAY = "I will read your new message before I go on."
CUT_CALL = "<host>\nYour call was cut off at the output limit; nothing was stored or run. Send a shorter one.\n</host>"
CUT_TEXT = "<host>\nYour answer was cut off at the output limit. Continue exactly where it stopped.\n</host>"
NOT_A_TOOL = "{} is not one of your three tools. Run a stored one with `execute`, or use `registerCapability`."
NO_TEXT = "<host>\nYour reply was empty. Answer the person now.\n</host>"
DROPPED = "The last turn failed and is left out of this conversation. Before it failed, it ran: {}."

log = structlog.get_logger()

Prompt = list[ContentBlock] | str | None


def cut_deep_inputs(reply: Message) -> None:
    """Cuts each call's input short enough for Strands to copy, and leaves it deep enough to be refused."""
    for block in reply["content"]:
        if "toolUse" in block:
            block["toolUse"]["input"] = _within_depth(block["toolUse"]["input"], MAX_DEPTH + 2)


def _within_depth(value: object, depth: int) -> object:
    if not isinstance(value, dict | list):
        return value
    if depth == 0:
        return "…"
    if isinstance(value, list):
        return [_within_depth(item, depth - 1) for item in value]
    return {name: _within_depth(item, depth - 1) for name, item in value.items()}


def _answer_of(reports: list[Report | None]) -> str | None:
    """Returns the answers of a reply's final calls, if every call worked and the last one was final."""
    worked = [report for report in reports if report and report.ok]
    if len(worked) < len(reports) or worked[-1].answer is None:
        return None
    return "\n\n".join(report.answer for report in worked if report.answer)


class ModelLoop:
    def __init__(self, mind: Mind, scope: Scope) -> None:
        self._mind = mind
        self._scope = scope
        self._services = scope.services
        self._settings = scope.services.settings
        self._caller = scope.caller
        self._progress = scope.progress
        self._retries = failures.VisibleRetries(self._settings, self._progress)
        # What the model's current reply has held so far.
        self._is_calling = False
        self._has_spoken = False
        self._broken_replies = 0
        # The turn's limits count this loop's own calls, and not those that a tool's code makes.
        self._spent = Usage()
        # How much of the invocation in progress has been charged.
        self._charged = Usage()
        self._seal = history.Seal()
        self._earlier_text = ""
        # The history from before a fallback, until a reply shows that the fallback helped.
        self._before_fallback: Messages | None = None
        # The latest report for each call's id. Some providers use the same ids in every reply.
        self._reports: dict[str, Report] = {}
        self._agent = Agent(
            model=mind.model,
            system_prompt=mind.system_prompt,
            tools=[PythonAgentTool(spec["name"], spec, self._call_tool) for spec in toolbox.SPECS],
            tool_executor=SequentialToolExecutor(),
            context_manager=mind.context_manager,
            retry_strategy=self._retries,
            callback_handler=None,
            name="tendril",
        )
        mind.share_tool_specs(self._agent)
        hooks = self._agent.hooks
        hooks.add_callback(BeforeModelCallEvent, self._before_model_call, order=HookOrder.SDK_FIRST)
        # After the context manager, which may have summarised.
        hooks.add_callback(BeforeModelCallEvent, self._seal_request, order=HookOrder.SDK_LAST)
        hooks.add_callback(AfterModelCallEvent, self._after_model_call)
        hooks.add_callback(BeforeToolCallEvent, self._before_tool)
        hooks.add_callback(AfterToolsEvent, self._after_tools)

    async def load(self) -> None:
        """Reads the session's history. It comes before all else."""
        if stored := await self._services.sessions.history(self._caller.session):
            self._agent.messages, self._seal = history.restore(stored)
        if history.media_places(self._agent.messages):
            await asyncio.to_thread(history.read_files, self._agent.messages, self._scope.folder)
        self._earlier_text = history.text_of(self._agent.messages)

    def has_shown(self, line: str) -> bool:
        """Says whether the earlier turns that the model will be sent still hold this text."""
        return line in self._earlier_text

    async def answer(self, opening: list[ContentBlock], request: Request) -> str:
        """Runs the model to its answer, and stores the history, unless this turn would make later ones fail too."""
        self._progress.reached_model = True
        is_kept = True
        try:
            return await self._converse(self._without_unreadable(opening))
        except Exception as error:
            is_refused = isinstance(error, failures.SafetyStop | ContextWindowOverflowException)
            # A firing is asked again after an outage, and its history would grow with each try.
            comes_again = failures.is_transient(error) and self._scope.cause.schedule_id is not None
            is_kept = not (is_refused or comes_again or failures.is_rejection(error))
            if not isinstance(error, Refusal):
                self._log("the model gave no answer", error)
            raise failures.as_refusal(error, self._settings) from error.__cause__
        finally:
            if is_kept:
                await self._save(request)
            else:
                await self._drop(request)

    async def _converse(self, opening: list[ContentBlock]) -> str:
        prompt: Prompt = opening
        fallbacks = failures.Fallbacks(self._agent, opening)
        may_nudge = True
        while True:
            try:
                await self._invoke(prompt)
            except Exception as error:
                prompt = self._recover(error, fallbacks)
                continue
            self._progress.notices += fallbacks.take_notices()
            if self._progress.is_waiting:
                return WAITING
            if (final := self._progress.final_answer) is not None:
                self._progress.say(final)
                return final
            if self._progress.is_overtaken:
                return GIVING_WAY
            if answer := self._progress.said.strip():
                return answer
            if not (may_nudge and self._progress.runs):
                raise Refusal("The model sent an empty reply. Try again.")
            prompt = NO_TEXT
            may_nudge = False

    async def _invoke(self, prompt: Prompt) -> None:
        self._charged = Usage()
        calls_left = self._settings.turn_model_calls - self._spent.model_calls
        if calls_left <= 0:
            raise self._too_many_calls()
        try:
            async for event in self._agent.stream_async(prompt, limits={"turns": calls_left}):
                if text := event.get("data"):
                    self._has_spoken = True
                    self._progress.say(text)
                elif "current_tool_use" in event and not self._is_calling:
                    self._is_calling = True
                    toolbox.expect(self._scope, event["current_tool_use"]["name"])
                elif "result" in event:
                    result: AgentResult = event["result"]
        except Exception as error:
            cause = failures.unwrapped(error)
            raise cause from cause.__cause__
        if result.stop_reason == "limit_turns":
            raise self._too_many_calls()
        if result.stop_reason in FILTERED:
            log.warning("the provider's safety filter stopped a reply", reason=result.stop_reason)
            raise failures.SafetyStop

    def _recover(self, error: Exception, fallbacks: failures.Fallbacks) -> Prompt:
        """Returns what to send next, or raises the error if nothing can cure it."""
        if isinstance(error, MaxTokensReachedException):
            if self._is_calling:
                self._failed_step("The model's call was cut off at its output limit")
                return CUT_CALL
            self._progress.settle_text()
            return CUT_TEXT
        if isinstance(error, BrokenReply) and self._broken_replies < BROKEN_REPLIES:
            self._agent.messages.append({"role": "assistant", "content": [{"text": "[A reply that was not used.]"}]})
            return f"<host>\n{error}\n</host>"
        if isinstance(error, Refusal | BrokenReply):
            raise error
        if self._before_fallback is None:
            self._before_fallback = copy.deepcopy(self._agent.messages)
        form = fallbacks.apply(error)
        if form is None:
            raise error
        self._log(f"sending the conversation again, {form}", error)
        self._retries.is_paused = failures.is_crash(error)
        return None  # The history already ends with the request.

    def _without_unreadable(self, opening: list[ContentBlock]) -> list[ContentBlock]:
        """Replaces the files of a kind that the model is known not to take, and tells the person."""
        blocks: list[ContentBlock] = []
        for block in opening:
            if history.is_media(block) and not self._mind.can_read(block):
                self._progress.notices.append(media.not_shown(media.path_of(block), media.UNSUPPORTED))
                block = {"text": history.NO_LONGER_SHOWN}
            blocks.append(block)
        return blocks

    async def _save(self, request: Request) -> None:
        messages = history.repaired(
            history.without(self._before_fallback or self._agent.messages, self._progress.unstored)
        )
        if not messages:
            return
        if messages[-1]["role"] == "user":
            messages.append({"role": "assistant", "content": [{"text": history.UNANSWERED}]})
        await self._services.sessions.save_history(
            self._caller.session, history.dump(messages, self._seal), request.seen
        )

    async def _drop(self, request: Request) -> None:
        """Leaves this turn out of the history, but tells the next one what has already run."""
        sessions = self._services.sessions
        if request.seen_if_rejected:
            await sessions.save_seen(self._caller.session, request.seen_if_rejected)
        if ran := ", ".join(run.tool.label for run in self._progress.runs):
            await sessions.add_note(self._caller.session, DROPPED.format(clip(ran, 500)))

    def _log(self, event: str, error: Exception) -> None:
        if status_of(error) is None and failures.as_refusal(error, self._settings) is error:
            # It is not the provider's, so its text could hold anything.
            log.warning(event, reason=type(error).__name__)
        else:
            log.warning(event, reason=reason_for(error, self._before_fallback or self._agent.messages))

    def _failed_step(self, title: str) -> None:
        with self._progress.step("run", title) as ending:
            ending.ok = False

    def _too_many_calls(self) -> OutOfBudget:
        return OutOfBudget(f"I stopped at the limit of {self._settings.turn_model_calls} model calls for one turn.")

    async def _before_model_call(self, event: BeforeModelCallEvent) -> None:
        self._is_calling = False
        self._has_spoken = False
        history.keep_newest_media(self._agent.messages)
        self._drop_stale_thinking()
        if self._spent.tokens >= self._settings.turn_tokens:
            raise OutOfBudget(f"I stopped at the limit of {self._settings.turn_tokens:,} tokens for one turn.")
        if self._spent.model_calls:
            # The turn has checked before the first call.
            await self._services.budgets.check(self._caller)

    def _seal_request(self, event: BeforeModelCallEvent) -> None:
        self._drop_stale_thinking()
        self._seal = history.Seal.of(self._mind.setting, self._agent.messages)

    def _drop_stale_thinking(self) -> None:
        """One check serves for every kind of edit: a summary, a hidden file, a repair or a new release's prompt."""
        messages = self._agent.messages
        if history.has_thinking(messages) and not self._seal.holds(self._mind.setting, messages):
            history.drop_thinking(messages)

    async def _after_model_call(self, event: AfterModelCallEvent) -> None:
        error = event.exception
        is_broken = isinstance(error, BrokenReply)
        if event.stop_response:
            cut_deep_inputs(event.stop_response.message)
            history.join_text(event.stop_response.message)
        if error is None:
            self._before_fallback = None
            self._retries.is_paused = False
            self._broken_replies = 0
        elif is_broken or (self._has_spoken and not self._retries.is_retryable(error)):
            self._broken_replies += 1
            self._log("the model's reply was broken", error)
            # The step takes back what the reply has said so far.
            with self._progress.step("wait", "The model's reply was broken, and was not used"):
                pass
        elif isinstance(error, ContextWindowOverflowException):
            self._log("the conversation is too long for the model", error)
        if event.invocation_context and (error is None or is_broken):
            await self._meter(event.invocation_context)

    async def _before_tool(self, event: BeforeToolCallEvent) -> None:
        if event.selected_tool is None:
            self._failed_step(f"Could not run {event.tool_use['name']}")
            event.cancel_tool = NOT_A_TOOL.format(event.tool_use["name"])
        elif await self._scope.is_overtaken():
            event.cancel_tool = "Not run: the person has written again. Read that message first."

    async def _call_tool(self, tool_use: ToolUse, agent: Agent, **_: Any) -> ToolResult:
        calls = history.calls_in(agent.messages[-1])
        self._scope.is_only_call = len(calls) == 1
        report = await toolbox.call(self._scope, tool_use["name"], tool_use["input"])
        self._reports[tool_use["toolUseId"]] = report
        if tool_use["toolUseId"] == calls[-1]:
            self._progress.final_answer = _answer_of([self._reports.pop(call, None) for call in calls])
        return {
            "toolUseId": tool_use["toolUseId"],
            "status": "success" if report.ok else "error",
            "content": [{"text": report.text}, *await media.picture_blocks(report.files, self._scope.folder)],
        }

    async def _after_tools(self, event: AfterToolsEvent) -> None:
        if self._progress.said:
            # Only a step marks the text before a call as a remark, and not part of the answer.
            self._failed_step("The model's call was refused")
        if self._progress.is_waiting:
            event.end_turn = WAITING
        elif (final := self._progress.final_answer) is not None:
            # The tool's result already holds it, so the history does not need all of it twice.
            event.end_turn = head_and_tail(final.strip(), FINAL_ANSWER_CHARS) or "[The files were the answer.]"
        elif await self._scope.is_overtaken():
            event.end_turn = f"{GIVING_WAY} Then I will finish your earlier request, unless you have changed it."

    async def _meter(self, context: InvocationContext) -> None:
        """Charges for one more call. The invocation's totals also count the calls that summarise."""
        total = self._mind.usage_of(context.usage_by_model)
        dollars = total.dollars and total.dollars - (self._charged.dollars or 0)
        added = Usage(1, total.tokens - self._charged.tokens, dollars)
        self._charged = total
        self._spent += added
        self._progress.usage += added
        await self._services.budgets.spend(self._caller, added)
