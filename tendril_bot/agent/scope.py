"""What the three tools share during a turn: its steps so far, what a call gives back, and what is learned from it."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from tendril_bot.consent.flow import Flow
from tendril_bot.domain import (
    LOCAL_WORKSPACE,
    OPERATOR,
    Act,
    Approval,
    Caller,
    Done,
    Event,
    Json,
    Message,
    Observe,
    Outcome,
    Refusal,
    Request,
    Run,
    StepKind,
    Think,
    Tool,
    Usage,
    faults,
)
from tendril_bot.domain.errors import Outage
from tendril_bot.domain.events import Cited, Footnote, Forgotten
from tendril_bot.domain.text import one_line
from tendril_bot.registry import UnknownTool
from tendril_bot.sandbox import Folder
from tendril_bot.secrets.errors import MissingSecrets
from tendril_bot.services import Services
from tendril_bot.store.tool_runs import Example

DETAIL_CHARS = 250
ATTEMPTS_LISTED = 6
# Anything shorter could be the model's own words.
PASSAGE_CHARS = 16


@dataclass
class Ending:
    """How a step ended, filled in by the code that does it."""

    title: str
    detail: str = ""
    ok: bool = True
    subject: str = ""


class Progress:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        # The model's text since the last step began: the answer, if no other step follows.
        self.said = ""
        # The part of it from calls that are complete, which a retry of the next call does not replace.
        self._settled = ""
        self.reached_model = False
        # The asker has written again, so the turn gives way to that message.
        self.is_overtaken = False
        self.runs: list[Run] = []
        self.approvals: list[Approval] = []
        self.missing_secrets: dict[str, tuple[str, ...]] = {}
        self.notices: list[str] = []
        self.sources: list[str] = []
        self.instructed_by: tuple[str, ...] = ()
        # A run met one, so its failure is not its own.
        self.met_outage = False
        self._forgotten: list[int] = []
        # Passages that this turn may read and must not store, such as the hits of Slack's own search.
        self.unstored: list[str] = []
        # Set by a run whose output is the answer, so that the model is not called again.
        self.final_answer: str | None = None
        self.usage = Usage()
        self._started = time.monotonic()
        self._steps: list[Observe] = []
        self._in_progress: Act | None = None
        self._paused_at: float | None = None
        self._paused_seconds = 0.0
        self._numbers = itertools.count(1)

    @property
    def is_waiting(self) -> bool:
        return any(approval.then for approval in self.approvals)

    @property
    def counted_seconds(self) -> float:
        """The turn's time so far, without that of its long jobs."""
        return (self._paused_at or time.monotonic()) - self._started - self._paused_seconds

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        self._paused_at = paused_at = time.monotonic()
        try:
            yield
        finally:
            self._paused_seconds += time.monotonic() - paused_at
            self._paused_at = None

    def update(self, text: str) -> None:
        """Shows how far the step in progress has come. It goes in the title, which people see without a click."""
        if act := self._in_progress:
            self._emit(replace(act, title=one_line(f"{act.title}: {text}", DETAIL_CHARS)))

    def say(self, text: str) -> None:
        self.said += text
        self._emit(Think(text))

    def settle_text(self) -> None:
        self._settled = self.said

    def never_store(self, passages: Sequence[str]) -> None:
        self.unstored += [passage for passage in passages if len(passage) >= PASSAGE_CHARS]

    def notify(self, notice: str) -> None:
        """Tells the person something beside the answer, once, whatever the model says."""
        if notice not in self.notices:
            self.notices.append(notice)

    def footnote(self, footnote: Footnote) -> None:
        match footnote:
            case Usage():
                self.usage += footnote
            case Cited(url):
                self.sources.append(url)
            case Forgotten(fact_id):
                self._forgotten.append(fact_id)
            case Outage():
                self.met_outage = True

    @contextmanager
    def step(self, kind: StepKind, title: str, detail: str = "", subject: str = "") -> Iterator[Ending]:
        """Shows a step while its block runs. It ends in an `Observe` however the block is left."""
        started = time.monotonic()
        step = self._begin(kind, title, detail, subject)
        self._in_progress = step
        settled = self._settled
        self.said = self._settled = ""
        ending = Ending(title, subject=subject)
        try:
            yield ending
        except BaseException as error:
            ending.ok = False
            ending.detail = _cause(error)
            raise
        finally:
            self._in_progress = None
            self._end(step, ending, time.monotonic() - started)
        if kind == "wait" and settled:
            self.said = self._settled = settled
            self._emit(Think(settled, is_repeat=True))

    def child_step(self, label: str, *, ok: bool, seconds: float) -> None:
        """Shows a run that is over already, and that the code of the step in progress called."""
        title = f"Called {label}"
        step = self._begin("run", title, "", label, parent=self._in_progress.step if self._in_progress else None)
        self._end(step, Ending(title, ok=ok, subject=label), seconds)

    def what_was_tried(self) -> str:
        if len(self._steps) < 2:
            return ""
        lines = dict.fromkeys(": ".join(filter(None, [f"- {step.title}", step.detail])) for step in self._steps)
        return "\n\nWhat I tried:\n" + "\n".join(list(lines)[-ATTEMPTS_LISTED:])

    def done(self, outcome: Outcome, text: str) -> Done:
        return Done(
            outcome=outcome,
            text=text,
            runs=tuple(self.runs),
            usage=self.usage,
            seconds=time.monotonic() - self._started,
            approvals=tuple(self.approvals),
            missing_secrets=self.missing_secrets,
            can_retry=outcome == "failed" or bool(self.missing_secrets),
            reached_model=self.reached_model,
            notices=tuple(self.notices),
            forgotten=tuple(self._forgotten),
            instructed_by=self.instructed_by,
            unstored=tuple(self.unstored),
        )

    def _begin(self, kind: StepKind, title: str, detail: str, subject: str, parent: str | None = None) -> Act:
        step = f"step{next(self._numbers)}"
        act = Act(step, kind, one_line(title, DETAIL_CHARS), one_line(detail, DETAIL_CHARS), parent, subject)
        self._emit(act)
        return act

    def _end(self, act: Act, ending: Ending, seconds: float) -> None:
        observed = Observe(
            step=act.step,
            ok=ending.ok,
            title=one_line(ending.title, DETAIL_CHARS),
            detail=one_line(ending.detail, DETAIL_CHARS),
            seconds=seconds,
            subject=ending.subject,
        )
        self._steps.append(observed)
        self._emit(observed)


def _cause(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, asyncio.CancelledError):
        return "Stopped"
    return "Failed"


@dataclass
class Scope:
    services: Services
    caller: Caller
    # The message to carry on with once a run is approved.
    cause: Message
    progress: Progress
    # The call in progress is the only one in the model's reply.
    is_only_call: bool = True
    # The best match of the latest search imports packages.
    expects_packages: bool = False
    # The outputs that this turn has saved, with their paths.
    kept_outputs: dict[str, str] = field(default_factory=dict)
    # The ledger's entries that this turn has made or met again.
    accounted: set[int] = field(default_factory=set)

    def flow(self) -> Flow:
        return self.services.flow(self.caller, self.cause)

    async def is_overtaken(self) -> bool:
        progress = self.progress
        progress.is_overtaken = progress.is_overtaken or await self.services.store.messages.has_unread(self.cause)
        return progress.is_overtaken

    @cached_property
    def folder(self) -> Folder:
        settings = self.services.settings
        return Folder(settings.session_dir(self.caller.session), settings)

    async def refresh_caller(self) -> Caller:
        """Looks the audience up again, for the rest of the turn. A channel may have turned private meanwhile."""
        self.caller = await self.caller.refreshed()
        return self.caller

    async def tool_named(self, name: str) -> Tool:
        """Returns the version that this thread sees of a stored tool, or else its one-off of that name."""
        return await self.services.registry.get_or_one_off(self.caller, name)


@dataclass(frozen=True)
class Report:
    """What the model is told."""

    text: str
    ok: bool = True
    # The files that a run made or shows the model, as paths in the thread's folder.
    files: tuple[str, ...] = ()
    # What to tell the person in the model's place, if the call was final and nothing needs explaining.
    answer: str | None = None


async def reported(work: Awaitable[Report]) -> Report:
    """Returns the work's report, or a report of the error that ended it."""
    try:
        return await work
    except UnknownTool as unknown:
        return Report(f"{unknown} If none fits, register one with registerCapability.", ok=False)
    except MissingSecrets as missing:
        return Report(f"{missing} The person is offered a way to add it under your answer. Tell them so.", ok=False)
    except Exception as error:
        return Report(faults.explain(error), ok=False)


def text_input(given: Json, name: str) -> str:
    """Returns one of a call's inputs that must be text. It is empty if it was left out."""
    value = given.get(name) or ""
    if not isinstance(value, str):
        raise Refusal(f"`{name}` must be a string.")
    return value


async def learn(scope: Scope, request: Request | None = None) -> None:
    """Call it once the turn has its answer. The runs were shown as steps, so their audience has seen them."""
    runs = [run for run in scope.progress.runs if run.ok and run.tool.kind != "built_in"]
    kept = [run for run in runs if not run.tool.is_one_off]
    # The terminal and an editor may use a Slack workspace's tools, but are not among its channels.
    is_aside = scope.caller.person.id == OPERATOR.id and scope.caller.workspace != LOCAL_WORKSPACE
    if not kept or is_aside or scope.cause.schedule_id is not None:
        return
    registry = scope.services.registry
    caller = await scope.refresh_caller()
    for run in kept:
        await registry.examples.remember(caller, run.tool, Example(run.args, run.origins))
    # Only a request in the person's own words, which one tool served, says what that tool is for.
    if request and request.text.strip() and not request.topic and len({run.tool.id for run in runs}) == 1:
        await registry.learn(caller, kept[-1].tool, request.text)
