"""`searchCapabilities`: finds tools, lists them or reads one, in a bounded number of bytes."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from tendril_bot.agent.scope import Report, Scope, text_input
from tendril_bot.consent.flow import Flow
from tendril_bot.domain import PROVIDED, Definition, Json, Tool
from tendril_bot.domain.text import clip, compact, count
from tendril_bot.store.origins import holder

LIST_BYTES = 4500
# Beside a workspace's best match, Tendril's own tools get their schemas only while the list is this short.
EXTRAS_BYTES = 1500
CAPABILITY_BYTES = 400
SUPPRESSION_BYTES = 200
HOSTS_BYTES = 120
LARGE = "Large: get it with searchCapabilities and this name."
UNDESCRIBED = "Described beside private data. If its name fits, execute it, or read it with searchCapabilities."

LISTED_CAPABILITY_CHARS = 160
BOUNDS = ("additionalProperties", "pattern", "minLength", "maxLength", "minItems", "minimum")


def match_list(
    tools: Sequence[Tool],
    has_shown: Callable[[str], bool] | None = None,
    *,
    examples: Mapping[str, Json] | None = None,
    extras: Collection[str] = (),
) -> str:
    """Returns a line for each match. The best get their schemas first, and those named in `extras` last."""
    lines = [_line(tool, tool.definition.parameters and LARGE) for tool in tools]
    is_minor = [index > 0 and tool.name in extras for index, tool in enumerate(tools)]
    extras_bytes = LIST_BYTES if tools and tools[0].audience == PROVIDED else EXTRAS_BYTES
    for index in sorted(range(len(tools)), key=is_minor.__getitem__):
        tool = tools[index]
        parameters = tool.definition.parameters
        if parameters and tool.audience == PROVIDED and tool.kind != "mcp":
            parameters = _without_bounds(parameters)
        # Without its closing brace, it is also found where an example followed.
        if has_shown and has_shown(_line(tool, parameters)[:-1]):
            lines[index] = compact({"name": tool.name, "shown": "earlier in this thread"})
            continue
        whole = _line(tool, parameters, (examples or {}).get(tool.name))
        size = sum(map(_sent_size, lines)) - _sent_size(lines[index]) + _sent_size(whole)
        if size <= (extras_bytes if is_minor[index] else LIST_BYTES):
            lines[index] = whole
    return "\n".join(lines) or "No stored tool matches."


def _line(tool: Tool, parameters: Json | str | None, example: Json | None = None) -> str:
    definition = tool.definition
    shown = {
        "name": definition.name,
        "capability": _within(definition.capability, CAPABILITY_BYTES),
        "not_for": _within("; ".join(definition.suppression), SUPPRESSION_BYTES),
        "skill": tool.kind == "skill",
        "hosts": tool.kind not in ("skill", "built_in") and _hosts(definition),
        "writes": definition.writes,
        "parameters": parameters,
        "example": example,
    }
    return compact({key: value for key, value in shown.items() if value})


def _without_bounds(schema: Json) -> Json:
    """Leaves out the checks that a sensible call meets anyway. A call that fails one is told so."""
    return {
        key: _without_bounds(value) if isinstance(value, dict) else value
        for key, value in schema.items()
        if isinstance(value, dict) or (key not in BOUNDS and value != [])
    }


def _hosts(definition: Definition) -> str:
    if definition.hosts is None:
        return "any"
    return _within(", ".join(definition.hosts), HOSTS_BYTES) or "none"


@lru_cache(maxsize=4096)
def _within(text: str, size: int) -> str:
    length = size
    while _sent_size(compact(clip(text, length))) > size:
        length = length * 4 // 5
    return clip(text, length)


def _sent_size(text: str) -> int:
    """Returns the size on the wire, where JSON escapes make one character up to twelve bytes."""
    return len(json.dumps(text))


async def _offered(flow: Flow, tools: Sequence[Tool]) -> list[Tool]:
    """Words that were written beside private data would bring its origins along, so only their names are given."""
    written = {holder("definition", tool.version_id): tool for tool in tools if tool.audience != PROVIDED}
    harmless = await flow.harmless(written)
    return [tool if tool.audience == PROVIDED or tool in harmless else _outline(tool) for tool in tools]


def _outline(tool: Tool) -> Tool:
    names: Json = {name: {} for name in (tool.definition.parameters or {}).get("properties", {})}
    definition = replace(tool.definition, capability=UNDESCRIBED, suppression=(), parameters={"properties": names})
    return replace(tool, definition=definition)


async def search(scope: Scope, given: Json) -> Report:
    if name := text_input(given, "name").strip():
        return await _read(scope, name)
    if query := text_input(given, "query").strip():
        return Report(await matches(scope, query))
    return await _list(scope)


async def matches(
    scope: Scope, query: str, has_shown: Callable[[str], bool] | None = None, readers: Sequence[str] = ()
) -> str:
    """Returns the matches for a query, and the tools named in `readers`, as the model reads them."""
    with scope.progress.step("search", "Looking for a tool") as ending:
        tools = await scope.services.registry.offered(scope.caller, query, readers)
        flow = scope.flow()
        tools = await _offered(flow, tools)
        examples = await scope.services.registry.examples.for_matches(scope.caller, tools, flow.held)
        ending.title = "Looked for a tool"
        ending.detail = "Nothing fits"
        if tools:
            ending.detail = f"Closest: {', '.join(tool.name for tool in tools)}"
    scope.expects_packages = any(tool.packages for tool in tools[:1])
    extras = {tool.name for tool in tools if tool.audience == PROVIDED and tool.name not in readers}
    return match_list(tools, has_shown, examples=examples, extras=extras)


async def _list(scope: Scope) -> Report:
    with scope.progress.step("search", "Listing the tools") as ending:
        tools, total = await scope.services.registry.page(scope.caller, with_provided=True)
        ending.title = f"Listed {count(len(tools), 'tool')}"
    definitions = [tool.definition for tool in await _offered(scope.flow(), tools)]
    lines = [f"{each.name}: {clip(each.capability, LISTED_CAPABILITY_CHARS)}" for each in definitions]
    if total > len(tools):
        lines.append(f"… and {total - len(tools)} more. Search with a query.")
    return Report("\n".join(lines))


async def _read(scope: Scope, name: str) -> Report:
    with scope.progress.step("read", f"Reading {name}", subject=name) as ending:
        tool = await scope.tool_named(name)
        await scope.flow().read([holder("version", tool.version_id), holder("definition", tool.version_id)])
        source = await scope.services.registry.source(tool)
        ending.title = f"Read {tool.label}"
        ending.subject = tool.label
    return Report(f"{tool.label}\n{compact(tool.definition.as_json())}\n\n{source}")
