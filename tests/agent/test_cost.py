"""What a turn costs in model calls and request bytes, and what search learns from real turns."""

import asyncio
import json
import re
from itertools import pairwise

import pytest

from benchmarks.cost import (
    BYTES_ALLOWED,
    CACHED_SHARE_ALLOWED,
    Cost,
    blocks_and_cache_points,
    builder,
    cached_share,
    cost_of,
    reuse,
)
from benchmarks.search import write_exchange_folder
from tendril_bot.domain import OPERATOR, Caller, Session
from tendril_bot.services import open_services
from tendril_bot.settings import Settings
from tendril_bot.store.store import open_store
from tests.harness import execute, repeat_result
from tests.model_cache import share_model_cache
from tests.standins import call


def schema(fields, description="The value to use."):
    properties = {f"field_{n}": {"type": "string", "description": description} for n in range(fields)}
    return {"type": "object", "properties": properties}


def wordy(text):
    """The longest texts that a definition may have."""
    longest = f"Reports on a depot. {text * 1000}"[:1000]
    return {"capability": longest, "triggers": [longest] * 3, "suppression": [longest] * 3}


def depots(number, **fields):
    """All alike, so that every place in a match list is filled by a tool of this shape."""
    common = {"capability": "Reports on a depot.", "parameters": schema(2)} | fields
    return [{"name": f"depot_{n}"} | common for n in range(number)]


async def start_with(world, tools, **options):
    write_exchange_folder(world.folder / "tools", tools)
    operator = Caller(Session(world.slack.workspace.id, "test", "1"), OPERATOR, sees_all=True)
    async with open_services(world.settings) as services:
        assert (await services.registry.exchange.import_folder(operator, world.folder / "tools")).added == len(tools)
    await world.start(**options)
    return {tool["name"]: tool for tool in tools}


def depot_query(number):
    return {"query": f"report on depot_{number}", "tools": [f"depot_{number}"]}


def matches(request):
    return re.findall(r'^\{"name": "(\w+)"', request.last_user_text, re.MULTILINE)


SHAPES = {
    "many": depots(1000),
    "schemas that just fit": depots(20, parameters=schema(14)),
    "huge schemas": depots(20, parameters=schema(200)),
    "long descriptions": depots(20, **wordy("Stock and staff. "), parameters=schema(6)),
}
NON_ASCII_SHAPES = {
    "french": depots(20, **wordy("Détaille les entrées d'un dépôt. "), parameters=schema(6)),
    "russian": depots(20, **wordy("Отчёт о складе. ")),
    "japanese": depots(20, **wordy("倉庫の在庫を報告します。")),
    "emoji": depots(20, **wordy("📦🚚")),
    "russian schemas": depots(20, parameters=schema(5, "Отчёт о складе. " * 5)),
}


@pytest.mark.parametrize(
    "stored",
    [pytest.param(tools, id=shape) for shape, tools in SHAPES.items()]
    + [pytest.param(tools, id=shape) for shape, tools in NON_ASCII_SHAPES.items()],
)
async def test_reuse_is_two_calls_within_the_byte_limit(world, model, stored):
    tools = await start_with(world, stored)
    cost = await reuse(world, tools, depot_query(7))
    assert len(matches(model.requests[0])) == world.settings.search_results
    assert cost.calls == 2
    assert cost.size <= BYTES_ALLOWED


async def test_a_build_is_two_calls_within_the_byte_limit(world, site):
    await start_with(world, depots(200))
    cost = await cost_of(world, "fetch the depot's page", builder(f"{site.url}/a"), "page /a")
    assert cost.calls == 2
    assert cost.size <= BYTES_ALLOWED


async def test_a_thread_only_grows_so_that_the_cache_hits(world, model):
    tools = await start_with(world, depots(20))
    first = await reuse(world, tools, depot_query(0))
    thread = [first, *[await reuse(world, tools, depot_query(n), first.thread) for n in range(1, 10)]]

    requests = [blocks_and_cache_points(body)[0] for cost in thread for body in cost.bodies]
    assert len(requests) == 20
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(requests))
    assert cached_share(thread) <= CACHED_SHARE_ALLOWED
    described = re.findall(r'^\{"name": "(\w+)", "capability"', model.requests[-1].text, re.MULTILINE)
    assert len(described) == len(set(described)) >= 10


def test_the_cache_rule_charges_for_a_changed_prefix():
    def turn(*texts):
        content = [*({"text": text * 50_000} for text in texts), {"cachePoint": {}}]
        body = {"toolConfig": {"tools": []}, "system": [], "messages": [{"role": "user", "content": content}]}
        return Cost(calls=1, size=0, thread="", bodies=(body,))

    assert cached_share([turn("a"), turn("a", "b")]) == pytest.approx((1.25 + 0.1 + 1.25) / 3)
    assert cached_share([turn("a"), turn("c", "b")]) == pytest.approx(1.25)


async def test_the_benchmark_pays_for_a_search_when_the_first_one_misses(world):
    tools = await start_with(world, [*depots(20), {"name": "tides", "capability": "Gives the hour of high water."}])
    assert (await reuse(world, tools, {"query": "can we sail from the depot?", "tools": ["tides"]})).calls == 3


async def test_a_schema_too_large_for_a_match_can_be_read_by_name(world, slack, model):
    await start_with(world, depots(1, parameters=schema(200)))
    await world.ask(slack.alice, slack.general, "depot", call("searchCapabilities", {"name": "depot_0"}), "Read.")
    assert matches(model.requests[0]) == ["depot_0"]
    assert "field_199" not in model.requests[0].text
    assert json.dumps(schema(200)) in model.requests[1].last_results[0]


async def test_a_listing_is_capped_and_says_how_many_more(world, slack, model):
    await start_with(world, depots(30), list_limit=8)
    await world.ask(slack.alice, slack.general, "what can you do?", call("searchCapabilities"), "A lot.")
    [listing] = model.requests[-1].last_results
    assert len(re.findall(r"^depot_\d+:", listing, re.MULTILINE)) == 8
    assert int(re.search(r"and (\d+) more. Search with a query.$", listing)[1]) >= 22


async def found_for(world, user, channel):
    await world.ask(user, channel, "any news of the zeppelin?", "No.")
    return matches(world.model.requests[-1])


async def test_a_request_that_one_tool_served_helps_a_later_search(world, slack):
    await start_with(world, depots(20))
    assert await found_for(world, slack.bob, slack.random) == []
    await world.ask(slack.alice, slack.general, "where is the zeppelin moored?", execute("depot_7"), repeat_result)
    assert await found_for(world, slack.bob, slack.random) == ["depot_7"]


@pytest.mark.parametrize(
    "runs", [execute("depot_7") + execute("depot_8"), execute("depot_7", {"field_0": 1})], ids=["two tools", "refused"]
)
async def test_other_requests_teach_nothing(world, slack, runs):
    await start_with(world, depots(20))
    await world.ask(slack.alice, slack.general, "where is the zeppelin moored?", runs, repeat_result)
    assert await found_for(world, slack.bob, slack.random) == []


async def test_a_request_in_a_dm_shapes_only_that_dm(world, slack):
    await start_with(world, depots(20))
    private = slack.dm(slack.alice)
    await world.ask(slack.alice, private, "where is the zeppelin moored?", execute("depot_7"), repeat_result)
    assert await found_for(world, slack.alice, private) == ["depot_7"]
    for user, channel in ((slack.bob, slack.dm(slack.bob)), (slack.bob, slack.general), (slack.alice, slack.general)):
        assert await found_for(world, user, channel) == []
        assert "moored" not in world.model.requests[-1].text


FIRST_TURN_BYTES = 19_000
EVERYDAY = {
    "Where did we decide on the launch date?": {"slack.search"},
    "What did the central bank decide today?": {"web.search"},
    "Qu'a décidé la banque centrale aujourd'hui ?": {"web.search"},
    "Sort these 300 tickets into themes, and chart them.": {"model.ask", "draw_chart"},
    "Ask the team for their stand-up, and post a summary at ten.": {"slack.ask"},
    "Every weekday at 9, ask Bob what he is working on": {"schedule", "slack.ask"},
    "In this channel, always answer in French.": {"memory.save"},
    "Forget that we deploy on Tuesdays": {"memory.forget"},
    "Chart this as a pie": {"draw_chart"},
}


async def test_an_everyday_request_comes_with_the_built_ins_that_it_needs(world, slack, model):
    name = Settings().embedding_model
    share_model_cache(world.settings.data_dir)
    await world.start(embedding_model=name)
    await world.ask(slack.alice, slack.general, "hello", "Hello.")
    async with open_store(world.settings) as store, asyncio.timeout(120):
        while await store.phrases.without_vectors(name, 0, 1):
            await asyncio.sleep(0.1)

    for request, needed in EVERYDAY.items():
        await world.ask(slack.alice, slack.general, request, "Fine.")
        lines = [json.loads(line) for line in model.requests[-1].text.splitlines() if line.startswith('{"name"')]
        assert needed <= {line["name"] for line in lines if isinstance(line["parameters"], dict)}, request


async def test_both_requests_of_a_usual_first_turn_are_under_19_kb_together(world):
    tools = await start_with(world, depots(20))
    assert (await reuse(world, tools, depot_query(7))).size < FIRST_TURN_BYTES


async def test_a_first_request_with_every_section_full_is_under_19_kb(world, slack, model):
    await start_with(world, SHAPES["schemas that just fit"])
    caller = Caller(Session(slack.workspace.id, slack.general, "1"), OPERATOR)
    async with open_services(world.settings) as services:
        for number in range(40):
            await services.memory.save(caller, f"Depot {number} is closed on Sundays.")
            await services.vault.set(caller, f"KEY_{number}", "dummy-value", [f"{number}.example.com"], shared=True)
        for letter in "abc":
            await services.memory.save(caller, letter * 500, always=True)
    await world.ask(slack.alice, slack.general, "report on depot 7", "Fine.")
    [request] = model.requests
    assert all(f"<{section}>" in request.text for section in ("registry", "secrets", "memories", "instructions"))
    assert request.size < FIRST_TURN_BYTES
