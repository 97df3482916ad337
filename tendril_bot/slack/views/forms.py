"""The form for a tool's arguments, built from its `parameters`, and what every form needs to be read back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from tendril_bot.domain import Json, Refusal, Tool
from tendril_bot.domain.text import clip, compact, one_line
from tendril_bot.registry import parse_args
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape

MAX_FIELDS = 50
# Leaves room in a view for the rest of the form.
FIELDS_BYTES = 200_000
WHOLE = "args"
_UPLOAD = "upload:"
_STRAIGHT_QUOTES = str.maketrans({"“": '"', "”": '"', "„": '"', "\N{NO-BREAK SPACE}": " "})


class FieldError(Refusal):
    """Shown beside one field of a form."""

    def __init__(self, block_id: str, text: str) -> None:
        super().__init__(text)
        self.block_id = block_id


def typed_json(text: str) -> Any:
    """JSON as a keyboard with smart quotes types it. Curly quotes inside valid JSON are kept."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        try:
            return json.loads(text.translate(_STRAIGHT_QUOTES))
        except (ValueError, RecursionError) as error:
            raise Refusal(f'That is not valid JSON ({error}). Write it like {{"name": "value"}}.') from None


def entered(view: Json) -> Json:
    """Each field's text, chosen value, or list of ticked values, picked ids or files, by block id."""

    def value(state: Json) -> Any:
        for kind in ("files", "selected_users", "selected_conversations"):
            if kind in state:
                return state[kind]
        if "selected_options" in state:
            return [option["value"] for option in state["selected_options"]]
        chosen = state.get("selected_time") or state.get("selected_user")
        return chosen or (state.get("selected_option") or state).get("value")

    return {block_id: value(*states.values()) for block_id, states in view["state"]["values"].items()}


@dataclass(frozen=True)
class _Argument:
    block_id: str
    name: str
    schema: Json
    required: bool

    @property
    def choices(self) -> list[Any]:
        listed = [True, False] if self.schema.get("type") == "boolean" else self.schema.get("enum") or []
        return listed if len(listed) <= blocks.MAX_OPTIONS else []

    def takes(self, kind: str) -> bool:
        kinds = self.schema.get("type", kind)
        return kind in kinds if isinstance(kinds, list) else bool(kind == kinds)

    def shown(self, value: Any) -> str:
        """Text goes without quotes, unless it would then be read back as something else."""
        if isinstance(value, str) and self.takes("string") and self._parse(value) == value:
            return value
        return compact(value)

    def field(self, args: Json) -> Json:
        hint = str(self.schema.get("description") or "")
        if self.choices:
            options = [blocks.option(self.shown(choice), str(index)) for index, choice in enumerate(self.choices)]
            chosen = options[self.choices.index(args[self.name])] if args.get(self.name, ...) in self.choices else None
            element = blocks.choice(options, chosen)
        else:
            text = self.shown(args[self.name]) if self.name in args else ""
            element = blocks.text_input(text, multiline="\n" in text or self.schema.get("type") in ("array", "object"))
        return blocks.field(self.block_id, self.name, element, hint, optional=not self.required)

    def read(self, text: str) -> Any:
        if self.choices:
            return self.choices[int(text)]
        try:
            return self._parse(text)
        except Refusal as refusal:
            is_number = self.schema.get("type") in ("number", "integer")
            raise FieldError(self.block_id, "Enter a number, such as 12." if is_number else str(refusal)) from None

    def _parse(self, text: str) -> Any:
        try:
            return text if self.schema.get("type") == "string" else typed_json(text)
        except Refusal:
            if self.takes("string"):
                return text
            raise


def _arguments(tool: Tool, args: Json) -> list[_Argument]:
    """Those that get a field. One that does not fit in the form keeps its earlier value."""
    parameters = tool.definition.parameters or {}
    properties = parameters.get("properties") or {}
    required = parameters.get("required") or []
    found = [
        _Argument(f"arg{index}", name, schema if isinstance(schema, dict) else {}, name in required)
        for index, (name, schema) in enumerate(properties.items())
    ]
    short = []
    for argument in found[:MAX_FIELDS]:
        if len(argument.shown(args.get(argument.name, ""))) <= blocks.TEXT_CHARS:
            short.append(argument)
    sizes = accumulate(blocks.size(argument.field(args)) for argument in short)
    return [argument for argument, size in zip(short, sizes, strict=True) if size <= FIELDS_BYTES]


def run_form(tool: Tool, args: Json, files: Sequence[str], metadata: str) -> Json:
    """Each of `files` gets a field for an upload to take its place."""
    arguments = _arguments(tool, args)
    fields = [argument.field(args) for argument in arguments]
    with_field = {argument.name for argument in arguments}
    kept = [name for name in args if name not in with_field]
    if fields and kept:
        fields.append(blocks.context(escape(clip(f"The same as before: {', '.join(kept)}", 500))))
    if not fields:
        text = compact(args) if len(compact(args)) <= blocks.TEXT_CHARS else ""
        hint = "JSON. Leave it empty to use the same as before."
        fields = [blocks.field(WHOLE, "Arguments", blocks.text_input(text, multiline=True), hint, optional=True)]
    upload = {"type": "file_input", "max_files": 1}
    uploads = [blocks.field(_UPLOAD + name, f"A new file in place of {name}", upload, optional=True) for name in files]
    return blocks.modal(
        "Run again", [_about(tool), *uploads, *fields], form="run_form", submit="Run", metadata=metadata
    )


def first_run_form(tool: Tool, form: str, metadata: str) -> Json:
    """Gives the form for a run that repeats none. `read_run_form` reads it."""
    arguments = _arguments(tool, {})
    fields = [argument.field({}) for argument in arguments]
    if not fields or len(arguments) < len((tool.definition.parameters or {}).get("properties") or {}):
        hint = "JSON. Leave it empty for none."
        fields = [blocks.field(WHOLE, "Arguments", blocks.text_input(multiline=True), hint, optional=True)]
    return blocks.modal("Run", [_about(tool), *fields], form=form, submit="Run", metadata=metadata)


def _about(tool: Tool) -> Json:
    return blocks.section(f"*{escape(tool.label)}*\n{escape(one_line(tool.definition.capability, 300))}")


def read_run_form(tool: Tool, earlier: Json, values: Json) -> Json:
    if values.get(WHOLE):
        return parse_args(typed_json(values[WHOLE]))
    args = dict(earlier)
    for argument in _arguments(tool, earlier):
        if values.get(argument.block_id):
            args[argument.name] = argument.read(values[argument.block_id])
        elif args.get(argument.name) != "":
            args.pop(argument.name, None)
    return parse_args(args)


def read_uploads(values: Json) -> dict[str, Json]:
    """Gives Slack's record of each upload, by the name of the file that it replaces."""
    return {key.removeprefix(_UPLOAD): files[0] for key, files in values.items() if key.startswith(_UPLOAD) and files}
