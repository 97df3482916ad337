"""The scripted models, checked through Strands' real provider classes."""

import asyncio

import aiohttp
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from strands import Agent, tool
from strands.models import BedrockModel
from strands.models.anthropic import AnthropicModel
from strands.models.ollama import OllamaModel
from strands.models.openai import OpenAIModel
from strands.types.exceptions import ContextWindowOverflowException, MaxTokensReachedException

from . import Anthropic, Bedrock, Ollama, OpenAI, call, fail, hang, say


@tool
async def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


def client(server, **options):
    arguments = {"base_url": server.url, "api_key": "dummy", "max_retries": 0}
    if isinstance(server, Anthropic):
        return AnthropicModel(client_args=arguments, model_id="m", max_tokens=100)
    if isinstance(server, OpenAI):
        return OpenAIModel(client_args=arguments, model_id="m")
    if isinstance(server, Ollama):
        return OllamaModel(server.url, model_id="m")
    return BedrockModel(endpoint_url=server.url, boto_client_config=Config(retries={"max_attempts": 0}), **options)


def agent(server, **options):
    return Agent(client(server, **options), tools=[add], system_prompt="Be brief.", callback_handler=None)


async def drain(server, messages):
    return [event async for event in client(server).stream(messages, [add.tool_spec])]


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


@pytest.fixture(params=[Bedrock, Anthropic, OpenAI, Ollama])
async def model(request):
    async with request.param() as server:
        yield server


async def test_tool_round_trip(model):
    model.script(call("add", {"a": 1, "b": 2}, "Adding.", chunk=3) + call("add", {"a": 3, "b": 4}))
    model.respond = lambda request: say(" and ".join(request.last_results)).usage(output=777)
    result = await agent(model).invoke_async("Sums?")
    assert str(result).strip() == "3 and 7"
    assert result.metrics.accumulated_usage["outputTokens"] > 777
    last = model.requests[-1]
    assert (last.system, last.tool_names, last.last_user_text) == ("Be brief.", ["add"], "Sums?")
    assert not model.violations


async def test_cut_and_overflow(model):
    model.script(call("add", {"a": 1, "b": 2}).cut(), fail("overflow"))
    with pytest.raises(MaxTokensReachedException):
        await agent(model).invoke_async("Go")
    with pytest.raises(ContextWindowOverflowException):
        await drain(model, [user({"text": "Go"})])


@pytest.mark.parametrize("reply", [say("abcd", chunk=1).broken(), say("abcd", chunk=1).dropped(), fail(503), None])
async def test_faults_reach_the_client(model, reply):
    model.script(reply)
    with pytest.raises(Exception):  # noqa: B017 - each client has its own types
        await drain(model, [user({"text": "Go"})])
    assert len(model.requests) == 1
    assert bool(model.violations) == (reply is None)


@pytest.mark.parametrize("provider", [Bedrock, Anthropic, OpenAI])
async def test_unanswered_call_is_refused(provider):
    use = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "t1", "name": "add", "input": {}}}]}
    async with provider() as model:
        with pytest.raises(Exception, match="expected tool results"):
            await drain(model, [user({"text": "Go"}), use, user({"text": "Well?"})])


async def test_bedrock_checks_documents_and_answers_unstreamed():
    document = {"document": {"name": "a.txt", "format": "txt", "source": {"bytes": b"x"}}}
    async with Bedrock() as model:
        with pytest.raises(ClientError, match="document name"):
            await drain(model, [user({"text": "Read"}, document)])
        model.script("Whole.")
        assert str(await agent(model, streaming=False).invoke_async("Go")).strip() == "Whole."


async def test_hanging_up_closes_the_stream():
    async with Ollama() as model, aiohttp.ClientSession() as http:
        model.script(hang())
        task = asyncio.ensure_future(http.post(f"{model.url}/api/chat", json={"model": "m", "messages": []}))
        await model.until(lambda: model.open_streams == 1)
        task.cancel()
        await model.until(lambda: model.open_streams == 0, timeout=1)
