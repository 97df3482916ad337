"""Runs built-ins: capabilities that are functions of the host."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tendril_bot.consent.plan import Later, Needs
from tendril_bot.domain import Definition, Json, Refusal, Tool
from tendril_bot.domain.errors import Outage, causes
from tendril_bot.gateway.limits import limit_message, limits_for
from tendril_bot.registry import Registry
from tendril_bot.registry.provided import offer_of
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox import Result
from tendril_bot.settings import Settings

__all__ = ["BuiltIn", "BuiltInExecutor", "Later", "Needs", "Output"]


@dataclass(frozen=True)
class Output:
    text: str
    # Paths from `RunContext.save_file` that are delivered with the answer. Other saved files stay in the folder.
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuiltIn:
    definition: Definition
    # A `Refusal` is the run's failure.
    run: Callable[[Json, RunContext], Awaitable[str | Output]]
    # Awaited before anybody is asked, and again after each approval. It changes nothing, and may raise `Refusal`.
    needs: Callable[[Json, RunContext], Awaitable[Needs]] | None = None
    # Its output is the workspace's own material. `RunContext.flow` takes any other origin.
    is_private: bool = False


class BuiltInExecutor:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings = settings
        self._registry = registry
        self._built_ins: dict[str, BuiltIn] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._built_ins

    def add(self, built_in: BuiltIn) -> None:
        self._built_ins[built_in.definition.name] = built_in
        self._registry.provided.add(offer_of(built_in.definition, "built_in"))

    def is_private(self, tool: Tool) -> bool:
        return tool.kind == "built_in" and self._built_ins[tool.name].is_private

    async def needs(self, tool: Tool, args: Json, context: RunContext) -> Needs:
        if tool.kind == "built_in" and (needs := self._built_ins[tool.name].needs):
            return await needs(args, context)
        return Needs()

    async def prepare(self, tool: Tool) -> Tool:
        if tool.name not in self._built_ins:
            raise Refusal(f"{tool.name} works only in Slack.")
        return tool

    async def run(self, tool: Tool, args: Json, context: RunContext) -> Result:
        started = time.monotonic()
        output: str | Output = ""
        error = ""
        limits = limits_for(context.timeout, self._settings)
        try:
            async with asyncio.timeout(limits.tool_timeout):
                output = await self._built_ins[tool.name].run(args, context)
        except Refusal as refusal:
            error = str(refusal)
            if any(isinstance(each, Outage) for each in causes(refusal)):
                context.footnote(Outage())
        except TimeoutError:
            context.written_to[tool.name] = None
            error = limit_message("tool_timeout", limits)
        if isinstance(output, str):
            output = Output(output)
        return Result(
            ok=not error,
            output=output.text,
            error=error,
            seconds=time.monotonic() - started,
            hosts=tuple(context.contacted),
            files=output.files,
        )
