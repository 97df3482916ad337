"""One change, exactly as it is sent, and what comes back."""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from urllib.parse import parse_qsl

from tendril_bot.domain.tools import Json

# A write that waits is stored with its card, up to this size.
MAX_KEPT_CHARS = 100_000
# A time this close to now is taken for the time of sending, which differs when the code runs again.
NOW_SECONDS = 300

_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{1,6}Z)|(?<![\d.])(\d{10})(?:\.?\d{3})?(?!\d)")
# Code makes these anew each time that it runs.
_ONCE = re.compile(r"(idempotency[_-]?key|nonce|client_?(?:request_?)?token)[\"=: ]{1,4}[\w.-]+", re.IGNORECASE)
_FORM = re.compile(r"[\w.%\[\]-]+=\S*")


@dataclass(frozen=True)
class Write:
    # An HTTP method, or the name of a capability.
    method: str
    # A request's body, or a call's arguments as JSON.
    body: str
    # Equal for the same write made again.
    digest: str
    # For a request: as its code wrote it, and the host that gets it.
    address: str = ""
    host: str = ""
    # `body` is all of it, so it can be sent from here.
    is_whole: bool = True

    @classmethod
    def of_call(cls, name: str, args: Json) -> "Write":
        return cls(name, json.dumps(args), _digest(name, json.dumps(args, sort_keys=True)))

    @classmethod
    def of_request(cls, method: str, address: str, host: str, body: bytes, *, is_resendable: bool) -> "Write":
        text = body.decode(errors="replace")
        digest = _digest(f"{method} {address}", body.decode("latin-1"))
        return cls(method, text, digest, address, host, is_whole=is_resendable and text.encode() == body)

    @cached_property
    def fields(self) -> Json:
        """Gives the arguments, or a request's query and body."""
        try:
            parsed = json.loads(self.body or "{}")
        except (ValueError, RecursionError):
            parsed = _form(self.body) if _FORM.fullmatch(self.body) else self.body
        fields = parsed if isinstance(parsed, dict) else {"items" if isinstance(parsed, list) else "content": parsed}
        query = _form(self.address.partition("?")[2])
        return {"in the address": query, **fields} if query else fields

    def kept(self) -> "Write":
        if len(self.body) <= MAX_KEPT_CHARS:
            return self
        return replace(self, body=f"{self.body[:MAX_KEPT_CHARS]}… ({len(self.body):,} characters)", is_whole=False)


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes


def _form(text: str) -> Json:
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(text, keep_blank_values=True):
        fields.setdefault(name, []).append(value)
    return fields


def _digest(head: str, body: str) -> str:
    steady = [_TIME.sub(_unless_now, _ONCE.sub("", text)) for text in (head, body)]
    return hashlib.sha256(json.dumps(steady).encode()).hexdigest()


def _unless_now(match: re.Match[str]) -> str:
    try:
        moment = datetime.fromisoformat(match[1]).astimezone(UTC).timestamp() if match[1] else int(match[2])
    except ValueError:
        return match[0]
    return "now" if abs(moment - time.time()) < NOW_SECONDS else match[0]
