"""Works out what people must agree to before a run, and what its children may do once it has started."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tendril_bot.domain import PROVIDED, Caller, Invoke, Json, Refusal
from tendril_bot.domain.runs import Need, NeedKind
from tendril_bot.domain.sources import FromEvent
from tendril_bot.domain.text import clip
from tendril_bot.registry import Registry
from tendril_bot.running.built_ins import Needs
from tendril_bot.running.context import RunContext
from tendril_bot.running.deciders import may_meet
from tendril_bot.running.doubts import Doubts
from tendril_bot.running.family import Member
from tendril_bot.running.guard import RunGuard
from tendril_bot.running.standing import Standing
from tendril_bot.running.written_hosts import hosts_in_urls
from tendril_bot.secrets.vault import is_open_read, shows_to_others
from tendril_bot.store.approvals import confirmation_key
from tendril_bot.store.secrets import Secret
from tendril_bot.store.store import Store

SECRET_CHARS = 1000


@dataclass(frozen=True)
class RunPlan:
    """One run that was asked for."""

    family: Member
    args: Json
    needs: Needs = field(default_factory=Needs)
    # The family that the schedule which this run sets up will run.
    later: Member | None = None
    later_needs: Needs = field(default_factory=Needs)

    @property
    def members(self) -> list[Member]:
        members = list(self.family.walk())
        if self.later:
            members += self.later.walk()
        return members


class Permit:
    """The consent that one run has, and what it still lacks."""

    def __init__(
        self, store: Store, registry: Registry, plan: RunPlan, context: RunContext, standing: Standing, guard: RunGuard
    ) -> None:
        self._store = store
        self._registry = registry
        self._caller = context.caller
        self._cause = context.cause
        self._asker = (context.caller.person.id,)
        self.plan = plan
        self.standing = standing
        self.guard = guard
        self.doubts = Doubts(store, context, plan.family, plan.args)
        # The keys of the confirmations that people gave for this very run.
        self.given: set[str] = set()
        # What turned out to be needed only once the run had started.
        self.found_missing: list[Need] = []
        self.is_repeat = False

    @property
    def is_firing(self) -> bool:
        """Says whether this is the run that a confirmed tool schedule asks for, and not one that a model chose."""
        return self.standing.is_confirmed and self._cause is not None and isinstance(self._cause.work, Invoke)

    async def take_approval(self) -> None:
        """Spends the approval that led to this run, if it was for this version and these arguments."""
        call = self._cause and self._cause.call
        if not call or not call.approval_id:
            return
        if (call.version_id, call.args) != (self.plan.family.tool.version_id, self.plan.args):
            return
        if approval := await self._store.approvals.spend(call.approval_id):
            self.given = set(approval.given)

    async def outstanding(self) -> list[Need]:
        """Gives all that must still be agreed to before the run may start."""
        plan = self.plan
        needs = []
        for member in plan.family.walk():
            needs += await self._for_secrets(member, self._caller)
        needs += await self._for_writing(plan.family, is_now=True)
        needs += self._for_exact_arguments(plan.family, plan.needs)
        if plan.later and plan.needs.later:
            for member in plan.later.walk():
                needs += await self._for_secrets(member, plan.needs.later.caller(self._caller))
            needs += await self._for_writing(plan.later, is_now=False)
            needs += self._for_exact_arguments(plan.later, plan.later_needs)
        needs = [need for need in needs if need.key not in self.given]
        needs += self.found_missing
        needs += await self._for_declared_hosts()
        is_asked_anyway = any(may_meet(self._caller.person, need) for need in needs)
        if is_asked_anyway or plan.needs.later:
            needs += await self._for_likely_hosts()
        return list(dict.fromkeys(needs))

    async def admit_child(self, parent: Member, child: Member, needs: Needs) -> None:
        """Refuses a call to a built-in whose arguments need more than was agreed to before the start."""
        if self._cause is None:
            return
        name = child.tool.name
        if needs.later:
            raise Refusal(f"{name} cannot set up a schedule from a tool's code. Run it directly.")
        if needs.confirm and not self.standing.covers_place(needs.place):
            raise Refusal(
                f"A person must confirm these exact arguments of {name}, so a tool's code cannot make this call."
                f" Print the result, and run {name} directly. A schedule may post where its `to` says."
            )
        if not needs.secrets:
            return
        # A secret that the parent declares was granted to it before the start.
        declared = {secret.id for secret in parent.secrets}
        wanted = await self._for_secrets(child, self._caller)
        if missing := [need for need in wanted if need.secret_id not in declared]:
            self.found_missing += missing
            raise Refusal(f"{name} needs an approval to use {', '.join(needs.secrets)}.")

    async def admit_host(self, member: Member, host: str, port: int) -> None:
        """Refuses a request that the thread's guard stops, and notes the host for a card."""
        stopped = await self.guard.stops(member, host, port)
        if stopped is None:
            return
        await self._require_not_denied(stopped)
        self.found_missing.append(Need("host", stopped, self._asker))
        raise Refusal(f"This thread holds private data, so nothing was sent to {stopped}. That needs an approval.")

    async def keep_for(self, schedule_id: int) -> None:
        """Lets a schedule's firings do what was confirmed for them."""
        later = self.plan.needs.later
        if later is not None:
            earlier = Standing(frozenset(await self._store.consents.standing(schedule_id)))
            standing = earlier.renewed(self.given, later.places, await self.guard.reach())
            await self._store.consents.set_standing(schedule_id, standing.items)

    async def _for_secrets(self, member: Member, caller: Caller) -> list[Need]:
        tool = member.tool
        needs = []
        for secret in member.secrets:
            for channel in _other_readers(secret, caller):
                if not await self._store.consents.is_shown(secret.id, caller.person.id, channel):
                    needs.append(Need("channel", secret.name, self._asker, secret_id=secret.id, channel=channel))

        # An admin chose the secret of an MCP server.
        closed = [secret for secret in member.secrets if not is_open_read(secret, tool.definition)]
        if tool.kind == "mcp" or not closed:
            return needs
        granted = await self._store.secrets.granted(tool)
        for secret in closed:
            if secret.id not in granted:
                shown = clip(f"{secret.name} ({', '.join(secret.hosts)})", SECRET_CHARS)
                needs.append(Need("grant", shown, (secret.owner,), version_id=tool.version_id, secret_id=secret.id))
        return needs

    async def _for_writing(self, family: Member, *, is_now: bool) -> list[Need]:
        if not family.writes:
            return []
        standing = self.standing.items if is_now and self.is_firing else frozenset()
        needs = []
        write = self._confirmation("write", "", family)
        if is_now:
            self.is_repeat = await self.doubts.exist()
        is_allowed = write.key in standing or await self._store.approvals.is_always_allowed(
            self._caller, family.tool, family.descendants
        )
        if self.is_repeat or not is_allowed:
            needs.append(write)

        writers = [member for member in family.walk() if member.tool.definition.writes]
        for secret in (secret for member in writers for secret in member.secrets if secret.policy.approvers):
            approvers = tuple(user for user in secret.policy.approvers if user not in self._asker)
            if not approvers:
                raise Refusal(
                    f"A write with {secret.name} needs a second person's approval, and you are its only approver."
                    " Have someone else ask for it, or have an admin add an approver."
                )
            key = confirmation_key("second", family.identity, family.descendants, secret.id)
            if self.is_repeat or key not in standing:
                needs.append(Need("second", secret.name, approvers, secret_id=secret.id, key=key))
        return needs

    def _for_exact_arguments(self, family: Member, needs: Needs) -> list[Need]:
        if not needs.confirm or self.standing.covers_place(needs.place):
            return []
        need = self._confirmation("exact", needs.confirm, family)
        if self.is_firing and need.key in self.standing.items:
            return []
        return [need]

    def _confirmation(self, kind: NeedKind, subject: str, family: Member) -> Need:
        key = confirmation_key(kind, family.identity, family.descendants)
        return Need(kind, subject, self._asker, version_id=family.tool.version_id, key=key)

    async def _for_declared_hosts(self) -> list[Need]:
        plan = self.plan
        hosts = await self.guard.to_ask_about(plan.family, _declared(plan.family, plan.needs.hosts))
        if plan.later:
            hosts += await self.guard.to_ask_about(plan.later, _declared(plan.later, plan.later_needs.hosts))
        for host in hosts:
            await self._require_not_denied(host)
        return [Need("host", host, self._asker) for host in hosts]

    async def _for_likely_hosts(self) -> list[Need]:
        """Code that declares no hosts mostly goes where its source and arguments point. One card can cover those."""
        plan = self.plan
        args = plan.args
        if self._cause is not None and isinstance(self._cause.first_source, FromEvent):
            # Anyone may have written the message that fired it.
            args = {name: value for name, value in args.items() if name != "event"}
        hosts = await self._likely(plan.family, args)
        if later := plan.needs.later:
            prompted = [(plan.family, host) for host in hosts_in_urls(later.prompt)]
            hosts += await self.guard.to_ask_about(plan.family, prompted)
            if plan.later:
                hosts += await self._likely(plan.later, later.args)
        return [Need("host", host, self._asker) for host in hosts if not await self.guard.is_denied(host)]

    async def _likely(self, family: Member, args: Json) -> list[str]:
        roaming = [member for member in family.walk() if member.tool.definition.hosts is None]
        if not roaming:
            return []
        texts = [json.dumps(args, ensure_ascii=False)]
        for member in family.walk():
            # A standard tool goes only where its arguments point.
            if member.tool.audience != PROVIDED:
                texts.append(await self._registry.source(member.tool))
        return await self.guard.to_ask_about(family, [(roaming[0], host) for host in hosts_in_urls(" ".join(texts))])

    async def _require_not_denied(self, host: str) -> None:
        if await self.guard.is_denied(host):
            raise Refusal(
                f"This thread holds private data, and reaching {host} from it was denied, so nothing was sent there."
                " A person can allow it by writing that host in a message here."
            )


def _declared(family: Member, more: Sequence[str]) -> list[tuple[Member, str]]:
    wanted = [(member, host) for member in family.walk() for host in member.tool.definition.hosts or ()]
    return wanted + [(family, host) for host in more]


def _other_readers(secret: Secret, caller: Caller) -> list[str]:
    """Gives the channels in which other people would see what the caller's own account gives."""
    channels = []
    if shows_to_others(secret, replace(caller, posts_to="")):
        channels.append(caller.session.channel)
    if secret.is_personal and caller.posts_to not in ("", caller.person.id):
        channels.append(caller.posts_to)
    return channels
