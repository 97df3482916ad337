"""When a schedule fires: by the clock, or on an event."""

from dataclasses import astuple, dataclass
from typing import get_args

from tendril_bot.domain.errors import Refusal
from tendril_bot.domain.tools import Json
from tendril_bot.domain.when.on_message import OnMessage
from tendril_bot.domain.when.on_reaction import OnReaction
from tendril_bot.domain.when.on_webhook import OnWebhook

__all__ = ["At", "Cron", "OnMessage", "OnReaction", "OnWebhook", "Trigger", "When", "is_within", "parse_trigger"]


@dataclass(frozen=True)
class Cron:
    expression: str


@dataclass(frozen=True)
class At:
    moment: float


# A new trigger is one file like these, and its name here.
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
