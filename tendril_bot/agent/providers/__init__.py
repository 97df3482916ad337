"""The configured model, through Strands' own class for its provider. Each provider's quirks are in its own file."""

import os
from contextlib import AbstractAsyncContextManager, nullcontext

from strands.models import Model

from tendril_bot.domain import Refusal
from tendril_bot.settings import DEFAULT_MODEL, Settings

NO_AWS_CREDENTIALS = (
    "No AWS credentials were found. The operator can set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE,"
    " or choose another provider with `tendril setup`."
)


def open_model(settings: Settings) -> AbstractAsyncContextManager[Model]:
    """Opens the one model, and so the one connection pool, that serves every turn."""
    # Each provider's library is slow to import, so only the one in use is.
    if settings.provider == "bedrock":
        return nullcontext(_bedrock(settings))
    if settings.provider == "anthropic":
        from tendril_bot.agent.providers.anthropic import open_anthropic

        return open_anthropic(settings, settings.model, _api_key("ANTHROPIC_API_KEY", settings))
    if settings.provider == "openai":
        from tendril_bot.agent.providers.openai import open_openai

        return open_openai(settings, _named_model(settings), _api_key("OPENAI_API_KEY", settings))
    from tendril_bot.agent.providers.ollama import open_ollama

    return open_ollama(settings, _named_model(settings))


def _bedrock(settings: Settings) -> Model:
    from botocore.exceptions import BotoCoreError

    from tendril_bot.agent.providers.bedrock import StoppableBedrockModel

    try:
        model = StoppableBedrockModel(settings)
        if not os.environ.get("AWS_BEARER_TOKEN_BEDROCK") and model.session.get_credentials() is None:
            raise Refusal(NO_AWS_CREDENTIALS)
    except (BotoCoreError, ValueError) as error:
        raise Refusal(f"The AWS configuration cannot be used: {error}. Correct it, or run `tendril setup`.") from error
    return model


def _named_model(settings: Settings) -> str:
    if settings.model == DEFAULT_MODEL and not settings.model_url:
        raise Refusal(f"The default model is Claude. Set TENDRIL_MODEL to one that {settings.provider} serves.")
    return settings.model


def _api_key(variable: str, settings: Settings) -> str:
    """A server of one's own often needs no key, though the SDKs insist on one."""
    key = os.environ.get(variable, "").strip()
    if not key and not settings.model_url:
        raise Refusal(f"{variable} is not set. Put it in the environment or in .env, or run `tendril setup`.")
    return key or "unused"
