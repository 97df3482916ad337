"""Strands' BedrockModel, in the region's own profile, and with a stream that really ends when its turn does."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import boto3
from botocore.config import Config
from strands.models import BedrockModel, CacheConfig
from strands.models.bedrock import DEFAULT_BEDROCK_REGION
from strands.types.content import ContentBlock, Message, Messages
from strands.types.streaming import StreamEvent

from tendril_bot.agent.providers.adaptive import REFUSED, AdaptiveModel
from tendril_bot.agent.providers.errors import status_of
from tendril_bot.settings import Settings

# Each inference profile keeps requests within a geography. These are the beginnings of its regions' names.
_PROFILES = {
    "us-gov": ("us-gov-",),
    "us": ("us-", "ca-"),
    "eu": ("eu-",),
    "jp": ("ap-northeast-1", "ap-northeast-3"),
    "au": ("ap-southeast-2", "ap-southeast-4", "ap-southeast-6"),
}


def _model_id(model: str, region: str) -> str:
    """Gives Anthropic's own name for a model the profile of the region. Any other id is Bedrock's already."""
    if not model.startswith("claude-"):
        return model
    profile = next((profile for profile, regions in _PROFILES.items() if region.startswith(regions)), "global")
    return f"{profile}.anthropic.{model}"


def _with_citations(message: Message) -> Message:
    """Without them, Bedrock gives Claude only a PDF's text, and no scan, chart or layout."""
    content: list[ContentBlock] = [
        {"document": {**block["document"], "citations": {"enabled": True}}} if "document" in block else block
        for block in message["content"]
    ]
    return {**message, "content": content}


class _Line:
    """One call's hold on a pooled connection. boto3 blocks a thread on it until the socket is shut."""

    def __init__(self) -> None:
        self.cancelled = False
        self.connection: Any = None

    def hang_up(self) -> None:
        self.cancelled = True
        with suppress(OSError, AttributeError):
            if self.connection.line is self:
                socket.socket.shutdown(self.connection.sock, socket.SHUT_RDWR)


_line: ContextVar[_Line] = ContextVar("line")


def _reporting_pool(pool: Any) -> type:
    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        def getresponse(self, *args: Any, **kwargs: Any) -> Any:
            self.line = _line.get(None)
            if self.line is not None:
                self.line.connection = self
                if self.line.cancelled:
                    self.line.hang_up()
            return super().getresponse(*args, **kwargs)

    return type(pool.__name__, (pool,), {"ConnectionCls": Connection})


class StoppableBedrockModel(AdaptiveModel, BedrockModel):
    def __init__(self, settings: Settings) -> None:
        # Retries are ours, so that the thread can show each wait.
        config = Config(
            max_pool_connections=settings.max_turns,
            retries={"total_max_attempts": 1},
            connect_timeout=10,
            # Bedrock checks the request itself.
            parameter_validation=False,
        )
        # boto3 itself does not read AWS_REGION, so a profile's region would win over it.
        region = os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None
        self.session = boto3.Session(region_name=region)
        super().__init__(
            boto_session=self.session,
            boto_client_config=config,
            endpoint_url=settings.model_url,
            api_key=os.environ.get("AWS_BEARER_TOKEN_BEDROCK") or None,
            model_id=_model_id(settings.model, self.session.region_name or DEFAULT_BEDROCK_REGION),
            max_tokens=settings.model_max_tokens,
            cache_config=CacheConfig(),
        )
        self.start_with(settings)
        self._cites = self.model_info.capabilities.reasoning_provider == "anthropic"
        # botocore has no public way to reach a request's socket before its reply begins.
        pools = self.client._endpoint.http_session._pool_classes_by_scheme
        pools.update({scheme: _reporting_pool(pool) for scheme, pool in pools.items()})

    @cached_property
    def _limits_cache_points(self) -> bool:
        """Strands would look the model up twice for each call."""
        return super()._limits_cache_points

    def adjust(self, error: Exception, reason: str) -> bool:
        if self._cites and status_of(error) in REFUSED and "citation" in reason.lower():
            self._cites = False
            return True
        return super().adjust(error, reason)

    async def send(self, messages: Messages, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamEvent, None]:
        if self._cites:
            messages = list(map(_with_citations, messages))
        line = _Line()
        _line.set(line)
        self.config["max_tokens"] = self.max_tokens
        # Strands would poll a signal for as long as the call lasts. Hanging up needs none.
        kwargs["cancel_signal"] = None
        try:
            async for event in BedrockModel.stream(self, messages, *args, **kwargs):
                yield event
        except (GeneratorExit, asyncio.CancelledError):
            line.hang_up()
            raise
