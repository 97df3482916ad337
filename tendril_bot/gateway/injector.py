"""Puts secrets in place of `{{secret:NAME}}` in one request, where the rules allow it."""

import base64
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.gateway.scrub import Scrubber

_PLACEHOLDER = re.compile(r"\{\{secret:([\w.-]+)\}\}")
_MAYBE_ENCODED = re.compile(r"(?:\{|%7[Bb]){2}secret(?::|%3[Aa])([\w.-]+)(?:\}|%7[Dd]){2}")
_IN_BODY = re.compile(_MAYBE_ENCODED.pattern.encode())


def placeholder(name: str) -> str:
    return f"{{{{secret:{name}}}}}"


def names_in(url: URL, headers: CIMultiDict[str]) -> set[str]:
    """Gives the names of the secrets that a request asks for."""
    names = set(_MAYBE_ENCODED.findall(str(url)))
    for value in headers.values():
        names.update(_PLACEHOLDER.findall(value))
        names.update(_PLACEHOLDER.findall(_basic_login(value)))
    return names


def require_none_in_body(body: bytes, names: Collection[str]) -> None:
    """The host would get the placeholder as it is, and answer with an error that explains nothing."""
    if not names or b"secret" not in body:
        return
    for match in _IN_BODY.finditer(body):
        name = match[1].decode()
        if name in names:
            raise Refusal(
                f"The secret {name} cannot go in a request's body, so nothing was sent. Put it in a header. "
                "If it is a client secret for a token request, its owner can set it with the kind oauth-client, "
                f"and `Bearer {placeholder(name)}` then becomes the access token."
            )


@dataclass
class Filler:
    """Fills in placeholders. One with no value is refused, for the reason in `refusals` or else as undeclared."""

    scrubber: Scrubber
    values: dict[str, str] = field(default_factory=dict, repr=False)
    refusals: dict[str, Refusal] = field(default_factory=dict)
    allowed_in_query: set[str] = field(default_factory=set)

    def fill(self, request: Outgoing) -> Outgoing:
        filled: CIMultiDict[str] = CIMultiDict()
        for name, value in (*request.headers.items(), *_login_header(request.url, request.headers)):
            try:
                filled.add(name, self._header(value))
            except Refusal:
                # A download often redirects to a storage host, which needs no secret and must not get one.
                if not request.redirected:
                    raise
        return replace(request, url=self._url(request.url), headers=filled)

    def _value(self, name: str) -> str:
        if name in self.values:
            return self.values[name]
        raise self.refusals.get(name) or Refusal(
            f"This tool does not declare the secret {name}. Register it with that in definition.secrets."
        )

    def _header(self, value: str) -> str:
        login = _basic_login(value)
        if not _PLACEHOLDER.search(login):
            return self._text(value)
        scheme, _, token = value.partition(" ")
        real = base64.b64encode(self._text(login).encode(errors="surrogateescape")).decode()
        self.scrubber.also(real, token)
        return f"{scheme} {real}"

    def _text(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self._value(match[1]), text)

    def _url(self, url: URL) -> URL:
        url = url.with_user(None).with_fragment(None)
        if _MAYBE_ENCODED.search(url.raw_path):
            raise Refusal("A secret cannot go in a URL's path. Put it in a header.")
        address, mark, query = str(url).partition("?")
        pairs = []
        for pair in query.split("&"):
            key, equals, value = pair.partition("=")
            pairs.append(key + equals + _MAYBE_ENCODED.sub(self._query_value, value))
        return URL(address + mark + "&".join(pairs), encoded=True)

    def _query_value(self, match: re.Match[str]) -> str:
        name = match[1]
        value = self._value(name)
        if name not in self.allowed_in_query:
            raise Refusal(
                f"The secret {name} may not go in a URL. Put it in a header, or ask its owner to allow it in queries."
            )
        return quote(value, safe="")


def _login_header(url: URL, headers: CIMultiDict[str]) -> list[tuple[str, str]]:
    """A user and password in the URL are Basic auth."""
    if "authorization" in headers or (url.raw_user is None and url.raw_password is None):
        return []
    login = unquote(f"{url.raw_user or ''}:{url.raw_password or ''}")
    return [("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")]


def _basic_login(header: str) -> str:
    """Gives the user and password that a header holds, or nothing if it is not Basic auth."""
    scheme, _, token = header.partition(" ")
    if scheme.lower() != "basic":
        return ""
    try:
        return base64.b64decode(token.strip(), validate=True).decode(errors="surrogateescape")
    except ValueError:
        return ""
