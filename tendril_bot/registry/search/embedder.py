"""Loads the embedding model in the background, and gives every stored phrase its vector."""

import asyncio
import json
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import structlog
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars

from tendril_bot.domain import Json
from tendril_bot.registry.search.index import Floats
from tendril_bot.settings import Settings
from tendril_bot.store.search import PhraseStore

if TYPE_CHECKING:
    from tendril_bot.registry.search.index import Floats


log = structlog.get_logger()
T = TypeVar("T")

# A search waits for one such batch at most.
BATCH = 32

# Where the Xenova and onnx-community repositories keep a model's int8 weights.
QUANTISED_WEIGHTS = "onnx/model_quantized.onnx"
REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
OPTIONAL_FILE = "special_tokens_map.json"
# A turn's request is embedded for the registry, for the memory, and again when it is learned.
REMEMBERED_VECTORS = 1024

# fastembed's list of models is global.
_registering = threading.Lock()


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

        return EmbeddingModel(self._name, self._cache)

    async def _fill(self) -> None:
        try:
            while self._behind:
                self._behind = False
                while phrases := await self._store.without_vectors(self._name, self._embedded_up_to, BATCH):
                    vectors = await self.embed(list(phrases.values()))
                    if vectors is None:
                        return
                    packed = (vector.astype("float16").tobytes() for vector in vectors)
                    await self._store.save_vectors(self._name, dict(zip(phrases, packed, strict=True)))
                    self._embedded_up_to = max(phrases)
        except Exception:
            log.exception("Cannot store embeddings; the next change to the registry tries again")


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


class EmbeddingModel:
    """`name` is one of fastembed's models, or a repository or folder that holds `QUANTISED_WEIGHTS`."""

    def __init__(self, name: str, cache: Path) -> None:
        self._name = name
        self._cache = cache
        self._folder = Path(name).expanduser()
        known = self._description()
        self._repository: str = known["sources"]["hf"] if known else name
        self._weights = [*known["additional_files"], known["model_file"]] if known else [QUANTISED_WEIGHTS]
        self._remembered_vector = lru_cache(REMEMBERED_VECTORS)(self._vector)

    def download(self) -> None:
        """fastembed's own download uses a thread pool and long retries, both of which would hold up an exit."""
        if self._folder.is_dir():
            return
        disable_progress_bars()
        # The weights come last, so a cache that has them is complete.
        weights = try_to_load_from_cache(self._repository, self._weights[-1], self._cache)
        if not isinstance(weights, str):
            with suppress(RemoteEntryNotFoundError):
                self._fetch(OPTIONAL_FILE)
            *_, weights = map(self._fetch, (*REQUIRED_FILES, *self._weights))
        self._folder = Path(weights.removesuffix(self._weights[-1]))

    def load(self) -> None:
        with _registering:
            if self._description() is None:
                size = json.loads((self._folder / "config.json").read_bytes())["hidden_size"]
                source = ModelSource(hf=self._name)
                TextEmbedding.add_custom_model(self._name, PoolingType.MEAN, True, source, size, QUANTISED_WEIGHTS)
        # With one thread, ONNX Runtime has no pool to keep spinning between queries.
        self._model = TextEmbedding(self._name, str(self._cache), threads=1, specific_model_path=str(self._folder))

    def embed(self, texts: list[str]) -> Floats:
        return np.array([self._remembered_vector(text) for text in texts])

    def _vector(self, text: str) -> Floats:
        # An int8 model scales a whole batch alike, so in larger ones a text's vector would depend on its neighbours.
        [vector] = np.array(list(self._model.embed([text])), np.float32)
        unit: Floats = vector / np.linalg.norm(vector)
        return unit

    def _description(self) -> Json | None:
        models = TextEmbedding.list_supported_models()
        return next((model for model in models if model["model"].lower() == self._name.lower()), None)

    def _fetch(self, file: str) -> str:
        return hf_hub_download(self._repository, file, cache_dir=self._cache)
