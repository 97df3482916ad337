"""One short exchange with a server, in whichever revision of the protocol it speaks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import httpx2
from aiohttp import ClientResponse
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from multidict import CIMultiDict
from pydantic import TypeAdapter, ValidationError
from yarl import URL

from tendril_bot.domain import Json, Refusal
from tendril_bot.domain.text import clip
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.gateway.upstream import Upstream
from tendril_bot.mcp.link import CallRejected, NotAuthorized, ServerLink
from tendril_bot.settings import installed_version

GOODBYE_SECONDS = 2
_NOT_FORWARDED = ("host", "content-length", "connection", "accept-encoding", "user-agent")
_PASSED_BACK = ("content-type", "mcp-session-id")

T = TypeVar("T")

MAX_TOOLS = 1000
ERROR_CHARS = 2000
# The link supplies the real address, which so stays out of the package's errors and log.
_ANY_URL = "http://server.invalid/"
_CALL_RESULT: TypeAdapter[types.CallToolResult | types.InputRequiredResult] = TypeAdapter(
    types.CallToolResult | types.InputRequiredResult
)


class LinkTransport(httpx2.AsyncBaseTransport):
    def __init__(self, link: ServerLink) -> None:
        self._link = link
        self._upstream = Upstream(link.settings)
        # The package swallows some errors and rewords the rest, so the latest message's fate is kept here.
        self.failure: Refusal | None = None
        self.status = 0

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = CIMultiDict((name, value) for name, value in request.headers.items() if name not in _NOT_FORWARDED)
        headers["User-Agent"] = "Tendril"
        outgoing = Outgoing(request.method, URL(self._link.server.url), headers, await request.aread())
        if request.method == "DELETE":
            return await self._say_goodbye(outgoing)
        if request.method == "GET" and "last-event-id" not in headers:
            # That stream carries only a server's own news, and an exchange is over too soon to need it.
            return httpx2.Response(405)
        try:
            response = await self._link.send(self._upstream, outgoing)
        except Refusal as refusal:
            self.failure = refusal
            raise
        if request.method == "POST":
            self.status = response.status
        passed = [(name, value) for name, value in response.raw_headers if name.lower().decode() in _PASSED_BACK]
        return httpx2.Response(response.status, headers=passed, stream=_Body(self, response))

    async def aclose(self) -> None:
        await self._upstream.close()

    async def read(self, response: ClientResponse) -> AsyncIterator[bytes]:
        try:
            async for piece in self._link.body(response):
                yield piece
        except Refusal as refusal:
            self.failure = refusal
            raise

    async def _say_goodbye(self, request: Outgoing) -> httpx2.Response:
        """Ends the server's session. That is a courtesy, so it neither fails nor holds up the result for long."""
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(GOODBYE_SECONDS):
                (await self._link.send(self._upstream, request)).close()
        return httpx2.Response(204)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, transport: LinkTransport, response: ClientResponse) -> None:
        self._transport = transport
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._transport.read(self._response)

    async def aclose(self) -> None:
        self._response.release()


class Remote:
    """A server that has been greeted. What it says is given as plain JSON, which is not yet scrubbed."""

    def __init__(self, client: Client, link: ServerLink) -> None:
        self._client = client
        self._link = link

    async def tools(self) -> AsyncIterator[Json]:
        """Gives the tools page by page. The link's limit on requests ends a list that never does."""
        cursor = None
        seen = 0
        while True:
            page = await self._client.list_tools(cursor=cursor)
            seen += len(page.tools)
            if seen > MAX_TOOLS:
                raise Refusal(f"{self._link.title} lists more than {MAX_TOOLS:,} tools.")
            for tool in page.tools:
                yield tool.model_dump(mode="json", by_alias=True, exclude_none=True)
            cursor = page.next_cursor
            if not cursor:
                return

    async def call(self, name: str, args: Json) -> Json:
        # `call_tool` would check the result against the server's own schema, where one pattern could freeze the bot.
        request = types.CallToolRequest(params=types.CallToolRequestParams(name=name, arguments=args))
        result = await self._client.session.send_request(request, _CALL_RESULT)
        if isinstance(result, types.InputRequiredResult):
            raise Refusal(f"{self._link.title} asked a question of its own, and I do not pass those on.")
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def exchange(link: ServerLink, work: Callable[[Remote], Awaitable[T]]) -> T:
    """Greets the server, does `work` and leaves, within a tool's time limit. Whatever goes wrong is a `Refusal`."""
    transport = LinkTransport(link)
    limit = link.settings.tool_timeout
    results: list[T] = []
    try:
        async with (
            httpx2.AsyncClient(transport=transport, trust_env=False) as http,
            asyncio.timeout(limit),
            link.slot,
            _client(http) as client,
        ):
            results.append(await work(Remote(client, link)))
    except Exception as error:
        # What goes wrong in leaving takes nothing from the result.
        if not results:
            raise _explained(_first_cause(error), link, transport) from None
    return results[0]


def _client(http: httpx2.AsyncClient) -> Client:
    # The link bounds the whole answer, so one event needs no bound of its own.
    streams = streamable_http_client(_ANY_URL, http_client=http, max_sse_event_size=None)
    return Client(streams, client_info=types.Implementation(name="tendril", version=installed_version()), cache=None)


def _first_cause(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


def _explained(error: Exception, link: ServerLink, transport: LinkTransport) -> Exception:
    """Words an error without the package's own text, which can quote a piece of a secret."""
    if isinstance(error, Refusal):
        return error
    if transport.failure is not None:
        return transport.failure
    if isinstance(error, TimeoutError):
        limit = link.settings.tool_timeout
        return Refusal(f"{link.title} did not answer within {limit:g} seconds (TENDRIL_TOOL_TIMEOUT).")
    if transport.status in (401, 403):
        return NotAuthorized(link.title, link.server.secret, transport.status)
    if isinstance(error, MCPError):
        return _protocol_error(error, link, transport.status)
    if isinstance(error, ValidationError | RuntimeError | ValueError | httpx2.HTTPError):
        return Refusal(f"{link.title} gave an answer that is not valid MCP.")
    return error


def _protocol_error(error: MCPError, link: ServerLink, status: int) -> Refusal:
    if error.code == types.PARSE_ERROR:
        return Refusal(f"{link.title} gave an answer that is not valid MCP.")
    words = f"{link.title} answered with an error"
    if status >= 400:
        words += f" (HTTP {status})"
    words += f": {clip(link.scrubber.text(error.message), ERROR_CHARS)}"
    if error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
        return CallRejected(words)
    return Refusal(words)
