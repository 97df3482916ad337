"""A run's family: every version that it may call, each with its secrets, and the bounds on those calls."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace

from tendril_bot.consent.plan import Member
from tendril_bot.domain import SECRET_NAME_PATTERN, Caller, Json, Kind, Refusal, Run, Tool
from tendril_bot.domain.text import clip, head_and_tail
from tendril_bot.gateway.limits import is_long
from tendril_bot.registry import Registry
from tendril_bot.running.built_ins import BuiltInExecutor
from tendril_bot.running.context import Executor, RunContext
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.queue import without_slot
from tendril_bot.store.secrets import Secret
from tendril_bot.store.store import Store

# How many levels of calls there may be beneath the tool that was asked for.
MAX_DEPTH = 3
MAX_MEMBERS = 30

_SECRET_ARGUMENT = re.compile(rf"""secret["']?\s{{0,9}}:\s{{0,9}}["'`]({SECRET_NAME_PATTERN})["'`]""")

# For a run and all beneath it.
MAX_CALLS = 100
# Children take no slot of the sandbox, so their number is bounded here. Deeper down they run one at a time.
MAX_SIDE_BY_SIDE = 4
KEPT_OUTPUT_CHARS = 500
ERROR_CHARS = 2000


class Families:
    def __init__(
        self, registry: Registry, vault: Vault, built_ins: BuiltInExecutor, executors: Mapping[Kind, Executor]
    ) -> None:
        self._registry = registry
        self._vault = vault
        self._built_ins = built_ins
        self._executors = executors

    async def resolve(self, caller: Caller, tool: Tool, pins: Mapping[str, int]) -> Member:
        """Fixes the version behind each name in `uses`. Refuses a family of which any member cannot run."""
        return await self._resolve(caller, tool, pins, ancestors=(), found=[])

    async def with_secrets(self, caller: Caller, member: Member, names: tuple[str, ...]) -> Member:
        """Treats the secrets that a built-in's arguments name as if it had declared them."""
        if not names:
            return member
        tool = replace(member.tool, definition=replace(member.tool.definition, secrets=names))
        return replace(member, tool=tool, secrets=await self._secrets(caller, tool))

    async def _resolve(
        self, caller: Caller, tool: Tool, pins: Mapping[str, int], ancestors: tuple[Tool, ...], found: list[Tool]
    ) -> Member:
        _require_bounded(tool, ancestors, found)
        found.append(tool)
        tool.require_enabled(to="run")
        secrets = await self._secrets(caller, tool)
        if tool.kind not in self._executors:
            raise Refusal(f"{tool.name} cannot run here.")
        tool = await self._executors[tool.kind].prepare(tool)
        children = {}
        for name in tool.definition.uses:
            used = await self._registry.uses.used(caller, tool, name, pins.get(name))
            child = await self._resolve(caller, used, pins, (*ancestors, tool), found)
            children[name] = await self._with_foreseen_secrets(caller, tool, child)
        return Member(tool, secrets, children, self._built_ins.is_private(tool))

    async def _secrets(self, caller: Caller, tool: Tool) -> tuple[Secret, ...]:
        return tuple(await self._vault.declared_by(caller, tool, with_own=True))

    async def _with_foreseen_secrets(self, caller: Caller, parent: Tool, child: Member) -> Member:
        """Gives a built-in the secrets that its parent's code names for it, so that they are approved in advance."""
        parameters = child.tool.definition.parameters or {}
        if child.tool.kind != "built_in" or "secret" not in parameters.get("properties", {}):
            return child
        written = set(_SECRET_ARGUMENT.findall(await self._registry.source(parent))) - set(parent.definition.secrets)
        usable = await self._vault.usable(caller, with_own=True)
        return await self.with_secrets(caller, child, tuple(name for name in usable if name in written))


def _require_bounded(tool: Tool, ancestors: tuple[Tool, ...], found: list[Tool]) -> None:
    path = " → ".join(link.name for link in (*ancestors, tool))
    if any(ancestor.id == tool.id for ancestor in ancestors):
        raise Refusal(f"Tools may not call each other in a circle: {path}.")
    if len(ancestors) > MAX_DEPTH:
        raise Refusal(f"Calls between tools may go {MAX_DEPTH} levels deep, and these go deeper: {path}.")
    if len(found) > MAX_MEMBERS:
        raise Refusal(f"{found[0].name} may use {MAX_MEMBERS} tools in all, counting those that they use.")


class Children:
    """What stands behind `tools.call` in one run."""

    def __init__(
        self,
        parent: Member,
        run_child: Callable[[Member, Json], Awaitable[Run]],
        call_numbers: Iterator[int],
        on_child: Callable[[Run], None] | None,
        *,
        is_top: bool,
    ) -> None:
        self.runs: list[Run] = []
        self._parent = parent
        self._run_child = run_child
        self._call_numbers = call_numbers
        self._on_child = on_child
        self._turns = asyncio.Semaphore(MAX_SIDE_BY_SIDE if is_top else 1)
        self._in_doubt: set[str] = set()

    async def call(self, name: str, args: Json) -> str:
        child = self._parent.children.get(name)
        if child is None:
            raise Refusal(f"This tool may not call {clip(name)}. Register it again with that name in definition.uses.")
        if next(self._call_numbers) >= MAX_CALLS:
            raise Refusal(f"One run may make {MAX_CALLS} calls to other tools. Have each call do more.")
        async with self._turns:
            if name in self._in_doubt:
                raise Refusal(f"A write by {name} may have had effect before it failed, so it is not called again.")
            run = await self._run_child(child, args)
            if run.is_possibly_done:
                self._in_doubt.add(name)
        kept = replace(run, output=clip(run.output, KEPT_OUTPUT_CHARS))
        self.runs.append(kept)
        if self._on_child is not None:
            self._on_child(kept)
        if not run.ok:
            raise Refusal(f"{run.tool.label} failed: {head_and_tail(run.error, ERROR_CHARS)}")
        return run.output


@asynccontextmanager
async def timed(family: Member, context: RunContext, store: Store, settings: Settings) -> AsyncIterator[RunContext]:
    """Gives the context with the run's time limit. A tool that may call a long job is one itself.

    A long job holds no turn slot, and its turn's clock stands still.
    """
    longest = max(member.tool.definition.timeout or 0 for member in family.walk())
    if not is_long(longest, settings):
        yield replace(context, timeout=family.tool.definition.timeout)
        return
    if context.cause is not None:
        await store.messages.note_long_job(context.cause)
    with context.off_the_clock():
        async with without_slot():
            yield replace(context, timeout=longest)
