"""Finds every version that a run may call, each with its secrets."""

import re
from collections.abc import Mapping
from dataclasses import replace

from tendril_bot.consent.plan import Member
from tendril_bot.domain import SECRET_NAME_PATTERN, Caller, Kind, Refusal, Tool
from tendril_bot.registry import Registry
from tendril_bot.running.built_ins import BuiltInExecutor
from tendril_bot.running.context import Executor
from tendril_bot.secrets.vault import Vault
from tendril_bot.store.secrets import Secret

# How many levels of calls there may be beneath the tool that was asked for.
MAX_DEPTH = 3
MAX_MEMBERS = 30

_SECRET_ARGUMENT = re.compile(rf"""secret["']?\s{{0,9}}:\s{{0,9}}["'`]({SECRET_NAME_PATTERN})["'`]""")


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
