"""The three tools, for one turn. They need no model, so any client can call them."""

from collections.abc import Awaitable, Callable

from tendril_bot.agent import specs
from tendril_bot.agent.execute import Executing
from tendril_bot.agent.register import Building
from tendril_bot.agent.scope import Progress, Report, Scope, reported
from tendril_bot.agent.search import Searching
from tendril_bot.domain import Caller, Json, Message
from tendril_bot.domain.text import compact
from tendril_bot.services import Services

NOT_TO_BE_STORED = "A search hit may be quoted only in your answer. Pass on its link, or your own words."


class Toolbox:
    def __init__(self, services: Services, caller: Caller, cause: Message, progress: Progress) -> None:
        self.scope = Scope(services, caller, cause, progress)
        self.searching = Searching(self.scope)
        self.executing = Executing(self.scope)
        building = Building(self.scope, self.executing)
        self._handlers: dict[str, Callable[[Json], Awaitable[Report]]] = {
            specs.SEARCH["name"]: self.searching.handle,
            specs.REGISTER["name"]: building.handle,
            specs.EXECUTE["name"]: self.executing.handle,
        }

    def expect(self, name: str) -> None:
        """Has Deno started while the model writes out a call that may run code."""
        if name != specs.SEARCH["name"]:
            scope = self.scope
            scope.services.sandbox.prepare(scope.folder.path, scope.expects_packages, scope.caller.person.timezone)

    async def call(self, name: str, given: object) -> Report:
        """Carries out one call to one of the three tools. Whatever goes wrong is in the report."""
        if name not in self._handlers:
            return Report(f"The tools are {', '.join(self._handlers)}.", ok=False)
        # A call's arguments are stored, and so is whatever its tool makes of them.
        if any(compact(passage)[1:-1] in compact(given) for passage in self.scope.progress.unstored):
            return Report(NOT_TO_BE_STORED, ok=False)
        return await reported(self._handlers[name](given if isinstance(given, dict) else {}))
