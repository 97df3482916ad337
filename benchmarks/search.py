"""Measures search quality, learning, import time and search time: `python -m benchmarks.search DATA_FOLDER`.

The folder holds JSON Lines, where a tool is a definition and a query is {"query": "…", "tools": ["name"]}:

    toole/tools_with_triggers.jsonl    toole/dev.jsonl    toole/history.jsonl
    seal_tools/tools.jsonl             seal_tools/dev.jsonl
"""

import argparse
import asyncio
import json
import logging
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import cycle
from pathlib import Path

import structlog

from tendril_bot.domain import OPERATOR, Caller, Json, Refusal, Session
from tendril_bot.registry import Registry, parse_definition
from tendril_bot.registry.search.text import parts
from tendril_bot.settings import Settings
from tendril_bot.store.store import open_database
from tests.model_cache import share_model_cache

CALLER = Caller(Session("benchmark", "search", "1"), OPERATOR, sees_all=True)
LEARNED = 1_000
AT_ONCE = 100
URL_REQUESTS = 200
URL_READER = {"name": "fetch_url", "capability": "Fetches a URL and prints its text."}
# Each is filled with one of a set's queries, whose subject draws the search to other tools.
URL_WORDINGS = (
    "{query} See https://example.com/notes/2026",
    "https://blog.example.org/p/1187 {query}",
    "Does https://example.net/faq answer this? {query}",
    "{query} (from www.example.com/latest)",
)


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def write_exchange_folder(folder: Path, tools: list[Json]) -> None:
    folder.mkdir()
    (folder / "index.json").write_text(json.dumps({"version": "1.0.0", "capabilities": tools}))
    for tool in tools:
        (folder / f"{tool['name']}.ts").write_text(f"console.log({json.dumps(tool['name'])});\n")


def show(label: str, figure: str) -> None:
    print(f"  {label:<44}{figure}", flush=True)


@asynccontextmanager
async def imported(tools: list[Json], model: str) -> AsyncIterator[Registry]:
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(data_dir=Path(scratch, "data"), embedding_model=model)
        share_model_cache(settings.data_dir)
        write_exchange_folder(Path(scratch, "tools"), tools)
        async with open_database(settings.data_dir) as db, Registry(db, settings) as registry:
            if not await registry.search_ready() and model != "none":
                raise Refusal(f"Cannot load {model}. Check the network, or pass --model none.")
            await measure_import(registry, Path(scratch, "tools"))
            yield registry


async def measure_import(registry: Registry, folder: Path) -> None:
    start = time.perf_counter()
    report = await registry.exchange.import_folder(CALLER, folder)
    stored = time.perf_counter() - start
    if report.problems:
        raise Refusal("\n".join(report.problems))
    await registry.search_ready()
    show("import: stored / also embedded", f"{stored:.1f} s / {time.perf_counter() - start:.1f} s")


async def measure_quality(registry: Registry, queries: list[Json], label: str) -> list[float]:
    """Prints Recall@5, and gives each query's time in milliseconds."""
    recalls, times = [], []
    for query in queries:
        start = time.perf_counter()
        found = await registry.search(CALLER, query["query"], 5)
        times.append(1000 * (time.perf_counter() - start))
        recalls.append(len({tool.name for tool in found}.intersection(query["tools"])) / len(query["tools"]))
    error = 1.96 * statistics.stdev(recalls) / len(recalls) ** 0.5
    half = len(recalls) // 2
    halves = f"{statistics.mean(recalls[:half]):.3f} and {statistics.mean(recalls[half:]):.3f}"
    show(label, f"{statistics.mean(recalls):.3f} ± {error:.3f} ({len(recalls):,} queries; by half {halves})")
    return times


async def measure_search(registry: Registry, queries: list[Json]) -> None:
    times = await measure_quality(registry, queries, "Recall@5")
    short = [ms for ms, query in zip(times, queries, strict=True) if len(parts(query["query"])) == 1]
    for label, sample in (("one sentence", short), ("every query", times)):
        if len(sample) > 1:
            slow = statistics.quantiles(sample, n=20)[-1]
            show(f"search, {label}: median / p95", f"{statistics.median(sample):.1f} ms / {slow:.1f} ms")
    start, cpu = time.perf_counter(), time.process_time()
    await asyncio.gather(*(registry.search(CALLER, query["query"]) for query in queries[:AT_ONCE]))
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu
    show(f"{AT_ONCE} searches at once: wall / CPU", f"{wall:.2f} s / {cpu:.2f} s")


async def measure_urls(registry: Registry, queries: list[Json]) -> None:
    """Prints how often a request with a URL is shown the workspace's own tool that reads URLs."""
    draft = await registry.lifecycle.register(CALLER, parse_definition(URL_READER), "console.log(1);", "")
    await registry.lifecycle.record_run(CALLER, draft, True, "")
    await registry.search_ready()
    shown = 0
    for query, wording in zip(queries[:URL_REQUESTS], cycle(URL_WORDINGS)):
        found = await registry.search(CALLER, wording.format(query=query["query"]), 5)
        shown += any(tool.name == draft.name for tool in found)
    show("requests with a URL that find its reader", f"{shown} of {len(queries[:URL_REQUESTS])}")
    await registry.management.remove(CALLER, draft.name)


async def measure_learning(registry: Registry, history: list[Json], queries: list[Json]) -> None:
    for request in history:
        await registry.learn(CALLER, await registry.get(CALLER, request["tools"][0]), request["query"])
    await registry.search_ready()
    await measure_quality(registry, queries, f"Recall@5 after learning {len(history):,} requests")


async def run(data: Path, model: str) -> None:
    for title, file in (("ToolE with triggers", "toole/tools_with_triggers"), ("Seal-Tools", "seal_tools/tools")):
        path = data / f"{file}.jsonl"
        tools, queries = read_lines(path), read_lines(path.with_name("dev.jsonl"))
        print(f"{title}, {len(tools):,} tools, model {model}")
        async with imported(tools, model) as registry:
            await measure_search(registry, queries)
            await measure_urls(registry, queries)
            if (history := path.with_name("history.jsonl")).exists():
                await measure_learning(registry, read_lines(history)[:LEARNED], queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds toole/ and seal_tools/")
    parser.add_argument("--model", default=Settings().embedding_model, help="'none' for full-text search alone")
    arguments = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    try:
        asyncio.run(run(arguments.data, arguments.model))
    except (Refusal, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
