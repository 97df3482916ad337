"""A run that declares more time than the operator's limit. It holds no turn slot, and its turn's clock stands still."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from tendril_bot.consent.plan import Member
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox.limits import is_long
from tendril_bot.settings import Settings
from tendril_bot.store.queue import without_slot
from tendril_bot.store.store import Store


@asynccontextmanager
async def timed(family: Member, context: RunContext, store: Store, settings: Settings) -> AsyncIterator[RunContext]:
    """Gives the context with the run's time limit. A tool that may call a long job is one itself."""
    longest = max(member.tool.definition.timeout or 0 for member in family.walk())
    if not is_long(longest, settings):
        yield replace(context, timeout=family.tool.definition.timeout)
        return
    if context.cause is not None:
        await store.messages.note_long_job(context.cause)
    with context.off_the_clock():
        async with without_slot():
            yield replace(context, timeout=longest)
