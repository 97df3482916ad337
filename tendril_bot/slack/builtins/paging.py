"""Pages through a channel or a thread for as long as Slack's rate limits allow, and notes what it did not reach."""

import asyncio
import math
import time
from dataclasses import dataclass, field

import structlog

from tendril_bot.domain import Json
from tendril_bot.domain.text import count
from tendril_bot.domain.when import Period
from tendril_bot.slack.api.client import NoRoom, SlackFailure, SlackRefused, next_cursor
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.inbound.reading import is_worth_reading

log = structlog.get_logger()

MAX_MESSAGES = 5000
MAX_CHARS = 10_000_000
PAGE_SIZE = 500
# The rest of the rate limit is kept for the threads in which people are asking something.
RATE_SHARE = 0.9


@dataclass
class Thread:
    root: Json
    replies: list[Json] = field(default_factory=list)


class Pager:
    def __init__(self, workspace: Workspace, channel: str, window: Period, deadline: float) -> None:
        """`deadline` is on the monotonic clock."""
        self._workspace = workspace
        self._channel = channel
        self._window = window
        self._deadline = deadline
        self._room = MAX_MESSAGES
        self._chars = 0
        self.stopped_by = ""
        # Sentences that say what in the window was not read, and why.
        self.left_out: list[str] = []
        # Set if the channel was not read to its start: the `ts` of the oldest message that was.
        self.reached: str | None = None

    async def channel(self) -> list[Thread]:
        """Gives the threads with something in the window, oldest first. The newest are read first."""
        threads = await self.roots()
        if self.is_short_of_window:
            self.left_out.append(f"Older messages were not read, because {self.stopped_by}.")
        unread = sum([not await self.add_replies(thread) for thread in threads])
        if unread:
            self.left_out.append(
                f"Replies in {count(unread, 'thread')} were not read, because {self.stopped_by}. Those have fewer"
                " `replies` than their `reply_count`; read one by its permalink."
            )
        # A reply that was also sent to the channel is listed in both places.
        in_threads = {reply["ts"] for thread in threads for reply in thread.replies}
        return [
            thread
            for thread in reversed(threads)
            if thread.root["ts"] not in in_threads and self._says_something(thread)
        ]

    async def roots(self, limit: int | None = None) -> list[Thread]:
        """Gives the threads that reach into the window, newest first, and as yet without their replies.

        Slack lists a thread under its first message, so it reads on past the window's start for threads that go on.
        """
        self._room = limit or MAX_MESSAGES
        messages, is_whole = await self._read("conversations.history", oldest=0)
        if not is_whole:
            self.reached = messages[-1]["ts"]
        threads = [
            Thread(message) for message in messages if self._window.holds(message["ts"]) or self._has_replies(message)
        ]
        self._room = MAX_MESSAGES - len(threads)
        return threads

    @property
    def is_short_of_window(self) -> bool:
        return self.reached is not None and float(self.reached) >= self._window.since

    async def thread(self, ts: str) -> list[Thread]:
        """Gives the thread that a message is in."""
        messages, is_whole = await self._read("conversations.replies", self._window.since, ts=ts)
        if messages and messages[0].get("thread_ts", ts) != ts:
            messages, is_whole = await self._read(
                "conversations.replies", self._window.since, ts=messages[0]["thread_ts"]
            )
        if not is_whole:
            self.left_out.append(f"Later replies were not read, because {self.stopped_by}. Go on with `since`.")
        return [Thread(root, self._replies_in(messages, root)) for root in messages[:1]]

    def _has_replies(self, message: Json) -> bool:
        return bool(message.get("reply_count")) and float(message.get("latest_reply", math.inf)) >= self._window.since

    def _says_something(self, thread: Thread) -> bool:
        return bool(thread.replies) or (
            self._window.holds(thread.root["ts"]) and is_worth_reading(self._workspace, thread.root)
        )

    def _replies_in(self, messages: list[Json], root: Json) -> list[Json]:
        replies = [message for message in messages if message["ts"] != root["ts"] and self._window.holds(message["ts"])]
        return [reply for reply in replies if is_worth_reading(self._workspace, reply)]

    async def add_replies(self, thread: Thread) -> bool:
        """Says whether all of them were read."""
        if not self._has_replies(thread.root):
            return True
        try:
            messages, is_whole = await self._read("conversations.replies", self._window.since, ts=thread.root["ts"])
        except SlackFailure:
            return False
        thread.replies = self._replies_in(messages, thread.root)
        return is_whole

    async def _read(self, method: str, oldest: float, **arguments: str) -> tuple[list[Json], bool]:
        """Gives the messages that arrived, and whether that is all. Raises `SlackFailure` if none did."""
        if oldest:
            arguments["oldest"] = f"{oldest:.6f}"
        # Without `latest`, Slack would start from the oldest end. The spare day allows for a slow clock.
        arguments["latest"] = f"{min(self._window.until, time.time() + 86_400):.6f}"
        messages: dict[str, Json] = {}
        while True:
            try:
                page = await self._page(method, arguments)
            except SlackFailure:
                if not messages:
                    raise
                return list(messages.values()), False
            messages |= {message["ts"]: message for message in page["messages"]}
            self._room -= max(len(page["messages"]), 1)
            self._chars += sum(len(message.get("text") or "") for message in page["messages"])
            cursor = next_cursor(page)
            if not cursor:
                return list(messages.values()), True
            arguments["cursor"] = cursor
            is_past_window = bool(page["messages"]) and float(page["messages"][-1]["ts"]) < self._window.since
            # Looking for old threads is not worth a wait, which would cost the replies their time.
            if is_past_window and not oldest and not self._workspace.client.limiter.has_room(method):
                return list(messages.values()), False

    async def _page(self, method: str, arguments: Json) -> Json:
        client = self._workspace.client
        if self._room <= 0 or self._chars >= MAX_CHARS:
            self.stopped_by = f"one call reads at most {MAX_MESSAGES:,} messages and {MAX_CHARS:,} characters"
            raise NoRoom("too many messages")
        self.stopped_by = "Slack limits how fast I may read"
        wait = client.limiter.seconds_until_room(method, RATE_SHARE)
        if time.monotonic() + wait >= self._deadline:
            raise NoRoom("ratelimited")
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()):
                if wait:
                    await asyncio.sleep(wait)
                return await client.call_with_retries(
                    method,
                    attempts=2,
                    deadline=self._deadline,
                    channel=self._channel,
                    limit=min(PAGE_SIZE, self._room),
                    inclusive=True,
                    **arguments,
                )
        except NoRoom:
            raise
        except (SlackFailure, TimeoutError) as failure:
            reason = str(failure) or "too slow"
            log.warning("a page of history was not read", method=method, reason=reason)
            self.stopped_by = f"Slack did not give them ({reason})"
            if isinstance(failure, SlackRefused):
                raise
            raise SlackFailure(reason) from None
