"""The exchange format, an index.json and a .ts file for each tool, and each version's source on disk in it."""

import hashlib
import json
import os
import re
import secrets
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from tendril_bot.domain import AUDIENCE_PATTERN, EVERYONE, ID_PATTERN, OPERATOR, Definition, Json, Kind, Refusal
from tendril_bot.domain.text import clip, well_formed
from tendril_bot.registry.definition import parse_definition
from tendril_bot.settings import Settings
from tendril_bot.store.tools import NewVersion, Stored

INDEX = "index.json"
PRIVATE = "private"
OWN_FIELDS = {declared.name for declared in fields(Definition)} | {
    "tool_path",
    "audience",
    "owner",
    "disabled",
    "packages",
    "packages_for",
}


@dataclass(frozen=True)
class PortableTool:
    """One entry of index.json, with its code or its instructions."""

    definition: Definition
    code: str
    audience: str = EVERYONE
    owner: str = OPERATOR.id
    packages: str | None = None
    disabled: bool = False
    # The desktop's `created`, `created_by` and `version`, and fields that nobody here knows.
    extras: Json = field(default_factory=dict)
    kind: Kind = "script"

    @cached_property
    def sha256(self) -> str:
        return digest(self.code.encode())

    @property
    def as_version(self) -> NewVersion:
        """Its source is kept in its own row, so that the two come and go together."""
        return NewVersion(
            audience=self.audience,
            definition=self.definition,
            sha256=self.sha256,
            folder="",
            packages=self.packages,
            extras=self.extras,
            kind=self.kind,
            code=self.code.encode(),
        )

    def entry(self, tool_path: str) -> Json:
        ours = {
            "audience": None if self.audience == EVERYONE else self.audience,
            "owner": None if self.owner == OPERATOR.id else self.owner,
            "disabled": self.disabled or None,
            "packages": self.packages,
            "packages_for": None if self.packages is None else self.sha256,
        }
        present = {key: value for key, value in ours.items() if value is not None}
        return self.definition.as_json() | {"tool_path": tool_path} | self.extras | present


def audience_folder(audience: str) -> str:
    """Where an audience's files go: a path that ends in a slash, or nothing for the workspace's own."""
    return "" if audience == EVERYONE else f"{PRIVATE}/{quote(audience.replace(':', '-'), safe='')}/"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_code(code: str, max_kb: int) -> None:
    if not code.strip():
        raise Refusal("The code is empty. Give a TypeScript script that prints its result.")
    if code != well_formed(code):
        raise Refusal("The code holds half of a surrogate pair. Write that character as a \\u escape.")
    _check_size(len(code.encode()), max_kb)


def _check_size(size: int, max_kb: int) -> None:
    if size > max_kb * 1024:
        raise Refusal(f"The code is over {max_kb} KB. Make it smaller, or raise TENDRIL_MAX_CODE_KB.")


def index_bytes(entries: Sequence[Json], without_source: Sequence[Json] = ()) -> bytes:
    index = {"version": "1.0.0", "capabilities": entries}
    if without_source:
        index["provided"] = without_source
    text = json.dumps(index, indent=2, ensure_ascii=False)
    return well_formed(text + "\n").encode()


def find_index(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / INDEX, folder / "tools" / INDEX)), None)


def read_index(folder: Path) -> list[object]:
    try:
        path = find_index(folder)
        if path is None:
            raise Refusal(
                f"There is no {INDEX} in {folder} or its tools folder, and no SKILL.md. Give the folder that holds it."
            )
        index = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(f"Cannot read the {INDEX} of {folder} ({error}). It must be valid JSON, in UTF-8.") from None
    entries = index.get("capabilities") if isinstance(index, dict) else None
    if not isinstance(entries, list):
        raise Refusal(f'{path} has no list of tools. It should look like {{"capabilities": [{{"name": …}}]}}.')
    return entries


def read_entry(folder: Path, entry: object, audience: str, max_code_kb: int) -> PortableTool:
    """`audience` is for an entry that names none."""
    if not isinstance(entry, dict):
        raise Refusal("It must be a JSON object with `name` and `capability`.")
    definition = parse_definition(entry)
    code = read_text(folder, _optional(entry, "tool_path", r".+") or f"{definition.name}.ts", max_code_kb)
    return from_entry(entry, definition, code, audience)


def from_entry(entry: Json, definition: Definition, code: str, audience: str) -> PortableTool:
    if not isinstance(entry.get("disabled"), bool | None):
        raise Refusal("`disabled` must be true or false.")
    # Package versions that were recorded for other code would hold an edit back.
    same_code = entry.get("packages_for") in (None, digest(code.encode()))
    return PortableTool(
        definition,
        code,
        audience=_optional(entry, "audience", AUDIENCE_PATTERN) or audience,
        owner=_optional(entry, "owner", ID_PATTERN) or OPERATOR.id,
        packages=_optional(entry, "packages", r"(?s).*") if same_code else None,
        disabled=bool(entry.get("disabled")),
        extras={key: value for key, value in entry.items() if key not in OWN_FIELDS},
    )


def _optional(entry: Json, key: str, pattern: str) -> str | None:
    value = entry.get(key)
    if value is None or (value == "" and key == "tool_path"):
        return None
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise Refusal(f"{clip(repr(value))} is not a valid `{key}`. Correct it; docs/registry.md gives the form.")
    return well_formed(value)


def read_text(folder: Path, tool_path: str, max_kb: int) -> str:
    shown = clip(repr(tool_path))
    try:
        path = _locate(folder.resolve(), tool_path.replace("\\", "/"))
        _check_size(path.stat().st_size, max_kb)
        code = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(f"{shown} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise Refusal(f"Cannot read {shown} ({clip(str(error), 200)}). Check `tool_path`.") from None
    check_code(code, max_kb)
    return code


def _locate(folder: Path, tool_path: str) -> Path:
    # The last form is for someone who gave the tools folder itself.
    for candidate in (tool_path, f"tools/{tool_path}", tool_path.removeprefix("tools/")):
        path = (folder / candidate).resolve()
        if not path.is_relative_to(folder):
            raise Refusal(f"{clip(repr(tool_path))} leads out of the folder. Put the file beside {INDEX}.")
        if path.is_file():
            return path
    raise Refusal(f"Its file {clip(repr(tool_path))} is missing. Put it beside {INDEX} or under tools/.")


class Sources:
    """Every method blocks on the disk, so call it in a thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def write(self, workspace: str, tool: PortableTool, *, sync: bool = True) -> NewVersion:
        if self._settings.database_url or tool.kind == "skill":
            return tool.as_version
        name = tool.definition.name
        # The version's number is not known before its row is written.
        folder = self._root(workspace, tool.audience) / f"{name}-{secrets.token_hex(6)}"
        try:
            folder.mkdir(parents=True)
            (folder / INDEX).write_bytes(index_bytes([tool.entry(f"{name}.ts")]))
            with (folder / f"{name}.ts").open("xb") as file:
                file.write(tool.code.encode())
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise Refusal(
                f"Cannot store {name} ({error.strerror}). Check the data folder's space and rights."
            ) from None
        return replace(tool.as_version, folder=folder.relative_to(self._settings.data_dir).as_posix(), code=None)

    def read(self, stored: Stored) -> str:
        if stored.code is not None:
            return stored.code.decode()
        tool = stored.tool
        try:
            content = (self._settings.data_dir / stored.folder / f"{tool.name}.ts").read_bytes()
        except OSError as error:
            raise Refusal(
                f"Cannot read the source of {tool.label} in {stored.folder} ({error.strerror})."
                " Restore it from a backup, or build the tool again."
            ) from None
        if digest(content) != tool.sha256:
            raise Refusal(
                f"The source of {tool.label} was changed on disk, so it is not used."
                f" To take the edit in as a new version, the operator runs: {self.import_command(stored)}"
            )
        return content.decode()

    def is_intact(self, stored: Stored) -> bool:
        try:
            self.read(stored)
        except Refusal:
            return False
        return True

    def import_command(self, stored: Stored) -> str:
        folder = shlex.quote(str(self._settings.data_dir / stored.folder))
        return f"tendril tools import {folder} --workspace {stored.tool.workspace}"

    def delete(self, folders: Iterable[str]) -> None:
        # A version that is kept in the database has no folder.
        for folder in filter(None, folders):
            shutil.rmtree(self._settings.data_dir / folder, ignore_errors=True)

    def delete_private(self, workspace: str, audience: str) -> None:
        """Takes the whole folder, and so also sources that a crash left without a row."""
        if (root := self._root(workspace, audience)).exists():
            shutil.rmtree(root)

    def _root(self, workspace: str, audience: str) -> Path:
        return self._settings.workspace_dir(workspace) / "tools" / audience_folder(audience)
