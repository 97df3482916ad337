"""`execute`: runs a tool as a step of the turn, and words the result for the model."""

import asyncio
import re
from dataclasses import dataclass, replace

from tendril_bot.agent.changes import check_change, held_news
from tendril_bot.agent.scope import Report, Scope, text_input
from tendril_bot.consent.approvals import NeedsApproval
from tendril_bot.consent.cards import rehearsal
from tendril_bot.domain import Json, Message, Refusal, Run, Tool
from tendril_bot.domain.text import clip, compact, fenced, head_and_tail, json_or, redacted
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


async def execute(scope: Scope, given: Json) -> Report:
    try:
        name = text_input(given, "name").strip()
        args = parse_args(given.get("args"))
        options = RunOptions.of(given)
        if not name or "code" in given:
            raise Refusal("execute takes a stored tool's `name`, never code. Store code with registerCapability.")
        tool = await scope.tool_named(name)
    except Refusal:
        with scope.progress.step("run", f"Could not run {given.get('name') or 'a tool'}"):
            raise
    return await run_and_report(scope, tool, args, options)


async def run_and_report(scope: Scope, tool: Tool, args: Json, options: RunOptions) -> Report:
    if scope.progress.is_waiting:
        raise Refusal("Not run: an earlier run is waiting for approval. Call this again afterwards.")
    # After an approval, only the model could make the other calls of its reply again.
    run = await run_tool(scope, tool, args, is_final=options.is_final and scope.is_only_call, is_dry=options.is_dry)
    if run is None:
        return Report(WAITS)
    return await conclude(scope, tool, run, options.is_final)


async def conclude(scope: Scope, tool: Tool, run: Run, is_final: bool) -> Report:
    """Returns the whole report of a run, with an answer if it was final and nothing needs explaining."""
    report = await _report(scope, run)
    if news := " ".join(filter(None, [*run.remarks, await _news(scope, tool, run.tool)])):
        return replace(report, text=f"{report.text}\n[{news}]")
    is_for_model = tool.kind == "skill" or PICTURE.search(run.output) or run.output in scope.progress.unstored
    if is_final and run.ok and (run.output.strip() or run.files) and not is_for_model:
        return replace(report, answer=await as_answer(scope, run))
    return report


async def run_tool(scope: Scope, tool: Tool, args: Json, *, is_final: bool = False, is_dry: bool = False) -> Run | None:
    """Runs a version, and checks it if it is a change. Returns None if the run waits for approval."""
    run = await _run_as_step(scope, tool, args, replace(scope.cause, is_final=is_final), is_dry)
    if run is None:
        return None
    if run.rehearsed is not None:
        own = "" if tool.kind != "script" and run.rehearsed else run.output.rstrip()
        run = replace(run, output=f"{rehearsal(run.rehearsed)}\n\n{own}".strip())
    # On the receipt at once, because the check may be stopped.
    scope.progress.runs.append(run)
    if run.ok and run.tool.status == "draft" and not run.tool.is_one_off:
        checked, proposal = await check_change(scope, run.tool)
        run = replace(run, tool=checked, proposal=proposal)
        scope.progress.runs[-1] = run
    if run.proposal:
        scope.progress.approvals.append(run.proposal)
    return run


async def _report(scope: Scope, run: Run) -> Report:
    if not run.ok and run.tool.kind == "built_in":
        return Report(run.error, ok=False)
    if run.tool.kind == "skill":
        return Report(f"[The team's instructions. Follow them for this request.]\n{run.output}")
    output = await _for_model(scope, run)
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


async def _news(scope: Scope, before: Tool, tool: Tool) -> str:
    """Returns what the model must pass on about a change that a run proved. Mostly there is nothing."""
    if before.status != "draft":
        return ""
    if tool.held:
        return held_news(scope, tool)
    if tool.is_current and tool.version > 1 and (behind := await scope.services.schedules.pinning(scope.caller, tool)):
        ids = clip(", ".join(str(schedule.id) for schedule in behind), 300)
        return f"These schedules still run an older version of {tool.name}: {ids}. Tell the person so."
    return ""


async def _run_as_step(scope: Scope, tool: Tool, args: Json, cause: Message, is_dry: bool) -> Run | None:
    children = 0

    def show_child(child: Run) -> None:
        """Shows the first few calls that a run's code makes. What passes between the tools is not shown."""
        nonlocal children
        children += 1
        if children <= CHILDREN_SHOWN:
            scope.progress.child_step(child.tool.label, ok=child.ok, seconds=child.seconds)

    context = RunContext(
        scope.caller,
        AskPeople(cause, scope.accounted),
        is_dry=is_dry,
        on_child=show_child,
        notify=scope.progress.notify,
        footnote=scope.progress.footnote,
        never_store=scope.progress.never_store,
        progress=scope.progress.update,
        off_the_clock=scope.progress.off_the_clock,
    )
    with scope.progress.step("run", f"Running {tool.label}", compact(args), tool.label) as ending:
        ending.title = f"Did not run {tool.label}"
        try:
            run = await scope.services.runner.execute(tool, args, context)
        except NeedsApproval as waiting:
            scope.progress.approvals.append(waiting.approval)
            ending.title = f"Asked for approval to run {tool.label}"
            return None
        except MissingSecrets as missing:
            scope.progress.missing_secrets |= missing.wanted
            raise
        except asyncio.CancelledError:
            ending.title = f"Stopped {tool.label}"
            raise
        ending.ok = run.ok
        ending.title = f"Tried {tool.label}, changing nothing" if is_dry else f"Ran {tool.label}"
        if children > CHILDREN_SHOWN:
            ending.title += f", with {children} calls to other tools"
        ending.detail = run.error
        if run.ok:
            ending.detail = redacted(run.output, scope.progress.unstored).strip() or "No output"
    return run


async def _keep(scope: Scope, run: Run) -> str:
    """Saves the run's full output in the thread's folder, and returns its path."""
    if run.output not in scope.kept_outputs:
        try:
            scope.kept_outputs[run.output] = await asyncio.to_thread(_write_output, scope, run)
        except Refusal as refusal:
            raise Refusal(f"The full output could not be kept. {refusal}") from None
    return scope.kept_outputs[run.output]


async def _for_model(scope: Scope, run: Run) -> str:
    limit = scope.services.settings.result_chars
    if len(run.output) <= limit:
        return run.output
    try:
        whereabouts = f"The full output is in this thread's folder: {await _keep(scope, run)}"
    except Refusal as refusal:
        whereabouts = str(refusal)
    return f"{head_and_tail(run.output, limit)}\n[{whereabouts}]"


async def as_answer(scope: Scope, run: Run) -> str:
    """Returns the latest run's output as Markdown for people, and attaches the whole of a long one."""
    limit = scope.services.settings.result_chars
    shown = _as_markdown(run.output.strip(), limit)
    if len(run.output) <= limit:
        return shown
    try:
        path = await _keep(scope, run)
    except Refusal as refusal:
        return f"{shown}\n\n{refusal}"
    scope.progress.runs[-1] = replace(run, files=(*run.files, path))
    return shown


def _write_output(scope: Scope, run: Run) -> str:
    folder = scope.folder
    schedule = scope.cause.schedule_id
    if schedule is None:
        return folder.write(f"{run.tool.name}-output.txt", run.output.encode())
    # Each firing replaces the files of the one before, or a schedule would fill the folder.
    name = f"schedule-{schedule}-output-{len(scope.kept_outputs) + 1}.txt"
    folder.discard([name])
    return folder.write(name, run.output.encode())


def _as_markdown(output: str, limit: int) -> str:
    """Leaves a digest to be read as it is, and shows JSON as code."""
    shown = head_and_tail(output, limit)
    return fenced(shown, "json") if isinstance(json_or(output, None), dict | list) else shown
