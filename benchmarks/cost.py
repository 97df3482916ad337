"""Counts a turn's model calls, request bytes and cached cost: `python -m benchmarks.cost DATA_FOLDER`.

`tendril serve` runs between the Slack and Bedrock stand-ins. The folder is the one that benchmarks.search takes.
"""

import argparse
import asyncio
import html
import json
import random
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import psutil

from benchmarks.search import read_lines, show, write_exchange_folder
from tendril_bot.domain import OPERATOR, Caller, Json, Refusal, Session
from tendril_bot.logs import configure_logs
from tendril_bot.registry import Registry
from tendril_bot.services import open_services
from tendril_bot.settings import Settings
from tests.harness import World, build_fetch, eventually, execute, open_world, repeat_result
from tests.model_cache import share_model_cache
from tests.standins.models.replies import Reply, call
from tests.standins.models.request import Request

DATA_SETS = {"ToolE with triggers": "toole/tools_with_triggers.jsonl", "Seal-Tools": "seal_tools/tools.jsonl"}
BYTES_ALLOWED = 25_000
THREAD_TURNS = 10
BUILDS = 20
CACHED_SHARE_ALLOWED = 0.20
# Anthropic's cache: prices relative to plain input, how many blocks it looks back, and its 1,024-token minimum.
CACHE_READ = 0.1
CACHE_WRITE = 1.25
CACHE_LOOKBACK = 20
CACHE_MIN_BYTES = 4096
MODEL_LOADED = "The search model is loaded"

Script = Callable[[Request], Reply | str]


@dataclass(frozen=True)
class Cost:
    calls: int
    size: int
    thread: str
    bodies: tuple[Json, ...] = ()


def blocks_and_cache_points(body: Json) -> tuple[list[str], list[int]]:
    """Returns a Converse request's blocks in the order that they are cached, and how many precede each cache point."""
    parts = [("tool", tool) for tool in body["toolConfig"]["tools"]]
    parts += [("system", block) for block in body["system"]]
    parts += [(message["role"], block) for message in body["messages"] for block in message["content"]]
    blocks = []
    points = []
    for role, block in parts:
        if "cachePoint" in block:
            points.append(len(blocks))
        else:
            blocks.append(json.dumps([role, block]))
    return blocks, points


def cached_share(costs: Sequence[Cost]) -> float:
    """Returns what these turns' input costs with the cache, as a share of what it costs without.

    The cache starts empty and nothing in it expires. Bytes stand for tokens.
    """
    cache: set[tuple[str, ...]] = set()
    paid = 0.0
    uncached = 0
    for body in (body for cost in costs for body in cost.bodies):
        blocks, points = blocks_and_cache_points(body)
        size_of_first = [0, *accumulate(map(len, blocks))]
        points = [point for point in points if size_of_first[point] >= CACHE_MIN_BYTES]
        ends = [end for point in points for end in range(max(0, point - CACHE_LOOKBACK + 1), point + 1)]
        read = max((size_of_first[end] for end in ends if tuple(blocks[:end]) in cache), default=0)
        cached = size_of_first[max(points, default=0)]
        paid += read * CACHE_READ + (cached - read) * CACHE_WRITE + size_of_first[-1] - cached
        uncached += size_of_first[-1]
        cache.update(tuple(blocks[:point]) for point in points)
    return paid / uncached


def reuser(wanted: Sequence[Json]) -> Script:
    """A model that runs tools only once this turn has shown them: else it searches, and at last asks by name."""
    unseen = {tool["name"]: tool["capability"] for tool in wanted}
    has_searched = False
    has_run = False

    def reply(request: Request) -> Reply | str:
        nonlocal has_searched, has_run
        if has_run:
            return repeat_result(request)
        shown = "\n".join(request.last_results) or request.last_user_text
        for name in [each for each in unseen if f'{{"name": "{each}",' in shown]:
            del unseen[name]
        if unseen:
            searches = [{"name": name} if has_searched else {"query": what} for name, what in unseen.items()]
            has_searched = True
            return sum((call("searchCapabilities", each) for each in searches), Reply())
        has_run = True
        return sum((execute(tool["name"]) for tool in wanted), Reply())

    return reply


def builder(url: str) -> Script:
    return lambda request: repeat_result(request) if request.last_results else build_fetch(url)


async def cost_of(world: World, text: str, script: Script, expected: str, thread: str | None = None) -> Cost:
    """One turn. It counts only if the tools' real output, `expected`, reached Slack."""
    world.model.requests.clear()
    world.model.respond = script
    answer = await world.ask(world.slack.alice, world.slack.general, html.escape(text, quote=False), thread=thread)
    if world.model.violations or not answer.markdown.endswith(expected):
        raise Refusal(f"The turn for {text!r} went wrong: {world.model.violations or answer.markdown}")
    requests = world.model.requests
    return Cost(
        calls=len(requests),
        size=sum(request.size for request in requests),
        thread=answer.thread_ts,
        bodies=tuple(request.body for request in requests),
    )


async def reuse(world: World, tools: dict[str, Json], query: Json, thread: str | None = None) -> Cost:
    names = list(dict.fromkeys(query["tools"]))
    script = reuser([tools[name] for name in names])
    return await cost_of(world, query["query"], script, "Result: " + "\n".join(names), thread)


def summarise(label: str, costs: Sequence[Cost]) -> None:
    if not costs:
        return
    calls = [cost.calls for cost in costs]
    sizes = [cost.size for cost in costs]
    show(
        f"{label} ({len(costs)} turns)",
        f"{statistics.median(calls):g} / {max(calls)} calls, {statistics.median(sizes):,.0f} / {max(sizes):,} bytes",
    )


async def measure_reuse(world: World, tools: dict[str, Json], queries: list[Json]) -> None:
    bot = psutil.Process(world.process.pid)
    cpu_before = sum(bot.cpu_times()[:2])
    costs = [await reuse(world, tools, query) for query in queries]
    cpu = sum(bot.cpu_times()[:2]) - cpu_before
    direct = [(query, cost) for query, cost in zip(queries, costs, strict=True) if cost.calls == 2]
    summarise("reuse", costs)
    summarise("  shown by the first search", [cost for _, cost in direct])
    summarise("  searched again", [cost for cost in costs if cost.calls > 2])
    show(f"  over {BYTES_ALLOWED:,} bytes", f"{sum(cost.size > BYTES_ALLOWED for cost in costs)} of {len(costs)}")
    show("  the bot's CPU, with search and Slack", f"{cpu / len(costs) * 1000:.0f} ms a turn")
    if len(direct) < THREAD_TURNS:
        return
    (_, first), *later = direct[:THREAD_TURNS]
    thread = [first, *[await reuse(world, tools, query, first.thread) for query, _ in later]]
    last = thread[-1]
    alone = later[-1][1].size
    show(f"reuse, turn {THREAD_TURNS} of a thread", f"{last.calls} calls, {last.size:,} bytes ({alone:,} alone)")
    share = cached_share(thread)
    show("  the thread's input with the cache", f"{share:.2f} of uncached (allowed: {CACHED_SHARE_ALLOWED})")
    show("  the same, as uncached bytes", f"{share * sum(cost.size for cost in thread):,.0f}")


async def measure_building(world: World, registry: Registry, operator: Caller, queries: list[Json]) -> None:
    costs = []
    for query in queries:
        costs.append(await cost_of(world, query["query"], builder(f"{world.site.url}/a"), "page /a"))
        # Otherwise the next turn would be a repair.
        await registry.management.remove(operator, "fetch_url")
    summarise("build", costs)


async def measure(tools: list[Json], queries: list[Json], model: str, scratch: Path) -> None:
    write_exchange_folder(scratch / "tools", tools)
    async with open_world(scratch, rate_scale=None) as world:
        # With learning on, each turn would make the later ones easier.
        world.options |= {"embedding_model": model, "learned_requests": 0, "daily_tokens_per_person": 0}
        share_model_cache(world.settings.data_dir)
        operator = Caller(Session(world.slack.workspace.id, "cost", "1"), OPERATOR, sees_all=True)
        async with open_services(world.settings) as services:
            if problems := (await services.registry.exchange.import_folder(operator, scratch / "tools")).problems:
                raise Refusal("\n".join(problems))
            if not await services.registry.search_ready() and model != "none":
                raise Refusal(f"Cannot load {model}. Check the network, or pass --model none.")
            await world.spawn()
            await eventually(lambda: model == "none" or MODEL_LOADED in world.log.read_text(), timeout=120)
            await measure_reuse(world, {tool["name"]: tool for tool in tools}, queries)
            await measure_building(world, services.registry, operator, queries[:BUILDS])


async def run(data: Path, model: str, sample: int) -> None:
    for title, file in DATA_SETS.items():
        tools = read_lines(data / file)
        queries = read_lines((data / file).with_name("dev.jsonl"))
        print(f"{title}, {len(tools):,} tools, model {model}: median / maximum")
        with tempfile.TemporaryDirectory() as scratch:
            await measure(tools, random.Random(0).sample(queries, min(sample, len(queries))), model, Path(scratch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds toole/ and seal_tools/")
    parser.add_argument("--model", default=Settings().embedding_model, help="'none' for full-text search alone")
    parser.add_argument("--queries", type=int, default=100, help="how many dev queries to draw from each set")
    arguments = parser.parse_args()
    if arguments.queries < 1:
        parser.error("--queries must be at least 1")
    configure_logs("warning")
    try:
        asyncio.run(run(arguments.data, arguments.model, arguments.queries))
    except (Refusal, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
