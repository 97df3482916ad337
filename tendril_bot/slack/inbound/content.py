"""A Slack message as a person sees it: who wrote it, and its text with blocks, attachments and tables.

Any app can post any structure, so nothing here trusts a field's type, and the work is linear and bounded in depth.
"""

import asyncio
import html
import re
from collections.abc import Iterable
from typing import Any

from tendril_bot.domain import Json
from tendril_bot.slack.api.client import SlackDown, SlackFailure, SlackRefused
from tendril_bot.slack.api.directory import SLACKS_OWN_USERS
from tendril_bot.slack.api.workspaces import Workspace

MENTION = re.compile(r"<@([UWB][A-Z0-9_]+)(?:\|[^<>]*)?>")
CHANNEL = re.compile(r"<#([CG][A-Z0-9]+)(?:\|([^<>]*))?>")
# Every other subtype is an edit, a deletion or one of Slack's own notices.
SPOKEN_SUBTYPES = (None, "file_share", "thread_broadcast", "me_message", "bot_message")
MAX_DEPTH = 24
TOO_DEEP = "[Nested too deeply to read]"

_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_CODE = re.compile(r"(```.*?```|`[^`\n]+`)", re.DOTALL)
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:")
_ADDED_SCHEMES = ("http://", "https://", "mailto:", "tel:")
_CHILDREN = ("title", "text", "fields", "elements", "tasks", "details", "output", "accessory")

# Slack waits three seconds for an event's acknowledgement.
LOOKUP_SECONDS = 2


def is_from_bot(message: Json) -> bool:
    """Also true of what a person sends through an app. `person_behind` tells the two apart."""
    if message.get("user") in SLACKS_OWN_USERS:
        return True
    return bool(message.get("bot_id")) or message.get("subtype") == "bot_message"


def without_quotes(message: Json) -> tuple[Json, list[Json]]:
    """Separates what its author wrote from what others did: forwarded messages, mail and previews of links."""
    own = []
    quoted = []
    for attachment in _objects(message.get("attachments")):
        if _is_forwarded(attachment) or attachment.get("from_url"):
            quoted.append(attachment)
        else:
            own.append(attachment)
    return message | {"attachments": own, "files": []}, quoted + _mails(message)


def is_mail(file: Json) -> bool:
    return file.get("filetype") == "email"


def _mails(message: Json) -> list[Json]:
    """Slack posts a mail as a file with no text. This gives each as an attachment that says what it holds."""
    mails = []
    for file in filter(is_mail, _objects(message.get("files"))):
        lines = [f"Mail: {_string(file.get('subject') or file.get('title'))}"]
        for field in ("from", "to", "cc"):
            people = [
                f"{_string(each.get('name'))} {_string(each.get('address'))}" for each in _objects(file.get(field))
            ]
            if people:
                lines.append(f"{field.title()}: {', '.join(map(str.strip, people))}")
        lines.append(_string(file.get("plain_text") or file.get("preview_plain_text")))
        enclosed = [{"name": each.get("filename")} for each in _objects(file.get("attachments"))]
        mails.append({"text": html.escape(_lines(lines), quote=False), "files": enclosed})
    return mails


def files_in(message: Json) -> list[Json]:
    """Gives a message's own files, and then those of the messages that it forwards."""
    files = _objects(message.get("files"))
    for attachment in filter(_is_forwarded, _objects(message.get("attachments"))):
        for holder in (attachment, *_inner_messages(attachment)):
            files += _objects(holder.get("files"))
    distinct: dict[str, Json] = {}
    for file in files:
        distinct.setdefault(str(file.get("id", id(file))), file)
    return list(distinct.values())


def wire_text(message: Json) -> str:
    """Gives all of a message's text, still in Slack's markup. `as_typed` undoes that."""
    return _message(message, 0)


def as_typed(text: str, names: dict[str, str] | None = None, *, bare_links: bool = False) -> str:
    """Undoes Slack's markup. A link keeps its real URL, but in code or with `bare_links` it is what was typed."""
    pieces = []
    # Splitting on a group gives prose and code by turns.
    for index, piece in enumerate(_CODE.split(text)):
        pieces.append(_without_markup(piece, names or {}, bare_links or index % 2 == 1))
    return "".join(pieces).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _without_markup(text: str, names: dict[str, str], bare_links: bool) -> str:
    def undo(match: re.Match[str]) -> str:
        target = match[1]
        label = match[2] or ""
        if target.startswith("@"):
            return f"@{names.get(target[1:]) or label or target[1:]}"
        if target.startswith("#"):
            return f"#{label or names.get(target[1:]) or target[1:]}"
        if target.startswith("!"):
            return label or f"@{target[1:]}"
        if _SCHEME.match(target):
            return _link(target, label, bare_links)
        return match[0]

    return _MARKUP.sub(undo, text)


def _link(target: str, label: str, is_bare: bool) -> str:
    # Slack links whatever looks like an address, such as `orders.id`, and keeps what was typed as the label.
    was_typed = any(target in (scheme + label, f"{scheme}{label}/") for scheme in _ADDED_SCHEMES)
    is_number = target.startswith("tel:") and bool(label)
    # It never adds https, so that label may be its own shortening of a pasted address.
    if (was_typed or is_number) and (is_bare or not target.startswith("https")):
        return label
    if is_bare or label.rstrip("…") in target:
        return target
    return f"{label} ({target})"


def _message(message: Json, depth: int) -> str:
    text = _string(message.get("text"))
    # A person's rich text repeats `text`; a bot's `text` is often only a summary of its blocks.
    repeats_text = bool(text.strip()) and not is_from_bot(message)
    parts = [text]
    for block in _objects(message.get("blocks")):
        if repeats_text and block.get("type") == "rich_text":
            continue
        part = _flatten(block, depth + 1)
        if part not in text:
            parts.append(part)
    parts += [_attachment(each, depth + 1) for each in (*_objects(message.get("attachments")), *_mails(message))]
    return _lines(parts)


def _attachment(attachment: Json, depth: int) -> str:
    if depth > MAX_DEPTH:
        return TOO_DEEP
    title = _string(attachment.get("title"))
    if title and attachment.get("title_link"):
        title += f" {_string(attachment['title_link'])}"
    text = _string(attachment.get("text"))
    lines = [_string(attachment.get("pretext")), title, text]
    for field in _objects(attachment.get("fields")):
        lines.append(f"{_string(field.get('title'))}: {_string(field.get('value'))}")
    lines.append(_flatten(attachment.get("blocks"), depth + 1))
    if not text:
        lines += [_message(message, depth + 1) for message in _inner_messages(attachment)]
    lines += [f"[shared {_string(file.get('name')) or 'a file'}]" for file in _objects(attachment.get("files"))]
    body = _lines(lines) or _string(attachment.get("fallback"))
    if not body:
        return ""
    label = "[Attached]"
    if _is_forwarded(attachment):
        author = _string(attachment.get("author_name") or attachment.get("author_subname"))
        label = f"[Forwarded from {author or 'someone'}]"
    return _lines([label, body, _string(attachment.get("footer"))])


def _flatten(node: Any, depth: int, separator: str = "\n") -> str:
    if depth > MAX_DEPTH:
        return TOO_DEEP
    if isinstance(node, list):
        return separator.join(filter(None, [_flatten(child, depth + 1) for child in node]))
    if not isinstance(node, dict):
        return _string(node)
    match node.get("type"):
        case "table" | "data_table":
            rows = [[_flatten(cell, depth + 1) for cell in _list(row)] for row in _list(node.get("rows"))]
            return _lines([f"| {' | '.join(cells)} |" for cells in rows])
        case "rich_text_section" | "rich_text_quote":
            return _flatten(node.get("elements"), depth + 1, "")
        case "rich_text_preformatted":
            return f"```{_flatten(node.get('elements'), depth + 1, '')}```"
        case "button" if node.get("url"):
            return f"<{_string(node['url'])}|{_flatten(node.get('text'), depth + 1)}>"
        case "button":
            return ""
    text = _inline(node)
    if text is None:
        return _flatten([node[key] for key in _CHILDREN if key in node], depth + 1)
    if isinstance(node.get("style"), dict) and node["style"].get("code"):
        return f"`{text}`"
    return text


def _inline(element: Json) -> str | None:
    """Gives the markup for an element that has no children, and None for any other."""
    match element.get("type"):
        case "text" | "raw_text":
            return html.escape(_string(element.get("text")), quote=False)
        case "raw_number":
            return _string(element.get("text") or element.get("value"))
        case "link":
            return f"<{_string(element.get('url'))}|{_string(element.get('text'))}>"
        case "user":
            return f"<@{_string(element.get('user_id'))}>"
        case "channel":
            return f"<#{_string(element.get('channel_id'))}>"
        case "usergroup":
            return f"<!subteam^{_string(element.get('usergroup_id'))}>"
        case "broadcast":
            return f"<!{_string(element.get('range'))}>"
        case "date":
            return _string(element.get("fallback") or element.get("timestamp"))
        case "emoji":
            return f":{_string(element.get('name'))}:"
        case "image":
            return f"[Image: {_string(element.get('alt_text'))}]"
    return None


def _is_forwarded(attachment: Json) -> bool:
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def _inner_messages(attachment: Json) -> list[Json]:
    return _objects([block.get("message") for block in _objects(attachment.get("message_blocks"))])


def _lines(lines: list[str]) -> str:
    return "\n".join(filter(None, lines))


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _objects(value: Any) -> list[Json]:
    return [item for item in _list(value) if isinstance(item, dict)]


def _string(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


async def person_behind(workspace: Workspace, message: Json) -> str | None:
    """Gives the id of the person who wrote a message, or None for a bot. Raises `SlackFailure` if Slack is down.

    What a person sends through an app has a `user` and a `bot_id`, just as a bot's post has. Only the user tells.
    """
    user: str | None = message.get("user")
    if not user or not is_from_bot(message):
        return user
    if user in SLACKS_OWN_USERS or workspace.wrote(message):
        return None
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            profile = await workspace.directory.profile(user, attempts=1)
    except SlackRefused:
        return None
    except TimeoutError:
        raise SlackDown("too slow") from None
    return None if profile.is_bot else user


async def known_person_behind(workspace: Workspace, message: Json) -> str | None:
    """Like `person_behind`, for where it does no harm to take a person for their app."""
    try:
        return await person_behind(workspace, message)
    except SlackFailure:
        return None


async def people_behind(workspace: Workspace, messages: Iterable[Json]) -> dict[str, str | None]:
    """Gives `known_person_behind` for each message, by its `ts`. Slack is asked once for each author."""
    by_author: dict[tuple[str | None, bool], str | None] = {}
    people = {}
    for message in messages:
        author = (message.get("user"), is_from_bot(message))
        if author not in by_author:
            by_author[author] = await known_person_behind(workspace, message)
        people[message["ts"]] = by_author[author]
    return people


def bot_name(message: Json) -> str:
    if message.get("user") in SLACKS_OWN_USERS:
        return "Slack"
    return str(message.get("username") or (message.get("bot_profile") or {}).get("name") or "An app")
