"""What is asked for and where it came from, as it is stored and as the agent reads it.

Since it is stored, a `kind` never changes and a new field needs a default.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

from tendril_bot.domain.people import Caller, Session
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
    # The transport's record of each reply that has files.
    with_files: tuple[Json, ...] = ()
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


@dataclass(frozen=True)
class Call:
    """A request to run one version of a tool with no model in between."""

    name: str
    args: Json
    version_id: int
    # The approval that this very run was confirmed by.
    approval_id: int | None = None
    # What the model is told of an approved run that has happened, so that Retry does not repeat it.
    report: str | None = None
    # The versions that its code calls, by name. A name that is not here means the current version.
    pins: dict[str, int] = field(default_factory=dict)
    # Its writes are only listed.
    is_dry: bool = False


@dataclass(frozen=True)
class Ask:
    """Give the model a turn."""

    text: str
    kind: Literal["ask"] = "ask"


@dataclass(frozen=True)
class Invoke:
    """Run a tool, with no model."""

    call: Call
    kind: Literal["invoke"] = "invoke"


@dataclass(frozen=True)
class Resume:
    """Run a tool that was approved, then let the model carry on with the request that led to it."""

    text: str
    call: Call
    kind: Literal["resume"] = "resume"


@dataclass(frozen=True)
class Operate:
    """Carry out a command or a click that changes something. Its transport knows the handler by name."""

    handler: str
    body: Json
    kind: Literal["operate"] = "operate"


Work = Ask | Invoke | Resume | Operate

# A person's commands and clicks form one session in this channel, so they are carried out in order.
CONTROLS = "controls"


@dataclass(frozen=True)
class Posting:
    """How a message's answer is posted, where that is not simply in its session's thread."""

    # Another thread of the session's channel.
    thread: str | None = None
    # A slash command is answered privately, through this.
    response_url: str | None = None
    # The asker's own workspace, which a streamed answer must name.
    user_team: str | None = None
    # It also shows in the channel.
    broadcast: bool = False
    # The channel or the person that gets it in place of the thread, and how a sentence names them.
    to: str = ""
    to_name: str = ""
    # Whom it may ping, besides the asker.
    mention: tuple[str, ...] = ()
    # Its schedule ends after the first post.
    once: bool = False


@dataclass(frozen=True)
class Message:
    """One piece of work, with who asked for it and where."""

    session: Session
    # Unique within the workspace: a second message with the same key is a duplicate.
    key: str
    user: str
    work: Work
    source: Source = field(default_factory=FromPerson)
    posting: Posting = Posting()
    # The key of the message that began this work. Retry, Approve, a restart and a replay keep it.
    root: str = ""
    # The run that waits for approval was called as final, so its output is the answer.
    is_final: bool = False
    # Its row in the inbox; 0 until it is stored.
    id: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", self.root or self.key)

    @classmethod
    def invoke(cls, caller: Caller, call: Call, *, key: str, is_typed: bool = False) -> "Message":
        return cls(caller.session, key, caller.person.id, Invoke(call), FromPerson() if is_typed else FromButton())

    @property
    def first_source(self) -> FirstSource:
        source = self.source
        return source.first if isinstance(source, FromApproval | FromRetry | FromReplay) else source

    @property
    def schedule_id(self) -> int | None:
        first = self.first_source
        return first.schedule_id if isinstance(first, Firing | FromRepair | FromReplies) else None

    @property
    def spoken(self) -> Json:
        """The transport's record of the person's message that began this work. Empty if none did."""
        first = self.first_source
        return first.event if isinstance(first, FromPerson) else {}

    @property
    def text(self) -> str:
        return self.work.text if isinstance(self.work, Ask | Resume) else ""

    @property
    def call(self) -> Call | None:
        return self.work.call if isinstance(self.work, Invoke | Resume) else None

    @property
    def asks_model(self) -> bool:
        return isinstance(self.work, Ask | Resume)

    def running(self, call: Call) -> "Message":
        """Gives the message that runs `call`, and then does whatever is left of this one."""
        return replace(self, work=Resume(self.text, call) if self.asks_model else Invoke(call))

    def again(self, key: str, source: FromApproval | FromRetry | FromReplay) -> "Message":
        """Gives a new message that carries on with the same work."""
        return replace(self, key=key, source=source, id=0)


@dataclass(frozen=True)
class Seen:
    """Which of a thread's messages a history holds, by the transport's ids. It is stored with that history."""

    # Every message up to this one.
    until: str | None = None
    # Later ones that were given to the model while those before them could not be.
    also: frozenset[str] = frozenset()
    # Who wrote them.
    people: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Attachment:
    """A file that a person shared, by its path inside the session's folder."""

    path: str
    size: int


@dataclass(frozen=True)
class Request:
    """A message as the agent gets it, once the transport has read it."""

    caller: Caller
    text: str
    # What others said before it, already worded for the model.
    context: str = ""
    attachments: tuple[Attachment, ...] = ()
    # `context` has a file's content, or an answer whose origins may be unknown.
    has_material: bool = False
    # What to search the registry with, where `text` alone does not say what is wanted.
    topic: str = ""
    # What the model will have seen once it has this request.
    seen: Seen | None = None
    # What counts as seen if the provider rejects it: the message itself, lest it spoil the next turn too.
    seen_if_rejected: Seen | None = None
    # Where the conversation is and who can read it, already worded for the model.
    surroundings: str = ""
    # The link to its thread.
    permalink: str = ""
