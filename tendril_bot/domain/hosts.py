"""Host patterns, the hosts that they vouch for, and which addresses count as public."""

import ipaddress
import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import urlsplit

from publicsuffixlist import PublicSuffixList

from tendril_bot.domain import Refusal

_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Ranges that some Python releases call global, and Azure's host service, which sits on a public address.
_NEVER_PUBLIC = tuple(
    ipaddress.ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20")
)
# Anyone can get a name under these, though the Public Suffix List does not say so, or not for every service.
_RENTED = (
    "*.amazonaws.com",
    "*.amazonaws.com.cn",
    "*.aws",
    "*.azure.com",
    "*.windows.net",
    "*.aliyuncs.com",
    "*.backblazeb2.com",
    "*.cloudflarestorage.com",
    "*.atlassian.net",
    "*.force.com",
    "*.salesforce.com",
    "*.service-now.com",
    "*.sharepoint.com",
    "*.slack.com",
    "*.snowflakecomputing.com",
    "*.zendesk.com",
)
# AWS's own endpoints, but for those where the path names anyone's bucket or queue.
_AWS_API = re.compile(r"(api\.)?(?!s3|sqs|queue)[a-z0-9-]+(\.[a-z]{2}(-[a-z]+)+-\d)?\.amazonaws\.com(\.cn)?")


def normalise_host(text: str) -> str:
    """`Example.com`, `*.example.com`, `host:port` or a pasted URL, as the pattern that `host_matches` takes."""
    try:
        host, port = _split(text.strip())
    except ValueError:
        raise Refusal(
            f"{text[:100]!r} is not a host. Write it like api.example.com, *.example.com or example.com:8443."
        ) from None
    host = f"[{host}]" if ":" in host else host
    return host if port is None else f"{host}:{port}"


def host_matches(host: str, port: int, patterns: Iterable[str]) -> bool:
    """A pattern without a port matches every port. `*.example.com` matches subdomains, not example.com itself."""
    return any(_matches(host, port, pattern) for pattern in patterns)


def vouches_for(host: str, port: int, patterns: Iterable[str]) -> bool:
    """Like `host_matches`, but a wildcard does not count for a host that may be anyone's, such as a bucket."""
    return any(_matches(host, port, pattern) and not _spans_owners(pattern, _canonical(host)) for pattern in patterns)


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if ip in _NAT64:
        # On an IPv6-only network every IPv4 host resolves into this range.
        ip = ipaddress.IPv4Address(ip.packed[-4:])
    if ip.version == 6 and ip not in _GLOBAL_UNICAST:
        return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _NEVER_PUBLIC)


def _matches(host: str, port: int, pattern: str) -> bool:
    try:
        wanted, wanted_port = _split(pattern)
        host = _canonical(host)
    except ValueError:
        return False
    if wanted_port not in (None, port):
        return False
    return host.endswith(wanted[1:]) if wanted.startswith("*.") else host == wanted


def _spans_owners(pattern: str, host: str) -> bool:
    wanted, _ = _split(pattern)
    if not wanted.startswith("*.") or _AWS_API.fullmatch(host):
        return False
    if host_matches(host, 0, _RENTED):
        return True
    suffix = _public_suffixes().publicsuffix(host) or ""
    return f".{suffix}".endswith(wanted[1:])


@cache
def _public_suffixes() -> PublicSuffixList:
    # A company's own top-level name, such as .corp, has one owner.
    return PublicSuffixList(accept_unknown=False)


def _split(text: str) -> tuple[str, int | None]:
    if re.fullmatch(r"[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}", text):
        return _canonical(text), None
    if re.search(r"[\s\\]", text) or re.fullmatch(r"[0-9.]+/\d+", text):
        raise ValueError(text)
    parts = urlsplit(text if "://" in text else f"//{text}")
    if parts.port == 0 or (parts.username is not None and "://" not in text):
        raise ValueError(text)
    return _canonical(parts.hostname or ""), parts.port


def _canonical(host: str) -> str:
    host = host.strip("[]").removesuffix(".").lower()
    if ":" in host or re.fullmatch(r"(.*\.)?\d+", host):
        return str(ipaddress.ip_address(host))
    host = host.encode("idna").decode()
    if len(host) > 253 or not _NAME.fullmatch(host):
        raise ValueError(host)
    return host
