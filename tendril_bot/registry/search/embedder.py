"""Loads the embedding model in the background, and gives every stored phrase its vector."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import structlog

from tendril_bot.settings import Settings
from tendril_bot.store.search import PhraseStore

if TYPE_CHECKING:
    from tendril_bot.registry.search.embedding_model import EmbeddingModel
    from tendril_bot.registry.search.index import Floats


log = structlog.get_logger()
T = TypeVar("T")

# A search waits for one such batch at most.
BATCH = 32


class Embedder:
    def __init__(self, store: PhraseStore, settings: Settings) -> None:
        self._store = store
        self._name = settings.embedding_model
        self._cache = settings.data_dir / "cache" / "models"
        # One thread: however many searches come at once, embedding takes one core.
        self._thread = ThreadPoolExecutor(1, "embedder")
        self._model: EmbeddingModel | None = None
        self._loading: asyncio.Task[None] | None = None
        self._filling: asyncio.Task[None] | None = None
        self._retry_at = math.inf
        self._retry_seconds = settings.embedding_retry_seconds
        self._behind = False
        self._embedded_up_to = 0

    def start(self) -> None:
        if self._loading is None and self._name.lower() != "none":
            self._loading = asyncio.create_task(self._load())

    async def ready(self) -> bool:
        self.start()
        if self._loading:
            await asyncio.shield(self._loading)
        self.catch_up()
        if self._filling:
            await asyncio.shield(self._filling)
        return self._model is not None

    def catch_up(self) -> None:
        """Embeds, in the background, the phrases that have no vector yet."""
        self._behind = True
        if self._model and (self._filling is None or self._filling.done()):
            self._filling = asyncio.create_task(self._fill())

    async def embed(self, texts: list[str]) -> "Floats | None":
        """None while there is no model."""
        if time.monotonic() > self._retry_at:
            self._loading = None
            self._retry_at = math.inf
            self.start()
        return await asyncio.wrap_future(self._thread.submit(self._model.embed, texts)) if self._model else None

    async def close(self) -> None:
        self._model = None
        if tasks := [task for task in (self._loading, self._filling) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _load(self) -> None:
        log.info("Full-text search serves alone until the search model is loaded", model=self._name)
        try:
            model = await asyncio.wrap_future(self._thread.submit(self._describe))
            await _abandonable(model.download)
            await asyncio.wrap_future(self._thread.submit(model.load))
        except Exception as error:
            log.warning(
                "Cannot load the search model, so full-text search serves alone."
                " Check the network and TENDRIL_EMBEDDING_MODEL",
                model=self._name,
                error=f"{type(error).__name__}: {error}",
            )
            self._retry_at = time.monotonic() + self._retry_seconds
            return
        self._model = model
        log.info("The search model is loaded", model=self._name)
        self.catch_up()

    def _describe(self) -> "EmbeddingModel":
        from tendril_bot.registry.search.embedding_model import EmbeddingModel

        return EmbeddingModel(self._name, self._cache)

    async def _fill(self) -> None:
        try:
            while self._behind:
                self._behind = False
                while phrases := await self._store.without_vectors(self._name, self._embedded_up_to, BATCH):
                    vectors = await self.embed(list(phrases.values()))
                    if vectors is None:
                        return
                    await self._store.save_vectors(self._name, dict(zip(phrases, map(packed, vectors), strict=True)))
                    self._embedded_up_to = max(phrases)
        except Exception:
            log.exception("Cannot store embeddings; the next change to the registry tries again")


def packed(vector: "Floats") -> bytes:
    """Gives a vector in the form in which it is stored."""
    return vector.astype("float16").tobytes()


async def _abandonable(work: Callable[[], T]) -> T:
    """Runs in a daemon thread, which unlike a pool's does not hold up the end of the process."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="model-download", daemon=True).start()
    return await asyncio.wrap_future(future)
