"""What a turn emits: its steps, its text and its one end."""

from dataclasses import dataclass, field
from typing import Literal

from tendril_bot.domain.errors import Outage
from tendril_bot.domain.runs import Approval, Run


@dataclass(frozen=True)
class Usage:
    model_calls: int = 0
    # Every token sent and received, cached ones included.
    tokens: int = 0
    dollars: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        priced = [dollars for dollars in (self.dollars, other.dollars) if dollars is not None]
        return Usage(self.model_calls + other.model_calls, self.tokens + other.tokens, sum(priced) if priced else None)


@dataclass(frozen=True)
class Cited:
    """A page that a search gave. The answer must link to some of these."""

    url: str


@dataclass(frozen=True)
class Forgotten:
    """A fact that was deleted or corrected. The answer offers Undo."""

    fact_id: int


# What a run adds to its turn's answer, whatever the model or the calling code makes of its output.
Footnote = Usage | Cited | Forgotten | Outage


@dataclass(frozen=True)
class Think:
    """A piece of the model's text. Text that an `Act` follows was a remark; the rest is the answer, as it forms."""

    text: str
    # The answer's start, said again after a retry for transports that take remarks down.
    is_repeat: bool = False


StepKind = Literal["search", "read", "build", "run", "wait"]


@dataclass(frozen=True)
class Act:
    """A step begins. A further one for the same step says in its title how far it has come."""

    step: str
    kind: StepKind
    title: str
    detail: str = ""
    # The step whose code called this one.
    parent: str | None = None
    # The tool that the title names, as it is written there.
    subject: str = ""


@dataclass(frozen=True)
class Observe:
    """The step with this id ends."""

    step: str
    ok: bool
    title: str
    detail: str = ""
    seconds: float = 0.0
    subject: str = ""


Outcome = Literal["answered", "failed", "stopped", "out_of_budget", "waiting"]
SILENT = "[silent]"


@dataclass(frozen=True)
class Done:
    """The one end of a turn. `text` is Markdown: the answer, or why there is none."""

    outcome: Outcome
    text: str
    runs: tuple[Run, ...] = ()
    usage: Usage = Usage()
    seconds: float = 0.0
    approvals: tuple[Approval, ...] = ()
    # Secrets that a tool needs and nobody has set, each with the hosts that the tool declares.
    missing_secrets: dict[str, tuple[str, ...]] = field(default_factory=dict)
    can_retry: bool = False
    # It failed through a restart, or an outage of the model, Slack or the database.
    is_outage: bool = False
    # False if the turn ended before the model was given the message.
    reached_model: bool = False
    # What the person must be told beside the answer, such as a picture that the model was not shown.
    notices: tuple[str, ...] = ()
    forgotten: tuple[int, ...] = ()
    # The names of those whose instructions for this place the model was given.
    instructed_by: tuple[str, ...] = ()
    # Passages that `text` may quote, and that must not be stored.
    unstored: tuple[str, ...] = ()

    @property
    def files(self) -> list[str]:
        """The paths that its runs delivered, each once."""
        return list(dict.fromkeys(path for run in self.runs for path in run.files))

    @property
    def is_silent(self) -> bool:
        """Whether a schedule's firing that ends this way has nothing to post."""
        if self.outcome != "answered":
            return False
        if not self.text.strip():
            return not self.files and not self.notices
        # Models like to dress the word up.
        return self.text.strip("`*_\"'. \t\r\n").lower() == SILENT


Event = Think | Act | Observe | Done
