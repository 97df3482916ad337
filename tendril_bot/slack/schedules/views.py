"""The list of schedules, the form that makes one, and what a schedule says of itself."""

from collections.abc import Sequence

from tendril_bot.domain import Json, Message, Person, Run, Tool
from tendril_bot.domain.text import compact, head_and_tail
from tendril_bot.schedules.timing import describe
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import MAX_ROWS, more_rows
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.schedules import Schedule

OUTPUT_CHARS = 1500
_REPEATS = {"Every day": "*", "Weekdays": "1-5", "Mondays": "1", "Every hour": "hourly"}


def schedule_list(person: Person, schedules: Sequence[Schedule], limit: int = MAX_ROWS) -> list[Json]:
    own_first = sorted(schedules, key=lambda schedule: schedule.owner != person.id)
    rows = [_row(person, schedule) for schedule in own_first[:limit]]
    rows += more_rows("schedules", len(schedules), limit)
    if not rows:
        rows = [blocks.context("No schedules. Ask me to do something regularly, or press Schedule under an answer.")]
    return [blocks.header("Schedules"), *rows]


def _row(person: Person, schedule: Schedule) -> Json:
    sentences = [escape(describe(schedule))]
    if schedule.session.channel.startswith("D"):
        sentences.append("In your DMs.")
    else:
        sentences.append(f"In <#{schedule.session.channel}>.")
    if schedule.owner != person.id:
        sentences.append(f"By {blocks.quiet_mention(schedule.owner)}.")
    text = " ".join(sentences)
    if not person.manages(schedule.owner):
        return blocks.section(text)
    verbs = ("resume" if schedule.paused else "pause", "cancel")
    options = [blocks.option(verb.title(), f"{verb}:{schedule.id}") for verb in verbs]
    return blocks.section(text, {"type": "overflow", "action_id": "change_schedule", "options": options})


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


def notice(words: str, ping: str | None = None) -> Json:
    """Gives a message of one paragraph, which notifies the person `ping` and nobody else."""
    text = blocks.fallback(words)
    if ping:
        text = f"<@{ping}>, {text}"
    return {"text": text, "blocks": [blocks.marked(blocks.section(text))]}


def storm_notice(firing: Message, firings: int, period: str) -> Json:
    words = (
        f"schedule {firing.schedule_id} has reached its cap of {firings} firings in {period}, so I am skipping this"
        " message and others until the rate falls. They will not be made up for."
    )
    return notice(words, ping=firing.user)


def repair_offer(repair: Message, run: Run, diff: str, *, in_thread: bool) -> Json:
    """Shows a schedule's owner what the repair changed and what it now prints, with the button that accepts it."""
    headline = f"<@{repair.user}>, {escape(run.tool.label)} works with the arguments of schedule {repair.schedule_id}."
    label = f"Move to v{run.tool.version} and resume"
    buttons = [blocks.button(label, "move_schedule", f"{repair.schedule_id}:{run.tool.version}", style="primary")]
    if in_thread:
        buttons.append(blocks.button("View code", "view_code", run.id))
    body = [
        blocks.marked(blocks.section(f"{headline} This is what changed:")),
        *blocks.code(diff, 2),
        blocks.section("It now prints:"),
        *blocks.code(head_and_tail(run.output.strip(), OUTPUT_CHARS) or "(nothing)", 1),
        blocks.actions(*buttons),
    ]
    return {"text": headline, "blocks": body}
