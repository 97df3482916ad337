"""Chooses the facts that the model is given with a request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tendril_bot.consent.flow import Flow
from tendril_bot.consent.origins import OUTSIDE
from tendril_bot.domain import EVERYONE, Caller
from tendril_bot.domain.text import compact, one_line
from tendril_bot.memory.rules import readable_range
from tendril_bot.registry.search.embedder import Embedder, packed
from tendril_bot.registry.search.text import bounded, common_stems, language, parts, stems
from tendril_bot.settings import Settings
from tendril_bot.store.facts import Fact, FactRange, FactStore
from tendril_bot.store.origins import holder

RECALL_CHARS = 2000
# A preference such as "I use metric units" shares no word with the requests that it bears on.
OWN_NEWEST = 3
EMBEDDED_AT_ONCE = 32


@dataclass(frozen=True)
class Recalled:
    facts: Sequence[Fact] = ()
    # Oldest first.
    instructions: Sequence[Fact] = ()
    # How many facts in other languages than the request's found no room.
    untranslated: int = 0
    # How many were left out because they would bring private origins along.
    withheld: int = 0


class Recall:
    def __init__(self, store: FactStore, settings: Settings, embedder: Embedder) -> None:
        self._store = store
        self._model = settings.embedding_model
        self._embedder = embedder

    async def for_request(self, flow: Flow, request: str) -> Recalled:
        caller = flow.caller
        recalled = await self._chosen(caller, request, with_workspace=not caller.has_outsiders)
        here = caller.posts_to or caller.session.channel
        # Slack is asked whether a guest reads along only if that matters.
        matters = recalled.untranslated or any(
            fact.audience == EVERYONE and fact.channel != here for fact in recalled.facts
        )
        if matters and not await caller.may_read(EVERYONE):
            recalled = await self._chosen(caller, request, with_workspace=False)
        # A fact from private material would put a card on every look-up, so it comes only if it is plainly asked about.
        harmless = await flow.harmless({holder("fact", fact.id): fact for fact in recalled.facts})
        given = [fact for fact in recalled.facts if fact in harmless or _is_asked_about(fact, request)]
        await take_origins(flow, given)
        return replace(recalled, facts=given, withheld=len(recalled.facts) - len(given))

    async def search(self, visible: FactRange, query: str) -> list[Fact]:
        """Gives the facts that match, best first. With no query it gives them all, newest first."""
        if not query.strip():
            return await self._store.newest_first(visible)
        return await self._matching(await self._store.newest_first(visible, self._model), query)

    async def _chosen(self, caller: Caller, request: str, with_workspace: bool) -> Recalled:
        known = await self._store.newest_first(readable_range(caller, with_workspace=with_workspace), self._model)
        instructions = [fact for fact in reversed(known) if fact.is_instruction]
        facts = [fact for fact in known if not fact.is_instruction]
        request = bounded(request)
        if not facts or not request:
            return Recalled(instructions=instructions)
        own = [fact for fact in facts if fact.author == caller.person.id][:OWN_NEWEST]
        matches = await self._matching(facts, request)
        foreign = _in_other_languages(facts, request)
        # A request that matches many facts must not crowd out the person's own, nor they the best matches.
        chosen = _fitting(list(dict.fromkeys([*matches[:OWN_NEWEST], *own, *matches, *foreign])))
        return Recalled(chosen, instructions, untranslated=len(set(foreign) - set(chosen)))

    async def _matching(self, facts: Sequence[Fact], query: str) -> list[Fact]:
        query = bounded(query)
        if not facts or not query:
            return []
        # numpy is slow to import, and many commands never search.
        from tendril_bot.registry.search.ranker import rank_texts

        # Vectors are made here and not on saving, because the search model may not have been loaded then.
        lacking = [fact for fact in facts if fact.vector is None][:EMBEDDED_AT_ONCE]
        made: dict[int, bytes] = {}
        if lacking and (rows := await self._embedder.embed([fact.text for fact in lacking])) is not None:
            made = {fact.id: packed(row) for fact, row in zip(lacking, rows, strict=True)}
            await self._store.save_vectors(self._model, made)
        texts = [(fact.text, made.get(fact.id, fact.vector)) for fact in facts]
        return [facts[position] for position in rank_texts(texts, query, await self._embedder.embed(parts(query)))]


async def take_origins(flow: Flow, facts: Sequence[Fact]) -> None:
    await flow.read([holder("fact", fact.id) for fact in facts])
    await flow.add([OUTSIDE] if any(fact.author != flow.caller.person.id for fact in facts) else [])


def _is_asked_about(fact: Fact, request: str) -> bool:
    own = stems(fact.text) - common_stems(language(fact.text))
    return len(own & stems(bounded(request))) >= min(2, len(own) / 2)


def _in_other_languages(facts: Sequence[Fact], request: str) -> list[Fact]:
    """Search cannot judge these, but the model can. They are left out if a fact in the request's language fits."""
    asked_in = language(request)
    words = stems(request) - common_stems(asked_in)
    if any(language(fact.text) == asked_in and words & stems(fact.text) for fact in facts):
        return []
    return [fact for fact in facts if language(fact.text) != asked_in]


def _fitting(facts: Sequence[Fact]) -> Sequence[Fact]:
    room = RECALL_CHARS
    for number, fact in enumerate(facts):
        room -= len(line_of(fact)) + 1
        if room < 0:
            return facts[:number]
    return facts


def line_of(fact: Fact) -> str:
    """A fact's line never changes, which is how a thread is known to have seen it."""
    who = f"{one_line(fact.author_name, 80)} ({fact.author})".strip()
    corrects = f", in place of fact {fact.replaces}" if fact.replaces else ""
    return f"Fact {fact.id}, said by {who} on {day_of(fact)}{corrects}: {compact(fact.text)}"


def day_of(fact: Fact) -> str:
    return datetime.fromtimestamp(fact.saved_at, UTC).date().isoformat()
