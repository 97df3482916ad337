"""A thread, or the top level of a channel or DM, in which we post and look for what we have posted."""

import itertools
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import structlog

from tendril_bot.domain import Json, is_person
from tendril_bot.domain.faults import back_off
from tendril_bot.slack.api.client import BAD_TOKEN, SlackDown, SlackFailure, SlackRefused
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.views import blocks
from tendril_bot.store.deliveries import Payload

log = structlog.get_logger()

# Bounds the search of a long thread, with room for the two clocks to differ.
CLOCK_SKEW_SECONDS = 900
# A message with no marker is known by its opening words, which an older message may share.
UNMARKED_SKEW_SECONDS = 2
OPENING_LETTERS = 40
HISTORY_PAGE = 200
THREAD_GONE = "thread_not_found"

Matcher = Callable[[Json], bool]

T = TypeVar("T")

TRIES = 6
# These are what Slack answers to a payload that it chokes on, so fewer tries are spent on them.
CHOKING = ("internal_error", "fatal_error", "http_500")
CHOKING_TRIES = 3
FALLBACK_TRIES = 2


class KeepsFailing(SlackRefused):
    """Slack answers other calls, and failed this one each time. Unlike a plain refusal, a try may have had effect."""


class TokenRefused(Exception):
    """Nothing can be delivered until the workspace has a new token. No fallback catches this."""


class Retrier:
    """Repeats a delivery's calls that get no clear answer, and tells an outage from what Slack will never take."""

    def __init__(self, workspace: Workspace, payload: Payload, maybe_sent: bool) -> None:
        self.workspace = workspace
        self.payload = payload
        self._log = log.bind(channel=payload.channel, thread=payload.thread)
        # Whether some earlier call may have had effect, so that the next must look before it sends.
        self.maybe_sent = maybe_sent

    async def call_method(self, what: str, method: str, limit: int = TRIES, **arguments: Any) -> None:
        """For a call that is safe to repeat."""
        await self.call(what, lambda: self.workspace.client.call(method, **arguments), limit)

    async def call(self, what: str, attempt: Callable[[], Awaitable[T]], limit: int = TRIES) -> T:
        """Raises `SlackDown` if all of Slack is down, and `SlackRefused` if it will not take this."""
        chokes = 0
        for failures in itertools.count(1):
            try:
                return await attempt()
            except SlackRefused as refusal:
                self._log.warning("Slack refused a delivery", what=what, reason=refusal.code, detail=refusal.detail)
                if refusal.code in BAD_TOKEN:
                    raise TokenRefused(refusal.code) from None
                raise
            except SlackDown as failure:
                reason = str(failure)
            self._log.warning("Slack failed a delivery", what=what, reason=reason, tries=failures)
            self.maybe_sent = True
            await self._require_slack_up()
            if reason in CHOKING:
                chokes += 1
            if failures >= limit or chokes >= CHOKING_TRIES:
                break
            await back_off(failures - 1)
        raise KeepsFailing(reason)

    async def _require_slack_up(self) -> None:
        try:
            await self.workspace.client.call("auth.test")
        except SlackRefused as refusal:
            raise TokenRefused(refusal.code) from None


class PostingPlace:
    def __init__(self, retrier: Retrier, channel: str, thread: str | None) -> None:
        self._workspace = retrier.workspace
        self._client = retrier.workspace.client
        self._retrier = retrier
        # A user id means that person's DM.
        self.channel = channel
        self.thread = thread
        # Nothing that we look for is older than this.
        self._since = retrier.payload.at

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
        await self._retrier.call_method("a deletion", "chat.delete", channel=self.channel, ts=ts)

    async def stop_stream(self, ts: str) -> bool:
        """Ends a stream with no more text. Gives whether it was still open."""
        with suppress(SlackRefused):
            await self._retrier.call_method(
                "the end of a stream", "chat.stopStream", FALLBACK_TRIES, channel=self.channel, ts=ts
            )
            return True
        return False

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
        options: Json = {"thread_ts": self.thread}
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


def place_for_notices(retrier: Retrier) -> PostingPlace:
    """Gives where a failure is reported: where the request was made, and never to another channel's readers."""
    payload = retrier.payload
    return PostingPlace(retrier, *(payload.asked_in or (payload.channel, payload.thread)))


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
