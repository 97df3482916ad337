"""The forms that set a schedule up, edit it and hand it over."""

from tendril_bot.domain import Json, Refusal, Tool
from tendril_bot.domain.text import compact
from tendril_bot.registry import parse_args
from tendril_bot.schedules.timing import describe, local_time
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.forms import FieldError, typed_json
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.schedules import Schedule

_REPEATS = {"Every day": "*", "Weekdays": "1-5", "Mondays": "1", "Every hour": "hourly"}
_LABELS = {"args": "Arguments, as JSON", "cron": "Cron expression", "at": "Time", "to": "Posts in", "from": "Sender"}
# A trigger's fields are named with this in front.
_ON = "on."


def schedule_form(tool: Tool, args: Json, timezone: str, metadata: str) -> Json:
    intro = f"Runs *{escape(tool.label)}* and posts here, with no model. It is silent if nothing is printed."
    if tool.definition.writes:
        intro += " It changes things, so you confirm its runs once, on a card in the thread."
    repeats = [blocks.option(label, days) for label, days in _REPEATS.items()]
    time_picker = {"type": "timepicker", "initial_time": "09:00"}
    broadcast = blocks.choice([blocks.option("Also show each result in the channel", "yes")], kind="checkboxes")
    body = [
        blocks.section(intro),
        *blocks.code(compact(args), 1),
        blocks.field("repeat", "Repeat", blocks.choice(repeats, repeats[0])),
        blocks.field("time", "At", time_picker, hint=f"In {timezone}. For Every hour, only the minutes count."),
        blocks.field("cron", "Or a cron expression", blocks.text_input(), "Such as */30 9-17 * * 1-5", optional=True),
        blocks.field("broadcast", "Where", broadcast, optional=True),
    ]
    return blocks.modal("Schedule", body, form="schedule_form", submit="Schedule", metadata=metadata)


def read_cron(values: Json) -> str:
    if typed := (values.get("cron") or "").strip():
        return typed
    hour, minute = map(int, values["time"].split(":"))
    if values["repeat"] == "hourly":
        return f"{minute} * * * *"
    return f"{minute} {hour} * * {values['repeat']}"


def edit_form(schedule: Schedule) -> Json:
    body = [blocks.section(escape(describe(schedule)))]
    for name, text in _fields(schedule).items():
        word = name.removeprefix(_ON)
        label = _LABELS.get(word, word.replace("_", " ").capitalize())
        element = blocks.text_input(text, multiline=name in ("prompt", "args"))
        body.append(blocks.field(name, label, element, optional=name not in ("prompt", "cron", "at")))
    body.append(blocks.context("To change anything else, ask me in the schedule's channel."))
    return blocks.modal("Edit schedule", body, form="edit_schedule", submit="Save", metadata=str(schedule.id))


def read_edit_form(schedule: Schedule, values: Json) -> Json:
    """Gives the arguments of the action `edit` for the fields that were changed."""
    before = _fields(schedule)
    after = {name: (values[name] or "").strip() for name in before.keys() & values.keys()}
    changes: Json = {name: text for name, text in after.items() if text != before[name] and not name.startswith(_ON)}
    if "args" in changes:
        try:
            changes["args"] = parse_args(typed_json(changes["args"] or "{}"))
        except Refusal as refusal:
            raise FieldError("args", str(refusal)) from None
    if schedule.trigger:
        kind = schedule.trigger.name
        conditions = {name.removeprefix(_ON): text for name, text in after.items() if name.startswith(_ON)}
        changes["on"] = {kind: conditions.get(kind, conditions)}
    return changes


def transfer_form(schedule: Schedule, channel: str | None) -> Json:
    hint = "It will run in their name. Unless you are an admin, it stays yours until they accept."
    body = [
        blocks.section(escape(describe(schedule))),
        blocks.field("owner", "New owner", {"type": "users_select"}, hint),
    ]
    metadata = f"{schedule.id}:{channel or ''}"
    return blocks.modal("Transfer schedule", body, form="transfer_schedule", submit="Transfer", metadata=metadata)


def _fields(schedule: Schedule) -> dict[str, str]:
    """Gives each field's text, but for one that is longer than a form holds."""
    fields = {"args": compact(schedule.args)} if schedule.message.call else {"prompt": schedule.message.text}
    if schedule.trigger:
        [(kind, given)] = schedule.trigger.as_json().items()
        conditions = given if isinstance(given, dict) else {kind: given}
        fields |= {_ON + name: text for name, text in conditions.items()}
    elif schedule.cron:
        fields["cron"] = schedule.cron
    else:
        fields["at"] = f"{local_time(schedule.next_at, schedule.timezone):%Y-%m-%dT%H:%M}"
    fields["to"] = schedule.to
    return {name: text for name, text in fields.items() if len(text) <= blocks.TEXT_CHARS}
