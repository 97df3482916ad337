import asyncio
import os
import shutil
import socket
import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from tendril_bot.registry.search import text
from tests.registry.cast import ANA, BEN, build, dm, draft, exchange_folder, found, operator, public

TOOLS = {
    "get_weather": "Gets the current weather for a city.",
    "convert_currency": "Converts an amount of money between currencies.",
    "resume_document": "Résume un document en français.",
    "check_certificate": "Checks when a website's TLS certificate expires.",
}
HERE = public(BEN)


async def stock(registry):
    tools = {name: await build(registry, public(ANA), name, capability=does) for name, does in TOOLS.items()}
    await registry.search_ready()
    return tools


async def test_any_text_is_a_query(either):
    await stock(either)
    for noise in ('"', "'; DROP TABLE tools; --", "AND OR NOT NEAR(", "text:* ^ -", "🌦️ 天气", "\0", "\ud83d", "\u0301"):
        assert (await found(either, HERE, f"{noise} weather"))[0] == "get_weather"
        await either.search(HERE, noise)
    assert (await found(either, HERE, "FRANCAIS"))[0] == "resume_document"
    assert await found(either, HERE, " ") == []


async def test_each_sentence_gets_its_tool(either):
    await stock(either)
    query = "What is the weather in the city of Oslo? Then see when our certificate expires."
    assert set(await found(either, HERE, query, 2)) == {"get_weather", "check_certificate"}


async def test_a_url_does_not_hide_the_tool_that_reads_urls(either):
    for number in range(6):
        await build(either, HERE, f"weather_{number}", capability=f"Gets the weather in a city{' today' * number}.")
    await build(either, HERE, "fetch_url", capability="Fetches a URL and prints its text.")
    await either.search_ready()
    assert "fetch_url" not in await found(either, HERE, "the weather in my city today")
    query = "the weather in my city today, from https://example.com/oslo"
    assert (await found(either, HERE, query))[4:] == ["fetch_url"]
    assert [tool.name for tool in await either.offered(HERE, query)][5:] == ["fetch_url"]


async def test_a_search_reads_only_its_own_workspace(open_registry, monkeypatch):
    builder = await open_registry()
    await build(builder, HERE, "ours", capability="Gets the weather.")
    await build(builder, public(ANA, workspace="T2"), "theirs", capability="Gets the weather in Zanzibar.")
    stemmed = []
    monkeypatch.setattr(text, "stem", lambda word: stemmed.append(word) or word)
    assert await found(await open_registry(), HERE, "weather") == ["ours"]
    assert set(stemmed) == {"ours", "gets", "weather"} - text.STOP_WORDS


async def test_a_long_query_keeps_its_two_ends(registry):
    await stock(registry)
    filler = "Lorem ipsum dolor. " * 10_000
    assert set(await found(registry, HERE, f"weather {filler} money {filler} certificate")) == {
        "get_weather",
        "check_certificate",
    }


async def test_an_exact_name_comes_first(registry):
    await build(registry, HERE, "do_it", capability="Something.")
    await build(registry, HERE, "csv", capability="Reads a big table of many rows and columns.")
    await build(registry, HERE, "csv_csv", capability="CSV", triggers=["csv"])
    assert await found(registry, HERE, "do_it") == ["do_it"]
    assert await found(registry, HERE, "CSV") == ["csv", "csv_csv"]


async def test_the_number_of_results_is_a_setting(open_registry):
    registry = await open_registry(search_results=2)
    for name in "xyz":
        await build(registry, HERE, name)
    assert [len(await registry.search(HERE, "numbers", limit)) for limit in (None, 3)] == [2, 3]


async def test_embeddings_find_by_meaning_and_leave_out_the_irrelevant(with_model):
    await stock(with_model)
    assert (await found(with_model, HERE, "how many yen is 20 dollars"))[0] == "convert_currency"
    assert await found(with_model, HERE, "who wrote Hamlet") == []


async def test_a_tool_that_keeps_failing_sinks_until_it_works_again(either):
    await build(either, HERE, "sum_numbers", capability="Adds up a list of numbers.")
    tool = await build(either, HERE)
    await either.search_ready()
    firsts = []
    for ok in (False, False, False, False, False, True):
        await either.lifecycle.record_run(HERE, tool, ok, "boom")
        firsts += await found(either, HERE, "add these numbers", 1)
    assert (firsts[0], *firsts[-2:]) == ("add", "sum_numbers", "add")


async def test_learning_outlives_a_new_version_and_keeps_the_newest(open_registry):
    registry = await open_registry(learned_requests=2)
    tool = await build(registry, HERE)
    for request in ("invoices", "receipts", "payslips", "payslips", "yes, do that again"):
        await registry.learn(HERE, tool, request)
    await registry.learn(dm(ANA), tool, "mortgage")
    newer = await build(registry, HERE)
    results = [await registry.search(public(ANA), query) for query in ("invoices", "receipts", "payslip")]
    assert results == [[], [newer], [newer]]


async def test_a_proposal_teaches_nothing_about_the_current_version(registry):
    await build(registry, public(ANA))
    await registry.learn(HERE, await build(registry, HERE), "multiply")
    assert await found(registry, public(ANA), "multiply") == []


async def test_changes_by_another_process_show_at_once(with_model, open_registry, tmp_path):
    await stock(with_model)
    assert await found(with_model, HERE, "gizmo299") == []
    entries = [{"name": f"gizmo{n}", "capability": "Tells jokes.", "tool_path": "a.ts"} for n in range(300)]
    command_line = await open_registry()
    await command_line.exchange.import_folder(operator(), exchange_folder(tmp_path / "in", entries, {"a.ts": "f()"}))
    await command_line.management.remove(operator(), "get_weather")
    answers = await asyncio.gather(*(found(with_model, HERE, "gizmo299 weather") for _ in range(5)))
    assert all("gizmo299" in each and "get_weather" not in each for each in answers)
    await with_model.search_ready()
    assert (await found(with_model, HERE, "something funny"))[0].startswith("gizmo")


async def test_vectors_persist(with_model, open_registry, model_name, db):
    await stock(with_model)
    [changes] = await db.one("SELECT max(id) FROM search_changes")
    restarted = await open_registry(embedding_model=model_name)
    await restarted.search_ready()
    assert (await found(restarted, HERE, "is it raining"))[0] == "get_weather"
    assert [*await db.one("SELECT max(id) FROM search_changes")] == [changes]


@pytest.mark.parametrize(
    ("name", "capability", "expected"),
    [
        ("weather_lookup", "Looks up weather conditions in a given location.", ["get_weather"]),
        ("fx", "Converts an amount of money from one currency to another.", ["convert_currency"]),
        ("get_population", "Gets the current population for a city.", []),
        ("convert_units", "Converts a length between units.", []),
        ("get_weather", "Gets the current weather for a city.", []),
    ],
)
async def test_lookalikes(either, name, capability, expected):
    await stock(either)
    copy = await draft(either, HERE, name, capability=capability)
    assert [tool.name for tool in await either.lookalikes(HERE, copy)] == expected


async def test_without_its_model_search_goes_on_and_the_log_says_so(open_registry, tmp_path):
    registry = await open_registry(embedding_model=str(tmp_path))
    with capture_logs() as logs:
        assert not await registry.search_ready()
    assert logs[-1]["log_level"] == "warning" and "full-text search serves alone" in logs[-1]["event"]
    await stock(registry)
    assert await found(registry, HERE, "weather") == ["get_weather"]


async def test_a_model_that_failed_to_load_is_tried_again(with_model, open_registry, settings, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    registry = await open_registry(embedding_model=str(folder), embedding_retry_seconds=1e-6)
    assert not await registry.search_ready()
    [snapshot] = (settings.data_dir / "cache" / "models").glob("*all-MiniLM-L6-v2/snapshots/*")
    shutil.copytree(snapshot, folder, dirs_exist_ok=True)
    await stock(registry)
    await found(registry, HERE, "weather")
    assert await registry.search_ready()


SEARCH_THEN_EXIT = """
import asyncio, sys
from tendril_bot.registry import Registry
from tendril_bot.settings import Settings
from tendril_bot.store.audit import Audit
from tendril_bot.store.store import open_database
from tests.registry.cast import ANA, build, found, public

async def main():
    settings = Settings(data_dir=sys.argv[1])
    async with open_database(settings.data_dir) as db, Registry(db, settings) as registry:
        await registry.search(public(ANA), "add")
        print("heavy:", {"numpy", "fastembed", "jsonschema"} & set(sys.modules))
        registry.load_search_model()
        await asyncio.to_thread(input)
        await build(registry, public(ANA))
        print(await found(registry, public(ANA), "add"))

asyncio.run(main())
"""


def test_a_stalled_download_holds_up_neither_search_nor_exit(tmp_path, pytestconfig):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(90)
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HUB_ETAG_TIMEOUT": "3600"}
        process = subprocess.Popen(
            [sys.executable, "-c", SEARCH_THEN_EXIT, tmp_path],
            cwd=pytestconfig.rootpath,
            env=os.environ | hub | {"no_proxy": "127.0.0.1", "HF_HUB_OFFLINE": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            with silent_hub.accept()[0]:
                output, _ = process.communicate("\n", timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0
    assert "heavy: set()" in output and "['add']" in output
