"""Scores the visible tools for a query: BM25 over full-text matches, fused with the cosine of embeddings."""

from dataclasses import dataclass

import numpy as np

from tendril_bot.registry.index import Floats, View

# BM25's usual constants.
K1, B = 1.2, 0.75
WORD_WEIGHT = 0.15
# What a tool that has no vector yet is credited with, as a share of its word score.
ASSUMED_COSINE = 0.5
MIN_SCORE = 0.1
FAILURES_FORGIVEN = 1
FAILURE_COST = 0.1
MAX_FAILURE_COST = 0.4


@dataclass(frozen=True)
class Query:
    text: str
    # The words of the whole query, then of each sentence; `vectors` has a row for each.
    parts: list[list[str]]
    # For each word, a version id for every phrase that holds it.
    matches: dict[str, list[int]]
    vectors: Floats | None


def rank(view: View, query: Query, limit: int) -> list[int]:
    if not view.visible.any():
        return []
    scores = _relevance(view, query)
    scores[list(view.slots_by_name.get(query.text.lower(), ()))] += 1
    slots = np.flatnonzero(view.visible & (scores >= MIN_SCORE))
    cost = np.clip((view.failures[slots] - FAILURES_FORGIVEN) * FAILURE_COST, 0, MAX_FAILURE_COST)
    ids = view.version_ids[slots]
    order = np.lexsort((ids, -scores[slots] * (1 - cost)))
    return [int(each) for each in ids[order[:limit]]]


def _relevance(view: View, query: Query) -> Floats:
    by_words = _word_scores(view, query)
    if query.vectors is None or not view.vectors.size:
        scores = by_words
    else:
        cosines = _cosines(view, query.vectors)
        scores = (1 - WORD_WEIGHT) * np.where(cosines == 0, ASSUMED_COSINE * by_words, cosines) + WORD_WEIGHT * by_words
    best: Floats = scores.max(axis=0)
    return best


def _word_scores(view: View, query: Query) -> Floats:
    """BM25 for each part of the query, scaled so that its best tool has 1. Only visible tools count in it."""
    total = int(view.visible.sum())
    damping = K1 * (1 - B + B * view.lengths / max(view.lengths[view.visible].mean(), 1))
    scores = np.zeros((len(query.parts), len(view.visible)), np.float32)
    for word, version_ids in query.matches.items():
        slots = np.array([view.slots[each] for each in version_ids if each in view.slots], np.intp)
        slots, counts = np.unique(slots[view.visible[slots]], return_counts=True)
        rarity = np.log(1 + (total - len(slots) + 0.5) / (len(slots) + 0.5))
        for row, words in zip(scores, query.parts, strict=True):
            if word in words:
                row[slots] += rarity * counts / (counts + damping[slots])
    scaled: Floats = scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-9)
    return scaled


def _cosines(view: View, vectors: Floats) -> Floats:
    # A matrix product would wake the BLAS threads, which then spin on every core.
    cosines: Floats = np.einsum("pd,sd->ps", vectors, view.vectors)
    for slot, vector in view.private_vectors.items():
        cosines[:, slot] = vectors @ vector
    return cosines
