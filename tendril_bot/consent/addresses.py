"""Finds addresses, names and ids in what people type, in what is sent, and in what comes back."""

import mimetypes
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote, unquote, unquote_plus, urljoin, urlsplit

from tendril_bot.domain import Refusal, Write
from tendril_bot.domain.hosts import normalise_host
from tendril_bot.domain.text import clip

MAX_HOSTS = 50
MAX_LINKS = 2000
# More words than this are prose, and no name.
NAME_WORDS = 5
MAILBOX = "mailto:"
TARGET_CHARS = 200
# Only so much of a field's path is kept, so that the work for each value is bounded.
PATH_NAMES = 8
NAME_CHARS = 300

_URL = re.compile(r"""(?<![a-z])[a-z]{2,8}:[/\\]{2}[^\s<>"'`|]{1,2000}""", re.IGNORECASE)
# Neither a part of a mail address nor a part of a path.
_BARE = re.compile(
    r"(?<![A-Za-z0-9_@./\\:=-])"
    r"((?:[a-z0-9-]{1,63}\.){1,30}[a-z]{2,24}|\d{1,3}(?:\.\d{1,3}){3})(:\d{1,5})?"
    r"(?![a-z0-9_@-]|\.[a-z0-9])([/?])?",
    re.IGNORECASE | re.ASCII,
)
_MAIL = re.compile(r"""(?<![\w.+'=-])(?:[\w.+'=-]{1,200}|"[^"]{1,200}")@(?:[\w-]{1,63}\.){1,10}[\w-]{2,24}""")
_LINK = re.compile(r"""https?://[^\s<>"'`|\\]{1,2000}""")
_HREF = re.compile(r"""href=["']([^"'<>\s]{1,2000})""", re.IGNORECASE)
_QUOTED = re.compile(r"```.*?(?:```|\Z)|^[ \t]*>>>.*|^[ \t]*>[^\n]*", re.DOTALL | re.MULTILINE)
# A file's name looks like a host, and anyone can register one that ends in these.
_FILE_ENDINGS = (".zip", ".mov", ".md", ".py", ".sh", ".rs", ".pl", ".ps", ".so", ".cc", ".tf", ".java")
_SITE_ENDING = re.compile(r"\.(com|org|net|info|biz|dev|app|xyz|site|online|cloud|example|test|[a-z]{2}|\d+)$")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]{5,21})?")
_WORD = re.compile(r"[a-z]{2,}")
_SMALL_NUMBER = re.compile(r"(?<![\w/#.=-])(?:([a-z]+)[ :]{1,2})?\d{1,3}(?![\w@-]|\.\w)")
_VERSION = re.compile(r"v\d+")


def _keys(words: str) -> re.Pattern[str]:
    return re.compile(rf"(^|_)({words})e?s?$")


_WEB_KEY = _keys("url|uri|link|href|host|hostname|domain|site|website|endpoint|webhook|callback")
_TARGET_KEY = _keys(
    "to|cc|bcc|recipient|participant|attendee|people|user|member|assignee|owner|channel|group|team|account|iban|phone"
    "|id|name|username|login|filename|path|repo|project|table|bucket"
)
_CONTENT_KEY = _keys("body|text|message|content|subject|title|description|comment|note|summary|reason|query|html")
_OTHER_KEY = _keys("amount|count|quantity|price|total|limit|size|duration|time|timestamp|nonce|idempotency_key")


@dataclass(frozen=True)
class Target:
    """An address, a name or an id at which a write is aimed."""

    text: str
    # Otherwise it may as well be a word of the API, such as a route or a status.
    is_sure: bool = True


def leaves(value: object) -> Iterator[tuple[tuple[str, ...], object]]:
    """Gives each plain value of some JSON, in order, with the names of the fields that lead to it."""
    pending: list[tuple[tuple[str, ...], object]] = [((), value)]
    while pending:
        path, item = pending.pop()
        if isinstance(item, dict) and item:
            pending += [((*path, name[:NAME_CHARS])[-PATH_NAMES:], inner) for name, inner in reversed(item.items())]
        elif isinstance(item, list) and item:
            pending += [(path, inner) for inner in reversed(item)]
        else:
            yield path, item


def own_words(text: str) -> str:
    """Leaves out quotes and pasted blocks."""
    return _QUOTED.sub(" ", text)


def typed_destinations(text: str) -> list[str]:
    """Gives the hosts and mailboxes that a person names in their own words."""
    text = own_words(text)
    bare = [match[1] + (match[2] or "") for match in _BARE.finditer(text)]
    urls = urls_in(text)
    text = _URL.sub(" ", text)
    hosts = hosts_of([*urls, *(name for name in bare if not name.lower().endswith(_FILE_ENDINGS))])
    # A site very often redirects to its own www name.
    www = [f"www.{host}" for host in hosts if host[0].isalpha() and not host.startswith("www.")]
    return [*hosts, *www, *islice(_mailboxes(text), MAX_HOSTS)]


def urls_in(text: str) -> list[str]:
    return [match[0].rstrip(".,;:!?)]}") for match in islice(_URL.finditer(text), MAX_LINKS)]


def hosts_of(addresses: Iterable[str]) -> list[str]:
    hosts: dict[str, None] = {}
    for address in addresses:
        with suppress(Refusal):
            hosts[_host(address)] = None
        if len(hosts) == MAX_HOSTS:
            break
    return [host for host in hosts if "*" not in host]


def destinations(fields: object) -> list[tuple[str, str]]:
    """Gives each host or mailbox to which the fields point, and the whole field that names it."""
    found = []
    for key, text in _texts(fields):
        if not _CONTENT_KEY.search(key) or len(text.split()) == 1:
            found += [(destination, text) for destination in _addresses(text, key)]
    return list(dict.fromkeys(found))


def targets(write: Write) -> list[Target]:
    """A field counts unless its name says that it is content or a quantity."""
    found = []
    segments = list(filter(None, urlsplit(write.address).path.split("/")))
    for number, segment in enumerate(segments, start=1):
        is_word = segment.replace("_", "").replace("-", "").replace(".", "").isalpha() or _VERSION.fullmatch(segment)
        # Only a POST's address ends in a route. Any other ends in the very thing that is changed.
        is_changed = number == len(segments) and write.method != "POST"
        found.append(Target(unquote(segment), is_sure=is_changed or not is_word))
    for key, text in _texts(write.fields):
        if _CONTENT_KEY.search(key):
            found += [Target(text)] if len(text.split()) == 1 and _addresses(text, key) else []
        elif _TARGET_KEY.search(key) or _addresses(text, key):
            found.append(Target(text))
        elif not _OTHER_KEY.search(key) and not _DATE.fullmatch(text) and len(text.split()) <= NAME_WORDS:
            found.append(Target(text, is_sure=False))
    return list(dict.fromkeys(found))


def target_of(write: Write) -> str:
    """Gives an address, or else the addresses, names and ids among a call's arguments. It has no query and no prose."""
    found = [Target(write.address)] if write.host else targets(write)
    names = []
    for text in [each.text for each in found if each.is_sure] or [each.text for each in found]:
        names += typed_destinations(text)[:1] if len(text.split()) > NAME_WORDS else [text.partition("?")[0]]
    return clip(", ".join(names), TARGET_CHARS)


def all_targets(write: Write) -> list[Target]:
    """Adds the host, and links in a message, which lead its reader somewhere. A remote call with none has its words."""
    content = [text for key, text in _texts(write.fields) if _CONTENT_KEY.search(key)]
    links = [Target(found.removeprefix(MAILBOX)) for text in content for found in _addresses(text, "")]
    found = [Target(write.host), *targets(write)] if write.host else targets(write)
    if not found and "." in write.method:
        found = [Target(text) for text in content]
    return found + links


def without_stray_numbers(text: str, write: Write) -> str:
    """A small number names a thing only after a word of the write: "file 13" does, and "June 13" does not."""
    names = {name for path, _ in leaves(write.fields) for name in path}
    words = {word.removesuffix("s") for word in _WORD.findall(" ".join([write.method, write.address, *names]).lower())}
    return _SMALL_NUMBER.sub(lambda match: match[0] if (match[1] or "").removesuffix("s") in words else " ", text)


def mentions(text: str, piece: str) -> bool:
    """Says whether a casefolded text has the piece as a whole, so that ben@a.com is not found in ruben@a.com.au."""
    piece = piece.casefold()
    return piece in text and re.search(rf"(?<![\w.+-]){re.escape(piece)}(?![\w@-]|\.\w)", text) is not None


def links_in(text: str, base: str = "", asked: str = "") -> set[str]:
    """Gives the links of a page or a result. One that may only echo what was `asked` is the model's own work."""
    text = text.replace("\\/", "/").replace("\\u0026", "&").replace("&amp;", "&")
    found = [match[0].rstrip(".,;:!?)]}") for match in islice(_LINK.finditer(text), MAX_LINKS)]
    found += [match[1] for match in islice(_HREF.finditer(text), MAX_LINKS)]
    echoed = set(hosts_of(urls_in(unquote_plus(asked))))
    links = {plain_link(link, base) for link in found if not echoed or echoed.isdisjoint(hosts_of([link]))}
    return links | {link.partition("#")[0] for link in links}


def plain_link(link: str, base: str = "") -> str:
    """Spells a link as a browser would send it, but for its scheme, which Slack and the model add as they like."""
    with suppress(ValueError):
        link = urljoin(base, link) if "://" not in link else link
    link = quote(re.sub(r"^https?://", "", link), safe="%/:?#[]@!$&'()*+,;=", errors="replace")
    return link.removesuffix("/") if link.count("/") == 1 else link


def _texts(fields: object) -> Iterator[tuple[str, str]]:
    """Gives each value with its field's name in snake case. A name can itself be an address."""
    for path, value in leaves(fields):
        key = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", path[-1] if path else "").lower()
        yield from (("", name) for name in path if "@" in name or "://" in name)
        if isinstance(value, str | int | float) and not isinstance(value, bool) and str(value).strip():
            yield key, str(value).strip()


def _addresses(text: str, key: str) -> list[str]:
    is_web = _WEB_KEY.search(key) is not None
    sites = urls_in(text)
    for match in _BARE.finditer(_URL.sub(" ", text)):
        name = match[1].lower()
        is_file = f".{name.rpartition('.')[2]}" in mimetypes.types_map and not name.endswith((".com", ".org"))
        if is_web or match[3] or name.startswith("www.") or (_SITE_ENDING.search(name) and not is_file):
            sites.append(name + (match[2] or ""))
    if (is_web and not sites and "." in text and not text.startswith(("/", "."))) or text.startswith("//"):
        sites.append(text.lstrip("/"))
    return [*map(_host_or_text, sites), *_mailboxes(_URL.sub(" ", text))]


def _mailboxes(text: str) -> Iterator[str]:
    return (MAILBOX + match[0].lower() for match in _MAIL.finditer(text)) if "@" in text else iter(())


def _host(address: str) -> str:
    authority = re.split(r"[/?#]", re.sub(r"^\w+:[/\\]{2}", "", address))[0]
    return re.sub(r":(80|443)$", "", normalise_host(f"http://{authority}"))


def _host_or_text(address: str) -> str:
    """A server may make sense of an address that we cannot read, so that is a destination of its own."""
    try:
        return _host(address)
    except Refusal:
        return address[:200]
