"""What a run knows besides its tool and arguments, and the methods that every kind of capability has."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol

from tendril_bot.consent.flow import Flow
from tendril_bot.domain import Caller, Json, Message, Refusal, Run, Tool
from tendril_bot.domain.events import Footnote
from tendril_bot.gateway.job import Tools
from tendril_bot.gateway.outgoing import Watch
from tendril_bot.sandbox import Folder, Result, State
from tendril_bot.store.secrets import Secret


class CheckSkipped(Refusal):
    """A check could not be made, which says nothing for or against the version."""


@dataclass(frozen=True)
class AskPeople:
    """Whatever needs consent is put to a person. `cause` is the message to carry on with once they approve."""

    cause: Message
    # The ledger's entries that this turn has made or met again. Share it among the runs of one turn.
    accounted: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class OperatorConsents:
    """The operator typed this very command on the host, so nobody is asked."""


Consent = AskPeople | OperatorConsents


async def _do_nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class RunContext:
    caller: Caller
    consent: Consent
    # The run whose code called this one.
    parent: "RunContext | None" = None
    # A check tries a new version out. It only reads, in a scratch folder, and raises `CheckSkipped` if it cannot.
    is_check: bool = False
    # A dry run sends its reads, lists its writes, and keeps no state.
    is_dry: bool = False
    # Those of a check's arguments, which come from another thread.
    origins: frozenset[str] = frozenset()
    # Called as each run that this one's code started comes to its end, at any depth.
    on_child: Callable[[Run], None] | None = None
    # Tells the person something beside the answer, whatever the model or the calling code makes of the output.
    notify: Callable[[str], None] = lambda notice: None
    footnote: Callable[[Footnote], None] = lambda footnote: None
    # Takes passages that the model may read in this turn, and that must not be stored. None if that cannot be promised.
    never_store: Callable[[Sequence[str]], None] | None = None
    # Shows in the run's step how far it has come.
    progress: Callable[[str], None] = lambda text: None
    # Entered for the length of a long job, which does not count against its turn's time.
    off_the_clock: Callable[[], AbstractContextManager[None]] = nullcontext

    # The runner fills in the rest before an executor sees the context.
    secrets: tuple[Secret, ...] = ()
    state: State | None = None
    folder: Folder | None = None
    tools: Tools | None = None
    # The time limit of this run and of all that it calls, if it is not the operator's.
    timeout: int | None = None
    watch: Watch | None = None
    thread_flow: Flow | None = None
    # Await it with the host and port before every connection. It raises `Refusal` if that needs a release.
    guard: Callable[[str, int], Awaitable[None]] = _do_nothing
    # Await it with a schedule's id to let its firings do what was confirmed for `Needs.later`.
    keep_consent: Callable[[int], Awaitable[None]] = _do_nothing
    # The executor notes each host here, in order, so that a stopped run can still be accounted for.
    contacted: dict[str, None] = field(default_factory=dict)
    # Where an executor that is no script has really sent its call. If that then fails, a write is possibly done.
    written_to: dict[str, None] = field(default_factory=dict)

    @property
    def cause(self) -> Message | None:
        """The message that led to this run, unless the operator's command did."""
        if isinstance(self.consent, AskPeople):
            return self.consent.cause
        return None

    @property
    def flow(self) -> Flow:
        """The origins of the thread, for a built-in that reads or stores something that has its own."""
        assert self.thread_flow is not None
        return self.thread_flow

    async def save_file(self, name: str, data: bytes) -> str:
        """Stores a new file in the run's folder, under a name close to `name`, and returns its path there."""
        assert self.folder is not None
        return await asyncio.to_thread(self.folder.write, name, data)


class Executor(Protocol):
    """Runs the versions of one kind."""

    async def prepare(self, tool: Tool) -> Tool:
        """Refuses a version that cannot run, before anybody is asked about it. Gives it back, ready to run."""

    async def run(self, tool: Tool, args: Json, context: RunContext) -> Result: ...
