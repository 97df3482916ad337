"""An approval's life: it is asked for, and then decided, withdrawn, replaced, or left to expire."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from tendril_bot.consent.cards import in_words, shown_args
from tendril_bot.consent.permit import BATCH, Permit
from tendril_bot.consent.plan import ROUTINE
from tendril_bot.domain import (
    EVERYONE,
    OPERATOR,
    Approval,
    ApprovalKind,
    Call,
    Caller,
    Message,
    Need,
    Person,
    Refusal,
    Session,
    Tool,
)
from tendril_bot.domain.messages import FromApproval
from tendril_bot.domain.text import clip
from tendril_bot.registry import Registry
from tendril_bot.settings import Settings
from tendril_bot.store.consents import Consent, Permission
from tendril_bot.store.origins import holder
from tendril_bot.store.store import Store

# A card must show a write's arguments whole, and a Slack message holds only so much.
MAX_SHOWN_ARGS_CHARS = 6000
# All that a card asks for must be shown on it. What does not fit waits for the next card.
MAX_SUBJECT_CHARS = 1200
MAX_NEEDS = 20
MAX_TARGETS = 200
DONE_CHARS = 300
DECIDED = "This was already decided, or a newer request has taken its place."


class NeedsApproval(Exception):
    def __init__(self, approval: Approval) -> None:
        self.approval = approval


class Approvals:
    def __init__(self, store: Store, settings: Settings, registry: Registry) -> None:
        self._store = store
        self._settings = settings
        self._registry = registry
        self._audit = store.audit
        self._approvals = store.approvals

    async def settle_needs(self, permit: Permit, cause: Message) -> None:
        """Returns if the run may go ahead. Otherwise stores what it waits for, and raises `NeedsApproval`."""
        needs = await permit.outstanding()
        if not needs:
            return
        tool = permit.plan.family.tool
        is_about_arguments = not permit.held and any(need.key for need in needs)
        if is_about_arguments and len(shown_args(permit.plan.args)) > MAX_SHOWN_ARGS_CHARS:
            raise Refusal(
                f"{tool.name} writes, so its arguments are shown for confirmation, and they are limited to"
                f" {MAX_SHOWN_ARGS_CHARS:,} characters. Pass less."
            )
        if permit.flow.caller.person.id == OPERATOR.id and any(need.kind == "second" for need in needs):
            raise Refusal(f"{tool.name} needs a second person's approval, which can be given only in Slack. Ask there.")
        raise NeedsApproval(await self._ask(permit, cause, needs))

    async def propose(self, caller: Caller, tool: Tool) -> Approval | None:
        """Asks a tool's owner to accept a version. Gives None if they have been asked already."""
        approval = Approval(
            id=0,
            kind="change",
            session=caller.session,
            requester=caller.person.id,
            decider=tool.owner,
            version_id=tool.version_id,
            then=None,
            # Nothing waits on a proposed change, so its owner has as long as the thread lives.
            expires_at=time.time() + self._settings.session_days * 24 * 3600,
        )
        async with self._store.transaction(caller.workspace):
            for waiting in await self._approvals.waiting(caller.workspace):
                if waiting.kind == "change" and waiting.version_id == tool.version_id:
                    return None
            return await self._approvals.add(approval)

    async def to_decide(self, caller: Caller, approval_id: int) -> Approval:
        """Gives an approval that is waiting and that this person may decide, or refuses."""
        approval = await self._unexpired(caller, approval_id)
        if not approval.may_be_decided_by(caller.person):
            raise Refusal(f"Only {_who_decides(approval)} can decide this.")
        if await self._approvals.state(approval.id) != "waiting":
            raise Refusal(DECIDED)
        return approval

    async def to_review(self, caller: Caller, approval_id: int, thread: Session) -> Approval:
        """Whoever decides may read the code, even of a private tool. So may those in the thread that has the card."""
        approval = await self._approvals.get(caller.workspace, approval_id)
        if approval is not None and (approval.requester == caller.person.id or approval.session == thread):
            return approval
        return await self.to_decide(caller, approval_id)

    async def decide(self, caller: Caller, approval_id: int, approve: bool, always: bool = False) -> Message | None:
        """Settles an approval, once. Returns the message that carries out an approved run."""
        approval = await self.to_decide(caller, approval_id)
        tool = await self._registry.version_for_review(caller.workspace, approval.version_id)
        then = approval.then
        lifecycle = self._registry.lifecycle
        async with self._store.transaction(caller.workspace):
            if not await self._approvals.settle(approval, "approved" if approve else "denied"):
                raise Refusal(DECIDED)
            if then is None or then.call is None:
                await (lifecycle.accept if approve else lifecycle.decline)(caller, approval.version_id)
                return None
            if not approve:
                await self._deny(caller, approval, tool)
                return None
            await self._approve(caller, approval, tool, always and approval.always is not None)
        call = replace(then.call, approval_id=approval.id)
        return then.running(call).again(f"approval:{approval.id}", FromApproval(then.first_source, approval.id))

    async def withdraw(self, caller: Caller, approval_id: int) -> Approval:
        approval = await self._unexpired(caller, approval_id)
        if not caller.person.manages(approval.requester):
            raise Refusal("Only the person who asked, or an admin, can withdraw this.")
        if not await self._withdrawn(caller, approval, "waiting"):
            raise Refusal(DECIDED)
        return approval

    async def withdraw_own(self, caller: Caller, is_meant: Callable[[Session], bool]) -> list[Approval]:
        """Takes back a person's requests to run, also those that were approved and have not started."""
        withdrawn = []
        for state in ("waiting", "approved"):
            for approval in await self._approvals.waiting(caller.workspace, state):
                is_theirs = approval.then and approval.requester == caller.person.id and is_meant(approval.session)
                if is_theirs and await self._withdrawn(caller, approval, state):
                    withdrawn.append(approval)
        return withdrawn

    async def hand_to_admins(self, approval: Approval) -> Approval:
        """Lets the admins stand in for deciders who have all been deactivated."""
        approval = replace(approval, is_with_admins=True)
        await self._approvals.update(approval)
        return approval

    async def waiting_for(self, caller: Caller) -> list[tuple[Approval, Tool]]:
        """Their own decisions first. An admin may stand in for others, but is not shown what is private to them."""
        own = []
        standing_in = []
        for approval in await self._approvals.waiting(caller.workspace):
            if not approval.may_be_decided_by(caller.person):
                continue
            try:
                tool = await self._registry.version_for_review(caller.workspace, approval.version_id)
            except Refusal:
                # A tool that was removed since has nothing to decide, unless it is restored.
                continue
            if caller.person.id in approval.deciders:
                own.append((approval, tool))
            elif tool.audience == EVERYONE if approval.kind == "change" else approval.decider != approval.requester:
                standing_in.append((approval, tool))
        return own + standing_in

    async def expire(self, on_expired: Callable[[Approval], Awaitable[None]] | None = None) -> list[Approval]:
        """Expires what is overdue, each once among all replicas. `on_expired` is part of the same transaction."""
        expired = []
        for approval in await self._approvals.overdue(time.time()):
            async with self._store.transaction(approval.session.workspace):
                if not await self._approvals.settle(approval, "expired"):
                    continue
                requester = Caller(approval.session, Person(approval.requester))
                await self._note(requester, approval, "expired", "A request for approval expired with no decision.")
                if on_expired is not None:
                    await on_expired(approval)
            expired.append(approval)
        return expired

    async def permissions(self, caller: Caller) -> list[Permission]:
        """Gives a person's own, and to an admin everyone's, apart from what concerns a personal secret."""
        return [
            permission
            for permission in await self._store.consents.permissions(caller.workspace)
            if permission.holder == caller.person.id
            or caller.sees_all
            or (caller.person.is_admin and permission.secret_audience in ("", EVERYONE))
        ]

    async def always_allowed(self, caller: Caller) -> list[Permission]:
        own = [each for each in await self.permissions(caller) if each.holder == caller.person.id]
        return [each for each in own if each.kind in ("always", "release")]

    async def revoke(self, caller: Caller, key: str) -> Permission:
        """Takes back one permission by its key. The next run that needs it asks again."""
        async with self._store.transaction(caller.workspace):
            for permission in await self.permissions(caller):
                if permission.key == key:
                    await self._store.consents.revoke(permission)
                    await self._audit.record(
                        caller,
                        "revoked",
                        permission.tool or permission.secret,
                        outcome=permission.kind,
                        secrets=[permission.secret] if permission.secret else [],
                    )
                    return permission
        raise Refusal("That permission is gone already, or it is not yours to revoke.")

    async def _unexpired(self, caller: Caller, approval_id: int) -> Approval:
        approval = await self._approvals.get(caller.workspace, approval_id)
        if approval is None or approval.expires_at <= time.time():
            raise Refusal("This request has expired. Ask again to get a new one.")
        return approval

    async def _ask(self, permit: Permit, cause: Message, outstanding: list[Need]) -> Approval:
        plan = permit.plan
        caller = permit.flow.caller
        tool = plan.family.tool
        needs = _next_card(caller.person, outstanding)
        kinds = {need.kind for need in needs}
        others = [other.version_id for other in plan.tools] + [need.version_id for need in needs]
        is_routine = all(need.channel.startswith(ROUTINE) for need in needs)
        is_standing = plan.needs.later is not None or permit.is_firing or is_routine
        offers_always = kinds & {"write", "host"} and "exact" not in kinds and needs[0].deciders == (caller.person.id,)
        pins = cause.call.pins if cause.call and cause.call.version_id == tool.version_id else {}
        call = Call(tool.name, plan.args, tool.version_id, pins=pins, is_dry=plan.is_dry)
        # A confirmation of writes that code made holds only for those very writes.
        is_new_batch = bool(permit.held) and (permit.approval is None or tuple(permit.held) != permit.approval.writes)
        entries = await self._store.writes.of(caller.workspace, cause.root)
        done = [each for each in entries if each.outcome == "done" and each.id not in permit.settled]
        approval = Approval(
            id=0,
            kind="write" if permit.held else _kind_of(needs),
            session=caller.session,
            requester=caller.person.id,
            decider=needs[0].deciders[0],
            version_id=tool.version_id,
            then=replace(cause.running(call), id=0),
            expires_at=time.time() + self._settings.approval_hours * 3600,
            needs=tuple(needs),
            given=tuple(sorted(key for key in permit.given if not (is_new_batch and key.startswith(BATCH)))),
            family=tuple(other for other in dict.fromkeys(others) if other not in (0, tool.version_id)),
            writes=tuple(write.kept() for write in permit.held),
            batch_needs=tuple(need for need in outstanding if need.key.startswith(BATCH)),
            agreed=permit.agreed,
            settled=tuple(sorted(permit.settled)),
            done=clip("; ".join(in_words(each.method, each.target) for each in done), DONE_CHARS),
            addresses=tuple(await permit.shown_addresses(plan.later or plan)),
            targets=tuple((await permit.targets())[:MAX_TARGETS]),
            always=plan.family.descendants
            if offers_always and permit.flow.is_own_request and not is_standing
            else None,
            confirmed_by=permit.approval.confirmed_by if permit.approval else "",
            confirmed_on=permit.approval.confirmed_on if permit.approval else 0,
            is_standing=is_standing,
            schedule=plan.needs.later.summary if plan.needs.later else "",
            is_repeat=permit.is_repeat,
        )
        async with self._store.transaction(caller.workspace):
            waiting = await self._approvals.waiting(caller.workspace)
            replaced = [older for older in waiting if _replaces(approval, older)]
            for older in replaced:
                await self._approvals.settle(older, "expired")
            return replace(await self._approvals.add(approval), replaces=tuple(replaced))

    async def _deny(self, caller: Caller, approval: Approval, tool: Tool) -> None:
        await self._note(caller, approval, "denied", f"The run of {tool.label} was denied; it did not run.")
        if approval.kind == "host":
            thread = holder("thread", approval.session.id)
            denied = [Consent("denied", caller.person.id, need.subject, scope=thread) for need in approval.needs]
            await self._store.consents.add(caller.workspace, denied)

    async def _withdrawn(self, caller: Caller, approval: Approval, state: str) -> bool:
        async with self._store.transaction(caller.workspace):
            if not await self._approvals.settle(approval, "denied", was=state):
                return False
            await self._note(caller, approval, "withdrew", "A request for approval was withdrawn; it did not run.")
        return True

    async def _approve(self, caller: Caller, approval: Approval, tool: Tool, always: bool) -> None:
        person = caller.person
        met = [need for need in approval.needs if need.may_be_met_by(person, approval)]
        given = (*approval.given, *(need.key for need in met if need.key))
        if any(need.key for need in met):
            await self._approvals.update(
                replace(approval, given=given, confirmed_by=person.id, confirmed_on=approval.id)
            )
        consents = [each for need in met for each in _consents(person.id, need, approval, always)]
        await self._store.consents.add(caller.workspace, [replace(each, approval_id=approval.id) for each in consents])

        outcome: str = approval.kind
        if always:
            outcome = "always"
        elif any(need.kind == "second" for need in met):
            outcome = "second"
        hosts = list(dict.fromkeys(need.subject for need in met if need.kind == "host"))
        await self._audit.record_tool(
            caller, "approved", tool, outcome=outcome, contacted=hosts or None, approval_id=approval.id
        )

    async def _note(self, caller: Caller, approval: Approval, action: str, note: str) -> None:
        done = f" It had already done this: {approval.done}." if approval.done else ""
        await self._store.sessions.add_note(approval.session, note + done)
        # A tool that was removed meanwhile has its own entry.
        with suppress(Refusal):
            tool = await self._registry.version_for_review(approval.session.workspace, approval.version_id)
            await self._audit.record_tool(caller, action, tool, outcome=approval.kind, approval_id=approval.id)


def _consents(giver: str, need: Need, approval: Approval, always: bool) -> list[Consent]:
    """Gives what lasts of one need that was met."""
    schedule_id = approval.then and approval.then.schedule_id
    schedule = holder("schedule", schedule_id) if schedule_id else ""
    match need.kind:
        case "grant":
            return [Consent("grant", giver, version_id=need.version_id, secret_id=need.secret_id)]
        case "channel":
            return [Consent("channel", giver, need.channel, secret_id=need.secret_id)]
        case "host":
            scope = "" if always else schedule or holder("thread", approval.session.id)
            release = Consent("release", giver, need.subject, need.version_id, scope=scope)
            return [replace(release, origin=origin) for origin in need.origins]
    kept = []
    standing = schedule if approval.is_standing else ""
    if standing:
        kept.append(Consent("write", giver, need.key.removeprefix(BATCH), scope=standing))
    if standing and need.channel:
        kept.append(Consent("place", giver, need.channel, scope=standing))
    if need.kind == "write":
        kept += [Consent("target", giver, target, need.version_id, scope=standing) for target in approval.targets]
    if need.kind == "write" and always:
        kept.append(Consent("always", giver, approval.always or "", need.version_id))
    return kept


def _next_card(asker: Person, needs: Sequence[Need]) -> list[Need]:
    """Chooses the needs of the next card, so that each person gets one card with all that is theirs."""
    mine = [need for need in needs if need.may_be_met_by(asker)]
    # What the asker alone may decide comes first, since the first need says whose card it is.
    mine.sort(key=lambda need: (need.kind == "grant", need.kind == "host"))
    seconds = [need for need in needs if need.kind == "second"]
    grants = [need for need in needs if need.kind == "grant" and need not in mine]
    # An approver is troubled only with what the asker has confirmed, and may well own the secret too.
    first, *others = (mine or seconds + grants) if seconds else (grants or mine)
    fitting = [first]
    for need in others[: MAX_NEEDS - 1]:
        if sum(len(chosen.subject) for chosen in (*fitting, need)) <= MAX_SUBJECT_CHARS:
            fitting.append(need)
    return fitting


def _kind_of(needs: Sequence[Need]) -> ApprovalKind:
    if any(need.key for need in needs):
        return "write"
    return "secret" if any(need.secret_id for need in needs) else "host"


def _who_decides(approval: Approval) -> str:
    match approval.needs[0].kind if approval.needs else None:
        case None:
            return "the tool's owner or an admin"
        case "grant":
            return "the secret's owner or an admin"
        case "second":
            return "one of the secret's approvers, and never the person who asked,"
    return "the person who asked"


def _replaces(newer: Approval, older: Approval) -> bool:
    """A person's new request for the same tool, or the same host, corrects the one that waits in that thread."""
    if not (newer.then and newer.then.call and older.then and older.then.call):
        return False
    if (newer.session, newer.requester) != (older.session, older.requester):
        return False
    # Each firing of a schedule is work of its own.
    if (newer.then.schedule_id or older.then.schedule_id) and newer.then.root != older.then.root:
        return False
    if newer.then.call.name == older.then.call.name:
        return True
    return older.kind == "host" and {need.subject for need in older.needs} <= {need.subject for need in newer.needs}
