"""`schedule`, the built-in capability: search finds it and `execute` runs it."""

import uuid

from tendril_bot.consent.origins import WORKSPACE
from tendril_bot.domain import Caller, Definition, Json, Refusal
from tendril_bot.domain.messages import FromEvent, FromRepair, FromReplies
from tendril_bot.registry import parse_args
from tendril_bot.running.built_ins import BuiltIn, Later, Needs
from tendril_bot.running.context import RunContext
from tendril_bot.schedules.firings import other_readers
from tendril_bot.schedules.planning import SchedulePlan, Wish
from tendril_bot.schedules.rules import FIRINGS_LISTED, Schedules
from tendril_bot.schedules.timing import describe_firing, describe_wanted
from tendril_bot.schedules.transfers import Transfers
from tendril_bot.store.origins import holder

MAX_LISTED = 40

_FIELDS = ("tool", "version", "args", "prompt", "cron", "at", "on", "to", "mention", "once", "broadcast")
# The arguments that each action takes.
_ACTIONS = {
    "create": _FIELDS,
    "list": (),
    "edit": ("id", *_FIELDS),
    "move": ("id", "version"),
    "transfer": ("id", "owner"),
    **dict.fromkeys(("run", "history", "replay", "discard", "pause", "resume", "cancel"), ("id",)),
}
_PLANNED = ("create", "edit", "move")

SCHEDULE = Definition(
    name="schedule",
    capability=(
        "Runs a tool (with args) or a prompt on a cron, at a time, or on each message, reaction or webhook; takes to,"
        " mention and once. Other actions list schedules, or act on one by id."
    ),
    triggers=(
        "do this every day, every weekday morning, hourly, daily, weekly or monthly",
        "remind me tomorrow, tonight or later",
        "watch or monitor this, and tell me when it changes",
        "whenever someone posts, mails or reacts in this channel; triage every alert here",
        "receive a webhook from GitHub, Stripe, Linear, PagerDuty or Sentry",
        "list, pause or cancel my recurring schedules and reminders",
        "edit a schedule, run it now, see its history, replay held events or hand it over",
    ),
    hosts=(),
    parameters={
        "type": "object",
        "properties": {
            "action": {
                "enum": list(_ACTIONS),
                "default": "create",
                "description": "edit changes the fields given. move takes newer versions. run fires now."
                " replay fires held and failed events, and discard drops them.",
            },
            "tool": {"type": "string", "description": "A working tool. Give this or prompt."},
            "version": {"type": "integer", "description": "Default: the current one."},
            "args": {"type": ["object", "string"]},
            "prompt": {"type": "string", "description": "What you will be asked each time."},
            "cron": {"type": "string", "description": "Five fields, in the requester's time zone. 1#2: second Monday."},
            "at": {"type": "string", "description": "ISO 8601."},
            "on": {
                "type": ["object", "string"],
                "description": "{message: {from?: id, contains?, not_contains?}}, {reaction: name} or {webhook:"
                " {secret: NAME}}. A tool gets args.event: text, user, channel, ts, permalink; or body, headers.",
            },
            "to": {"type": "string", "description": "A channel or a person's id: post there, not in the thread."},
            "mention": {"type": ["array", "string"], "items": {"type": "string"}, "description": "Ids it may ping."},
            "once": {"type": "boolean", "description": "End after the first post."},
            "broadcast": {"type": "boolean", "description": "Also show each post in the channel."},
            "id": {"type": "integer"},
            "owner": {"type": "string", "description": "The id of the person to transfer it to."},
        },
        "additionalProperties": False,
    },
)


def schedule_built_in(schedules: Schedules, transfers: Transfers) -> BuiltIn:
    actions = ScheduleActions(schedules, transfers)
    return BuiltIn(SCHEDULE, actions.run, actions.needs)


class ScheduleActions:
    def __init__(self, schedules: Schedules, transfers: Transfers) -> None:
        self._schedules = schedules
        self._transfers = transfers

    async def needs(self, args: Json, context: RunContext) -> Needs:
        """Says all that the firings will need, so that it is confirmed now and none of them stalls."""
        action = _allowed_action(args, context)
        if action in ("cancel", "discard", "transfer") and not context.flow.schedule and await context.flow.has_read():
            # Whatever the thread has read may have asked for it, and it is not the asker's to lose or to give.
            schedule = await self._schedules.managed(context.caller, int(args["id"]))
            person = context.caller.person
            if schedule.owner != person.id or (action == "transfer" and person.is_admin):
                return Needs(changes=True, confirm=f"It will {action} schedule {schedule.id}, in your name.")
        if action not in _PLANNED:
            return Needs(changes=action not in ("list", "history"))
        plan = await self._plan(action, args, context.caller)
        if not plan.widens:
            return Needs(changes=True)
        wanted = plan.schedule
        call = wanted.message.call
        later = Later(
            tool=plan.tool,
            args=call.args if call else {},
            pins=call.pins if call else {},
            prompt=wanted.message.text,
            summary=describe_wanted(wanted),
            places=(wanted.to,) if wanted.to else (),
            has_outsiders=plan.reaches_outsiders,
        )
        confirm = ""
        # Where a moved schedule posts was confirmed when it was set up.
        if action != "move" and other_readers(wanted.message):
            confirm = "It will post elsewhere, in your name."
        return Needs(changes=True, later=later, confirm=confirm)

    async def run(self, args: Json, context: RunContext) -> str:
        action = _allowed_action(args, context)
        words = await self._run(action, args, context)
        # The words show a schedule's arguments, and its history shows errors from other threads.
        await context.flow.read([holder("schedule", int(args["id"]))] if args.get("id") else [])
        await context.flow.add([WORKSPACE] if action == "history" else [])
        return words

    async def _run(self, action: str, args: Json, context: RunContext) -> str:
        if action in _PLANNED:
            return await self._store(action, args, context)
        if action == "list":
            return await self._list(context)
        if action == "history":
            return await self._history(context.caller, int(args["id"]))
        if action == "transfer":
            return await self._transfers.transfer(context.caller, int(args["id"]), args["owner"])
        request = context.cause.root if context.cause else str(uuid.uuid4())
        return await act(self._schedules, context.caller, action, int(args["id"]), request)

    async def _store(self, action: str, args: Json, context: RunContext) -> str:
        caller = context.caller
        plan = await self._plan(action, args, caller)
        save = self._schedules.add if action == "create" else self._schedules.edit
        async with self._schedules.transaction(caller.workspace):
            schedule = await save(caller, plan.schedule)
            await context.keep_consent(schedule.id)
        words = self._schedules.describe(schedule)
        if context.cause and not context.cause.asks_model:
            # A button led to this, so nothing in the thread says who pressed it.
            return f"{caller.person.name} {'set this up' if action == 'create' else 'changed this'}. {words}"
        return words

    async def _plan(self, action: str, args: Json, caller: Caller) -> SchedulePlan:
        if action == "create":
            return await self._schedules.plan(caller, wish_of(args))
        return await self._schedules.plan_edit(caller, int(args["id"]), wish_of(args))

    async def _list(self, context: RunContext) -> str:
        caller = context.caller
        if caller.posts_to:
            raise Refusal("This answer goes to another channel, so this channel's schedules cannot be listed in it.")
        found = await self._schedules.visible(caller)
        found.sort(key=lambda schedule: schedule.owner != caller.person.id)
        shown = found if context.parent else found[:MAX_LISTED]
        await context.flow.read([holder("schedule", schedule.id) for schedule in shown])
        lines = [self._schedules.describe(schedule) for schedule in shown]
        if len(found) > len(shown):
            lines.append(f"… and {len(found) - MAX_LISTED} more.")
        return "\n".join(lines) or "There are no schedules here."

    async def _history(self, caller: Caller, schedule_id: int) -> str:
        schedule = await self._schedules.managed(caller, schedule_id)
        firings = await self._schedules.history(schedule)
        lines = [f"- {describe_firing(schedule, each, with_detail=not caller.has_outsiders)}" for each in firings]
        heading = f"Its latest firings, up to {FIRINGS_LISTED}:" if lines else "It has not fired lately."
        return "\n".join([self._schedules.describe(schedule), heading, *lines])


async def act(schedules: Schedules, caller: Caller, action: str, schedule_id: int, request: str) -> str:
    """Carries out an action that takes only an id, for the model or for a button."""
    match action:
        case "run":
            return await schedules.run_now(caller, schedule_id, request)
        case "replay":
            return await schedules.replay(caller, schedule_id)
        case "discard":
            return await schedules.discard(caller, schedule_id)
        case "pause":
            return schedules.describe(await schedules.pause(caller, schedule_id))
        case "resume":
            return f"Resumed. {schedules.describe(await schedules.resume(caller, schedule_id))}"
        case "cancel":
            return f"Cancelled schedule {(await schedules.cancel(caller, schedule_id)).id}."
    raise Refusal(f"A schedule has no action {action}.")


def wish_of(args: Json) -> Wish:
    """Models often send an object as JSON text, and a list of one as its only item."""
    given = {name: value for name, value in args.items() if name in _FIELDS}
    for name in given.keys() & {"args", "on"}:
        given[name] = parse_args(given[name])
    if isinstance(given.get("mention"), str):
        given["mention"] = given["mention"].replace(",", " ").split()
    return Wish(**given, is_move=args.get("action") == "move")


def _allowed_action(args: Json, context: RunContext) -> str:
    action: str = args.get("action", "create")
    takes = _ACTIONS[action]
    # Models fill what they mean to leave out with blanks.
    if stray := [name for name, value in args.items() if value and name not in ("action", *takes)]:
        remedy = "Nothing was done. The action `edit` changes a schedule's fields."
        raise Refusal(f"`{'`, `'.join(stray)}` does not apply to the action `{action}`. {remedy}")
    for name in ("id", "owner"):
        if name in takes and name not in args:
            raise Refusal(f"For the action `{action}`, give its `{name}`. The action `list` shows the schedules.")
    cause = context.cause
    if cause is None or cause.schedule_id is None or action == "list":
        return action
    if action not in ("history", "pause", "resume", "cancel"):
        raise Refusal(f"This turn was started by a schedule, and may not {action} one. Just do the task.")
    # Such a turn has read what anybody could have written, or answers to readers who may not see other schedules.
    is_confined = isinstance(cause.first_source, FromEvent | FromRepair | FromReplies) or bool(context.caller.posts_to)
    if is_confined and (action not in ("pause", "cancel") or args["id"] != cause.schedule_id):
        raise Refusal("This turn may only pause or cancel the schedule that started it.")
    return action
