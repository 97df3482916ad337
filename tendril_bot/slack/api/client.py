"""Slack's Web API behind the limiter, with its failures sorted into "refused" and "may or may not have happened"."""

import asyncio
import math
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import structlog
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from tendril_bot.domain import Json
from tendril_bot.domain.errors import Outage
from tendril_bot.domain.faults import back_off
from tendril_bot.store.database import require_lease

POST = "chat.postMessage"
# Slack's documented floors, in calls a minute.
PER_MINUTE = {
    POST: 300,
    "chat.startStream": 20,
    "chat.stopStream": 20,
    "users.list": 20,
    "users.conversations": 20,
    "conversations.list": 20,
    "assistant.search.context": 10,
    "agents.sessions.setStatus": 50,
    "chat.update": 50,
    "chat.delete": 50,
    "conversations.history": 50,
    "conversations.info": 50,
    "conversations.replies": 50,
}
DEFAULT_PER_MINUTE = 100
# The share of a method's budget that optional calls may use.
OPTIONAL_SHARE = 0.6
# Posting is also limited to about one a second in a channel, with short bursts allowed.
CHANNEL_BURST = 3
CHANNEL_SECONDS = 3.0
PACED_SECONDS = 10

log = structlog.get_logger()

# With the back-off, these attempts span about ten minutes.
OUTAGE_ATTEMPTS = 32
PAGE_ATTEMPTS = 3
MAX_PAGES = 200
RATE_LIMIT_SECONDS = 600
FILE_TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=30, sock_read=60)
_RATE_LIMITED = ("ratelimited", "rate_limited")
_TRANSIENT = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")
# Slack would fetch a link to show it, and an address can carry data out.
_NO_UNFURLS = {"unfurl_links": False, "unfurl_media": False}
BAD_TOKEN = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
BAD_BLOCKS = ("invalid_blocks", "invalid_blocks_format", "msg_too_long", "msg_blocks_too_long", "msg_blocks_too_many")


@dataclass
class _Gate:
    """Closed by a 429. Those who wait then pass in order and at the documented rate, not all at once."""

    opens_at: float = 0
    paced_until: float = 0
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def is_closed(self) -> bool:
        return self.queue.locked() or self.opens_at > time.monotonic()


class Limiter:
    def __init__(self, replicas: Callable[[], int] = lambda: 1) -> None:
        # Slack counts the calls of all replicas together, and each knows only its own.
        self._replicas = replicas
        self._calls: dict[str, deque[tuple[float, str]]] = defaultdict(deque)
        self._gates: dict[tuple[str, str], _Gate] = {}

    def has_room(self, method: str, channel: str = "") -> bool:
        """Whether an optional call may go now."""
        now = time.monotonic()
        calls = self._recent(method)
        if any(gate.is_closed for (gated, _), gate in self._gates.items() if gated == method):
            return False
        if len(calls) >= self._allowance(method, OPTIONAL_SHARE):
            return False
        here = (at for at, where in calls if where == channel and at > now - CHANNEL_SECONDS)
        return method != POST or sum(1 for _ in here) < CHANNEL_BURST

    def reserve(self, method: str) -> bool:
        """Books a call that something optional will need later, and says whether this minute had room for it."""
        booked = self._recent(f"reserved {method}")
        if len(booked) >= self._allowance(method, OPTIONAL_SHARE):
            return False
        booked.append((time.monotonic(), ""))
        return True

    def seconds_until_room(self, method: str, share: float) -> float:
        """Says how long until fewer than this share of a minute's calls have been made."""
        calls = self._recent(method)
        allowed = self._allowance(method, share)
        if len(calls) < allowed:
            return 0
        return calls[-allowed][0] + 60 - time.monotonic()

    def opens_at(self, method: str, channel: str = "") -> float:
        """Gives the time, on the monotonic clock, before which Slack has told us not to call."""
        gate = self._gates.get(_key(method, channel))
        return gate.opens_at if gate else 0

    async def admit(self, method: str, channel: str = "") -> None:
        if gate := self._gates.get(_key(method, channel)):
            async with gate.queue:
                while (wait := gate.opens_at - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                    gate.paced_until = max(gate.paced_until, time.monotonic() + PACED_SECONDS)
                if time.monotonic() > gate.paced_until:
                    self._gates.pop(_key(method, channel), None)
                spacing = 1 if method == POST else 60 / PER_MINUTE.get(method, DEFAULT_PER_MINUTE)
                gate.opens_at = time.monotonic() + spacing
        self._recent(method).append((time.monotonic(), channel))

    def refused(self, method: str, channel: str, seconds: float) -> None:
        now = time.monotonic()
        self._gates = {key: gate for key, gate in self._gates.items() if gate.is_closed or gate.paced_until > now}
        gate = self._gates.setdefault(_key(method, channel), _Gate())
        gate.opens_at = max(gate.opens_at, now + seconds)
        gate.paced_until = gate.opens_at + PACED_SECONDS

    def _allowance(self, method: str, share: float) -> int:
        return math.ceil(PER_MINUTE.get(method, DEFAULT_PER_MINUTE) * share / self._replicas())

    def _recent(self, method: str) -> deque[tuple[float, str]]:
        calls = self._calls[method]
        while calls and calls[0][0] < time.monotonic() - 60:
            calls.popleft()
        return calls


def _key(method: str, channel: str) -> tuple[str, str]:
    return method, channel if method == POST else ""


class SlackFailure(Exception):
    """Its text is the reason that Slack or the network gave."""


class SlackRefused(SlackFailure):
    """Slack answered no, and nothing happened."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(code)
        self.code = code
        # What Slack added, such as which block it did not like.
        self.detail = detail


class SlackDown(SlackFailure, Outage):
    """No clear answer came. The call may have taken effect."""


class NoRoom(SlackFailure, Outage):
    """An optional call gave way to the rate limit, and nothing happened."""


def proxy_for(url: str) -> str | None:
    """Gives the environment's proxy, unless NO_PROXY names the host. The SDK by itself ignores NO_PROXY."""
    if urllib.request.proxy_bypass(urlsplit(url).netloc):
        return None
    proxies = urllib.request.getproxies()
    return proxies.get("https") or proxies.get("http")


def web_client(token: str | None, api_url: str, http: aiohttp.ClientSession) -> AsyncWebClient:
    # The SDK's own retry resends after a dropped connection, which posts a message twice.
    client = AsyncWebClient(token, base_url=api_url, session=http, retry_handlers=[])
    client.proxy = proxy_for(api_url)
    return client


class SlackClient:
    def __init__(self, token: str, api_url: str, http: aiohttp.ClientSession, limiter: Limiter | None = None) -> None:
        self.token = token
        self.api_url = api_url
        self.http = http
        self.limiter = limiter or Limiter()
        self._web = web_client(token, api_url, http)
        # Why Slack refused the token on the latest call that it answered.
        self.token_fault: str | None = None

    async def call(self, method: str, **arguments: Any) -> Json:
        """Waits out rate limits, for up to ten minutes."""
        return await self._send_when_allowed(method, arguments, math.inf)

    async def optional(self, method: str, **arguments: Any) -> Json:
        """Raises `NoRoom` rather than wait, or use what an answer may need."""
        if not self.limiter.has_room(method, arguments.get("channel", "")):
            raise NoRoom("ratelimited")
        return await self._send(method, arguments)

    async def call_with_retries(self, method: str, *, attempts: int = OUTAGE_ATTEMPTS, **arguments: Any) -> Json:
        """Waits out an outage too, and raises `SlackDown` if it lasts. Only for calls that are safe to repeat.

        With a `deadline` on the monotonic clock, it raises `NoRoom` at once if a rate limit lasts past that.
        """
        deadline = arguments.pop("deadline", math.inf)
        for attempt in range(attempts - 1):
            try:
                return await self._send_when_allowed(method, arguments, deadline)
            except SlackDown as failure:
                log.warning("a call to Slack failed, and is tried again", method=method, reason=str(failure))
                await back_off(attempt)
        return await self._send_when_allowed(method, arguments, deadline)

    async def pages(
        self, method: str, *, attempts: int = PAGE_ATTEMPTS, max_pages: int = MAX_PAGES, **arguments: Any
    ) -> AsyncIterator[Json]:
        """Gives each page of a listing, in Slack's order."""
        cursor = None
        for _ in range(max_pages):
            page = await self.call_with_retries(method, attempts=attempts, cursor=cursor, **arguments)
            yield page
            cursor = next_cursor(page)
            if not cursor:
                return
        log.warning("a listing was cut short", method=method, pages=max_pages)

    async def replies(self, channel: str, thread: str, **window: Any) -> AsyncIterator[Json]:
        """Gives a thread's messages, oldest first. Slack repeats the root on every page."""
        seen = set()
        pages = self.pages("conversations.replies", attempts=1, channel=channel, ts=thread, limit=500, **window)
        async for page in pages:
            for message in page["messages"]:
                if message["ts"] not in seen:
                    seen.add(message["ts"])
                    yield message

    async def respond(self, response_url: str, **message: Any) -> None:
        """A private reply to a command or a click."""
        body = {"response_type": "ephemeral", "replace_original": False, **_NO_UNFURLS}
        await self.post_to(response_url, json=body | message)

    async def post_to(self, url: str, **body: Any) -> None:
        """Posts to a URL that Slack handed out, which needs no token."""
        await require_lease()
        try:
            async with self.http.post(url, proxy=proxy_for(url), **body) as response:
                status = response.status
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SlackDown(type(error).__name__) from error
        if status >= 500 or status == 429:
            raise SlackDown(f"http_{status}")
        if status != 200:
            raise SlackRefused(f"http_{status}")

    async def _send_when_allowed(self, method: str, arguments: Json, deadline: float) -> Json:
        give_up_at = time.monotonic() + RATE_LIMIT_SECONDS
        while time.monotonic() < give_up_at:
            if self.limiter.opens_at(method, arguments.get("channel", "")) > deadline:
                raise NoRoom("ratelimited")
            with suppress(NoRoom):
                return await self._send(method, arguments)
        raise SlackDown("ratelimited")

    async def _send(self, method: str, arguments: Json) -> Json:
        channel = arguments.get("channel", "")
        if method == POST:
            arguments = arguments | _NO_UNFURLS
        await self.limiter.admit(method, channel)
        await require_lease()
        try:
            response = await getattr(self._web, method.replace(".", "_"))(**arguments)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SlackDown(type(error).__name__) from error
        except SlackApiError as error:
            raise self._failure(method, channel, error.response) from None
        self.token_fault = None
        return dict(response.data) | {"granted_scopes": response.headers.get("x-oauth-scopes")}

    def _failure(self, method: str, channel: str, response: Any) -> SlackFailure:
        """Sorts an error. The SDK gives its own response, or aiohttp's if the body was not JSON."""
        status = getattr(response, "status_code", None) or getattr(response, "status", 500)
        data = getattr(response, "data", None)
        if not isinstance(data, dict):
            data = {}
        code = data.get("error")
        if status == 429 or code in _RATE_LIMITED:
            self.limiter.refused(method, channel, _seconds_to_wait(response.headers.get("Retry-After", "")))
            return NoRoom("ratelimited")
        if status >= 500 or code is None or code in _TRANSIENT:
            return SlackDown(code or f"http_{status}")
        if code in BAD_TOKEN:
            self.token_fault = code
        messages = (data.get("response_metadata") or {}).get("messages") or []
        return SlackRefused(code, " ".join(map(str, messages)) or data.get("needed", ""))


def next_cursor(page: Json) -> str | None:
    return (page.get("response_metadata") or {}).get("next_cursor") or None


def _seconds_to_wait(retry_after: str) -> float:
    if not retry_after.isdecimal():
        return 1
    return min(float(retry_after), RATE_LIMIT_SECONDS)
