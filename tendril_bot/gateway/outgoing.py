"""A tool's request on its way out, and the interface of whatever puts a secret on it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Answer

SCHEMES = ("http", "https")
READ_METHODS = ("GET", "HEAD")
_BODY_HEADERS = ("content-encoding", "content-language", "content-location", "content-type")
_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_ORIGIN_HEADERS = ("authorization", "cookie")


@dataclass(frozen=True)
class Outgoing:
    """One request. To change it, use `dataclasses.replace`, with a copy of the headers."""

    method: str
    # After `fetch("{{secret:NAME}}")` this has no host, and `str(url)` is what the tool wrote.
    url: URL = field(repr=False)
    # They hold no Host or Content-Length. Those are made from the URL and the body as the request is sent.
    headers: CIMultiDict[str] = field(repr=False)
    body: bytes = field(default=b"", repr=False)
    # Whether it follows a redirect. Tool code can claim this, so it must never grant anything.
    redirected: bool = False
    # An authorizer has shown that it only reads, whatever its method.
    is_read: bool = False
    # Awaited if the host answers 401. It says whether there is a new token to try, and may raise `Refusal`.
    on_unauthorized: Callable[[], Awaitable[bool]] | None = field(default=None, repr=False)

    @property
    def overrides_method(self) -> bool:
        """Says whether it asks the server to take it for one with another method."""
        # Many servers read an underscore in a header's name as a hyphen.
        names = (name.lower().replace("_", "-") for name in self.headers)
        return "_method" in self.url.query or any(name in _METHOD_OVERRIDES for name in names)

    def after_redirect(self, status: int, target: URL) -> "Outgoing":
        """Returns the next request by the rules of the Fetch standard, as `follow` does in the sandbox."""
        headers = self.headers.copy()
        following = replace(self, url=target, headers=headers, redirected=True)
        if (target.scheme, target.host, target.port) != (self.url.scheme, self.url.host, self.url.port):
            for name in _ORIGIN_HEADERS:
                headers.popall(name, None)
        if (status == 303 and self.method != "HEAD") or (status < 303 and self.method == "POST"):
            for name in _BODY_HEADERS:
                headers.popall(name, None)
            return replace(following, method="GET", body=b"")
        return following


class Authorizer(Protocol):
    """Sees every request of one run, several at a time, and may change it or raise `Refusal`.

    It must give each secret value that it uses to `Scrubber.add` before it returns.
    """

    async def authorize(self, request: Outgoing) -> Outgoing: ...


@dataclass
class Passage:
    """One request's way through the gateway, and what has come of it so far."""

    request: Outgoing
    # Given to the tool in place of sending anything.
    answer: Answer | None = None
    was_sent: bool = False
    status: int = 0
    # Scrubbed, and only the start of the body.
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    body: bytearray = field(default_factory=bytearray)


class Watch(Protocol):
    def passing(
        self, written: Outgoing, clear: Callable[[Outgoing], Awaitable[Outgoing]]
    ) -> AbstractAsyncContextManager[Passage]:
        """Surrounds the sending of one request, or raises `Refusal`. `clear` applies the job's rules and secrets."""
