"""The registry as the rest of Tendril uses it."""

from collections.abc import Sequence
from typing import Self

from tendril_bot.domain import Caller, Tool
from tendril_bot.registry.catalog import ToolCatalog
from tendril_bot.registry.exchange import ToolExchange
from tendril_bot.registry.lifecycle import ToolLifecycle
from tendril_bot.registry.management import ToolManagement
from tendril_bot.registry.provided import Provided
from tendril_bot.registry.search.finder import CANDIDATES, Search, is_lookalike
from tendril_bot.registry.search.text import summary
from tendril_bot.registry.sources import Sources
from tendril_bot.settings import Settings
from tendril_bot.store.audit import Audit
from tendril_bot.store.store import Store


class Registry:
    """Puts the registry's small parts together, and offers their methods under one name."""

    def __init__(self, db: Store, settings: Settings, audit: Audit | None = None) -> None:
        """`audit` is accepted for programs that pass it. The store's own record is the same table."""
        self._store = db
        self._settings = settings
        self._search = Search(db, settings)
        self.embed = self._search.embedder.embed

        sources = Sources(settings)
        self.provided = Provided(db, self._search)

        catalog = ToolCatalog(db, settings, sources, self.provided)
        self.get = catalog.get
        self.one_off = catalog.one_off
        self.get_or_one_off = catalog.get_or_one_off
        self.predecessor = catalog.predecessor
        self.version = catalog.version
        self.version_for_review = catalog.version_for_review
        self.source = catalog.source
        self.page = catalog.page
        self.history = catalog.history
        self.health = catalog.health
        self.diff = catalog.diff

        lifecycle = ToolLifecycle(db, settings, catalog, self._search)
        self.register = lifecycle.register
        self.pin_packages = lifecycle.pin_packages
        self.record_run = lifecycle.record_run
        self.conclude_check = lifecycle.conclude_check
        self.examples = lifecycle.examples
        self.used = lifecycle.uses.used
        self.users_of = lifecycle.uses.users_of
        self.accept = lifecycle.accept
        self.decline = lifecycle.decline

        management = ToolManagement(db, catalog, lifecycle)
        self.remove = management.remove
        self.restore = management.restore
        self.restore_as_next_version = management.restore_as_next_version
        self.rollback = management.rollback
        self.set_disabled = management.set_disabled
        self.share = management.share
        self.forget = management.forget

        exchange = ToolExchange(db, settings, sources, lifecycle, self.provided)
        self.import_folder = exchange.import_folder
        self.export_folder = exchange.export_folder

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._search.embedder.close()

    def load_search_model(self) -> None:
        """Returns at once. Full-text search serves alone until the model is there."""
        self._search.embedder.start()

    async def search_ready(self) -> bool:
        """Waits until the model is loaded and every phrase has its vector. False if there is no model."""
        return await self._search.embedder.ready()

    async def search(
        self, caller: Caller, query: str, limit: int | None = None, *, with_provided: bool = False
    ) -> list[Tool]:
        """Gives the tools that fit a request, best first."""
        await self.provided.ensure(caller.workspace)
        if limit is None:
            limit = self._settings.search_results
        ids = await self._search.best(caller, query, limit, with_provided)
        return await self._versions(ids)

    async def offered(self, caller: Caller, query: str, names: Sequence[str] = ()) -> list[Tool]:
        """Returns the matches for the model. Provided tools, and those in `names`, take no place from the others."""
        await self.provided.ensure(caller.workspace)
        return await self._versions(await self._search.offered(caller, query, self._settings.search_results, names))

    async def _versions(self, ids: Sequence[int]) -> list[Tool]:
        if not ids:
            return []
        return [stored.tool for stored in await self._store.tools.versions(ids)]

    async def learn(self, caller: Caller, tool: Tool, request: str) -> None:
        """Lets a request that this tool alone served help later searches in the caller's audience."""
        await self._search.learn(caller, tool, request)

    async def lookalikes(self, caller: Caller, tool: Tool) -> list[Tool]:
        """Returns the tools of other names that seem to do the same."""
        found = await self.search(caller, summary(tool.definition), CANDIDATES)
        others = [other for other in found if other.name != tool.name and other.status != "draft"]
        if not others:
            return []
        vectors = await self._search.embedder.embed([summary(compared.definition) for compared in (tool, *others)])
        cosines = [None] * len(others) if vectors is None else (vectors[1:] @ vectors[0]).tolist()
        pairs = zip(others, cosines, strict=True)
        return [other for other, cosine in pairs if is_lookalike(tool.definition, other.definition, cosine)]
