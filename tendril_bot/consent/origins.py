"""Where data came from, and the one rule for where it may go.

An origin is an audience (a DM, a private channel, or the workspace's own material) or a system behind some hosts.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from tendril_bot.domain import EVERYONE, Caller
from tendril_bot.domain.hosts import vouches_for

WORKSPACE = EVERYONE
# It may go anywhere, but is not the asker's own words: a page, an event, or what a colleague wrote.
OUTSIDE = "outside"

# A destination is a host, a mailbox, or one of these followed by a name.
PLACE = "place:"
PACKAGE = "package:"

_SYSTEM = "hosts:"


def system(hosts: Iterable[str]) -> str:
    """The origin of what a secret, an MCP server or a private host gives."""
    return _SYSTEM + ",".join(sorted(set(hosts)))


def private(origins: Iterable[str]) -> set[str]:
    return set(origins) - {OUTSIDE}


async def may_flow(origins: Iterable[str], destination: str, caller: Caller) -> bool:
    """Says whether data of these origins may go there with nobody's release."""
    for origin in private(origins):
        if destination.startswith(PLACE):
            audience = WORKSPACE if origin.startswith(_SYSTEM) else origin
            is_reader = await caller.may_read(audience, destination.removeprefix(PLACE))
        else:
            is_reader = origin.startswith(_SYSTEM) and covers(origin.removeprefix(_SYSTEM).split(","), destination)
        if not is_reader:
            return False
    return True


def covers(patterns: Iterable[str], destination: str) -> bool:
    """A wildcard does not cover a host that may be anyone's, such as a bucket."""
    patterns = list(patterns)
    if destination in patterns:
        return True
    try:
        parts = urlsplit(f"//{destination}")
        is_host = parts.netloc == destination and "@" not in destination
        return is_host and vouches_for(parts.hostname or "", parts.port or 443, patterns)
    except ValueError:
        return False


def host_and_port(host: str, port: int) -> str:
    """Spells a host as a destination."""
    host = f"[{host.strip('[]')}]" if ":" in host else host.lower().removesuffix(".")
    return host if port in (80, 443) else f"{host}:{port}"


def in_words(origin: str) -> str:
    kind, _, rest = origin.partition(":")
    match kind:
        case "user":
            return "a DM"
        case "channel":
            return "a private channel"
        case "hosts":
            return rest.replace(",", ", ") or "a connected system"
    return "the workspace's files, messages or people"
