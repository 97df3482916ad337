"""Processes started ahead for threads whose model is writing out a call."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tendril_bot.domain import Refusal
from tendril_bot.sandbox.launch import Plan
from tendril_bot.sandbox.process import Process
from tendril_bot.sandbox.record import Record
from tendril_bot.settings import Settings

CORES = os.cpu_count() or 1


@dataclass
class _Turn:
    plan: Plan
    expiry: asyncio.TimerHandle
    wants_spare: bool = True
    spare: Process | None = None


class Spares:
    """A spare saves waiting, not CPU. So they start a few at a time, and only while no run is waiting for its own."""

    def __init__(self, start: Callable[[Plan], Process], settings: Settings) -> None:
        self._start = start
        self._settings = settings
        self._turns: dict[Path, _Turn] = {}
        self._waiting_runs = 0
        # A start is all CPU, so many at once would only slow each other and the event loop.
        # One more than the cores keeps them busy while a start waits for the loop.
        self._cores = asyncio.Semaphore(CORES + 1)
        self._fillers: list[asyncio.Task[None]] = []

    def want(self, plan: Plan) -> None:
        if not self._settings.max_spares:
            return
        turn = self._renew(plan)
        turn.plan = plan
        turn.wants_spare = turn.spare is None
        self._fill_soon()

    def drop(self, folder: Path) -> None:
        if turn := self._turns.pop(folder, None):
            turn.expiry.cancel()
            if turn.spare is not None:
                turn.spare.kill()
            self._fill_soon()

    async def take(self, plan: Plan, record: Record) -> Process:
        """Returns a process that is ready for these packages: the folder's spare if it fits, or else a new one."""
        spare = self._claim(plan, record)
        self._waiting_runs += 1
        try:
            if spare is not None:
                return await _once_ready(spare)
            async with self._cores:
                return await _once_ready(self._start(plan.with_packages(record)))
        finally:
            self._waiting_runs -= 1
            self._fill_soon()

    def plan_for(self, folder: Path) -> Plan:
        """Returns a plan that the folder's spare fits, for a check, which runs nothing."""
        turn = self._turns.get(folder)
        return replace(turn.plan, warmth="cold") if turn else Plan(folder)

    def put_back(self, process: Process) -> None:
        """Keeps a process that has linked code but run none, for the run that usually follows."""
        turn = self._turns.get(process.plan.folder)
        if turn is None or turn.spare is not None or self._is_full:
            process.kill()
        else:
            turn.spare = process
            turn.wants_spare = False

    async def settled(self) -> None:
        """Waits until every spare that can start now is ready."""
        while pending := [filler for filler in self._fillers if not filler.done()]:
            await asyncio.wait(pending)

    def close(self) -> None:
        for folder in list(self._turns):
            self.drop(folder)
        for filler in self._fillers:
            filler.cancel()

    @property
    def _is_quiet(self) -> bool:
        return len(self._turns) <= min(CORES, self._settings.max_spares)

    @property
    def _is_full(self) -> bool:
        return sum(turn.spare is not None for turn in self._turns.values()) >= self._settings.max_spares

    def _renew(self, plan: Plan) -> _Turn:
        expiry = asyncio.get_running_loop().call_later(self._settings.spare_seconds, self.drop, plan.folder)
        turn = self._turns.setdefault(plan.folder, _Turn(plan, expiry))
        if turn.expiry is not expiry:
            turn.expiry.cancel()
            turn.expiry = expiry
        return turn

    def _claim(self, plan: Plan, record: Record) -> Process | None:
        turn = self._turns.get(plan.folder)
        if turn is None:
            return None
        spare = turn.spare
        turn.spare = None
        turn.wants_spare = False
        if spare is None:
            return None
        is_unspoilt = not record.imports or spare.linked in ("", str(record))
        has_packages = is_unspoilt and spare.plan.lock in (record.startup_lock, record.lock_text)
        if (
            has_packages
            and (spare.plan.timezone, spare.plan.timeout) == (plan.timezone, plan.timeout)
            and spare.is_usable
        ):
            return spare
        spare.kill()
        return None

    def _fill_soon(self) -> None:
        self._fillers = [filler for filler in self._fillers if not filler.done()]
        # Two for each core, since in a burst a start spends half of its time waiting for the event loop.
        if self._turns and len(self._fillers) < 2 * CORES:
            self._fillers.append(asyncio.create_task(self._fill()))

    async def _fill(self) -> None:
        while not self._waiting_runs and not self._is_full:
            turn = next((turn for turn in self._turns.values() if turn.wants_spare), None)
            if turn is None:
                return
            # Warming up costs more CPU than it saves, which a busy machine cannot afford.
            plan = turn.plan if self._is_quiet else replace(turn.plan, warmth="cold")
            turn.spare = self._start(plan)
            turn.wants_spare = False
            # A run that meets the same fault reports it.
            with suppress(Refusal):
                await turn.spare.ready()


async def _once_ready(process: Process) -> Process:
    try:
        await process.ready()
    except BaseException:
        process.kill()
        raise
    return process
