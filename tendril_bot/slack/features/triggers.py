"""The messages, mails and reactions that fire triggers. Each is stored before Slack gets its acknowledgement."""

import re
import time
from collections.abc import Sequence
from functools import partial

import structlog

from tendril_bot.domain import CONTROLS, Json, Message, Operate, Session
from tendril_bot.domain.messages import FromButton, FromTrigger
from tendril_bot.domain.when import Heard, OnMessage, OnReaction
from tendril_bot.slack.api.client import SlackRefused
from tendril_bot.slack.api.directory import SLACKS_OWN_USERS
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.inbound import content
from tendril_bot.slack.interaction import Listeners
from tendril_bot.store.schedules import Schedule

log = structlog.get_logger()

MAX_TEXT_CHARS = 40_000
_LABELLED_LINK = re.compile(r"<[a-z][^<>|]*\|([^<>]+)>")


def register(on: Listeners) -> None:
    on.event("reaction_added", _on_reaction)
    on.operation("reaction", _watch_reaction)


async def _on_reaction(bot: Bot, workspace: Workspace, body: Json) -> None:
    event = body["event"]
    item = event.get("item", {})
    if item.get("type") != "message" or workspace.wrote(event):
        return
    if await _waiting_for(bot, workspace, item["channel"], event["reaction"]):
        # The event holds neither the message nor its thread, and reading them may take longer than Slack waits.
        session = Session(workspace.id, CONTROLS, item["channel"])
        key = f"reaction:{item['channel']}:{item['ts']}:{event['reaction']}:{event['event_ts']}"
        reaction = {"reaction": event["reaction"], "reacted_by": event["user"]}
        work = Operate("reaction", {"channel": item["channel"], "ts": item["ts"], "reaction": reaction})
        await bot.inbox.submit(Message(session, key, event["user"], work, FromButton()))


async def watch_message(bot: Bot, workspace: Workspace, message: Json, before: Json | None = None) -> None:
    """Fires the triggers that a message matches, and did not match `before` an edit. Bots report progress by editing.

    Where nothing watches, it costs one indexed read.
    """
    is_mail = any(map(content.is_mail, message.get("files") or ()))
    if workspace.wrote(message) or (message.get("user") in SLACKS_OWN_USERS and not is_mail):
        return
    store = bot.services.store.schedules
    channel = message["channel"]
    watching = await store.watching(workspace.id, channel)
    if not watching:
        return
    event = _event(channel, message)
    matching = _matching(watching, message)
    if before:
        matched = {schedule.id for schedule in _matching(matching, before)}
        matching = [schedule for schedule in matching if schedule.id not in matched]
    if matching and event["is_bot"] and "thread_ts" in event:
        # A bot's reply to our own post is how a loop begins.
        is_under_ours = message.get("parent_user_id") == workspace.identity.bot_user
        if is_under_ours or await store.has_posted_in(Session(workspace.id, channel, event["thread_ts"])):
            return
    await _fire(bot, workspace, matching, event)


async def _watch_reaction(bot: Bot, workspace: Workspace, _stored: Message, body: Json) -> None:
    """If Slack is down this raises, and the inbox tries it again later."""
    channel, ts, reaction = body["channel"], body["ts"], body["reaction"]
    try:
        reply = await workspace.client.call(
            "conversations.replies", channel=channel, ts=ts, oldest=ts, latest=ts, inclusive=True
        )
    except SlackRefused as refusal:
        log.warning("a message that got a reaction could not be read", channel=channel, reason=str(refusal))
        return
    for message in reply["messages"]:
        if message["ts"] == ts and not workspace.wrote(message):
            schedules = await _waiting_for(bot, workspace, channel, reaction["reaction"])
            await bot.services.store.once_possible(
                partial(_fire, bot, workspace, schedules, _event(channel, message) | reaction)
            )


async def _waiting_for(bot: Bot, workspace: Workspace, channel: str, reaction: str) -> list[Schedule]:
    watching = await bot.services.store.schedules.watching(workspace.id, channel)
    return [each for each in watching if isinstance(each.trigger, OnReaction) and each.trigger.matches(reaction)]


def _matching(schedules: Sequence[Schedule], message: Json) -> list[Schedule]:
    """Searches a message's text twice: with each link's label alone, as people see it, and in full."""
    wire_text = content.wire_text(message)
    forms = (content.as_typed(text)[:MAX_TEXT_CHARS] for text in (_LABELLED_LINK.sub(r"\1", wire_text), wire_text))
    senders = frozenset(message.get(name, "") for name in ("user", "bot_id", "app_id"))
    heard = Heard(senders, "\n".join(forms))
    return [each for each in schedules if isinstance(each.trigger, OnMessage) and each.trigger.matches(heard)]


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
    """A message fires a trigger once, however often Slack tells of it or people react."""
    if not schedules:
        return
    permalink = await workspace.channels.permalink(event["channel"], event["ts"], event.get("thread_ts"))
    event = event | {"permalink": permalink}
    async with bot.services.store.transaction(event["channel"]):
        for schedule in schedules:
            source = FromTrigger(schedule.id, time.time(), event, author=event["user"])
            await bot.services.schedules.firings.on_event(schedule, source, occasion=event["ts"])
