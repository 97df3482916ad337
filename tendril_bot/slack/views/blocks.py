"""Block Kit pieces, each within Slack's limits. Text that is not ours goes in as plain text or is escaped."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from tendril_bot.domain import OPERATOR, Json
from tendril_bot.domain.text import clip, well_formed
from tendril_bot.slack.views.markdown import defuse, escape

TEXT_CHARS = 3000
# A person's id that is no part of a mention or an address.
BARE_ID = re.compile(r'(?<![^ "])[UW](?=[A-Z]*[0-9])[A-Z0-9]{8,}\b')
# Slack has an undocumented limit on a message's blocks together, which has been seen to refuse 11,341 characters.
MESSAGE_CHARS = 10_000
MESSAGE_BLOCKS = 50
MARKER = "tendril:"
MAX_OPTIONS = 100


def plain(text: str, limit: int = TEXT_CHARS) -> Json:
    return {"type": "plain_text", "text": clip(defuse(text).strip() or "–", limit), "emoji": False}


def mrkdwn(text: str) -> Json:
    return {"type": "mrkdwn", "text": clip(text, TEXT_CHARS), "verbatim": True}


def section(text: str, accessory: Json | None = None) -> Json:
    return {"type": "section", "text": mrkdwn(text)} | ({"accessory": accessory} if accessory else {})


def context(text: str) -> Json:
    return {"type": "context", "elements": [mrkdwn(text)]}


def header(text: str) -> Json:
    return {"type": "header", "text": plain(text, 150)}


def literal(text: str, kind: str = "rich_text_section") -> Json:
    """Rich text is never parsed, so this shows any text exactly as it is."""
    run = {"type": "text", "text": well_formed(text) or " "}
    return {"type": "rich_text", "elements": [{"type": kind, "elements": [run]}]}


def code(text: str, max_blocks: int) -> list[Json]:
    shown = text[: max_blocks * TEXT_CHARS]
    chunks = [shown[start : start + TEXT_CHARS] for start in range(0, len(shown), TEXT_CHARS)]
    cut = [context(f"… and {len(text) - len(shown):,} more characters.")] if shown != text else []
    return [literal(chunk, "rich_text_preformatted") for chunk in chunks] + cut


def button(label: str, action: str, value: object, style: str | None = None) -> Json:
    element = {"type": "button", "text": plain(label, 75), "action_id": action, "value": str(value)}
    return element | ({"style": style} if style else {})


def confirmed(element: Json, question: str) -> Json:
    """A button that asks first, for what cannot be undone."""
    label = element["text"]
    return element | {
        "confirm": {"title": label, "text": plain(question, 300), "confirm": label, "deny": plain("Cancel")}
    }


def size(value: object) -> int:
    """Its bytes on the wire. A view may have 250 kB."""
    return len(json.dumps(value))


def in_messages(body: Sequence[Json]) -> list[list[Json]]:
    """Deals blocks out, in order, to as few messages as hold them."""
    messages: list[list[Json]] = [[]]
    room = MESSAGE_CHARS
    for block in body:
        needed = _text_length(block)
        if needed > room or len(messages[-1]) == MESSAGE_BLOCKS:
            messages.append([])
            room = MESSAGE_CHARS
        messages[-1].append(block)
        room -= needed
    return messages


def fit_a_message(body: Sequence[Json]) -> bool:
    return len(in_messages(body)) == 1


def _text_length(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_text_length, value))
    if not isinstance(value, dict):
        return 0
    if isinstance(text := value.get("text"), str):
        return len(text)
    return _text_length(list(value.values()))


def actions(*elements: Json) -> Json:
    return {"type": "actions", "elements": list(elements)}


def option(label: str, value: str) -> Json:
    return {"text": plain(label, 75), "value": value}


def field(block_id: str, label: str, element: Json, hint: str = "", optional: bool = False) -> Json:
    block = {"type": "input", "block_id": block_id, "label": plain(label, 150), "optional": optional}
    return block | {"element": element | {"action_id": block_id}} | ({"hint": plain(hint, 300)} if hint else {})


def text_input(initial: str = "", multiline: bool = False) -> Json:
    return {"type": "plain_text_input", "multiline": multiline} | ({"initial_value": initial} if initial else {})


def choice(options: Sequence[Json], initial: Json | None = None, kind: str = "static_select") -> Json:
    return {"type": kind, "options": list(options)} | ({"initial_option": initial} if initial else {})


def checkboxes(options: Sequence[Json], ticked: Sequence[Json] = ()) -> Json:
    return choice(options, kind="checkboxes") | ({"initial_options": list(ticked)} if ticked else {})


def tick(block_id: str, label: str, text: str, is_ticked: bool = False) -> Json:
    """A field with one checkbox."""
    options = [option(text, "yes")]
    return field(block_id, label, checkboxes(options, options if is_ticked else ()), optional=True)


def menu(action: str, label: str, options: Sequence[Json]) -> Json:
    return choice(options[:MAX_OPTIONS]) | {"action_id": action, "placeholder": plain(label)}


def modal(title: str, blocks: Sequence[Json], form: str = "", submit: str = "", metadata: str = "") -> Json:
    view = {"type": "modal", "title": plain(title, 24), "close": plain("Close"), "blocks": list(blocks)}
    return view | ({"callback_id": form, "submit": plain(submit), "private_metadata": metadata} if form else {})


def marked(block: Json, name: str = "") -> Json:
    """Gives a message an id of our own, by which to find it if Slack's reply to the post is lost."""
    return block | {"block_id": MARKER + (name or secrets.token_hex(8))}


def message(summary: str, first: Json, *more: Json, marker: str = "") -> Json:
    return {"text": fallback(summary), "blocks": [marked(first, marker), *more]}


def notice(text: str, *more: Json, marker: str = "") -> Json:
    """Gives a message that begins with plain words."""
    return message(text, section(fallback(text)), *more, marker=marker)


def marker_of(blocks: Sequence[Json]) -> str | None:
    return next((block["block_id"] for block in blocks if block.get("block_id", "").startswith(MARKER)), None)


def fallback(text: str) -> str:
    """What notifications and screen readers get."""
    return clip(escape(text.strip()), TEXT_CHARS) or "Tendril"


def with_names(text: str, name_of: Callable[[str], str]) -> str:
    return BARE_ID.sub(lambda user: name_of(user[0]), text)


def quiet_mention(user: str) -> str:
    """Only for views and private replies, where a mention shows a name and notifies nobody."""
    return OPERATOR.name if user == OPERATOR.id else f"<@{escape(user)}>"


def when(moment: float) -> str:
    """Slack shows it in the reader's own time zone."""
    return (
        f"<!date^{int(moment)}^{{date_short_pretty}} {{time}}|{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC>"
    )
