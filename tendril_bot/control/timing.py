"""Cron expressions and ISO 8601 times, in a person's time zone."""

from datetime import UTC, datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from tendril_bot.domain import Refusal

# Enough firings to meet every gap that the minute and hour fields can make above a few minutes.
FIRINGS_CHECKED = 300


def local_time(moment: float, timezone: str) -> datetime:
    try:
        return datetime.fromtimestamp(moment, ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError):
        return datetime.fromtimestamp(moment, UTC)


def next_firing(cron: str, timezone: str, after: float) -> float:
    return _firings(cron, timezone, after, 1)[0]


def check_interval(cron: str, timezone: str, now: float, min_minutes: float) -> None:
    gaps = (later - earlier for earlier, later in pairwise(_firings(cron, timezone, now, FIRINGS_CHECKED)))
    if any(gap < min_minutes * 60 for gap in gaps):
        raise Refusal(f"A schedule may fire at most every {min_minutes:g} minutes. Choose a longer interval.")


def explain(cron: str) -> str:
    return CronSim(cron, datetime.now(UTC)).explain()


def parse_time(text: str, timezone: str, now: float) -> float:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Refusal(f"{text!r} is not an ISO 8601 time. Write it like 2030-01-31T09:00.") from None
    here = local_time(now, timezone)
    at = moment.replace(tzinfo=moment.tzinfo or here.tzinfo).timestamp()
    if at <= now:
        raise Refusal(f"{text} has passed. It is now {here:%Y-%m-%dT%H:%M} in {timezone}.")
    return at


def _firings(cron: str, timezone: str, after: float, count: int) -> list[float]:
    try:
        firings = [each.timestamp() for each in islice(CronSim(cron, local_time(after, timezone)), count)]
    except CronSimError as error:
        raise Refusal(f"{cron!r} is not a cron expression ({error}). Weekdays at 9 is `0 9 * * 1-5`.") from None
    if not firings:
        raise Refusal(f"{cron!r} never fires.")
    return firings
