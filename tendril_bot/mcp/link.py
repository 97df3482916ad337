"""One exchange's requests to a server. They pass the same checks and limits as a tool's, and get its secret."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from yarl import URL

from tendril_bot.domain import Caller, Refusal
from tendril_bot.gateway.limits import Allowance
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.secrets.host_requests import secure_url
from tendril_bot.secrets.kinds import KINDS
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import MB
from tendril_bot.store.mcp import Server
from tendril_bot.store.secrets import Secret

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from tendril_bot.gateway.upstream import Upstream


MAX_REDIRECTS = 5
# The others would turn a POST into a GET, which loses the message.
_FOLLOWED = (307, 308)


class Overruled(Refusal):
    """The operator's rules or a missing release stopped the request. That says nothing about the server."""


class CallRejected(Refusal):
    """The server did not understand the call, so it did nothing."""


class ToolChanged(Refusal):
    """The server no longer describes a tool as it did for this version, so it was not called."""


class NotAuthorized(Refusal):
    def __init__(self, title: str, secret: str, status: int) -> None:
        if secret:
            advice = f"An admin can check the secret {secret}, and its rights."
        else:
            advice = "An admin can add it again with a secret."
        super().__init__(f"{title} refused access (HTTP {status}). {advice}")
        self.status = status


@dataclass
class ServerLink:
    server: Server
    caller: Caller
    secret: Secret | None
    vault: Vault
    guard: Callable[[str, int], Awaitable[None]] | None = None
    # Held for the whole exchange. Waiting for it counts towards the time limit.
    slot: AbstractAsyncContextManager[object] = field(default_factory=nullcontext)

    scrubber: Scrubber = field(default_factory=Scrubber)
    contacted: dict[str, None] = field(default_factory=dict)
    # Whether a tools/call has gone out, and was not turned away unread.
    has_called: bool = False
    _received: int = 0
    _has_renewed: bool = False

    def __post_init__(self) -> None:
        self.settings = self.vault.settings
        self._allowance = Allowance(self.settings)

    @property
    def title(self) -> str:
        return f"The MCP server {self.server.name}"

    async def send(self, upstream: "Upstream", request: Outgoing) -> "ClientResponse":
        """Follows redirects within the server's origin, and renews a token that the server has rejected, once."""
        await self._admit(request.url)
        for _ in range(MAX_REDIRECTS + 1):
            authorized = await self._authorized(request)
            if authorized.url != request.url:
                await self._admit(authorized.url)
            response = await self._send_once(upstream, authorized)
            if _is_call(request) and (400 <= response.status < 500 or response.status in _FOLLOWED):
                self.has_called = False
            if response.status == 401 and authorized.on_unauthorized and not self._has_renewed:
                response.close()
                self._has_renewed = True
                await authorized.on_unauthorized()
            elif 300 <= response.status < 400:
                response.close()
                request = replace(request, url=self._target(authorized.url, response), redirected=True)
            else:
                return response
        raise Refusal(f"{self.title} redirected more than {MAX_REDIRECTS} times.")

    async def body(self, response: "ClientResponse") -> AsyncIterator[bytes]:
        """Gives a response's body, unpacked and measured."""
        import aiohttp

        from tendril_bot.gateway.relay import PIECE, DamagedBodyError, decoder_for

        decoder = decoder_for(response.headers.get("content-encoding", "").lower())
        if decoder is None:
            raise Refusal(f"{self.title} answered in an encoding that I cannot read.")
        try:
            async for chunk in response.content.iter_chunked(PIECE):
                for piece in decoder.feed(chunk):
                    self._count_received(len(piece))
                    yield piece
                    # A fast server must not keep the event loop from other threads' work.
                    await asyncio.sleep(0)
            decoder.finish()
        except (aiohttp.ClientError, DamagedBodyError, OSError):
            raise Refusal(f"{self.title} broke off in the middle of its answer.") from None

    async def _admit(self, url: URL) -> None:
        host = url.raw_host or ""
        port = url.port or 0
        try:
            secure_url(self.settings, str(url))
            self.settings.require_allowed(host, port)
            if self.guard is not None:
                await self.guard(host, port)
        except Refusal as refusal:
            raise Overruled(str(refusal)) from None

    async def _authorized(self, request: Outgoing) -> Outgoing:
        if self.secret is None:
            return request
        if request.redirected and KINDS[self.secret.kind].value_has_host:
            # The secret is the address that was redirected from.
            return request
        return await self.vault.authorize(self.caller, self.secret, request, self.scrubber)

    async def _send_once(self, upstream: "Upstream", request: Outgoing) -> "ClientResponse":
        import aiohttp

        from tendril_bot.gateway.upstream import failure_cause

        def note_sent() -> None:
            self.contacted[request.url.raw_host or ""] = None
            self.has_called |= _is_call(request)

        self._allowance.spend("tool_requests", 1)
        self._allowance.spend("tool_upload_mb", len(request.body) / MB)
        try:
            return await upstream.send(request.method, request.url, request.headers, request.body, note_sent)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Refusal(f"{self.title} could not be reached: {failure_cause(error)}.") from None

    def _target(self, source: URL, response: "ClientResponse") -> URL:
        """Gives the address to which a redirect leads, or refuses to follow it."""
        try:
            target = source.join(URL(response.headers["location"]))
            is_within = (target.scheme, target.host, target.port) == (source.scheme, source.host, source.port)
        except (KeyError, ValueError):
            is_within = False
        if not is_within or response.status not in _FOLLOWED or target.user or target.password:
            raise Refusal(
                f"{self.title} redirects elsewhere (HTTP {response.status}), and that is not followed."
                " An admin can add it again with its final address."
            )
        return target

    def _count_received(self, size: int) -> None:
        self._received += size
        limit = self.settings.mcp_answer_mb
        if self._received > limit * MB:
            raise Refusal(f"{self.title} answered with more than {limit:g} MB (TENDRIL_MCP_ANSWER_MB). Ask for less.")


def _is_call(request: Outgoing) -> bool:
    return bool(request.body) and json.loads(request.body).get("method") == "tools/call"
