"""Who asks, where, and who may see what."""

from dataclasses import dataclass, field
from typing import Protocol

# An audience says who may see something: the whole workspace, one private channel, or one person's DMs.
EVERYONE = "workspace"
# What the host provides: built-ins, standard tools and MCP tools. A workspace's own tool of the same name wins.
PROVIDED = "provided"
LOCAL_WORKSPACE = "local"
# The channel of a session that belongs to App Home.
HOME = "home"
# The id of a workspace, channel or person. Ids become parts of paths.
ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
AUDIENCE_PATTERN = rf"{EVERYONE}|(user|channel):{ID_PATTERN}"


def channel_audience(channel: str) -> str:
    return f"channel:{channel}"


def dm_audience(user: str) -> str:
    return f"user:{user}"


def is_person(place: str) -> bool:
    """A place is a channel's id, or a person's id for their DM."""
    return place.startswith(("U", "W"))


@dataclass(frozen=True)
class Person:
    id: str
    name: str = ""
    timezone: str = "UTC"
    is_admin: bool = False
    is_auditor: bool = False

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
class Destination:
    """A place in which something is to be posted."""

    id: str
    # As a sentence names it to those who read the request.
    name: str
    has_outsiders: bool = False


@dataclass(frozen=True)
class Readers:
    """The places that get an answer."""

    places: tuple[str, ...]
    # People from another organisation read one of them.
    has_outsiders: bool = False

    def is_only(self, user: str) -> bool:
        return self.places == (user,)


class Lookup(Protocol):
    """Asks a caller's transport about what may have changed since the turn began."""

    async def refreshed(self, caller: "Caller") -> "Caller": ...

    async def is_active(self, user: str) -> bool: ...

    async def may_read(self, caller: "Caller", audience: str, place: str) -> bool: ...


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
    # People from another organisation read this channel.
    has_outsiders: bool = False
    # The other channel in which the answer will be posted, for a schedule with `to`. Its readers count too.
    posts_to: str = ""
    lookup: Lookup | None = field(default=None, compare=False, repr=False)

    async def refreshed(self) -> "Caller":
        """Gives this caller with the audience as it is now, which is never wider. It may use the network."""
        return await self.lookup.refreshed(self) if self.lookup else self

    async def is_active(self, user: str) -> bool:
        """Says whether a person's account in this workspace still works. It may use the network."""
        return await self.lookup.is_active(user) if self.lookup else True

    async def may_read(self, audience: str, place: str = "") -> bool:
        """Says whether everyone who reads `place`, or else this answer, may see what belongs to an audience.

        `EVERYONE` is closed to guests and outsiders. It may use the network, and in doubt it says no.
        """
        if self.lookup:
            return await self.lookup.may_read(self, audience, place)
        if audience == EVERYONE:
            return not self.has_outsiders
        places = (place,) if place else self.readers.places
        return all(audience in (channel_audience(each), dm_audience(each)) for each in places)

    @property
    def place(self) -> str:
        """Where the person reads the answer. A surface that only they see counts as their DM."""
        return self.person.id if dm_audience(self.person.id) in self.audiences else self.session.channel

    @property
    def readers(self) -> Readers:
        return Readers(tuple(dict.fromkeys([self.place, self.posts_to or self.place])), self.has_outsiders)

    @property
    def workspace(self) -> str:
        return self.session.workspace

    @property
    def audiences(self) -> tuple[str, ...]:
        """What this caller sees, in order of precedence: private before the workspace."""
        private = dict.fromkeys(audience for audience in (self.audience, *self.also_sees) if audience != EVERYONE)
        return (*private, EVERYONE)

    @property
    def tool_audiences(self) -> tuple[str, ...]:
        """Whose tools this caller may run, in order of precedence."""
        return (*self.audiences, PROVIDED)


@dataclass(frozen=True)
class WebAddress:
    """Where a workspace is on the web. Slack's general address leads there too."""

    url: str = "https://slack.com"

    def link(self, channel: str, ts: str, thread: str | None) -> str:
        link = f"{self.url}/archives/{channel}/p{ts.replace('.', '')}"
        if thread and thread != ts:
            return f"{link}?thread_ts={thread}&cid={channel}"
        return link
