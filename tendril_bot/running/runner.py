"""The one path that runs a capability, whoever asks: arguments, consent, its executor, health and the audit."""

from dataclasses import replace

from tendril_bot.domain import Caller, Json, Kind, Refusal, Run, Tool
from tendril_bot.registry import Registry
from tendril_bot.running.approvals import Approvals
from tendril_bot.running.built_ins import BuiltInExecutor
from tendril_bot.running.checks import scratch_folder, with_files
from tendril_bot.running.context import CheckSkipped, Executor, RunContext
from tendril_bot.running.execution import Execution, checked_args
from tendril_bot.running.family import Families
from tendril_bot.running.guard import Guard
from tendril_bot.running.long_jobs import timed
from tendril_bot.running.permit import Permit, RunPlan
from tendril_bot.running.scripts import ScriptExecutor
from tendril_bot.running.skills import SkillExecutor
from tendril_bot.sandbox import Folder, Sandbox
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.store import Store


class Runner:
    def __init__(
        self, db: Store, settings: Settings, registry: Registry, sandbox: Sandbox, vault: Vault, approvals: Approvals
    ) -> None:
        self._store = db
        self._settings = settings
        self._registry = registry
        self._sandbox = sandbox
        self._approvals = approvals
        self.guard = Guard(db)
        self.built_ins = BuiltInExecutor(settings, registry)
        self.executors: dict[Kind, Executor] = {
            "script": ScriptExecutor(settings, registry, sandbox, vault),
            "skill": SkillExecutor(registry),
            "built_in": self.built_ins,
        }
        self._families = Families(registry, vault, self.built_ins, self.executors)

    async def execute(self, tool: Tool, args: Json, context: RunContext) -> Run:
        """Raises `Refusal` or `NeedsApproval` if the tool did not run, or was stopped before its end."""
        tool.require_enabled(to="run")
        args = checked_args(tool, args)
        folder = Folder(self._settings.session_dir(context.caller.session), self._settings)
        context = replace(context, folder=folder)
        if context.is_check:
            return await self._check(tool, args, context)

        cause = context.cause
        permit = await self._permit(tool, args, context)
        if cause is not None:
            await permit.take_approval()
            await self._approvals.settle_needs(permit, context.caller, cause)
        async with timed(permit.plan.family, context, self._settings) as context:
            run = await self._execution(permit).run(context)
        if cause is not None and permit.found_missing:
            if run.is_possibly_done:
                # The confirmations were for one write, and one was sent.
                permit.given.clear()
            await self._approvals.settle_needs(permit, context.caller, cause)
        if tool.status == "draft" and run.tool.status == "proposed":
            return replace(run, proposal=await self._approvals.propose(context.caller, run.tool))
        return run

    async def pins(self, caller: Caller, tool: Tool) -> dict[str, int]:
        _, *called = (await self._families.resolve(caller, tool)).walk()
        return {member.tool.name: member.tool.version_id for member in called}

    async def _permit(self, tool: Tool, args: Json, context: RunContext) -> Permit:
        caller = context.caller
        family = await self._families.resolve(caller, tool)
        needs = await self.built_ins.needs(tool, args, context)
        family = await self._families.with_secrets(caller, family, needs.secrets)
        plan = RunPlan(family, args, needs)
        if needs.later and needs.later.tool:
            firing = replace(context, caller=needs.later.caller(caller))
            later = await self._families.resolve(firing.caller, needs.later.tool)
            later_needs = await self.built_ins.needs(later.tool, needs.later.args, firing)
            later = await self._families.with_secrets(firing.caller, later, later_needs.secrets)
            plan = replace(plan, later=later, later_needs=later_needs)
        return await self._approvals.permit(plan, context)

    async def _check(self, tool: Tool, args: Json, context: RunContext) -> Run:
        try:
            permit = await self._permit(tool, args, context)
            plan = permit.plan
            if plan.family.writes or plan.needs.changes or plan.needs.confirm:
                raise Refusal("It would change something.")
            if context.cause is not None and await permit.outstanding():
                raise Refusal("It needs an approval.")
        except Refusal as refusal:
            raise CheckSkipped(f"{tool.label} was not checked. {refusal}") from None
        async with scratch_folder(context.caller.session, args, self._settings, self._sandbox) as folder:
            return await with_files(await self._execution(permit).check(replace(context, folder=folder)), folder)

    def _execution(self, permit: Permit) -> Execution:
        return Execution(
            store=self._store,
            settings=self._settings,
            registry=self._registry,
            families=self._families,
            built_ins=self.built_ins,
            executors=self.executors,
            permit=permit,
        )
