"""The list of schedules, the form that makes one, and what a schedule says of itself."""

import asyncio
from functools import partial

import structlog

from tendril_bot.domain import EVERYONE, Json, Message, Person, Run, Tool
from tendril_bot.domain.text import compact, head_and_tail
from tendril_bot.schedules.timing import describe
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.schedules import Schedule

log = structlog.get_logger()

OUTPUT_CHARS = 1500
# A modal must open within three seconds of the click.
LOOKUP_SECONDS = 1.5
_REPEATS = {"Every day": "*", "Weekdays": "1-5", "Mondays": "1", "Every hour": "hourly"}


async def _schedules(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    schedules = await viewer.services.schedules.visible(viewer.caller)
    schedules.sort(key=lambda schedule: schedule.owner != person.id)
    return window.rows(schedules, partial(_row, person))


async def _all_schedules(viewer: Viewer, window: Window) -> Rows:
    admin = viewer.caller.person.id
    schedules = await viewer.services.schedules.all_in(viewer.caller)
    page = window.of(schedules)
    from_public = [schedule for schedule in page if schedule.audience == EVERYONE and schedule.owner != admin]
    public = await _public_channels(viewer) if from_public else set()
    rows = []
    for schedule in page:
        channels = {schedule.session.channel, schedule.to or schedule.session.channel}
        is_public = schedule.audience == EVERYONE and channels <= public
        rows.append(_admin_row(schedule, with_content=is_public or schedule.owner == admin))
    return Rows(rows, len(schedules))


async def _public_channels(viewer: Viewer) -> set[str]:
    """Asks afresh, since a channel may have turned private. Gives none if Slack does not say in time."""
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            return {channel.id for channel in await viewer.workspace.channels.joined() if not channel.is_private}
    except (SlackFailure, TimeoutError) as failure:
        log.warning("the channels could not be listed, and count as private", reason=repr(failure))
        return set()


SCHEDULES = PagedList(
    "schedules",
    "Schedules",
    _schedules,
    empty="No schedules. Ask me to do something regularly, or press Schedule under an answer.",
)
ALL_SCHEDULES = PagedList(
    "all_schedules",
    "Everyone's schedules",
    _all_schedules,
    empty="Nobody has a schedule or a trigger.",
    for_admins=True,
)


def _admin_row(schedule: Schedule, *, with_content: bool) -> Json:
    text = f"{escape(describe(schedule, with_content=with_content))} By {blocks.quiet_mention(schedule.owner)}"
    if with_content and not schedule.session.channel.startswith("D"):
        text += f", in <#{escape(schedule.session.channel)}>"
    revoke = blocks.button("Revoke", "revoke_schedule", schedule.id)
    question = f"Schedule {schedule.id} is cancelled for good, and its owner is told."
    return blocks.section(f"{text}.", blocks.confirmed(revoke, question))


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
