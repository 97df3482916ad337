"""The three tools as the model sees them. They never vary, so that the provider's prompt cache hits."""

from strands.types.tools import ToolSpec

from tendril_bot.domain import Json

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}


def _object(properties: Json, *required: str) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _about(schema: Json, description: str) -> Json:
    return schema | {"description": description}


SEARCH: ToolSpec = {
    "name": "searchCapabilities",
    "description": "Find stored tools, with their argument schemas. With no input, lists them.",
    "inputSchema": {
        "json": _object(
            {
                "query": _about(_TEXT, "What you need done."),
                "name": _about(_TEXT, "Get this tool's full definition and source instead."),
            }
        )
    },
}

_DEFINITION = _object(
    {
        "name": _about(_TEXT, "[a-z0-9_], up to 64."),
        "capability": _about(_TEXT, "One sentence: what it does."),
        "triggers": _about(_TEXTS, "Situations that call for it."),
        "suppression": _about(_TEXTS, "Look-alike situations that do not."),
        "parameters": _about({"type": "object"}, "JSON Schema of args."),
        "hosts": _about(_TEXTS, "Hosts it may reach. []: none. Absent: any."),
        "secrets": _about(_TEXTS, "Names of the secrets it uses."),
        "writes": _about({"type": "boolean"}, "It changes something through a secret."),
    },
    "name",
    "capability",
)

REGISTER: ToolSpec = {
    "name": "registerCapability",
    "description": "Store a new tool, or a new version of one. With args, also runs it and returns the result.",
    "inputSchema": {
        "json": _object(
            {
                "definition": _about(_DEFINITION, "What the tool is and may do."),
                "code": _about(_TEXT, "The whole TypeScript script."),
                "args": _about({"type": "object"}, "Arguments for a first run; {} if it takes none."),
            },
            "definition",
            "code",
        )
    },
}

EXECUTE: ToolSpec = {
    "name": "execute",
    "description": "Run a stored tool by name. It never takes code.",
    "inputSchema": {
        "json": _object(
            {"name": _about(_TEXT, "The tool's name."), "args": _about({"type": "object"}, "Its arguments.")}, "name"
        )
    },
}
