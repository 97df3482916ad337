"""`execute`: runs a tool as a step of the turn, and words the result for the model."""

import asyncio
import json
import re
from dataclasses import dataclass, replace

from tendril_bot.agent.changes import check_change, held_news
from tendril_bot.agent.scope import Report, Scope, text_input
from tendril_bot.consent.approvals import NeedsApproval
from tendril_bot.consent.cards import rehearsal
from tendril_bot.domain import Json, Message, Refusal, Run, Tool
from tendril_bot.domain.text import clip, compact, fenced, head_and_tail, redacted
from tendril_bot.registry import parse_args
from tendril_bot.registry.definition import parse_flag
from tendril_bot.running.context import AskPeople, RunContext
from tendril_bot.secrets.errors import MissingSecrets

ERROR_CHARS = 4000
CHILDREN_SHOWN = 8
WAITS = (
    "Not run yet: it is waiting for approval. Once approved it runs, and you get the result."
    " If the person changes their mind, execute approval.withdraw."
)
# A line of output that shows the model a picture from the thread's folder, which is not posted.
PICTURE = re.compile(r"^\[Picture: (.+)\]$", re.MULTILINE)


@dataclass(frozen=True)
class RunOptions:
    is_final: bool
    is_dry: bool

    @classmethod
    def of(cls, given: Json) -> "RunOptions":
        return cls(*(bool(parse_flag(name, given.get(name))) for name in ("final", "dry_run")))


class Outputs:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._limit = scope.services.settings.result_chars
        # The outputs that this turn has saved, with their paths.
        self._kept: dict[str, str] = {}

    async def keep(self, run: Run) -> str:
        """Saves the run's full output in the thread's folder, and returns its path."""
        if run.output not in self._kept:
            try:
                self._kept[run.output] = await asyncio.to_thread(self._write, run)
            except Refusal as refusal:
                raise Refusal(f"The full output could not be kept. {refusal}") from None
        return self._kept[run.output]

    async def for_model(self, run: Run) -> str:
        if len(run.output) <= self._limit:
            return run.output
        try:
            whereabouts = f"The full output is in this thread's folder: {await self.keep(run)}"
        except Refusal as refusal:
            whereabouts = str(refusal)
        return f"{head_and_tail(run.output, self._limit)}\n[{whereabouts}]"

    async def as_answer(self, run: Run) -> str:
        """Returns the latest run's output as Markdown for people, and attaches the whole of a long one."""
        shown = _as_markdown(run.output.strip(), self._limit)
        if len(run.output) <= self._limit:
            return shown
        try:
            path = await self.keep(run)
        except Refusal as refusal:
            return f"{shown}\n\n{refusal}"
        self._scope.progress.runs[-1] = replace(run, files=(*run.files, path))
        return shown

    def _write(self, run: Run) -> str:
        folder = self._scope.folder
        schedule = self._scope.cause.schedule_id
        if schedule is None:
            return folder.write(f"{run.tool.name}-output.txt", run.output.encode())
        # Each firing replaces the files of the one before, or a schedule would fill the folder.
        name = f"schedule-{schedule}-output-{len(self._kept) + 1}.txt"
        folder.discard([name])
        return folder.write(name, run.output.encode())


def _as_markdown(output: str, limit: int) -> str:
    """Leaves a digest to be read as it is, and shows JSON as code."""
    shown = head_and_tail(output, limit)
    try:
        is_json = isinstance(json.loads(output), dict | list)
    except (ValueError, RecursionError):
        return shown
    return fenced(shown, "json") if is_json else shown


class Executing:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._progress = scope.progress
        self._children = 0
        self.outputs = Outputs(scope)

    async def handle(self, given: Json) -> Report:
        try:
            name = text_input(given, "name").strip()
            args = parse_args(given.get("args"))
            options = RunOptions.of(given)
            if not name or "code" in given:
                raise Refusal("execute takes a stored tool's `name`, never code. Store code with registerCapability.")
            tool = await self._scope.tool_named(name)
        except Refusal:
            with self._progress.step("run", f"Could not run {given.get('name') or 'a tool'}"):
                raise
        return await self.run_and_report(tool, args, options)

    async def run_and_report(self, tool: Tool, args: Json, options: RunOptions) -> Report:
        if self._progress.is_waiting:
            raise Refusal("Not run: an earlier run is waiting for approval. Call this again afterwards.")
        # After an approval, only the model could make the other calls of its reply again.
        run = await self.run(tool, args, is_final=options.is_final and self._scope.is_only_call, is_dry=options.is_dry)
        if run is None:
            return Report(WAITS)
        return await self.conclude(tool, run, options.is_final)

    async def conclude(self, tool: Tool, run: Run, is_final: bool) -> Report:
        """Returns the whole report of a run, with an answer if it was final and nothing needs explaining."""
        report = await self.report(run)
        if news := " ".join(filter(None, [*run.remarks, await self.news(tool, run)])):
            return replace(report, text=f"{report.text}\n[{news}]")
        is_for_model = tool.kind == "skill" or PICTURE.search(run.output) or run.output in self._progress.unstored
        if is_final and run.ok and (run.output.strip() or run.files) and not is_for_model:
            return replace(report, answer=await self.outputs.as_answer(run))
        return report

    async def run(self, tool: Tool, args: Json, *, is_final: bool = False, is_dry: bool = False) -> Run | None:
        """Runs a version, and checks it if it is a change. Returns None if the run waits for approval."""
        run = await self._run_as_step(tool, args, replace(self._scope.cause, is_final=is_final), is_dry)
        if run is None:
            return None
        if run.rehearsed is not None:
            own = "" if tool.kind != "script" and run.rehearsed else run.output.rstrip()
            run = replace(run, output=f"{rehearsal(run.rehearsed)}\n\n{own}".strip())
        # On the receipt at once, because the check may be stopped.
        self._progress.runs.append(run)
        if run.ok and run.tool.status == "draft" and not run.tool.is_one_off:
            checked, proposal = await check_change(self._scope, run.tool)
            run = replace(run, tool=checked, proposal=proposal)
            self._progress.runs[-1] = run
        if run.proposal:
            self._progress.approvals.append(run.proposal)
        return run

    async def report(self, run: Run) -> Report:
        if not run.ok and run.tool.kind == "built_in":
            return Report(run.error, ok=False)
        if run.tool.kind == "skill":
            return Report(f"[The team's instructions. Follow them for this request.]\n{run.output}")
        output = await self.outputs.for_model(run)
        if not run.ok:
            lines = [f"{run.tool.label} failed:", head_and_tail(run.error, ERROR_CHARS)]
            if output.strip():
                lines += ["It printed:", output]
            if run.rehearsed:
                lines.append("[A dry run answers each write with 200 and {}. Have the code cope with that.]")
            return Report("\n".join(lines), ok=False)
        lines = [output.rstrip() or "(no output)"]
        if run.files:
            lines.append(f"[Delivered with your answer: {clip(', '.join(run.files), 1000)}]")
        if run.proposal:
            lines.append("[This version is used in this thread. Others get it once the tool's owner accepts it.]")
        return Report("\n".join(lines), files=tuple(dict.fromkeys([*PICTURE.findall(run.output), *run.files])))

    async def news(self, before: Tool, run: Run) -> str:
        """Returns what the model must pass on about a change that this run proved. Mostly there is nothing."""
        if before.status != "draft":
            return ""
        if run.tool.held:
            return held_news(self._scope, run.tool)
        if run.tool.is_current and run.tool.version > 1:
            return await self._schedules_left_behind(run.tool)
        return ""

    async def _schedules_left_behind(self, tool: Tool) -> str:
        schedules = await self._scope.services.schedules.pinning(self._scope.caller, tool)
        if not schedules:
            return ""
        ids = clip(", ".join(str(schedule.id) for schedule in schedules), 300)
        return f"These schedules still run an older version of {tool.name}: {ids}. Tell the person so."

    async def _run_as_step(self, tool: Tool, args: Json, cause: Message, is_dry: bool) -> Run | None:
        scope = self._scope
        context = RunContext(
            scope.caller,
            AskPeople(cause, scope.accounted),
            is_dry=is_dry,
            on_child=self._show_child,
            notify=self._progress.notify,
            footnote=self._progress.footnote,
            never_store=self._progress.never_store,
            progress=self._progress.update,
            off_the_clock=self._progress.off_the_clock,
        )
        self._children = 0
        with self._progress.step("run", f"Running {tool.label}", compact(args), tool.label) as ending:
            ending.title = f"Did not run {tool.label}"
            try:
                run = await scope.services.runner.execute(tool, args, context)
            except NeedsApproval as waiting:
                self._progress.approvals.append(waiting.approval)
                ending.title = f"Asked for approval to run {tool.label}"
                return None
            except MissingSecrets as missing:
                self._progress.missing_secrets |= missing.wanted
                raise
            except asyncio.CancelledError:
                ending.title = f"Stopped {tool.label}"
                raise
            ending.ok = run.ok
            ending.title = f"Tried {tool.label}, changing nothing" if is_dry else f"Ran {tool.label}"
            if self._children > CHILDREN_SHOWN:
                ending.title += f", with {self._children} calls to other tools"
            ending.detail = run.error
            if run.ok:
                ending.detail = redacted(run.output, self._progress.unstored).strip() or "No output"
        return run

    def _show_child(self, child: Run) -> None:
        """Shows the first few calls that a run's code makes. What passes between the tools is not shown."""
        self._children += 1
        if self._children <= CHILDREN_SHOWN:
            self._progress.child_step(child.tool.label, ok=child.ok, seconds=child.seconds)
