"""The remembered facts, as people list and delete them."""

from functools import partial

from tendril_bot.domain import EVERYONE, Json, Person, dm_audience
from tendril_bot.memory.rules import managed_range
from tendril_bot.slack.tools.views import when
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.facts import Fact


async def _facts(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    facts = await viewer.services.recall.search(managed_range(viewer.caller), window.query)
    if not window.query:
        facts.sort(key=lambda fact: fact.author != person.id)
    return window.rows(facts, partial(fact_row, person))


FACTS = PagedList("facts", "Memory", _facts, empty="No facts. Tell me “remember that…”, and I will.")


def fact_row(person: Person, fact: Fact) -> Json:
    about = f"Fact {fact.id} · {_audience(fact)} · said by {blocks.quiet_mention(fact.author)} · {when(fact.saved_at)}"
    text = f"“{escape(fact.text)}”\n{about}"
    if not person.manages(fact.author):
        return blocks.section(text)
    delete = blocks.button("Delete", "delete_fact", fact.id)
    return blocks.section(text, blocks.confirmed(delete, "I will no longer remember this. It cannot be undone."))


def _audience(fact: Fact) -> str:
    if fact.audience == EVERYONE:
        return "for the workspace"
    if fact.audience == dm_audience(fact.author):
        return "for you alone"
    return f"for <#{escape(fact.channel)}>"
