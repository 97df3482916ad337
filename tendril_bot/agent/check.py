"""A real tool round trip with the configured model, for `tendril setup` and `tendril doctor`."""

import asyncio
import time

from strands.models import Model
from strands.types.content import ContentBlock, Message, Messages

from tendril_bot.agent import failures, toolbox
from tendril_bot.agent.mind import one_reply
from tendril_bot.agent.providers import open_model
from tendril_bot.agent.providers.errors import BrokenReply, words_of
from tendril_bot.domain import Refusal
from tendril_bot.domain.text import duration, one_line
from tendril_bot.settings import Settings

# A local server may have to load the model first.
TIMEOUT_SECONDS = 120
REQUEST = 'This is a test. Call searchCapabilities with the query "test". Then reply with the one word: ready'
_KEYS = {
    "bedrock": "the AWS credentials (AWS_PROFILE, AWS_ACCESS_KEY_ID or AWS_BEARER_TOKEN_BEDROCK)",
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "ollama": "OLLAMA_API_KEY",
}


async def check_model(settings: Settings) -> str:
    """Has the model call a tool and read its result. Returns what was seen, or raises a Refusal with the remedy."""
    async with open_model(settings) as model:
        started = time.monotonic()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                has_called = await _round_trip(model)
        except Exception as error:
            raise _as_refusal(error, settings) from error
        model_id = model.get_config()["model_id"]
        name = f"{model_id} on {settings.provider}"
        if model_id.startswith("global."):
            name += ", which routes it worldwide,"
        answered = f"{name} answered in {duration(time.monotonic() - started)}"
    if has_called:
        return f"{answered}. It called a tool and took the result."
    return f"{answered}, but called no tool when asked to. If it never does, choose another TENDRIL_MODEL."


async def _round_trip(model: Model) -> bool:
    """Returns whether the model called a tool."""
    messages: Messages = [{"role": "user", "content": [{"text": REQUEST}]}]
    reply = await _reply(model, messages)
    calls = [block["toolUse"] for block in reply["content"] if "toolUse" in block]
    if not calls:
        return False
    results: list[ContentBlock] = [
        {"toolResult": {"toolUseId": call["toolUseId"], "status": "success", "content": [{"text": "It works."}]}}
        for call in calls
    ]
    await _reply(model, [*messages, reply, {"role": "user", "content": results}])
    return True


async def _reply(model: Model, messages: Messages) -> Message:
    _, reply = await one_reply(model, None, messages, list(toolbox.SPECS), paid=[])
    if not reply["content"]:
        raise Refusal("The server's reply held nothing from a model. Check TENDRIL_MODEL_URL and TENDRIL_PROVIDER.")
    return reply


def _as_refusal(error: Exception, settings: Settings) -> Refusal:
    """The operator is the reader here, so the provider's own words are shown."""
    if failures.is_unauthorised(error):
        return Refusal(f"{settings.provider} did not accept {_KEYS[settings.provider]}. Correct or renew it.")
    cause = one_line(words_of(error), 300) or type(error).__name__
    if isinstance(error, BrokenReply):
        return Refusal(f"The model's reply cannot be used. It would be told: {cause} Try another TENDRIL_MODEL.")
    explained = failures.as_refusal(error, settings)
    if not isinstance(explained, Refusal) or failures.is_transient(error):
        return Refusal(
            f"No answer from {settings.model_url or settings.provider} ({cause})."
            " Check the network and TENDRIL_MODEL_URL, or try again soon."
        )
    if cause in str(explained):
        return explained
    return Refusal(f"{explained} It said: {cause}")
