"""`registerCapability`: stores a tool, a change to one or a one-off, and runs it if there are arguments."""

from dataclasses import dataclass, replace

from tendril_bot.agent.execute import Executing
from tendril_bot.agent.scope import Report, Scope, reported, text_input
from tendril_bot.domain import PROVIDED, Definition, Json, Refusal, Tool
from tendril_bot.domain.text import clip
from tendril_bot.registry import clean_code, parse_args, parse_definition
from tendril_bot.registry.definition import PastedToken, apply_edits, definition_fields, parse_flag, refuse_tokens

ONE_OFF_FIELDS = {"name": "one_off", "capability": "A one-off script for this thread."}


@dataclass(frozen=True)
class Submission:
    """What a call asks to have stored."""

    definition: Definition
    code: str
    keep: bool
    edited_from: Tool | None = None


class Building:
    def __init__(self, scope: Scope, executing: Executing) -> None:
        self._scope = scope
        self._registry = scope.services.registry
        self._executing = executing

    async def handle(self, given: Json) -> Report:
        with self._scope.progress.step("build", "Building a tool") as ending:
            ending.title = "Could not build a tool"
            draft = await self._read(given)
            ending.title = f"Could not build {draft.definition.name}"
            args = parse_args(given.get("args"))
            is_final = bool(parse_flag("final", given.get("final")))
            tool = await self._store(draft)
            ending.title = f"Built {tool.label}"
            ending.detail = tool.definition.capability
        lines = await self._remarks(draft, tool)
        if given.get("args") is None and draft.keep:
            return Report("\n".join([*lines, "It is a draft, for this thread only, until a run succeeds."]))
        report = await reported(self._executing.run_and_report(tool, args, is_final))
        return replace(report, text="\n".join([*lines, report.text]))

    async def _read(self, given: Json) -> Submission:
        keep = parse_flag("keep", given.get("keep"))
        code = clean_code(text_input(given, "code"))
        edits = given.get("edits")
        if edits and code.strip():
            raise Refusal("Send either `code` or `edits`, not both.")
        if edits is not None and not code.strip():
            return await self._edited(_sent_fields(given), edits, keep)
        if keep is False:
            definition = parse_definition(ONE_OFF_FIELDS | _without_blanks(_sent_fields(given)))
        else:
            definition = parse_definition(given.get("definition"))
        if not code.strip():
            raise Refusal("`code` is missing. Send the whole TypeScript script, or `edits` to change a stored one.")
        return Submission(definition, code, keep=keep is not False)

    async def _edited(self, fields: Json, edits: object, keep: bool | None) -> Submission:
        name = text_input(fields, "name").strip() or ONE_OFF_FIELDS["name"]
        # A one-off that varies a stored tool has its name, and further one-off edits build on it.
        one_off = await self._registry.one_off(self._scope.caller, name) if keep is False else None
        base = one_off or await self._scope.tool_named(name)
        if base.kind != "script":
            raise Refusal(f"{base.name} has no source to edit. Build a tool that names it in `uses` and calls it.")
        base.require_enabled(to="be edited")
        definition = parse_definition(base.definition.as_json() | _without_blanks(fields))
        code = apply_edits(await self._registry.source(base), edits)
        if keep is None:
            keep = not base.is_one_off
        return Submission(definition, code, keep=keep, edited_from=base)

    async def _store(self, draft: Submission) -> Tool:
        scope = self._scope
        try:
            # First, because a syntax error would quote the line that holds the token.
            refuse_tokens(draft.definition, draft.code)
        except PastedToken as pasted:
            scope.progress.notify(pasted.advice)
            raise
        packages = await scope.services.sandbox.check(draft.code, scope.folder.path)
        if draft.keep:
            await scope.refresh_caller()
        return await self._registry.lifecycle.register(
            scope.caller, draft.definition, draft.code, packages, keep=draft.keep, edited_from=draft.edited_from
        )

    async def _remarks(self, draft: Submission, tool: Tool) -> list[str]:
        if tool.is_one_off:
            return []
        lines = [f"Stored {tool.label}."]
        if draft.edited_from is None:
            lines += [
                f"Note: the existing tool {other.name} looks the same ({clip(other.definition.capability, 200)})."
                " Prefer it."
                for other in await self._registry.lookalikes(self._scope.caller, tool)
            ]
        elif draft.edited_from.audience == PROVIDED:
            lines.append("It is a copy that takes the standard tool's place, and gets none of Tendril's updates.")
        return lines


def _sent_fields(given: Json) -> Json:
    return definition_fields(given.get("definition") or {})


def _without_blanks(fields: Json) -> Json:
    """Models often send null for a field that they mean to leave out."""
    return {name: value for name, value in fields.items() if value is not None and value != ""}
