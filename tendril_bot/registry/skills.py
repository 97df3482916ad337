"""Skills: a team's instructions in Markdown, and the Agent Skills folders in which they travel."""

import json
import re
from dataclasses import replace
from pathlib import Path

import yaml

from tendril_bot.domain import Definition, Json, Refusal
from tendril_bot.domain.text import clip, compact
from tendril_bot.registry.definition import MAX_TEXT_CHARS, parse_definition
from tendril_bot.registry.sources import PortableTool, audience_folder, from_entry, read_text

SKILL = "SKILL.md"
# The key under `metadata` for what only Tendril knows of a skill. The format allows only text there.
OURS = "tendril"
OUR_FIELDS = ("triggers", "suppression", "audience", "owner", "disabled")
READABLE = (".md", ".txt")
_PARTS = re.compile(r"\s*---[ \t]*\n(?P<head>.*?\n)---[ \t]*\n(?P<body>.*)", re.DOTALL)


def skill_definition(definition: Definition) -> Definition:
    """Refuses the rights and arguments that only code can use."""
    rights = definition.hosts or definition.secrets or definition.writes or definition.uses
    if rights or (definition.parameters or {}).get("properties"):
        raise Refusal(
            "A skill only gives instructions, so it has no `parameters`, `hosts`, `secrets`, `writes` or `uses`."
            " Name the tools to use in its text."
        )
    return Definition(definition.name, definition.capability, definition.triggers, definition.suppression, hosts=())


def find_skills(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.name.lower() == SKILL.lower() and path.is_file())


def read_skill(path: Path, audience: str, max_kb: int) -> tuple[PortableTool, list[str]]:
    """Returns the skill, and the files of its folder that it names and cannot hold."""
    parts = _PARTS.fullmatch(read_text(path.parent, path.name, max_kb).replace("\r\n", "\n"))
    if parts is None or not parts["body"].strip():
        raise Refusal("It must have `name` and `description` between two lines of ---, and then the instructions.")
    head, ours = _read_head(parts["head"])
    name = str(head.pop("name", "") or path.resolve().parent.name)
    entry = {key: ours[key] for key in OUR_FIELDS if key in ours} | {
        "name": re.sub(r"[\s-]", "_", name.strip().lower()),
        "capability": clip(head["description"].strip(), MAX_TEXT_CHARS),
    }
    text, left_out = _with_references(path, parts["body"].strip(), max_kb)
    tool = from_entry(entry, skill_definition(parse_definition(entry)), text, audience)
    return replace(tool, kind="skill", packages="", extras=head), left_out


def _read_head(text: str) -> tuple[Json, Json]:
    """Returns the front matter, and apart from it what an export of ours put there."""
    try:
        # This loader leaves every value as text, so that `version: 1.10` keeps its zero.
        head = yaml.load(text, yaml.BaseLoader)
        if not isinstance(head, dict) or not isinstance(head.get("description"), str) or not head["description"]:
            raise Refusal("Its front matter needs a `description`: what the skill is for.")
        head["metadata"] = dict(head.get("metadata") or {})
        return head, dict(json.loads(head["metadata"].pop(OURS, "{}")))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise Refusal(
            f"Its front matter cannot be read ({clip(' '.join(str(error).split()), 200)})."
            " Put a value that holds a colon in quotes."
        ) from None


def _with_references(path: Path, text: str, max_kb: int) -> tuple[str, list[str]]:
    """A skill is one text, so the documents that it names follow it."""
    folder = path.parent
    files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file() and file != path)
    left_out = []
    while name := next((name for name in files if name.lower() in text.lower()), None):
        files.remove(name)
        try:
            more = f"\n\n# {name}\n\n{read_text(folder, name, max_kb).strip()}" if name.endswith(READABLE) else ""
        except Refusal:
            more = ""
        if more and len((text + more).encode()) <= max_kb * 1024:
            text += more.replace("\r\n", "\n")
        else:
            left_out.append(name)
    if left_out:
        text += f"\n\nThese files are not available here: {', '.join(left_out)}."
    return text, left_out


def skill_file(tool: PortableTool) -> tuple[str, bytes]:
    """Returns the path and the content of a skill in an export."""
    name = tool.definition.name.replace("_", "-")
    head: Json = {"name": name, "description": tool.definition.capability} | tool.extras
    entry = tool.entry(SKILL)
    ours = {key: entry[key] for key in OUR_FIELDS if entry.get(key)}
    if metadata := head.pop("metadata", {}) | ({OURS: compact(ours)} if ours else {}):
        head["metadata"] = metadata
    front = yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=float("inf"))
    return f"{audience_folder(tool.audience)}skills/{name}/{SKILL}", f"---\n{front}---\n\n{tool.code}\n".encode()
