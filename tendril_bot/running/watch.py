"""Stands between a script and the network: each request passes the flow rule, and each write the ledger."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from multidict import CIMultiDict

from tendril_bot.consent import addresses
from tendril_bot.consent.ledger import RunLedger, Sending
from tendril_bot.consent.origins import OUTSIDE, covers, host_and_port, private, system
from tendril_bot.consent.permit import Permit
from tendril_bot.consent.plan import Member, Needs
from tendril_bot.domain import Answer, Write
from tendril_bot.domain.hosts import host_matches
from tendril_bot.gateway.outgoing import READ_METHODS, Outgoing, Passage
from tendril_bot.settings import Settings
from tendril_bot.store.writes import Outcome

LINK_BYTES = 500_000
# A link that is followed takes these, since any header of the code's own could carry data.
PLAIN_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": "Mozilla/5.0 (compatible; Tendril)"}
# A header with such a name says what a request does, or to what.
_OPERATION = re.compile("method|target|action|operation|destination|source|api.arg", re.IGNORECASE)

Clear = Callable[[Outgoing], Awaitable[Outgoing]]


class ScriptWatch:
    def __init__(self, member: Member, permit: Permit, ledger: RunLedger, settings: Settings) -> None:
        self._member = member
        self._permit = permit
        self._flow = permit.flow
        self._ledger = ledger
        self._settings = settings
        # The writes of this one run.
        self.sent: list[Sending] = []
        # Each notes the links of an answer that is still coming in.
        self._reading: list[Callable[[], None]] = []
        self._writing: list[asyncio.Future[None]] = []

    @asynccontextmanager
    async def passing(self, written: Outgoing, clear: Clear) -> AsyncIterator[Passage]:
        passage = Passage(await clear(written))
        name, port = passage.request.url.raw_host or "", passage.request.url.port or 0
        host = host_and_port(name, port)
        origins = self._origins(name, port)
        if not self._is_write(passage.request, is_public=not origins):
            await self._permit.admit_answer(self._member, host)
            is_public = await self._admit_read(written, passage, host) and not origins
            await self._flow.add({OUTSIDE, *origins})
            self._reading.append(note := partial(self._note_links, written, passage, is_public=is_public))
            try:
                yield passage
            finally:
                self._reading.remove(note)
                note()
            return

        write = await asyncio.to_thread(_as_write, written, host)
        sending = await self._ledger.begin(self._member, write, Needs())
        passage.answer = sending.answer
        if sending.answer is not None:
            yield passage
            return
        self.sent.append(sending)
        self._writing.append(ended := asyncio.get_running_loop().create_future())
        try:
            if sending.write.body != write.body:
                passage.request = await clear(replace(written, body=sending.write.body.encode()))
            await self._flow.add({OUTSIDE, *origins})
            yield passage
        finally:
            try:
                self._note_links(written, passage, is_public=False)
                await self._ledger.end(sending, _outcome(passage), _answer(passage))
            finally:
                ended.set_result(None)

    async def settled(self) -> None:
        """Waits until the outcome of each write is on record. Code may end before that."""
        await asyncio.gather(*map(asyncio.shield, self._writing))

    def _origins(self, name: str, port: int) -> set[str]:
        """Gives the origins of a host's answer. The public web has none."""
        host = host_and_port(name, port)
        found = set()
        for secret in self._member.secrets:
            if host_matches(name, port, secret.hosts):
                found.add(system(secret.hosts if covers(secret.hosts, host) else [*secret.hosts, host]))
        if not found and host_matches(name, port, self._settings.private_hosts):
            found.add(system([host]))
        return found

    def _is_write(self, request: Outgoing, *, is_public: bool) -> bool:
        method = request.method.upper()
        if request.is_read or (method in (*READ_METHODS, "OPTIONS") and not request.overrides_method):
            return False
        if method != "POST" or request.overrides_method or not is_public:
            return True
        # On the public web a POST is as often a search, so the version's own word counts, where nothing is at stake.
        return self._member.tool.definition.writes or self._ledger.holds_back

    async def _admit_read(self, written: Outgoing, passage: Passage, host: str) -> bool:
        """Says whether the request is known to carry nothing private, so that its answer cannot echo any."""
        if not private(await self._flow.held()):
            return True
        # Code may follow a redirect before its answer has come to an end.
        for note in self._reading[-1:]:
            note()
        is_plain = written.method in READ_METHODS and not written.body
        is_link = is_plain and await self._flow.has_seen(str(written.url), in_public=True)
        fields = (await asyncio.to_thread(_as_write, written, host)).fields
        if needs := await self._permit.for_read(self._member, [host], fields):
            if not is_link or passage.request.url != written.url.with_fragment(None):
                raise await self._permit.refusal(needs)
            passage.request = replace(passage.request, headers=CIMultiDict(PLAIN_HEADERS))
        return is_link

    def _note_links(self, written: Outgoing, passage: Passage, *, is_public: bool) -> None:
        base = str(written.url)
        asked = "" if is_public else f"{written.url.raw_path_qs} {written.body[:LINK_BYTES].decode(errors='replace')}"
        links = set()
        if location := passage.headers.get("location"):
            links.add(addresses.plain_link(location, base))
        if not passage.headers.get("content-type", "").startswith(("image/", "audio/", "video/")):
            links |= addresses.links_in(passage.body[:LINK_BYTES].decode(errors="replace"), base, asked)
        self._flow.saw(links, is_public=is_public)


def _as_write(request: Outgoing, host: str) -> Write:
    """Takes the request as the code wrote it, which holds no secret's value."""
    content_type = request.headers.get("content-type", "")
    body = request.body
    if boundary := content_type.partition("boundary=")[2].strip('"'):
        # It is new each time.
        body = body.replace(boundary.encode(), b"")
    operations = [f"{name}: {value}" for name, value in request.headers.items() if _OPERATION.search(name)]
    method = " ".join([request.method, *operations])
    address = str(request.url.with_user(None) if request.url.absolute else request.url)
    return Write.of_request(method, address, host, body, is_resendable=not boundary)


def _outcome(passage: Passage) -> Outcome:
    if not passage.was_sent:
        return "not_sent"
    if 400 <= passage.status < 500 or passage.status in (307, 308):
        return "refused"
    return "done" if 200 <= passage.status < 400 else "possibly_done"


def _answer(passage: Passage) -> Answer:
    headers = {name: passage.headers[name] for name in ("Content-Type", "Location") if name in passage.headers}
    return Answer(passage.status, headers, bytes(passage.body))
