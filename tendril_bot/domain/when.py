"""When something happens: the time or the event on which a schedule fires, and the period that a search covers."""

import math
import re
import unicodedata
from dataclasses import astuple, dataclass
from datetime import date, datetime, time, tzinfo
from functools import cached_property
from typing import ClassVar, Self, get_args

from tendril_bot.domain.errors import Refusal
from tendril_bot.domain.tools import SECRET_NAME_PATTERN, Json

MAX_CONTAINS_CHARS = 200
_SENDER = re.compile(r"<?@?([UWBA][A-Z0-9_]{2,30})(?:\|[^<>]*)?>?")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
# Slack shows these as bold, italics, strike-through and code.
_FORMATTING = str.maketrans("", "", "*_~`")

_EMOJI_NAME = re.compile(r"[\w+'-]{1,100}")
# Slack reports a reaction under one name, whichever was typed.
_ALIASES = {"thumbsup": "+1", "thumbsdown": "-1"}

HOOKS_PATH = "/hooks"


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
    """Fires on a message in its channel."""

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


@dataclass(frozen=True)
class OnReaction:
    """Fires when a message in its channel gets an emoji reaction."""

    name: ClassVar[str] = "reaction"
    scope: ClassVar[str | None] = "reactions:read"

    emoji: str

    @classmethod
    def parse(cls, given: object) -> Self:
        emoji = _plain_name(given) if isinstance(given, str) else ""
        if not _EMOJI_NAME.fullmatch(emoji):
            raise Refusal("`on.reaction` is an emoji's name in Slack, such as eyes or white_check_mark.")
        return cls(emoji)

    def as_json(self) -> Json:
        return {self.name: self.emoji}

    def matches(self, reaction: str) -> bool:
        return _plain_name(reaction) == self.emoji

    def explain(self) -> str:
        return f"On each message that gets :{self.emoji}:"


def _plain_name(emoji: str) -> str:
    """Gives an emoji's name without its colons and its skin tone."""
    name = emoji.strip().strip(":").partition("::")[0].lower()
    return _ALIASES.get(name, name)


@dataclass(frozen=True)
class OnWebhook:
    """Fires on a signed request to its schedule's address."""

    name: ClassVar[str] = "webhook"
    scope: ClassVar[str | None] = None

    # The name of the secret that its requests are signed with.
    secret: str

    @classmethod
    def parse(cls, given: object) -> Self:
        name = given["secret"] if isinstance(given, dict) and list(given) == ["secret"] else None
        if not isinstance(name, str) or not re.fullmatch(SECRET_NAME_PATTERN, name.strip().upper()):
            raise Refusal('`on.webhook` is {"secret": NAME}, with the name of a secret of the kind webhook.')
        return cls(name.strip().upper())

    def as_json(self) -> Json:
        return {self.name: {"secret": self.secret}}

    def explain(self) -> str:
        return f"On each request that is signed with {self.secret}"


@dataclass(frozen=True)
class Cron:
    expression: str


@dataclass(frozen=True)
class At:
    moment: float


# A new trigger is a class like those above, and its name here.
Trigger = OnMessage | OnReaction | OnWebhook
When = Cron | At | Trigger


def parse_trigger(on: Json) -> Trigger:
    """Reads the `on` of the built-in `schedule`, which is also the form in which a trigger is stored."""
    kinds: tuple[type[Trigger], ...] = get_args(Trigger)
    for kind in kinds:
        if list(on) == [kind.name]:
            return kind.parse(on[kind.name])
    raise Refusal(f"`on` takes exactly one of: {', '.join(kind.name for kind in kinds)}.")


def is_within(new: Trigger, old: Trigger) -> bool:
    """Says whether `new` only adds conditions to `old`. An empty field is no condition."""
    if type(new) is not type(old):
        return False
    return all(before in ("", after) for before, after in zip(astuple(old), astuple(new), strict=True))


@dataclass(frozen=True)
class Period:
    """A stretch of time, as people give it with `since` and `until`."""

    since: float = 0
    until: float = math.inf

    @classmethod
    def parse(cls, since: str, until: str, zone: tzinfo | None) -> Self:
        """A time with no offset is in `zone`, or else the machine's. A date alone stands for the whole of that day."""
        period = cls(
            since=_moment("since", since.strip(), zone, time.min) or cls.since,
            until=_moment("until", until.strip(), zone, time.max) or cls.until,
        )
        if period.since > period.until:
            raise Refusal("`since` is later than `until`.")
        return period

    def holds(self, moment: float | str) -> bool:
        """It also takes the `ts` of a Slack message."""
        return self.since <= float(moment) <= self.until


def _moment(name: str, text: str, zone: tzinfo | None, time_of_day: time) -> float | None:
    if not text:
        return None
    try:
        if len(text) <= len("2026-04-11"):
            moment = datetime.combine(date.fromisoformat(text), time_of_day)
        else:
            moment = datetime.fromisoformat(text.upper())
        return max(moment.replace(tzinfo=moment.tzinfo or zone).timestamp(), 1)
    except (ValueError, OverflowError):
        raise Refusal(f"`{name}` must be in ISO 8601, such as 2026-04-11 or 2026-04-11T09:30.") from None
