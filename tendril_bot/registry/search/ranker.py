"""Chooses the tools or the facts for a request: BM25 over its words, fused with the cosine of embeddings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tendril_bot.domain import Caller
from tendril_bot.registry.search import text
from tendril_bot.registry.search.index import Floats, Index, View

# BM25's usual constants.
K1 = 1.2
B = 0.75
WORD_WEIGHT = 0.2
# Added to the best BM25 score before scaling by it, so that a feeble best match stays feeble.
WORD_DOUBT = 5
# What a tool that has no vector yet is credited with, as a share of its word score.
ASSUMED_COSINE = 0.8
# A tool that shares no word with the query is left out below this.
MIN_COSINE = 0.15
# Facts are given unasked, so they must come closer.
MIN_TEXT_COSINE = 0.25
# How far each sentence's best score is taken off, so that one easy sentence does not fill every place.
LEVELLING = 0.5
WHOLE_QUERY_WEIGHT = 0.2
FAILURES_FORGIVEN = 1
FAILURE_COST = 0.1
MAX_FAILURE_COST = 0.4
# A match that scores this share of the best score for some sentence is as good as that sentence's best.
NEEDED = 0.97
# Below this, even the best score for a sentence is a guess.
SURE = 0.45

PROVIDED_MATCHES = 3
# A request that holds a URL is mostly about the page's subject, so the tool that reads URLs is searched for apart.
READING_A_URL = "fetch a URL and read the web page or webpage at that link"
URL_WORDS = ("url", "page", "webpage", "link")


@dataclass(frozen=True)
class Query:
    text: str
    # The words of the whole query, then of each sentence; `vectors` has a row for each.
    parts: list[list[str]]
    # For each word, a version id for every phrase that holds it.
    matches: dict[str, list[int]]
    vectors: Floats | None


def rank(view: View, query: Query, limit: int, min_cosine: float = MIN_COSINE) -> list[int]:
    """Returns the ids of the versions that fit the query, best first."""
    if not view.visible.any():
        return []
    by_words = _word_scores(view, query)
    cosines = _cosines(view, query.vectors, ASSUMED_COSINE * by_words)
    named = np.zeros_like(view.visible)
    named[list(view.slots_by_name.get(query.text.lower(), ()))] = True
    slots = np.flatnonzero(view.visible & (named | ((by_words > 0) | (cosines >= min_cosine)).any(axis=0)))
    if not slots.size:
        return []
    trust = 1 - np.clip((view.failures[slots] - FAILURES_FORGIVEN) * FAILURE_COST, 0, MAX_FAILURE_COST)
    scores = _fused(cosines[:, slots], by_words[:, slots]) * trust
    scores -= LEVELLING * scores.max(axis=1, keepdims=True)
    ids = view.version_ids[slots]
    order = np.lexsort((ids, -(scores.max(axis=0) + WHOLE_QUERY_WEIGHT * scores[0]), ~named[slots]))
    return [int(version_id) for version_id in ids[order[:limit]]]


def rank_texts(texts: Sequence[tuple[str, bytes | None]], query: str, vectors: Floats | None) -> list[int]:
    """Returns the positions of the texts that fit the query, best first. Each comes with its stored vector, if any."""
    stems = [text.stems(each) for each, _ in texts]
    size = 0 if vectors is None else vectors.shape[1]
    rows = np.zeros((len(texts), size), np.float32)
    for row, (_, vector) in zip(rows, texts, strict=True):
        if vector and size:
            row[:] = np.frombuffer(vector, np.float16)
    view = View(
        visible=np.ones(len(texts), np.bool_),
        version_ids=np.arange(len(texts)),
        slots={position: position for position in range(len(texts))},
        lengths=np.array([len(each) for each in stems], np.float32),
        failures=np.zeros(len(texts), np.float32),
        vectors=rows,
    )

    def holding(word: str) -> list[int]:
        stem = text.stem(word)
        return [position for position, each in enumerate(stems) if stem in each]

    return rank(view, _query(query, vectors, holding), len(texts), MIN_TEXT_COSINE)


def least_needed(view: View, query: Query, version_ids: list[int]) -> int | None:
    """Returns the match that the query would miss least, or None if each is the best for one of its sentences."""
    by_words = _word_scores(view, query)
    slots = [view.slots[version_id] for version_id in version_ids]
    scores = _fused(_cosines(view, query.vectors, ASSUMED_COSINE * by_words), by_words)[:, slots]
    need = (scores / scores.max(axis=1, keepdims=True).clip(SURE)).max(axis=0)
    if need.min() >= NEEDED:
        return None
    return version_ids[int(need.argmin())]


def _fused(cosines: Floats, by_words: Floats) -> Floats:
    fused: Floats = (1 - WORD_WEIGHT) * cosines.clip(0) + WORD_WEIGHT * by_words
    return fused


def _word_scores(view: View, query: Query) -> Floats:
    """BM25 for each part of the query, scaled to below 1. Only visible tools count in it."""
    total = int(view.visible.sum())
    damping = K1 * (1 - B + B * view.lengths / max(view.lengths[view.visible].sum() / max(total, 1), 1))
    scores = np.zeros((len(query.parts), len(view.visible)), np.float32)
    for word, version_ids in query.matches.items():
        slots = np.array([view.slots[version_id] for version_id in version_ids if version_id in view.slots], np.intp)
        slots, counts = np.unique(slots[view.visible[slots]], return_counts=True)
        rarity = np.log(1 + (total - len(slots) + 0.5) / (len(slots) + 0.5))
        for row, words in zip(scores, query.parts, strict=True):
            if word in words:
                row[slots] += rarity * counts / (counts + damping[slots])
    scaled: Floats = scores / (scores.max(axis=1, keepdims=True) + WORD_DOUBT)
    return scaled


def _cosines(view: View, vectors: Floats | None, assumed: Floats) -> Floats:
    if vectors is None or not view.vectors.size:
        return assumed
    # A matrix product would wake the BLAS threads, which then spin on every core.
    cosines = np.einsum("sd,pd->ps", view.vectors, vectors)
    for slot, vector in view.private_vectors.items():
        cosines[:, slot] = vectors @ vector
    return np.where(cosines == 0, assumed, cosines)


class Ranker:
    """It reads the index's own arrays, so nothing may be awaited while it is in use."""

    def __init__(self, index: Index, caller: Caller, query: str, vectors: Mapping[str, Floats | None]) -> None:
        """`vectors` holds those of the query's parts, and those of READING_A_URL if the request has a URL."""
        self._view = index.view(caller)
        holding = partial(index.words.matches, audiences=caller.audiences)
        queries = {wording: _query(wording, rows, holding) for wording, rows in vectors.items()}
        self._query = queries[query]
        self._reading = queries.get(READING_A_URL)

    def best(self, limit: int, with_provided: bool) -> list[int]:
        """Returns version ids, best first. For a request with a URL, the tool that reads URLs gets a spare place."""
        view = self._view if with_provided else self._view.only(~self._view.provided)
        found = rank(view, self._query, limit)
        reader = self._reader(view)
        if reader is None or reader in found:
            return found
        if len(found) < limit:
            return [*found, reader]
        spare = least_needed(view, self._query, found) if found else None
        if spare is None:
            return found
        found.remove(spare)
        return [*found, reader]

    def offered(self, limit: int, names: Sequence[str]) -> list[int]:
        """Returns the own best and URL reader of a workspace, the provided tools that rank as high, and the named."""
        view = self._view
        own_view = view.only(~view.provided)
        own = rank(own_view, self._query, limit)
        if (reader := self._reader(own_view)) is not None:
            own.append(reader)
        overall = rank(view, self._query, limit)
        provided = [version_id for version_id in overall if view.provided[view.slots[version_id]]]
        named = [
            int(view.version_ids[slot])
            for name in names
            for slot in view.slots_by_name.get(name, ())
            if view.visible[slot]
        ]
        chosen = [*named, *own, *provided[:PROVIDED_MATCHES]]
        ranked = [version_id for version_id in overall if version_id in chosen]
        return list(dict.fromkeys([*ranked, *chosen]))

    def _reader(self, view: View) -> int | None:
        if self._reading is None:
            return None
        is_about_urls = np.zeros_like(view.visible)
        for word in URL_WORDS:
            is_about_urls[[view.slots[version_id] for version_id in self._reading.matches[word]]] = True
        return next(iter(rank(view.only(is_about_urls), self._reading, 1)), None)


def _query(wording: str, vectors: Floats | None, holding: Callable[[str], list[int]]) -> Query:
    return Query(
        text=wording,
        parts=[text.words(part) for part in text.parts(wording)],
        matches={word: holding(word) for word in sorted(set(text.words(wording)))},
        vectors=vectors,
    )
