"""Turns a wish for a schedule into one that is ready to store, or into a refusal that says what is wrong."""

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
    Posting,
    Refusal,
    Tool,
    Work,
)
from tendril_bot.domain.text import clip, compact
from tendril_bot.domain.when import At, Cron, Trigger, When, parse_trigger
from tendril_bot.registry import Registry, check_args
from tendril_bot.schedules import timing
from tendril_bot.settings import Settings
from tendril_bot.store.schedules import NEVER, Schedule

MAX_MENTIONS = 20
MAX_WORK_CHARS = 200_000
ONLY_IN_SLACK = "A schedule posts to Slack, so it can only be created there."
# What a tool's parameters must accept as `event`.
SAMPLE_EVENT = {"text": "text", "user": "U0", "channel": "C0", "ts": "1.0", "permalink": "https://example.com/"}

_PERSON = re.compile(r"<?@?([UW](?=[A-Z_]*[0-9])[A-Z0-9_]{2,30})(?:\|[^<>]*)?>?")


@dataclass(frozen=True)
class Wish:
    """The arguments with which a schedule is asked for."""

    tool: Tool | str | None = None
    version: int | None = None
    args: Json | None = None
    prompt: str | None = None
    cron: str | None = None
    at: str | None = None
    on: Json | None = None
    broadcast: bool = False
    to: str | None = None
    mention: Sequence[str] = ()
    once: bool = False


@dataclass(frozen=True)
class SchedulePlan:
    schedule: Schedule
    # The version that it runs. None for a prompt.
    tool: Tool | None
    # People of another organisation read the channel of `to`.
    reaches_outsiders: bool = False


class ChannelLookup(Protocol):
    """What only Slack can say about a schedule. Each method raises `Refusal` if the answer is no."""

    async def destination(self, caller: Caller, to: str) -> Destination:
        """Finds a person, or a channel in which both the caller and the bot are."""

    async def require_watchable(self, caller: Caller, trigger: Trigger) -> None:
        """Checks that the trigger's events can arrive from the caller's channel."""


class Planner:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings = settings
        self._registry = registry
        # The Slack transport sets it.
        self.channels: ChannelLookup | None = None

    async def plan(self, caller: Caller, wish: Wish) -> SchedulePlan:
        if caller.person.id == OPERATOR.id:
            raise Refusal(ONLY_IN_SLACK)
        if caller.also_sees:
            raise Refusal("A schedule posts in the thread where it is set up. Ask me in a channel or in our DM.")
        prompt = (wish.prompt or "").strip()
        if bool(wish.tool) == bool(prompt):
            raise Refusal("A schedule takes either `tool` (with `args`) or `prompt`.")
        if len(prompt) + len(compact(wish.args)) > MAX_WORK_CHARS:
            raise Refusal(f"A schedule's prompt or arguments may have at most {MAX_WORK_CHARS:,} characters.")

        timezone = caller.person.timezone
        when = self._when(wish, timezone)
        trigger = None if isinstance(when, Cron | At) else when
        if trigger:
            await self._slack().require_watchable(caller, trigger)

        work: Work = Ask(prompt)
        summary = timing.summary_of_prompt(prompt)
        tool = None
        if wish.tool:
            tool = await self._schedulable(caller, wish.tool, wish.version)
            work = Invoke(pinned_call(tool, wish.args or {}, trigger))
            summary = timing.summary_of_run(tool, wish.args or {})
        destination = None
        if wish.to:
            destination = await self._slack().destination(caller, wish.to)
        schedule = Schedule(
            message=Message(caller.session, "", caller.person.id, work, posting=_posting(wish, destination)),
            summary=summary,
            audience=caller.audience,
            cron=when.expression if isinstance(when, Cron) else None,
            timezone=timezone,
            next_at=next_time(when, timezone),
            trigger=trigger,
        )
        return SchedulePlan(schedule, tool, reaches_outsiders=destination is not None and destination.has_outsiders)

    async def plan_move(self, caller: Caller, schedule: Schedule, version: int | None) -> SchedulePlan:
        """Gives the schedule as it would be with another version of its tool."""
        call = schedule.message.call
        if call is None:
            raise Refusal(f"Schedule {schedule.id} asks a prompt, so it has no version to move to.")
        if caller.person.id != schedule.owner:
            raise Refusal(f"Schedule {schedule.id} runs in its owner's name, so only they can move it.")
        # Names, secrets and consent must mean what they mean to the firings.
        if caller.also_sees or caller.session.channel != schedule.session.channel:
            raise Refusal(f"Ask me to move schedule {schedule.id} in the channel where it was set up.")
        tool = await self._schedulable(caller, call.name, version)
        if tool.version_id == call.version_id:
            raise Refusal(f"Schedule {schedule.id} already runs {tool.label}.")
        args = call.args
        if schedule.trigger:
            args = {name: value for name, value in args.items() if name != "event"}
        message = schedule.message.running(pinned_call(tool, args, schedule.trigger))
        return SchedulePlan(replace(schedule, message=message, summary=timing.summary_of_run(tool, args)), tool)

    def _when(self, wish: Wish, timezone: str) -> When:
        if sum(map(bool, (wish.cron, wish.at, wish.on))) != 1:
            raise Refusal("A schedule takes either `cron`, to repeat, or `at`, to fire once, or `on`, to watch.")
        if wish.on:
            return parse_trigger(wish.on)
        if wish.at:
            return At(timing.parse_time(wish.at, timezone, time.time()))
        cron = timing.clean_cron(wish.cron or "")
        timing.check_interval(cron, timezone, time.time(), self._settings.schedule_min_minutes)
        return Cron(cron)

    async def _schedulable(self, caller: Caller, named: Tool | str, version: int | None) -> Tool:
        tool = await self._registry.get_or_one_off(caller, named) if isinstance(named, str) else named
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


def _posting(wish: Wish, destination: Destination | None) -> Posting:
    posting = Posting(mention=tuple(_people(wish.mention)), once=wish.once)
    if destination:
        return replace(posting, to=destination.id, to_name=destination.name)
    return replace(posting, broadcast=wish.broadcast)


def next_time(when: When, timezone: str) -> float:
    """Gives the time at which the clock next fires a schedule, counted from now."""
    match when:
        case Cron():
            return timing.next_firing(when.expression, timezone, time.time())
        case At():
            return max(when.moment, time.time())
        case _:
            return NEVER


def pinned_call(tool: Tool, args: Json, trigger: Trigger | None) -> Call:
    """Checks the arguments. For a trigger, they get an empty `event` for each firing to fill, if the tool takes one."""
    if trigger and _takes_event(tool):
        check_args(tool.definition, args | {"event": SAMPLE_EVENT})
        return Call(tool.name, args | {"event": {}}, tool.version_id)
    check_args(tool.definition, args)
    return Call(tool.name, args, tool.version_id)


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
