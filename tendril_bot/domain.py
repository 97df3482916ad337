"""The frozen types that every layer shares."""

from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]

# An audience says who may see something: the whole workspace, one private channel, or one person's DMs.
EVERYONE = "workspace"
LOCAL_WORKSPACE = "local"
# The id of a workspace, channel or person. Ids become parts of paths.
ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
AUDIENCE_PATTERN = rf"{EVERYONE}|(user|channel):{ID_PATTERN}"
SECRET_NAME_PATTERN = r"[A-Z][A-Z0-9_]{0,63}"


def channel_audience(channel: str) -> str:
    return f"channel:{channel}"


def dm_audience(user: str) -> str:
    return f"user:{user}"


class Refusal(Exception):
    """An expected error. Its text is plain words with the remedy, fit to show to a person or the model."""


@dataclass(frozen=True)
class Person:
    id: str
    name: str = ""
    timezone: str = "UTC"
    is_admin: bool = False

    def manages(self, owner: str) -> bool:
        """The one ownership rule, for tools, secrets, schedules and turns alike."""
        return self.is_admin or self.id == owner


OPERATOR = Person("operator", "the operator", is_admin=True)


@dataclass(frozen=True)
class Session:
    """One conversation: a Slack thread, a terminal chat or an editor session."""

    workspace: str
    channel: str
    thread: str

    @property
    def id(self) -> str:
        return f"{self.workspace}/{self.channel}/{self.thread}"


@dataclass(frozen=True)
class Caller:
    """Who is asking, and where. The transport sets it; the model never can."""

    session: Session
    person: Person
    audience: str = EVERYONE
    # Further audiences that a private surface (a slash command, App Home) may show to this person.
    also_sees: tuple[str, ...] = ()
    # The command line reaches every audience of its workspace.
    sees_all: bool = False

    @property
    def workspace(self) -> str:
        return self.session.workspace

    @property
    def audiences(self) -> tuple[str, ...]:
        """What this caller sees, in order of precedence: private before the workspace."""
        private = dict.fromkeys(each for each in (self.audience, *self.also_sees) if each != EVERYONE)
        return (*private, EVERYONE)


@dataclass(frozen=True)
class Definition:
    name: str
    capability: str
    triggers: tuple[str, ...] = ()
    suppression: tuple[str, ...] = ()
    parameters: Json | None = None
    # None is any host that the operator allows; an empty tuple is no network.
    hosts: tuple[str, ...] | None = None
    secrets: tuple[str, ...] = ()
    writes: bool = False

    def as_json(self) -> Json:
        """The form that the model and index.json use, without the optional fields that are unset."""
        required = {"name": self.name, "capability": self.capability}
        situations = {"triggers": list(self.triggers), "suppression": list(self.suppression)}
        optional = {
            "parameters": self.parameters,
            "hosts": None if self.hosts is None else list(self.hosts),
            "secrets": list(self.secrets) or None,
            "writes": self.writes or None,
        }
        return required | situations | {key: value for key, value in optional.items() if value is not None}


# draft: has not run successfully. proposed: works, and waits for the tool's owner. released: is, or once was, current.
VersionStatus = Literal["draft", "proposed", "declined", "released"]


@dataclass(frozen=True)
class Tool:
    """One immutable version of a tool, with its standing when it was read."""

    id: int
    version_id: int
    version: int
    workspace: str
    audience: str
    owner: str
    author: str
    created_at: float
    definition: Definition
    sha256: str
    status: VersionStatus
    is_current: bool
    disabled: bool = False
    # The sandbox's record of resolved package versions; None until they are first resolved.
    packages: str | None = None

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def label(self) -> str:
        return f"{self.name} v{self.version}"

    def require_enabled(self, to: str) -> None:
        if self.disabled:
            raise Refusal(f"An admin has disabled {self.name}, so it cannot {to}.")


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


@dataclass(frozen=True)
class Message:
    """One unit of work. With `call`, the tool runs first; with `asks_model`, the model then gets a turn."""

    session: Session
    # Unique within the workspace: a second message with the same key is a duplicate.
    key: str
    user: str
    text: str = ""
    call: Call | None = None
    asks_model: bool = True
    schedule_id: int | None = None
    # What the transport needs in order to read the message and to answer it.
    origin: Json = field(default_factory=dict)
    # Its row in the inbox; 0 until it is stored.
    id: int = 0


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
    # What to search the registry with, where `text` alone does not say what is wanted.
    topic: str = ""


ApprovalKind = Literal["secret", "write", "change"]


@dataclass(frozen=True)
class Approval:
    """A decision that waits for a person: let a version use a secret, run with these arguments, or become current."""

    id: int
    kind: ApprovalKind
    session: Session
    requester: str
    # Who decides. For "secret" and "change" an admin may too.
    decider: str
    version_id: int
    # As the card shows them: each name with the hosts that it may go to.
    secrets: tuple[str, ...]
    # What to run once it is approved; None for "change".
    then: Message | None
    expires_at: float


@dataclass(frozen=True)
class Run:
    """What one run of a tool did."""

    id: int
    tool: Tool
    args: Json
    ok: bool
    output: str
    error: str
    seconds: float
    hosts: tuple[str, ...]
    # Paths inside the session's folder, under out/.
    files: tuple[str, ...]
    # Set when this run proved a change to someone else's tool.
    proposal: Approval | None = None


@dataclass(frozen=True)
class Usage:
    model_calls: int = 0
    # Every token sent and received, cached ones included.
    tokens: int = 0
    dollars: float | None = None


@dataclass(frozen=True)
class Think:
    """A piece of the model's text. Text that an `Act` follows was a remark; the rest is the answer, as it forms."""

    text: str
    # The answer's start, said again after a retry for transports that take remarks down.
    is_repeat: bool = False


StepKind = Literal["search", "read", "build", "run", "wait"]


@dataclass(frozen=True)
class Act:
    """A step begins."""

    step: str
    kind: StepKind
    title: str
    detail: str = ""


@dataclass(frozen=True)
class Observe:
    """The step with this id ends."""

    step: str
    ok: bool
    title: str
    detail: str = ""
    seconds: float = 0.0


Outcome = Literal["answered", "failed", "stopped", "out_of_budget", "waiting"]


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
    # False if the turn ended before the model was given the message.
    reached_model: bool = False


Event = Think | Act | Observe | Done
