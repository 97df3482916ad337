"""Who may save, see, correct and delete a fact."""

import time
from collections.abc import Iterable
from dataclasses import replace

from tendril_bot.domain import EVERYONE, Caller, Refusal, channel_audience, dm_audience
from tendril_bot.domain.text import count, well_formed
from tendril_bot.registry.definition import token_in
from tendril_bot.settings import Settings
from tendril_bot.store.facts import Fact, FactRange
from tendril_bot.store.origins import holder
from tendril_bot.store.store import Store

MAX_FACT_CHARS = 500
# A place's instructions are sent with each of its turns.
MAX_INSTRUCTION_CHARS = 1500


class Memory:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def save(
        self,
        caller: Caller,
        text: str,
        *,
        only_here: bool = False,
        always: bool = False,
        replaces: Fact | None = None,
        origins: Iterable[str] = (),
    ) -> tuple[Fact, bool]:
        """Gives the fact, and whether it is new. Its audience is that of the place as it is now."""
        text = _cleaned(text)
        caller = await caller.refreshed()
        fact = Fact(
            workspace=caller.workspace,
            audience=_audience(caller, only_here or always),
            channel=caller.session.channel,
            author=caller.person.id,
            author_name=caller.person.name,
            text=text,
            saved_at=time.time(),
            is_instruction=always,
            replaces=replaces.id if replaces else 0,
        )
        if (
            replaces
            and replaces.audience != fact.audience
            and not (only_here and caller.person.manages(replaces.author))
        ):
            raise Refusal(
                f"Fact {replaces.id} and this correction would not be known to the same people."
                " Correct it where it was said, or save this without `replaces`."
            )
        async with self._store.transaction(caller.workspace):
            if replaces:
                await self._remove(caller, replaces)
            elif known := await self._store.facts.same_as(fact):
                return known, False
            await self._require_room(fact)
            fact = await self._store.facts.add(fact)
            await self._store.origins.add(holder("fact", fact.id), origins)
            await self._store.audit.record(caller, "remembered", f"fact {fact.id}", audience=EVERYONE)
        return fact, True

    async def get(self, caller: Caller, fact_id: int, *, is_gone: bool = False) -> Fact:
        """It may use the network, so call it before a transaction."""
        fact = await self._store.facts.get(await managed_range(await caller.refreshed()), fact_id)
        if fact is None or (fact.gone_by and not is_gone):
            raise Refusal(f"There is no fact {fact_id} here. It may have been deleted already.")
        return fact

    async def forget(self, caller: Caller, fact: Fact) -> None:
        if not caller.person.manages(fact.author):
            raise Refusal(f"Only the person who said it or an admin can delete fact {fact.id}. Anyone can correct it.")
        async with self._store.transaction(caller.workspace):
            await self._remove(caller, fact)

    async def undo(self, caller: Caller, fact: Fact) -> None:
        """Brings a fact back, in place of the one that corrected it."""
        async with self._store.transaction(caller.workspace):
            if await self._store.facts.same_as(fact):
                raise Refusal(f"What fact {fact.id} says is remembered already.")
            if not (caller.person.manages(fact.author) or caller.person.id == fact.gone_by):
                raise Refusal(f"Only the person who said or removed it, or an admin, can bring fact {fact.id} back.")
            await self._store.facts.remove_correction_of(fact, caller.person.id)
            await self._require_room(fact)
            await self._store.facts.restore(fact)
            await self._store.audit.record(caller, "remembered", f"fact {fact.id}", audience=EVERYONE)

    async def _remove(self, caller: Caller, fact: Fact) -> None:
        if not await self._store.facts.remove(fact, caller.person.id):
            raise Refusal(f"Somebody has just deleted or corrected fact {fact.id}. Look at the facts again.")
        await self._store.audit.record(caller, "unremembered", f"fact {fact.id}", audience=EVERYONE)

    async def _require_room(self, fact: Fact) -> None:
        of_author, of_audience, characters = await self._store.facts.count_beside(fact)
        advice = "Delete some first, in my Home tab or with memory.forget."
        if of_author >= (limit := self._settings.facts_per_person):
            raise Refusal(f"One person may have {count(limit, 'fact')} remembered. {advice}")
        if of_audience >= (limit := self._settings.facts_per_audience):
            raise Refusal(f"I keep at most {count(limit, 'fact')} for {audience_words(fact)}. {advice}")
        if fact.is_instruction and characters + len(fact.text) > MAX_INSTRUCTION_CHARS:
            raise Refusal(f"The instructions for one place may have {MAX_INSTRUCTION_CHARS:,} characters. {advice}")


def readable_range(caller: Caller, *, with_workspace: bool) -> FactRange:
    """Gives the facts that everyone who reads this caller's answer may see. A guest may not see the workspace's."""
    channel = caller.posts_to or caller.session.channel
    audiences = [channel_audience(channel)]
    if not (caller.has_outsiders or caller.posts_to):
        audiences += [audience for audience in caller.audiences if audience != EVERYONE]
    if with_workspace:
        audiences.append(EVERYONE)
    return FactRange(caller.workspace, tuple(audiences), channel)


async def managed_range(caller: Caller) -> FactRange:
    """Adds, where only this person is looking, what they said elsewhere, so that they can always delete it."""
    visible = readable_range(caller, with_workspace=await caller.may_read(EVERYONE))
    if caller.readers.is_only(caller.person.id):
        return replace(visible, or_author=caller.person.id)
    return visible


def audience_words(fact: Fact) -> str:
    if fact.audience == EVERYONE:
        return "the whole workspace"
    if fact.audience == dm_audience(fact.author):
        return "you alone"
    return "this channel"


def _audience(caller: Caller, only_here: bool) -> str:
    # What is said in front of another organisation does not become the whole company's knowledge.
    if caller.audience == EVERYONE and (only_here or caller.has_outsiders):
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
