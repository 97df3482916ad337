"""Times the sandbox against a temp file and a fresh `deno run`. Run: python -m benchmarks.sandbox"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import psutil

from tendril_bot.sandbox import Job, Sandbox
from tendril_bot.sandbox.launch import base_environment, deno_path
from tendril_bot.settings import MB, Settings

SPARE_TARGET_MB = 50
CONCURRENT = 3


@dataclass(frozen=True)
class Case:
    name: str
    code: str
    output: str
    target: float


CASES = (
    Case("plain", "const sum: number = args.a + args.b;\nconsole.log(sum);", "5\n", 2.5),
    Case(
        "npm:papaparse",
        'import Papa from "npm:papaparse@5";\nconsole.log(Papa.parse(`${args.a},${args.b}`).data[0].join("+"));',
        "2+3\n",
        2.0,
    ),
)


class Race:
    """One tool, run both ways."""

    def __init__(self, sandbox: Sandbox, case: Case, job: Job, root: Path) -> None:
        self.sandbox, self.case, self.job, self.root = sandbox, case, job, root

    async def fresh(self) -> float:
        """The desktop Tendril's way, with all of Deno's caches on."""
        started = time.perf_counter()
        trust = {name: value for name, value in os.environ.items() if name.startswith(("SSL_CERT", "DENO_CERT"))}
        environment = base_environment(self.root, self.root / "fresh") | trust | {"DENO_TLS_CA_STORE": "system"}
        with tempfile.NamedTemporaryFile("w", suffix=".ts", dir=self.root) as script:
            script.write(f"const args = {self.job.args};\n{self.case.code}")
            script.flush()
            flags = ("--quiet", "--no-prompt", f"--allow-read={self.root}", f"--allow-write={self.root}", "--allow-net")
            child = await asyncio.create_subprocess_exec(
                deno_path(), "run", *flags, script.name, stdout=asyncio.subprocess.PIPE, cwd=self.root, env=environment
            )
            output, _ = await child.communicate()
        assert output.decode() == self.case.output, output
        return time.perf_counter() - started

    async def cold(self) -> float:
        started = time.perf_counter()
        result = await self.sandbox.run(self.job)
        assert result.output == self.case.output, result
        return time.perf_counter() - started

    async def spare(self) -> float:
        await self._prepare()
        seconds = await self.cold()
        self.sandbox.release(self.job.folder)
        return seconds

    async def spare_mb(self) -> float:
        await self._prepare()
        size = max(child.memory_info().rss for child in psutil.Process().children())
        self.sandbox.release(self.job.folder)
        return size / MB

    async def _prepare(self) -> None:
        self.sandbox.prepare(self.job.folder, imports=bool(self.job.packages))
        await self.sandbox.prepared()


async def interleaved(rounds: int, **ways: Callable[[], Awaitable[float]]) -> dict[str, float]:
    """Medians. The order is shuffled in each round, so that other load on the machine falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in ways}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(ways), len(ways)):
            # Lets the last process's clean-up end outside the next one's time.
            await asyncio.sleep(0.03)
            samples[name].append(await ways[name]())
    return {name: median(values) for name, values in samples.items()}


async def runs_a_second(run: Callable[[], Awaitable[float]], each: int = 12) -> float:
    async def worker() -> None:
        for _ in range(each):
            await run()

    started = time.perf_counter()
    await asyncio.gather(*(worker() for _ in range(CONCURRENT)))
    return CONCURRENT * each / (time.perf_counter() - started)


async def report(race: Race, rounds: int) -> bool:
    await interleaved(2, fresh=race.fresh, spare=race.spare)
    took = await interleaved(rounds, fresh=race.fresh, spare=race.spare, cold=race.cold)
    rate = await interleaved(5, fresh=lambda: runs_a_second(race.fresh), ours=lambda: runs_a_second(race.cold))
    ratio, size = took["fresh"] / took["spare"], await race.spare_mb()
    print(
        f"{race.case.name}\n"
        f"  fresh deno run   {took['fresh'] * 1000:6.1f} ms\n"
        f"  with a spare     {took['spare'] * 1000:6.1f} ms  {ratio:.2f}x (target {race.case.target}x)\n"
        f"  with no spare    {took['cold'] * 1000:6.1f} ms  {took['fresh'] / took['cold']:.2f}x\n"
        f"  sustained        {rate['ours']:6.1f} runs/s against {rate['fresh']:.1f}, {CONCURRENT} at a time\n"
        f"  idle spare       {size:6.1f} MB resident (target under {SPARE_TARGET_MB})"
    )
    return ratio >= race.case.target and size < SPARE_TARGET_MB


async def main(rounds: int) -> bool:
    met = []
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        job = Job("", {"a": 2, "b": 3}, root / "thread")
        async with Sandbox(Settings(data_dir=root / "data")) as sandbox:
            print(f"{sandbox.wall}; {os.cpu_count()} cores; load {os.getloadavg()[0]:.1f}; medians of {rounds}")
            for case in CASES:
                job = replace(job, code=case.code, packages=await sandbox.check(case.code, job.folder))
                met.append(await report(Race(sandbox, case, job, root), rounds))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    sys.exit(0 if asyncio.run(main(parser.parse_args().rounds)) else "A target was missed.")
