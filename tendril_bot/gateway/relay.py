"""Passes a host's response to the tool: unpacked, measured and scrubbed."""

import asyncio
import zlib
from collections.abc import Callable, Iterator

import aiohttp
import brotli
from aiohttp import web
from multidict import CIMultiDict, MultiMapping

from tendril_bot.domain import Refusal
from tendril_bot.gateway.limits import Allowance
from tendril_bot.gateway.outgoing import Passage
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.settings import MB
from tendril_bot.store.writes import MAX_ANSWER_BYTES

PIECE = 65536
_GZIP_WINDOW = 16 + zlib.MAX_WBITS

_HOP_HEADERS = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
_MOST_ENCODINGS = 10


class DamagedBodyError(Exception):
    """The body is not what its Content-Encoding says, or it ends too early."""


class Decoder:
    """Passes on a body that is not compressed."""

    def feed(self, data: bytes) -> Iterator[bytes]:
        yield data

    def finish(self) -> None:
        """Raises `DamagedBodyError` if the body was cut short."""


class _Zlib(Decoder):
    def __init__(self, is_gzip: bool) -> None:
        self._is_gzip = is_gzip
        self._stream: zlib._Decompress | None = None
        self._has_ended = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data and not self._has_ended:
            if self._stream is None:
                self._stream = zlib.decompressobj(self._window(data[0]))
            elif self._stream.eof:
                # Another gzip member may follow. Anything else is padding, which clients ignore.
                self._has_ended = not (self._is_gzip and data[0] == 0x1F)
                if self._has_ended:
                    return
                self._stream = zlib.decompressobj(_GZIP_WINDOW)
            yield from _inflate(self._stream, data)
            data = self._stream.unused_data

    def finish(self) -> None:
        if self._stream is not None and not self._stream.eof:
            raise DamagedBodyError

    def _window(self, first_byte: int) -> int:
        if self._is_gzip:
            return _GZIP_WINDOW
        # Some servers send "deflate" without its zlib header.
        has_header = first_byte & 0x0F == zlib.DEFLATED
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


class _Brotli(Decoder):
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()
        self._has_begun = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._has_begun = True
        try:
            while piece := self._stream.process(data, output_buffer_limit=PIECE):
                yield piece
                data = b""
        except brotli.error:
            raise DamagedBodyError from None

    def finish(self) -> None:
        if self._has_begun and not self._stream.is_finished():
            raise DamagedBodyError


def decoder_for(encoding: str) -> Decoder | None:
    """Returns a decoder for a Content-Encoding, or None if the gateway cannot undo it."""
    match encoding:
        case "" | "identity":
            return Decoder()
        case "gzip" | "deflate":
            return _Zlib(is_gzip=encoding == "gzip")
        case "br":
            return _Brotli()
    return None


def _inflate(stream: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    while True:
        try:
            piece = stream.decompress(data, PIECE)
        except zlib.error:
            raise DamagedBodyError from None
        yield piece
        data = stream.unconsumed_tail
        if stream.eof or (not data and len(piece) < PIECE):
            return


def request_headers(written: MultiMapping[str]) -> CIMultiDict[str]:
    """Returns the headers of a tool's request that go to the host."""
    headers = end_to_end(written, "host", "content-length", "proxy-authorization")
    if "accept-encoding" in headers:
        offers = ",".join(headers.getall("accept-encoding")).split(",")[:_MOST_ENCODINGS]
        # The gateway must unpack a body to scrub and measure it, and part of a packed body cannot be unpacked.
        usable = [offer for offer in offers if decoder_for(offer.partition(";")[0].strip().lower())]
        if "range" in headers or not usable:
            usable = ["identity"]
        headers["Accept-Encoding"] = ",".join(usable)
    return headers


def end_to_end(headers: MultiMapping[str], *also_dropped: str) -> CIMultiDict[str]:
    """Leaves out the headers that describe one connection, and those between the sandbox and the gateway."""
    dropped = _HOP_HEADERS.union(also_dropped)
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in dropped and not name.lower().startswith("tendril-")
    )


class _Reply(web.StreamResponse):
    """A response without the headers that aiohttp would add of its own."""

    async def _prepare_headers(self) -> None:
        absent = [name for name in ("Content-Type", "Date", "Server") if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


class Relay:
    """Relays the responses of one run. `note` is told why a body was not delivered whole."""

    def __init__(
        self, scrubber: Scrubber, has_secrets: bool, allowance: Allowance, note: Callable[[str], object]
    ) -> None:
        self._scrubber = scrubber
        self._has_secrets = has_secrets
        self._allowance = allowance
        self._note = note

    async def send(
        self,
        request: web.BaseRequest,
        response: aiohttp.ClientResponse,
        passage: Passage,
        source: str,
        redirected: bool,
    ) -> web.StreamResponse:
        """`source` names the host in errors. `redirected` says that the gateway itself followed a redirect."""
        encodings = [value.lower() for value in response.headers.getall("content-encoding", ())]
        encoding = ",".join(value for value in encodings if value != "identity")
        decoder = decoder_for(encoding)
        if decoder is None and self._has_secrets:
            raise Refusal(f"{source} answered in an encoding that cannot be checked for secrets.")
        stale = []
        if encoding and decoder:
            stale.append("content-encoding")
        if (encoding or self._has_secrets) and response.method != "HEAD":
            stale.append("content-length")
        reply = _Reply(status=response.status, headers=self._scrubbed(end_to_end(response.headers, *stale)))
        passage.headers = reply.headers.copy()
        if redirected:
            reply.headers["tendril-redirected"] = "1"
        await reply.prepare(request)
        try:
            await self._copy_body(response, decoder or Decoder(), reply, passage.body)
        except Refusal as refusal:
            self._note(str(refusal))
            _break_off(request)
        except (aiohttp.ClientPayloadError, DamagedBodyError):
            self._note(f"The response from {source} broke off, or is damaged. Try again.")
            _break_off(request)
        except Exception:
            _break_off(request)
        return reply

    def _scrubbed(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        scrub = self._scrubber.text
        return CIMultiDict((name, scrub(value)) for name, value in headers.items() if scrub(name) == name)

    async def _copy_body(
        self, response: aiohttp.ClientResponse, decoder: Decoder, reply: _Reply, kept: bytearray
    ) -> None:
        def keeping(piece: bytes) -> bytes:
            if len(kept) <= MAX_ANSWER_BYTES:
                kept.extend(piece)
            return piece

        stream = self._scrubber.stream()
        async for chunk in response.content.iter_chunked(PIECE):
            for piece in decoder.feed(chunk):
                self._allowance.spend("tool_download_mb", len(piece) / MB)
                await reply.write(keeping(stream.feed(piece)))
                # A fast download must not keep the event loop from other threads' work.
                await asyncio.sleep(0)
        decoder.finish()
        await reply.write_eof(keeping(stream.finish()))


def _break_off(request: web.BaseRequest) -> None:
    """The status has been sent, so only a broken connection tells the tool that the body is not whole."""
    if request.transport is not None:
        request.transport.abort()
