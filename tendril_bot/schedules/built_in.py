"""`schedule`, the built-in capability: search finds it and `execute` runs it."""

from tendril_bot.domain import Caller, Definition, Json, Refusal
from tendril_bot.domain.sources import FromEvent, FromRepair
from tendril_bot.registry import parse_args
from tendril_bot.running.built_ins import BuiltIn, Later, Needs
from tendril_bot.running.context import RunContext
from tendril_bot.schedules.firings import other_readers
from tendril_bot.schedules.planning import SchedulePlan, Wish
from tendril_bot.schedules.rules import Schedules
from tendril_bot.schedules.timing import describe, describe_wanted

MAX_LISTED = 40

SCHEDULE = Definition(
    name="schedule",
    capability=(
        "Runs a tool (with args) or a prompt on a cron, at a time, or on each message or reaction here; takes to,"
        " mention and once. Other actions: list, and pause, resume, cancel or move by id."
    ),
    triggers=(
        "do this every day, every weekday morning, hourly, daily, weekly or monthly",
        "remind me tomorrow, tonight or later",
        "watch or monitor this, and tell me when it changes",
        "whenever someone posts or reacts in this channel; triage every alert here",
        "list, pause or cancel my recurring schedules and reminders",
    ),
    hosts=(),
    parameters={
        "type": "object",
        "properties": {
            "action": {"enum": ["create", "list", "cancel", "pause", "resume", "move"], "default": "create"},
            "tool": {"type": "string", "description": "A working tool. Give this or prompt."},
            "version": {"type": "integer", "description": "To create or move to. Default: the current one."},
            "args": {"type": ["object", "string"]},
            "prompt": {"type": "string", "description": "What you will be asked each time."},
            "cron": {"type": "string", "description": "Five fields, in the requester's time zone."},
            "at": {"type": "string", "description": "ISO 8601."},
            "on": {
                "type": ["object", "string"],
                "description": "{message: {from?: id, contains?}} or {reaction: name}. A tool gets args.event:"
                " text, user, channel, ts, permalink.",
            },
            "to": {"type": "string", "description": "A channel or a person's id: post there, not in the thread."},
            "mention": {"type": ["array", "string"], "items": {"type": "string"}, "description": "Ids it may ping."},
            "once": {"type": "boolean", "description": "End after the first post."},
            "broadcast": {"type": "boolean", "description": "Also show each post in the channel."},
            "id": {"type": "integer"},
        },
        "additionalProperties": False,
    },
)


def schedule_built_in(schedules: Schedules) -> BuiltIn:
    actions = ScheduleActions(schedules)
    return BuiltIn(SCHEDULE, actions.run, actions.needs)


class ScheduleActions:
    def __init__(self, schedules: Schedules) -> None:
        self._schedules = schedules

    async def needs(self, args: Json, context: RunContext) -> Needs:
        """Says all that the firings will need, so that it is confirmed now and none of them stalls."""
        action = _allowed_action(args, context)
        if action not in ("create", "move"):
            return Needs(changes=action != "list")
        plan = await self._plan(action, args, context.caller)
        wanted = plan.schedule
        call = wanted.message.call
        later = Later(
            tool=plan.tool,
            args=call.args if call else {},
            prompt=wanted.message.text,
            places=(wanted.to,) if wanted.to else (),
            has_outsiders=plan.reaches_outsiders,
        )
        confirm = ""
        # Where a moved schedule posts was confirmed when it was set up.
        if action == "create" and other_readers(wanted.message):
            confirm = f"It will post elsewhere, in your name: {describe_wanted(wanted)}"
        return Needs(changes=True, later=later, confirm=confirm)

    async def run(self, args: Json, context: RunContext) -> str:
        caller = context.caller
        match action := _allowed_action(args, context):
            case "list":
                return await self._list(caller)
            case "cancel":
                return f"Cancelled schedule {(await self._schedules.cancel(caller, int(args['id']))).id}."
            case "pause":
                return describe(await self._schedules.pause(caller, int(args["id"])))
            case "resume":
                return describe(await self._schedules.resume(caller, int(args["id"])))
        plan = await self._plan(action, args, caller)
        async with self._schedules.transaction():
            if action == "move":
                schedule = await self._schedules.move(caller, plan.schedule)
            else:
                schedule = await self._schedules.add(caller, plan.schedule)
            await context.keep_consent(schedule.id)
        if context.cause and not context.cause.asks_model:
            # A button led to this, so nothing in the thread says who pressed it.
            return f"{caller.person.name} set this up. {describe(schedule)}"
        return describe(schedule)

    async def _plan(self, action: str, args: Json, caller: Caller) -> SchedulePlan:
        if action == "move":
            return await self._schedules.plan_move(caller, int(args["id"]), args.get("version"))
        return await self._schedules.plan(caller, _wish(args))

    async def _list(self, caller: Caller) -> str:
        if caller.posts_to:
            raise Refusal("This answer goes to another channel, so this channel's schedules cannot be listed in it.")
        found = await self._schedules.visible(caller)
        found.sort(key=lambda schedule: schedule.owner != caller.person.id)
        lines = [describe(schedule) for schedule in found[:MAX_LISTED]]
        if len(found) > MAX_LISTED:
            lines.append(f"… and {len(found) - MAX_LISTED} more.")
        return "\n".join(lines) or "There are no schedules here."


def _allowed_action(args: Json, context: RunContext) -> str:
    action: str = args.get("action", "create")
    if action not in ("create", "list") and "id" not in args:
        raise Refusal(f"To {action} a schedule, give its `id`. The action `list` shows them.")
    cause = context.cause
    if cause is None or cause.schedule_id is None or action == "list":
        return action
    if action in ("create", "move"):
        raise Refusal(f"This turn was started by a schedule, and may not {action} one. Just do the task.")
    # Such a turn has read what anybody could have written, or answers to readers who may not see other schedules.
    is_confined = isinstance(cause.first_source, FromEvent | FromRepair) or bool(context.caller.posts_to)
    if is_confined and (action == "resume" or args["id"] != cause.schedule_id):
        raise Refusal("This turn may only pause or cancel the schedule that started it.")
    return action


def _wish(args: Json) -> Wish:
    """Models often send an object as JSON text, and a list of one as its only item."""
    given = {name: value for name, value in args.items() if name not in ("action", "id")}
    given["args"] = parse_args(given.get("args"))
    given["on"] = parse_args(given.get("on"))
    if isinstance(given.get("mention"), str):
        given["mention"] = given["mention"].replace(",", " ").split()
    return Wish(**given)
