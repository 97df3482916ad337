"""The key with which a sender signs its webhooks, and each sender's way of signing."""

import base64
import hashlib
import hmac
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tendril_bot.secrets.errors import BadField, BadSignature
from tendril_bot.secrets.fields import clean_value
from tendril_bot.secrets.host_requests import json_object
from tendril_bot.secrets.kinds.base import SecretKind
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Options

SKEW_SECONDS = 300

# With one of these, whoever reads a stored event could send it again.
_CREDENTIALS = ("authorization", "cookie", "signature", "token", "secret")


@dataclass(frozen=True)
class Verified:
    # The webhook is a repeat if any of these has been seen. With none, it is always new.
    ids: tuple[str, ...]
    # In lower case, and without those that prove who sent it.
    headers: dict[str, str]


@dataclass(frozen=True)
class _Request:
    headers: dict[str, str]
    body: bytes

    def header(self, name: str) -> str:
        return self.headers.get(name, "").strip()

    def parts(self, name: str, label: str) -> list[str]:
        """Gives what follows `label=` in a header such as `t=1,v1=a,v1=b`."""
        pairs = (part.strip().partition("=") for part in self.header(name).split(","))
        return [value for key, _, value in pairs if key == label]


# What tells a delivery from others. Where the sender's id is not signed, the body is among them.
_Marks = Iterable[str | bytes]


def _github(key: str, request: _Request) -> _Marks:
    _require_among(_hex(key, request.body), request.parts("x-hub-signature-256", "sha256"))
    return request.header("x-github-delivery"), request.body


def _stripe(key: str, request: _Request) -> _Marks:
    sent = "".join(request.parts("stripe-signature", "t")[:1])
    _require_among(_hex(key, _bytes(f"{sent}.") + request.body), request.parts("stripe-signature", "v1"))
    _require_recent(sent)
    return [str(json_object(request.body).get("id") or "") or request.body]


def _linear(key: str, request: _Request) -> _Marks:
    _require_among(_hex(key, request.body), [request.header("linear-signature")])
    _require_recent(str(json_object(request.body).get("webhookTimestamp")), per_second=1000)
    return request.header("linear-delivery"), request.body


def _pagerduty(key: str, request: _Request) -> _Marks:
    _require_among(_hex(key, request.body), request.parts("x-pagerduty-signature", "v1"))
    return request.header("x-webhook-id"), request.body


def _sentry(key: str, request: _Request) -> _Marks:
    _require_among(_hex(key, request.body), [request.header("sentry-hook-signature")])
    return request.header("request-id"), request.body


def _standard(key: str, request: _Request) -> _Marks:
    delivery = request.header("webhook-id")
    sent = request.header("webhook-timestamp")
    digest = hmac.digest(_standard_key(key), _bytes(f"{delivery}.{sent}.") + request.body, "sha256")
    _require_among(f"v1,{base64.b64encode(digest).decode()}", request.header("webhook-signature").split())
    _require_recent(sent)
    return [delivery or request.body]


def _bearer(key: str, request: _Request) -> _Marks:
    scheme, _, token = request.header("authorization").partition(" ")
    _require_among(key, [token.strip()] if scheme.lower() == "bearer" else [])
    # Alertmanager sends the same body again as a reminder, so an equal body is no repeat.
    return [request.header("idempotency-key")]


SCHEMES: dict[str, Callable[[str, _Request], _Marks]] = {
    "github": _github,
    "stripe": _stripe,
    "linear": _linear,
    "pagerduty": _pagerduty,
    "sentry": _sentry,
    "standard": _standard,
    "bearer": _bearer,
}


class WebhookKind(SecretKind):
    name = "webhook"
    title = "Signing key of an incoming webhook"
    value_label = "Signing key"
    usage = "Name it in a schedule's on.webhook.secret; tools cannot use it."
    required_options = ("scheme",)
    is_sent = False

    def clean_options(self, options: Options, settings: Settings, shared: bool) -> Options:
        if options.scheme.lower() not in SCHEMES:
            raise BadField("scheme", f"{options.scheme[:100]!r} is not a scheme. They are {', '.join(SCHEMES)}.")
        return options.model_copy(update={"scheme": options.scheme.lower()})

    def clean_value(self, value: str, options: Options, settings: Settings) -> str:
        value = clean_value(value)
        if options.scheme == "standard" and not _standard_key(value):
            raise BadField("value", "A Standard Webhooks key is whsec_ and then base64. Copy it again from the sender.")
        return value


def verify(scheme: str, key: str, headers: Mapping[str, str], body: bytes) -> Verified:
    request = _Request({name.lower(): value for name, value in headers.items()}, body)
    marks = SCHEMES[scheme](key, request)
    return Verified(
        ids=tuple(hashlib.sha256(_bytes(mark)).hexdigest() for mark in marks if mark),
        headers={name: value for name, value in request.headers.items() if not _is_credential(name)},
    )


def _is_credential(header: str) -> bool:
    return any(word in header for word in _CREDENTIALS)


def _require_among(expected: str, offered: Iterable[str]) -> None:
    """A sender that is changing its key signs with the old one and the new."""
    if not any(hmac.compare_digest(_bytes(expected), _bytes(signature)) for signature in offered):
        raise BadSignature("The signature is missing or wrong.")


def _require_recent(timestamp: str, per_second: int = 1) -> None:
    try:
        is_recent = abs(float(timestamp) / per_second - time.time()) <= SKEW_SECONDS
    except ValueError:
        is_recent = False
    if not is_recent:
        raise BadSignature(f"The timestamp is missing, or more than {SKEW_SECONDS // 60} minutes from now.")


def _hex(key: str, signed: bytes) -> str:
    return hmac.digest(key.encode(), signed, "sha256").hex()


def _standard_key(key: str) -> bytes:
    encoded = key.removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        return b""


def _bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="backslashreplace")
