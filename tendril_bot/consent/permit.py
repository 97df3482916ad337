"""Works out what people must agree to: before a run, and for each request and write that it then makes."""

import asyncio
import html
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tendril_bot.consent import addresses
from tendril_bot.consent.addresses import Target, mentions
from tendril_bot.consent.flow import Flow
from tendril_bot.consent.origins import PLACE, covers, private, system
from tendril_bot.consent.plan import Member, Needs, RunPlan
from tendril_bot.domain import PROVIDED, Approval, Caller, Invoke, Json, Need, Refusal, Write
from tendril_bot.domain.messages import FromEvent, FromRepair
from tendril_bot.domain.text import clip
from tendril_bot.registry import Registry
from tendril_bot.sandbox.syntax import package_names
from tendril_bot.secrets.vault import is_open_read, shows_to_others
from tendril_bot.store.consents import Consent
from tendril_bot.store.origins import holder
from tendril_bot.store.secrets import Secret
from tendril_bot.store.store import Store

SECRET_CHARS = 1000
# What a card does not show is not agreed to.
ADDRESSES_SHOWN = 8
ADDRESS_CHARS = 150
# Begins the key of a confirmation that is for the writes on one card.
BATCH = "batch:"


class Permit:
    """The consent that one run has, and what it still lacks."""

    def __init__(self, store: Store, registry: Registry, plan: RunPlan, flow: Flow) -> None:
        self._store = store
        self._registry = registry
        self._caller = flow.caller
        self._cause = flow.cause
        self._asker = (flow.caller.person.id,)
        self.plan = plan
        self.flow = flow
        # The card that led to this very run.
        self.approval: Approval | None = None
        self.given: set[str] = set()
        # What turned out to be needed only once the run had started, and the writes that wait for it.
        self.missing: list[Need] = []
        self.held: list[Write] = []
        # The writes that people have seen and approved, exactly as they are.
        self.agreed: tuple[Write, ...] = ()
        # The ledger's entries that this piece of work had accounted for before this run.
        self.settled: set[int] = set()
        # An earlier try may have had effect.
        self.is_repeat = False
        # A person's word stopped it, which says nothing about its code.
        self.was_overruled = False
        self._sources: dict[int, str] = {}

    @property
    def is_firing(self) -> bool:
        """Says whether this is the run that a tool schedule asks for, and not one that a model chose."""
        return bool(self.flow.schedule) and self._cause is not None and isinstance(self._cause.work, Invoke)

    async def take_approval(self) -> None:
        """Spends the approval that led to this run, if it was for this version and these arguments."""
        call = self._cause and self._cause.call
        if not call or not call.approval_id:
            return
        if (call.version_id, call.args) != (self.plan.family.tool.version_id, self.plan.args):
            return
        self.approval = approval = await self._store.approvals.spend(call.approval_id)
        if approval is None:
            if await self._store.approvals.state(call.approval_id) == "denied":
                raise Refusal("The request was withdrawn, so it did not run.")
            return
        self.given = set(approval.given)
        self.agreed = approval.agreed
        self.missing = [need for need in approval.batch_needs if need.key not in self.given]
        if self.missing:
            self.held = list(approval.writes)
        else:
            self.agreed += approval.writes

    async def outstanding(self) -> list[Need]:
        """Gives all that must still be agreed to before the run may start, or start again."""
        plan = self.plan
        needs = await self._for_run(plan, self._caller)
        if plan.later and plan.needs.later:
            needs += await self._for_run(plan.later, plan.needs.later.caller(self._caller))
        needs = [need for need in needs if need.key not in self.given] + self.missing
        for need in needs:
            await self._require_not_denied(need)
        if plan.needs.later or any(need.may_be_met_by(self._caller.person) for need in needs):
            needs += [need for need in await self._for_likely_hosts() if not await self.flow.is_denied(need.subject)]
        return list(dict.fromkeys(needs))

    async def admit_child(self, parent: Member, child: Member, needs: Needs) -> None:
        """Refuses a call to a built-in whose arguments name a secret that was not agreed to before the start."""
        if self._cause is None:
            return
        name = child.tool.name
        if needs.later:
            raise Refusal(f"{name} cannot set up a schedule from a tool's code. Run it directly.")
        if not needs.secrets:
            return
        # A secret that the parent declares was granted to it before the start.
        declared = {secret.id for secret in parent.secrets}
        wanted = await self._for_secrets(child, self._caller)
        if missing := [need for need in wanted if need.secret_id not in declared]:
            self.missing += missing
            raise Refusal(f"{name} needs an approval to use {', '.join(needs.secrets)}.")

    async def for_read(self, member: Member, hosts: Iterable[str], fields: Json | None = None) -> list[Need]:
        """Gives the releases that a request needs, for its host and for each address among its fields."""
        return await self._for_sending(member, hosts, fields, await self.flow.held())

    async def refusal(self, needs: list[Need]) -> Refusal:
        """Notes these releases for a card, and gives what the code is told meanwhile."""
        for need in needs:
            await self._require_not_denied(need)
        self.missing += needs
        return Refusal(
            f"This thread holds private data, so nothing was sent to {needs[0].subject}. That needs an approval."
        )

    async def admit(self, member: Member, hosts: Iterable[str], fields: Json | None = None) -> None:
        if needs := await self.for_read(member, hosts, fields):
            raise await self.refusal(needs)

    async def admit_answer(self, member: Member, host: str) -> None:
        if needs := await self._for_answers(member, [host], self._caller):
            raise await self.refusal(needs)

    async def for_write(self, member: Member, write: Write, needs: Needs) -> list[Need]:
        """Gives what must be agreed to before code makes this write."""
        if self._cause is None:
            return []
        if member.tool.kind == "built_in" and not member.tool.definition.writes:
            return [replace(need, key=BATCH + need.key) for need in await self._for_arguments(member, needs)]
        releases = await self.for_read(member, [write.host] if write.host else member.hosts, write.fields)
        for need in releases:
            await self._require_not_denied(need)
        wanted = [
            replace(need, key=BATCH + need.key)
            for need in self._confirmations(self.plan.family, [member])
            if self.is_repeat or (releases and need.kind == "write") or not await self._covers(need, write)
        ]
        return wanted + releases

    async def shown_addresses(self, plan: RunPlan) -> list[str]:
        """Gives where a script's writes may go, as the card before its start shows them."""
        found = []
        for member in plan.family.walk():
            if member.tool.kind == "script":
                found += member.hosts + addresses.urls_in(await self._source(member))
        return [each for each in dict.fromkeys(found) if len(each) <= ADDRESS_CHARS][:ADDRESSES_SHOWN]

    async def targets(self) -> list[str]:
        """Gives the targets that a card shows, which its approver will thereby know."""
        writes = self.held or [Write.of_call(self.plan.family.tool.name, self.plan.args)]
        found = [target.text for write in writes for target in await asyncio.to_thread(addresses.all_targets, write)]
        return list(dict.fromkeys(text.casefold() for text in found if len(text) <= ADDRESS_CHARS))

    async def keep_for(self, schedule_id: int) -> None:
        """Gives a schedule its thread's origins, and lets its firings do what was agreed to for them."""
        schedule = holder("schedule", schedule_id)
        if self.plan.later:
            # A watcher goes on from its trial with these arguments, so that its first firing reports no false change.
            tools = await self._store.states.copy(
                self._caller.workspace, self.plan.later.digest, self.flow.here, schedule
            )
            await self.flow.read([holder("state", tool, self.flow.here) for tool in tools])
        await self.flow.label(schedule)
        later = self.plan.needs.later
        if later is None:
            return
        giver = self._caller.person.id
        approval_id = self.approval.id if self.approval else 0
        kept = [Consent("write", giver, key, approval_id=approval_id) for key in self.given]
        kept += [Consent("place", giver, place, approval_id=approval_id) for place in later.places]
        kept += await self.flow.consents("named") + await self.flow.consents("release")
        await self._store.consents.renew(self._caller.workspace, schedule, kept)

    async def _for_run(self, plan: RunPlan, caller: Caller) -> list[Need]:
        family = plan.family
        is_now = plan is self.plan
        needs = []
        for member in family.walk():
            needs += await self._for_secrets(member, caller)
        if not self.plan.is_dry:
            needs += await self._for_start(plan, is_now=is_now) + await self._for_arguments(family, plan.needs)

        held = await self.flow.held() if family.tool.kind == "mcp" or plan.needs.hosts else set()
        if not (plan.is_dry and family.tool.definition.writes):
            fields = plan.args if family.tool.kind == "mcp" else None
            needs += await self._for_sending(family, plan.needs.hosts, fields, held)
        for member in family.walk():
            if hosts := member.hosts:
                needs += await self._for_hosts(family, member, hosts, caller)
        if is_now and family.tool.packages is None and family.tool.status == "draft":
            packages = await self.flow.unknown_packages(package_names(await self._source(family)))
            needs += await self._for_sending(family, packages, None, await self.flow.held())
        return needs

    async def _for_secrets(self, member: Member, caller: Caller) -> list[Need]:
        tool = member.tool
        if tool.kind == "mcp" and not member.secrets:
            return await self._for_readers(member, member.origins, caller)
        needs = []
        for secret in member.secrets:
            shown = [each.subject for each in await self.flow.consents("channel") if each.secret_id == secret.id]
            for channel in _other_readers(secret, caller):
                if channel not in shown:
                    needs.append(Need("channel", secret.name, self._asker, secret_id=secret.id, channel=channel))
            # An admin has decided for a channel that the policy names, and a person decides for their own account.
            if not secret.is_personal:
                needs += await self._for_readers(member, {system(secret.hosts)}, caller, secret.policy.channels)

            # An admin chose the secret of an MCP server.
            if tool.kind == "mcp" or is_open_read(secret, tool.definition):
                continue
            if secret.id not in [grant.secret_id for grant in await self.flow.consents("grant", tool)]:
                subject = clip(f"{secret.name} ({', '.join(secret.hosts)})", SECRET_CHARS)
                needs.append(Need("grant", subject, (secret.owner,), version_id=tool.version_id, secret_id=secret.id))
        return needs

    async def _for_readers(self, member: Member, data: set[str], caller: Caller, but: Iterable[str] = ()) -> list[Need]:
        places = set(caller.readers.places) - {caller.person.id, *but}
        return await self._for_sending(member, [PLACE + place for place in sorted(places)], None, data)

    async def _for_answers(self, member: Member, hosts: Iterable[str], caller: Caller) -> list[Need]:
        """A private host that nobody typed needs a release before guests get its first answer in a thread."""
        internal = [] if member.origins else list(filter(self.flow.is_private_host, hosts))
        named = await self.flow.subjects("named") if internal else []
        new = {system([host]) for host in internal if not covers(named, host)}
        return await self._for_readers(member, new - await self.flow.held(), caller)

    async def _for_start(self, plan: RunPlan, *, is_now: bool) -> list[Need]:
        """A call that code makes to a writing MCP tool is asked about when it is made, and so with its arguments."""
        family = plan.family
        writers = [member for member in family.walk() if member.tool.definition.writes]
        if is_now and not any(member is family or member.tool.kind == "script" for member in writers):
            return []
        needs = self._confirmations(family, writers) if writers else []
        if not is_now or self.is_repeat:
            return needs
        call = Write.of_call(family.tool.name, plan.args)
        return [need for need in needs if not (await self._is_standing(need) or await self._is_allowed(need, call))]

    def _confirmations(self, family: Member, writers: Iterable[Member]) -> list[Need]:
        needs = [Need("write", "", self._asker, version_id=family.tool.version_id, key=family.key("write"))]
        for secret in (secret for member in writers for secret in member.secrets if secret.policy.approvers):
            approvers = tuple(user for user in secret.policy.approvers if user not in self._asker)
            if not approvers:
                raise Refusal(
                    f"A write with {secret.name} needs a second person's approval, and you are its only approver."
                    " Have someone else ask for it, or have an admin add an approver."
                )
            key = family.key("second", secret.id)
            needs.append(Need("second", secret.name, approvers, secret_id=secret.id, key=key))
        return needs

    async def _for_arguments(self, member: Member, needs: Needs) -> list[Need]:
        if not needs.confirm:
            return []
        need = Need("exact", needs.confirm, self._asker, member.tool.version_id, key=member.key("exact"))
        # A repair has the thread's history and reads the tool's errors, neither of which is for those readers.
        is_repair = self._cause is not None and isinstance(self._cause.first_source, FromRepair)
        if needs.place in await self.flow.subjects("place") and not is_repair:
            return []
        if member is self.plan.family and await self._is_standing(need):
            return []
        return [replace(need, channel=needs.place)]

    async def _covers(self, need: Need, write: Write) -> bool:
        """Says whether the consent with which the run started reaches as far as this write."""
        shown = await self._shown()
        if await self._is_standing(need):
            known = [*addresses.hosts_of(shown.split()), *await self.flow.subjects("target")]
            return not write.host or covers(known, write.host)
        if need.key in self.given and await self._is_shown(write, shown):
            return True
        # Under Always allow, a tool that declares `writes` has had its arguments judged before its start.
        return await self._is_allowed(need, write, shown if self.plan.family.tool.definition.writes else "")

    async def _is_standing(self, need: Need) -> bool:
        return self.is_firing and need.key in await self.flow.subjects("write")

    async def _is_shown(self, write: Write, shown: str) -> bool:
        if not write.host:
            values = {str(value) for _, value in addresses.leaves(write.fields)}
            return bool(write.fields) and all(mentions(shown, value) for value in values)
        unseen = await self._unseen(await asyncio.to_thread(addresses.targets, write), write, shown)
        return covers(addresses.hosts_of(shown.split()), write.host) and not any(unseen)

    async def _is_allowed(self, need: Need, write: Write, shown: str = "") -> bool:
        """Says whether the asker's Always allow covers a write."""
        family = self.plan.family
        if need.kind != "write" or family.descendants not in await self.flow.subjects("always", family.tool):
            return False
        if not await self.flow.has_read():
            return True
        known = f"{shown}\n{await asyncio.to_thread(addresses.without_stray_numbers, await self._asked(), write)}"
        approved = await self.flow.subjects("target", family.tool)
        unseen = await self._unseen(await asyncio.to_thread(addresses.all_targets, write), write, known)
        hosts = [write.host] if write.host and covers(addresses.hosts_of(shown.split()), write.host) else []
        return all(text in approved or text in hosts for text in unseen)

    async def _unseen(self, targets: Iterable[Target], write: Write, shown: str) -> Iterator[str]:
        """A word of an API need only stand in the code. An address, a name or an id must have been before a person."""
        code = ""
        if write.host:
            code = "\n".join([await self._source(member) for member in self.plan.family.walk()]).casefold()
        unshown = (each for each in targets if not mentions(shown, each.text))
        return (each.text.casefold() for each in unshown if each.is_sure or not mentions(code, each.text))

    async def _shown(self) -> str:
        """Gives the words of the card before the start."""
        values = [str(value) for _, value in addresses.leaves(self._own_args())]
        return "\n".join([*values, *await self.shown_addresses(self.plan)]).casefold()

    async def _asked(self) -> str:
        """Gives what the asker has written in this thread."""
        assert self._cause is not None
        texts = [] if self.flow.schedule else [self._cause.text]
        if isinstance(self._cause.work, Invoke):
            texts += [str(value) for _, value in addresses.leaves(self.plan.args)]
        texts += await self._store.messages.typed_by(self._caller)
        return "\n".join(addresses.own_words(html.unescape(text)) for text in texts).casefold()

    def _own_args(self) -> Json:
        """Anyone may have caused the event of a firing."""
        if self._cause is not None and isinstance(self._cause.first_source, FromEvent):
            return {name: value for name, value in self.plan.args.items() if name != "event"}
        return self.plan.args

    async def _for_sending(
        self, member: Member | None, hosts: Iterable[str], fields: Json | None, data: set[str]
    ) -> list[Need]:
        """Gives the releases that a version needs to send data of these origins. With no member, any version."""
        if not private(data):
            return []
        wanted = list(hosts)
        for destination, field in await asyncio.to_thread(addresses.destinations, fields) if fields else ():
            if not await self.flow.has_seen(field, in_public=True):
                wanted.append(destination)
        needs = []
        tool = member.tool if member else None
        for destination in dict.fromkeys(wanted):
            unreleased = data - self._released_with_secrets(member, destination, data) if member else data
            if withheld := await self.flow.withheld(unreleased, destination, tool):
                version_id = tool.version_id if tool else 0
                needs.append(Need("host", destination, self._asker, version_id=version_id, origins=withheld))
        return needs

    def _released_with_secrets(self, member: Member, destination: str, data: set[str]) -> set[str]:
        """A person typed the hosts of their secret, and whoever granted one saw the hosts that the version declares."""
        for secret in member.secrets:
            if secret.owner in self._asker and covers(secret.hosts, destination):
                return data
        if member.tool.kind == "script" and covers(member.tool.definition.hosts or (), destination):
            return member.origins
        return set()

    async def _for_hosts(self, family: Member, member: Member, hosts: list[str], caller: Caller) -> list[Need]:
        """Asks in advance, and so for all the origins that the thread may come to hold during the run."""
        foreseen = set(await self.flow.held())
        for each in family.walk():
            foreseen |= each.origins or {system([host]) for host in each.hosts if self.flow.is_private_host(host)}
        return await self._for_sending(member, hosts, None, foreseen) + await self._for_answers(member, hosts, caller)

    async def _for_likely_hosts(self) -> list[Need]:
        """Code that declares no hosts mostly goes where its source and arguments point. One card can cover those."""
        plan = self.plan
        needs = await self._likely(plan.family, self._own_args(), self._caller)
        if plan.later and plan.needs.later:
            needs += await self._likely(plan.later.family, plan.later.args, plan.needs.later.caller(self._caller))
        if plan.needs.later:
            hosts = addresses.hosts_of(addresses.urls_in(plan.needs.later.prompt))
            needs += await self._for_sending(None, hosts, None, await self.flow.held())
        return needs

    async def _likely(self, family: Member, args: Json, caller: Caller) -> list[Need]:
        given = "\n".join(str(value) for _, value in addresses.leaves(args))
        needs = []
        for member in family.walk():
            if member.tool.kind == "script" and member.tool.definition.hosts is None:
                # A standard tool goes only where its arguments point.
                code = "" if member.tool.audience == PROVIDED else await self._source(member)
                hosts = addresses.hosts_of(addresses.urls_in(f"{given}\n{code}"))
                needs += await self._for_hosts(family, member, hosts, caller)
        return needs

    async def _require_not_denied(self, need: Need) -> None:
        if need.kind == "host" and await self.flow.is_denied(need.subject):
            self.was_overruled = True
            raise Refusal(
                f"This thread holds private data, and reaching {need.subject} from it was denied, so nothing was sent"
                " there. A person can allow it by writing that address in a message here."
            )

    async def _source(self, member: Member) -> str:
        tool = member.tool
        if tool.version_id not in self._sources:
            self._sources[tool.version_id] = await self._registry.source(tool) if tool.kind == "script" else ""
        return self._sources[tool.version_id]


def _other_readers(secret: Secret, caller: Caller) -> list[str]:
    """Gives the channels in which other people would see what the caller's own account gives."""
    channels = []
    if shows_to_others(secret, replace(caller, posts_to="")):
        channels.append(caller.session.channel)
    if secret.is_personal and caller.posts_to not in ("", caller.person.id):
        channels.append(caller.posts_to)
    return channels
