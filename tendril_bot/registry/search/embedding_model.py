"""The embedding model itself. Its libraries are slow to import, so only the thread that loads it does."""

import json
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars

from tendril_bot.domain import Json
from tendril_bot.registry.search.index import Floats

# Where the Xenova and onnx-community repositories keep a model's int8 weights.
QUANTISED_WEIGHTS = "onnx/model_quantized.onnx"
REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
OPTIONAL_FILE = "special_tokens_map.json"
# A turn's request is embedded for the registry, for the memory, and again when it is learned.
REMEMBERED_VECTORS = 1024

# fastembed's list of models is global.
_registering = threading.Lock()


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
