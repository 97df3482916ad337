"""The sandbox as the rest of Tendril sees it: prepare, check, run."""

import asyncio
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

import structlog

from tendril_bot.domain import Refusal
from tendril_bot.gateway.job import Job, Result, require_shallow
from tendril_bot.gateway.limits import is_long, limits_for
from tendril_bot.gateway.network import Network
from tendril_bot.sandbox.execution import execute, link
from tendril_bot.sandbox.launch import Plan, deno_path, require_usable
from tendril_bot.sandbox.packages import CompiledCode, Packages
from tendril_bot.sandbox.process import Process, Reaper
from tendril_bot.sandbox.spares import Spares
from tendril_bot.sandbox.syntax import find_unused_entry
from tendril_bot.sandbox.wall import Wall
from tendril_bot.settings import Settings

log = structlog.get_logger()


class Sandbox:
    probe_wall = staticmethod(Wall.probe)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wall = Wall()
        self._reaper = Reaper()
        self._network = Network(settings)
        self._packages = Packages(settings, self._reaper)
        self._spares = Spares(self._start, settings)
        self._compiled = CompiledCode(self._start, settings)
        self._slots = asyncio.Semaphore(settings.max_runs)
        self._long_slots = asyncio.Semaphore(settings.max_long_jobs)
        self._processes: set[Process] = set()

    async def __aenter__(self) -> Self:
        require_usable(self._settings.data_dir)
        deno_path()
        self._wall = self.probe_wall()
        if self._settings.require_wall and not self._wall.is_whole:
            raise Refusal(
                f"TENDRIL_REQUIRE_WALL is set, but this machine offers {self._wall}. "
                "Run on Linux 5.13 or later with Landlock and seccomp enabled, or unset it."
            )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._spares.close()
        await self._compiled.close()
        for process in self._processes:
            process.kill()
        await asyncio.gather(*(process.life for process in self._processes), return_exceptions=True)
        await self._packages.close()
        await self._network.close()
        await asyncio.to_thread(self._reaper.close)

    @property
    def wall(self) -> str:
        return str(self._wall)

    def log_wall(self) -> None:
        (log.info if self._wall.is_whole else log.warning)("sandbox ready", wall=self.wall)

    def prepare(self, folder: Path, imports: bool = False, timezone: str = "UTC") -> None:
        """Starts a process for this folder's next run."""
        self._spares.want(Plan(folder, "warm" if imports else "ready", timezone))

    async def prepared(self) -> None:
        """Waits for the spares that are starting, and for any packages that are being compiled."""
        await self._compiled.settled()
        await self._spares.settled()

    def release(self, folder: Path) -> None:
        self._spares.drop(folder)

    async def resolve(self, code: str) -> str:
        """Fetches the code's packages, and returns the record of their versions for `Job.packages`."""
        return str(await self._packages.resolve(code))

    async def package_file(self, package: str, version: str, path: str) -> Path:
        """Fetches an npm package unless it is there, and returns where tools can read one of its files."""
        return await self._packages.file(package, version, path)

    async def check(self, code: str, folder: Path) -> str:
        """Like `resolve`, and also refuses code that does not parse and link, or does nothing. None of it runs."""
        entry = await asyncio.to_thread(find_unused_entry, code)
        if entry and entry.is_inert:
            raise Refusal(str(entry))
        record = await self._packages.resolve(code)
        async with self._slots:
            process = await self._spares.take(self._spares.plan_for(folder), record)
            try:
                await link(process, code, record, self._settings)
            except BaseException:
                process.kill()
                raise
        self._spares.put_back(process)
        return str(record)

    async def run(self, job: Job) -> Result:
        started = time.monotonic()
        try:
            require_shallow(job.args, "The arguments")
            record = await self._packages.restore(job.packages)
            adapters = self._packages.adapters(record)
            slots = self._long_slots if is_long(job.timeout, self._settings) else self._slots
            async with nullcontext() if job.is_child else slots:
                started = time.monotonic()
                plan = Plan(
                    job.folder, timezone=job.timezone, timeout=job.timeout, compiled=self._compiled.find(record)
                )
                process = await self._spares.take(plan, record)
                try:
                    limits = limits_for(job.timeout, self._settings)
                    result = await execute(process, job, record, self._network, limits, adapters)
                finally:
                    process.kill()
        except Refusal as refusal:
            result = _not_started(str(refusal))
        except OSError as error:
            log.error("sandbox failed", reason=error.strerror)
            result = _not_started(f"The sandbox failed: {error.strerror}. Tell the operator.")
        return replace(result, seconds=time.monotonic() - started)

    def _start(self, plan: Plan) -> Process:
        process = Process(plan, self._reaper, self._wall, self._settings)
        self._processes.add(process)
        process.life.add_done_callback(lambda _: self._processes.discard(process))
        return process


def _not_started(reason: str) -> Result:
    return Result(ok=False, output="", error=reason, seconds=0, blameless=True)
