"""The trigger that fires when a message in its channel gets an emoji reaction."""

import re
from dataclasses import dataclass
from typing import ClassVar, Self

from tendril_bot.domain.errors import Refusal
from tendril_bot.domain.tools import Json

_EMOJI_NAME = re.compile(r"[\w+'-]{1,100}")
# Slack reports a reaction under one name, whichever was typed.
_ALIASES = {"thumbsup": "+1", "thumbsdown": "-1"}


@dataclass(frozen=True)
class OnReaction:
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
