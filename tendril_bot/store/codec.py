"""Domain values as JSON columns."""

import json
from dataclasses import asdict, replace
from typing import Any, TypeVar

from tendril_bot.domain import Approval, Call, Message, Session

Stored = TypeVar("Stored", Message, Approval, Call)


def encode(value: Stored) -> str:
    return json.dumps(asdict(value))


def decode_call(text: str) -> Call:
    return Call(**json.loads(text))


def decode_message(text: str, row_id: int = 0) -> Message:
    return replace(_message(json.loads(text)), id=row_id)


def decode_approval(text: str, row_id: int) -> Approval:
    fields = json.loads(text)
    nested = {
        "id": row_id,
        "session": Session(**fields["session"]),
        "secrets": tuple(fields["secrets"]),
        "then": fields["then"] and _message(fields["then"]),
    }
    return Approval(**fields | nested)


def _message(fields: dict[str, Any]) -> Message:
    fields["session"] = Session(**fields["session"])
    fields["call"] = fields["call"] and Call(**fields["call"])
    return Message(**fields)
