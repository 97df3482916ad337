"""The buttons on a schedule, and the messages and reactions that fire triggers."""

import re
from collections.abc import Sequence
from functools import partial

import structlog
from slack_bolt.async_app import AsyncApp, AsyncBoltContext

from tendril_bot.domain import CONTROLS, Call, Caller, Json, Message, Operate, Session
from tendril_bot.domain.sources import FromButton
from tendril_bot.schedules.built_in import SCHEDULE
from tendril_bot.schedules.timing import describe
from tendril_bot.services import Services
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.directory import SLACKS_OWN_USERS
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.inbound import content
from tendril_bot.slack.listeners.interaction import Interaction, handled_from_inbox
from tendril_bot.slack.schedules.views import storm_notice
from tendril_bot.store.deliveries import Post
from tendril_bot.store.schedules import Schedule
from tendril_bot.work.triggers import Cap, fire_trigger

log = structlog.get_logger()

MAX_TEXT_CHARS = 40_000
_LABELLED_LINK = re.compile(r"<[a-z][^<>|]*\|([^<>]+)>")


def register(app: AsyncApp, bot: Bot) -> None:
    async def on_reaction(event: Json, context: AsyncBoltContext) -> None:
        workspace = await bot.workspaces.get(context.team_id or "")
        item = event.get("item", {})
        if workspace is None or item.get("type") != "message" or workspace.wrote(event):
            return
        reaction = {"reaction": event["reaction"], "reacted_by": event["user"]}
        if _matching(await bot.services.store.schedules.watching(workspace.id, item["channel"]), reaction):
            # The event holds neither the message nor its thread, and reading them may take longer than Slack waits.
            session = Session(workspace.id, CONTROLS, item["channel"])
            key = f"reaction:{item['channel']}:{item['ts']}:{event['reaction']}:{event['event_ts']}"
            work = Operate("reaction", {"channel": item["channel"], "ts": item["ts"], "reaction": reaction})
            await bot.inbox.submit(Message(session, key, event["user"], work, FromButton()))

    async def follow_reaction(stored: Message) -> None:
        assert isinstance(stored.work, Operate)
        if workspace := await bot.workspaces.get(stored.session.workspace):
            await _watch_reaction(bot, workspace, **stored.work.body)

    app.event("reaction_added")(on_reaction)
    bot.operations["reaction"] = follow_reaction
    app.action("change_schedule")(handled_from_inbox(bot, "change_schedule", _change))
    app.action("move_schedule")(handled_from_inbox(bot, "move_schedule", _move))


async def schedule_request(services: Services, caller: Caller, args: Json, key: str) -> Message:
    """Gives the message that runs the built-in, so that a button asks for the same consent as the model does."""
    built_in = await services.registry.get(caller, SCHEDULE.name)
    return Message.invoke(caller, Call(built_in.name, args, built_in.version_id), key=key)


async def _change(click: Interaction) -> None:
    verb, number = click.value.split(":")
    schedule_id = int(number)
    schedules = click.services.schedules
    caller = await click.in_private()
    async with click.changing():
        if verb == "pause":
            words = describe(await schedules.pause(caller, schedule_id))
        elif verb == "resume":
            words = f"Resumed. {describe(await schedules.resume(caller, schedule_id))}"
        else:
            words = f"Cancelled schedule {(await schedules.cancel(caller, schedule_id)).id}."
    await click.tell(words)


async def _move(click: Interaction) -> None:
    schedule_id, version = map(int, click.value.split(":"))
    schedules = click.services.schedules
    schedule = await schedules.managed(await click.in_private(), schedule_id)
    caller = await click.in_thread(schedule.session)
    # Planned first, so that only the person who clicked sees a refusal.
    await schedules.plan_move(caller, schedule_id, version)
    args = {"action": "move", "id": schedule_id, "version": version}
    request = await schedule_request(click.services, caller, args, key=f"move:{click.body['trigger_id']}")
    async with click.changing():
        await click.bot.inbox.submit(request)


async def watch_message(bot: Bot, workspace: Workspace, message: Json, before: Json | None = None) -> None:
    """Fires the triggers that a message matches, and did not match `before` an edit. Bots report progress by editing.

    Where nothing watches, it costs one indexed read.
    """
    if workspace.wrote(message) or message.get("user") in SLACKS_OWN_USERS:
        return
    channel = message["channel"]
    watching = await bot.services.store.schedules.watching(workspace.id, channel)
    if not watching:
        return
    event = _event(channel, message)
    if event["is_bot"] and message.get("parent_user_id") == workspace.identity.bot_user:
        return  # A bot's reply to our own post is how a loop begins.
    matching = _matching(watching, _searchable(channel, message))
    if before:
        matched = {schedule.id for schedule in _matching(matching, _searchable(channel, before))}
        matching = [schedule for schedule in matching if schedule.id not in matched]
    await _fire(bot, workspace, matching, event)


async def _watch_reaction(bot: Bot, workspace: Workspace, channel: str, ts: str, reaction: Json) -> None:
    try:
        reply = await workspace.client.call_with_retries(
            "conversations.replies", channel=channel, ts=ts, oldest=ts, latest=ts, inclusive=True
        )
    except SlackFailure as failure:
        log.warning("a message that got a reaction could not be read", channel=channel, reason=str(failure))
        return
    for message in reply["messages"]:
        if message["ts"] == ts and not workspace.wrote(message):
            matching = _matching(await bot.services.store.schedules.watching(workspace.id, channel), reaction)
            event = _event(channel, message) | reaction
            await bot.services.store.once_possible(partial(_fire, bot, workspace, matching, event))


def _matching(schedules: Sequence[Schedule], event: Json) -> list[Schedule]:
    return [schedule for schedule in schedules if schedule.trigger and schedule.trigger.matches(event)]


def _searchable(channel: str, message: Json) -> Json:
    """Gives a message's event with its text twice: with each link's label alone, as people see it, and in full."""
    event = _event(channel, message)
    as_shown = content.as_typed(_LABELLED_LINK.sub(r"\1", content.wire_text(message)))[:MAX_TEXT_CHARS]
    return event | {"text": f"{as_shown}\n{event['text']}"}


def _event(channel: str, message: Json) -> Json:
    """Gives a message as a tool gets it, but for its permalink."""
    event = {
        "text": content.as_typed(content.wire_text(message))[:MAX_TEXT_CHARS],
        "user": message.get("user") or message.get("bot_id") or "",
        "channel": channel,
        "ts": message["ts"],
        "is_bot": bool(message.get("bot_id")) or content.is_from_bot(message),
    }
    event |= {name: message[name] for name in ("bot_id", "app_id") if message.get(name)}
    if message.get("thread_ts", message["ts"]) != message["ts"]:
        event["thread_ts"] = message["thread_ts"]
    return event


async def _fire(bot: Bot, workspace: Workspace, schedules: Sequence[Schedule], event: Json) -> None:
    async def on_storm(firing: Message, cap: Cap) -> None:
        words = storm_notice(firing, cap.firings, cap.period)
        await bot.outbox.send([Address.of(firing).delivery_of(Post(message=words))])

    for schedule in schedules:
        permalink = await workspace.channels.permalink(event["channel"], event["ts"], event.get("thread_ts"))
        await fire_trigger(bot.services, bot.inbox, schedule, event | {"permalink": permalink}, on_storm)
