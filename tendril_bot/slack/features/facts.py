"""The remembered facts, as people list and delete them."""

from functools import partial

from tendril_bot.domain import EVERYONE, Json, Person, dm_audience
from tendril_bot.memory.rules import managed_range
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window, row_caller
from tendril_bot.slack.reply.answer import undo_button
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.blocks import when
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.facts import Fact


def register(on: Listeners) -> None:
    on.change("delete_fact", _delete_fact)
    on.change("restore_fact", _restore_fact, "restore_fact:.*")


async def _delete_fact(click: Interaction) -> None:
    caller = await row_caller(click)
    fact = await click.services.memory.get(caller, int(click.value))
    async with click.changing():
        await click.services.memory.forget(caller, fact)
    await FACTS.confirm(click, f"Deleted fact {fact.id}: “{fact.text}”", blocks.actions(undo_button(fact.id)))


async def _restore_fact(click: Interaction) -> None:
    caller = await row_caller(click)
    fact = await click.services.memory.get(caller, int(click.value), is_gone=True)
    async with click.changing():
        await click.services.memory.undo(caller, fact)
    await FACTS.confirm(click, f"Brought back fact {fact.id}: “{fact.text}”")


async def _facts(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    facts = await viewer.services.recall.search(await managed_range(viewer.caller), window.query)
    if not window.query:
        facts.sort(key=lambda fact: (not fact.is_instruction, fact.author != person.id))
        facts[:0] = await viewer.services.store.facts.corrected_by_others(viewer.caller.workspace, person.id)
    return window.rows(facts, partial(_row, person))


FACTS = PagedList("facts", "Memory", _facts, empty="No facts. Tell me “remember that…”, and I will.")


def _row(person: Person, fact: Fact) -> Json:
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


def _audience(fact: Fact) -> str:
    if fact.audience == EVERYONE:
        return "for the workspace"
    if fact.audience == dm_audience(fact.author):
        return "for you alone"
    return f"for <#{escape(fact.channel)}>"
