"""A small run of the fault benchmark."""

import pytest

from benchmarks.faults import ride_out

EVENTS = 16


@pytest.mark.parametrize("is_shared", [False, pytest.param(True, marks=pytest.mark.outside)])
async def test_each_event_has_one_outcome_and_no_write_is_doubled(tmp_path, request, is_shared):
    postgres = request.getfixturevalue("postgres") if is_shared else None
    report = await ride_out(tmp_path, postgres, seed=1, events=EVENTS, rounds=1, rate=10, fault_seconds=1)
    assert report.wrong == []
    assert report.done + report.in_doubt == EVENTS
