"""Cron expressions and ISO times, in a person's time zone."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tendril_bot.domain import Refusal
from tendril_bot.schedules.timing import check_interval, explain, next_firing, parse_time

DENVER = "America/Denver"


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cron", "after", "firings"),
    [
        ("0 9 * * 1-5", "2027-03-12T00:00", ["2027-03-12T16:00", "2027-03-15T15:00", "2027-03-16T15:00"]),
        ("0 9 * * 1-5", "2027-11-05T00:00", ["2027-11-05T15:00", "2027-11-08T16:00", "2027-11-09T16:00"]),
        # 02:30 does not exist on 14 March, and 01:30 comes twice on 7 November.
        ("30 2 * * *", "2027-03-14T00:00", ["2027-03-14T09:00", "2027-03-15T08:30"]),
        ("30 1 * * *", "2027-11-07T00:00", ["2027-11-07T07:30", "2027-11-08T08:30"]),
        ("30 1 * * *", "2027-11-07T08:10", ["2027-11-08T08:30"]),
        ("0 * * * *", "2027-11-07T06:30", ["2027-11-07T07:00", "2027-11-07T08:00", "2027-11-07T09:00"]),
    ],
)
def test_a_time_of_day_holds_in_denver_across_a_clock_change(cron, after, firings):
    moment = utc(after)
    for expected in firings:
        moment = next_firing(cron, DENVER, moment + 0.5)
        assert moment == utc(expected)


@pytest.mark.parametrize("cron", ["* * * * *", "*/7 * * * *", "0,58 0,23 * * *", "0,1 9 1 1 *", "*/30 0 9 * * *"])
def test_the_minimum_interval_holds_for_every_gap(cron):
    with pytest.raises(Refusal, match="at most every 5 minutes"):
        check_interval(cron, DENVER, utc("2027-01-02T00:00"), 5)


def test_rare_dates_are_accepted_up_to_the_horizon():
    now = utc("2027-01-02T00:00")
    for cron in ("*/5 * * * *", "0 0 29 2 *", "0 0 29 2 */7"):
        check_interval(cron, DENVER, now, 5)
    with pytest.raises(Refusal, match="does not fire in the next 10 years"):
        next_firing("0 0 29 2 */7", DENVER, utc("2033-01-01T00:00"))


def test_a_time_is_local_unless_it_says_otherwise():
    now = utc("2027-01-02T00:00")
    assert parse_time("2027-07-01T09:00", DENVER, now) == utc("2027-07-01T15:00")
    assert parse_time(" 2027-07-01 09:00Z", DENVER, now) == utc("2027-07-01T09:00")
    assert parse_time("2027-07-01T09:00", "Nowhere/Known", now) == utc("2027-07-01T09:00")
    for text, fault in (("tomorrow", "ISO 8601"), ("0001-01-01", "has passed"), ("9999-12-31T23:59-12:00", "too far")):
        with pytest.raises(Refusal, match=fault):
            parse_time(text, DENVER, now)


FIELDS = st.sampled_from(
    ["*", "*", "0", "1", "2", "31", "*/7", "1-5/2", "L", "LW", "5L", "1#5", "MON", "1,", "?", "-1"]
)


@given(st.lists(FIELDS, min_size=4, max_size=7).map(" ".join) | st.text(max_size=20))
def test_any_expression_is_either_refused_or_fires_later_and_can_be_explained(cron):
    now = utc("2027-01-02T00:00")
    with suppress(Refusal):
        assert next_firing(cron, DENVER, now) > now
        assert explain(cron)
