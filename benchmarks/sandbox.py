"""Times the sandbox against a temp file and a fresh `deno run`. Run: python -m benchmarks.sandbox"""

import argparse
import asyncio
import json
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from tendril_bot.domain import OPERATOR, Caller, Session, Tool
from tendril_bot.running.context import OperatorConsents, RunContext
from tendril_bot.sandbox import Job
from tendril_bot.sandbox.launch import base_environment, deno_path
from tendril_bot.services import Services, open_services
from tendril_bot.settings import MB, Settings

SPARE_TARGET_MB = 50
TURN_TARGET = 2.7
SUSTAINED_TARGET = 0.9
CONCURRENT = 3
ARGS = {"a": 2, "b": 3}
CALLER = Caller(Session("local", "benchmark", "1"), OPERATOR, sees_all=True)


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
    """One tool, run in each way. Every method that runs it returns the seconds that it took."""

    def __init__(self, services: Services, case: Case, tool: Tool, job: Job, root: Path) -> None:
        self.runner = services.runner
        self.sandbox = services.sandbox
        self.case = case
        self.tool = tool
        self.job = job
        self.root = root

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

    async def in_turn(self) -> float:
        """As a turn runs it: with a spare, the checks before, and the audit and health records after."""
        await self._prepare()
        started = time.perf_counter()
        run = await self.runner.execute(self.tool, ARGS, RunContext(CALLER, OperatorConsents()))
        seconds = time.perf_counter() - started
        assert run.output == self.case.output, run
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


async def cpu_seconds(run: Callable[[], Awaitable[float]]) -> float:
    """Returns the CPU time of a sustained run, here and in Deno. Other load on the machine hardly moves it."""

    def used() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    before = used()
    await runs_a_second(run, each=2)
    return (used() - before) / (2 * CONCURRENT)


async def report(race: Race, rounds: int) -> bool:
    await interleaved(3, fresh=race.fresh, spare=race.spare, in_turn=race.in_turn)
    took = await interleaved(rounds, fresh=race.fresh, spare=race.spare, in_turn=race.in_turn, cold=race.cold)
    rate = await interleaved(5, fresh=lambda: runs_a_second(race.fresh), ours=lambda: runs_a_second(race.cold))
    speed = {way: took["fresh"] / seconds for way, seconds in took.items()}
    sustained = rate["ours"] / rate["fresh"]
    size = await race.spare_mb()
    cpu = await interleaved(rounds, fresh=lambda: cpu_seconds(race.fresh), ours=lambda: cpu_seconds(race.cold))
    print(
        f"{race.case.name}\n"
        f"  fresh deno run   {took['fresh'] * 1000:6.1f} ms\n"
        f"  with a spare     {took['spare'] * 1000:6.1f} ms  {speed['spare']:.2f}x (target {race.case.target}x)\n"
        f"  inside a turn    {took['in_turn'] * 1000:6.1f} ms  {speed['in_turn']:.2f}x (target {TURN_TARGET}x)\n"
        f"  with no spare    {took['cold'] * 1000:6.1f} ms  {speed['cold']:.2f}x\n"
        f"  sustained        {rate['ours']:6.1f} runs/s against {rate['fresh']:.1f}, {CONCURRENT} at a time"
        f"  {sustained:.2f}x (target {SUSTAINED_TARGET}x)\n"
        f"  CPU a run        {cpu['ours'] * 1000:6.1f} ms against {cpu['fresh'] * 1000:.1f}"
        f"  {cpu['fresh'] / cpu['ours']:.2f}x\n"
        f"  idle spare       {size:6.1f} MB resident (target under {SPARE_TARGET_MB})"
    )
    return (
        speed["spare"] >= race.case.target
        and speed["in_turn"] >= TURN_TARGET
        and sustained >= SUSTAINED_TARGET
        and size < SPARE_TARGET_MB
    )


async def store_tool(services: Services, name: str, code: str, root: Path) -> Tool:
    folder = root / name
    folder.mkdir()
    parameters = {"type": "object", "properties": {key: {"type": "number"} for key in ARGS}}
    entry = {"name": name, "capability": f"Adds two numbers, as {name}.", "parameters": parameters}
    (folder / "index.json").write_text(json.dumps({"capabilities": [entry]}))
    (folder / f"{name}.ts").write_text(code)
    await services.registry.exchange.import_folder(CALLER, folder)
    # The first run pins its packages.
    await services.runner.execute(
        await services.registry.get(CALLER, name), ARGS, RunContext(CALLER, OperatorConsents())
    )
    return await services.registry.get(CALLER, name)


async def main(rounds: int) -> bool:
    met = []
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        settings = Settings(data_dir=root / "data")
        async with open_services(settings) as services:
            load = os.getloadavg()[0]
            print(f"{services.sandbox.wall}; {os.cpu_count()} cores; load {load:.1f}; medians of {rounds}")
            for number, case in enumerate(CASES):
                tool = await store_tool(services, f"add_{number}", case.code, root)
                job = Job(case.code, ARGS, settings.session_dir(CALLER.session), tool.packages or "")
                met.append(await report(Race(services, case, tool, job, root), rounds))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    sys.exit(0 if asyncio.run(main(parser.parse_args().rounds)) else "A target was missed.")
