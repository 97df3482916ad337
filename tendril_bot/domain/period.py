"""A stretch of time, as people give it with `since` and `until`."""

import math
from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo
from typing import Self

from tendril_bot.domain.errors import Refusal


@dataclass(frozen=True)
class Period:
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
