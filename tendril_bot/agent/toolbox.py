"""The three tools, for one turn. They need no model, so any client can call them."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tendril_bot.agent import specs
from tendril_bot.agent.execute import Executing
from tendril_bot.agent.register import Building
from tendril_bot.agent.scope import Progress, Report, Scope, reported
from tendril_bot.agent.search import Searching
from tendril_bot.domain import Caller, Json, Message
from tendril_bot.services import Services

if TYPE_CHECKING:
    from strands.tools.tools import PythonAgentTool

__all__ = ["Report", "Toolbox"]


class Toolbox:
    def __init__(self, services: Services, caller: Caller, cause: Message, progress: Progress) -> None:
        self.scope = Scope(services, caller, cause, progress)
        searching = Searching(self.scope)
        executing = Executing(self.scope)
        building = Building(self.scope, executing)
        self._handlers: dict[str, Callable[[Json], Awaitable[Report]]] = {
            specs.SEARCH["name"]: searching.handle,
            specs.REGISTER["name"]: building.handle,
            specs.EXECUTE["name"]: executing.handle,
        }
        self.matches = searching.matches
        self.run = executing.run
        self.report = executing.report
        self.news = executing.news
        self.conclude = executing.conclude
        self.keep_output = executing.outputs.keep
        self.as_answer = executing.outputs.as_answer

    def expect(self, name: str) -> None:
        """Has Deno started while the model writes out a call that may run code."""
        if name != specs.SEARCH["name"]:
            self.scope.services.sandbox.prepare(self.scope.folder.path, self.scope.expects_packages)

    async def call(self, name: str, given: object) -> Report:
        """Carries out one call to one of the three tools. Whatever goes wrong is in the report."""
        if name not in self._handlers:
            return Report(f"The tools are {', '.join(self._handlers)}.", ok=False)
        return await reported(self._handlers[name](given if isinstance(given, dict) else {}))

    def for_model(self) -> list["PythonAgentTool"]:
        # Strands is slow to import, and a client with no model does without it.
        from tendril_bot.agent.model_loop import ModelTools

        return ModelTools(self.scope, self.call).all()
