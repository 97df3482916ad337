"""A run that was asked for: its version, all that this may call, and what its arguments need."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tendril_bot.consent.origins import WORKSPACE, system
from tendril_bot.domain import PROVIDED, Caller, Json, Tool
from tendril_bot.store.secrets import Secret

# Begins a `Needs.place` that stands for one very action, which the schedule that had it confirmed may repeat.
ROUTINE = "routine:"


@dataclass(frozen=True)
class Later:
    """What the firings of a schedule will do. All that they need is confirmed when it is set up."""

    tool: Tool | None = None
    args: Json = field(default_factory=dict)
    pins: Mapping[str, int] = field(default_factory=dict)
    prompt: str = ""
    # What and when, for the card.
    summary: str = ""
    # The values of `Needs.place` that its firings may use without a confirmation.
    places: tuple[str, ...] = ()
    # People of another organisation read one of those places.
    has_outsiders: bool = False

    def caller(self, now: Caller) -> Caller:
        """Gives the caller that its firings will have, whose answers may go to other readers."""
        elsewhere = [place for place in self.places if place != now.session.channel]
        if not elsewhere:
            return now
        return replace(now, posts_to=elsewhere[0], has_outsiders=now.has_outsiders or self.has_outsiders)


@dataclass(frozen=True)
class Needs:
    """What a built-in needs for one set of arguments, beyond what its definition declares."""

    # By name. They arrive in `RunContext.secrets`.
    secrets: tuple[str, ...] = ()
    # The hosts that it will contact, so that a release can be asked for before it starts.
    hosts: tuple[str, ...] = ()
    # It changes something, so it is in the ledger, and never runs in a check or a dry run. This alone asks nobody.
    changes: bool = False
    # A sentence for the card on which the asker must confirm these exact arguments. There is no Always allow.
    confirm: str = ""
    # Where the confirmed action takes effect, such as a channel's id.
    place: str = ""
    later: Later | None = None


@dataclass(frozen=True)
class Member:
    """A version that is about to run, with every version that its code may call."""

    tool: Tool
    secrets: tuple[Secret, ...]
    # By the names in its `uses`.
    children: Mapping[str, "Member"]
    # It is a built-in that gives the workspace's own material.
    is_private: bool

    def walk(self) -> Iterator["Member"]:
        """Gives this member and all beneath it."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    @property
    def writes(self) -> bool:
        """Says whether it writes, or may call a tool that does."""
        return any(member.tool.definition.writes for member in self.walk())

    @property
    def hosts(self) -> list[str]:
        """Those that it declares, or else its secrets'. A host under a wildcard is asked about when it is contacted."""
        patterns = self.tool.definition.hosts or [host for secret in self.secrets for host in secret.hosts]
        return [host for host in patterns if "*" not in host]

    @property
    def origins(self) -> set[str]:
        """Those of its output, as far as they are known before it runs."""
        if self.tool.kind == "mcp":
            return {system(self.tool.definition.hosts or ())}
        if self.secrets:
            return {system(secret.hosts) for secret in self.secrets}
        return {WORKSPACE} if self.is_private else set()

    @property
    def identity(self) -> str:
        """What a confirmation is bound to. Tendril's own tools change with a release, which voids no consent."""
        if self.tool.audience == PROVIDED and self.tool.kind != "mcp":
            return self.tool.name
        return str(self.tool.version_id)

    @property
    def descendants(self) -> str:
        """The identities of all that it may call, as one text."""
        return ",".join(sorted({member.identity for member in self.walk() if member is not self}))

    def key(self, kind: str, secret_id: int = 0) -> str:
        """Names a confirmation, as it is stored with an approval or a schedule."""
        return f"{kind}:{secret_id}:{self.identity}:{self.descendants}"


@dataclass(frozen=True)
class RunPlan:
    family: Member
    args: Json
    needs: Needs = field(default_factory=Needs)
    # What the firings of the schedule that this run sets up will run.
    later: "RunPlan | None" = None
    # Reads are sent, and writes are only listed.
    is_dry: bool = False

    @property
    def members(self) -> list[Member]:
        return [*self.family.walk(), *(self.later.members if self.later else ())]

    @property
    def digest(self) -> str:
        """The same for every call of this tool with these arguments."""
        return hashlib.sha256(json.dumps([self.family.tool.id, self.args], sort_keys=True).encode()).hexdigest()

    @property
    def tools(self) -> list[Tool]:
        return [member.tool for member in self.members]
