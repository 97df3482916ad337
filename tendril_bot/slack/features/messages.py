"""Which messages start a turn, and Stop and Retry. A message is stored before Slack gets its acknowledgement."""

import asyncio
import re
import time
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from tendril_bot.domain import CONTROLS, Ask, Caller, Json, Message, Operate, Person, Posting, Refusal, Session
from tendril_bot.domain.messages import FromButton, FromPerson
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.slack.features.triggers import watch_message
from tendril_bot.slack.inbound import content
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.views import blocks

_KEPT_FIELDS = ("ts", "text", "blocks", "attachments", "files", "channel_type", "app_context")
_STOP = re.compile(r"(?:<@[^>]*>|[\W_]){0,20}(?:stop|cancel)(?:<@[^>]*>|[\W_]){0,20}", re.IGNORECASE)
_GROUP_MENTIONS = ("<!here", "<!channel", "<!everyone", "<!subteam")


def register(on: Listeners) -> None:
    on.click("stop", _stop)
    on.change("retry", _retry)
    on.change("send_as_answer", _send_as_answer)
    on.app.event("agent_session_stopped")(on.after_ack(_native_stop))
    # Whether a reply is for us depends on the messages before it, so a thread's events are judged in order.
    on_message = partial(_on_message, WeakValueDictionary())
    on.event("message", on_message)
    on.event("app_mention", on_message)
    on.operation("catch_up", _catch_up)


async def _on_message(
    in_order: WeakValueDictionary[Session, asyncio.Lock], bot: Bot, workspace: Workspace, body: Json
) -> None:
    event = body["event"]
    channel = event["channel"]
    workspace.channels.note(channel, event.get("channel_type"), body.get("is_ext_shared_channel"))
    # An edit or a deletion holds the message that it is about.
    subject = (event.get("message") or event.get("previous_message") or event) | {"channel": channel}
    ts = event.get("deleted_ts") or subject["ts"]
    session = Session(workspace.id, channel, subject.get("thread_ts") or ts)
    async with in_order.setdefault(session, asyncio.Lock()):
        # A deleted message that has replies leaves a tombstone.
        if event.get("subtype") == "message_deleted" or subject.get("subtype") == "tombstone":
            await _on_deleted(bot, workspace, session, (event.get("previous_message") or {}) | {"ts": ts})
        elif not _is_spoken(workspace, subject):
            return
        elif event.get("subtype") == "message_changed" or event.get("edited"):
            await _on_edited(bot, workspace, session, subject, event)
        elif event.get("subtype") in content.SPOKEN_SUBTYPES:
            await _on_posted(bot, workspace, session, event)


async def _on_posted(bot: Bot, workspace: Workspace, session: Session, event: Json) -> None:
    if not await _is_for_us(bot, workspace, session, event):
        if event["type"] == "message":
            await watch_message(bot, workspace, event)
        return
    if session.channel.startswith("D") and await bot.questions.hear(workspace, session, event):
        return
    if _STOP.fullmatch(event.get("text") or "") and await _stopped(bot, workspace, session, event):
        return
    at = float(event["ts"])
    message = _message(session, event)
    if token := event.get("action_token") or (event.get("assistant_thread") or {}).get("action_token"):
        workspace.action_tokens.put(message.key, token)
    await bot.inbox.submit(message, at)
    if _mentions_us(workspace, event) and await bot.services.store.threads.heard_at(session) > at:
        # Replies have overtaken it. Reading them may take longer than Slack waits.
        work = Operate("catch_up", {"channel": session.channel, "thread": session.thread, "ts": event["ts"]})
        controls = Session(workspace.id, CONTROLS, session.channel)
        await bot.inbox.submit(Message(controls, f"catch_up:{message.key}", message.user, work, FromButton()))


async def _catch_up(bot: Bot, workspace: Workspace, stored: Message, mention: Json) -> None:
    """Judges the replies that came before their mention again, as if all had arrived in order."""
    session = Session(workspace.id, mention["channel"], mention["thread"])
    thread = workspace.client.replies(session.channel, session.thread, oldest=mention["ts"])
    later = [reply async for reply in thread if reply["ts"] > mention["ts"] and _is_spoken(workspace, reply)]
    await bot.services.store.threads.addressed_by(session, stored.user, float(mention["ts"]), is_replayed=True)
    for reply in later:
        if await _is_for_us(bot, workspace, session, reply):
            await bot.inbox.submit(_message(session, reply), float(reply["ts"]))


def _is_spoken(workspace: Workspace, message: Json) -> bool:
    return message.get("subtype") in content.SPOKEN_SUBTYPES and not workspace.wrote(message)


async def _stopped(bot: Bot, workspace: Workspace, session: Session, event: Json) -> bool:
    """Ends the writer's turns and withdraws their cards. False if they have none, so the word is for the model."""
    user = event["user"]
    is_whole_dm = session.channel.startswith("D") and "thread_ts" not in event

    def is_meant(other: Session) -> bool:
        return other == session or (is_whole_dm and other.channel == session.channel)

    if await bot.services.store.messages.has_key(workspace.id, _key(session, event)):
        return True
    caller = Caller(session, Person(user, await workspace.directory.name(user)))
    turns = await bot.inbox.stop_own(session, user, is_meant)
    if not await bot.cards.withdraw_own(caller, is_meant) + turns:
        return False
    await _store_as_answered(bot, session, event)
    return True


async def _store_as_answered(bot: Bot, session: Session, event: Json) -> None:
    """A finished message with its key makes any further delivery of this one a duplicate."""
    store = bot.services.store
    placeholder = Message(session, _key(session, event), event["user"], Ask(""))
    async with store.transaction(session.id):
        if message_id := await store.messages.add(placeholder, float(event["ts"])):
            await store.messages.finish(replace(placeholder, id=message_id), None)


async def _on_edited(bot: Bot, workspace: Workspace, session: Session, edited: Json, event: Json) -> None:
    """An edit that adds our mention is a question. Its key is the message's own, so it is answered once."""
    if session.channel.startswith("D"):
        await bot.questions.note_change(workspace, edited, is_deleted=False)
    if not _mentions_us(workspace, edited):
        if before := event.get("previous_message"):
            await watch_message(bot, workspace, edited, before)
        return
    if previous := event.get("previous_message"):
        is_new = not _mentions_us(workspace, previous)
    else:
        # Only the inbox can tell, and it forgets.
        is_new = float(edited["ts"]) > time.time() - bot.services.settings.session_days * 86_400
    if is_new and (user := await content.person_behind(workspace, edited)):
        at = float(event.get("event_ts") or event["ts"])
        await bot.services.store.threads.addressed_by(session, user, at)
        await bot.inbox.submit(_message(session, edited), at)


async def _on_deleted(bot: Bot, workspace: Workspace, session: Session, deleted: Json) -> None:
    was_for_us = session.channel.startswith("D") or _mentions_us(workspace, deleted)
    if was_for_us and deleted.get("user") and not workspace.wrote(deleted):
        # Slack may deliver the question after its deletion.
        await _store_as_answered(bot, session, deleted)
    if session.channel.startswith("D"):
        await bot.questions.note_change(workspace, deleted, is_deleted=True)
    await bot.inbox.withdraw(workspace.id, _key(session, deleted))


async def _is_for_us(bot: Bot, workspace: Workspace, session: Session, event: Json) -> bool:
    threads = bot.services.store.threads
    at = float(event["ts"])
    is_dm = session.channel.startswith("D")
    if is_dm or _mentions_us(workspace, event):
        # If Slack cannot say who wrote it, this raises, and Slack sends the event again.
        user = await content.person_behind(workspace, event)
        if user and not is_dm:
            await threads.addressed_by(session, user, at)
        if user:
            return True
    if "thread_ts" not in event:
        return False
    user = await content.known_person_behind(workspace, event)
    if user and not _mentions_others(event) and await threads.is_partner(session, user, at):
        return True
    await threads.overheard(session, user, at)
    return False


def _mentions_us(workspace: Workspace, message: Json) -> bool:
    if message.get("type") == "app_mention":
        return True
    return workspace.identity.bot_user in content.MENTION.findall(message.get("text") or "")


def _mentions_others(message: Json) -> bool:
    text = message.get("text") or ""
    return bool(content.MENTION.search(text)) or any(mention in text for mention in _GROUP_MENTIONS)


def _key(session: Session, message: Json) -> str:
    # A mention arrives as two events with different ids, so its place in the channel is what identifies it.
    return f"{session.channel}:{message['ts']}"


def _message(session: Session, event: Json) -> Message:
    source = FromPerson({name: event[name] for name in _KEPT_FIELDS if name in event})
    posting = Posting(user_team=event.get("user_team") or event.get("team"))
    return Message(session, _key(session, event), event["user"], Ask(event.get("text") or ""), source, posting)


async def _stop(click: Interaction) -> None:
    await click.bot.inbox.request_stop(click.session, click.person, int(click.value))


async def _retry(click: Interaction) -> None:
    async with click.changing():
        await click.bot.inbox.retry(click.workspace.id, int(click.value), click.person)


async def _send_as_answer(click: Interaction) -> None:
    await click.bot.questions.take_offered(click.workspace, click.session, click.person.id, click.value)


async def _native_stop(interaction: Interaction) -> None:
    event = interaction.body["event"]
    user = interaction.person.id
    session = Session(interaction.workspace.id, event["channel"], event["thread_ts"])
    if await interaction.services.store.messages.running_in(session) is None:
        # Slack leaves the status to us, even when there is nothing left to stop.
        address = Address(session, user, session.channel, session.thread)
        await interaction.bot.outbox.send([address.session_status("active")])
        return
    try:
        await interaction.bot.inbox.request_stop(session, interaction.person)
    except Refusal as refusal:
        place = {"channel": session.channel, "thread_ts": session.thread, "user": user}
        await interaction.workspace.client.call("chat.postEphemeral", text=blocks.fallback(str(refusal)), **place)
