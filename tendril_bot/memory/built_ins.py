"""`memory.save`, `memory.list` and `memory.forget`."""

from dataclasses import replace

from tendril_bot.domain import Definition, Json, Refusal, channel_audience
from tendril_bot.domain.events import Forgotten
from tendril_bot.domain.text import compact
from tendril_bot.domain.tools import taking
from tendril_bot.memory.recall import Recall, day_of, take_origins
from tendril_bot.memory.rules import Memory, audience_words, managed_range
from tendril_bot.running.built_ins import BuiltIn, Needs
from tendril_bot.running.context import RunContext
from tendril_bot.store.facts import Fact

SAVE = Definition(
    "memory.save",
    "Remembers or corrects a fact, or sets a standing instruction for this channel or DM.",
    triggers=(
        "remember that",
        "keep this in mind from now on",
        "no, that has changed, it is different now",
        "in this channel, always answer this way",
    ),
    hosts=(),
    parameters=taking(
        {
            "text": {"type": "string", "description": "One sentence that makes sense by itself."},
            "scope": {"enum": ["channel"], "description": "Known only here."},
            "always": {"type": "boolean", "description": "An instruction for every answer here."},
            "replaces": {"type": "integer", "description": "The id of the fact that it corrects."},
        },
        "text",
    ),
)
LIST = Definition(
    "memory.list",
    "Lists or searches remembered facts and instructions. Returns [{id, text, by, user, on, always}].",
    triggers=("what do you remember about this", "show your memories"),
    hosts=(),
    parameters=taking({"query": {"type": "string"}}),
)
FORGET = Definition(
    "memory.forget",
    "Deletes a remembered fact or instruction, or with `undo` brings one back.",
    triggers=("forget that", "stop remembering this, it is no longer true"),
    hosts=(),
    parameters=taking({"id": {"type": "integer"}, "undo": {"type": "boolean"}}, "id"),
)


def memory_built_ins(memory: Memory, recall: Recall) -> list[BuiltIn]:
    async def corrected(args: Json, context: RunContext) -> tuple[Fact | None, bool]:
        """Gives the fact that is replaced, and whether the new one is an instruction. A correction keeps its kind."""
        old = await memory.get(context.caller, int(args["replaces"])) if "replaces" in args else None
        return old, args.get("always", bool(old and old.is_instruction))

    async def save(args: Json, context: RunContext) -> str:
        caller = context.caller
        old, always = await corrected(args, context)
        only_here = "scope" in args or bool(old and old.audience == channel_audience(caller.session.channel))
        # An instruction is a person's own words, or else they have confirmed it.
        origins = () if always else await context.flow.held()
        fact, is_new = await memory.save(
            caller, args["text"], only_here=only_here, always=always, replaces=old, origins=origins
        )
        if not is_new:
            return f"That is remembered already, as fact {fact.id}."
        done = f"{fact.author_name} set an instruction" if always else "Remembered"
        context.notify(f"{done} for {audience_words(fact)}, as {_quoted(fact, context)}")
        if old:
            context.notify(f"It replaces {_quoted(old, context)}")
            context.footnote(Forgotten(old.id))
        return f"Saved as fact {fact.id}."

    async def saving_needs(args: Json, context: RunContext) -> Needs:
        """A page or a file could have the model plant an instruction, which then bears on every turn."""
        needs = await _needs_a_person(args, context)
        old, always = await corrected(args, context)
        if always or (old and (old.is_instruction or not context.caller.person.manages(old.author))):
            _require_in_the_open(context)
        if always and await context.flow.has_read():
            return replace(needs, confirm="I will follow this instruction on every turn here.")
        return needs

    async def list_facts(args: Json, context: RunContext) -> str:
        visible = await managed_range(await context.caller.refreshed())
        facts = await recall.search(visible, args.get("query", ""))
        await take_origins(context.flow, facts)
        return compact([_as_json(fact) for fact in facts])

    async def forget(args: Json, context: RunContext) -> str:
        caller = context.caller
        is_undo = args.get("undo", False)
        fact = await memory.get(caller, int(args["id"]), is_gone=is_undo)
        if is_undo:
            if fact.is_instruction:
                _require_in_the_open(context)
            await memory.undo(caller, fact)
            context.notify(f"Brought back {_quoted(fact, context)}")
            return f"Fact {fact.id} holds again."
        await memory.forget(caller, fact)
        context.notify(f"Deleted {_quoted(fact, context)}")
        context.footnote(Forgotten(fact.id))
        return f"Fact {fact.id} is forgotten. Do not rely on it any more."

    return [
        BuiltIn(SAVE, save, needs=saving_needs),
        BuiltIn(LIST, list_facts),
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


def _require_in_the_open(context: RunContext) -> None:
    """An instruction or a correction bears on others, so they must be able to see a person ask for it."""
    cause = context.cause
    if context.parent or context.caller.also_sees or (cause and cause.schedule_id is not None):
        raise Refusal("Only a person who asks me in a thread can set an instruction or correct a colleague's fact.")


def _quoted(fact: Fact, context: RunContext) -> str:
    if context.caller.posts_to:
        # Those who read the post may not be the fact's audience.
        return f"fact {fact.id}."
    whose = "" if fact.author == context.caller.person.id else f", said by {fact.author_name}"
    return f"fact {fact.id}{whose}: “{fact.text}”"


def _as_json(fact: Fact) -> Json:
    return {
        "id": fact.id,
        "text": fact.text,
        "by": fact.author_name,
        "user": fact.author,
        "on": day_of(fact),
        "always": fact.is_instruction,
    }
