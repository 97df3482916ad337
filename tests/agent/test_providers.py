"""Each provider through its real client, against its stand-in."""

import asyncio
import io
import json
import time
from contextlib import asynccontextmanager

import pytest
from PIL import Image
from structlog.testing import capture_logs

from tendril_bot.agent.check import check_model
from tendril_bot.agent.turn import Turn
from tendril_bot.domain import OPERATOR, Ask, Attachment, Caller, Definition, Message, Refusal, Request, Session, Think
from tendril_bot.domain.text import receipt
from tendril_bot.running.built_ins import BuiltIn, Output
from tendril_bot.runtime import open_runtime
from tendril_bot.sandbox import Folder
from tendril_bot.settings import DEFAULT_MODEL, Settings
from tests.cli.program import ADD
from tests.harness import build
from tests.standins import Anthropic, Bedrock, Ollama, OpenAI, call, empty, fail, hang, say
from tests.standins.models.responses import OpenAIResponses

STANDINS = {
    "bedrock": Bedrock,
    "anthropic": Anthropic,
    "openai": OpenAI,
    "responses": OpenAIResponses,
    "ollama": Ollama,
}
KEYS = {
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "ollama": "OLLAMA_API_KEY",
}
SESSION = Session("local", "terminal", "1")
SEARCH = call("searchCapabilities", {"query": "anything"})


def only(*providers):
    return pytest.mark.parametrize("provider", providers)


def share(settings, name, data):
    return Attachment(Folder(settings.session_dir(SESSION), settings).write(name, data), len(data))


def red_png():
    Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
    return png.getvalue()


@pytest.fixture(params=STANDINS)
def provider(request):
    return request.param


@pytest.fixture
async def model(provider):
    async with STANDINS[provider]() as standin:
        yield standin


@pytest.fixture
def settings(settings, provider, model):
    chosen = {"provider": provider, "model": "some-model", "model_url": model.url}
    if provider == "responses":
        chosen["provider"] = "openai"
    return settings.model_copy(update=chosen | {"model_retry_seconds": 0.001, "model_attempts": 3, "max_spares": 0})


@asynccontextmanager
async def asking(settings):
    async with open_runtime(settings) as (services, mind):

        async def ask(text, attachments=(), stop=None, emit=lambda _: None):
            request = Request(Caller(SESSION, OPERATOR), text, attachments=attachments)
            turn = Turn(mind, services, Message(SESSION, text, OPERATOR.id, Ask(text)), request, emit)
            return await turn.take(stop or asyncio.Event())

        yield ask


async def test_a_tool_round_trip_is_metered_and_remembered(settings, model):
    model.script(build("add", ADD, {"a": 20, "b": 22}).usage(1000, 200), say("It is 42.").usage(30, 4), "Yes.")
    async with asking(settings) as ask:
        done = await ask("add 20 and 22")
        later = await ask("sure?")

    assert (done.outcome, done.text, done.usage.model_calls) == ("answered", "It is 42.", 2)
    assert "1,234 tokens" in receipt(done)
    first, second, third = model.requests
    assert (first.model, first.tool_names) == ("some-model", ["searchCapabilities", "registerCapability", "execute"])
    assert second.last_results[0].endswith("42")
    assert later.text == "Yes." and "It is 42." in third.text
    assert model.violations == []


async def test_an_image_is_shown_now_and_in_the_next_turn(settings, model):
    model.script("Red.", "Still red.")
    async with asking(settings) as ask:
        await ask("what colour?", (share(settings, "red.png", red_png()),))
        await ask("and now?")

    assert [each.media for each in model.requests] == [["image"], ["image"]]
    assert model.violations == []


async def test_passing_faults_are_retried_and_leave_no_half_answer(settings, model):
    half = say("This is never finished.", chunk=4)
    faults = [fail("500"), fail("503"), fail("throttle"), half.dropped(2), half.unfinished(), half.broken("503", 2)]
    async with asking(settings) as ask:
        for fault in faults:
            model.script(fault, say("Whole.").usage(10, 1))
            done = await ask("hello")
            assert (done.outcome, done.text) == ("answered", "Whole."), fault
        model.script(*[fail("503")] * 3)
        given_up = await ask("hello")

    assert given_up.outcome == "failed" and "3 tries failed" in given_up.text
    assert len(model.requests) == 2 * len(faults) + 3
    assert "This is" not in model.requests[-1].text
    assert model.violations == []


async def test_lasting_faults_are_explained_and_not_retried(settings, model):
    expected = {"credentials": "did not accept", "unknown_model": "does not serve the model", "denied": "no access"}
    expected["quota"] = "credit or quota"
    async with asking(settings) as ask:
        for kind, words in expected.items():
            model.script(fail(kind))
            done = await ask("hello")
            assert done.outcome == "failed" and words in done.text

    assert len(model.requests) == len(expected)


async def test_stop_closes_the_stream(settings, model):
    model.script(hang())
    async with asking(settings) as ask:
        turn = asyncio.create_task(ask("hello", stop=(stop := asyncio.Event())))
        await model.until(lambda: model.open_streams)
        stop.set()
        assert (await turn).outcome == "stopped"
        await model.until(lambda: not model.open_streams)


async def test_the_key_comes_from_its_usual_variable(settings, model, monkeypatch):
    model.api_key, model.respond = "right", "ready"
    monkeypatch.setenv(KEYS[settings.provider], "wrong")
    with pytest.raises(Refusal, match=KEYS[settings.provider]):
        await check_model(settings)

    monkeypatch.setenv(KEYS[settings.provider], "right")
    assert f"some-model on {settings.provider} answered" in await check_model(settings)


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        ({"provider": "anthropic"}, "ANTHROPIC_API_KEY is not set"),
        ({"provider": "openai", "model": "some-model"}, "OPENAI_API_KEY is not set"),
        ({"provider": "ollama"}, "Set TENDRIL_MODEL"),
    ],
)
async def test_an_incomplete_choice_is_refused_at_the_start(tmp_path, chosen, words):
    with pytest.raises(Refusal, match=words):
        async with open_runtime(Settings(data_dir=tmp_path, embedding_model="none", **chosen)):
            pass


BROKEN_STOPS = {
    "bedrock": ["model_context_window_exceeded", "malformed_tool_use", "malformed_model_output", "a_new_reason"],
    "anthropic": ["model_context_window_exceeded"],
    "openai": ["error", "model_length", "insufficient_system_resource", "MALFORMED_FUNCTION_CALL"],
    "responses": ["a_new_reason"],
    "ollama": ["unload"],
}


async def test_a_broken_reply_is_asked_for_again_and_is_paid_for(settings, provider, model):
    replies = [say("The total is 1").stopped(reason) for reason in BROKEN_STOPS[provider]]
    replies += [empty().after_reasoning("The total is 1"), say("<think>The total is 1</think>", chunk=3)]
    async with asking(settings) as ask:
        for reply in reversed(replies):
            unsent = [reply.usage(100, 5)]
            model.respond = lambda _, unsent=unsent: unsent.pop() if unsent else say("It is 1,250,000.").usage(10, 1)
            done = await ask("total?")
            assert (done.outcome, done.text) == ("answered", "It is 1,250,000."), reply
            assert "The total is 1" not in model.requests[-1].text
            assert done.usage.tokens >= 105 or provider == "ollama"

    assert model.violations == []


@only("bedrock")
async def test_broken_replies_end_in_a_failure_and_the_thread_goes_on(settings, model):
    model.script(*[say("The total is 1").stopped("malformed_model_output")] * 3, "Fine.")
    async with asking(settings) as ask:
        done = await ask("total?")
        assert (done.outcome, done.can_retry, done.usage.model_calls) == ("failed", True, 3)
        assert "total is" not in done.text
        assert (await ask("and now?")).text == "Fine."


@only("bedrock", "openai")
async def test_a_call_with_broken_arguments_is_not_run(settings, model):
    finished = {"bedrock": "tool_use", "openai": "tool_calls"}[settings.provider]
    model.script(SEARCH.cut().stopped(finished), "Fine.")
    async with asking(settings) as ask:
        assert (await ask("hello")).text == "Fine."
    assert not any(turn.call_ids for turn in model.requests[-1].turns)


@only("bedrock", "ollama")
async def test_reasoning_and_calls_written_as_text_are_never_shown(settings, model):
    written = json.dumps({"name": "execute", "arguments": {"name": "add"}})
    model.script(say(written, chunk=5), say("<thinking>Hm, 2 + 2.</thinking>\n\nIt is 4.", chunk=3))
    events = []
    async with asking(settings) as ask:
        done = await ask("add", emit=events.append)

    assert done.text == "".join(event.text for event in events if isinstance(event, Think)) == "It is 4."
    assert "as text" in model.requests[1].last_user_text


@only("openai")
async def test_reasoning_whose_opening_tag_was_in_the_template_is_not_the_answer(settings, model):
    model.respond = say("Hm, 2 + 2.\n</think>\n\nIt is 4.", chunk=3)
    async with asking(settings) as ask:
        assert [(await ask("add")).text for _ in range(2)] == ["It is 4.", "It is 4."]
    assert len(model.requests) == 3


@only("bedrock", "anthropic", "openai", "responses")
async def test_a_lower_output_limit_is_learned_once(settings, model):
    model.max_output = 4096
    model.respond = "Fine."
    async with asking(settings) as ask:
        assert [(await ask("hello")).text for _ in range(2)] == ["Fine.", "Fine."]
    assert [request.max_tokens for request in model.requests] == [16_000, 4096, 4096]


@only("bedrock")
async def test_an_error_that_quotes_a_person_teaches_nothing_and_is_logged_without_their_words(settings, model):
    words = "my kumquat max_tokens is 600, and the maximum context length is 700 tokens"
    model.script(fail("validation", f"Cannot parse this block: {words}"), "Fine.", "Fine.")
    async with asking(settings) as ask:
        with capture_logs() as logs:
            await ask(words)
        await ask("hello")

    assert model.requests[-1].max_tokens == 16_000
    assert "Cannot parse this block" in str(logs) and "kumquat" not in str(logs)


@only("anthropic", "openai", "ollama")
async def test_a_smaller_window_is_learned_and_the_thread_is_summarised(settings, model):
    model.window = 9000
    model.respond = lambda request: "The gist." if "handoff summary" in request.last_user_text else "Fine."
    async with asking(settings) as ask:
        for number in range(12):
            assert (await ask(f"question {number} " + "blah " * 700)).text == "Fine."
        too_long = await ask("blah " * 9000)
        assert too_long.outcome == "failed" and "more than the model can read" in too_long.text
        before = model.refusals
        assert (await ask("and now?")).text == "Fine."

    assert model.refusals == before
    assert "The gist." in model.requests[-1].text
    refused = [request for request in model.requests if request.size // 4 > model.window]
    assert sum("blah " * 9000 not in request.text for request in refused) <= 2
    assert model.violations == []


async def test_a_model_that_cannot_see_goes_on_without_the_picture_and_says_so(settings, model):
    model.sees = False
    model.respond = "Fine."
    async with asking(settings) as ask:
        done = await ask("what colour?", (share(settings, "red.png", red_png()),))
        refusals = model.refusals
        later = await ask("and now?")

    assert (done.text, later.text, later.notices) == ("Fine.", "Fine.", ())
    [notice] = done.notices
    assert "not shown red.png" in notice
    assert model.refusals == refusals <= 2
    assert model.violations == []


@only("bedrock")
async def test_a_message_that_always_crashes_the_server_does_not_break_its_thread(settings, model):
    model.respond = lambda request: fail("500") if "poison" in request.text or request.media else "Fine."
    async with asking(settings) as ask:
        assert (await ask("kumquat", (share(settings, "red.png", red_png()),))).text == "Fine."
        assert (await ask("poison")).outcome == "failed"
        assert (await ask("and now?")).text == "Fine."
    assert "kumquat" in model.requests[-1].text


@only("bedrock")
async def test_a_message_that_the_safety_filter_stops_is_left_out_of_the_history(settings, model):
    model.respond = lambda request: say("Wel").stopped("content_filtered") if "poison" in request.text else "Fine."
    model.script(build("add", ADD, {"a": 1, "b": 2}))
    async with asking(settings) as ask:
        assert "safety filter" in (await ask("poison")).text
        assert (await ask("and now?")).text == "Fine."
    assert "add v1" in model.requests[-1].last_user_text


async def test_retry_after_is_obeyed_or_passed_on(settings, model):
    times = []
    replies = [fail("throttle", retry_after="0.4"), say("Fine."), fail("throttle", retry_after="3600")]
    model.respond = lambda _: times.append(time.monotonic()) or replies.pop(0)
    async with asking(settings) as ask:
        with capture_logs() as logs:
            assert (await ask("hello")).text == "Fine."
        assert "60 minutes" in (await ask("hello")).text

    assert times[1] - times[0] >= 0.4
    assert any(words in str(logs).lower() for words in ("too many requests", "rate limit"))


@only("anthropic", "ollama")
@pytest.mark.parametrize("ending", ["/v1", "/v1/"])
async def test_a_url_may_end_in_v1(settings, model, ending):
    model.script(SEARCH, "ready")
    assert "answered" in await check_model(settings.model_copy(update={"model_url": model.url + ending}))


@only("openai")
@pytest.mark.parametrize(("served", "given"), [("/v1", ""), ("", "/v1/"), ("/v1", "/v1/chat/completions")])
async def test_a_compatible_server_is_found_with_or_without_v1(settings, served, given):
    async with OpenAI(prefixes=[served]) as server:
        server.script(SEARCH, "ready")
        assert "answered" in await check_model(settings.model_copy(update={"model_url": server.url + given}))


@only("anthropic", "openai", "ollama")
async def test_a_wrong_path_is_not_blamed_on_the_model(settings, model):
    with pytest.raises(Refusal, match="TENDRIL_MODEL_URL"):
        await check_model(settings.model_copy(update={"model_url": f"{model.url}/elsewhere"}))


async def test_doctor_makes_a_whole_round_trip(settings, model):
    model.script(SEARCH, fail("validation", "A signature is missing."), SEARCH, "ready", "ready")
    with pytest.raises(Refusal, match="A signature is missing"):
        await check_model(settings)
    assert "called a tool" in await check_model(settings)
    assert model.requests[-1].last_results
    assert "called no tool" in await check_model(settings)
    assert model.violations == []


@only("openai")
async def test_what_a_server_attaches_to_a_reply_goes_back_with_it_and_nowhere_else(settings, model):
    model.signs_calls = model.wants_reasoning = True
    both = (SEARCH + call("execute", {"name": "none"}, chunk=4)).after_reasoning("Let me look. " * 40)
    model.script(both, "Fine.", "Still fine.")
    for text in ("Fine.", "Still fine."):
        async with asking(settings) as ask:
            assert (await ask("hello")).text == text

    [sent] = [message for message in model.requests[-1].body["messages"] if "tool_calls" in message]
    assert sent["reasoning_content"] == "Let me look. " * 40
    assert model.violations == []

    async with Bedrock() as other:
        other.script("Fine.")
        async with asking(settings.model_copy(update={"provider": "bedrock", "model_url": other.url})) as ask:
            assert (await ask("hello")).text == "Fine."
    assert "signed" not in str(other.requests[0].body)


@only("openai")
async def test_fields_that_a_server_refuses_are_left_out(settings, model):
    model.unknown_fields = ("max_completion_tokens", "stream_options", "reasoning_content")
    model.script(SEARCH.after_reasoning("Hm."), "Fine.")
    async with asking(settings) as ask:
        done = await ask("hello")

    assert done.text == "Fine."
    assert done.usage.tokens > 1000  # The server counted none, but budgets still need a figure.
    assert model.requests[-1].body["max_tokens"] == 16_000
    assert model.requests[-1].last_results


@only("openai")
async def test_each_call_keeps_its_own_result_however_it_is_numbered(settings, model):
    model.restarts_ids = model.has_one_index = True
    first, second, third = (call("execute", {"name": name}, chunk=4) for name in ("one", "two", "three"))
    model.script(first + second, third, "Fine.", "Still fine.")
    async with asking(settings) as ask:
        await ask("hello")
        await ask("and now?")

    results = [result for turn in model.requests[-1].turns for result in turn.results]
    assert all(name in result for name, result in zip(("one", "two", "three"), results, strict=True))
    assert model.violations == []


@only("responses")
async def test_a_model_known_to_need_the_responses_api_starts_there(settings, model):
    model.script(SEARCH, "ready")
    await check_model(settings.model_copy(update={"model": "gpt-6.2-sol", "model_url": f"{model.url}/v1"}))
    assert (model.refusals, model.violations) == (0, [])


@only("openai")
async def test_a_gateway_without_the_responses_api_is_used_as_before(settings, model):
    model.script(SEARCH, "ready")
    assert "called a tool" in await check_model(settings.model_copy(update={"model": "gpt-6.2-sol"}))


@only("ollama")
async def test_ollama_is_sent_whole_schemas(settings, model):
    model.script("ready")
    await check_model(settings)
    [schema] = [tool["function"]["parameters"] for tool in model.requests[0].body["tools"][1:2]]
    assert "capability" in schema["properties"]["definition"]["properties"]


@only("bedrock")
async def test_aws_region_wins_over_a_profile(settings, model, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[default]\nregion = us-east-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    model.script("ready")
    await check_model(settings)
    assert "/eu-west-3/" in model.requests[0].headers["Authorization"]


@only("bedrock")
async def test_a_thread_in_a_language_of_many_tokens_is_cut_until_it_fits(settings, model):
    model.respond = lambda request: fail("overflow") if request.text.count("語") > 3000 else "Fine."
    async with asking(settings) as ask:
        await ask("語" * 2000)
        done = await ask("語" * 2000 + "?")
        assert (await ask("and now?")).text == "Fine."

    assert done.text == "Fine." and "too long" in done.notices[0]
    assert "語" * 2000 + "?" in model.requests[-1].text


async def test_a_run_can_show_its_picture_and_be_the_answer(settings, model):
    async def draw(args, context):
        return Output("Drawn.", (share(settings, "chart.png", red_png()).path,))

    model.script(call("execute", {"name": "draw", "final": True}), "It is red.")
    async with open_runtime(settings) as (services, mind):
        services.runner.built_ins.add(BuiltIn(Definition("draw", "Draws."), draw))
        message = Message(SESSION, "1", OPERATOR.id, work=Ask("draw"))
        turn = Turn(mind, services, message, Request(Caller(SESSION, OPERATOR), "draw"), lambda _: None)
        assert (await turn.take(asyncio.Event())).text == "Drawn."
    assert len(model.requests) == 1

    async with asking(settings) as ask:
        assert (await ask("what colour?")).text == "It is red."
    assert model.requests[1].media == ["image"]
    assert model.violations == []


@only("bedrock")
@pytest.mark.parametrize(
    ("region", "profile", "dollars"),
    [
        ("eu-west-1", "eu", 0.33),
        ("us-east-2", "us", 0.33),
        ("us-gov-west-1", "us-gov", 0.33),
        ("ap-northeast-1", "jp", 0.33),
        ("ap-southeast-2", "au", 0.33),
        ("sa-east-1", "global", 0.3),
    ],
)
async def test_the_default_model_stays_in_its_region_and_has_a_price(
    settings, model, monkeypatch, region, profile, dollars
):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", region)
    model.respond = say("Fine.").usage(100_000, 10_000)
    async with asking(settings.model_copy(update={"model": DEFAULT_MODEL, "context_tokens": 500_000})) as ask:
        assert [(await ask("hello")).usage.dollars for _ in range(2)] == pytest.approx([dollars] * 2)
    assert model.requests[0].model == f"{profile}.anthropic.claude-sonnet-5-5"
