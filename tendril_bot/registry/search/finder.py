"""Finds tools for a request, and learns from the requests that they served."""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

from tendril_bot.domain import Caller, Definition, Tool
from tendril_bot.registry.search import text
from tendril_bot.registry.search.embedder import Embedder
from tendril_bot.registry.search.text import words
from tendril_bot.settings import Settings
from tendril_bot.store.search import CHANGES_AT_ONCE
from tendril_bot.store.store import Store

if TYPE_CHECKING:
    from tendril_bot.registry.search.index import Floats, Index
    from tendril_bot.registry.search.ranker import Ranker


CANDIDATES = 5
SAME_MEANING = 0.8
RELATED_MEANING = 0.55
SHARED_WORDS = 0.7
# Words that tell nothing of what a tool is for.
FILLER = frozenset(
    words(
        "get gets fetch fetches retrieve retrieves return returns look looks lookup up find finds check checks show"
        " shows give gives given tool info information data details current specific specified using new v2 v3"
    )
)


class Search:
    def __init__(self, db: Store, settings: Settings) -> None:
        self._settings = settings
        self._store = db.phrases
        self._indexes: dict[str, Index] = {}
        self._refreshing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reading_vectors: Floats | None = None
        self.embedder = Embedder(self._store, settings)

    async def describe(self, tool: Tool) -> None:
        phrases = [(phrase, len(text.words(phrase))) for phrase in text.phrases(tool.definition)]
        await self._store.describe(tool, phrases)

    async def learn(self, caller: Caller, tool: Tool, request: str) -> None:
        """Lets a request that this tool alone served help later searches in the caller's audience."""
        request = text.bounded(request)
        if (words := text.words(request)) and self._settings.learned_requests:
            await self._store.learn(caller, tool, request, len(words), self._settings.learned_requests)
            self.embedder.catch_up()

    async def ranker(self, caller: Caller, request: str) -> "Ranker | None":
        """Returns None if there is nothing to search for, or nothing to search."""
        query = text.bounded(request)
        if not query:
            return None
        index = await self._fresh_index(caller.workspace)
        if index is None or not index.has_any(caller):
            return None
        from tendril_bot.registry.search.ranker import READING_A_URL, Ranker

        vectors = {query: await self.embedder.embed(text.parts(query))}
        if text.URL.search(request):
            if self._reading_vectors is None:
                self._reading_vectors = await self.embedder.embed([READING_A_URL])
            vectors[READING_A_URL] = self._reading_vectors
        return Ranker(index, caller, query, vectors)

    async def _fresh_index(self, workspace: str) -> "Index | None":
        """Takes in what this process or another one has changed. None if the workspace never had a tool."""
        model = self._settings.embedding_model
        known = self._indexes.get(workspace)
        if await self._store.has_changes(workspace, known.position if known else 0):
            from tendril_bot.registry.search.index import Index

            async with self._refreshing[workspace]:
                index = self._indexes.setdefault(workspace, Index())
                more = True
                while more:
                    position, changes = await self._store.changes(workspace, index.position, model, index.phrases_of)
                    index.update(position, changes)
                    more = len(changes) == CHANGES_AT_ONCE
            self.embedder.catch_up()
        return self._indexes.get(workspace)


def is_lookalike(one: Definition, other: Definition, cosine: float | None) -> bool:
    """`cosine` compares their summaries; it is None without an embedding model."""
    if cosine is not None and not RELATED_MEANING <= cosine < SAME_MEANING:
        return cosine >= SAME_MEANING
    return _overlap(one.name, other.name) == 1 or _overlap(one.capability, other.capability) >= SHARED_WORDS


def _overlap(one: str, other: str) -> float:
    first = _stems(one)
    second = _stems(other)
    return 2 * len(first & second) / (len(first) + len(second) or 1)


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:6] for word in words(text) if word not in FILLER}
