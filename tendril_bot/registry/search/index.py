"""One workspace's searchable versions, held in arrays and updated a version at a time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tendril_bot.domain import EVERYONE, PROVIDED, Caller
from tendril_bot.registry.search import text
from tendril_bot.store.search import Entry, Phrase

Floats = NDArray[np.float32]
Ints = NDArray[np.intp]


class WordIndex:
    def __init__(self) -> None:
        # For a stem and an audience, the number of phrases by version id. A version's own phrases have no audience.
        self._counts: dict[tuple[str, str | None], Counter[int]] = defaultdict(Counter)

    def replace(self, version_id: int, old: Sequence[Phrase], new: Sequence[Phrase]) -> None:
        """Takes in a version's phrases. Only those that have come or gone are read."""
        kept = {phrase.id for phrase in old}.intersection(phrase.id for phrase in new)
        for change, phrases in ((-1, old), (1, new)):
            for phrase in phrases:
                if phrase.id not in kept:
                    self._count(version_id, phrase, change)

    def matches(self, word: str, audiences: Sequence[str]) -> list[int]:
        """Gives a version's id for each of its phrases that holds the word, and that these audiences may know."""
        stem = text.stem(word)
        found: list[int] = []
        for audience in (None, *audiences):
            if counts := self._counts.get((stem, audience)):
                found += counts.elements()
        return found

    def _count(self, version_id: int, phrase: Phrase, change: int) -> None:
        audience = phrase.audience if phrase.is_learned else None
        for stem in set(map(text.stem, text.words(phrase.text))):
            counts = self._counts[stem, audience]
            counts[version_id] += change
            if not counts[version_id]:
                del counts[version_id]
            if not counts:
                del self._counts[stem, audience]


@dataclass(frozen=True)
class View:
    """The index as one caller sees it. Arrays have a row for each slot, visible or not."""

    visible: NDArray[np.bool_]
    version_ids: Ints
    slots: dict[int, int]
    lengths: Floats
    failures: Floats
    vectors: Floats
    # By name in lower case.
    slots_by_name: dict[str, set[int]] = field(default_factory=dict)
    # Rows that differ for this caller, because of what was asked in private.
    private_vectors: dict[int, Floats] = field(default_factory=dict)
    provided: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, np.bool_))

    def only(self, slots: NDArray[np.bool_]) -> "View":
        return replace(self, visible=self.visible & slots)


class Index:
    def __init__(self) -> None:
        self.position = 0
        self._entries: dict[int, Entry] = {}
        self._slots: dict[int, int] = {}
        self._free: list[int] = []
        self._by_name: dict[str, set[int]] = defaultdict(set)
        # Slots by the session or private audience that sees them, and by the private audiences that used them.
        self._restricted: dict[str, set[int]] = defaultdict(set)
        self._used_in: dict[str, set[int]] = defaultdict(set)
        self.words = WordIndex()
        self._public = np.zeros(0, np.bool_)
        # There may be hundreds of provided tools, so no search goes through them one by one.
        self._provided = np.zeros(0, np.bool_)
        # The names that both a provided tool and another one have.
        self._contested: set[str] = set()
        self._version_ids = np.zeros(0, np.intp)
        self._lengths = np.zeros(0, np.float32)
        self._failures = np.zeros(0, np.float32)
        self._vectors = np.zeros((0, 0), np.float32)

    def update(self, position: int, changes: dict[int, Entry | None]) -> None:
        for version_id, entry in changes.items():
            self.words.replace(version_id, self.phrases_of(version_id), entry.phrases if entry else ())
            if version_id in self._slots:
                self._drop(version_id)
            if entry is not None:
                self._add(version_id, entry)
        self.position = position

    def phrases_of(self, version_id: int) -> Sequence[Phrase]:
        if version_id not in self._slots:
            return ()
        return self._entries[self._slots[version_id]].phrases

    def has_any(self, caller: Caller) -> bool:
        return bool(self._public.any() or self._provided.any() or self._restricted_for(caller))

    def view(self, caller: Caller) -> View:
        lengths = self._lengths.copy()
        failures = self._failures.copy()
        private_vectors = {}
        for slot in {slot for audience in caller.audiences for slot in self._used_in.get(audience, ())}:
            lengths[slot], failures[slot], vector = _summarise(self._entries[slot], caller.audiences)
            if vector is not None:
                private_vectors[slot] = vector
        return View(
            visible=self._visible(caller),
            version_ids=self._version_ids,
            slots=self._slots,
            slots_by_name=self._by_name,
            lengths=lengths,
            failures=failures,
            vectors=self._vectors,
            private_vectors=private_vectors,
            provided=self._provided,
        )

    def _restricted_for(self, caller: Caller) -> set[int]:
        keys = self._restricted if caller.sees_all else (*caller.audiences, caller.session.id)
        return {slot for key in keys for slot in self._restricted.get(key, ()) if _sees(caller, self._entries[slot])}

    def _visible(self, caller: Caller) -> NDArray[np.bool_]:
        visible = self._public | self._provided
        names = {self._entries[slot].name.lower() for slot in self._restricted_for(caller)}
        for name in names | self._contested:
            rivals = {slot: self._entries[slot] for slot in self._by_name[name] if _sees(caller, self._entries[slot])}
            for slot, entry in rivals.items():
                shadowed = any(_shadows(caller, other, entry) for other in rivals.values())
                visible[slot] = not (shadowed or entry.disabled)
        return visible

    def _add(self, version_id: int, entry: Entry) -> None:
        if not self._free:
            self._grow()
        slot = self._slots[version_id] = self._free.pop()
        self._entries[slot] = entry
        for group in self._groups(entry):
            group.add(slot)
        self._note_rivals(entry.name.lower())
        self._provided[slot] = entry.audience == PROVIDED and not entry.disabled
        self._version_ids[slot] = version_id
        self._public[slot] = entry.audience == EVERYONE and entry.session is None and not entry.disabled
        self._lengths[slot], self._failures[slot], vector = _summarise(entry, (EVERYONE,))
        if vector is not None and not self._vectors.size:
            self._vectors = np.zeros((len(self._public), len(vector)), np.float32)
        self._vectors[slot] = 0 if vector is None else vector

    def _drop(self, version_id: int) -> None:
        slot = self._slots.pop(version_id)
        entry = self._entries.pop(slot)
        for group in self._groups(entry):
            group.discard(slot)
        self._note_rivals(entry.name.lower())
        self._public[slot] = False
        self._provided[slot] = False
        self._free.append(slot)

    def _note_rivals(self, name: str) -> None:
        slots = self._by_name[name]
        if len(slots) > 1 and any(self._entries[slot].audience == PROVIDED for slot in slots):
            self._contested.add(name)
        else:
            self._contested.discard(name)

    def _groups(self, entry: Entry) -> list[set[int]]:
        users = {phrase.audience for phrase in entry.phrases}.union(entry.failures) - {EVERYONE, entry.audience}
        groups = [self._by_name[entry.name.lower()], *(self._used_in[audience] for audience in users)]
        key = entry.session or entry.audience
        if key not in (EVERYONE, PROVIDED):
            groups.append(self._restricted[key])
        return groups

    def _grow(self) -> None:
        size = len(self._public)
        more = max(64, size // 4)
        self._free = list(reversed(range(size, size + more)))
        self._public = np.pad(self._public, (0, more))
        self._provided = np.pad(self._provided, (0, more))
        self._version_ids = np.pad(self._version_ids, (0, more))
        self._lengths = np.pad(self._lengths, (0, more))
        self._failures = np.pad(self._failures, (0, more))
        self._vectors = np.pad(self._vectors, ((0, more), (0, 0)))


def _sees(caller: Caller, entry: Entry) -> bool:
    return entry.session in (None, caller.session.id) and (caller.sees_all or entry.audience in caller.tool_audiences)


def _shadows(caller: Caller, one: Entry, other: Entry) -> bool:
    if one.audience == other.audience:
        return one.session is not None and other.session is None
    if caller.sees_all:
        return one.audience == EVERYONE and other.audience == PROVIDED
    precedence = caller.tool_audiences
    return precedence.index(one.audience) < precedence.index(other.audience)


def _summarise(entry: Entry, audiences: tuple[str, ...]) -> tuple[int, int, Floats | None]:
    """Its length in words, its failures in a row and its mean direction, as these audiences know it."""
    known = {entry.audience, *audiences}
    phrases = [phrase for phrase in entry.phrases if phrase.audience in known]
    length = sum(phrase.words for phrase in phrases)
    failures = max(entry.failures.get(audience, 0) for audience in known)
    vectors = [phrase.vector for phrase in phrases if phrase.vector]
    if not vectors:
        return length, failures, None
    # The first phrase is the summary, which counts twice.
    rows = np.frombuffer(b"".join([vectors[0], *vectors]), np.float16).reshape(len(vectors) + 1, -1)
    total = rows.sum(axis=0, dtype=np.float32)
    return length, failures, total / np.linalg.norm(total)
