"""Handing a schedule, or all that a person keeps for the team, to someone else. What is private never changes hands."""

from dataclasses import dataclass, replace

from tendril_bot.domain import EVERYONE, OPERATOR, Caller, Operate, Person, Refusal, dm_audience
from tendril_bot.domain.text import clip
from tendril_bot.domain.when import OnWebhook
from tendril_bot.schedules.notices import Notice, buttons, submit_errand
from tendril_bot.schedules.planning import person_id
from tendril_bot.schedules.rules import Schedules
from tendril_bot.schedules.timing import describe
from tendril_bot.secrets.vault import Vault
from tendril_bot.store.schedules import Schedule
from tendril_bot.store.secrets import Secret
from tendril_bot.store.store import Store

NAMES_CHARS = 700
DEPARTURE = "departure"


@dataclass(frozen=True)
class Holdings:
    """What one person keeps for the team."""

    schedules: list[Schedule]
    tools: list[str]
    secrets: list[str]

    def in_words(self) -> str:
        """Names a schedule by its id alone, since it may be a private channel's. Empty if there is nothing."""
        ids = [str(schedule.id) for schedule in self.schedules]
        groups = {"Schedules": ids, "Workspace secrets": self.secrets, "Shared tools": self.tools}
        return " ".join(f"{title}: {clip(', '.join(names), NAMES_CHARS)}." for title, names in groups.items() if names)


class Transfers:
    def __init__(self, store: Store, schedules: Schedules, vault: Vault) -> None:
        self._store = store
        self._schedules = schedules
        self._vault = vault

    async def transfer(self, caller: Caller, schedule_id: int, named: str) -> str:
        """An admin hands a schedule over. Anyone else offers it, as it would run in the new owner's name."""
        schedule = await self._schedules.managed(caller, schedule_id)
        person = await self._heir(caller, named)
        heir = person.id
        await self._require_fit(schedule, heir)
        async with self._store.transaction(caller.workspace):
            schedule = await self._schedules.managed(caller, schedule_id)
            if not caller.person.is_admin:
                await self._store.schedules.offer(schedule, heir)
                words = f"{caller.person.name} offers you a schedule, which would run in your name."
                offer = Notice(heir, f"{words} {describe(schedule)}", buttons(schedule.id, "accept", "decline"))
                await replace(offer, about=schedule.session).send(self._store, caller.workspace)
                return f"I have offered schedule {schedule.id} to {person.name}. It stays yours until they accept."
            words = f"{caller.person.name}, an admin, gave schedule {schedule.id} to"
            await self._tell(caller, heir, f"{words} you. {describe(await self._hand_over(caller, schedule, heir))}")
            await self._tell(caller, schedule.owner, f"{words} someone else.")
        return f"Schedule {schedule.id} now belongs to {person.name}."

    async def answer(self, caller: Caller, schedule_id: int, *, accepts: bool) -> str:
        if accepts:
            await self._require_fit(await self._offered(caller, schedule_id), caller.person.id)
        async with self._store.transaction(caller.workspace):
            schedule = await self._offered(caller, schedule_id)
            verdict = "accepted" if accepts else "declined"
            await self._tell(caller, schedule.owner, f"{caller.person.name} {verdict} schedule {schedule.id}.")
            if accepts:
                return f"It is yours. {describe(await self._hand_over(caller, schedule, caller.person.id))}"
            await self._store.schedules.offer(schedule, None)
        return f"Declined. Schedule {schedule.id} stays with its owner."

    async def holdings(self, workspace: str, owner: str) -> Holdings:
        store = self._store
        schedules = [each for each in await store.schedules.of_owner(workspace, owner) if not _is_private(each)]
        tools = await store.owners.names("tools", workspace, owner)
        return Holdings(schedules, tools, await store.owners.names("secrets", workspace, owner))

    async def transfer_all(self, caller: Caller, owner: str, named: str) -> str:
        """Hands over a person's holdings, and says what went and what had to stay."""
        if not caller.person.is_admin:
            raise Refusal("Only an admin can hand over all that a person has. You can transfer a schedule of your own.")
        workspace = caller.workspace
        owner = OPERATOR.id if owner == OPERATOR.id else _person_id(owner)
        heir = (await self._heir(caller, named)).id
        if heir == owner:
            raise Refusal("Name two different people.")
        fit = set()
        obstacles = []
        for schedule in (await self.holdings(workspace, owner)).schedules:
            try:
                await self._require_fit(schedule, heir)
                fit.add(schedule.id)
            except Refusal as refusal:
                obstacles.append(str(refusal))
        async with self._store.transaction(workspace):
            theirs = await self._store.schedules.of_owner(workspace, owner)
            moved = Holdings(
                [await self._hand_over(caller, schedule, heir) for schedule in theirs if schedule.id in fit],
                await self._store.owners.hand_over("tools", workspace, owner, heir),
                await self._store.owners.hand_over("secrets", workspace, owner, heir),
            )
            for name in (*moved.tools, *moved.secrets):
                await self._store.audit.record(caller, "transferred", name, outcome=f"to {heir}", audience=EVERYONE)
            if names := moved.in_words():
                await self._tell(caller, heir, f"These are now yours, by the wish of {caller.person.name}. {names}")
        return "\n".join([f"Handed over. {names}" if names else "Nothing was handed over.", *obstacles])

    async def _heir(self, caller: Caller, named: str) -> Person:
        if channels := self._schedules.planner.channels:
            return await channels.heir(caller, named)
        return Person(_person_id(named))

    async def _require_fit(self, schedule: Schedule, heir: str) -> None:
        if schedule.owner == heir:
            raise Refusal(f"Schedule {schedule.id} belongs to that person already.")
        if _is_private(schedule):
            raise Refusal(f"Schedule {schedule.id} is private to its owner, so it cannot change hands.")
        if schedule.audience != EVERYONE:
            raise Refusal(f"Schedule {schedule.id} is a private channel's, so it stays. A member can set it up anew.")
        if channels := self._schedules.planner.channels:
            await channels.require_member(schedule, heir)
        if isinstance(schedule.trigger, OnWebhook):
            ours = await webhook_secret(self._vault, schedule)
            theirs = await webhook_secret(self._vault, _owned_by(schedule, heir))
            if ours != theirs:
                raise Refusal(f"Schedule {schedule.id} is signed with a secret that the new owner may not use.")

    async def _offered(self, caller: Caller, schedule_id: int) -> Schedule:
        schedule = await self._store.schedules.get(caller.workspace, schedule_id)
        if schedule is None or schedule.offered_to != caller.person.id:
            raise Refusal("That offer has been answered, or its schedule has changed since.")
        return schedule

    async def _hand_over(self, caller: Caller, schedule: Schedule, heir: str) -> Schedule:
        schedule = _owned_by(schedule, heir)
        await self._store.schedules.update(schedule)
        await self._store.schedules.clear_troubles(schedule)
        await self._schedules.record(caller, "transferred", schedule)
        if schedule.pause_reason in ("owner_gone", "owner_out"):
            return await self._schedules.restart(schedule)
        return schedule

    async def _tell(self, caller: Caller, user: str, words: str) -> None:
        if user != caller.person.id:
            await Notice(user, words).send(self._store, caller.workspace)


async def report_departure(store: Store, workspace: str, user: str) -> None:
    """Has the transport look into a person who seems to have left. Reporting them twice does no harm."""
    await submit_errand(store, workspace, user, Operate(DEPARTURE, {}))


def _person_id(named: str) -> str:
    person = person_id(named)
    if person is None:
        raise Refusal(f"{clip(named)!r} is not a person. Mention them, or give their id, such as U0123ABC.")
    return person


async def webhook_secret(vault: Vault, schedule: Schedule) -> Secret | None:
    """Gives the secret that a webhook's requests are checked with, if its owner may still use one of that name."""
    assert isinstance(schedule.trigger, OnWebhook)
    secret = (await vault.usable(schedule.caller, with_own=True)).get(schedule.trigger.secret)
    return secret if secret and secret.kind == "webhook" else None


def _is_private(schedule: Schedule) -> bool:
    return schedule.audience == dm_audience(schedule.owner) or schedule.to == schedule.owner


def _owned_by(schedule: Schedule, user: str) -> Schedule:
    return replace(schedule, message=replace(schedule.message, user=user))
