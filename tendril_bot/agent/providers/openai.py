"""OpenAI, and the servers that imitate it: which address and API to use, and which fields to leave out."""

import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

from openai import AsyncOpenAI
from strands.models import ModelCapabilities, ModelInfo
from strands.models._model_info import lookup_chat_completions_tools
from strands.models.openai import OpenAIModel
from strands.models.openai_responses import OpenAIResponsesModel
from strands.types.exceptions import ModelNetworkException
from strands.types.streaming import StreamEvent

from tendril_bot.agent.providers import openai_chat
from tendril_bot.agent.providers.adaptive import REFUSED, AdaptiveModel
from tendril_bot.agent.providers.errors import is_wrong_path, status_of
from tendril_bot.agent.providers.reply_check import ENDED_EARLY
from tendril_bot.settings import Settings

ATTACHED_BY = "openai_responses"

_NEEDS_RESPONSES = re.compile(r"v1/responses|responses api", re.IGNORECASE)
_UNKNOWN_FIELD = re.compile(r"extra_forbidden|not permitted|unsupported|unrecognized|unknown|not allowed", re.I)


class ResponsesCall(OpenAIResponsesModel):
    """Stands between Strands and the client, since Strands takes nearly any ending for a good one."""

    def __init__(self, client: AsyncOpenAI, model_id: str, max_tokens: int) -> None:
        relay = SimpleNamespace(base_url=client.base_url, responses=SimpleNamespace(create=self._create))
        super().__init__(client=cast(Any, relay), model_id=model_id, params={"max_output_tokens": max_tokens})
        self._client = client
        self._has_ended = False
        self._odd_ending = ""

    async def events(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamEvent, None]:
        async with aclosing(self.stream(*args, **kwargs)) as events:
            async for event in events:
                if "messageStop" in event and not self._has_ended:
                    raise ModelNetworkException(ENDED_EARLY)
                if "messageStop" in event and self._odd_ending:
                    event = cast(StreamEvent, {"messageStop": {"stopReason": self._odd_ending}})
                yield event

    async def _create(self, **request: Any) -> AsyncGenerator[Any, None]:
        return self._watched(await self._client.responses.create(**request))

    async def _watched(self, stream: Any) -> AsyncGenerator[Any, None]:
        async with stream:
            async for event in stream:
                if event.type == "response.refusal.delta":
                    self._odd_ending = "refusal"
                elif event.type == "response.completed":
                    self._has_ended = True
                elif event.type == "response.incomplete":
                    self._has_ended = True
                    reason = getattr(event.response.incomplete_details, "reason", None) or "incomplete"
                    if reason not in ("max_output_tokens", "content_filter"):
                        self._odd_ending = reason
                yield event


@dataclass(frozen=True)
class _Route:
    client: AsyncOpenAI
    uses_responses: bool


class AdaptiveOpenAIModel(AdaptiveModel, OpenAIModel):
    def __init__(self, settings: Settings, model_id: str, client: AsyncOpenAI) -> None:
        super().__init__(client=client, model_id=model_id)
        self.start_with(settings)
        self._model_id = model_id
        self._clients = [client]
        if settings.model_url:
            self._clients.append(client.with_options(base_url=_with_or_without_v1(str(client.base_url))))
        # The fields sent so far that a request can do without.
        self._optional_fields: set[str] = set()
        self._refused_fields: set[str] = set()
        self._plan_routes(prefers_responses=lookup_chat_completions_tools(model_id) is not None)

    def send(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamEvent, None]:
        route = self._routes[0]
        if route.uses_responses:
            return ResponsesCall(route.client, self._model_id, self.max_tokens).events(*args, **kwargs)
        call = openai_chat.ChatCall(route.client, self._model_id, self.max_tokens, self._accepts)
        return call.events(*args, **kwargs)

    def adjust(self, error: Exception, reason: str) -> bool:
        status = status_of(error)
        if status in (*REFUSED, 404) and _NEEDS_RESPONSES.search(reason) and not self._routes[0].uses_responses:
            self._plan_routes(prefers_responses=True)
            return True
        if is_wrong_path(error) and len(self._routes) > 1:
            self._routes.rotate(-1)
            self._announce_route()
            return True
        if status in REFUSED and _UNKNOWN_FIELD.search(reason):
            named = self._optional_fields.intersection(re.findall(r"\w+", reason)) - self._refused_fields
            if named:
                self._refused_fields |= named
                return True
        return super().adjust(error, reason)

    def _accepts(self, field: str) -> bool:
        self._optional_fields.add(field)
        return field not in self._refused_fields

    def _plan_routes(self, prefers_responses: bool) -> None:
        """The first route is the one in use. A gateway may lack the Responses API, so the older one stays behind it."""
        self._routes = deque(_Route(client, uses_responses=False) for client in self._clients)
        if prefers_responses:
            self._routes.extendleft(_Route(client, uses_responses=True) for client in reversed(self._clients))
        self._announce_route()

    def _announce_route(self) -> None:
        """Tells Strands whose stored reasoning may be sent."""
        whose = ATTACHED_BY if self._routes[0].uses_responses else openai_chat.ATTACHED_BY
        self.configure(model_info=ModelInfo(capabilities=ModelCapabilities(reasoning_provider=whose)))


@asynccontextmanager
async def open_openai(settings: Settings, model_id: str, key: str) -> AsyncIterator[AdaptiveModel]:
    # The client adds the path itself.
    url = settings.model_url and re.sub(r"/(chat/completions|responses)/?$", "", settings.model_url)
    async with AsyncOpenAI(api_key=key, base_url=url, max_retries=0) as client:
        yield AdaptiveOpenAIModel(settings, model_id, client)


def _with_or_without_v1(url: str) -> str:
    url = url.rstrip("/")
    if url.endswith("/v1"):
        return url.removesuffix("/v1")
    return f"{url}/v1"
