"""Serves one run's HTTP requests, its state and its calls to other tools."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from urllib.parse import quote

import aiohttp
import structlog
from aiohttp import web
from yarl import URL

from tendril_bot.domain import Answer, Refusal
from tendril_bot.domain.hosts import host_matches
from tendril_bot.gateway.calls import Calls
from tendril_bot.gateway.injector import Filler
from tendril_bot.gateway.job import Job
from tendril_bot.gateway.limits import Allowance
from tendril_bot.gateway.outgoing import SCHEMES, Outgoing, Passage
from tendril_bot.gateway.relay import Relay, request_headers
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.gateway.upstream import Upstream, failure_cause
from tendril_bot.settings import MB, Settings

_LONGEST_HOST = 253
_NOT_ORDINARY = "A tool can make only ordinary http:// and https:// requests."

_MAX_REFUSALS = 3
_MAX_LINE = 65536
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 20
# aiohttp would log the text of a malformed request, which is the tool's data.
_SILENT = logging.Logger("gateway", logging.CRITICAL + 1)

log = structlog.get_logger()


def is_placeholder(url: URL) -> bool:
    """Says whether the tool named a secret in place of the URL."""
    return not url.absolute and str(url).startswith("{{secret:")


class Gateway:
    def __init__(self, job: Job, upstream: Upstream, settings: Settings) -> None:
        self._job = job
        self._upstream = upstream
        self._settings = settings
        self._scrubber = Scrubber()
        self._allowance = Allowance(settings)
        self._authorizers = [build(self._scrubber) for build in job.authorizers]
        self.calls = Calls(job)
        self._passing = job.watch.passing if job.watch else _unwatched
        self._relay = Relay(self._scrubber, bool(job.authorizers), self._allowance, self._note)
        self._servers = {
            scheme: web.Server(
                partial(self._handle, scheme),
                handler_cancellation=True,
                auto_decompress=False,
                access_log=None,
                logger=_SILENT,
                max_line_size=_MAX_LINE,
                max_field_size=_MAX_LINE,
            )
            for scheme in SCHEMES
        }

    def accept(self, scheme: str) -> asyncio.BaseProtocol:
        return self._servers[scheme]()

    def close(self) -> None:
        for server in self._servers.values():
            for connection in server.connections:
                connection.force_close()

    async def _handle(self, scheme: str, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if "tendril-call" in request.headers:
                answer = await self.calls.answer(await self._read_body(request))
                return web.Response(body=answer.encode(errors="replace"))
            return await self._forward(scheme, request)
        except Refusal as refusal:
            reason = str(refusal)
        except (ValueError, KeyError, TypeError):
            reason = "The request is malformed. Check its URL, and that no header or secret holds a line break."
        except ConnectionError:
            reason = "The connection closed before the request was complete."
        except Exception as error:
            # The error's own text could hold a secret.
            log.error("gateway failed", error=type(error).__name__)
            reason = "Tendril could not carry out the request."
        reason = self._note(reason)
        # The answer to HEAD has no body, so its reason goes in the header.
        mark = quote(reason) if request.method == "HEAD" else "1"
        return web.Response(status=403, text=reason, headers={"tendril-refusal": mark})

    def _note(self, reason: str) -> str:
        """Keeps a refusal for the run's error, and returns it scrubbed."""
        reason = self._scrubber.text(reason)
        if len(self._job.refusals) < _MAX_REFUSALS:
            self._job.refusals[reason] = None
        return reason

    async def _read_body(self, request: web.BaseRequest) -> bytes:
        body = bytearray()
        async for chunk in request.content.iter_any():
            self._allowance.spend("tool_upload_mb", len(chunk) / MB)
            body += chunk
        return bytes(body)

    async def _forward(self, scheme: str, request: web.BaseRequest) -> web.StreamResponse:
        self._allowance.spend("tool_requests", 1)
        written = Outgoing(
            # aiohttp's parser knows a fixed list of methods, so any other comes in a header.
            method=request.headers.get("tendril-method", request.method),
            url=_target(scheme, request),
            headers=request_headers(request.headers),
            body=await self._read_body(request),
            redirected="tendril-redirected" in request.headers,
        )
        if is_placeholder(written.url):
            return await self._forward_to_secret_url(request, written)
        source = written.url.raw_host or ""
        may_renew = True
        while True:
            async with self._passing(written, self._clear) as passage:
                if passage.answer:
                    return _as_response(passage.answer)
                async with await self._send(passage) as response:
                    renew = passage.request.on_unauthorized
                    if response.status != 401 or not may_renew or renew is None or not await renew():
                        return await self._relay.send(request, response, passage, source=source, redirected=False)
            # The host did nothing for the old token, so even a write can be sent again.
            may_renew = False

    async def _forward_to_secret_url(self, request: web.BaseRequest, written: Outgoing) -> web.StreamResponse:
        """Follows redirects here, because their addresses could show the tool, or a card, the secret."""
        placeholder = str(written.url)
        source = f"the host of {placeholder}"
        hop = written

        async def clear(shown: Outgoing) -> Outgoing:
            return await self._clear(replace(shown, url=hop.url))

        for _ in range(_MAX_REDIRECTS + 1):
            async with self._passing(replace(hop, url=written.url), clear) as passage:
                if passage.answer:
                    return _as_response(passage.answer)
                url = passage.request.url
                try:
                    response = await self._send(passage)
                except Refusal as refusal:
                    # For some webhooks the host's name is the secret.
                    raise Refusal(str(refusal).replace(url.raw_host or source, source)) from None
                async with response:
                    if response.status not in _REDIRECTS or "location" not in response.headers:
                        is_hop = hop is not written
                        return await self._relay.send(request, response, passage, source=source, redirected=is_hop)
                    if "tendril-follow" not in request.headers:
                        return web.Response(status=response.status, headers={"Location": placeholder})
                    target = url.join(URL(response.headers["location"]))
            # From the request as the tool wrote it, so that each secret is judged anew for the next host.
            hop = replace(hop, url=url).after_redirect(response.status, target)
            self._allowance.spend("tool_requests", 1)
        raise Refusal(f"{placeholder} redirected more than {_MAX_REDIRECTS} times.")

    async def _clear(self, request: Outgoing) -> Outgoing:
        """Returns the request as it is to be sent, or raises `Refusal`."""
        if request.method.upper() in ("CONNECT", "TRACE"):
            raise Refusal(_NOT_ORDINARY)
        if not is_placeholder(request.url):
            await self._admit(request.url, shown_as=request.url.host_port_subcomponent)
        written = request.url
        for authorizer in self._authorizers:
            before = request.url
            request = await authorizer.authorize(request)
            # At once, because the next authorizer may fetch a token for the new host.
            if _origin(request.url) != _origin(before):
                await self._admit(request.url, shown_as=f"the host of {written}")
        if is_placeholder(request.url):
            raise Refusal(
                f"{str(written)[:100]} is not a secret of this tool that holds a URL. "
                "Declare one in definition.secrets, or write the URL out and put the secret in a header."
            )
        # With no values, it refuses any placeholder that is left.
        return Filler(self._scrubber).fill(request)

    async def _admit(self, url: URL, shown_as: str | None) -> None:
        host = url.raw_host
        port = url.port
        if url.scheme not in SCHEMES or not host or not port:
            raise Refusal(_NOT_ORDINARY)
        if len(host) > _LONGEST_HOST:
            raise Refusal(f"A host's name has {_LONGEST_HOST} characters at most. Check the URL.")
        declared = self._job.hosts
        if declared is not None and not host_matches(host, port, declared):
            raise Refusal(
                f"This tool may not contact {shown_as}: its hosts are {json.dumps(declared)}. "
                "Register it again with that host in definition.hosts."
            )
        try:
            self._settings.require_allowed(host, port, shown_as)
        except Refusal:
            self._job.overruled.add(host)
            raise

    async def _send(self, passage: Passage) -> aiohttp.ClientResponse:
        request = passage.request
        host = request.url.raw_host or ""
        was_contacted = host in self._job.contacted
        # Noted first, because the run may end while the request is on its way.
        self._job.contacted[host] = None

        def note_sent() -> None:
            passage.was_sent = True

        try:
            response = await self._upstream.send(request.method, request.url, request.headers, request.body, note_sent)
        except Refusal:
            if not was_contacted:
                self._job.contacted.pop(host, None)
            raise
        except (aiohttp.ClientError, OSError) as error:
            raise Refusal(f"The request to {host} failed: {failure_cause(error)}.") from None
        passage.status = response.status
        return response


@asynccontextmanager
async def _unwatched(written: Outgoing, clear: Callable[[Outgoing], Awaitable[Outgoing]]) -> AsyncIterator[Passage]:
    yield Passage(await clear(written))


def _as_response(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, headers=answer.headers, body=answer.body)


def _target(scheme: str, request: web.BaseRequest) -> URL:
    """`fetch` names its URL in a header. A Node client sends what it would have sent to the host."""
    url = request.headers.get("tendril-url") or f"{scheme}://{request.headers['host']}{request.raw_path}"
    return URL(url, encoded=True)


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port
