"""Turns a wish for a schedule, or for a change to one, into one that is ready to store, or into a refusal."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tendril_bot.domain import (
    OPERATOR,
    Ask,
    Call,
    Caller,
    Destination,
    Invoke,
    Json,
    Message,
    Person,
    Posting,
    Refusal,
    Tool,
)
from tendril_bot.domain.text import clip, compact
from tendril_bot.domain.when import At, Cron, OnWebhook, Trigger, When, is_within, parse_trigger
from tendril_bot.registry import Registry, check_args
from tendril_bot.running.runner import Runner
from tendril_bot.schedules import timing
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.schedules import NEVER, Schedule

MAX_MENTIONS = 20
MAX_WORK_CHARS = 200_000
# A year has 52 of some weekdays and 53 of others.
SAME_RATE = 1.03
ONLY_IN_SLACK = "A schedule posts to Slack, so it can only be created there."
ONE_WORK = "A schedule takes either `tool` (with `args`) or `prompt`."
ONE_TIME = "A schedule takes either `cron`, to repeat, or `at`, to fire once, or `on`, to watch."

_PERSON = re.compile(r"<?@?([UW](?=[A-Z_]*[0-9])[A-Z0-9_]{2,30})(?:\|[^<>]*)?>?")


@dataclass(frozen=True)
class Wish:
    """The arguments with which a schedule is asked for or edited. An edit leaves alone what is None."""

    tool: str | None = None
    version: int | None = None
    args: Json | None = None
    prompt: str | None = None
    cron: str | None = None
    at: str | None = None
    on: Json | None = None
    broadcast: bool | None = None
    to: str | None = None
    mention: Sequence[str] | None = None
    once: bool | None = None
    # Takes the current versions of its tool and of the tools that that calls.
    is_move: bool = False


@dataclass(frozen=True)
class SchedulePlan:
    schedule: Schedule
    # The version that it runs. None for a prompt.
    tool: Tool | None
    # People of another organisation read the channel of `to`.
    reaches_outsiders: bool = False
    # It may do something that was not agreed to before.
    widens: bool = True


class ChannelLookup(Protocol):
    """What only Slack can say about a schedule. Each method raises `Refusal` if the answer is no."""

    async def destination(self, caller: Caller, to: str) -> Destination:
        """Finds a person, or a channel in which both the caller and the bot are."""

    async def require_watchable(self, caller: Caller, trigger: Trigger) -> None:
        """Checks that the trigger's events can arrive from the caller's channel."""

    async def heir(self, caller: Caller, named: str) -> Person:
        """Finds a full member of the workspace."""

    async def require_member(self, schedule: Schedule, user: str) -> None:
        """Checks that a person is in the channels that the schedule uses."""


class Planner:
    def __init__(self, settings: Settings, registry: Registry, vault: Vault, runner: Runner) -> None:
        self._settings = settings
        self._registry = registry
        self._vault = vault
        self._runner = runner
        # The Slack transport sets it.
        self.channels: ChannelLookup | None = None

    async def plan(self, caller: Caller, wish: Wish) -> SchedulePlan:
        if caller.person.id == OPERATOR.id:
            raise Refusal(ONLY_IN_SLACK)
        if caller.also_sees:
            raise Refusal("A schedule posts in the thread where it is set up. Ask me in a channel or in our DM.")
        if not (wish.tool or (wish.prompt or "").strip()):
            raise Refusal(ONE_WORK)
        if not (wish.cron or wish.at or wish.on):
            raise Refusal(ONE_TIME)
        message = Message(caller.session, "", caller.person.id, Ask(""))
        blank = Schedule(message, summary="", audience=caller.audience, cron=None, timezone="UTC", next_at=NEVER)
        return await self._granted(caller, blank, wish)

    async def plan_edit(self, caller: Caller, old: Schedule, wish: Wish) -> SchedulePlan:
        verb = "move" if wish.is_move else "edit"
        if wish.is_move and old.message.call is None:
            raise Refusal(f"Schedule {old.id} asks a prompt, so it has no version to move to.")
        if caller.person.id != old.owner:
            raise Refusal(f"Schedule {old.id} runs in its owner's name, so only they can {verb} it.")
        # Names, secrets and consent must mean what they mean to the firings.
        if caller.also_sees or caller.session.channel != old.session.channel:
            raise Refusal(f"Ask me to {verb} schedule {old.id} in the channel where it was set up, or use my Home tab.")
        plan = await self._granted(caller, old, wish)
        if not plan.schedule.repeats(old):
            return replace(plan, widens=_widens(old, plan.schedule))
        if wish.is_move and plan.tool:
            raise Refusal(f"Schedule {old.id} already runs {plan.tool.label}.")
        raise Refusal(f"That changes nothing about schedule {old.id}.")

    async def _granted(self, caller: Caller, schedule: Schedule, wish: Wish) -> SchedulePlan:
        """Gives the schedule with all that the wish names."""
        prompt = (wish.prompt or "").strip()
        if len(prompt) + len(compact(wish.args)) > MAX_WORK_CHARS:
            raise Refusal(f"A schedule's prompt or arguments may have at most {MAX_WORK_CHARS:,} characters.")
        timed = await self._with_time(caller, schedule, wish)
        tool = None
        if prompt or not (wish.tool or schedule.message.call):
            if wish.tool or wish.args or wish.version:
                raise Refusal(ONE_WORK)
            prompt = prompt or schedule.message.text
            message = replace(schedule.message, work=Ask(prompt))
            summary = timing.summary_of_prompt(prompt)
        else:
            tool, call = await self._call(caller, schedule, wish)
            message = replace(schedule.message, work=Invoke(_with_event(tool, call, timed.trigger)))
            summary = timing.summary_of_run(tool, call.args)

        posting = schedule.message.posting
        destination = None
        if to := (posting.to if wish.to is None else wish.to):
            destination = await self._slack().destination(caller, to)
        message = replace(message, posting=_posting(posting, wish, destination))
        newer = "" if wish.is_move or tool is None else schedule.newer
        wanted = replace(timed, message=message, summary=summary, newer=newer)
        return SchedulePlan(wanted, tool, reaches_outsiders=destination is not None and destination.has_outsiders)

    async def _with_time(self, caller: Caller, schedule: Schedule, wish: Wish) -> Schedule:
        given = sum(map(bool, (wish.cron, wish.at, wish.on)))
        if not given:
            return schedule
        if given > 1:
            raise Refusal(ONE_TIME)
        timezone = caller.person.timezone
        when = await self._when(caller, wish)
        return replace(
            schedule,
            cron=when.expression if isinstance(when, Cron) else None,
            trigger=None if isinstance(when, Cron | At) else when,
            timezone=timezone,
            next_at=next_time(when, timezone),
        )

    async def _when(self, caller: Caller, wish: Wish) -> When:
        timezone = caller.person.timezone
        if wish.on:
            trigger = parse_trigger(wish.on)
            await self._slack().require_watchable(caller, trigger)
            if isinstance(trigger, OnWebhook):
                await self._require_reachable(caller, trigger)
            return trigger
        if wish.at:
            return At(timing.parse_time(wish.at, timezone, time.time()))
        cron = timing.clean_cron(wish.cron or "")
        timing.check_days(cron)
        timing.check_interval(cron, timezone, time.time(), self._settings.schedule_min_minutes)
        return Cron(cron)

    async def _require_reachable(self, caller: Caller, trigger: OnWebhook) -> None:
        if not self._settings.public_url:
            raise Refusal("I have no public address for a webhook. The operator can set TENDRIL_PUBLIC_URL.")
        [secret] = await self._vault.named(caller, [trigger.secret], needed_by="the webhook", with_own=True)
        if secret.kind != "webhook":
            raise Refusal(f"{secret.name} is a secret of the kind {secret.kind}. This takes one of the kind webhook.")

    async def _call(self, caller: Caller, schedule: Schedule, wish: Wish) -> tuple[Tool, Call]:
        """A schedule keeps its versions unless the wish names others, and its arguments unless it names a new tool."""
        old = schedule.message.call
        name = wish.tool or (old.name if old else "")
        args = wish.args or {}
        if old and old.name == name:
            if wish.args is None:
                args = schedule.args
            if wish.version is None and not wish.is_move:
                return await self._registry.version(caller, old.version_id), replace(old, args=args)
        tool = await self._schedulable(caller, name, wish.version)
        return tool, Call(tool.name, args, tool.version_id, pins=await self._runner.pins(caller, tool))

    async def _schedulable(self, caller: Caller, name: str, version: int | None) -> Tool:
        tool = await self._registry.get_or_one_off(caller, name)
        if version is not None and version != tool.version:
            versions = {other.version: other for other in await self._registry.history(caller, tool.name)}
            if version not in versions:
                raise Refusal(f"{tool.name} has no such version here.")
            tool = versions[version]
        tool.require_enabled(to="be scheduled")
        if tool.is_one_off:
            raise Refusal(f"{tool.name} is a one-off, which goes with its thread. Store it to keep, then schedule it.")
        if tool.kind == "skill":
            raise Refusal(f"{tool.name} is a skill, which only the model can follow. Name it in a `prompt`.")
        if tool.status == "draft":
            raise Refusal(f"{tool.label} has not run successfully yet. Run it once, then schedule it.")
        if tool.name == "schedule":
            raise Refusal("A schedule cannot run `schedule` itself.")
        return tool

    def _slack(self) -> ChannelLookup:
        if self.channels is None:
            raise Refusal(ONLY_IN_SLACK)
        return self.channels


def _posting(posting: Posting, wish: Wish, destination: Destination | None) -> Posting:
    if wish.mention is not None:
        posting = replace(posting, mention=tuple(_people(wish.mention)))
    if wish.once is not None:
        posting = replace(posting, once=wish.once)
    if destination is None:
        broadcast = posting.broadcast if wish.broadcast is None else wish.broadcast
        return replace(posting, to="", to_name="", broadcast=broadcast)
    if wish.broadcast:
        raise Refusal("`broadcast` does not apply with `to`, whose posts are at the top level already.")
    if destination.id == posting.to:
        return posting
    return replace(posting, to=destination.id, to_name=destination.name, broadcast=False)


def _widens(old: Schedule, new: Schedule) -> bool:
    """Says whether it would do something else, for other readers, for longer or more often."""
    before, after = old.message.posting, new.message.posting
    if new.message.work != old.message.work or after.to != before.to:
        return True
    if after.broadcast > before.broadcast or after.once < before.once or set(after.mention) - set(before.mention):
        return True
    if new.trigger and old.trigger:
        return not is_within(new.trigger, old.trigger)
    if new.cron and old.cron:
        return timing.firings_a_day(new.cron) > timing.firings_a_day(old.cron) * SAME_RATE
    return not isinstance(new.when, At)


def next_time(when: When, timezone: str) -> float:
    """Gives the time at which the clock next fires a schedule, counted from now."""
    match when:
        case Cron():
            return timing.next_firing(when.expression, timezone, time.time())
        case At():
            return max(when.moment, time.time())
        case _:
            return NEVER


def _with_event(tool: Tool, call: Call, trigger: Trigger | None) -> Call:
    """Checks the arguments. For a trigger, they get an empty `event` for each firing to fill, if the tool takes one."""
    if not (trigger and _takes_event(tool)):
        check_args(tool.definition, call.args)
        return call
    # What an event holds is known only once it comes.
    parameters = tool.definition.parameters or {}
    any_event = parameters | {"properties": parameters.get("properties", {}) | {"event": {}}}
    check_args(replace(tool.definition, parameters=any_event), call.args | {"event": {}})
    return replace(call, args=call.args | {"event": {}})


def _takes_event(tool: Tool) -> bool:
    """A built-in or an MCP server is not sent what it does not ask for."""
    parameters = tool.definition.parameters or {}
    if "event" in parameters.get("properties", {}):
        return True
    return tool.kind == "script" and parameters.get("additionalProperties") is not False


def person_id(reference: str) -> str | None:
    """Gives the id in `U123`, `@U123` or `<@U123|name>`, and None for anything else."""
    match = _PERSON.fullmatch(reference.strip())
    return match[1] if match else None


def _people(mention: Sequence[str]) -> list[str]:
    if len(mention) > MAX_MENTIONS:
        raise Refusal(f"A schedule may mention at most {MAX_MENTIONS} people.")
    people = set()
    for given in mention:
        person = person_id(given)
        if person is None:
            raise Refusal(
                f"`mention` takes the ids of people, and {clip(given)!r} is none. A whole channel or group is never"
                " pinged. slack.people finds ids."
            )
        people.add(person)
    return sorted(people)
