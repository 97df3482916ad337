"""The ledger of writes: each is recorded before it is sent, and one that has finished is never sent again."""

import asyncio
import re
import uuid
from dataclasses import dataclass, replace
from functools import cache

from tendril_bot.consent import addresses
from tendril_bot.consent.permit import Permit
from tendril_bot.consent.plan import Member, Needs
from tendril_bot.domain import Answer, Refusal, Write
from tendril_bot.domain.messages import FromApproval, FromReplay, FromRetry
from tendril_bot.domain.text import count
from tendril_bot.store.store import Store
from tendril_bot.store.writes import Entry, Outcome

# A card has no more than its Details can show. The other writes wait for the next.
BATCH_CHARS = 40_000
# What code is told of a write that is held back, so that it goes on, and one card can show all of them.
PRETENCE = Answer(200, {"Content-Type": "application/json"}, b"{}")
OVERTAKEN = "The person has written again, so this was not sent. Read their message first."

_RANDOM = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


@dataclass
class Sending:
    """One write of a run. If it has an answer from the start, it is not to be sent."""

    write: Write
    answer: Answer | None = None
    id: int = 0
    audit_id: int = 0
    outcome: Outcome | None = None


class RunLedger:
    """The writes of one run and its children."""

    def __init__(self, store: Store, permit: Permit, accounted: set[int], *, is_rehearsal: bool) -> None:
        """`accounted` has the entries that this turn has made or met again. To repeat one of those is a new write."""
        self._store = store
        self._permit = permit
        self._caller = permit.flow.caller
        self._cause = permit.flow.cause
        self._accounted = accounted
        self._root = self._cause.root if self._cause else uuid.uuid4().hex
        plan = permit.plan
        self._call = plan.digest
        self._earlier: list[Entry] | None = None
        self._lock = asyncio.Lock()
        self.is_rehearsal = is_rehearsal
        # The approved writes that the code has not made yet.
        self._unused: list[Write] = []
        # What the code wanted to send, by the digest of the approved write that went in its place.
        self._displaced: dict[str, Write] = {}
        self._aim = cache(_aim)
        self._has_looked = False
        self.rehearsed: list[Write] = []
        self.replayed: list[int] = []
        self.sent: list[Sending] = []

    @property
    def holds_back(self) -> bool:
        """From then on, the code may be acting on a pretence."""
        return self.is_rehearsal or bool(self._permit.missing)

    async def open(self) -> None:
        """Comes before the start, so that its card can warn of an earlier try."""
        permit = self._permit
        self._unused = list(permit.agreed)
        permit.settled = set(self._accounted)
        if self._cause and isinstance(source := self._cause.source, FromApproval):
            before = await self._store.approvals.get(self._caller.workspace, source.approval_id)
            permit.settled.update(before.settled if before else ())
        if permit.plan.family.writes or (permit.approval and permit.approval.is_repeat):
            await self._look_for_doubts()

    async def begin(self, member: Member, write: Write, needs: Needs) -> Sending:
        """Decides on one write, and records it if it is to be sent. What is sent is the result's `write`."""
        async with self._lock:
            if self.is_rehearsal:
                self.rehearsed.append(write)
                return Sending(write, PRETENCE)
            write, is_approved = await self._as_approved(member, write, needs)
            if answer := await self._earlier_answer(write):
                return Sending(write, answer)
            self._require_no_doubtful_twin(write)
            if not is_approved:
                await self._hold_unless_covered(member, write, needs)
            if self.holds_back:
                return Sending(write, PRETENCE)
            if self._cause and await self._store.messages.has_unread(self._cause):
                self._permit.was_overruled = True
                raise Refusal(OVERTAKEN)
            entry = await self._entry(member, write)
            audit_id = 0
            # What only changes Tendril's own facts and schedules has entries of its own.
            if member.tool.kind != "built_in" or (needs.confirm and not needs.later) or needs.place:
                audit_id = await self._store.audit.record_write(self._caller, member.tool, member.secrets, entry)
            sending = Sending(write, id=await self._store.writes.add(entry), audit_id=audit_id)
            self._accounted.add(sending.id)
            self.sent.append(sending)
            return sending

    async def end(self, sending: Sending, outcome: Outcome, answer: Answer | None = None) -> None:
        sending.outcome = outcome
        if outcome in ("refused", "not_sent"):
            # It had no effect, so the code may try it again.
            self._unused += [each for each in self._permit.agreed if each.digest == sending.write.digest][:1]
        await asyncio.shield(self._record_end(sending, outcome, answer))

    async def close(self) -> None:
        """The run has come to its end, so running it again is no repeat of something half done."""
        if done := self.replayed + [sending.id for sending in self.sent if sending.outcome == "done"]:
            await self._store.writes.close(done)

    def require_progress(self) -> None:
        """Ends a row of cards for writes that the code never makes again."""
        shown = self._permit.approval.writes if self._permit.approval else ()
        if self._permit.held and not self.sent and 0 < len(shown) < len(self._unused):
            raise Refusal(
                "The code makes another write each time that it runs, so none could be sent as approved."
                " Give it what varies, such as a random name, as an argument."
            )

    def remarks(self) -> tuple[str, ...]:
        remarks = []
        if self.replayed and not (self._permit.approval and self._permit.approval.writes):
            remarks.append(f"An earlier try had made {count(len(self.replayed), 'write')}, so that was not sent again.")
        if self._displaced:
            remarks.append(
                "What was approved was sent. The tool has since worded it anew: that newer content was not sent."
            )
        tried = {each.write.digest for each in self.sent}
        if unmade := [write for write in self._unused if write.digest not in tried]:
            remarks.append(f"It no longer made {count(len(unmade), 'approved write')}, so that was not sent.")
        return tuple(remarks)

    async def _as_approved(self, member: Member, write: Write, needs: Needs) -> tuple[Write, bool]:
        """Gives what to send, and whether a card showed it. Time has passed, so the code may word a write anew."""
        if same := next((each for each in self._unused if each.digest == write.digest), None):
            self._unused.remove(same)
            return write, True
        # If this very write has gone in the place of another, it is that one's turn.
        write = self._displaced.pop(write.digest, write)
        whole = (each for each in self._unused if each.is_whole and write.is_whole)
        alike = next((each for each in whole if self._aim(each) == self._aim(write)), None)
        if alike is None:
            return write, False
        self._unused.remove(alike)
        if self._permit.is_firing and not await self._permit.for_write(member, write, needs):
            # Its card was for every firing, whatever each has to say.
            return replace(write, digest=alike.digest), True
        self._displaced[alike.digest] = write
        return alike, True

    async def _record_end(self, sending: Sending, outcome: Outcome, answer: Answer | None) -> None:
        await self._store.writes.finish(sending.id, outcome, answer)
        if sending.audit_id:
            await self._store.audit.settle_write(sending.audit_id, outcome)

    async def _look_for_doubts(self) -> None:
        """Has people asked again if an earlier try of theirs may have had effect, unless a card has just said so."""
        permit = self._permit
        if self._cause is None or self._has_looked:
            return
        self._has_looked = True
        tools = [tool for tool in permit.plan.tools if tool.kind != "built_in"]
        doubts = await self._store.writes.doubts(self._caller, tools, self._call, self._root)
        if permit.flow.schedule:
            # A schedule's next firing is new work, and no retry.
            doubts = [entry for entry in doubts if entry.root == self._root]
        if doubts and permit.approval and permit.approval.is_repeat:
            await self._store.writes.close([entry.id for entry in doubts])
        elif doubts:
            permit.is_repeat = True

    async def _earlier_answer(self, write: Write) -> Answer | None:
        if self._earlier is None:
            settled = self._permit.approval.settled if self._permit.approval else ()
            entries = await self._store.writes.of(self._caller.workspace, self._root)
            self._earlier = [entry for entry in entries if entry.id not in settled]
            await self._look_for_doubts()
        for entry in self._earlier:
            if entry.id not in self._accounted and entry.digest == write.digest and entry.outcome == "done":
                self._accounted.add(entry.id)
                self.replayed.append(entry.id)
                answer = await self._store.writes.answer(entry)
                if answer is None:
                    raise Refusal("This write was done by an earlier try, whose answer is lost. It was not repeated.")
                return answer
        return None

    def _require_no_doubtful_twin(self, write: Write) -> None:
        is_twin = any(each.outcome == "possibly_done" and each.write.digest == write.digest for each in self.sent)
        if is_twin and write.method not in ("PUT", "DELETE"):
            raise Refusal("The same write has just failed in a way that may have had effect, so it is not sent again.")

    async def _hold_unless_covered(self, member: Member, write: Write, needs: Needs) -> None:
        permit = self._permit
        if member.tool.kind != "built_in" and self._was_done_differently(write):
            permit.is_repeat = True
        # The card before the start has shown a call that no code makes.
        is_shown = member is permit.plan.family and not write.host
        if is_shown and (permit.given or not permit.is_repeat):
            return
        # The next card has a write that was made from the pretence, or for which there is no room.
        texts = [f"{each.address} {each.body}" for each in (*permit.held, write)]
        if permit.held and ("undefined" in texts[-1] or sum(map(len, texts)) > BATCH_CHARS):
            return
        if wanted := await permit.for_write(member, write, needs):
            permit.missing += wanted
            permit.held.append(write)

    def _was_done_differently(self, write: Write) -> bool:
        """Says whether an earlier try of this very work made the same kind of write to the same target."""
        if self._cause is None:
            return False
        is_retry = isinstance(self._cause.source, FromRetry | FromReplay)
        like = (write.method, addresses.target_of(write), "done")
        return any(
            (entry.method, entry.target, entry.outcome) == like
            and (is_retry or entry.message == self._cause.key or entry.call == self._call)
            for entry in self._earlier or ()
            if entry.id not in self._accounted
        )

    async def _entry(self, member: Member, write: Write) -> Entry:
        caller = self._caller
        entry = Entry(
            workspace=caller.workspace,
            session=caller.session.id,
            audience=caller.audience,
            root=self._root,
            message=self._cause.key if self._cause else "",
            asker=caller.person.id,
            tool_id=member.tool.id,
            tool=member.tool.label,
            call=self._call,
            method=write.method,
            target=addresses.target_of(write),
            digest=write.digest,
        )
        if (approval := self._permit.approval) and approval.confirmed_by:
            return replace(entry, approver=approval.confirmed_by, approval_id=approval.confirmed_on)
        flow = self._permit.flow
        lasting = await flow.consents("write") or await flow.consents("always", self._permit.plan.family.tool)
        return replace(entry, approver=lasting[-1].giver, approval_id=lasting[-1].approval_id) if lasting else entry


def _aim(write: Write) -> object:
    """Is equal for writes that have the same targets and fields, whatever their content."""
    sure = [_RANDOM.sub("", target.text) for target in addresses.targets(write) if target.is_sure]
    return write.method, write.address, sure, {path for path, _ in addresses.leaves(write.fields)}
