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
from tendril_bot.schedules.timing import next_firing
from tendril_bot.schedules.versions import VersionWatch
from tendril_bot.services import Services
from tendril_bot.store.schedules import Schedule
from tendril_bot.work.retention import expire_removals, expire_sessions

log = structlog.get_logger()

TICK_SECONDS = 1
VERSIONS_SECONDS = 3
EXPIRY_SECONDS = 3600
# Replicas' clocks may differ by this much.
SKEW_SECONDS = 5


@dataclass(frozen=True)
class Job:
    """Something that the clock does over and over, with a pause in between."""

    pause_seconds: float
    run: Callable[[], Awaitable[object]]


class Clock:
    def __init__(self, services: Services, on_expired: Callable[[Approval], Awaitable[None]]) -> None:
        self._services = services
        self._on_expired = on_expired
        self._store = services.store.schedules

    async def run(self, *more: Job) -> None:
        services = self._services
        versions = VersionWatch(services.store, services.registry, services.runner)
        await _logged(versions.pin_old_schedules())
        jobs = (
            Job(TICK_SECONDS, self.fire_due),
            Job(TICK_SECONDS, self._close_cards),
            Job(VERSIONS_SECONDS, versions.offer_newer),
            Job(EXPIRY_SECONDS, lambda: expire_sessions(services)),
            Job(EXPIRY_SECONDS, lambda: expire_removals(services)),
            *more,
        )
        await asyncio.gather(*map(_repeat, jobs))

    async def fire_due(self) -> None:
        """Fires one batch of what is due. The rest is left for the next ticks."""
        # The machine's time has been set back since these were counted.
        for schedule in await self._store.counted_after(time.time() + SKEW_SECONDS):
            await self._advance(schedule)
        for schedule in await self._store.due(time.time()):
            await _logged(self._services.store.once_possible(partial(self._fire, schedule)))

    async def _fire(self, schedule: Schedule) -> None:
        """The firing is stored first, so a crash cannot lose it, and its key keeps it from being stored again."""
        is_new = await self._services.schedules.firings.on_time(schedule)
        if not await self._advance(schedule) and not is_new:
            await self._store.end_if_spent(schedule)

    async def _advance(self, schedule: Schedule) -> bool:
        """Counts from now, so that a missed stretch fires once. Gives False if it will not fire again."""
        with suppress(Refusal):
            if schedule.cron:
                await self._store.advance(schedule, next_firing(schedule.cron, schedule.timezone, time.time()))
                return True
        return False

    async def _close_cards(self) -> None:
        await self._services.approvals.expire(self._on_expired)
        await self._services.store.firings.follow_cards()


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
