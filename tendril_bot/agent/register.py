"""`registerCapability`: stores a tool, a skill, a change to one or a one-off, and runs it if there are arguments."""

import asyncio
from dataclasses import dataclass, replace

from tendril_bot.agent.changes import check_change, held_news
from tendril_bot.agent.execute import RunOptions, run_and_report
from tendril_bot.agent.scope import Report, Scope, reported, text_input
from tendril_bot.domain import PROVIDED, Definition, Json, Kind, Refusal, Tool
from tendril_bot.registry import UnknownTool, clean_code, parse_args, parse_definition
from tendril_bot.registry.definition import PastedToken, apply_edits, definition_fields, parse_flag, refuse_tokens
from tendril_bot.registry.skills import skill_definition
from tendril_bot.registry.sources import digest
from tendril_bot.sandbox.syntax import find_packages, package_names
from tendril_bot.store.origins import holder

ONE_OFF_FIELDS = {"name": "one_off", "capability": "A one-off script for this thread."}
NO_CODE = "`code` is missing. Send a `definition` with the whole script, with `edits`, or with `instructions`."
# The fields of a definition that give its code no rights.
WORDS = ("capability", "triggers", "suppression", "parameters")


@dataclass(frozen=True)
class Submission:
    """What a call asks to have stored."""

    definition: Definition
    code: str
    keep: bool
    edited_from: Tool | None = None
    kind: Kind = "script"

    @property
    def needs_run(self) -> bool:
        """A run would prove nothing about a skill, or about new words for code that works."""
        if self.kind == "skill":
            return False
        base = self.edited_from
        if base is None or not base.is_current or base.sha256 != digest(self.code.encode()):
            return True
        words = {field: getattr(self.definition, field) for field in WORDS}
        return replace(base.definition, **words) != self.definition


async def register(scope: Scope, given: Json) -> Report:
    with scope.progress.step("build", "Building a tool") as ending:
        ending.title = "Could not build a tool"
        draft = await _read(scope, given)
        ending.title = f"Could not build {draft.definition.name}"
        args = parse_args(given.get("args"))
        options = RunOptions.of(given)
        tool = await _store(scope, draft)
        ending.title = f"Built {tool.label}"
        ending.subject = tool.label
        ending.detail = tool.definition.capability
    lines = await _remarks(scope, draft, tool)
    is_stored_only = draft.kind == "skill" or (given.get("args") is None and draft.keep and not options.is_dry)
    if is_stored_only and not draft.needs_run:
        return Report("\n".join([*lines, await _promote(scope, tool)]))
    if is_stored_only:
        return Report("\n".join([*lines, "It is a draft, for this thread only, until a run succeeds."]))
    report = await reported(run_and_report(scope, tool, args, options))
    return replace(report, text="\n".join([*lines, report.text]))


async def _read(scope: Scope, given: Json) -> Submission:
    keep = parse_flag("keep", given.get("keep"))
    code = clean_code(text_input(given, "code"))
    instructions = text_input(given, "instructions").strip()
    edits = given.get("edits")
    if sum(map(bool, (code.strip(), instructions, edits))) > 1:
        raise Refusal("Send either `code`, `instructions` or `edits`, not both.")
    if instructions:
        return _skill(_sent_fields(given), instructions, keep)
    if not code.strip():
        return await _edited(scope, _sent_fields(given), edits, keep)
    if keep is False:
        definition = parse_definition(ONE_OFF_FIELDS | _without_blanks(_sent_fields(given)))
    else:
        definition = parse_definition(given.get("definition"))
    return Submission(definition, code, keep=keep is not False)


async def _edited(scope: Scope, fields: Json, edits: object, keep: bool | None) -> Submission:
    name = text_input(fields, "name").strip() or ONE_OFF_FIELDS["name"]
    # A one-off that varies a stored tool has its name, and further one-off edits build on it.
    one_off = await scope.services.registry.one_off(scope.caller, name) if keep is False else None
    try:
        base = one_off or await scope.tool_named(name)
    except UnknownTool:
        if edits is None:
            raise Refusal(NO_CODE) from None
        raise
    if not base.has_source:
        raise Refusal(f"{base.name} has no source to edit. Build a tool that names it in `uses` and calls it.")
    base.require_enabled(to="be edited")
    definition = parse_definition(base.definition.as_json() | _without_blanks(fields))
    if edits is None and definition == base.definition:
        raise Refusal(NO_CODE)
    code = apply_edits(await scope.services.registry.source(base), edits)
    if base.kind == "skill":
        return _skill(definition.as_json(), code, keep)
    if keep is None:
        keep = not base.is_one_off
    return Submission(definition, code, keep=keep, edited_from=base)


async def _store(scope: Scope, draft: Submission) -> Tool:
    try:
        # First, because a syntax error would quote the line that holds the token.
        refuse_tokens(draft.definition, draft.code)
    except PastedToken as pasted:
        scope.progress.notify(pasted.advice)
        raise
    packages = await _packages(scope, draft) if draft.kind == "script" else ""
    if draft.keep:
        await scope.refresh_caller()
    # A Stop must not leave a version without its origins.
    return await asyncio.shield(_store_labelled(scope, draft, packages))


async def _packages(scope: Scope, draft: Submission) -> str | None:
    """Gives None where their names need a release. They are then fetched with the first run, after its card."""
    services = scope.services
    await asyncio.to_thread(find_packages, draft.code, services.settings)
    flow = scope.flow()
    for package in await flow.unknown_packages(await asyncio.to_thread(package_names, draft.code)):
        if await flow.withheld(await flow.held(), package):
            return None
    return await services.sandbox.check(draft.code, scope.folder.path)


async def _store_labelled(scope: Scope, draft: Submission, packages: str | None) -> Tool:
    """What was written now has the thread's origins. What is kept from the version before has that one's."""
    base = draft.edited_from
    tool = await scope.services.registry.lifecycle.register(
        scope.caller, draft.definition, draft.code, packages, keep=draft.keep, edited_from=base, kind=draft.kind
    )
    written = []
    is_new = {
        "version": base is None or (base.sha256, base.definition.hosts) != (tool.sha256, tool.definition.hosts),
        "definition": base is None or base.definition != tool.definition,
    }
    for kind in ("version", "definition"):
        if base:
            await scope.services.store.origins.copy(holder(kind, base.version_id), holder(kind, tool.version_id))
        if is_new[kind]:
            written.append(holder(kind, tool.version_id))
    await scope.flow().label(*written)
    return tool


async def _promote(scope: Scope, draft: Tool) -> str:
    """Offers a version that needs no run, and says who gets it."""
    tool, proposal = await check_change(scope, await scope.services.registry.lifecycle.promote(scope.caller, draft))
    if proposal:
        scope.progress.approvals.append(proposal)
    if tool.held:
        return held_news(scope, tool)
    if tool.is_current:
        return "It is in use."
    return "It is used in this thread. Others get it once its owner accepts it."


async def _remarks(scope: Scope, draft: Submission, tool: Tool) -> list[str]:
    if tool.is_one_off:
        return []
    lines = [f"Stored {tool.label}."]
    if draft.edited_from is None:
        lines += [
            f"Note: the existing tool {other.name} looks the same. Prefer it."
            for other in await scope.services.registry.lookalikes(scope.caller, tool)
        ]
    elif draft.edited_from.audience == PROVIDED:
        lines.append("It is a copy that takes the standard tool's place, and gets none of Tendril's updates.")
    return lines


def _skill(fields: Json, instructions: str, keep: bool | None) -> Submission:
    if keep is False:
        raise Refusal("A skill is always kept. Leave `keep` out.")
    return Submission(skill_definition(parse_definition(fields)), instructions, keep=True, kind="skill")


def _sent_fields(given: Json) -> Json:
    return definition_fields(given.get("definition") or {})


def _without_blanks(fields: Json) -> Json:
    """Models often send null for a field that they mean to leave out."""
    return {name: value for name, value in fields.items() if value is not None and value != ""}
