"""A version that is about to run, with every version that its code may call."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tendril_bot.domain import PROVIDED, SECRET_NAME_PATTERN, Caller, Kind, Refusal, Tool
from tendril_bot.registry import Registry
from tendril_bot.running.built_ins import BuiltInExecutor
from tendril_bot.running.context import Executor
from tendril_bot.secrets.vault import Vault
from tendril_bot.store.secrets import Secret

# How many levels of calls there may be beneath the tool that was asked for.
MAX_DEPTH = 3
MAX_MEMBERS = 30

_SECRET_ARGUMENT = re.compile(rf"""secret["']?\s{{0,9}}:\s{{0,9}}["'`]({SECRET_NAME_PATTERN})["'`]""")


@dataclass(frozen=True)
class Member:
    tool: Tool
    secrets: tuple[Secret, ...]
    # By the names in its `uses`.
    children: Mapping[str, "Member"]
    # It is an MCP tool, or a built-in whose output is not public.
    is_private: bool

    def walk(self) -> Iterator["Member"]:
        """Gives this member and all beneath it."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    @property
    def writes(self) -> bool:
        """Says whether it writes, or may call a tool that does."""
        return any(member.tool.definition.writes for member in self.walk())

    @property
    def identity(self) -> str:
        """What a confirmation is bound to. Tendril's own tools change with a release, which voids no consent."""
        if self.tool.audience == PROVIDED and self.tool.kind != "mcp":
            return self.tool.name
        return str(self.tool.version_id)

    @property
    def descendants(self) -> str:
        """The identities of all that it may call, as one text."""
        return ",".join(sorted({member.identity for member in self.walk() if member is not self}))


class Families:
    def __init__(
        self, registry: Registry, vault: Vault, built_ins: BuiltInExecutor, executors: Mapping[Kind, Executor]
    ) -> None:
        self._registry = registry
        self._vault = vault
        self._built_ins = built_ins
        self._executors = executors

    async def resolve(self, caller: Caller, tool: Tool) -> Member:
        """Fixes the version behind each name in `uses`. Refuses a family of which any member cannot run."""
        return await self._resolve(caller, tool, ancestors=(), found=[])

    async def with_secrets(self, caller: Caller, member: Member, names: tuple[str, ...]) -> Member:
        """Treats the secrets that a built-in's arguments name as if it had declared them."""
        if not names:
            return member
        tool = replace(member.tool, definition=replace(member.tool.definition, secrets=names))
        return replace(member, tool=tool, secrets=await self._secrets(caller, tool))

    async def _resolve(self, caller: Caller, tool: Tool, ancestors: tuple[Tool, ...], found: list[Tool]) -> Member:
        _require_bounded(tool, ancestors, found)
        found.append(tool)
        tool.require_enabled(to="run")
        secrets = await self._secrets(caller, tool)
        if tool.kind not in self._executors:
            raise Refusal(f"{tool.name} cannot run here.")
        tool = await self._executors[tool.kind].prepare(tool)
        children = {}
        for name in tool.definition.uses:
            used = await self._registry.uses.used(caller, tool, name)
            child = await self._resolve(caller, used, (*ancestors, tool), found)
            children[name] = await self._with_foreseen_secrets(caller, tool, child)
        is_private = tool.kind == "mcp" or self._built_ins.is_private(tool)
        return Member(tool, secrets, children, is_private)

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
