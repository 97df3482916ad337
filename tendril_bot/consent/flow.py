"""What one thread holds, and where its asker lets that go."""

import asyncio
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TypeVar

from tendril_bot.consent import addresses, origins
from tendril_bot.consent.origins import OUTSIDE, PACKAGE, WORKSPACE, may_flow, private
from tendril_bot.consent.plan import Member
from tendril_bot.domain import EVERYONE, PROVIDED, Ask, Caller, Invoke, Message, Request, Tool, channel_audience
from tendril_bot.domain.messages import FromEvent, FromPerson, FromRepair, FromWebhook
from tendril_bot.domain.text import fenced
from tendril_bot.settings import Settings
from tendril_bot.store.consents import Consent, ConsentKind
from tendril_bot.store.origins import holder
from tendril_bot.store.store import Store

T = TypeVar("T")

MAX_NEW_LINKS = 5000

# Asking the registry for one of these tells it nothing.
COMMON_PACKAGES = (
    " @std/assert @std/collections @std/csv @std/datetime @std/encoding @std/fmt @std/path @std/text @std/toml"
    " @std/yaml cheerio csv-parse csv-stringify d3 date-fns dayjs decimal.js docx exceljs fast-xml-parser fflate"
    " ical.js jimp js-yaml jszip lodash lodash-es luxon marked mathjs papaparse pdf-lib pptxgenjs qrcode"
    " simple-statistics xlsx yaml zod "
)

_CODE = r"(?P<code>^[ \t]{0,3}```[^`\n]*\n.*?(?:^[ \t]{0,3}```|\Z)|(?<![`\\])`[^`\n]+`(?!`))"
_LABELLED = r"\]\(\s{0,99}(?P<labelled>(?:[^\s()`]|\([^\s()`]{0,200}\))+)\)?"
_DEFINED = r"\]:\s{0,99}(?P<defined>(?=\S{0,200}[/:])[^\s`]+)"
_PLAIN = r"<?(?P<plain>(?:https?://|mailto:|(?<![\w.])www\.)[^\s<>|`]*[^\s<>|`.,;:!?)*_])>?"
_LINK = re.compile(f"{_CODE}|{_LABELLED}|{_DEFINED}|{_PLAIN}|(?P<opening>\\]\\()", re.I | re.M | re.S)
_PERMALINK = re.compile(r"https://[\w.-]+\.slack\.com/(archives|files|docs)/[\w/.?&=%-]+")


class Flow:
    """It reads each table at most once, so make a new one for each step."""

    def __init__(self, store: Store, settings: Settings, caller: Caller, cause: Message | None) -> None:
        self.caller = caller
        self.cause = cause
        self._store = store
        self._settings = settings
        self._tools: Sequence[Tool] = ()
        self.thread = holder("thread", caller.session.id)
        self.schedule = holder("schedule", cause.schedule_id) if cause and cause.schedule_id is not None else ""
        self._held: set[str] | None = None
        self._consents: list[Consent] | None = None
        self._links: dict[str, bool] | None = None
        self._new_links: dict[str, bool] = {}

    @property
    def is_own_request(self) -> bool:
        """Anyone may cause an event, and a repair follows a tool's errors."""
        return self.cause is None or not isinstance(self.cause.first_source, FromEvent | FromRepair)

    async def held(self) -> set[str]:
        if self._held is None:
            await self._of([])
        assert self._held is not None
        return self._held

    async def has_read(self) -> bool:
        """Says whether anything but people's own requests has come into the thread."""
        return bool(await self.held() - {self.caller.audience})

    async def add(self, more: Iterable[str]) -> None:
        """Comes before the data does, so that no crash leaves data without its origins."""
        if new := set(more) - (self._held or set()):
            await self._store.origins.add(self.thread, new)
            if self._held is not None:
                self._held |= new

    async def suppose(self, more: Iterable[str]) -> None:
        """Adds origins for this step alone, whose data the thread will not be shown."""
        (await self.held()).update(more)

    async def read(self, holders: Sequence[str]) -> None:
        """Adds the origins of facts, state or other threads that are about to be read."""
        if not holders:
            return
        await self.add(origin for found in (await self._of(holders)).values() for origin in found)

    @property
    def here(self) -> str:
        """The channel or DM whose state a tool has, unless a schedule runs it."""
        caller = self.caller
        return channel_audience(caller.session.channel) if caller.audience == EVERYONE else caller.audience

    async def label(self, *holders: str) -> None:
        """Gives the thread's origins to what it writes."""
        for each in holders:
            await self._store.origins.add(each, await self.held())

    async def harmless(self, items: Mapping[str, T]) -> list[T]:
        """Of items by their holders, gives those that would bring no private origin that is new here."""
        if not items:
            return []
        found = await self._of(list(items))
        held = await self.held()
        return [item for each, item in items.items() if private(found[each]) <= held]

    async def run_versions(self, members: Sequence[Member]) -> None:
        """Adds the origins of code that is about to run, and makes its consent count."""
        self._tools = [member.tool for member in members]
        written = {holder("version", each.tool.version_id): each for each in members if each.tool.audience != PROVIDED}
        for version, found in (await self._of(list(written))).items():
            member = written[version]
            new = private(found) - await self.held()
            if new and member.tool.status == "released" and member.hosts:
                # Before it first ran, whatever its code holds was released to the hosts that it declares.
                new = {origins.system(member.hosts)}
            await self.add(new)

    async def take_request(self, request: Request) -> None:
        """Notes what comes in with a message, and the destinations that its asker typed."""
        assert self.cause is not None
        came = set()
        event = self.cause.first_source if self.cause.asks_model else None
        if request.attachments or request.has_material or isinstance(event, FromWebhook):
            came.add(WORKSPACE)
        if isinstance(event, FromEvent):
            self.saw(addresses.links_in(json.dumps(event.event, ensure_ascii=False)), is_public=False)
        if request.context or self.schedule or addresses.own_words(request.text) != request.text:
            came.add(OUTSIDE)
        await self.add(came)
        if self.schedule:
            await self.read([self.schedule])
        words = _typed(self.cause, request.text)
        typed = addresses.typed_destinations(words)
        self.saw(map(addresses.plain_link, addresses.urls_in(addresses.own_words(words))), is_public=True)
        await self.save_links()
        named = [Consent("named", self.caller.person.id, each, scope=self.thread) for each in typed]
        await self._store.consents.add(self.caller.workspace, named)

    async def consents(self, kind: ConsentKind, tool: Tool | None = None) -> list[Consent]:
        """Gives the consent that serves this request. Someone else's card is never the asker's release."""
        if self._consents is None:
            self._consents = await self._store.consents.serving(
                self.caller, self._tools, self.thread, self.schedule, with_always=self.is_own_request
            )
        return [each for each in self._consents if each.kind == kind and (tool is None or each.is_for(tool))]

    async def subjects(self, kind: ConsentKind, tool: Tool | None = None) -> list[str]:
        return [consent.subject for consent in await self.consents(kind, tool)]

    async def withheld(self, data: Iterable[str], destination: str, tool: Tool | None = None) -> tuple[str, ...]:
        """Gives those of the origins that need a release before this version sends anything there."""
        if self.cause is None or not self._settings.guard_threads:
            return ()
        bound = [origin for origin in sorted(data) if not await may_flow([origin], destination, self.caller)]
        if not bound or origins.covers([*self._settings.allowed_hosts, *await self.subjects("named")], destination):
            return ()
        releases = await self.consents("release", tool) if tool else []
        released = {release.origin for release in releases if release.subject == destination}
        return tuple(origin for origin in bound if origin not in released)

    def is_private_host(self, host: str) -> bool:
        return origins.covers(self._settings.private_hosts, host)

    async def is_denied(self, destination: str) -> bool:
        return destination in await self.subjects("denied")

    async def unknown_packages(self, names: Iterable[str]) -> list[str]:
        """Gives, as destinations, the packages whose names could tell the registry something."""
        if not private(await self.held()):
            return []
        rare = [name for name in names if name not in (*COMMON_PACKAGES.split(), *self._settings.packages)]
        return [PACKAGE + name for name in rare if not await self._store.tools.imports(self.caller.workspace, name)]

    def saw(self, links: Iterable[str], *, is_public: bool) -> None:
        """Notes links that someone else wrote. Any may be shown, and those of the public web may be followed."""
        for link in islice(links, max(0, MAX_NEW_LINKS - len(self._new_links))):
            self._new_links[link] = is_public or self._new_links.get(link, False)

    async def save_links(self) -> None:
        new, self._new_links, self._links = self._new_links, {}, None
        await self._store.origins.add_links(self.caller.session, new)

    async def has_seen(self, link: str, *, in_public: bool) -> bool:
        if self._links is None:
            self._links = await self._store.origins.links(self.caller.session)
        link = addresses.plain_link(link)
        return any(link in seen and (seen[link] or not in_public) for seen in (self._links, self._new_links))

    async def disarmed(self, markdown: str) -> str:
        """Shows as code, whole and with no label, each link that could carry private data away at a click."""
        if not private(await self.held()):
            return markdown
        pieces = []
        end = 0
        for match in _LINK.finditer(markdown):
            link = match["labelled"] or match["defined"] or match["plain"] or ""
            if match["code"] or await self._may_link(link):
                continue
            shown = f"`{link.strip('<>')}`" if link else ""
            if match["labelled"] or match["opening"]:
                shown = f"] ({shown}{')' if match[0].endswith(')') else ''}"
            pieces += [markdown[end : match.start()], "] : " if match["defined"] else "", shown]
            end = match.end()
        text = "".join([*pieces, markdown[end:]])
        # Markdown has odd ways to write a link, or to end what looks like code.
        for link in await asyncio.to_thread(_labelled_links, text) if re.search(r"\][(:]|<\w+:", text) else ():
            if not await self._may_link(link):
                return fenced(markdown)
        return text

    async def _may_link(self, link: str) -> bool:
        held = await self.held()
        if _PERMALINK.fullmatch(link) or await self.has_seen(link, in_public=False):
            return True
        # Markdown has escapes, by which a link could lead elsewhere than it seems to.
        host = re.match(r"https?://([\w.:-]+)(?:[/?#]|$)", link)
        destination = host[1].lower() if host else link
        # A link into a system is useless to all but those who can sign in there.
        is_a_source = any([await may_flow([origin], destination, self.caller) for origin in private(held)])
        return is_a_source or not await self.withheld(held, destination)

    async def _of(self, holders: Sequence[str]) -> dict[str, set[str]]:
        found = await self._store.origins.of([self.thread, *holders])
        self._held = (self._held or set()) | found[self.thread]
        # The arguments of a command are what its author chose to hand to that very tool.
        if self.caller.audience != EVERYONE and not self.caller.also_sees:
            self._held.add(self.caller.audience)
        return {each: found[each] for each in holders}


def _typed(message: Message, text: str) -> str:
    """A schedule's prompt is the model's work, and a trigger's event is anyone's."""
    if not isinstance(message.source, FromPerson):
        return ""
    if isinstance(message.work, Invoke):
        return json.dumps(message.work.call.args, ensure_ascii=False)
    return text if isinstance(message.work, Ask) else ""


def _labelled_links(markdown: str) -> set[str]:
    # It is slow to import.
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default")
    parser.normalizeLink = str  # type: ignore[method-assign,assignment]
    links = set()
    for token in (inner for block in parser.parse(markdown) for inner in block.children or ()):
        link = str(token.attrs.get("href") or token.attrs.get("src") or "")
        # Slack's own form is <address|label>.
        links.add(link.rpartition("|")[0] if token.markup == "autolink" else link)
    return {link for link in links if re.search("[./:]", link)}
