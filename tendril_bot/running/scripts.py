"""Runs the versions that have a source: a script in the sandbox, and a skill by handing over its instructions."""

import asyncio
from collections import defaultdict
from dataclasses import replace

from tendril_bot.domain import Json, Tool
from tendril_bot.gateway.limits import is_long
from tendril_bot.registry import Registry
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox import Job, Result, Sandbox
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.database import Database, require_lease

SOURCES_KEPT = 64


class ScriptExecutor:
    def __init__(self, db: Database, settings: Settings, registry: Registry, sandbox: Sandbox, vault: Vault) -> None:
        self._db = db
        self._settings = settings
        self._registry = registry
        self._sandbox = sandbox
        self._vault = vault
        # One person's slow tools leave half of the sandbox to everyone else.
        self._shares = _halves(settings.max_runs)
        self._long_shares = _halves(settings.max_long_jobs)
        # What `prepare` has read, by its hash, so that `run` need not read it again.
        self._sources: dict[str, str] = {}

    async def prepare(self, tool: Tool) -> Tool:
        code = await self._registry.source(tool)
        self._sources[tool.sha256] = code
        if len(self._sources) > SOURCES_KEPT:
            del self._sources[next(iter(self._sources))]
        # The names of a draft's packages may still need a release.
        return tool if tool.status == "draft" else replace(tool, packages=await self._packages(tool))

    async def run(self, tool: Tool, args: Json, context: RunContext) -> Result:
        assert context.folder is not None
        caller = context.caller
        job = Job(
            code=self._sources.get(tool.sha256) or await self._registry.source(tool),
            args=args,
            folder=context.folder.path,
            packages=await self._packages(tool),
            hosts=tool.definition.hosts,
            writes=tool.definition.writes,
            state=context.state,
            tools=context.tools,
            is_child=context.parent is not None,
            timezone=caller.person.timezone,
            timeout=context.timeout,
            is_held_up=self._db.is_failing,
            progress=context.progress,
            watch=context.watch,
        )
        job = self._vault.equip(job, caller, context.secrets)
        try:
            if job.is_child:
                return await self._sandbox.run(job)
            shares = self._long_shares if is_long(job.timeout, self._settings) else self._shares
            async with shares[caller.workspace, caller.person.id]:
                # The wait for a share may have been long.
                await require_lease()
                return await self._sandbox.run(job)
        finally:
            context.contacted.update(job.contacted)

    async def _packages(self, tool: Tool) -> str:
        if tool.packages is not None:
            return tool.packages
        packages = await self._sandbox.resolve(await self._registry.source(tool))
        await self._registry.lifecycle.pin_packages(tool, packages)
        return packages


def _halves(slots: int) -> dict[tuple[str, str], asyncio.Semaphore]:
    return defaultdict(lambda: asyncio.Semaphore(max(1, slots // 2)))


class SkillExecutor:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def prepare(self, tool: Tool) -> Tool:
        return tool

    async def run(self, tool: Tool, args: Json, context: RunContext) -> Result:
        return Result(ok=True, output=await self._registry.source(tool), error="", seconds=0)
