"""The clock: due schedules become ordinary messages, and overdue approvals and old sessions expire.

Every replica runs one, so each step here is safe to take twice.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from tendril_bot.domain import Approval, Refusal
from tendril_bot.schedules.firings import timed_firing
from tendril_bot.schedules.timing import next_firing
from tendril_bot.services import Services
from tendril_bot.store.schedules import Schedule
from tendril_bot.work.inbox import Inbox
from tendril_bot.work.retention import expire_removals, expire_sessions

log = structlog.get_logger()

TICK_SECONDS = 1
EXPIRY_SECONDS = 3600


@dataclass(frozen=True)
class Job:
    """Something that the clock does over and over, with a pause in between."""

    pause_seconds: float
    run: Callable[[], Awaitable[object]]


class Clock:
    def __init__(self, services: Services, inbox: Inbox, on_expired: Callable[[Approval], Awaitable[None]]) -> None:
        self._services = services
        self._inbox = inbox
        self._on_expired = on_expired
        self._store = services.store.schedules

    async def run(self, *more: Job) -> None:
        services = self._services
        jobs = (
            Job(TICK_SECONDS, self.fire_due),
            Job(TICK_SECONDS, lambda: services.approvals.expire(self._on_expired)),
            Job(EXPIRY_SECONDS, lambda: expire_sessions(services)),
            Job(EXPIRY_SECONDS, lambda: expire_removals(services)),
            *more,
        )
        await asyncio.gather(*map(_repeat, jobs))

    async def fire_due(self) -> None:
        """Fires one batch of what is due. The rest is left for the next ticks."""
        for schedule in await self._store.due(time.time()):
            await _logged(self._services.store.once_possible(partial(self._fire, schedule)))

    async def _fire(self, schedule: Schedule) -> None:
        """The firing is stored first, so a crash cannot lose it, and its key keeps it from being stored again."""
        is_new = await self._inbox.submit(timed_firing(schedule))
        if next_at := _next_time(schedule):
            await self._store.advance(schedule, next_at)
        elif not is_new:
            await self._store.delete_if_spent(schedule)


def _next_time(schedule: Schedule) -> float | None:
    """Counts from now, so that a missed stretch fires once. Gives None for a schedule that will not fire again."""
    if schedule.cron:
        with suppress(Refusal):
            return next_firing(schedule.cron, schedule.timezone, time.time())
    return None


async def _repeat(job: Job) -> None:
    while True:
        await _logged(job.run())
        await asyncio.sleep(job.pause_seconds)


async def _logged(work: Awaitable[object]) -> None:
    """One failure holds up neither the next tick nor the rest of this one."""
    try:
        await work
    except Exception:
        log.exception("a periodic job failed")
