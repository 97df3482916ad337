"""What the model gets to see of a Slack message: its text, its files, and the thread before it."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import structlog

from tendril_bot.domain import EVERYONE, Caller, Json, Message, Refusal, Request, Seen, Session, channel_audience
from tendril_bot.domain.messages import FromReplies
from tendril_bot.domain.text import count, head_and_tail, listed, one_line
from tendril_bot.services import Services
from tendril_bot.slack.api.channels import NAMES_SECONDS
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.directory import NAME_CHARS
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.inbound import content
from tendril_bot.slack.inbound.shared_files import SharedFiles, shares_in
from tendril_bot.slack.views.blocks import marker_of
from tendril_bot.store.origins import holder

log = structlog.get_logger()

THREAD_SECONDS = 5
MAX_EARLIER_MESSAGES = 200
# Slack tries an event three more times, the last after five minutes.
REDELIVERY_SECONDS = 600

MAX_PEOPLE = 20
OUTSIDERS = "People from another organisation read your answer. Say nothing that is internal."

MAX_NAMES = 20
DM_EXCHANGES = 3
DM_QUESTION_CHARS = 1000
NO_TEXT = "(They called you, and wrote nothing else.)"
UNREAD = "This thread's earlier messages could not be read, because Slack did not give them in time."
TOO_LONG = "This thread is longer than I read at once, so I left out some of its earlier text."
QUOTE_TOO_LONG = "What you forwarded is longer than I read at once, so I left out its middle. Share it as a file."


@dataclass(frozen=True)
class Earlier:
    # Oldest first.
    messages: tuple[Json, ...] = ()
    # Slack gave every message up to the request.
    is_whole: bool = True
    # If it did not, the last one that it gave.
    read_until: str | None = None
    # There were more than are kept, so the oldest replies were dropped.
    is_cut: bool = False
    # Slack was not asked, since no event has told of anything unread.
    is_assumed: bool = False
    # The person who wrote each message, by its `ts`. None stands for a bot.
    people: dict[str, str | None] = field(default_factory=dict)


async def read_earlier(workspace: Workspace, session: Session, seen: Seen, before: str) -> Earlier:
    """Gives what Slack delivers in time. A distributed app gets only 15 messages a minute."""
    root = []
    replies: deque[Json] = deque(maxlen=MAX_EARLIER_MESSAGES)
    is_cut = False
    is_whole = True
    read_until = None
    deadline = time.monotonic() + THREAD_SECONDS
    thread = workspace.client.replies(
        session.channel, session.thread, oldest=seen.until, latest=before, deadline=deadline
    )
    try:
        async with asyncio.timeout(THREAD_SECONDS):
            async for message in thread:
                if not (seen.until or "") < message["ts"] < before:
                    continue
                read_until = message["ts"]
                if message["ts"] in seen.also or not is_worth_reading(workspace, message):
                    continue
                # Our own answers are in the history, unless the session has expired since.
                if workspace.wrote(message) and seen.until:
                    continue
                if message["ts"] == session.thread:
                    root.append(message)
                else:
                    is_cut = len(replies) == MAX_EARLIER_MESSAGES
                    replies.append(message)
    except (SlackFailure, TimeoutError) as failure:
        log.warning("a thread was not read to its end", session=session.id, reason=str(failure) or "too slow")
        is_whole = False
    messages = (*root, *replies)
    people = await content.people_behind(workspace, messages)
    return Earlier(messages, is_whole=is_whole, read_until=read_until, is_cut=is_cut, people=people)


def is_worth_reading(workspace: Workspace, message: Json) -> bool:
    """False for Slack's notices, such as who joined, and for our own lists of steps."""
    if workspace.wrote(message) and "status" in (marker_of(message.get("blocks") or []) or ""):
        return False
    return message.get("subtype") in content.SPOKEN_SUBTYPES


async def surroundings(workspace: Workspace, caller: Caller, people: Iterable[str], channels: dict[str, str]) -> str:
    """`people` may be mentioned, the most relevant first. `channels` has the name of each id in the message."""
    lines = [f"Slack, in {await _place(workspace, caller)}."]
    if caller.readers.has_outsiders:
        lines.append(OUTSIDERS)
    users = list(dict.fromkeys([caller.person.id, *people]))[:MAX_PEOPLE]
    names = await workspace.directory.names(users)
    named = ", ".join(f"{one_line(names[user], NAME_CHARS)} <@{user}>" for user in users)
    lines.append(f"You can mention only: {named}.")
    if channels:
        named = ", ".join(f"#{one_line(name, NAME_CHARS)} is {channel}" for channel, name in channels.items())
        lines.append(f"Channels named: {named}.")
    return "\n".join(lines)


async def _place(workspace: Workspace, caller: Caller) -> str:
    if caller.also_sees:
        return "a reply that only the requester sees"
    channel = await workspace.channels.get_or_assume(caller.session.channel, NAMES_SECONDS)
    if channel.is_dm:
        return "the requester's DM, which only they read"
    if channel.is_group_dm:
        return f"a group DM ({channel.id}), which only its members read"
    name = (await workspace.channels.with_name(channel)).name
    label = f"#{name} ({channel.id})" if name else channel.id
    if caller.audience == EVERYONE:
        return f"the public channel {label}, which the whole workspace can read"
    return f"the private channel {label}, which only its members read"


async def _viewed(workspace: Workspace, caller: Caller, event: Json) -> list[str]:
    """Says what the person has open beside the agent view's DM. It names the message, since it holds for no other."""
    for entity in (event.get("app_context") or {}).get("entities") or []:
        kind = entity.get("type", "").removeprefix("slack#/types/")
        if kind not in ("channel_id", "message_context"):
            continue
        viewed = entity["value"] if kind == "message_context" else {"channel_id": entity["value"]}
        channel = await workspace.channels.get_or_assume(viewed["channel_id"], NAMES_SECONDS)
        if channel.is_dm or not await caller.may_read(channel_audience(channel.id)):
            continue
        name = one_line((await workspace.channels.with_name(channel)).name, NAME_CHARS)
        line = f"At message {event['ts']}, the requester is looking at #{name} ({channel.id}): that is “this channel”."
        if ts := viewed.get("message_ts"):
            line += f" They have this thread open: {await workspace.channels.permalink(channel.id, ts)}"
        return [line]
    return []


class Reader:
    def __init__(self, services: Services, workspace: Workspace, message: Message) -> None:
        self._services = services
        self._settings = services.settings
        self._store = services.store
        self._workspace = workspace
        self._message = message
        self._session = message.session
        self._event: Json = {} if message.call else message.spoken
        self._has_read_thread = False
        # Whom an answer may mention: those in the thread, and those whom a person who asked has named.
        self.people = {message.user}
        # What could not be read, to be said beside the answer.
        self.notices: list[str] = []

    async def request(self, caller: Caller) -> Request:
        if self._event:
            return await self._read_event(caller)
        request = Request(caller, self._message.text)
        if not self._message.asks_model:
            return request
        if isinstance(source := self._message.first_source, FromReplies) and not self._message.call:
            files = SharedFiles(self._services, self._workspace, self._session, self.notices)
            for share in (share for reply in source.with_files for share in shares_in(reply, reply["user"])):
                await files.add(share)
            context = "\n".join([source.replies, *files.contents, *self.notices])
            attachments = tuple(files.attachments)
            request = replace(request, context=context, attachments=attachments, topic=request.text, has_material=True)
            if source.silent:
                self.notices.append(f"No reply from {listed(source.silent)}.")
        if self._message.schedule_id is None:
            self.people |= (await self._store.sessions.seen(self._session)).people
        return replace(request, surroundings=await surroundings(self._workspace, caller, sorted(self.people), {}))

    async def note_unread(self, reached_model: bool) -> None:
        """What the model was not given counts as overheard, so that the next turn reads it from the thread."""
        if self._event and not (self._has_read_thread and reached_model):
            await self._store.threads.overheard(self._session, None, float(self._event["ts"]))

    async def _read_event(self, caller: Caller) -> Request:
        seen = await self._store.sessions.seen(self._session)
        earlier = await self._unread(seen)
        self._has_read_thread = earlier.is_whole
        own, quoted = content.without_quotes(self._event)
        involved = self._involved(own, earlier, seen)
        self.people.update(involved)

        files = await self._files(earlier)
        text = "\n".join(filter(None, [await self._text(own), *files.spoken]))
        is_empty = not text and not files.attachments
        quote = await self._text({"attachments": quoted})
        if is_empty and self.notices and self._event.get("files") and not quote:
            raise Refusal(self.notices.pop())

        context = []
        if seen.until is None and caller.readers.is_only(caller.person.id):
            context += await self._recent_dms(caller, files)
        context += await self._transcript(earlier)
        topic = ""
        if quote:
            context.append(
                f"With this message:\n{self._bounded(quote, self._settings.thread_context_chars, QUOTE_TOO_LONG)}"
            )
            topic = f"{text}\n{quote}"
        context += files.contents
        if is_empty:
            text = NO_TEXT
            topic = topic or "\n".join(context) or NO_TEXT

        channels = await self._channel_names(content.wire_text(own))
        place = await surroundings(self._workspace, caller, involved, channels)
        only_this = replace(seen, also=seen.also | {self._event["ts"]}, people=frozenset(self.people))
        return Request(
            caller,
            text,
            context="\n".join(context + self.notices),
            attachments=tuple(files.attachments),
            has_material=bool(files.contents) or any(map(self._workspace.wrote, earlier.messages)),
            topic=topic,
            seen=self._seen_with(earlier, only_this),
            seen_if_rejected=only_this,
            surroundings="\n".join([place, *await _viewed(self._workspace, caller, self._event)]),
            permalink=await self._workspace.channels.permalink(self._session.channel, self._session.thread),
        )

    def _seen_with(self, earlier: Earlier, only_this: Seen) -> Seen:
        if earlier.is_assumed:
            # The event of a message just before this one may still come.
            recent = frozenset(ts for ts in only_this.also if float(ts) > time.time() - REDELIVERY_SECONDS)
            return replace(only_this, until=max([only_this.until or "", *only_this.also - recent]), also=recent)
        if earlier.is_whole:
            return Seen(until=max(self._event["ts"], only_this.until or ""), people=only_this.people)
        # The next turn reads on from where this one had to stop.
        return replace(only_this, until=earlier.read_until or only_this.until)

    async def _unread(self, seen: Seen) -> Earlier:
        ts = self._event["ts"]
        if ts == self._session.thread or (seen.until and seen.until >= ts):
            return Earlier()
        # In a DM, or when the same person simply goes on, nothing was said unless we overheard it.
        goes_on = self._session.channel.startswith("D") or self._workspace.identity.bot_user not in self._message.text
        if seen.until and goes_on and await self._store.threads.heard_at(self._session) <= float(seen.until):
            return Earlier(is_assumed=True)
        earlier = await read_earlier(self._workspace, self._session, seen, before=ts)
        if not earlier.is_whole and earlier.messages:
            self.notices.append(
                f"Slack gave me only {count(len(earlier.messages), 'earlier message')} of this thread, and I have not"
                " read the later ones. Ask again in a minute, and I will read on."
            )
        elif not earlier.is_whole:
            self.notices.append(UNREAD)
        return earlier

    def _involved(self, own: Json, earlier: Earlier, seen: Seen) -> list[str]:
        """Gives those whom the asker named, then those in the thread, the most recent first."""
        named = content.MENTION.findall(content.wire_text(own))
        users = dict.fromkeys([*named, *reversed(earlier.people.values()), *sorted(seen.people)])
        return [user for user in users if user and user != self._workspace.identity.bot_user]

    async def _files(self, earlier: Earlier) -> SharedFiles:
        files = SharedFiles(self._services, self._workspace, self._session, self.notices)
        others = [message for message in earlier.messages if not self._workspace.wrote(message)]
        await files.add_earlier(
            [share for message in others for share in shares_in(message, earlier.people[message["ts"]])]
        )
        for share in shares_in(self._event, self._message.user):
            await files.add(share, is_in_request=True)
        return files

    async def _transcript(self, earlier: Earlier) -> list[str]:
        """Keeps the newest messages that fit, and the root, which says what the thread is about."""
        limit = self._settings.thread_context_chars
        messages = list(earlier.messages)
        opening = []
        if messages and messages[0]["ts"] == self._session.thread:
            opening.append(await self._line(messages.pop(0), earlier, limit // 2))
        room = limit - sum(map(len, opening))
        newest = []
        for message in reversed(messages):
            line = await self._line(message, earlier, limit // 2 - 100)
            room -= len(line)
            if room < 0:
                break
            newest.append(line)
        if room < 0 or earlier.is_cut:
            opening.append("[Older messages are left out.]")
            self._notice_once(TOO_LONG)
        return opening + newest[::-1]

    async def _line(self, message: Json, earlier: Earlier, limit: int) -> str:
        if self._workspace.wrote(message):
            speaker = "You"
        elif user := earlier.people[message["ts"]]:
            speaker = await self._workspace.directory.name(user)
        else:
            speaker = f"{content.bot_name(message)} (a bot)"
        shared = [f"[shared {file.get('name', 'a file')}]" for file in message.get("files") or []]
        line = " ".join([f"{speaker}:", await self._text(message), *shared])
        return self._bounded(line, max(limit, 100), TOO_LONG)

    async def _text(self, message: Json) -> str:
        bot = self._workspace.identity.bot_user
        wire = content.wire_text(message).strip()
        first = content.MENTION.match(wire)
        if first and first[1] == bot:
            wire = wire[first.end() :].lstrip(" ,:\N{NO-BREAK SPACE}")
        users = [user for user in dict.fromkeys(content.MENTION.findall(wire)) if user != bot]
        names = await self._workspace.directory.names(users[:MAX_NAMES])
        names |= await self._channel_names(wire) | {bot: "Tendril"}
        return content.as_typed(wire, names).strip()

    async def _channel_names(self, wire: str) -> dict[str, str]:
        labels = list(dict(content.CHANNEL.findall(wire)).items())[:MAX_NAMES]
        return {channel: label or await self._workspace.channels.public_name(channel) for channel, label in labels}

    async def _recent_dms(self, caller: Caller, files: SharedFiles) -> list[str]:
        """In a DM people go on in the main box, which starts a thread. The last exchanges and their files follow."""
        since = time.time() - self._settings.dm_context_minutes * 60
        lines = []
        sessions: list[Session] = []
        for asked, answer in await self._store.messages.exchanges_beside(self._session, since, DM_EXCHANGES):
            if asked.user == caller.person.id and asked.asks_model:
                question = head_and_tail(content.as_typed(asked.text), DM_QUESTION_CHARS)
                lines += [f"{caller.person.name}, in another thread just now: {question}", f"You: {answer}"]
                sessions.append(asked.session)
        if sessions:
            await self._services.flow(caller, self._message).read([holder("thread", each.id) for each in sessions])
            await files.carry_over(sessions)
        return lines

    def _bounded(self, text: str, limit: int, notice: str) -> str:
        if len(text) > limit:
            self._notice_once(notice)
        return head_and_tail(text, limit)

    def _notice_once(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)
