"""The remembered facts, as people list and delete them."""

from functools import partial

from tendril_bot.domain import EVERYONE, Json, Person, dm_audience
from tendril_bot.memory.rules import managed_range
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.blocks import when
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.facts import Fact


async def _facts(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    facts = await viewer.services.recall.search(await managed_range(viewer.caller), window.query)
    if not window.query:
        facts.sort(key=lambda fact: (not fact.is_instruction, fact.author != person.id))
        facts[:0] = await viewer.services.store.facts.corrected_by_others(viewer.caller.workspace, person.id)
    return window.rows(facts, partial(fact_row, person))


FACTS = PagedList("facts", "Memory", _facts, empty="No facts. Tell me “remember that…”, and I will.")


def fact_row(person: Person, fact: Fact) -> Json:
    kind = "Instruction" if fact.is_instruction else "Fact"
    about = (
        f"{kind} {fact.id} · {_audience(fact)} · said by {blocks.quiet_mention(fact.author)} · {when(fact.saved_at)}"
    )
    text = f"“{escape(fact.text)}”\n{about}"
    if fact.gone_by:
        return blocks.section(f"{text} · corrected by {blocks.quiet_mention(fact.gone_by)}", undo_button(fact.id))
    if not person.manages(fact.author):
        return blocks.section(text)
    return blocks.section(text, blocks.button("Delete", "delete_fact", fact.id))


def undo_button(fact_id: int, label: str = "Undo") -> Json:
    return blocks.button(label, f"restore_fact:{fact_id}", fact_id)


def _audience(fact: Fact) -> str:
    if fact.audience == EVERYONE:
        return "for the workspace"
    if fact.audience == dm_audience(fact.author):
        return "for you alone"
    return f"for <#{escape(fact.channel)}>"
