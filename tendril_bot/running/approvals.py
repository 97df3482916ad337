"""An approval's life: it is asked for, and then decided, replaced, or left to expire."""

import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from tendril_bot.domain import EVERYONE, OPERATOR, Approval, Call, Caller, Json, Message, Person, Refusal, Session, Tool
from tendril_bot.domain.runs import Need
from tendril_bot.domain.sources import FromApproval, FromRepair
from tendril_bot.registry import Registry
from tendril_bot.running.context import RunContext
from tendril_bot.running.deciders import kind_of, may_decide, may_meet, next_card, who_decides
from tendril_bot.running.guard import RunGuard
from tendril_bot.running.permissions import Permissions
from tendril_bot.running.permit import Permit, RunPlan
from tendril_bot.running.standing import Standing, host_items
from tendril_bot.settings import Settings
from tendril_bot.store.audit import Audit
from tendril_bot.store.store import Store

# A card must show a write's arguments whole, and a Slack message holds only so much.
MAX_SHOWN_ARGS_CHARS = 6000
# A longer list of declared hosts is cut short on a card, so approving the card does not allow them.
MAX_SHOWN_HOSTS_CHARS = 1000
DECIDED = "This was already decided, or a newer request has taken its place."


class NeedsApproval(Exception):
    def __init__(self, approval: Approval) -> None:
        self.approval = approval


def shown_args(args: Json) -> str:
    """Gives the arguments as JSON. Characters that are invisible, or that reorder text, are spelled out."""
    shown = []
    for character in json.dumps(args, indent=2, ensure_ascii=False):
        if character.isprintable() or character == "\n":
            shown.append(character)
        else:
            shown.append(json.dumps(character)[1:-1])
    return "".join(shown)


class Approvals:
    def __init__(self, db: Store, settings: Settings, registry: Registry, audit: Audit) -> None:
        self._store = db
        self._settings = settings
        self._registry = registry
        self._audit = audit
        self._approvals = db.approvals

        permissions = Permissions(db)
        self.permissions = permissions.visible
        self.revoke = permissions.revoke
        self.always_allowed = db.approvals.always_allowed
        self.ask_again = permissions.end_always_allowed

    async def permit(self, plan: RunPlan, context: RunContext) -> Permit:
        """Gives a run's permit, with what its schedule was given. Nobody is asked yet."""
        cause = context.cause
        standing = Standing()
        if cause is not None and cause.schedule_id is not None:
            standing = Standing(frozenset(await self._store.consents.standing(cause.schedule_id)))
            if isinstance(cause.first_source, FromRepair):
                # A repair has the thread's history and reads the tool's errors, neither of which is for those readers.
                standing = standing.without_places()
        guard = RunGuard(self._store, self._settings, context.caller.session, standing, is_on=cause is not None)
        if standing.is_guarded:
            await guard.reach()
        return Permit(self._store, self._registry, plan, context, standing, guard)

    async def settle_needs(self, permit: Permit, caller: Caller, cause: Message) -> None:
        """Returns if the run may go ahead. Otherwise stores what it waits for, and raises `NeedsApproval`."""
        needs = await permit.outstanding()
        if not needs:
            return
        tool = permit.plan.family.tool
        if any(need.key for need in needs) and len(shown_args(permit.plan.args)) > MAX_SHOWN_ARGS_CHARS:
            raise Refusal(
                f"{tool.name} writes, so its arguments are shown for confirmation, and they are limited to"
                f" {MAX_SHOWN_ARGS_CHARS:,} characters. Pass less."
            )
        if caller.person.id == OPERATOR.id and any(need.kind == "second" for need in needs):
            raise Refusal(f"{tool.name} needs a second person's approval, which can be given only in Slack. Ask there.")
        raise NeedsApproval(await self._ask(permit, caller, cause, next_card(caller.person, needs)))

    async def propose(self, caller: Caller, tool: Tool) -> Approval | None:
        """Asks a tool's owner to accept a version. Gives None if they have been asked already."""
        approval = Approval(
            id=0,
            kind="change",
            session=caller.session,
            requester=caller.person.id,
            decider=tool.owner,
            version_id=tool.version_id,
            secrets=(),
            then=None,
            # Nothing waits on a proposed change, so its owner has as long as the thread lives.
            expires_at=time.time() + self._settings.session_days * 24 * 3600,
        )
        async with self._store.transaction():
            for waiting in await self._approvals.waiting(caller.workspace):
                if waiting.kind == "change" and waiting.version_id == tool.version_id:
                    return None
            return await self._approvals.add(approval)

    async def to_decide(self, caller: Caller, approval_id: int) -> Approval:
        """Gives an approval that is waiting and that this person may decide, or refuses."""
        approval = await self._approvals.get(caller.workspace, approval_id)
        if approval is None or approval.expires_at <= time.time():
            raise Refusal("This request has expired. Ask again to get a new one.")
        if not may_decide(caller.person, approval):
            raise Refusal(f"Only {who_decides(approval)} can decide this.")
        if not await self._approvals.is_waiting(approval):
            raise Refusal(DECIDED)
        return approval

    async def tool_under_review(
        self, caller: Caller, approval_id: int, thread: Session, version_id: int | None = None
    ) -> Tool:
        """Whoever decides may read the code, even of a private tool. So may those in the thread that has the card."""
        approval = await self._approvals.get(caller.workspace, approval_id)
        if approval is None or not (approval.requester == caller.person.id or approval.session == thread):
            approval = await self.to_decide(caller, approval_id)
        if version_id is None or version_id not in approval.family:
            version_id = approval.version_id
        return await self._registry.version_for_review(caller.workspace, version_id)

    async def decide(self, caller: Caller, approval_id: int, approve: bool, always: bool = False) -> Message | None:
        """Settles an approval, once. Returns the message that carries out an approved run."""
        approval = await self.to_decide(caller, approval_id)
        tool = await self._registry.version_for_review(caller.workspace, approval.version_id)
        then = approval.then
        async with self._store.transaction():
            if await self._approvals.settle(approval, "approved" if approve else "denied") is None:
                raise Refusal(DECIDED)
            if then is None or then.call is None:
                await self._decide_change(caller, approval, approve)
                return None
            if not approve:
                await self._deny(caller, approval, tool)
                return None
            await self._approve(caller, approval, tool, always)
        call = replace(then.call, approval_id=approval.id)
        return then.running(call).again(f"approval:{approval.id}", FromApproval(then.first_source, approval.id))

    async def hand_to_admins(self, approval: Approval) -> Approval:
        """Lets the admins stand in for deciders who have all been deactivated."""
        approval = replace(approval, is_with_admins=True)
        await self._approvals.update_details(approval)
        return approval

    async def waiting_for(self, caller: Caller) -> list[tuple[Approval, Tool]]:
        """Their own decisions first. An admin may stand in for others, but is not shown what is private to them."""
        own = []
        standing_in = []
        for approval in await self._approvals.waiting(caller.workspace):
            if not may_decide(caller.person, approval):
                continue
            try:
                tool = await self._registry.version_for_review(caller.workspace, approval.version_id)
            except Refusal:
                # A tool that was removed since has nothing to decide, unless it is restored.
                continue
            if caller.person.id in deciders_of(approval):
                own.append((approval, tool))
            elif _is_team_matter(approval, tool):
                standing_in.append((approval, tool))
        return own + standing_in

    async def expire(self, on_expired: Callable[[Approval], Awaitable[None]] | None = None) -> list[Approval]:
        """Expires what is overdue, each once among all replicas. `on_expired` is part of the same transaction."""
        expired = []
        for approval in await self._approvals.overdue(time.time()):
            async with self._store.transaction():
                if await self._approvals.settle(approval, "expired") is None:
                    continue
                await self._note_expiry(approval)
                if on_expired is not None:
                    await on_expired(approval)
            expired.append(approval)
        return expired

    async def _ask(self, permit: Permit, caller: Caller, cause: Message, needs: list[Need]) -> Approval:
        plan = permit.plan
        tool = plan.family.tool
        others = [member.tool.version_id for member in plan.members] + [need.version_id for need in needs]
        kinds = {need.kind for need in needs}
        offers_always = "write" in kinds and "exact" not in kinds and not plan.later and not permit.is_firing
        approval = Approval(
            id=0,
            kind=kind_of(needs),
            session=caller.session,
            requester=caller.person.id,
            decider=needs[0].deciders[0],
            version_id=tool.version_id,
            secrets=tuple(need.subject for need in needs if need.kind == "grant"),
            then=replace(cause.running(Call(tool.name, plan.args, tool.version_id)), id=0),
            expires_at=time.time() + self._settings.approval_hours * 3600,
            needs=tuple(needs),
            given=tuple(sorted(permit.given)),
            family=tuple(other for other in dict.fromkeys(others) if other not in (0, tool.version_id)),
            always=plan.family.descendants if offers_always else None,
            is_standing=plan.needs.later is not None or permit.is_firing,
            is_repeat=permit.is_repeat,
        )
        async with self._store.transaction():
            waiting = await self._approvals.waiting(caller.workspace)
            replaced = [older for older in waiting if _replaces(approval, older)]
            for older in replaced:
                await self._approvals.settle(older, "expired")
            secret_ids = [need.secret_id for need in needs if need.kind == "grant"]
            return replace(await self._approvals.add(approval, secret_ids), replaces=tuple(replaced))

    async def _decide_change(self, caller: Caller, approval: Approval, approve: bool) -> None:
        if approve:
            await self._registry.lifecycle.accept(caller, approval.version_id)
        else:
            await self._registry.lifecycle.decline(caller, approval.version_id)

    async def _deny(self, caller: Caller, approval: Approval, tool: Tool) -> None:
        await self._audit.record_tool(caller, "denied", tool, outcome=approval.kind)
        await self._store.sessions.add_note(approval.session, f"The run of {tool.label} was denied; it did not run.")
        if approval.kind == "host":
            await self._store.guards.deny(approval.session, [need.subject for need in approval.needs])

    async def _approve(self, caller: Caller, approval: Approval, tool: Tool, always: bool) -> None:
        met = [need for need in approval.needs if may_meet(caller.person, need, approval)]
        for need in met:
            if need.kind == "grant":
                granted = await self._registry.version_for_review(caller.workspace, need.version_id)
                await self._store.secrets.grant(granted, [need.secret_id])
            elif need.kind == "channel":
                await self._store.consents.show(need.secret_id, approval.requester, need.channel)

        keys = [need.key for need in met if need.key]
        await self._approvals.update_details(replace(approval, given=(*approval.given, *keys)))

        hosts = [need.subject for need in met if need.kind == "host"]
        declared = tool.definition.hosts or ()
        if len(", ".join(declared)) <= MAX_SHOWN_HOSTS_CHARS:
            hosts = list(dict.fromkeys([*hosts, *declared]))
        await self._store.guards.note(approval.session, allow=hosts)

        if approval.then and approval.then.schedule_id is not None:
            lasting = host_items(hosts) + (keys if approval.is_standing else [])
            await self._store.consents.add_standing(approval.then.schedule_id, lasting)

        outcome: str = approval.kind
        if always and approval.always is not None:
            await self._approvals.allow_always(caller, tool, approval.always)
            outcome = "always"
        elif any(need.kind == "second" for need in met):
            outcome = "second"
        await self._audit.record_tool(caller, "approved", tool, outcome=outcome, contacted=hosts or None)

    async def _note_expiry(self, approval: Approval) -> None:
        await self._store.sessions.add_note(approval.session, "A request for approval expired with no decision.")
        # A tool that was removed meanwhile has its own entry.
        with suppress(Refusal):
            tool = await self._registry.version_for_review(approval.session.workspace, approval.version_id)
            requester = Caller(approval.session, Person(approval.requester))
            await self._audit.record(requester, "expired", tool, outcome=approval.kind)


def deciders_of(approval: Approval) -> tuple[str, ...]:
    """Gives the people to whom a card is put."""
    if approval.needs:
        return approval.needs[0].deciders
    return (approval.decider,)


def _is_team_matter(approval: Approval, tool: Tool) -> bool:
    if approval.kind == "change":
        return tool.audience == EVERYONE
    return approval.decider != approval.requester


def _replaces(newer: Approval, older: Approval) -> bool:
    """A person's new request for the same tool, or the same host, corrects the one that waits in that thread."""
    if not (newer.then and newer.then.call and older.then and older.then.call):
        return False
    if (newer.session, newer.requester) != (older.session, older.requester):
        return False
    if newer.then.schedule_id != older.then.schedule_id:
        return False
    if newer.then.call.name == older.then.call.name:
        return True
    return older.kind == "host" and set(older.needs) <= set(newer.needs)
