"""The three tools. Their specs never vary, so that the prompt cache hits, and any client can call them."""

from typing import TYPE_CHECKING

from tendril_bot.agent.execute import execute
from tendril_bot.agent.register import register
from tendril_bot.agent.scope import Report, Scope, reported
from tendril_bot.agent.search import search
from tendril_bot.domain import Json
from tendril_bot.domain.text import compact

if TYPE_CHECKING:
    from strands.types.tools import ToolSpec

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_FLAG = {"type": "boolean"}
_OBJECT = {"type": "object"}

NOT_TO_BE_STORED = "A search hit may be quoted only in your answer. Pass on its link, or your own words."


def _object(properties: Json, *required: str) -> Json:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def _about(schema: Json, description: str) -> Json:
    return schema | {"description": description}


SEARCH: "ToolSpec" = {
    "name": "searchCapabilities",
    "description": "Find stored tools. With no input, lists them.",
    "inputSchema": {
        "json": _object(
            {
                "query": _about(_TEXT, "What you need done."),
                "name": _about(_TEXT, "Get this tool's definition and source."),
            }
        )
    },
}

_DEFINITION = _object(
    {
        "name": _about(_TEXT, "[a-z0-9_]"),
        "capability": _about(_TEXT, "One sentence."),
        "triggers": _about(_TEXTS, "About 3 requests that call for it."),
        "suppression": _about(_TEXTS, "Look-alikes that do not."),
        "parameters": _about(_OBJECT, "JSON Schema of args."),
        "hosts": _about(_TEXTS, "As few as it needs. []: none. Absent: any."),
        "secrets": _about(_TEXTS, "Names."),
        "writes": _about(_FLAG, "It changes something."),
        "timeout": _about({"type": "integer"}, "Seconds, for a long job. Up to 1800."),
        "uses": _about(_TEXTS, "Tools that its code calls."),
    }
)
_EDITS = {"type": "array", "items": _object({"old": _TEXT, "new": _TEXT}, "old", "new")}
_FINAL = _about(_FLAG, "The output is the answer.")
_DRY_RUN = _about(_FLAG, "List writes, send none. Enough to schedule it.")

REGISTER: "ToolSpec" = {
    "name": "registerCapability",
    "description": "Store a tool, or a new version of one. With args, also runs it.",
    "inputSchema": {
        "json": _object(
            {
                "definition": _about(_DEFINITION, "A new tool needs name and capability. Alone, it keeps the code."),
                "code": _about(_TEXT, "The whole TypeScript script."),
                "instructions": _about(_TEXT, "In place of code, for a skill: how the team does a job, in Markdown."),
                "edits": _about(_EDITS, "In place of code. Each old must match once. Fields left out are kept."),
                "args": _about(_OBJECT, "For a first run; {} if none."),
                "keep": _about(_FLAG, "false: a job that will not come again. Needs no definition."),
                "final": _FINAL,
                "dry_run": _DRY_RUN,
            }
        )
    },
}

EXECUTE: "ToolSpec" = {
    "name": "execute",
    "description": "Run a stored tool by name. It never takes code.",
    "inputSchema": {
        "json": _object(
            {
                "name": _about(_TEXT, "The tool."),
                "args": _about(_OBJECT, "Its arguments."),
                "final": _FINAL,
                "dry_run": _DRY_RUN,
            },
            "name",
        )
    },
}

SPECS = (SEARCH, REGISTER, EXECUTE)
_HANDLERS = {SEARCH["name"]: search, REGISTER["name"]: register, EXECUTE["name"]: execute}


def expect(scope: Scope, name: str) -> None:
    """Has Deno started while the model writes out a call that may run code."""
    if name != SEARCH["name"]:
        scope.services.sandbox.prepare(scope.folder.path, scope.expects_packages, scope.caller.person.timezone)


async def call(scope: Scope, name: str, given: object) -> Report:
    """Whatever goes wrong is in the report."""
    if name not in _HANDLERS:
        return Report(f"The tools are {', '.join(_HANDLERS)}.", ok=False)
    # A call's arguments are stored, and so is whatever its tool makes of them.
    if any(compact(passage)[1:-1] in compact(given) for passage in scope.progress.unstored):
        return Report(NOT_TO_BE_STORED, ok=False)
    return await reported(_HANDLERS[name](scope, given if isinstance(given, dict) else {}))
