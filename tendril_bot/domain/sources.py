"""Where a message came from. These are stored, so a `kind` never changes and a new field needs a default."""

from dataclasses import dataclass, field
from typing import Literal

from tendril_bot.domain.tools import Json


@dataclass(frozen=True)
class FromPerson:
    """A person typed these words, or these arguments in a command or a form."""

    # The transport's own record of what they wrote, if it has more to read than the text.
    event: Json = field(default_factory=dict)
    kind: Literal["person"] = "person"


@dataclass(frozen=True)
class FromButton:
    """A person asked for it, but did not write its arguments."""

    kind: Literal["button"] = "button"


@dataclass(frozen=True)
class FromClock:
    schedule_id: int
    due: float
    kind: Literal["clock"] = "clock"


@dataclass(frozen=True)
class FromTrigger:
    """A message or a reaction fired a schedule. Anyone in its channel may have written `event`."""

    schedule_id: int
    due: float
    event: Json
    # The person or bot that wrote the message.
    author: str
    kind: Literal["trigger"] = "trigger"


@dataclass(frozen=True)
class FromWebhook:
    """A signed request fired a schedule. Its `event` is data from outside."""

    schedule_id: int
    due: float
    event: Json
    kind: Literal["webhook"] = "webhook"


@dataclass(frozen=True)
class FromRepair:
    """A schedule's tool keeps failing, and the model may try to mend it. `error` may hold whatever the tool fetched."""

    schedule_id: int
    version_id: int
    args: Json
    error: str
    kind: Literal["repair"] = "repair"


@dataclass(frozen=True)
class FromReplies:
    """People were asked a question, and all have answered or their time is up. `replies` is their words."""

    # The schedule that asked, if one did.
    schedule_id: int | None = None
    replies: str = ""
    # The names of those who gave none.
    silent: tuple[str, ...] = ()
    kind: Literal["replies"] = "replies"


FromEvent = FromTrigger | FromWebhook
Firing = FromClock | FromEvent
# What begins a piece of work. The other sources carry it on.
FirstSource = FromPerson | FromButton | Firing | FromRepair | FromReplies


@dataclass(frozen=True)
class FromApproval:
    first: FirstSource
    approval_id: int
    kind: Literal["approval"] = "approval"


@dataclass(frozen=True)
class FromRetry:
    first: FirstSource
    # How often in a row it has started again by itself.
    restarts: int = 0
    kind: Literal["retry"] = "retry"


@dataclass(frozen=True)
class FromReplay:
    """A person fired a schedule, with `run` or `replay`."""

    first: Firing
    # Its schedule was paused already. A pause that comes later holds it back.
    despite_pause: bool = False
    kind: Literal["replay"] = "replay"


Source = FirstSource | FromApproval | FromRetry | FromReplay
