"""An answer streamed as it is written, when Slack allows and has room. What was not streamed is posted whole."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from tendril_bot.domain import Message
from tendril_bot.slack.api.client import NoRoom, SlackDown, SlackRefused
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.slack.reply.answer import Mentions
from tendril_bot.slack.views.markdown import PART_BYTES, is_too_wide, read_lines, room
from tendril_bot.store.deliveries import Delivery, Unstream

log = structlog.get_logger()

# Less than this is over too soon to be worth a stream, or is a remark before a tool call.
MIN_CHARS = 80
FIRST_PAUSE = 0.3
LATER_PAUSE = 0.8
IN_FLIGHT_SECONDS = 5
_NO_STREAMS = ("unknown_method", "missing_scope", "feature_disabled", "not_allowed_token_type", "not_agent_app")
_STARTING = "starting:"
_LINK_START = re.compile(r"\]\(|\]:|://|www\.|mailto:", re.IGNORECASE)


class LiveAnswer:
    def __init__(
        self,
        workspace: Workspace,
        message: Message,
        mentions: Mentions,
        may_start: Callable[[], Awaitable[bool]],
        started: Callable[[str], Awaitable[None]],
    ) -> None:
        """`started` is given a reference to the stream: one just before it is started, and a better one after."""
        self._workspace = workspace
        self._message = message
        self._mentions = mentions
        self._may_start = may_start
        self._started = started
        self._text = ""
        self._closing = asyncio.Event()
        self._pump = asyncio.create_task(self._keep_streaming())
        self.began = time.time()
        self.ts: str | None = None
        # The defused text that Slack has confirmed, unless a call's fate is unknown.
        self.sent = ""
        self.is_uncertain = False

    def add(self, text: str) -> None:
        # A stream shows one message's worth, so the work of each tick is bounded however long the answer grows.
        if len(self._text) < PART_BYTES:
            self._text = (self._text + text).lstrip()[:PART_BYTES]

    async def close(self) -> None:
        self._closing.set()
        await asyncio.wait([self._pump], timeout=IN_FLIGHT_SECONDS)
        self._pump.cancel()

    def shown_of(self, answer: str) -> str:
        """Gives the start of the defused answer that the stream is known to show, which may be nothing."""
        if self.ts and not self.is_uncertain and answer.startswith(self.sent):
            return self.sent
        return ""

    def take_down(self) -> list[Delivery]:
        """Gives what removes the stream, if there may be one."""
        if self.ts is None and not self.is_uncertain:
            return []
        return [Address.of(self._message).delivery_of(Unstream(ts=self.ts, began=self.began))]

    async def _keep_streaming(self) -> None:
        while not await self._is_closed_within(LATER_PAUSE if self.ts else FIRST_PAUSE):
            ready = await self._ready()
            if len(ready) <= len(self.sent) or len(ready) < MIN_CHARS:
                continue
            if self.ts is None and not await self._can_start():
                continue
            self.is_uncertain = True
            try:
                await self._send(ready)
                self.sent = ready
            except NoRoom:
                pass
            except SlackRefused as refusal:
                log.warning("Slack refused a stream; the answer will be posted", reason=str(refusal))
                self.is_uncertain = False
                self._workspace.has_streams &= refusal.code not in _NO_STREAMS
                return
            except SlackDown as failure:
                log.warning("a stream broke off; the answer will be posted", reason=str(failure))
                return
            self.is_uncertain = False

    async def _ready(self) -> str:
        """Gives whole words only, so that a mention split between two deltas is written as one."""
        # Whether a link may stay one is decided with the whole answer.
        text = await self._mentions.written(_whole_words(_LINK_START.split(self._text, maxsplit=1)[0]))
        fitting = _before_wide_table(text[: room(text)])
        return (text if fitting == text else _whole_words(fitting)).rstrip()

    async def _can_start(self) -> bool:
        # A stream ends with a call that the answer has to wait for.
        has_room = self._workspace.client.limiter.has_room("chat.stopStream")
        return self._workspace.has_streams and has_room and await self._may_start()

    async def _send(self, text: str) -> None:
        client = self._workspace.client
        session = self._message.session
        if self.ts:
            added = text[len(self.sent) :]
            await client.optional("chat.appendStream", channel=session.channel, ts=self.ts, markdown_text=added)
            return
        await self._started(f"{_STARTING}{self.began}")
        response = await client.optional(
            "chat.startStream",
            channel=session.channel,
            thread_ts=session.thread,
            markdown_text=text,
            recipient_user_id=self._message.user,
            recipient_team_id=self._message.posting.user_team or session.workspace,
        )
        self.ts = response["ts"]
        await self._started(response["ts"])

    async def _is_closed_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closing.wait(), seconds)
        return self._closing.is_set()


def unstream(reference: str) -> Unstream:
    """Gives what takes down the stream of a process that died. It may not have lived to learn the stream's ts."""
    if reference.startswith(_STARTING):
        return Unstream(ts=None, began=float(reference.removeprefix(_STARTING)))
    return Unstream(ts=reference)


def _before_wide_table(text: str) -> str:
    """Such a table is rearranged in the answer, and a stream cannot take back what it has shown."""
    end = 0
    for line in read_lines(text):
        if not line.is_code and is_too_wide(line.text):
            break
        end += len(line.text)
    return text[:end]


def _whole_words(text: str) -> str:
    if not text or text[-1].isspace():
        return text
    return text.removesuffix(text.rsplit(maxsplit=1)[-1])
