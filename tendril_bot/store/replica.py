"""This process among those that share its database. Its claims on queued work count while it has a row in `replicas`.

Nothing here hangs on a connection, so a pooler may stand between a replica and the database.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import structlog

from tendril_bot.store.database import Database, Lease, current_lease

log = structlog.get_logger()

LEAVE_SECONDS = 5
_NOW = "extract(epoch FROM now())"


class Replica:
    """On SQLite it never joins, since it is alone: whatever an earlier process claimed is free."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.id = uuid.uuid4().hex
        self.has_joined = False
        self.live_count = 1
        self._leases: set[Lease] = set()
        self._beating = asyncio.Lock()

    @asynccontextmanager
    async def joined(self, timeout: float) -> AsyncIterator[None]:
        """`timeout` is how long a replica may be silent before its work is taken over."""
        self._timeout = timeout
        self._confirmed_at = self._in_touch_since = time.monotonic()
        await self._join()
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            with suppress(TimeoutError, *self._db.driver.errors):
                await asyncio.wait_for(self._db.all("DELETE FROM replicas WHERE id = ?", (self.id,)), LEAVE_SECONDS)

    @contextmanager
    def leasing(self) -> Iterator[None]:
        """What this task and its children do stops having effect if the others give this replica up."""
        lease = Lease(self._is_in_doubt, self._beat)
        current_lease.set(lease)
        self._leases.add(lease)
        try:
            yield
        finally:
            self._leases.discard(lease)

    async def _join(self) -> None:
        await self._db.all(f"INSERT INTO replicas VALUES (?, {_NOW}) ON CONFLICT DO NOTHING", (self.id,))
        self.has_joined = True

    async def _watch(self) -> None:
        while True:
            try:
                await self._beat()
                await self._give_up_on_silent()
            except self._db.driver.errors:
                log.exception("this replica cannot say that it lives")
            await asyncio.sleep(self._timeout / 10)

    def _is_in_doubt(self) -> bool:
        """Nobody gives a replica up within half of the timeout after its heartbeat."""
        return self.has_joined and time.monotonic() - self._confirmed_at > self._timeout / 2

    async def _beat(self) -> None:
        current_lease.set(None)
        async with self._beating:
            started = time.monotonic()
            if started - self._confirmed_at < self._timeout / 20:
                return
            if not await self._db.one(f"UPDATE replicas SET seen_at = {_NOW} WHERE id = ? RETURNING 1", (self.id,)):
                self._lose_leases()
                await self._join()
            if self._is_in_doubt():
                self._in_touch_since = time.monotonic()
            self._confirmed_at = started

    def _lose_leases(self) -> None:
        # Under its old id, its old claims would count again.
        self.id = uuid.uuid4().hex
        while self._leases:
            log.warning("another replica has taken over work that this one had begun")
            lease = self._leases.pop()
            lease.is_lost = True
            lease.on_lost()

    async def _give_up_on_silent(self) -> None:
        silent = f"seen_at < {_NOW} - ?"
        rows = await self._db.all(f"SELECT id, {silent} FROM replicas", (self._timeout,))
        suspects = [replica for replica, is_silent in rows if is_silent]
        self.live_count = max(1, len(rows) - len(suspects))
        # After an outage the others look dead too, until they have had the time to speak.
        if suspects and not self._is_in_doubt() and time.monotonic() - self._in_touch_since > self._timeout:
            log.warning("taking over the work of a silent replica")
            await self._db.all(f"DELETE FROM replicas WHERE id IN ? AND {silent}", (suspects, self._timeout))
