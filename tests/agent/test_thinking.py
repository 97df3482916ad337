"""Claude's thinking is sent back only with the conversation that it was signed for, and PDFs are sent whole."""

import json

import pytest

from tendril_bot.agent import media
from tendril_bot.settings import DEFAULT_MODEL
from tests.agent.test_providers import SEARCH, SESSION, STANDINS, asking, only, red_png, share
from tests.standins import fail, say

PDF = b"%PDF-1.7 a scan"


@pytest.fixture(params=["bedrock", "anthropic"])
def provider(request):
    return request.param


@pytest.fixture
async def model(provider):
    async with STANDINS[provider]() as standin:
        standin.respond = lambda request: "The gist." if "handoff summary" in request.last_user_text else "Fine."
        yield standin
    assert standin.violations == []


@pytest.fixture
def settings(settings, provider, model):
    return settings.model_copy(update={"provider": provider, "model": DEFAULT_MODEL, "model_url": model.url})


def thoughts(request):
    return json.dumps(request.body["messages"]).count('"signature"')


async def test_thinking_is_sent_back_while_the_thread_only_grows(settings, model):
    for _ in range(2):
        model.script(SEARCH.after_reasoning("Hm."))
        async with asking(settings) as ask:
            await ask("look", (share(settings, "red.png", red_png()), share(settings, "scan.pdf", PDF)))
    assert [thoughts(request) for request in model.requests] == [0, 1, 2, 3]


@pytest.mark.parametrize("small_model", [None, "claude-haiku-5-5"])
async def test_a_summary_keeps_the_pictures_and_comes_from_the_small_model(settings, model, small_model):
    async with asking(settings.model_copy(update={"context_tokens": 8000, "small_model": small_model})) as ask:
        for number in range(8):
            model.script(lambda request: "The gist." if "handoff summary" in request.last_user_text else SEARCH)
            done = await ask(f"question {number} " + "blah " * 700, (share(settings, "red.png", red_png()),))
            assert (done.text, done.notices) == ("Fine.", ())
            assert done.usage.dollars and "image" in model.requests[-1].media

    summaries = [request for request in model.requests if "handoff summary" in request.last_user_text]
    assert summaries and all(request.model.endswith(small_model or DEFAULT_MODEL) for request in summaries)
    assert "The gist." in model.requests[-1].text


@pytest.mark.parametrize("edit", ["too many pictures", "a changed file", "a new prompt"])
async def test_no_edit_of_the_history_costs_a_refused_request_or_a_file(settings, model, monkeypatch, edit):
    first = share(settings, "first.png", red_png())
    async with asking(settings) as ask:
        await ask("look", (first,))
        await ask("and?")
    monkeypatch.setattr(media, "_recent", media._RecentFiles())
    number = media.MAX_PICTURES if edit == "too many pictures" else 1
    if edit == "a changed file":
        (settings.session_dir(SESSION) / first.path).write_bytes(b"gone")
    if edit == "a new prompt":
        settings = settings.model_copy(update={"tool_timeout": 60})
    async with asking(settings) as ask:
        done = await ask("these too", tuple(share(settings, "red.png", red_png()) for _ in range(number)))
        await ask("and?")

    assert done.notices == () and len(model.requests[2].media) >= number
    assert [thoughts(request) for request in model.requests] == [0, 1, 0, 1]


async def test_a_signature_that_is_refused_for_another_reason_costs_no_file(settings, model):
    model.script("Red.", fail("validation", "Invalid `signature` in `thinking` block"))
    async with asking(settings) as ask:
        await ask("look", (share(settings, "red.png", red_png()),))
        assert (await ask("and?")).text == "Fine."
    assert (model.requests[-1].media, thoughts(model.requests[-1])) == (["image"], 0)


def cites(request):
    return '"citations": {"enabled": true}' in json.dumps(request.body)


@only("bedrock")
async def test_a_pdf_is_sent_with_citations_and_a_cited_answer_stays_whole(settings, model):
    answer = "Due:\n\n\n\n[42] by May"
    model.script(say(answer, chunk=4).citing())
    async with asking(settings) as ask:
        assert (await ask("total?", (share(settings, "scan.pdf", PDF),))).text == answer
        await ask("sure?")
    assert all(map(cites, model.requests))
    assert model.requests[1].turns[1].texts == [answer] and thoughts(model.requests[1]) == 1


@only("bedrock")
@pytest.mark.parametrize("name", ["us.amazon.nova-pro-v1:0", DEFAULT_MODEL])
async def test_a_model_that_takes_no_citations_still_gets_the_pdf(settings, model, name):
    model.respond = lambda request: fail("validation", "Citations are not supported.") if cites(request) else "Fine."
    async with asking(settings.model_copy(update={"model": name})) as ask:
        done = await ask("total?", (share(settings, "scan.pdf", PDF),))
    assert (done.text, done.notices, model.requests[-1].media) == ("Fine.", (), ["document"])
    assert len(model.requests) == 1 + (name == DEFAULT_MODEL)
