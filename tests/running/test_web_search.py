"""`web.search`, against a stand-in for each service."""

import json

import pytest

from tendril_bot.cli import doctor
from tendril_bot.running.web_search import MAX_QUERY_CHARS, RESULTS
from tests.harness import execute, open_world, repeat_result
from tests.standins.web_search import KEY, WebSearch

SEARCH = execute("web.search", {"query": "taux & décision\n2026"})
REMEDIES = {
    "aws": "bedrock-agentcore:InvokeWebSearch",
    "brave": "TENDRIL_WEB_SEARCH_KEY",
    "tavily": "TENDRIL_WEB_SEARCH_KEY",
    "searxng": "search.formats",
}


@pytest.fixture
async def search():
    async with WebSearch() as standin:
        yield standin


@pytest.fixture
async def world(tmp_path, search):
    async with open_world(tmp_path) as world:
        world.options["web_search_url"] = search.url
        yield world
    assert world.model.violations == []


async def asked(world, *replies):
    return await world.ask(world.slack.alice, world.slack.dm(world.slack.alice), "What was decided?", *replies)


async def doctors_word(world):
    return await doctor._finding("Web search", doctor._web_search, world.settings)


@pytest.mark.parametrize("service", REMEDIES)
async def test_a_service_gives_pages_or_says_what_cures_its_refusal(world, search, service):
    await world.start(**{} if service == "aws" else {"web_search": service, "web_search_key": KEY})
    answer = await asked(world, SEARCH, "They held it, says [the bank](https://bank.example/news).")
    [page] = json.loads(world.model.requests[-1].last_results[0])
    assert (page["title"], page["url"], page["text"]) == search.pages[0]
    assert search.queries == ["taux & décision 2026"]
    assert answer.markdown.count("https://bank.example") == 1

    search.is_busy = True
    assert "Try again soon" in (await asked(world, SEARCH, repeat_result)).markdown
    search.is_allowed = False
    refused = await asked(world, SEARCH, "I could not search.")
    assert REMEDIES[service] in refused.shown and KEY not in refused.shown
    finding = await doctors_word(world)
    assert finding.status == "warning" and REMEDIES[service] in finding.detail


async def test_an_answer_that_links_no_source_gets_the_best_ones(world, search):
    search.pages = [("Bad", "javascript:alert(1)", ""), ("<b>A</b> &amp; B", "https://a.example/x> <!channel>", "")]
    search.pages += [("More", f"https://more.example/{number}", "x" * 50_000) for number in range(20)]
    await world.start()
    answer = await asked(world, SEARCH, "They held it.")
    pages = json.loads(world.model.requests[-1].last_results[0])
    assert (len(pages), pages[0]["title"]) == (RESULTS, "A & B")
    assert "https://a.example/x%3E%20%3C!channel%3E" in answer.markdown and "more.example/3" in answer.markdown
    assert "javascript" not in answer.markdown and "more.example/4" not in answer.markdown

    too_long = await asked(world, execute("web.search", {"query": "x" * (MAX_QUERY_CHARS + 1)}), repeat_result)
    assert "too long" in too_long.markdown and len(search.queries) == 1


async def test_where_it_is_off_the_answer_and_doctor_say_how_to_turn_it_on(world, search):
    await world.start(web_search="none")
    assert "TENDRIL_WEB_SEARCH to brave" in (await asked(world, SEARCH, "I could not search.")).shown
    world.options |= {"web_search": None, "provider": "anthropic"}
    assert "TENDRIL_WEB_SEARCH to brave" in (await doctors_word(world)).detail
    assert search.queries == []
