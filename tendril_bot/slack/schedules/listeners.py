"""The buttons and forms on a schedule, and the notices that its people get."""

import re
from functools import partial

from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltContext

from tendril_bot.domain import Call, Caller, Json, Message, Operate, Refusal
from tendril_bot.schedules.built_in import SCHEDULE, act, wish_of
from tendril_bot.schedules.notices import NOTICE, Notice
from tendril_bot.schedules.transfers import DEPARTURE
from tendril_bot.services import Services
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.listeners.interaction import Interaction, handled_after_ack, handled_as_form, handled_from_inbox
from tendril_bot.slack.schedules import forms, views
from tendril_bot.slack.schedules.departures import look_into, take_over
from tendril_bot.slack.views.forms import entered
from tendril_bot.store.forms import from_json
from tendril_bot.store.schedules import Schedule

# These open a modal, which cannot wait for its turn in the inbox.
_OPENING = ("edit", "history", "transfer")


def register(app: AsyncApp, bot: Bot) -> None:
    opening = handled_after_ack(bot, _open)
    changing = handled_from_inbox(bot, "change_schedule", _change)

    async def on_click(ack: AsyncAck, action: Json, body: Json, context: AsyncBoltContext) -> None:
        value = (action.get("selected_option") or action)["value"]
        await (opening if value.startswith(_OPENING) else changing)(ack, body, context)

    app.action(re.compile("^change_schedule"))(on_click)
    app.action("move_schedule")(handled_from_inbox(bot, "move_schedule", _change))
    app.view("edit_schedule")(handled_as_form(bot, _edit))
    app.view("transfer_schedule")(handled_as_form(bot, _transfer))
    bot.operations[NOTICE] = partial(_deliver, bot)
    bot.operations[DEPARTURE] = partial(look_into, bot)


async def schedule_request(services: Services, caller: Caller, args: Json, key: str) -> Message:
    """Gives the message that runs the built-in, so that a button asks for the same consent as the model does."""
    built_in = await services.registry.get(caller, SCHEDULE.name)
    return Message.invoke(caller, Call(built_in.name, args, built_in.version_id), key=key)


async def _open(click: Interaction) -> None:
    verb, number = click.value.split(":")
    schedule = await _managed(click, number)
    if verb == "edit":
        await click.open(forms.edit_form(schedule))
    elif verb == "transfer":
        await click.open(forms.transfer_form(schedule, click.channel))
    else:
        firings = await click.services.schedules.history(schedule)
        address = await click.workspace.channels.address(schedule.session.channel, schedule.session.thread)
        await click.open(views.history(schedule, firings, address))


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


async def _edit(form: Interaction) -> str:
    schedule = await _managed(form, form.view["private_metadata"])
    changes = forms.read_edit_form(schedule, entered(form.view))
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


async def _deliver(bot: Bot, message: Message) -> None:
    assert isinstance(message.work, Operate)
    notice = from_json(Notice, message.work.body)
    workspace = await bot.workspaces.get(message.session.workspace)
    if workspace is None:
        return
    address = Address(message.session, notice.to, channel=notice.to, may_redirect=False)
    link = ""
    if notice.about and notice.is_in_thread:
        address = Address(notice.about, notice.to, notice.about.channel, notice.about.thread, may_redirect=False)
    elif notice.about:
        link = await workspace.channels.permalink(notice.about.channel, notice.about.thread)
    async with bot.services.store.transaction(message.session.id):
        await bot.outbox.send([address.post(views.notice_message(notice, link))])
        await bot.services.store.messages.finish_operation(message)
