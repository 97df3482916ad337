"""What every turn of a process shares: the model, its price, the system prompt and the tools' specs."""

import asyncio
import hashlib
import itertools
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import cached_property
from typing import Any, Self

from strands import Agent
from strands.agent.invocation_context import ModelUsage
from strands.context_manager import ContextManager, Offload
from strands.event_loop.streaming import stream_messages
from strands.models import Model
from strands.types.content import ContentBlock, Message, Messages
from strands.types.event_loop import Usage as Tokens
from strands.types.tools import ToolSpec
from strands.vended_plugins.cost_estimator import GenAIPricesEstimator, ModelPrice

from tendril_bot.agent import failures, toolbox
from tendril_bot.agent.briefing import system_prompt
from tendril_bot.agent.providers import open_model
from tendril_bot.agent.providers.reply_check import FILTERED
from tendril_bot.domain import Usage
from tendril_bot.settings import Settings


class _Unchanging(dict[str, Any]):
    def __deepcopy__(self, _: object) -> Self:
        return self


class Mind:
    def __init__(self, model: Model, small_model: Model, settings: Settings) -> None:
        self.system_prompt = system_prompt(settings)
        self._settings = settings
        self.model = model
        # For summaries and `model.ask`. It may be the same object.
        self.small_model = small_model
        # Tool results are already bounded, with the rest in the thread's folder, so only summarising is wanted.
        summarise = Offload.summarize("*", {"model": small_model}).when(context_utilization="80%", preserve_recent=4)
        self.context_manager = ContextManager(strategies=[summarise], archive=False)
        self._prices = GenAIPricesEstimator()
        self._priced: set[ModelPrice] = set()
        self._tool_specs: dict[str, _Unchanging] = {}

    @cached_property
    def setting(self) -> str:
        """Stands for all that a request holds besides its messages."""
        parts = [self.model.get_config()["model_id"], self.system_prompt, toolbox.SPECS]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def share_tool_specs(self, agent: Agent) -> None:
        """Spares the agent from checking and copying the three tools' specs, which never vary, at every call."""
        registry = agent.tool_registry
        if not self._tool_specs:
            self._tool_specs = {name: _Unchanging(spec) for name, spec in registry.get_all_tools_config().items()}
        vars(registry)["get_all_tools_config"] = self._tool_specs.copy

    def can_read(self, block: ContentBlock) -> bool:
        """Says whether the model takes this picture or PDF, as far as is known."""
        accepted = self.model.model_info.capabilities.accepted_mime_types
        if accepted is None:
            return True
        if "image" in block:
            return "image/*" in accepted or f"image/{block['image']['format']}" in accepted
        return "application/*" in accepted or "application/pdf" in accepted

    async def complete(self, instructions: str, text: str) -> tuple[str, str, Usage]:
        """Returns the small model's reply, why it cannot be used if so, and its cost. Outages raise a `Refusal`."""
        settings = self._settings.with_small_model()
        paid: list[Tokens] = []
        messages: Messages = [{"role": "user", "content": [{"text": text}]}]
        reply = fault = ""
        for attempt in itertools.count(1):
            try:
                reply, fault = _text_of(*await one_reply(self.small_model, instructions, messages, [], paid))
                break
            except Exception as error:
                if failures.is_worth_retrying(error) and attempt < settings.model_attempts:
                    await asyncio.sleep(failures.pause_before(attempt, error, settings))
                    continue
                if not failures.is_about_the_text(error):
                    raise failures.as_refusal(error, settings) from error
                fault = str(failures.as_refusal(error, settings))
                break
        model_id = self.small_model.get_config()["model_id"]
        calls = [ModelUsage(provider_name=settings.provider, model_id=model_id, usage=tokens) for tokens in paid]
        return reply, fault, Usage(model_calls=len(calls)) + self.usage_of(calls)

    def usage_of(self, calls: list[ModelUsage]) -> Usage:
        """Returns the tokens of these calls, with their list price if every model has one."""
        estimate = self._prices.estimate(calls)
        if new := {model.price for model in estimate.models if model.price} - self._priced:
            # Otherwise each estimate searches the whole price list again.
            self._priced |= new
            self._prices = GenAIPricesEstimator(prices=list(self._priced))
        return Usage(tokens=sum(call.usage["totalTokens"] for call in calls), dollars=estimate.total_usd)


async def one_reply(
    model: Model, system: str | None, messages: Messages, tools: list[ToolSpec], paid: list[Tokens]
) -> tuple[str, Message]:
    """Makes one call with no agent, and returns why the reply ended and the reply. A broken one is `paid` for too."""
    async for event in stream_messages(model, system, messages, tools):
        if metadata := event.get("event", {}).get("metadata"):
            paid.append(metadata["usage"])
    return event["stop"][0], event["stop"][1]


def _text_of(ending: str, reply: Message) -> tuple[str, str]:
    text = "".join(block.get("text", "") for block in reply["content"]).strip()
    if ending in FILTERED:
        return "", failures.SAFETY_STOP
    if ending == "max_tokens":
        return "", "The reply was cut off at the output limit. Ask for less."
    return text, "" if text else "The model sent an empty reply."


@asynccontextmanager
async def open_mind(settings: Settings) -> AsyncIterator[Mind]:
    async with open_model(settings) as model:
        small = settings.with_small_model()
        async with nullcontext(model) if small.model == settings.model else open_model(small) as small_model:
            yield Mind(model, small_model, settings)
