"""Who may save, see and delete a fact."""

import time
from dataclasses import replace

from tendril_bot.domain import EVERYONE, Caller, Refusal, channel_audience, dm_audience
from tendril_bot.domain.text import count, well_formed
from tendril_bot.registry.definition import token_in
from tendril_bot.settings import Settings
from tendril_bot.store.facts import Fact, FactRange
from tendril_bot.store.store import Store

MAX_FACT_CHARS = 500


class Memory:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def save(self, caller: Caller, text: str) -> tuple[Fact, bool]:
        """Gives the fact, and whether it is new. Its audience is that of the place as it is now."""
        text = _cleaned(text)
        caller = await caller.refreshed()
        fact = Fact(
            workspace=caller.workspace,
            audience=_audience(caller),
            channel=caller.session.channel,
            author=caller.person.id,
            author_name=caller.person.name,
            text=text,
            saved_at=time.time(),
        )
        async with self._store.transaction():
            if known := await self._store.facts.same_as(fact):
                return known, False
            await self._require_room(fact)
            fact = await self._store.facts.add(fact)
            await self._store.audit.record(caller, "remembered", f"fact {fact.id}", audience=EVERYONE)
        return fact, True

    async def forget(self, caller: Caller, fact_id: int) -> Fact:
        async with self._store.transaction():
            fact = await self._store.facts.get(managed_range(caller), fact_id)
            if fact is None:
                raise Refusal(f"There is no fact {fact_id} here. It may have been deleted already.")
            if not caller.person.manages(fact.author):
                raise Refusal(f"Only the person who said it or an admin can delete fact {fact_id}.")
            await self._store.facts.delete(fact)
            await self._store.audit.record(caller, "unremembered", f"fact {fact.id}", audience=EVERYONE)
        return fact

    async def _require_room(self, fact: Fact) -> None:
        of_author, of_audience = await self._store.facts.count_beside(fact)
        advice = "Delete some first, in my Home tab or with memory.forget."
        if of_author >= (limit := self._settings.facts_per_person):
            raise Refusal(f"One person may have {count(limit, 'fact')} remembered. {advice}")
        if of_audience >= (limit := self._settings.facts_per_audience):
            raise Refusal(f"I keep at most {count(limit, 'fact')} for {audience_words(fact)}. {advice}")


def readable_range(caller: Caller) -> FactRange:
    """Gives the facts that everyone who reads this caller's answer may see."""
    channel = caller.posts_to or caller.session.channel
    shared = (EVERYONE, channel_audience(channel))
    if caller.has_outsiders:
        return FactRange(caller.workspace, shared, only_channel=channel)
    if caller.posts_to:
        return FactRange(caller.workspace, shared)
    return FactRange(caller.workspace, (*caller.audiences, *shared))


def managed_range(caller: Caller) -> FactRange:
    """Adds, where only this person is looking, what they said elsewhere, so that they can always delete it."""
    visible = readable_range(caller)
    if caller.readers.is_only(caller.person.id):
        return replace(visible, or_author=caller.person.id)
    return visible


def audience_words(fact: Fact) -> str:
    if fact.audience == EVERYONE:
        return "the whole workspace"
    if fact.audience == dm_audience(fact.author):
        return "you alone"
    return "this channel"


def _audience(caller: Caller) -> str:
    if caller.audience == EVERYONE and caller.has_outsiders:
        # What is said in front of another organisation does not become the whole company's knowledge.
        return channel_audience(caller.session.channel)
    return caller.audience


def _cleaned(text: str) -> str:
    """Gives the text as one line in which every character shows, so that people see all that the model will."""
    if len(text) > MAX_FACT_CHARS:
        raise Refusal(f"A fact may have {MAX_FACT_CHARS} characters. Shorten it, or save it as several.")
    text = " ".join(well_formed(text).split())
    # The two joiners are part of the spelling of Persian, of Indic scripts and of emoji.
    text = "".join(character for character in text if character.isprintable() or character in "\u200c\u200d").strip()
    if not text:
        raise Refusal("There is nothing to remember in that. Give the fact as `text`.")
    if kind := token_in(text):
        raise Refusal(
            f"That holds what looks like {kind}, so I did not save it."
            " Revoke that credential, and add a new one with `/tendril secrets`."
        )
    return text
