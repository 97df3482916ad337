"""Schedules as people manage them: the lists, the buttons and forms on one, and the notices that its people get."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial

import structlog
from slack_bolt.async_app import AsyncAck, AsyncBoltContext

from tendril_bot.domain import EVERYONE, Call, Caller, Json, Message, Person, Refusal
from tendril_bot.domain.people import WebAddress
from tendril_bot.domain.text import compact
from tendril_bot.registry import parse_args
from tendril_bot.schedules.built_in import SCHEDULE, act, wish_of
from tendril_bot.schedules.notices import NOTICE, Notice, buttons
from tendril_bot.schedules.timing import describe, describe_firing, local_time
from tendril_bot.services import Services
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.slack.features.departures import take_over
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window, row_caller
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.forms import FieldError, entered, typed_json
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.forms import from_json
from tendril_bot.store.schedules import FiringRecord, Schedule

log = structlog.get_logger()

# These open a modal, which cannot wait for its turn in the inbox.
_OPENING = ("edit", "history", "transfer")

# A modal must open within three seconds of the click.
LOOKUP_SECONDS = 1.5
# What a message holds beside a notice's words.
CODE_BLOCKS = 2
_LABELS = {"args": "Arguments, as JSON", "cron": "Cron expression", "at": "Time", "to": "Posts in", "from": "Sender"}
# A trigger's fields are named with this in front.
_ON = "on."


def register(on: Listeners) -> None:
    opening = on.after_ack(_open)
    changing = on.from_inbox("change_schedule", _change)

    async def on_click(ack: AsyncAck, action: Json, body: Json, context: AsyncBoltContext) -> None:
        value = (action.get("selected_option") or action)["value"]
        await (opening if value.startswith(_OPENING) else changing)(ack, body, context)

    on.app.action(re.compile("^change_schedule"))(on_click)
    on.change("move_schedule", _change)
    on.form("edit_schedule", _edit)
    on.form("transfer_schedule", _transfer)
    on.change("revoke_schedule", _revoke_schedule)
    on.operation(NOTICE, _deliver)


async def schedule_request(services: Services, caller: Caller, args: Json, key: str) -> Message:
    """Gives the message that runs the built-in, so that a button asks for the same consent as the model does."""
    built_in = await services.registry.get(caller, SCHEDULE.name)
    return Message.invoke(caller, Call(built_in.name, args, built_in.version_id), key=key)


async def _open(click: Interaction) -> None:
    verb, number = click.value.split(":")
    schedule = await _managed(click, number)
    if verb == "edit":
        await click.open(_edit_form(schedule))
    elif verb == "transfer":
        await click.open(_transfer_form(schedule, click.channel))
    else:
        firings = await click.services.schedules.history(schedule)
        address = await click.workspace.channels.address(schedule.session.channel, schedule.session.thread)
        await click.open(_history(schedule, firings, address))


async def _change(click: Interaction) -> None:
    match click.value.split(":"):
        case ["take_over", owner]:
            await take_over(click, owner)
        case ["accept" | "decline" as verb, number]:
            transfers = click.services.transfers
            await click.tell(await transfers.answer(await click.in_private(), int(number), accepts=verb == "accept"))
        case ["update", number, offered]:
            schedule = await _managed(click, number)
            if schedule.newer != offered:
                raise Refusal(f"Schedule {schedule.id} or its tools have changed since this was offered.")
            await _move(click, schedule, {})
            await click.tell(f"I am updating schedule {schedule.id} in its thread, where it may ask for your approval.")
        case [number, version] if number.isdigit():
            await _move(click, await _managed(click, number), {"version": int(version)})
        case [verb, number]:
            caller = await click.in_private()
            async with click.changing():
                words = await act(click.services.schedules, caller, verb, int(number), click.body["trigger_id"])
            await click.tell(words)


async def _move(click: Interaction, schedule: Schedule, args: Json) -> None:
    request = await _planned(click, schedule, {"action": "move", **args})
    async with click.changing():
        await click.bot.inbox.submit(request)


async def _revoke_schedule(click: Interaction) -> None:
    caller = await row_caller(click)
    async with click.changing():
        schedule = await click.services.schedules.cancel_as_admin(caller, int(click.value))
        if schedule.owner != click.person.id:
            news = f"{click.person.name}, an admin, cancelled this schedule of yours. {describe(schedule)}"
            await click.send_dm(schedule.owner, blocks.notice(news))
    await ALL_SCHEDULES.confirm(click, f"Cancelled schedule {schedule.id}.")


async def _edit(form: Interaction) -> str:
    schedule = await _managed(form, form.view["private_metadata"])
    changes = _read_edit_form(schedule, entered(form.view))
    await form.bot.inbox.submit(await _planned(form, schedule, {"action": "edit", **changes}))
    return f"I am changing schedule {schedule.id} in its thread. If it may then do more, you approve that there."


async def _transfer(form: Interaction) -> str:
    number, _, form.channel = form.view["private_metadata"].partition(":")
    return await form.services.transfers.transfer(await form.in_private(), int(number), entered(form.view)["owner"])


async def _managed(interaction: Interaction, number: str) -> Schedule:
    return await interaction.services.schedules.managed(await interaction.in_private(), int(number))


async def _planned(interaction: Interaction, schedule: Schedule, args: Json) -> Message:
    """Plans a change before it is asked for in its thread, so that only this person sees a refusal."""
    caller = await interaction.in_thread(schedule.session)
    await interaction.services.schedules.plan_edit(caller, schedule.id, wish_of(args))
    key = f"change:{interaction.body['trigger_id']}"
    return await schedule_request(interaction.services, caller, args | {"id": schedule.id}, key)


async def _deliver(bot: Bot, workspace: Workspace, message: Message, body: Json) -> None:
    notice = from_json(Notice, body)
    address = Address(message.session, notice.to, channel=notice.to, may_redirect=False)
    link = ""
    if notice.about and notice.is_in_thread:
        address = Address(notice.about, notice.to, notice.about.channel, notice.about.thread, may_redirect=False)
    elif notice.about:
        link = await workspace.channels.permalink(notice.about.channel, notice.about.thread)
    async with bot.services.store.transaction(message.session.id):
        await bot.outbox.send([address.post(_notice_message(notice, link))])
        await bot.services.store.messages.finish_operation(message)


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


def _shown(description: str) -> str:
    return blocks.with_names(escape(description), blocks.quiet_mention)


def _admin_row(schedule: Schedule, *, with_content: bool) -> Json:
    text = f"{_shown(describe(schedule, with_content=with_content))} By {blocks.quiet_mention(schedule.owner)}"
    if with_content and not schedule.session.channel.startswith("D"):
        text += f", in <#{escape(schedule.session.channel)}>"
    revoke = blocks.button("Revoke", "revoke_schedule", schedule.id)
    question = f"Schedule {schedule.id} is cancelled for good, and its owner is told."
    return blocks.section(f"{text}.", blocks.confirmed(revoke, question))


def _row(viewer: Viewer, schedule: Schedule) -> Json:
    person = viewer.caller.person
    sentences = [_shown(viewer.services.schedules.describe(schedule))]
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
    return blocks.section(text, blocks.menu("change_schedule", "Manage", options))


def _choices(person: Person, schedule: Schedule) -> dict[str, str]:
    choices = {} if schedule.trigger else {"Run now": f"run:{schedule.id}"}
    if schedule.held or schedule.failed:
        choices |= buttons(schedule.id, "replay", "discard")
    if schedule.owner == person.id:
        choices |= buttons(schedule.id, "edit")
        if schedule.newer:
            choices["Update"] = f"update:{schedule.id}:{schedule.newer}"
    return choices | buttons(schedule.id, "history", "transfer", "resume" if schedule.paused else "pause", "cancel")


def _history(schedule: Schedule, firings: Sequence[FiringRecord], address: WebAddress) -> Json:
    body = [blocks.section(_shown(describe(schedule)))]
    for firing in firings:
        link = address.link(schedule.session.channel, firing.thread, None)
        body.append(blocks.context(f"{escape(describe_firing(schedule, firing, with_detail=True))} <{link}|Thread>"))
    if not firings:
        body.append(blocks.context("It has not fired lately."))
    return blocks.modal("History", body)


def _notice_message(notice: Notice, link: str) -> Json:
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


def _edit_form(schedule: Schedule) -> Json:
    body = [blocks.section(_shown(describe(schedule)))]
    for name, text in _fields(schedule).items():
        word = name.removeprefix(_ON)
        label = _LABELS.get(word, word.replace("_", " ").capitalize())
        element = blocks.text_input(text, multiline=name in ("prompt", "args"))
        body.append(blocks.field(name, label, element, optional=name not in ("prompt", "cron", "at")))
    body.append(blocks.context("To change anything else, ask me in the schedule's channel."))
    return blocks.modal("Edit schedule", body, form="edit_schedule", submit="Save", metadata=str(schedule.id))


def _read_edit_form(schedule: Schedule, values: Json) -> Json:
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


def _transfer_form(schedule: Schedule, channel: str | None) -> Json:
    hint = "It will run in their name. Unless you are an admin, it stays yours until they accept."
    body = [
        blocks.section(_shown(describe(schedule))),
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
