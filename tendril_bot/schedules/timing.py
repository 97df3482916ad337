"""When a schedule fires, in a person's time zone, and a schedule in words."""

from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from tendril_bot.consent.addresses import leaves
from tendril_bot.domain import Json, Refusal, Tool
from tendril_bot.domain.text import count, one_line, well_formed
from tendril_bot.domain.when import At, Cron
from tendril_bot.store.schedules import FiringRecord, PauseReason, Schedule

MAX_CRON_CHARS = 300
MAX_TIME_CHARS = 64
# Enough firings to meet every gap that the minute and hour fields can make above a few minutes.
FIRINGS_CHECKED = 300
# Keeps dates far from the calendar's end, and still reaches every 29 February.
HORIZON_YEARS = 10
_YEAR_SECONDS = 365 * 86_400
_HORIZON_SECONDS = HORIZON_YEARS * _YEAR_SECONDS
_WEEKS = {"1-7": 1, "8-14": 2, "15-21": 3, "22-28": 4}
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
# Slack and word processors turn a typed hyphen into these.
_HYPHENS = str.maketrans("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{NON-BREAKING HYPHEN}", "----")

SUMMARY_CHARS = 200
FIRINGS_SHOWN = 3

PAUSE_REASONS: dict[PauseReason, str] = {
    "owner_out": "its owner is no longer in a channel that it uses",
    "owner_gone": "its owner is deactivated, or may no longer use me",
    "channel_gone": "a channel that it uses is archived or gone, or I am no longer in it",
    "recipient_gone": "the person that it writes to is deactivated, or may no longer use me",
    "uninstalled": "I was uninstalled",
}
_STATES = {"started": "under way", "waiting": "waits for approval", "done": "ran"}


def local_time(moment: float, timezone: str) -> datetime:
    try:
        return datetime.fromtimestamp(moment, ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return datetime.fromtimestamp(moment, UTC)


def clean_cron(text: str) -> str:
    """Gives a cron expression as it was meant, whatever spacing, quotes and dashes it was pasted with."""
    if len(text) > MAX_CRON_CHARS:
        raise Refusal(f"A cron expression has at most {MAX_CRON_CHARS} characters. Weekdays at 9 is `0 9 * * 1-5`.")
    cron = " ".join(text.translate(_HYPHENS).split()).strip("`'\"“” ")
    return _NICKNAMES.get(cron.lower(), cron)


def next_firing(cron: str, timezone: str, after: float) -> float:
    return _firings(cron, timezone, after, 1)[0]


def firings_a_day(cron: str) -> float:
    """Gives the mean for the coming year."""
    now = datetime.now(UTC)
    fields = _parse(cron, now)
    once_on_its_days = " ".join(["0", "0", *cron.split()[-3:]])
    moments = _firings(once_on_its_days, "UTC", now.timestamp(), 366)
    days = sum(moment <= now.timestamp() + _YEAR_SECONDS for moment in moments)
    return len(fields.seconds) * len(fields.minutes) * len(fields.hours) * days / 365


def check_days(cron: str) -> None:
    """Cron joins a day of the month and a weekday with "or", where people nearly always mean "and"."""
    if not _parse(cron, datetime.now(UTC)).day_and:
        *time_of_day, days, months, weekdays = cron.split()
        meant = f"{weekdays}#{_WEEKS[days]}" if days in _WEEKS and weekdays.isalnum() else "1#2"
        raise Refusal(
            f"`{cron}` fires on each of the days {days}, and also on each weekday {weekdays}. For one weekday of a"
            f" month, write `{' '.join(time_of_day)} * {months} {meant}`: 1#2 is the second Monday, and 5L the last"
            " Friday. For both kinds of day, set up two schedules."
        )


def check_interval(cron: str, timezone: str, now: float, min_minutes: float) -> None:
    gaps = (later - earlier for earlier, later in pairwise(_firings(cron, timezone, now, FIRINGS_CHECKED)))
    if any(gap < min_minutes * 60 for gap in gaps):
        raise Refusal(f"A schedule may fire at most every {min_minutes:g} minutes. Choose a longer interval.")


def explain(cron: str) -> str:
    return _parse(cron, datetime.now(UTC)).explain()


def parse_time(text: str, timezone: str, now: float) -> float:
    if len(text) > MAX_TIME_CHARS:
        raise Refusal(f"An ISO 8601 time has at most {MAX_TIME_CHARS} characters. Write it like 2030-01-31T09:00.")
    try:
        moment = datetime.fromisoformat(text.strip().translate(_HYPHENS).upper())
    except ValueError:
        raise Refusal("That is not an ISO 8601 time. Write it like 2030-01-31T09:00.") from None
    here = local_time(now, timezone)
    at = moment.replace(tzinfo=moment.tzinfo or here.tzinfo).timestamp()
    if at <= now:
        raise Refusal(f"{text} has passed. It is now {here:%Y-%m-%dT%H:%M} in {timezone}.")
    if at > now + _HORIZON_SECONDS:
        raise Refusal(f"{text} is too far off. A schedule reaches {HORIZON_YEARS} years ahead.")
    return at


def _parse(cron: str, start: datetime) -> CronSim:
    try:
        return CronSim(cron, start)
    except CronSimError as error:
        fault = str(error)
    except ValueError:
        # The library takes a character such as ² for a digit, and Python then does not.
        fault = "Bad number"
    raise Refusal(f"That is not a cron expression ({fault}). Weekdays at 9 is `0 9 * * 1-5`.")


def _firings(cron: str, timezone: str, after: float, count: int) -> list[float]:
    moments = (moment.timestamp() for moment in _parse(cron, local_time(after, timezone)))
    # In the hour that repeats when clocks go back, a later time of day can be an earlier moment.
    coming = (moment for moment in moments if moment > after)
    firings = list(islice(takewhile(lambda moment: moment < after + _HORIZON_SECONDS, coming), count))
    if not firings:
        raise Refusal(f"That cron expression does not fire in the next {HORIZON_YEARS} years.")
    return firings


def describe(schedule: Schedule, *, with_content: bool = True) -> str:
    """Says what a schedule does, when, and how it stands. Without content, it tells nothing that is private."""
    if with_content:
        what = schedule.summary
    else:
        what = "a private prompt" if schedule.message.asks_model else "a private run of a tool"
    sentences = [f"Schedule {schedule.id}: {what}.", f"{_terms(schedule, with_content)}, {_standing(schedule)}."]
    if waiting := backlog(schedule):
        sentences.append(f"Waiting for a replay: {waiting}.")
    if schedule.turned_away:
        sentences.append(f"Turned away for lack of room: {count(schedule.turned_away, 'event')}.")
    return " ".join(sentences)


def backlog(schedule: Schedule) -> str:
    amounts = ((schedule.held, "held event"), (schedule.failed, "failed firing"))
    return " and ".join(count(number, noun) for number, noun in amounts if number)


def describe_firing(schedule: Schedule, firing: FiringRecord, *, with_detail: bool) -> str:
    line = f"{_moment(firing.due, schedule)}: {_STATES.get(firing.state, firing.state)}."
    return f"{line} {firing.detail}".strip() if with_detail else line


def describe_wanted(schedule: Schedule) -> str:
    """Says what a schedule that is not stored yet would do."""
    return f"{schedule.summary}. {_terms(schedule, with_content=True)}, {_standing(schedule)}."


def summary_of_prompt(prompt: str) -> str:
    return f"ask “{brief(prompt)}”"


def summary_of_run(tool: Tool, args: Json) -> str:
    if not args:
        return f"run {tool.label}"
    values = ", ".join(f"{' '.join(path)}: {value}" for path, value in leaves(args))
    return f"run {tool.label} ({brief(values)})"


def _terms(schedule: Schedule, with_content: bool) -> str:
    terms = [_when(schedule, with_content)]
    if schedule.to and with_content:
        terms.append(f"posting in {schedule.message.posting.to_name}")
    if schedule.message.posting.mention and with_content:
        terms.append(f"where it may ping {', '.join(schedule.message.posting.mention)}")
    if schedule.once:
        terms.append("until its first post")
    return ", ".join(terms)


def _when(schedule: Schedule, with_content: bool) -> str:
    match when := schedule.when:
        case Cron():
            return f"{brief(explain(when.expression))} ({schedule.timezone})"
        case At():
            return f"Once ({schedule.timezone})"
        case _:
            return brief(when.explain()) if with_content else f"On a {when.name}"


def _standing(schedule: Schedule) -> str:
    if schedule.pause_reason in PAUSE_REASONS:
        return f"paused because {PAUSE_REASONS[schedule.pause_reason]}"
    if schedule.pause_reason == "asked":
        return "paused"
    if schedule.paused:
        return f"paused after {count(max(schedule.failures, 1), 'failure')}"
    if schedule.trigger:
        return "watching"
    words = f"next on {_moment(schedule.next_at, schedule)}"
    with suppress(Refusal):
        if schedule.cron:
            later = _firings(schedule.cron, schedule.timezone, schedule.next_at, FIRINGS_SHOWN - 1)
            words += ", then " + " and ".join(_moment(moment, schedule) for moment in later)
    return words


def _moment(moment: float, schedule: Schedule) -> str:
    return f"{local_time(moment, schedule.timezone):%a %Y-%m-%d %H:%M}"


def brief(text: str) -> str:
    return well_formed(one_line(text, SUMMARY_CHARS)).replace("\0", "")
