"""One permitted run, with its children: each goes to its executor, and is then recorded."""

import asyncio
import itertools
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tendril_bot.domain import EVERYONE, Call, Caller, Json, Kind, Refusal, Run, Tool, channel_audience
from tendril_bot.registry import Registry, check_args
from tendril_bot.running.built_ins import BuiltInExecutor
from tendril_bot.running.checks import ScratchState, require_telling, withhold
from tendril_bot.running.children import Children
from tendril_bot.running.context import CheckSkipped, Executor, RunContext
from tendril_bot.running.family import Families, Member
from tendril_bot.running.permit import Permit
from tendril_bot.sandbox import Result, State
from tendril_bot.sandbox.job import require_shallow
from tendril_bot.settings import Settings
from tendril_bot.store.database import require_lease
from tendril_bot.store.store import Store

# The command line changes tools from another process, so a running tool's standing is polled.
WATCH_SECONDS = 1
POSSIBLY_DONE = (
    "It had already sent a write to {hosts}, so the change was possibly done. Check there before trying again."
)


def checked_args(tool: Tool, args: Json) -> Json:
    require_shallow(args, "The arguments")
    if tool.kind == "built_in":
        # Models often send null for an argument that they mean to leave out.
        args = {name: value for name, value in args.items() if value is not None}
    check_args(tool.definition, args)
    return args


@dataclass
class Execution:
    store: Store
    settings: Settings
    registry: Registry
    families: Families
    built_ins: BuiltInExecutor
    executors: Mapping[Kind, Executor]
    permit: Permit
    _call_numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    async def run(self, context: RunContext) -> Run:
        plan = self.permit.plan
        context = replace(context, keep_consent=self.permit.keep_for, written_to={})
        if not plan.family.writes:
            return await self._run(plan.family, plan.args, context)
        await self.permit.doubts.begin()
        is_sure = False
        try:
            run = await self._run(plan.family, plan.args, context)
            is_sure = not run.is_possibly_done
            return run
        finally:
            await asyncio.shield(self.permit.doubts.end(is_in_doubt=bool(context.written_to) and not is_sure))

    async def check(self, context: RunContext) -> Run:
        plan = self.permit.plan
        label = plan.family.tool.label
        context = replace(context, written_to={}, withheld=[])
        run = await self._run(plan.family, plan.args, context)
        if context.withheld:
            raise CheckSkipped(f"{label} was not checked. It would change something.")
        if self.permit.found_missing:
            raise CheckSkipped(f"{label} was not checked. It needs an approval.")
        require_telling(run)
        return run

    async def _run(self, member: Member, args: Json, context: RunContext) -> Run:
        tool = member.tool
        context = replace(
            context,
            secrets=member.secrets,
            state=self._state(tool, context),
            guard=partial(self.permit.admit_host, member),
            contacted={},
        )
        children = Children(
            member,
            partial(self._run_child, member, context),
            self._call_numbers,
            context.on_child,
            is_top=context.parent is None,
        )
        await self.permit.guard.note_start(member)
        if member.secrets or member.writes:
            # A run that acts in someone's name must be on record even if the process dies during it.
            await self._audit("started", member, context)
        await require_lease()
        try:
            executor = self.executors[tool.kind]
            result = await self._while_in_use(tool, executor.run(tool, args, replace(context, tools=children)))
        except (asyncio.CancelledError, Refusal):
            await self._audit("ran", member, context, "stopped", [*context.contacted])
            raise
        # A Stop that comes now must not lose the record of a run that did happen.
        return await asyncio.shield(self._record(member, args, context, result, children.runs))

    async def _run_child(self, parent: Member, parent_context: RunContext, child: Member, args: Json) -> Run:
        context = replace(parent_context, parent=parent_context, written_to={})
        # The run may have gone on for a while since its family was resolved.
        await self._require_in_use(child.tool)
        args = checked_args(child.tool, args)
        needs = await self.built_ins.needs(child.tool, args, context)
        if context.is_check and (needs.changes or needs.confirm):
            raise withhold(context, child.tool.name)
        child = await self.families.with_secrets(context.caller, child, needs.secrets)
        await self.permit.admit_child(parent, child, needs)
        try:
            return await self._run(child, args, context)
        finally:
            if child.writes:
                parent_context.written_to.update(context.written_to)

    async def _while_in_use(self, tool: Tool, work: Awaitable[Result]) -> Result:
        """Waits for a run, and ends it if the tool is disabled or removed meanwhile."""
        running = asyncio.ensure_future(work)
        try:
            while True:
                await asyncio.wait([running], timeout=WATCH_SECONDS)
                if running.done():
                    return running.result()
                await self._require_in_use(tool)
        finally:
            if running.cancel():
                await asyncio.wait([running])

    async def _require_in_use(self, tool: Tool) -> None:
        if (await self.registry.version_for_review(tool.workspace, tool.version_id)).disabled:
            raise Refusal(f"An admin disabled {tool.name} while it was running, so it was stopped.")

    async def _record(
        self, member: Member, args: Json, context: RunContext, result: Result, children: list[Run]
    ) -> Run:
        if context.parent is None and self.permit.found_missing:
            # Even if the code caught the refusal, it did not do all that it was written to do.
            result = replace(result, ok=False, blameless=True)
        if not result.ok and any(child.blameless for child in children):
            result = replace(result, blameless=True)
        # Code that catches a child's failure cannot undo what the child had sent.
        has_failed = not result.ok or any(child.is_possibly_done for child in children)
        is_possibly_done = member.writes and bool(context.written_to) and has_failed
        told = result
        if is_possibly_done:
            told = _with_warning(result, context)

        tool = member.tool
        run_id = 0
        if context.is_check:
            if member.secrets:
                await self._audit("ran", member, context, "check", result.hosts)
        else:
            run_id, tool = await self._record_live(member, args, context, result, children)

        # A script's own files include those of the scripts that it called, but not those that a built-in saved.
        saved = [path for child in children for path in _saved_by_built_ins(child)]
        return Run(
            id=run_id,
            tool=tool,
            args=args,
            ok=result.ok,
            output=told.output,
            error=told.error,
            seconds=result.seconds,
            hosts=result.hosts,
            files=tuple(dict.fromkeys([*result.files, *saved])),
            children=tuple(children),
            is_possibly_done=is_possibly_done,
            blameless=result.blameless,
        )

    async def _record_live(
        self, member: Member, args: Json, context: RunContext, result: Result, children: list[Run]
    ) -> tuple[int, Tool]:
        """Writes the audit, the health, and the run that a button can repeat. Gives its id and the tool's standing."""
        caller = context.caller
        tool = member.tool
        outcome = "ok" if result.ok else "failed"
        run_id = 0
        recording = self._audit("ran", member, context, outcome, result.hosts)
        if context.parent is None:
            adding = self.store.sessions.add_run(caller.session, Call(tool.name, args, tool.version_id))
            _, run_id = await asyncio.gather(recording, adding)
        else:
            await recording
        if children:
            called = ", ".join(dict.fromkeys(child.tool.label for child in children))
            await self.store.audit.record(caller, "called", tool, outcome=called)
        if result.blameless:
            return run_id, tool
        return run_id, await self.registry.lifecycle.record_run(caller, tool, result.ok, result.error)

    async def _audit(
        self, action: str, member: Member, context: RunContext, outcome: str = "ok", hosts: Sequence[str] | None = None
    ) -> None:
        cause = context.cause
        is_asked_for = context.parent is None and not context.is_check
        await self.store.audit.record_run(
            context.caller,
            action,
            member.tool,
            secrets=member.secrets,
            without_model=is_asked_for and (cause is None or not cause.asks_model),
            outcome=outcome,
            contacted=hosts,
        )

    def _state(self, tool: Tool, context: RunContext) -> State:
        if context.is_check:
            return ScratchState(self.settings.state_kb)
        return self.store.states.of(tool, _place(context.caller), self.settings.state_kb)


def _with_warning(result: Result, context: RunContext) -> Result:
    warning = POSSIBLY_DONE.format(hosts=", ".join(context.written_to))
    if not result.ok:
        return replace(result, error=f"{result.error}\n{warning}")
    if context.parent is None:
        return replace(result, output=f"{result.output.rstrip()}\n\nA tool that it called failed. {warning}")
    # Its output is data for its parent, which gives the warning.
    return result


def _saved_by_built_ins(run: Run) -> list[str]:
    if run.tool.kind != "script":
        return list(run.files)
    return [path for child in run.children for path in _saved_by_built_ins(child)]


def _place(caller: Caller) -> str:
    """Gives the channel or DM under which a tool's state is kept."""
    if caller.audience == EVERYONE:
        return channel_audience(caller.session.channel)
    return caller.audience
