"""The trigger that fires on a message in its channel."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from tendril_bot.domain.errors import Refusal
from tendril_bot.domain.tools import Json

MAX_CONTAINS_CHARS = 200
_SENDER = re.compile(r"<?@?([UWBA][A-Z0-9_]{2,30})(?:\|[^<>]*)?>?")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
# Slack shows these as bold, italics, strike-through and code.
_FORMATTING = str.maketrans("", "", "*_~`")


@dataclass(frozen=True)
class Heard:
    """A message in a channel, prepared once for all of the channel's triggers."""

    # The ids of its person, bot and app.
    senders: frozenset[str]
    text: str

    @cached_property
    def as_read(self) -> str:
        return _as_read(self.text)

    def has(self, words: str) -> bool:
        if wanted := _as_read(words):
            return wanted in self.as_read
        return words in self.text


@dataclass(frozen=True)
class OnMessage:
    name: ClassVar[str] = "message"
    # What the installation needs, beyond what every installation has.
    scope: ClassVar[str | None] = None

    # The id of a person, a bot or an app. Empty for anyone.
    sender: str = ""
    contains: str = ""
    not_contains: str = ""

    @classmethod
    def parse(cls, given: object) -> Self:
        given = {} if given is None else given
        if not isinstance(given, dict) or given.keys() - {"from", "contains", "not_contains"}:
            raise Refusal("`on.message` is an object with `from`, `contains` and `not_contains`, each optional.")
        trigger = cls(_sender_id(given.get("from")), _words(given, "contains"), _words(given, "not_contains"))
        if trigger.not_contains and Heard(frozenset(), trigger.contains).has(trigger.not_contains):
            raise Refusal("`contains` has the text of `not_contains` in it, so no message could match.")
        return trigger

    def as_json(self) -> Json:
        return {self.name: {"from": self.sender, "contains": self.contains, "not_contains": self.not_contains}}

    def matches(self, message: Heard) -> bool:
        if self.sender and self.sender not in message.senders:
            return False
        if self.not_contains and message.has(self.not_contains):
            return False
        return message.has(self.contains)

    def explain(self) -> str:
        words = ["On each message"]
        if self.sender:
            words.append(f"from {self.sender}")
        if self.contains:
            words.append(f"that contains “{self.contains}”")
        if self.not_contains:
            words.append(f"without “{self.not_contains}”")
        return " ".join(words)


def _words(given: Json, name: str) -> str:
    words = given.get(name) or ""
    if not isinstance(words, str) or len(words) > MAX_CONTAINS_CHARS:
        raise Refusal(f"`{name}` is a text of at most {MAX_CONTAINS_CHARS} characters.")
    return words.strip()


def _sender_id(given: object) -> str:
    if not given:
        return ""
    match = _SENDER.fullmatch(given.strip()) if isinstance(given, str) else None
    if match is None:
        raise Refusal("`from` is the id of a person or a bot, such as U0123ABC or B0123ABC. slack.history shows ids.")
    return match[1]


def _as_read(text: str) -> str:
    """Drops the differences that a reader does not notice: case, spacing, formatting and the style of quotes."""
    plain = unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES).translate(_FORMATTING)
    return " ".join(plain.split())
