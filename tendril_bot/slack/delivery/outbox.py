"""Finished work on its way to Slack. It is stored first, so it outlasts an outage or a restart."""

import asyncio
from collections import deque
from collections.abc import Sequence
from functools import partial

import structlog

from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.delivery.attempts import Attempts
from tendril_bot.store.deliveries import Delivery, Upload

log = structlog.get_logger()

# Files have their own lane, so that a slow one holds up no answer, and wait this long to land beneath theirs.
ANSWER_FIRST_SECONDS = 30


class Outbox:
    def __init__(self, services: Services, workspaces: Workspaces) -> None:
        self._db = services.store
        self._attempts = Attempts(services, workspaces)
        self.store = services.store.deliveries
        # Each entry says whether an earlier process may already have sent it.
        self._lanes: dict[str, deque[tuple[Delivery, bool]]] = {}
        self._workers: dict[str, asyncio.Task[None]] = {}

    async def recover(self) -> None:
        for delivery in await self.store.pending():
            self._enqueue(delivery, maybe_sent=True)

    async def send(self, deliveries: Sequence[Delivery], answers: int | None = None) -> None:
        """Returns once they are stored. `answers` is the message that they finish."""
        for delivery in await self._db.once_possible(lambda: self.store.add(deliveries, answers)):
            self._db.after_commit(partial(self._enqueue, delivery, maybe_sent=False))

    async def lane_is_clear(self, lane: str, within: float) -> bool:
        if worker := self._workers.get(lane):
            await asyncio.wait([worker], timeout=within)
        return lane not in self._workers

    async def close(self, within: float) -> None:
        if self._workers:
            await asyncio.wait(self._workers.values(), timeout=within)
        for worker in self._workers.values():
            worker.cancel()
        await asyncio.gather(*self._workers.values(), return_exceptions=True)

    def _enqueue(self, delivery: Delivery, maybe_sent: bool) -> None:
        self._lanes.setdefault(delivery.lane, deque()).append((delivery, maybe_sent))
        if delivery.lane not in self._workers:
            self._workers[delivery.lane] = asyncio.create_task(self._empty(delivery.lane))

    async def _empty(self, lane: str) -> None:
        queue = self._lanes[lane]
        while queue:
            delivery, maybe_sent = queue.popleft()
            try:
                await self._deliver(delivery, maybe_sent)
            except Exception:
                log.exception("a delivery failed; the next start will try it again", delivery=delivery.id)
        del self._lanes[lane], self._workers[lane]

    async def _deliver(self, delivery: Delivery, maybe_sent: bool) -> None:
        if isinstance(delivery.payload, Upload):
            await self.lane_is_clear(delivery.session, within=ANSWER_FIRST_SECONDS)
        await self._attempts.see_through(delivery, maybe_sent)
