"""The outbox of replicas that share a database. Whichever holds a lane's ticket delivers what waits there."""

import asyncio
import time
from collections.abc import Sequence

import structlog

from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.delivery.outbox import Outbox
from tendril_bot.store.database import GivenUp, current_lease
from tendril_bot.store.deliveries import Delivery, Upload
from tendril_bot.store.tickets import Queue, Tickets

log = structlog.get_logger()

QUEUE = "deliveries"
LOCK_PREFIX = "lane:"
# Most of them only wait for Slack.
MAX_LANES = 1000
POLL_SECONDS = 0.1


class SharedOutbox(Outbox):
    def __init__(self, services: Services, workspaces: Workspaces, tickets: Tickets) -> None:
        super().__init__(services, workspaces)
        self._files = services.files
        self._tickets = tickets
        self._is_serving = False

    async def recover(self) -> None:
        self._tickets.serve(Queue(QUEUE, MAX_LANES, self._redeem, needed=self._tickets_needed))
        self._is_serving = True

    async def send(self, deliveries: Sequence[Delivery], answers: int | None = None) -> None:
        async def store() -> None:
            for session in {
                delivery.payload.session for delivery in deliveries if isinstance(delivery.payload, Upload)
            }:
                await self._files.save(session)
            async with self._db.transaction(exclusive=False):
                stored = await self.store.add(deliveries, answers)
                for lane in dict.fromkeys(delivery.lane for delivery in stored):
                    await self._tickets.add(QUEUE, LOCK_PREFIX + lane)

        await self._db.once_possible(store)

    async def lane_is_clear(self, lane: str, within: float) -> bool:
        deadline = time.monotonic() + within
        while await self.store.is_pending(lane):
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(POLL_SECONDS)
        return True

    async def close(self, within: float) -> None:
        """The last replica to stop still sends what it has just stored, if Slack is quick."""
        if self._is_serving:
            deadline = time.monotonic() + within
            while time.monotonic() < deadline and await self._has_pending(within):
                await asyncio.sleep(POLL_SECONDS)
            self._tickets.stop(QUEUE)
            self._is_serving = False
        await super().close(within)

    async def _has_pending(self, within: float) -> bool:
        try:
            return bool(await asyncio.wait_for(self.store.pending_lanes(), within))
        except (TimeoutError, *self._db.driver.errors):  # type: ignore[misc]
            return False

    async def _redeem(self, lock: str) -> None:
        if not self._is_serving:
            return
        lane = lock.removeprefix(LOCK_PREFIX)
        worker = self._workers[lane] = asyncio.create_task(self._empty(lane))
        if lease := current_lease.get():
            lease.on_lost = worker.cancel
        try:
            await worker
        finally:
            if self._workers.get(lane) is worker:
                del self._workers[lane]

    async def _empty(self, lane: str) -> None:
        while attempt := await self.store.attempt_next(lane):
            delivery, maybe_sent = attempt
            try:
                await self._deliver(delivery, maybe_sent)
            except (GivenUp, *self._db.driver.errors):  # type: ignore[misc]
                raise
            except Exception:
                # No restart is coming to try it again, and it must not block its lane.
                log.exception("a delivery failed, and is given up", delivery=delivery.id)
                await self.store.delivered(delivery, None)

    async def _deliver(self, delivery: Delivery, maybe_sent: bool) -> None:
        if not isinstance(delivery.payload, Upload):
            await super()._deliver(delivery, maybe_sent)
            return
        session = delivery.payload.session
        async with self._files.using(session):
            await super()._deliver(delivery, maybe_sent)
            await self._files.save(session)

    async def _tickets_needed(self) -> dict[str, int]:
        return {LOCK_PREFIX + lane: 1 for lane in await self.store.pending_lanes()}
