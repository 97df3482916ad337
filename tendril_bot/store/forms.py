"""The JSON that is stored for the domain's dataclasses.

Their fields are thereby the data format: a new one needs a default, and none is renamed.
"""

import json
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from tendril_bot.domain import Json, Message

T = TypeVar("T")


class Form(BaseModel, frozen=True):
    def dump(self) -> str:
        return json.dumps(self.model_dump())


def encode(value: object) -> str:
    # The standard encoder escapes NUL and lone surrogates, which a text column cannot hold. Sets become lists.
    kind: type = type(value)
    return json.dumps(_adapter(kind).dump_python(value), default=sorted)


def decode(kind: type[T], text: str) -> T:
    return from_json(kind, json.loads(text))


def from_json(kind: type[T], fields: Json) -> T:
    value: T = _adapter(kind).validate_python(fields)  # type: ignore[arg-type]
    return value


def decode_message(text: str, row_id: int = 0) -> Message:
    return from_json(Message, upgraded_message(json.loads(text)) | {"id": row_id})


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def upgraded_message(stored: Any) -> Any:
    """Reads a message of the formats up to 13, which spread its work, source and posting over flat fields."""
    if not isinstance(stored, dict) or "work" in stored:
        return stored
    origin = stored.get("origin", {})
    first, root = _old_first_source(stored, origin)
    source = first
    match stored["key"].split(":"):
        case ["approval", approval_id]:
            source = {"kind": "approval", "first": first, "approval_id": approval_id}
        case ["retry", _]:
            source = {"kind": "retry", "first": first}
    is_final = "final" in origin
    return stored | {"work": _old_work(stored), "source": source, "posting": origin, "root": root, "is_final": is_final}


def _old_work(stored: Json) -> Json:
    if operation := stored.get("operation"):
        return {"kind": "operate", **operation}
    kind = "ask"
    if stored.get("call"):
        kind = "resume" if stored.get("asks_model", True) else "invoke"
    return {"kind": kind, "text": stored.get("text", ""), "call": stored.get("call")}


def _old_first_source(stored: Json, origin: Json) -> tuple[Json, str]:
    """Gives the source that began the work, and the key that it had."""
    key = stored["key"]
    if schedule_id := stored.get("schedule_id"):
        firing = {"schedule_id": schedule_id, "due": origin.get("due", 0)}
        if failure := origin.get("repair"):
            return firing | failure | {"kind": "repair"}, key
        if event := origin.get("trigger"):
            trigger = {"kind": "trigger", "event": event, "author": event["user"]}
            return firing | trigger, f"schedule:{schedule_id}:{event['ts']}"
        return firing | {"kind": "clock"}, f"schedule:{schedule_id}:{origin['due']}" if "due" in origin else key
    if event := origin.get("event"):
        return {"kind": "person", "event": event}, f"{stored['session']['channel']}:{event['ts']}"
    is_typed = stored.get("asks_model", True) or key.startswith(("command:", "form:"))
    return {"kind": "person" if is_typed else "button"}, key
