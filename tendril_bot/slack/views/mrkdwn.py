"""The plainer forms of a message: Slack's own mrkdwn, a notification's text, and what to send when Slack refuses."""

import itertools
import re
from collections.abc import Iterator, Sequence

from tendril_bot.domain import Json
from tendril_bot.domain.text import clip
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import MarkdownLine, cells, escape, read_lines

FENCE = "```"
# A longer cell pushes its own row out of line, and does not widen the others.
COLUMN_CHARS = 30

# No part can run past the character that begins it, so a search is linear.
_INLINE = re.compile(
    r"(?P<mention><@\w++>)"
    r"|`(?P<code>[^`]++)`"
    r"|!?\[(?P<label>[^\[\]]*+)\]\((?P<url>(?:https?://|mailto:)[^\s()<>|\[\]]++)\)"
    r"|<(?P<address>https?://[^\s<>|]++)>"
    r"|\\(?P<escaped>[\\`*_{}\[\]()#+.!|~-])"
    r"|\*\*(?P<bold>[^*\s][^*]*+)\*\*"
    r"|~~(?P<struck>[^~\s][^~]*+)~~"
    r"|(?<![\w*])\*(?P<italic>[^*\s][^*]*+)(?<!\s)\*(?![\w*])"
)
_MARKS = {"bold": "*", "struck": "~", "italic": "_"}
_HEADING = re.compile(r" {0,3}#{1,6} ")
_BULLET = re.compile(r"( *+)[-*+] ")

# Slack cuts a message's text at 40,000 characters.
BARE_CHARS = 39_000
UNSHOWN = "Slack would not show this in a message. Review it in my Home tab."


def sections(markdown: str) -> list[Json]:
    """Gives the text as sections. Tables become code blocks with their columns lined up."""
    found = []
    for is_fixed, group in itertools.groupby(read_lines(markdown), lambda line: line.is_code or line.is_table):
        lines = list(group)
        if is_fixed:
            # Three backticks anywhere in a line would end the block.
            text = _as_written("\n".join(_fixed_width(lines))).replace("``", "`\N{WORD JOINER}`\N{WORD JOINER}")
            pieces = _pieces(text, blocks.TEXT_CHARS - 2 * len(f"{FENCE}\n"))
            found += [blocks.section(f"{FENCE}\n{piece}\n{FENCE}") for piece in pieces]
        else:
            text = "\n".join(_prose(line.text.rstrip(), with_marks=True) for line in lines)
            found += [blocks.section(piece) for piece in _pieces(text, blocks.TEXT_CHARS)]
    return found


def bare_text(markdown: str, limit: int = blocks.TEXT_CHARS) -> str:
    """Gives the text with no marks, escaped for a message's `text`. If it must be cut, that is between words."""
    lines = []
    for line in read_lines(markdown):
        if line.kind == "code":
            lines.append(_as_written(line.text.rstrip()))
        elif line.kind in ("header", "row"):
            lines.append(" · ".join(_inline(cell, with_marks=False) for cell in cells(line.text)))
        elif line.kind == "text":
            lines.append(_prose(line.text.rstrip(), with_marks=False))
    text = "\n".join(lines).strip()
    if len(text) > limit:
        return text[: _cut(text[: limit - 1])].rstrip() + "…"
    return text or "Tendril"


def _prose(line: str, *, with_marks: bool) -> str:
    if heading := _HEADING.match(line):
        title = _inline(line[heading.end() :].strip(), with_marks=False)
        return f"*{title}*" if with_marks and title else title
    if bullet := _BULLET.match(line):
        return f"{bullet[1]}• {_inline(line[bullet.end() :], with_marks=with_marks)}"
    if line.startswith("> ") and with_marks:
        return f"> {_inline(line[2:], with_marks=True)}"
    return _inline(line, with_marks=with_marks)


def _inline(text: str, *, with_marks: bool) -> str:
    pieces = []
    end = 0
    for match in _INLINE.finditer(text):
        pieces.append(_as_written(text[end : match.start()]))
        pieces.append(_converted(match, with_marks))
        end = match.end()
    pieces.append(_as_written(text[end:]))
    return "".join(pieces)


def _converted(match: re.Match[str], with_marks: bool) -> str:
    kind = match.lastgroup or ""
    if kind == "mention":
        # Defusing has left only the mentions that are allowed.
        return match[0]
    if kind in _MARKS:
        mark = _MARKS[kind] if with_marks else ""
        return mark + _inline(match[kind], with_marks=with_marks) + mark
    text = _as_written(match[kind])
    if kind == "url" and match["label"]:
        label = _as_written(match["label"])
        return f"<{text}|{label}>" if with_marks else f"{label} ({text})"
    if kind == "code" and with_marks:
        return f"`{text}`"
    if kind in ("url", "address") and with_marks:
        return f"<{text}>"
    return text


def _as_written(defused: str) -> str:
    return escape(defused.replace("&lt;", "<"))


def _fixed_width(lines: Sequence[MarkdownLine]) -> Iterator[str]:
    for is_table, group in itertools.groupby(lines, lambda line: line.is_table):
        if is_table:
            yield from _aligned([cells(line.text) for line in group if line.kind != "rule"])
        else:
            yield from (line.text.rstrip("\r\n") for line in group if line.kind == "code")


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    rows = [[_unmarked(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row):
            widths[column] = max(widths.get(column, 0), min(len(cell), COLUMN_CHARS))
    for row in rows:
        yield "  ".join(cell.ljust(widths[column]) for column, cell in enumerate(row)).rstrip()


def _unmarked(cell: str) -> str:
    text = _inline(cell, with_marks=False)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _pieces(text: str, limit: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        piece = text[start : start + limit]
        if start + limit < len(text):
            piece = piece[: _cut(piece)]
        start += len(piece)
        if piece.strip():
            yield piece.strip("\n")


def _cut(window: str) -> int:
    """Gives where escaped text may be cut: between lines or words if it can be, and never in a link or an entity."""
    half = len(window) // 2
    cut = window.rfind("\n", half) + 1 or window.rfind(" ", half) + 1 or len(window)
    for opening, closing in ("<>", "&;"):
        start = window.rfind(opening, half, cut)
        if start > window.rfind(closing, half, cut):
            cut = start
    return cut


def forms_of(message: Json) -> list[Json]:
    """Gives the message itself, then with only the blocks that every workspace takes, then as bare text."""
    forms = [message]
    for form in (_with_simple_blocks(message), _as_bare_text(message)):
        if form not in forms and blocks.fit_a_message(form["blocks"]):
            forms.append(form)
    return forms


def without_markdown(message: Json) -> Json:
    """Gives the message for a response URL, which answers a Markdown block with an error."""
    form = _with_sections(message)
    if form == message or blocks.fit_a_message(form["blocks"]):
        return form
    return _as_bare_text(message)


def _with_sections(message: Json) -> Json:
    body = []
    for block in message["blocks"]:
        if block["type"] == "markdown":
            body += sections(block["text"])
        elif block["type"] != "context_actions":
            body.append(block)
    return message | {"blocks": body}


def _with_simple_blocks(message: Json) -> Json:
    if not _has_listing(message):
        return _with_sections(message)
    # A card's buttons go with its listing, so that nobody approves what was not shown.
    kept = [block for block in message["blocks"] if block["type"] not in ("rich_text", "actions")]
    return message | {"blocks": [*kept, blocks.section(UNSHOWN)]}


def _as_bare_text(message: Json) -> Json:
    lines = []
    for block in message["blocks"]:
        if block["type"] == "markdown":
            lines.append(bare_text(block["text"], BARE_CHARS))
        else:
            lines += _mrkdwn_in(block)
    if _has_listing(message):
        lines.append(UNSHOWN)
    return {"text": clip("\n".join(lines), BARE_CHARS) or message["text"], "blocks": []}


def _has_listing(message: Json) -> bool:
    return any(block["type"] == "rich_text" for block in message["blocks"])


def _mrkdwn_in(block: Json) -> list[str]:
    if block["type"] == "section":
        return [block["text"]["text"]]
    if block["type"] == "context":
        return [element["text"] for element in block["elements"]]
    return []
