"""The person at this machine."""

from dataclasses import replace
from zoneinfo import ZoneInfoNotFoundError

from tzlocal import get_localzone_name

from tendril_bot.domain import OPERATOR, Person


def local_operator() -> Person:
    try:
        return replace(OPERATOR, timezone=get_localzone_name() or "UTC")
    except (ZoneInfoNotFoundError, ValueError):
        return OPERATOR
