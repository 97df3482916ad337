"""The check of a change: the old and the new version answer the calls that were kept, and are compared."""

from dataclasses import replace
from itertools import zip_longest

from tendril_bot.agent.scope import Progress, Scope
from tendril_bot.domain import EVERYONE, Approval, Call, Caller, Message, Refusal, Run, Tool
from tendril_bot.domain.text import clip, compact, count, head_and_tail
from tendril_bot.registry import check_args
from tendril_bot.registry.lifecycle import NOW_FAILS
from tendril_bot.running.context import AskPeople, CheckSkipped, RunContext
from tendril_bot.services import Services
from tendril_bot.store.tool_runs import Example

# With these, all three kept calls fit in one block of a card.
ARGS_CHARS = 200
ERROR_CHARS = 600
COLUMN_CHARS = 36
ROWS = 8
# How often the old version must give the same output again before a difference counts.
REPEATS = 3


async def check_change(scope: Scope, tool: Tool) -> tuple[Tool, Approval | None]:
    """Checks a draft that is known to work. Returns its new standing, and the owner's card if there is one."""
    services = scope.services
    earlier = await services.registry.predecessor(tool)
    if tool.status == "draft" and earlier and not tool.disabled:
        examples = await services.registry.examples.for_check(scope.caller, earlier)
        fault = await _faults(scope, earlier, tool, examples) if examples else ""
        tool = await services.registry.lifecycle.conclude_check(scope.caller, tool, fault)
    if tool.status != "proposed":
        return tool, None
    return tool, await services.approvals.propose(scope.caller, tool)


async def check_shared(services: Services, caller: Caller, tool: Tool) -> tuple[Tool, Approval | None]:
    """Checks a shared copy with only the workspace's calls and secrets, since its card may go to someone else."""
    anyone = replace(caller, audience=EVERYONE, also_sees=())
    cause = Message.invoke(anyone, Call(tool.name, {}, tool.version_id), key=f"share:{tool.version_id}")
    return await check_change(Scope(services, anyone, cause, Progress(lambda _: None)), tool)


def held_news(scope: Scope, tool: Tool) -> str:
    return (
        f"{tool.label} changes what earlier calls give, so it works only in this thread until its owner accepts the"
        f" card. If that is meant, tell the person so. If not, fix it.\n{_for_thread(scope, tool.held)}"
    )


def _for_thread(scope: Scope, fault: str) -> str:
    # The arguments come from channels that people of another organisation do not read.
    return "Its owner can see why in the Home tab." if scope.caller.has_outsiders else fault


async def _faults(scope: Scope, earlier: Tool, tool: Tool, examples: list[Example]) -> str:
    """Returns why the version must be held back, or an empty string."""
    faults = []
    skipped = []
    with scope.progress.step("run", f"Checking {tool.label} against earlier runs", subject=tool.label) as ending:
        for example in examples:
            try:
                faults.append(await _fault(scope, earlier, tool, example))
                # The thread is shown the arguments of a fault.
                await scope.flow().add(example.origins if faults[-1] else ())
            except CheckSkipped as reason:
                skipped.append(str(reason))
        fault = "\n\n".join(filter(None, faults))
        ending.title = f"Checked {tool.label} against {count(len(faults), 'earlier run')}"
        ending.detail = " ".join(dict.fromkeys(skipped))
        if fault:
            ending.title = f"Held {tool.label} back for its owner"
            ending.detail = _for_thread(scope, fault.partition("\n")[0].removesuffix(":"))
        elif not faults:
            ending.title = f"Could not check {tool.label}"
    return fault


async def _fault(scope: Scope, earlier: Tool, tool: Tool, example: Example) -> str:
    args = example.args
    shown = clip(compact(args), ARGS_CHARS)
    fails = f"{NOW_FAILS} {shown}, which worked before:\n"
    try:
        check_args(tool.definition, args)
    except Refusal as refusal:
        return fails + head_and_tail(str(refusal), ERROR_CHARS)
    # The old version runs before and after the new, so that a clock which ticks meanwhile shows as its own variation.
    old = await _try(scope, earlier, example)
    if not old.ok:
        raise CheckSkipped(f"{earlier.label} fails in a check too, so there is nothing to compare.")
    new = await _try(scope, tool, example)
    if not new.ok:
        return fails + head_and_tail(new.error or "It failed.", ERROR_CHARS)
    outputs = {old.output}
    for _ in range(REPEATS):
        if _agrees(new.output, outputs):
            break
        again = await _try(scope, earlier, example)
        if not again.ok:
            raise CheckSkipped(f"{earlier.label} works only some of the time, so there is nothing to compare.")
        outputs.add(again.output)
    if _agrees(new.output, outputs):
        return ""
    return f"Its output for {shown} has changed:\n{_side_by_side(old.output, new.output)}"


async def _try(scope: Scope, tool: Tool, example: Example) -> Run:
    context = RunContext(
        scope.caller, AskPeople(scope.cause), is_check=True, origins=example.origins, footnote=scope.progress.footnote
    )
    try:
        return await scope.services.runner.execute(tool, example.args, context)
    except Refusal as refusal:
        raise CheckSkipped(str(refusal)) from None


def _agrees(new: str, outputs: set[str]) -> bool:
    """Where the old version's own outputs vary, only the lines that they all have must stay."""
    if len(outputs) == 1:
        return new in outputs
    steady = set.intersection(*(set(output.splitlines()) for output in outputs))
    return steady <= set(new.splitlines())


def _side_by_side(old: str, new: str) -> str:
    """Sets two outputs in columns: whole if they are short, and else the first lines that differ."""
    pairs = list(zip_longest(old.splitlines() or ["(nothing)"], new.splitlines() or ["(nothing)"], fillvalue=""))
    rows = [row for left, right in pairs for row in zip_longest(_wrapped(left), _wrapped(right), fillvalue="")]
    shown = rows if len(rows) <= ROWS else [(left, right) for left, right in rows if left != right][:ROWS]
    table = [("Before", "Now"), *shown]
    width = max(len(left) for left, _ in table)
    lines = [f"{left:{width}} | {right}".rstrip() for left, right in table]
    if len(shown) < len(rows):
        lines.append(f"… and {count(len(rows) - len(shown), 'other line')}")
    return "\n".join(lines)


def _wrapped(line: str) -> list[str]:
    return [line[start : start + COLUMN_CHARS] for start in range(0, len(line) or 1, COLUMN_CHARS)]
