"""The one path that runs a capability, whoever asks: arguments, consent, its executor, health and the audit."""

from collections.abc import Mapping
from dataclasses import replace

from tendril_bot.consent.approvals import Approvals
from tendril_bot.consent.flow import Flow
from tendril_bot.consent.ledger import RunLedger
from tendril_bot.consent.permit import Permit
from tendril_bot.consent.plan import RunPlan
from tendril_bot.domain import Caller, Json, Kind, Refusal, Run, Tool
from tendril_bot.registry import Registry
from tendril_bot.running.built_ins import BuiltInExecutor
from tendril_bot.running.checks import require_telling, scratch_folder, with_files
from tendril_bot.running.context import AskPeople, CheckSkipped, Executor, RunContext
from tendril_bot.running.execution import Execution, checked_args
from tendril_bot.running.family import Families, timed
from tendril_bot.running.scripts import ScriptExecutor, SkillExecutor
from tendril_bot.sandbox import Folder, Sandbox
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.store import Store

WOULD_CHANGE = "It would change something."
NEEDS_APPROVAL = "It needs an approval."


class Runner:
    def __init__(
        self, db: Store, settings: Settings, registry: Registry, sandbox: Sandbox, vault: Vault, approvals: Approvals
    ) -> None:
        self._store = db
        self._settings = settings
        self._registry = registry
        self._sandbox = sandbox
        self._approvals = approvals
        self.built_ins = BuiltInExecutor(settings, registry)
        self.executors: dict[Kind, Executor] = {
            "script": ScriptExecutor(db, settings, registry, sandbox, vault),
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
        execution, context = await self._prepare(tool, args, context)
        permit = execution.permit
        if cause is not None:
            await permit.take_approval()
            await execution.ledger.open()
            await self._approvals.settle_needs(permit, cause)
        async with timed(permit.plan.family, context, self._store, self._settings) as context:
            run = await execution.run(context)
        if cause is not None and permit.missing:
            execution.ledger.require_progress()
            permit.is_repeat |= run.is_possibly_done
            await self._approvals.settle_needs(permit, cause)
        if tool.status == "draft" and run.tool.status == "proposed":
            return replace(run, proposal=await self._approvals.propose(context.caller, run.tool))
        return run

    async def pins(self, caller: Caller, tool: Tool) -> dict[str, int]:
        """Gives today's version of all that a tool may call, by name. Where two have one name, the nearer counts."""
        _, *called = (await self._families.resolve(caller, tool, {})).walk()
        called.sort(key=lambda member: member.tool.audience == tool.audience)
        return {member.tool.name: member.tool.version_id for member in called}

    async def _prepare(self, tool: Tool, args: Json, context: RunContext) -> tuple[Execution, RunContext]:
        flow = Flow(self._store, self._settings, context.caller, context.cause)
        context = replace(context, thread_flow=flow)
        call = context.cause and context.cause.call
        plan = await self._plan(tool, args, call.pins if call and call.version_id == tool.version_id else {}, context)
        if (later := plan.needs.later) and later.tool:
            firing = replace(context, caller=later.caller(context.caller))
            plan = replace(plan, later=await self._plan(later.tool, later.args, later.pins, firing))
        await flow.run_versions(plan.members)
        await flow.suppose(context.origins)
        permit = Permit(self._store, self._registry, plan, flow)
        accounted = context.consent.accounted if isinstance(context.consent, AskPeople) else set()
        execution = Execution(
            store=self._store,
            settings=self._settings,
            registry=self._registry,
            families=self._families,
            built_ins=self.built_ins,
            executors=self.executors,
            permit=permit,
            ledger=RunLedger(self._store, permit, accounted, is_rehearsal=context.is_check or context.is_dry),
        )
        return execution, context

    async def _plan(self, tool: Tool, args: Json, pins: Mapping[str, int], context: RunContext) -> RunPlan:
        family = await self._families.resolve(context.caller, tool, pins)
        needs = await self.built_ins.needs(tool, args, context)
        family = await self._families.with_secrets(context.caller, family, needs.secrets)
        return RunPlan(family, args, needs, is_dry=context.is_dry)

    async def _check(self, tool: Tool, args: Json, context: RunContext) -> Run:
        try:
            execution, context = await self._prepare(tool, args, context)
            permit = execution.permit
            if permit.plan.family.writes or permit.plan.needs.changes or permit.plan.needs.confirm:
                raise Refusal(WOULD_CHANGE)
            if context.cause is not None and await permit.outstanding():
                raise Refusal(NEEDS_APPROVAL)
        except Refusal as refusal:
            raise CheckSkipped(f"{tool.label} was not checked. {refusal}") from None
        async with scratch_folder(context.caller.session, args, self._settings, self._sandbox) as folder:
            run = await execution.run(replace(context, folder=folder))
            if run.rehearsed or permit.missing:
                raise CheckSkipped(f"{tool.label} was not checked. {WOULD_CHANGE if run.rehearsed else NEEDS_APPROVAL}")
            require_telling(run)
            return await with_files(run, folder)
