"""The CPU of a plain turn, over that of a bare Bolt and Strands bot: `python -m benchmarks.baseline`.

Both bots are processes of their own, and answer the same DMs at the same moments, so they meet the same noise.
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psutil

from benchmarks.burst import people, prepare
from tests.harness import World, open_world
from tests.standins import say

TARGET = 2
PEOPLE = 10
ANSWER = "Keep it short, lead with the decision, and say by when you need a reply."


@asynccontextmanager
async def stand_ins() -> AsyncIterator[World]:
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(folder, rate_scale=None) as world:
            yield world


async def start_bare_bot(world: World) -> None:
    command = (sys.executable, "-m", "benchmarks.bare_bot")
    with world.log.open("ab") as log:
        streams = {"stdout": log, "stderr": log}
        world.process = await asyncio.create_subprocess_exec(*command, env=world.environment, **streams)
    await world.slack.connected(timeout=120)


def cpu_seconds(world: World) -> tuple[float, float]:
    """Gives the bot's own, and that of all the processes that it has started."""
    bot = psutil.Process(world.process.pid)
    times = bot.cpu_times()
    started = times.children_user + times.children_system
    for child in bot.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            started += sum(child.cpu_times()[:4])
    return times.user + times.system, started


async def turn(world: World, user: str, number: int) -> None:
    # No two are alike, so that search cannot answer from a cache.
    question = f"How should I word reminder number {number} to my team?"
    answer = await world.ask(user, world.slack.dm(user), question)
    assert answer.markdown.strip() == ANSWER, answer


async def main(options: argparse.Namespace) -> None:
    async with stand_ins() as tendril, stand_ins() as bare:
        await asyncio.gather(prepare(tendril, 0, options.embedding_model), start_bare_bot(bare))
        worlds = (tendril, bare)
        askers = {world: people(world, PEOPLE) for world in worlds}
        for world in worlds:
            world.model.respond = say(ANSWER, delay=options.model_seconds)

        async def take_turns(numbers: range) -> None:
            for number in numbers:
                await asyncio.gather(*(turn(world, askers[world][number % PEOPLE], number) for world in worlds))

        await take_turns(range(PEOPLE))
        before = [cpu_seconds(world) for world in worlds]
        await take_turns(range(PEOPLE, PEOPLE + options.turns))
        (bot, deno), (baseline, _) = (
            [(now - then) / options.turns * 1000 for now, then in zip(cpu_seconds(world), earlier, strict=True)]
            for world, earlier in zip(worlds, before, strict=True)
        )
    print(
        f"CPU of a plain turn: {bot:.1f} ms in Tendril and {deno:.1f} ms in Deno, against {baseline:.1f} ms in the"
        f" bare bot: {(bot + deno) / baseline:.2f}x (target: at most {TARGET})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--model-seconds", type=float, default=0.1)
    parser.add_argument("--embedding-model", default="Xenova/all-MiniLM-L6-v2", help="or none")
    asyncio.run(main(parser.parse_args()))
