"""Finds the facts for a request, and offers `memory.save`, `memory.list` and `memory.forget`."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from tendril_bot.domain import Caller, Definition, Json, Refusal
from tendril_bot.domain.text import compact, one_line
from tendril_bot.memory.rules import Memory, audience_words, managed_range, readable_range
from tendril_bot.registry import Registry
from tendril_bot.registry.search.embedder import packed
from tendril_bot.registry.search.text import bounded, parts
from tendril_bot.running.built_ins import BuiltIn, Needs
from tendril_bot.running.context import RunContext
from tendril_bot.settings import Settings
from tendril_bot.store.facts import Fact, FactRange, FactStore

RECALL_CHARS = 2000
# A preference such as "I use metric units" shares no word with the requests that it bears on.
OWN_NEWEST = 3
EMBEDDED_AT_ONCE = 32


class Recall:
    def __init__(self, store: FactStore, settings: Settings, registry: Registry) -> None:
        self._store = store
        self._model = settings.embedding_model
        self._registry = registry

    async def for_request(self, caller: Caller, request: str) -> list[str]:
        """Gives a line for each fact that the model should know, within `RECALL_CHARS`."""
        facts = await self._store.newest_first(readable_range(caller), self._model)
        own = [fact for fact in facts if fact.author == caller.person.id][:OWN_NEWEST]
        matches = await self._matching(facts, request)
        # A request that matches many facts must not crowd out the person's own, nor they the best matches.
        chosen = {fact.id: fact for fact in (*matches[:OWN_NEWEST], *own, *matches)}
        return lines_within(chosen.values(), RECALL_CHARS)

    async def search(self, visible: FactRange, query: str) -> list[Fact]:
        """Gives the facts that match, best first. With no query it gives them all, newest first."""
        if not query.strip():
            return await self._store.newest_first(visible)
        return await self._matching(await self._store.newest_first(visible, self._model), query)

    async def _matching(self, facts: Sequence[Fact], query: str) -> list[Fact]:
        query = bounded(query)
        if not facts or not query:
            return []
        # numpy is slow to import, and many commands never search.
        from tendril_bot.registry.search.ranker import rank_texts

        # Vectors are made here and not on saving, because the search model may not have been loaded then.
        lacking = [fact for fact in facts if fact.vector is None][:EMBEDDED_AT_ONCE]
        made: dict[int, bytes] = {}
        if lacking and (rows := await self._registry.embedder.embed([fact.text for fact in lacking])) is not None:
            made = {fact.id: packed(row) for fact, row in zip(lacking, rows, strict=True)}
            await self._store.save_vectors(self._model, made)
        texts = [(fact.text, made.get(fact.id, fact.vector)) for fact in facts]
        return [
            facts[position] for position in rank_texts(texts, query, await self._registry.embedder.embed(parts(query)))
        ]


def lines_within(facts: Iterable[Fact], room: int) -> list[str]:
    """Words the first facts that fit. A fact's line never changes, which is how a thread is known to have seen it."""
    lines = []
    for fact in facts:
        who = f"{one_line(fact.author_name, 80)} ({fact.author})".strip()
        line = f"Fact {fact.id}, said by {who} on {day_of(fact)}: {compact(fact.text)}"
        room -= len(line) + 1
        if room < 0:
            break
        lines.append(line)
    return lines


def day_of(fact: Fact) -> str:
    return datetime.fromtimestamp(fact.saved_at, UTC).date().isoformat()


def _taking(name: str, schema: Json, *, required: bool = True) -> Json:
    parameters = {"type": "object", "properties": {name: schema}, "additionalProperties": False}
    if required:
        parameters["required"] = [name]
    return parameters


SAVE = Definition(
    "memory.save",
    "Remembers a fact: `text`.",
    triggers=("remember that", "keep this in mind from now on", "make a note of this for next time"),
    hosts=(),
    parameters=_taking("text", {"type": "string", "description": "One sentence that makes sense by itself."}),
)
LIST = Definition(
    "memory.list",
    "Lists facts; optional `query`.",
    triggers=("what do you remember about this", "show your memories"),
    hosts=(),
    parameters=_taking("query", {"type": "string"}, required=False),
)
FORGET = Definition(
    "memory.forget",
    "Deletes a fact by `id`.",
    triggers=("forget that", "stop remembering this, it is no longer true"),
    hosts=(),
    parameters=_taking("id", {"type": "integer"}),
)


def memory_built_ins(memory: Memory, recall: Recall) -> list[BuiltIn]:
    async def save(args: Json, context: RunContext) -> str:
        fact, is_new = await memory.save(context.caller, args["text"])
        if not is_new:
            return f"That is remembered already, as fact {fact.id}."
        if context.caller.posts_to:
            # Those who read the post may not be the fact's audience.
            context.notify(f"Remembered fact {fact.id}.")
        else:
            context.notify(f"Remembered for {audience_words(fact)}, as fact {fact.id}: “{fact.text}”")
        return f"Saved as fact {fact.id}."

    async def list_facts(args: Json, context: RunContext) -> str:
        visible = managed_range(await context.caller.refreshed())
        return compact([_as_json(fact) for fact in await recall.search(visible, args.get("query", ""))])

    async def forget(args: Json, context: RunContext) -> str:
        fact = await memory.forget(await context.caller.refreshed(), int(args["id"]))
        context.notify(f"Deleted fact {fact.id}.")
        return f"Fact {fact.id} is forgotten. Do not rely on it any more."

    return [
        BuiltIn(SAVE, save, needs=_needs_a_person),
        BuiltIn(LIST, list_facts, is_private=True),
        BuiltIn(FORGET, forget, needs=_needs_a_person),
    ]


async def _needs_a_person(args: Json, context: RunContext) -> Needs:
    """A scheduled tool does what its owner chose. A scheduled model may be doing what any message or page told it."""
    cause = context.cause
    if cause is not None and cause.schedule_id is not None and cause.asks_model:
        raise Refusal(
            "Memory changes only when a person asks, and a schedule started this turn."
            " A schedule that runs a tool, with no model, may change it."
        )
    return Needs(changes=True)


def _as_json(fact: Fact) -> Json:
    return {"id": fact.id, "text": fact.text, "by": fact.author_name, "user": fact.author, "on": day_of(fact)}
