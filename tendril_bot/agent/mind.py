"""What every turn of a process shares: the model, its price, the system prompt and the tools' specs."""

import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import cached_property
from typing import Any, Self

from strands import Agent
from strands.agent import InvocationContext
from strands.models import Model
from strands.types.content import ContentBlock
from strands.vended_plugins.cost_estimator import GenAIPricesEstimator, ModelPrice

from tendril_bot.agent import specs
from tendril_bot.agent.briefing import system_prompt
from tendril_bot.agent.providers import open_model
from tendril_bot.domain import Usage
from tendril_bot.settings import Settings


class _Unchanging(dict[str, Any]):
    def __deepcopy__(self, _: object) -> Self:
        return self


class Mind:
    def __init__(self, model: Model, small_model: Model) -> None:
        self.model = model
        # For summaries and `model.ask`. It may be the same object.
        self.small_model = small_model
        self._prices = GenAIPricesEstimator()
        self._priced: set[ModelPrice] = set()
        self._tool_specs: dict[str, _Unchanging] = {}

    @cached_property
    def system_prompt(self) -> str:
        return system_prompt()

    @cached_property
    def setting(self) -> str:
        """Stands for all that a request holds besides its messages."""
        parts = [self.model.get_config()["model_id"], self.system_prompt, specs.ALL]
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

    def usage_of(self, context: InvocationContext) -> Usage:
        """Returns an invocation's tokens so far, with their list price if every model has one."""
        estimate = self._prices.estimate(context)
        if new := {model.price for model in estimate.models if model.price} - self._priced:
            # Otherwise each estimate searches the whole price list again.
            self._priced |= new
            self._prices = GenAIPricesEstimator(prices=list(self._priced))
        return Usage(tokens=context.usage["totalTokens"], dollars=estimate.total_usd)


@asynccontextmanager
async def open_mind(settings: Settings) -> AsyncIterator[Mind]:
    async with open_model(settings) as model:
        small = settings.with_small_model()
        async with nullcontext(model) if small.model == settings.model else open_model(small) as small_model:
            yield Mind(model, small_model)
