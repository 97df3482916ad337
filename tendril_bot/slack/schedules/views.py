"""The list of schedules, one's history, and what a schedule says of itself."""

import asyncio
from collections.abc import Sequence
from functools import partial

import structlog

from tendril_bot.domain import EVERYONE, Json, Person
from tendril_bot.domain.people import WebAddress
from tendril_bot.schedules.notices import Notice, buttons
from tendril_bot.schedules.timing import describe, describe_firing
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.firings import FiringRecord
from tendril_bot.store.schedules import Schedule

log = structlog.get_logger()

# A modal must open within three seconds of the click.
LOOKUP_SECONDS = 1.5
# What a message holds beside a notice's words.
CODE_BLOCKS = 2


async def _schedules(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    schedules = await viewer.services.schedules.visible(viewer.caller)
    schedules.sort(key=lambda schedule: schedule.owner != person.id)
    return window.rows(schedules, partial(_row, viewer))


async def _all_schedules(viewer: Viewer, window: Window) -> Rows:
    admin = viewer.caller.person.id
    schedules = await viewer.services.store.schedules.in_workspace(viewer.caller.workspace)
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


def _row(viewer: Viewer, schedule: Schedule) -> Json:
    person = viewer.caller.person
    sentences = [escape(viewer.services.schedules.describe(schedule))]
    if schedule.session.channel.startswith("D"):
        sentences.append("In your DMs.")
    else:
        sentences.append(f"In <#{schedule.session.channel}>.")
    if schedule.owner != person.id:
        sentences.append(f"By {blocks.quiet_mention(schedule.owner)}.")
    text = " ".join(sentences)
    if not person.manages(schedule.owner):
        return blocks.section(text)
    options = [blocks.option(label, value) for label, value in _choices(person, schedule).items()]
    menu = blocks.choice(options) | {"action_id": "change_schedule", "placeholder": blocks.plain("Manage")}
    return blocks.section(text, menu)


def _choices(person: Person, schedule: Schedule) -> dict[str, str]:
    choices = {} if schedule.trigger else {"Run now": f"run:{schedule.id}"}
    if schedule.held or schedule.failed:
        choices |= buttons(schedule.id, "replay", "discard")
    if schedule.owner == person.id:
        choices |= buttons(schedule.id, "edit")
        if schedule.newer:
            choices["Update"] = f"update:{schedule.id}:{schedule.newer}"
    return choices | buttons(schedule.id, "history", "transfer", "resume" if schedule.paused else "pause", "cancel")


def history(schedule: Schedule, firings: Sequence[FiringRecord], address: WebAddress) -> Json:
    body = [blocks.section(escape(describe(schedule)))]
    for firing in firings:
        link = address.link(schedule.session.channel, firing.thread, None)
        body.append(blocks.context(f"{escape(describe_firing(schedule, firing, with_detail=True))} <{link}|Thread>"))
    if not firings:
        body.append(blocks.context("It has not fired lately."))
    return blocks.modal("History", body)


def notice_message(notice: Notice, link: str) -> Json:
    text = blocks.fallback(notice.words)
    if notice.is_in_thread:
        text = f"<@{notice.to}>, {text}"
    body = [blocks.marked(blocks.section(text))]
    for heading, listing in notice.listings.items():
        body += [blocks.context(heading), *blocks.code(listing, CODE_BLOCKS // len(notice.listings))]
    if link:
        body.append(blocks.context(f"<{link}|Open the thread>"))
    if choices := [blocks.button(label, f"change_schedule:{label}", value) for label, value in notice.buttons.items()]:
        body.append(blocks.actions(*choices))
    return {"text": text, "blocks": body}
