"""A run of a tool, and the approval that it may wait for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tendril_bot.domain.messages import Message
from tendril_bot.domain.people import Person, Session
from tendril_bot.domain.tools import Json, Tool
from tendril_bot.domain.writes import Write

# The weightiest thing that a card asks for.
ApprovalKind = Literal["secret", "write", "change", "host"]

# grant: a version may use a secret. write: a run may change something. exact: a built-in may do exactly this.
# second: someone other than the asker agrees to a write. channel: a channel may see what one's own secret gives.
# host: a version may send private data to a destination, which is a release.
NeedKind = Literal["grant", "write", "exact", "second", "channel", "host"]


@dataclass(frozen=True)
class Need:
    """One thing that a person must agree to before a run."""

    kind: NeedKind
    # As the card shows it: a secret, a destination, or a sentence.
    subject: str
    deciders: tuple[str, ...]
    version_id: int = 0
    secret_id: int = 0
    # For a confirmation that holds for one run: what was confirmed, including the versions that it calls.
    key: str = ""
    # The channel that would see what the secret gives, or in which the built-in would act.
    channel: str = ""
    # What a release is for.
    origins: tuple[str, ...] = ()

    def may_be_met_by(self, person: Person, approval: "Approval | None" = None) -> bool:
        """A write is done in the asker's name, so not even an admin confirms it for them."""
        if person.id in self.deciders:
            return True
        if self.kind == "second" and approval is not None and approval.is_with_admins:
            return person.is_admin and person.id != approval.requester
        return self.kind == "grant" and person.is_admin


@dataclass(frozen=True)
class Approval:
    """A decision that waits for a person: let a run go ahead, or let a version become current."""

    id: int
    kind: ApprovalKind
    session: Session
    requester: str
    # Who is asked first. `needs` says who else may decide.
    decider: str
    version_id: int
    # What to run once it is approved; None for "change".
    then: Message | None
    expires_at: float
    # Whoever may meet the first need decides the card, and meets every other need that they may.
    needs: tuple[Need, ...] = ()
    # The keys of the confirmations that this run has got so far.
    given: tuple[str, ...] = ()
    # The other versions that it will run.
    family: tuple[int, ...] = ()
    # The writes that its code has come to, and the confirmations that they need, on this card and the next.
    writes: tuple[Write, ...] = ()
    batch_needs: tuple[Need, ...] = ()
    # The writes of this run that earlier cards have shown.
    agreed: tuple[Write, ...] = ()
    # The ledger's entries from before this run, which it does not repeat by making the same write.
    settled: tuple[int, ...] = ()
    # The changes that its earlier tries have made, in words.
    done: str = ""
    # Where its code is seen to write, and the addresses, names and ids that the card shows.
    addresses: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    # Who last confirmed this run, and on which card. Granting it a secret or a host is no confirmation.
    confirmed_by: str = ""
    confirmed_on: int = 0
    # What the schedule that it sets up would do, and when.
    schedule: str = ""
    # What Always allow would be bound to, or None if it is not offered.
    always: str | None = None
    # A confirmation holds for every later firing of a schedule.
    is_standing: bool = False
    # An earlier try may have had effect.
    is_repeat: bool = False
    # All of its deciders are deactivated.
    is_with_admins: bool = False
    # The cards that this one has just taken the place of. It is not stored.
    replaces: tuple["Approval", ...] = ()

    @property
    def deciders(self) -> tuple[str, ...]:
        """The people to whom the card is put."""
        return self.needs[0].deciders if self.needs else (self.decider,)

    def may_be_decided_by(self, person: Person) -> bool:
        return self.needs[0].may_be_met_by(person, self) if self.needs else person.manages(self.decider)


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
    # The runs that its code started, in the order in which they ended. Their output is cut short.
    children: tuple["Run", ...] = ()
    # It failed after a write was sent, so the write may have had effect. `error` says so.
    is_possibly_done: bool = False
    # Its failure says nothing about its code.
    blameless: bool = False
    # What its thread held when it began, and so what its arguments may hold.
    origins: frozenset[str] = frozenset()
    # The writes that a dry run did not send. None for any other run.
    rehearsed: tuple[Write, ...] | None = None
    # What the model must know of its writes, beside its output.
    remarks: tuple[str, ...] = ()

    def walk(self) -> Iterator["Run"]:
        """Gives this run and all beneath it."""
        yield self
        for child in self.children:
            yield from child.walk()
