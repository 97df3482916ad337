"""Many DM threads at once, end to end: `python -m benchmarks.load`.

The bot is a `tendril serve` process. Both stand-ins and the load run in this one, on the same cores.
"""

import argparse
import asyncio
import re
import statistics
import tempfile
import time
from dataclasses import dataclass, replace
from typing import Any

import psutil

from tests.harness import World, build, eventually, execute, is_answer, open_world
from tests.model_cache import share_model_cache
from tests.standins import say

MODEL_CALLS = 2
DOUBLE = "console.log(args.n * 2)"


@dataclass(frozen=True)
class Burst:
    seconds: list[float]
    wrong_or_lost: int
    slowest_ack: float
    peak_mb: float
    # CPU time of the bot, of its Deno processes, and of this process.
    cpu_seconds: list[float]


async def prepare(world: World, model_seconds: float, embedding_model: str) -> None:
    slack = world.slack
    share_model_cache(world.settings.data_dir)
    await world.spawn(embedding_model=embedding_model, log_level="info")
    await world.ask(slack.alice, slack.general, "double 1", build("double", DOUBLE, {"n": 1}, "Doubles a number."), "2")
    # The first answer is in by now; a search model, if there is one, may still be loading.
    if embedding_model != "none":
        await eventually(lambda: "The search model is loaded" in world.log.read_text(), timeout=120)

    def respond(request: Any) -> Any:
        if request.last_results:
            return say(request.last_results[0], delay=model_seconds)
        number = int(re.findall(r"<message>\ndouble (\d+)", request.last_user_text)[0])
        return replace(execute("double", {"n": number}), delay=model_seconds)

    world.model.respond = respond


def cpu_seconds(bot: psutil.Process) -> list[float]:
    times = bot.cpu_times()
    return [times.user + times.system, times.children_user + times.children_system, time.process_time()]


async def burst(world: World, users: list[Any]) -> Burst:
    """One DM for each entry of `users`, all sent before any is awaited."""
    slack, bot = world.slack, psutil.Process(world.process.pid)
    first_envelope, cpu_before, started = len(slack.envelopes), cpu_seconds(bot), time.monotonic()
    threads = [
        (slack.dm(user), await slack.say(user, slack.dm(user), f"double {number}", wait=False))
        for number, user in enumerate(users)
    ]
    finished: dict[int, float] = {}
    peak = 0
    while len(finished) < len(threads) and time.monotonic() - started < 600:
        await asyncio.sleep(0.005 * len(threads) ** 0.5)
        peak = max(peak, bot.memory_info().rss)
        for number, place in enumerate(threads):
            if number not in finished and any(map(is_answer, slack.thread(*place))):
                finished[number] = time.monotonic() - started
    answers = [[each.markdown for each in world.answers(*place)] for place in threads]
    return Burst(
        [finished.get(number, float("inf")) for number in range(len(threads))],
        sum(given != [str(number * 2)] for number, given in enumerate(answers)),
        max(each.latency for each in slack.envelopes[first_envelope:] if each.latency is not None),
        peak / 2**20,
        [now - before for now, before in zip(cpu_seconds(bot), cpu_before, strict=True)],
    )


def people(world: World, count: int) -> list[Any]:
    return [world.slack.add_user(f"User {number}") for number in range(count)]


def report(label: str, result: Burst, model_seconds: float) -> None:
    last, threads = max(result.seconds), len(result.seconds)
    cpu = " + ".join(f"{each / threads * 1000:.0f}" for each in result.cpu_seconds)
    print(
        f"{label}: last answer {last:.1f} s ({last / (MODEL_CALLS * model_seconds):.2f}x the model's own time),"
        f" median {statistics.median(result.seconds):.1f} s, slowest ack {result.slowest_ack:.2f} s,"
        f" peak {result.peak_mb:.0f} MB, CPU {cpu} ms a thread (bot + Deno + stand-ins),"
        f" {result.wrong_or_lost} wrong or lost"
    )


async def measure(options: argparse.Namespace, users: int, flood: int = 0, **switches: Any) -> Burst:
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(folder, **switches) as world:
            await prepare(world, options.model_seconds, options.embedding_model)
            return await burst(world, [world.slack.alice] * flood + people(world, users))


async def single_turns(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(folder, rate_scale=None) as world:
            await prepare(world, 0.25, options.embedding_model)
            turns = [(await burst(world, [user])).seconds[0] for user in people(world, 21)]
    overhead = statistics.median(turns) - MODEL_CALLS * 0.25
    print(f"one turn alone: {overhead * 1000:.0f} ms beyond the model's own time, tool run included (median of 21)")


async def main(options: argparse.Namespace) -> None:
    seconds = options.model_seconds
    report("100 threads, Slack's limits on", await measure(options, 100), seconds)
    if options.quick:
        return
    # Slack itself takes only some hundred posts a minute, which would hide how the bot scales.
    small, large = [await measure(options, count, rate_scale=None) for count in (100, 1000)]
    report("100 threads, limits off", small, seconds)
    report("1,000 threads, limits off", large, seconds)
    print(f"ten times the threads took {max(large.seconds) / max(small.seconds):.1f}x the time")
    if options.limited:
        report("1,000 threads, Slack's limits on", await measure(options, 1000), seconds)
    flooded = await measure(options, 10, flood=500, rate_scale=None)
    print(
        f"ten people behind one person's 500 messages: answered within {max(flooded.seconds[500:]):.1f} s;"
        f" the flood took {max(flooded.seconds):.1f} s, {flooded.wrong_or_lost} wrong or lost"
    )
    await single_turns(options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model-seconds", type=float, default=2)
    parser.add_argument("--embedding-model", default="Xenova/all-MiniLM-L6-v2", help="or none")
    parser.add_argument("--quick", action="store_true", help="only the first measurement")
    parser.add_argument("--limited", action="store_true", help="also 1,000 threads within Slack's limits: 4 minutes")
    asyncio.run(main(parser.parse_args()))
