"""Runs a skill, which is to hand over its instructions."""

from tendril_bot.domain import Json, Tool
from tendril_bot.registry import Registry
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox import Result


class SkillExecutor:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def prepare(self, tool: Tool) -> Tool:
        return tool

    async def run(self, tool: Tool, args: Json, context: RunContext) -> Result:
        return Result(ok=True, output=await self._registry.source(tool), error="", seconds=0)
