"""The registry as the rest of Tendril uses it."""

from collections.abc import Sequence
from typing import Self

from tendril_bot.domain import Caller, Tool
from tendril_bot.registry.catalog import ToolCatalog
from tendril_bot.registry.exchange import ToolExchange
from tendril_bot.registry.lifecycle import Examples, ToolLifecycle, Uses
from tendril_bot.registry.management import ToolManagement
from tendril_bot.registry.provided import Provided
from tendril_bot.registry.search.finder import CANDIDATES, Search, is_lookalike
from tendril_bot.registry.search.text import summary
from tendril_bot.registry.sources import Sources
from tendril_bot.settings import Settings
from tendril_bot.store.store import Store


class Registry(ToolCatalog):
    """The catalog with its search. Whatever changes a tool is in one of its parts."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._search = Search(store, settings)
        super().__init__(store, settings, Sources(settings), Provided(store, self._search))
        self.embedder = self._search.embedder
        self.learn = self._search.learn
        self.examples = Examples(store)
        self.uses = Uses(store, self)
        self.lifecycle = ToolLifecycle(store, settings, self, self._search, self.uses, self.examples)
        self.management = ToolManagement(store, self, self.lifecycle)
        self.exchange = ToolExchange(store, settings, self.sources, self.lifecycle, self.provided)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.embedder.close()

    def load_search_model(self) -> None:
        """Returns at once. Full-text search serves alone until the model is there."""
        self.embedder.start()

    async def search_ready(self) -> bool:
        """Waits until the model is loaded and every phrase has its vector. False if there is no model."""
        return await self.embedder.ready()

    async def search(
        self, caller: Caller, query: str, limit: int | None = None, *, with_provided: bool = False
    ) -> list[Tool]:
        """Gives the tools that fit a request, best first."""
        await self.provided.ensure(caller.workspace)
        if limit is None:
            limit = self._settings.search_results
        ranker = await self._search.ranker(caller, query)
        return await self._versions(ranker.best(limit, with_provided) if ranker else [])

    async def offered(self, caller: Caller, query: str, names: Sequence[str] = ()) -> list[Tool]:
        """Returns the matches for the model. Provided tools, and those in `names`, take no place from the others."""
        await self.provided.ensure(caller.workspace)
        ranker = await self._search.ranker(caller, query)
        return await self._versions(ranker.offered(self._settings.search_results, names) if ranker else [])

    async def lookalikes(self, caller: Caller, tool: Tool) -> list[Tool]:
        """Returns the tools of other names that seem to do the same."""
        found = await self.search(caller, summary(tool.definition), CANDIDATES)
        others = [other for other in found if other.name != tool.name and other.status != "draft"]
        if not others:
            return []
        vectors = await self.embedder.embed([summary(compared.definition) for compared in (tool, *others)])
        cosines = [None] * len(others) if vectors is None else (vectors[1:] @ vectors[0]).tolist()
        pairs = zip(others, cosines, strict=True)
        return [other for other, cosine in pairs if is_lookalike(tool.definition, other.definition, cosine)]
