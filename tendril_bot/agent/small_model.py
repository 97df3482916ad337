"""One call to the model for a built-in. It has no tools and none of the thread, and the asker pays for it."""

import asyncio
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from tendril_bot.domain import Refusal
from tendril_bot.running.context import RunContext
from tendril_bot.services import Services

if TYPE_CHECKING:
    from tendril_bot.agent.mind import Mind


class NoReply(Refusal):
    pass


class SmallModel:
    def __init__(self, services: Services, mind: "Mind | None", closing: AsyncExitStack) -> None:
        """A command that has no `mind` opens one at its first call."""
        self._services = services
        self._mind = mind
        self._closing = closing
        self._opening = asyncio.Lock()
        self.at_once = services.settings.small_model_calls
        self._places = asyncio.Semaphore(self.at_once)

    async def reply(self, context: RunContext, instructions: str, text: str) -> str:
        """Raises `NoReply` if this text gets no whole reply, and any other `Refusal` if no text would."""
        mind = await self._opened()
        budgets = self._services.budgets
        async with self._places:
            await budgets.check(context.caller)
            reply, fault, usage = await mind.complete(instructions, text)
            context.footnote(usage)
            await asyncio.shield(budgets.spend(context.caller, usage))
        if fault:
            raise NoReply(fault)
        return reply

    async def _opened(self) -> "Mind":
        # Strands is slow to import, and most commands call no model.
        from tendril_bot.agent.mind import open_mind

        async with self._opening:
            if self._mind is None:
                self._mind = await self._closing.enter_async_context(open_mind(self._services.settings))
        return self._mind
