"""One permitted run, with its children: each goes to its executor, and is then recorded."""

import asyncio
import itertools
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tendril_bot.consent.addresses import links_in
from tendril_bot.consent.ledger import RunLedger, Sending
from tendril_bot.consent.origins import OUTSIDE, host_and_port, private
from tendril_bot.consent.permit import Permit
from tendril_bot.consent.plan import Member, Needs
from tendril_bot.domain import Answer, Call, Json, Kind, Refusal, Run, Tool, Write
from tendril_bot.domain.text import compact
from tendril_bot.gateway.job import require_shallow
from tendril_bot.registry import Registry, check_args
from tendril_bot.running.built_ins import BuiltInExecutor
from tendril_bot.running.context import Executor, RunContext
from tendril_bot.running.family import Children, Families
from tendril_bot.running.state import RunState
from tendril_bot.running.watch import ScriptWatch
from tendril_bot.sandbox import Result
from tendril_bot.settings import Settings
from tendril_bot.store.database import require_lease
from tendril_bot.store.store import Store
from tendril_bot.store.writes import Outcome

# The command line changes tools from another process, so a running tool's standing is polled.
WATCH_SECONDS = 1
POSSIBLY_DONE = "It had already sent a write to {}, so the change was possibly done. Check there before trying again."
DONE = "Before it failed, it made a change at {}. That was done, so do not make it again."
REFUSED = "A write to {} was refused, so that one changed nothing."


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
    ledger: RunLedger
    _call_numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    _states: dict[int, RunState] = field(default_factory=dict)

    async def run(self, context: RunContext) -> Run:
        plan = self.permit.plan
        origins = frozenset(private(await self.permit.flow.held()))
        run = None
        try:
            context = replace(context, keep_consent=self.permit.keep_for)
            run = await self._run(plan.family, plan.args, plan.needs, context)
        finally:
            await asyncio.shield(self._wind_up(run))
        rehearsed = tuple(self.ledger.rehearsed) if self.ledger.is_rehearsal else None
        return replace(run, origins=origins, rehearsed=rehearsed, remarks=self.ledger.remarks())

    async def _wind_up(self, run: Run | None) -> None:
        await self.permit.flow.save_links()
        # A run that waits for a card, or a firing that was cut short, starts again and must find the state as it was.
        if self.ledger.holds_back or (run is None and self.permit.flow.schedule):
            return
        is_ok = run is not None and run.ok
        if is_ok or self.ledger.replayed or _had_effect(self.ledger.sent):
            for state in self._states.values():
                await state.keep(self.permit.plan.digest)
        if is_ok:
            await self.ledger.close()

    async def _run(self, member: Member, args: Json, needs: Needs, context: RunContext) -> Run:
        tool = member.tool
        watch = ScriptWatch(member, self.permit, self.ledger, self.settings)
        state = self._state(tool, context)
        unchanged = dict(state.changes)

        async def guard(host: str, port: int) -> None:
            await self.permit.admit(member, [host_and_port(host, port)])

        context = replace(
            context, secrets=member.secrets, state=state, guard=guard, watch=watch, contacted={}, written_to={}
        )
        children = Children(
            member,
            partial(self._run_child, member, context),
            self._call_numbers,
            context.on_child,
            is_top=context.parent is None,
        )
        if tool.kind != "script" and (tool.definition.writes or needs.changes or needs.confirm):
            sending = await self.ledger.begin(member, Write.of_call(tool.name, args), needs)
            if sending.answer is not None:
                return Run(0, tool, args, True, sending.answer.body.decode(), "", 0, (), ())
            args = sending.write.fields
            watch.sent.append(sending)
        elif tool.kind == "mcp" and context.parent:
            await self.permit.admit(member, (), args)

        try:
            result = await self._execute(member, args, replace(context, tools=children), watch)
        except (asyncio.CancelledError, Refusal):
            await self._audit("ran", member, context, "stopped", [*context.contacted])
            raise
        if not result.ok and context.parent and not _had_effect(watch.sent):
            # Its caller may catch the failure, and end well.
            state.changes = unchanged
        # A Stop that comes now must not lose the record of a run that did happen.
        return await asyncio.shield(self._record(member, args, context, result, children.runs, watch.sent))

    async def _execute(self, member: Member, args: Json, context: RunContext, watch: ScriptWatch) -> Result:
        tool = member.tool
        flow = self.permit.flow
        result = None
        try:
            if member.secrets or member.writes:
                # A run that acts in someone's name must be on record even if the process dies during it.
                await self._audit("started", member, context)
            if tool.kind == "mcp" or (tool.kind != "script" and (member.origins or not watch.sent)):
                await flow.add({OUTSIDE, *member.origins})
            await require_lease()
            result = await self._while_in_use(tool, self.executors[tool.kind].run(tool, args, context))
        finally:
            if tool.kind != "script" and watch.sent:
                answer = Answer(200, {}, result.output.encode(errors="replace")) if result else None
                await self.ledger.end(watch.sent[0], _outcome(tool, result, context), answer)
            await watch.settled()
        if tool.kind == "mcp":
            flow.saw(links_in(result.output, asked=compact(args)), is_public=False)
        return result

    async def _run_child(self, parent: Member, parent_context: RunContext, child: Member, args: Json) -> Run:
        context = replace(parent_context, parent=parent_context)
        # The run may have gone on for a while since its family was resolved.
        await self._require_in_use(child.tool)
        args = checked_args(child.tool, args)
        needs = await self.built_ins.needs(child.tool, args, context)
        child = await self.families.with_secrets(context.caller, child, needs.secrets)
        await self.permit.admit_child(parent, child, needs)
        return await self._run(child, args, needs, context)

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
        self, member: Member, args: Json, context: RunContext, result: Result, children: list[Run], sent: list[Sending]
    ) -> Run:
        if context.parent is None and self.permit.missing:
            # Even if the code caught the refusal, it did not do all that it was written to do.
            result = replace(result, ok=False, blameless=True)
        if not result.ok and (
            self.permit.was_overruled or self.ledger.rehearsed or any(child.blameless for child in children)
        ):
            result = replace(result, blameless=True)
        # Code that catches a failure cannot undo what was sent.
        if context.parent is None:
            sent = self.ledger.sent
        is_possibly_done = any(each.outcome == "possibly_done" for each in sent)
        told = _with_warnings(result, sent, is_top=context.parent is None)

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

    def _state(self, tool: Tool, context: RunContext) -> RunState:
        state = RunState(self.store, self.permit.flow, tool, self.settings.state_kb, is_scratch=context.is_check)
        return self._states.setdefault(tool.id, state)


def _had_effect(sent: list[Sending]) -> bool:
    return any(each.outcome in ("done", "possibly_done") for each in sent)


def _outcome(tool: Tool, result: Result | None, context: RunContext) -> Outcome:
    """Gives what came of a call to a built-in or an MCP tool. With no result, it was cut short."""
    if result and result.ok:
        return "done"
    if context.written_to or (result is None and tool.kind == "built_in"):
        return "possibly_done"
    return "refused"


def _with_warnings(result: Result, sent: list[Sending], *, is_top: bool) -> Result:
    def places(outcome: Outcome) -> str:
        return ", ".join(
            dict.fromkeys(each.write.host or each.write.method for each in sent if each.outcome == outcome)
        )

    warning = POSSIBLY_DONE.format(places("possibly_done")) if places("possibly_done") else ""
    if not result.ok:
        done = DONE.format(places("done")) if places("done") else ""
        refused = (
            REFUSED.format(places("refused")) if any(each.write.host for each in sent) and places("refused") else ""
        )
        return replace(result, error="\n".join(filter(None, [result.error, done, warning, refused])))
    # A child's output is data for its parent, which gives the warning.
    return replace(result, output=f"{result.output.rstrip()}\n\n{warning}") if warning and is_top else result


def _saved_by_built_ins(run: Run) -> list[str]:
    if run.tool.kind != "script":
        return list(run.files)
    return [path for child in run.children for path in _saved_by_built_ins(child)]
