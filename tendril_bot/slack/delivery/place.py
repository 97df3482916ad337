"""A thread, or the top level of a channel or DM, in which we post and look for what we have posted."""

import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog

from tendril_bot.domain import CONTROLS, Json, Message, Session, is_person
from tendril_bot.slack.api.client import SlackFailure, SlackRefused
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.retrier import TRIES, Retrier
from tendril_bot.slack.views import blocks
from tendril_bot.store.deliveries import Delivery, Payload, Post, SessionStatus

log = structlog.get_logger()

# Bounds the search of a long thread, with room for the two clocks to differ.
CLOCK_SKEW_SECONDS = 900
# A message with no marker is known by its opening words, which an older message may share.
UNMARKED_SKEW_SECONDS = 2
OPENING_LETTERS = 40
HISTORY_PAGE = 200
THREAD_GONE = "thread_not_found"

Matcher = Callable[[Json], bool]

# A response URL works five times, and a card or a retry may need the others.
MAX_PRIVATE_PARTS = 3


class PostingPlace:
    def __init__(self, workspace: Workspace, retrier: Retrier, channel: str, thread: str | None, since: float) -> None:
        self._workspace = workspace
        self._client = workspace.client
        self._retrier = retrier
        # A user id means that person's DM.
        self.channel = channel
        self.thread = thread
        # Nothing that we look for is older than this.
        self._since = since

    async def post(
        self, message: Json, *, what: str, limit: int = TRIES, broadcast: bool = False, is_copy: Matcher | None = None
    ) -> Json:
        """Posts a message unless a copy is there already, and gives where it is."""

        async def attempt() -> Json:
            if self._retrier.maybe_sent and (found := await self.find(is_copy or self.is_copy_of(message))):
                return {"channel": self.channel, "ts": found["ts"]}
            return await self._send(message, broadcast)

        return await self._retrier.call(what, attempt, limit)

    async def delete(self, ts: str) -> None:
        await self._retrier.call("a deletion", lambda: self._client.call("chat.delete", channel=self.channel, ts=ts))

    async def find(self, is_it: Matcher) -> Json | None:
        """Gives one of our own messages here. Where Slack does not let us look, it gives None."""

        async def look() -> Json | None:
            async for message in self._messages():
                if self._workspace.wrote(message) and is_it(message):
                    return message
            return None

        with suppress(SlackRefused):
            return await self._retrier.call("a search for an earlier post", look)
        return None

    def is_copy_of(self, message: Json) -> Matcher:
        """Gives a test for this message in any of its forms. As bare text, it has no marker."""
        marker = blocks.marker_of(message["blocks"])
        opening = _opening(message["text"])

        def is_copy(other: Json) -> bool:
            if found := blocks.marker_of(other.get("blocks") or []):
                return found == marker
            is_new = float(other["ts"]) >= self._since - UNMARKED_SKEW_SECONDS
            return is_new and not other.get("files") and _opening(other.get("text") or "").startswith(opening)

        return is_copy

    async def open_dm(self) -> None:
        """Learns the DM's own id for a person, if the installation has the scope for that."""
        if is_person(self.channel) and self._workspace.identity.has_scope("im:write"):
            opened = await self._client.call("conversations.open", users=self.channel)
            self.channel = opened["channel"]["id"]

    async def _send(self, message: Json, broadcast: bool) -> Json:
        options: Json = {"thread_ts": self.thread, "unfurl_links": False, "unfurl_media": False}
        if self.thread and broadcast:
            options["reply_broadcast"] = True
        posted = await self._client.call("chat.postMessage", channel=self.channel, **options, **message)
        self.channel = posted["channel"]
        if await has_strayed(self._workspace, posted, self.thread):
            await self.delete(posted["ts"])
            raise SlackRefused(THREAD_GONE)
        return {"channel": posted["channel"], "ts": posted["ts"]}

    async def _messages(self) -> AsyncIterator[Json]:
        oldest = f"{max(self._since - CLOCK_SKEW_SECONDS, 0):.6f}"
        if self.thread:
            async for message in self._client.replies(self.channel, self.thread, oldest=oldest):
                yield message
            return
        await self.open_dm()
        if is_person(self.channel):
            return
        window: Json = {"channel": self.channel, "oldest": oldest, "limit": HISTORY_PAGE}
        async for page in self._client.pages("conversations.history", attempts=1, **window):
            for message in page["messages"]:
                yield message


def is_marked(marker: str | None) -> Matcher:
    return lambda message: any(block.get("block_id", "") == marker for block in message.get("blocks") or [])


async def has_strayed(workspace: Workspace, posted: Json, thread: str | None) -> bool:
    """Says whether a reply has landed in the open channel, which is where Slack puts it once its thread is deleted."""
    if thread is None or (posted.get("message") or {}).get("thread_ts"):
        return False
    return await is_deleted(workspace, posted["channel"], thread)


async def is_deleted(workspace: Workspace, channel: str, ts: str) -> bool:
    """Gives True only if Slack says so."""
    try:
        await workspace.client.call("chat.getPermalink", channel=channel, message_ts=ts)
    except SlackFailure as failure:
        log.info("Slack gave no link to a thread", reason=str(failure))
        return isinstance(failure, SlackRefused) and failure.code == "message_not_found"
    return False


def _opening(text: str) -> str:
    """Slack adds marks to the text that it stores, such as brackets around a link."""
    return re.sub(r"\W", "", text[: OPENING_LETTERS * 10])[:OPENING_LETTERS]


@dataclass(frozen=True)
class Address:
    session: Session
    user: str
    # A user id here means that person's DM.
    channel: str
    thread: str | None = None
    response_url: str | None = None
    may_redirect: bool = True
    # The channel and thread of the request, if that was elsewhere.
    asked_in: tuple[str, str | None] | None = None

    @classmethod
    def of(cls, message: Message) -> "Address":
        """A slash command is answered privately, all else in its session's thread, unless its posting names another."""
        session = message.session
        if url := message.posting.response_url:
            return cls(session, message.user, channel=message.user, response_url=url)
        return cls(
            session,
            message.user,
            channel=session.channel,
            thread=message.posting.thread or session.thread,
            may_redirect=message.schedule_id is None,
        )

    @classmethod
    def dm(cls, workspace: str, user: str, response_url: str | None = None) -> "Address":
        """For what belongs to no thread."""
        return cls(Session(workspace, CONTROLS, user), user, channel=user, response_url=response_url)

    @property
    def is_own_thread(self) -> bool:
        """Whether this is the session's thread, which is where buttons can find their session again."""
        return (self.channel, self.thread) == (self.session.channel, self.session.thread)

    def top_of(self, channel: str) -> "Address":
        """Gives the top level of a channel, or of a person's DM."""
        return Address(self.session, self.user, channel, may_redirect=False, asked_in=(self.channel, self.thread))

    def post(self, message: Json, *, lane: str = "", approval_id: int | None = None) -> Delivery:
        return self.delivery_of(Post(message=message), lane=lane, approval_id=approval_id)

    def session_status(self, status: str, **opening: str) -> Delivery:
        """Slack takes only 50 of these a minute, so they have a lane of their own."""
        return self.delivery_of(SessionStatus(status={"status": status, **opening}), lane=":session")

    def delivery_of(self, payload: Payload, *, lane: str = "", approval_id: int | None = None) -> Delivery:
        """`lane` takes it out of the session's own order, so that it cannot hold up an answer."""
        fields: dict[str, object] = {
            "channel": self.channel,
            "thread": self.thread,
            "user": self.user,
            "response_url": self.response_url,
            "may_redirect": self.may_redirect,
            "asked_in": self.asked_in,
        }
        if "at" not in payload.model_fields_set:
            fields["at"] = time.time()
        return Delivery(
            workspace=self.session.workspace,
            session=self.session.id,
            lane=self.session.id + lane,
            payload=payload.model_copy(update=fields),
            approval_id=approval_id,
        )
