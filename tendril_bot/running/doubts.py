"""Remembers the writes that may or may not have had effect, so that none is repeated unasked."""

import hashlib
import json
from functools import cached_property

from tendril_bot.domain import Json, Tool
from tendril_bot.domain.sources import Firing
from tendril_bot.running.context import RunContext
from tendril_bot.running.family import Member
from tendril_bot.store.store import Store

# Stands in for the arguments of a write that is still running, which no other thread need be careful of.
RUNNING = ""


class Doubts:
    """The doubts that bear on one run: of the same person's writes in this thread, or with the same arguments."""

    def __init__(self, store: Store, context: RunContext, family: Member, args: Json) -> None:
        self._consents = store.consents
        self._caller = context.caller
        self._cause = context.cause
        self._family = family
        self._args = args

    async def exist(self) -> bool:
        if self._cause is None:
            return False
        keys = []
        for tool in self._writers:
            keys += await self._consents.doubts(self._caller, tool, self._args_hash)
        if isinstance(self._cause.source, Firing):
            # A schedule's next firing is new work, and no retry.
            return self._cause.key in keys
        return bool(keys)

    async def begin(self) -> None:
        """Puts the write in doubt until `end`, because the process may die in between."""
        await self._add(RUNNING)

    async def end(self, *, is_in_doubt: bool) -> None:
        if is_in_doubt:
            await self._add(self._args_hash)
            return
        for tool in self._writers:
            await self._consents.end_doubt(self._caller, tool, self._args_hash)

    async def _add(self, args_hash: str) -> None:
        if self._cause is not None:
            for tool in self._writers:
                await self._consents.add_doubt(self._caller, tool, args_hash, self._cause.key)

    @cached_property
    def _writers(self) -> list[Tool]:
        """The children count too, or the same write could be repeated by running one of them directly."""
        return [member.tool for member in self._family.walk() if member.writes]

    @cached_property
    def _args_hash(self) -> str:
        return hashlib.sha256(json.dumps(self._args, sort_keys=True).encode()).hexdigest()
