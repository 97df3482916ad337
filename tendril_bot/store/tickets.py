"""Shares work among replicas, through procrastinate.

A ticket is a job that holds nothing but a lock, on a session or on a lane of the outbox. Our own rows say what is
next there, and whether it had begun. So a spare ticket does no harm, and a lost one is simply issued again.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import psycopg
import structlog
from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Status
from procrastinate.worker import Worker
from psycopg_pool import PoolClosed

from tendril_bot.store.database import GivenUp, Lease, current_lease
from tendril_bot.store.postgres import PostgresConnection, PostgresDriver, new_pool
from tendril_bot.store.store import Store

log = structlog.get_logger()

T = TypeVar("T")

POOL_SIZE = 4
# A finished job wakes nobody, so the next one on its lock waits for a poll.
POLL_SECONDS = 0.25
CLOSE_SECONDS = 5
# procrastinate forgets a worker that has been silent this long, after which it could not fetch again.
FORGET_SECONDS = 86_400


@dataclass(frozen=True)
class Queue:
    name: str
    concurrency: int
    # Does the next piece of work behind a lock.
    handle: Callable[[str], Awaitable[None]]
    # Gives the tickets that each lock should have, so that missing ones are issued again.
    needed: Callable[[], Awaitable[dict[str, int]]] | None = None


class _PatientConnector(PsycopgConnector):
    """Waits for a server that is restarting. procrastinate would stop its worker, and leave its jobs locked."""

    async def execute_query_async(self, query: Any, **arguments: Any) -> None:
        execute = super().execute_query_async
        await _once_connected(lambda: execute(query, **arguments))

    async def execute_query_one_async(self, query: Any, **arguments: Any) -> dict[str, Any]:
        execute = super().execute_query_one_async
        return dict(await _once_connected(lambda: execute(query, **arguments)))

    async def listen_notify(self, on_notification: Any, channels: Iterable[str]) -> None:
        listen = super().listen_notify
        await _once_connected(lambda: listen(on_notification, channels))


class Tickets:
    def __init__(self, store: Store, timeout: float) -> None:
        """`timeout` is how long a replica may be silent before its work is taken over."""
        assert isinstance(store.driver, PostgresDriver)
        self._store = store
        self._timeout = timeout
        self._tick = timeout / 10
        self._pool = new_pool(store.driver.conninfo, POOL_SIZE)
        self._app = App(connector=_PatientConnector())
        self._task = self._app.task(name="tendril.ticket", pass_context=True)(self._redeem)
        self._queues: dict[str, Queue] = {}
        self._workers: dict[str, Worker] = {}
        self._stopped: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._leases: dict[int, Lease] = {}
        self._confirmed_at = time.monotonic()
        self._unclaimed: set[int] = set()
        self.live_replicas = 1

    async def __aenter__(self) -> Self:
        await self._pool.open()
        await self._app.open_async(self._pool)
        self._watching = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        for queue in self._workers:
            self.stop(queue)
        self._watching.cancel()
        await asyncio.wait([self._watching, *self._tasks], timeout=CLOSE_SECONDS)
        # With the pool closed, a worker that waits for the database gives up.
        await self._pool.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def add(self, queue: str, lock: str, priority: int = 0) -> None:
        """Issues a ticket in this task's transaction, so that it commits with the row that it stands for."""
        async with self._store.transaction(exclusive=False):
            connection = self._store.open_transaction
            assert isinstance(connection, PostgresConnection)
            deferrer = self._task.configure(queue=queue, lock=lock, priority=priority, connection=connection.raw)
            try:
                await deferrer.defer_async()
            except ConnectorException as error:
                raise error.__cause__ or error from None

    def serve(self, queue: Queue) -> None:
        """Starts to take this queue's tickets."""
        self._queues[queue.name] = queue
        worker = self._workers[queue.name] = Worker(
            self._app,
            queues=[queue.name],
            concurrency=queue.concurrency,
            fetch_job_polling_interval=POLL_SECONDS,
            update_heartbeat_interval=FORGET_SECONDS,
            abort_job_polling_interval=FORGET_SECONDS,
            stalled_worker_timeout=FORGET_SECONDS,
            delete_jobs="always",
            install_signal_handlers=False,
        )
        self._tasks.append(asyncio.create_task(self._keep_running(queue.name, worker)))

    def stop(self, queue: str) -> None:
        """Takes no more of this queue's tickets. Those that are in hand go on."""
        self._stopped.add(queue)
        self._workers[queue].stop()  # type: ignore[no-untyped-call]

    @property
    def is_serving(self) -> bool:
        return not self._watching.done() and len(self._worker_ids()) == len(self._workers)

    async def _keep_running(self, queue: str, worker: Worker) -> None:
        while queue not in self._stopped:
            try:
                await worker.run()  # type: ignore[no-untyped-call]
            except Exception as error:
                if queue not in self._stopped:
                    log.error("a queue's worker failed, and starts again", queue=queue, exc_info=error)
                    await asyncio.sleep(self._tick)

    async def _redeem(self, context: JobContext) -> None:
        job = context.job
        assert job.id is not None and job.lock is not None
        lease = self._leases[job.id] = Lease(self._confirm_if_doubtful)
        current_lease.set(lease)
        try:
            with suppress(GivenUp):
                await self._queues[job.queue].handle(job.lock)
        finally:
            del self._leases[job.id]
            current_lease.set(None)

    async def _watch(self) -> None:
        in_touch_since = -math.inf
        last_contact = time.monotonic()
        while True:
            try:
                # During an outage this waits, or fails.
                await self._keep_alive()
                now = time.monotonic()
                if now - last_contact > self._timeout / 2:
                    # After an outage the others look dead too, until they have had the time to speak.
                    in_touch_since = now
                last_contact = now
                if now - in_touch_since > self._timeout:
                    await self._take_over_stalled()
                await self._issue_missing()
            except (psycopg.Error, ConnectorException) as error:
                log.warning("cannot look after the queue", reason=type(error).__name__)
            await asyncio.sleep(self._tick)

    async def _keep_alive(self) -> None:
        """A worker's own heartbeat stops while it drains, so they are sent from here."""
        started = time.monotonic()
        for worker_id in self._worker_ids():
            await self._app.job_manager.update_heartbeat(worker_id)
        held = await self._confirm()
        self._confirmed_at = started

        # A job that was fetched as the connection broke is ours, and nobody is working on it.
        unclaimed = held - self._leases.keys()
        for job_id in unclaimed & self._unclaimed:
            await self._discard(job_id)
        self._unclaimed = unclaimed

        [(workers,)] = await self._store.all(
            "SELECT count(*) FROM procrastinate_workers WHERE last_heartbeat > now() - make_interval(secs => ?)",
            (self._timeout,),
        )
        self.live_replicas = max(1, round(workers / max(1, len(self._workers))))

    async def _confirm_if_doubtful(self) -> None:
        """Nobody gives a replica up within half of the timeout after its heartbeat, so until then it need not ask."""
        if time.monotonic() - self._confirmed_at > self._timeout / 2:
            await _once_connected(self._confirm)

    async def _confirm(self) -> set[int]:
        """Ends the leases whose jobs were taken away, and gives the ids of the jobs that this replica holds."""
        leases = dict(self._leases)
        async with self._pool.connection() as connection:
            cursor = await connection.execute(
                "SELECT id FROM procrastinate_jobs WHERE status = 'doing' AND worker_id = ANY(%s)",
                (self._worker_ids(),),
            )
            held = {job_id for (job_id,) in await cursor.fetchall()}
        for job_id, lease in leases.items():
            if job_id not in held and job_id in self._leases and not lease.is_lost:
                log.warning("another replica has taken over work that this one had begun")
                lease.is_lost = True
                lease.on_lost()
        return held

    async def _take_over_stalled(self) -> None:
        """A stalled job is deleted, not retried: its replica may wake and finish it, which would free its lock."""
        for job in await self._app.job_manager.get_stalled_jobs(seconds_since_heartbeat=self._timeout):
            assert job.id is not None
            log.warning("taking over the work of a silent replica", queue=job.queue)
            await self._discard(job.id)

    async def _discard(self, job_id: int) -> None:
        # Another replica may have been quicker.
        with suppress(ConnectorException):
            await self._app.job_manager.finish_job_by_id_async(job_id, Status.FAILED, delete_job=True)

    async def _issue_missing(self) -> None:
        for queue in list(self._queues.values()):
            if queue.needed and (needed := await queue.needed()):
                rows = await self._store.all("SELECT lock FROM procrastinate_jobs WHERE lock IN ?", (list(needed),))
                missing = Counter(needed) - Counter(row["lock"] for row in rows)
                for lock in missing.elements():
                    await self.add(queue.name, lock)

    def _worker_ids(self) -> list[int]:
        return [worker.worker_id for worker in self._workers.values() if worker.worker_id is not None]


async def _once_connected(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except (ConnectorException, psycopg.OperationalError) as error:
            cause = error.__cause__ if isinstance(error, ConnectorException) else error
            if not isinstance(cause, psycopg.OperationalError) or isinstance(cause, PoolClosed):
                raise
        await asyncio.sleep(POLL_SECONDS)
