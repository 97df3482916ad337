"""The host's own requests for tokens and metadata. They pass the same address checks as a tool's."""

import asyncio
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field

from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Json, Refusal
from tendril_bot.domain.hosts import host_matches
from tendril_bot.domain.text import json_or
from tendril_bot.settings import Settings

TIMEOUT_SECONDS = 20
MAX_ANSWER_BYTES = 256 * 1024


def json_object(body: bytes) -> Json:
    """Gives an empty object if the body is anything else."""
    parsed = json_or(body, None)
    return parsed if isinstance(parsed, dict) else {}


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    def json(self) -> Json:
        return json_object(self.body)


def secure_url(settings: Settings, text: str) -> URL:
    """Refuses a URL that is malformed, or that is plain HTTP to a host that the operator has not listed as private."""
    try:
        url = URL(text)
        is_private = host_matches(url.raw_host or "", url.port or 0, settings.private_hosts)
        if url.raw_host and " " not in text and (url.scheme == "https" or (url.scheme == "http" and is_private)):
            return url
    except ValueError:
        pass
    raise Refusal("The address must be a whole URL that starts with https://.")


async def resolve(settings: Settings, host: str, port: int) -> list[str]:
    """Gives the addresses of a host that may be reached. Connect to these, so that the name cannot change meanwhile."""
    from tendril_bot.gateway.upstream import vet

    settings.require_allowed(host, port)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Refusal(f"The name {host} was not found.") from None
    addresses = dict.fromkeys(str(entry[4][0]) for entry in found)
    return vet(host, port, list(addresses), settings.private_hosts)


async def send(settings: Settings, method: str, address: str, headers: Mapping[str, str], body: bytes = b"") -> Answer:
    """Makes one request, and follows no redirect."""
    # aiohttp is slow to import, and most commands do without it.
    import aiohttp

    from tendril_bot.gateway.upstream import Upstream, failure_cause

    url = secure_url(settings, address)
    host = url.raw_host or ""
    settings.require_allowed(host, url.port or 0)
    upstream = Upstream(settings)
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            await upstream.send(method, url, CIMultiDict({"User-Agent": "Tendril", **headers}), body) as response,
        ):
            received = bytearray()
            async for chunk in response.content.iter_any():
                received += chunk
                if len(received) > MAX_ANSWER_BYTES:
                    raise Refusal(f"{host} answered with more than {MAX_ANSWER_BYTES // 1024} KB.")
            return Answer(response.status, response.headers, bytes(received))
    except TimeoutError:
        raise Refusal(f"{host} did not answer within {TIMEOUT_SECONDS} seconds.") from None
    except (aiohttp.ClientError, OSError) as error:
        raise Refusal(f"The request to {host} failed: {failure_cause(error)}.") from None
    finally:
        await upstream.close()
