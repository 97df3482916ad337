"""Imports and exports whole folders of tools."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from tendril_bot.domain import EVERYONE, PROVIDED, Caller, Json, Refusal
from tendril_bot.domain.text import clip
from tendril_bot.registry.lifecycle import ToolLifecycle
from tendril_bot.registry.provided import Provided
from tendril_bot.registry.skills import find_skills, read_skill, skill_file
from tendril_bot.registry.sources import (
    INDEX,
    PRIVATE,
    PortableTool,
    Sources,
    audience_folder,
    find_index,
    index_bytes,
    read_entry,
    read_index,
)
from tendril_bot.sandbox.syntax import find_packages
from tendril_bot.settings import Settings
from tendril_bot.store.store import Store
from tendril_bot.store.tools import Stored

# A running bot's writes wait for one batch at most.
BATCH = 50


@dataclass
class ImportReport:
    added: int = 0
    unchanged: int = 0
    problems: list[str] = field(default_factory=list)
    # The added tools that had another current version.
    replaced: list[str] = field(default_factory=list)
    # The files that a skill names and cannot hold, such as its scripts.
    left_out: list[str] = field(default_factory=list)


@dataclass
class ExportReport:
    exported: int = 0
    private: int = 0
    problems: list[str] = field(default_factory=list)
    private_left_out: int = 0


class ToolExchange:
    def __init__(
        self, store: Store, settings: Settings, sources: Sources, lifecycle: ToolLifecycle, provided: Provided
    ) -> None:
        self._provided = provided
        self._store = store
        self._settings = settings
        self._sources = sources
        self._lifecycle = lifecycle

    async def import_folder(self, caller: Caller, path: Path) -> ImportReport:
        """Makes each good entry the current version of its tool, without running it."""
        if not caller.sees_all:
            raise Refusal("Only the operator can import tools, with `tendril tools import`.")
        report = ImportReport()
        current = await self._store.tools.all_current(caller)
        new = await asyncio.to_thread(self._read_changed, caller, Path(path), current, report)
        for start in range(0, len(new), BATCH):
            await self._import_batch(caller, new[start : start + BATCH])
        report.added = len(new)
        return report

    async def export_folder(
        self, caller: Caller, path: Path, *, with_provided: bool = False, with_private: bool = False
    ) -> ExportReport:
        """Writes the current version of each workspace tool, and on request the provided and the private ones."""
        seen = await self._store.tools.all_current(caller)
        current = [stored for stored in seen if with_private or stored.tool.audience == EVERYONE]
        left_out = len(seen) - len(current)
        if not with_private and await asyncio.to_thread(Path(path, PRIVATE).is_dir):
            raise Refusal(f"{path} holds private tools. Export to a new folder, or pass --with-private.")
        if with_provided:
            await self._provided.ensure(caller.workspace)
            own = {stored.tool.name for stored in current if stored.tool.audience == EVERYONE}
            provided = await self._store.tools.provided(caller.workspace)
            current += [stored for stored in provided if stored.tool.name not in own]
        known = await self._store.tools.names_ever_used(caller.workspace)
        report = await asyncio.to_thread(self._write_folder, Path(path), current, known)
        return replace(report, private_left_out=left_out)

    def _read_changed(
        self, caller: Caller, folder: Path, current: list[Stored], report: ImportReport
    ) -> list[PortableTool]:
        existing = {(stored.tool.audience, stored.tool.name): stored for stored in current}
        tools = self._read_folder(caller, folder, report)
        changed = [tool for key, tool in tools.items() if key not in existing or self._differs(tool, existing[key])]
        report.replaced = [
            tool.definition.name for tool in changed if (tool.audience, tool.definition.name) in existing
        ]
        report.unchanged = len(tools) - len(changed)
        return changed

    def _read_folder(self, caller: Caller, folder: Path, report: ImportReport) -> dict[tuple[str, str], PortableTool]:
        tools: dict[tuple[str, str], PortableTool] = {}

        def add(tool: PortableTool) -> None:
            if tools.setdefault((tool.audience, tool.definition.name), tool) is not tool:
                raise Refusal("An earlier entry has the same name. Rename or delete one of them.")

        skills = find_skills(folder)
        entries = read_index(folder) if not skills or find_index(folder) else []
        for number, entry in enumerate(entries, start=1):
            try:
                tool = read_entry(folder, entry, caller.audience, self._settings.max_code_kb)
                find_packages(tool.code, self._settings)  # Refuses an import that could never be fetched.
                add(tool)
            except Refusal as refusal:
                name = entry.get("name") if isinstance(entry, dict) else None
                report.problems.append(f"Entry {number}{f' ({clip(repr(name))})' if name else ''}: {refusal}")
        for path in skills:
            try:
                tool, left_out = read_skill(path, caller.audience, self._settings.max_code_kb)
                add(tool)
                report.left_out += [str(path.parent / name) for name in left_out]
            except Refusal as refusal:
                report.problems.append(f"{path}: {refusal}")
        return tools

    def _differs(self, tool: PortableTool, stored: Stored) -> bool:
        same = (tool.definition, tool.sha256) == (stored.tool.definition, stored.tool.sha256)
        return not (same and self._sources.is_intact(stored))

    async def _import_batch(self, caller: Caller, tools: list[PortableTool]) -> None:
        # Syncing each file would take half of the time, and importing again mends one that a power cut lost.
        writing = (self._sources.write(caller.workspace, tool, sync=False) for tool in tools)
        written = await asyncio.to_thread(list, writing)
        async with self._lifecycle.storing(caller.workspace, *written):
            for portable, new in zip(tools, written, strict=True):
                tool = (await self._lifecycle.add_draft(caller, new)).tool
                await self._store.tool_changes.release(tool, portable.owner)
                await self._store.tool_changes.end_trials(tool, spare_untried=False)
                if portable.disabled:
                    await self._store.tool_changes.set_disabled(tool, True)
                await self._store.audit.record_tool(caller, "imported", tool)

    def _write_folder(self, folder: Path, current: list[Stored], known: set[str]) -> ExportReport:
        if folder.resolve().is_relative_to(self._settings.workspaces_dir):
            raise Refusal(f"{folder} is among Tendril's own files. Export to another folder.")
        _refuse_foreign_index(folder, known)
        tools = []
        problems = []
        # These are described but have no source, so they are listed apart, where an import does not look.
        hosted = []
        for stored in current:
            try:
                if stored.tool.has_source:
                    tools.append(self._portable(stored))
                else:
                    hosted.append(stored.tool.definition.as_json())
            except Refusal as refusal:
                problems.append(str(refusal))
        if problems and (folder / INDEX).exists():
            raise Refusal("\n".join([*problems, f"{folder} may hold the last good copy. Export to a new folder."]))
        try:
            for path, content in _files(tools, hosted).items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
        except OSError as error:
            raise Refusal(f"Cannot write to {folder} ({error.strerror}). Export to a writable folder.") from None
        private = sum(tool.audience != EVERYONE for tool in tools)
        return ExportReport(len(tools) + len(hosted), private, problems)

    def _portable(self, stored: Stored) -> PortableTool:
        tool = stored.tool
        created = datetime.fromtimestamp(tool.created_at, UTC).date().isoformat()
        extras = {"created": created, "created_by": "model", "version": f"{tool.version}.0.0"} | stored.extras
        return PortableTool(
            definition=tool.definition,
            code=self._sources.read(stored),
            # Whoever imports a standard tool gets a copy of their own.
            audience=EVERYONE if tool.audience == PROVIDED else tool.audience,
            owner=tool.owner,
            packages=tool.packages,
            disabled=tool.disabled,
            extras=extras if tool.kind == "script" else stored.extras,
            kind=tool.kind,
        )


def _files(tools: list[PortableTool], hosted: list[Json]) -> dict[str, bytes]:
    scripts = {
        f"{audience_folder(tool.audience)}{tool.definition.name}.ts": tool for tool in tools if tool.kind == "script"
    }
    files = {path: tool.code.encode() for path, tool in scripts.items()}
    files.update(skill_file(tool) for tool in tools if tool.kind == "skill")
    files[INDEX] = index_bytes([tool.entry(path) for path, tool in scripts.items()], hosted)
    return files


def _refuse_foreign_index(folder: Path, names: set[str]) -> None:
    """An earlier export may be written over. Other tools' definitions would be lost."""
    entries = read_index(folder) if (folder / INDEX).is_file() else []
    if not all(isinstance(entry, dict) and str(entry.get("name")) in names for entry in entries):
        raise Refusal(
            f"{folder / INDEX} lists other tools than this workspace has. Check --workspace, or export to a new folder."
        )
