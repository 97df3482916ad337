"""Outgoing Markdown: defused so that it pings nobody, and split to fit Slack's messages. All of it is linear."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from tendril_bot.domain.text import well_formed

Kind = Literal["text", "opening", "code", "closing", "header", "rule", "row"]

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FENCE = re.compile(r"[ \t]{0,8}+(`{3,}+(?=[^`]*+$)|~{3,}+)")
_CELL_BORDER = re.compile(r"(?<!\\)\|")

# Slack documents 12,000 characters, but a streamed message has been seen to fail near 11,000 bytes.
PART_BYTES = 9000
# Slack turns headings, rules, tables and code into blocks of their own, which count toward a message's 50.
PART_BLOCKS = 40
# Slack's limits for a table. Its header counts as a row.
PART_ROWS = 100
TABLE_COLUMNS = 20
MAX_OPENER_BYTES = 1000
# How much of a first column is repeated in the further tables that a wide one becomes.
MAX_LABEL_CHARS = 60

# No pattern spans white space, so text cut at white space defuses the same in pieces as whole.
_LIVE = re.compile(r"<@(\w+)>|<(?=[@#]|!(?!DOCTYPE|doctype|--|\[CDATA))|(?<![\w/])@(?=(?:here|channel|everyone)\b)")


@dataclass(frozen=True)
class MarkdownLine:
    kind: Kind
    # With its line break, if it has one.
    text: str
    # The marks that opened the code block which it belongs to.
    fence: str = ""

    @property
    def is_code(self) -> bool:
        return bool(self.fence)

    @property
    def is_table(self) -> bool:
        return self.kind in ("header", "rule", "row")


def read_lines(markdown: str) -> Iterator[MarkdownLine]:
    texts = (match[0] for match in _LINE.finditer(markdown))
    line = MarkdownLine("text", "")
    for text, following in itertools.pairwise(itertools.chain(texts, [""])):
        line = _read_line(text, line, following)
        yield line


def cells(row: str) -> list[str]:
    found = [cell.strip() for cell in _CELL_BORDER.split(row.strip().removeprefix("|"))]
    if len(found) > 1 and not found[-1]:
        found.pop()
    return found


def is_rule(text: str) -> bool:
    """Says whether this is the line of dashes beneath a table's header."""
    return "-" in text and "|" in text and not text.strip("|:- \t\r\n")


def _read_line(text: str, previous: MarkdownLine, following: str) -> MarkdownLine:
    marks = _FENCE.match(text)
    if previous.kind in ("opening", "code"):
        if marks and marks[1].startswith(previous.fence) and not text[marks.end() :].strip():
            return MarkdownLine("closing", text, previous.fence)
        return MarkdownLine("code", text, previous.fence)
    if marks:
        return MarkdownLine("opening", text, marks[1])
    if previous.kind == "header":
        return MarkdownLine("rule", text)
    if "|" in text and previous.is_table:
        return MarkdownLine("row", text)
    if "|" in text and is_rule(following):
        return MarkdownLine("header", text)
    return MarkdownLine("text", text)


def defuse(markdown: str, may_mention: Collection[str] = ()) -> str:
    """Makes every mention inert but those of `may_mention`. `&` is left alone, as escaping it would break links."""

    def replacement(match: re.Match[str]) -> str:
        if match[0] == "@":
            return "@\N{WORD JOINER}"
        if match[1] in may_mention:
            return match[0]
        return "&lt;" + match[0][1:]

    return _LIVE.sub(replacement, well_formed(markdown))


def escape(text: str) -> str:
    """Gives text for mrkdwn or a notification, in which nothing is live."""
    return defuse(text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))


def narrowed(markdown: str) -> str:
    """Makes several tables of each that has too many columns. They all begin with its first column."""
    pieces = []
    for is_table, group in itertools.groupby(read_lines(markdown), lambda line: line.is_table):
        texts = [line.text for line in group]
        if is_table and is_too_wide(texts[0]):
            pieces.append("\n".join(_narrow_tables([cells(text) for text in texts])))
        else:
            pieces += texts
    return "".join(pieces)


def is_too_wide(row: str) -> bool:
    return len(cells(row)) > TABLE_COLUMNS


@dataclass(frozen=True)
class Seam:
    """What must end one message, and begin the next, when text is cut inside a code block or a table."""

    closer: str = ""
    opener: str = ""


def seam(head: str) -> Seam:
    fence = ""
    opener = ""
    for line in read_lines(head):
        whole = line.text.removesuffix("\n") + "\n"
        if line.kind in ("opening", "header"):
            fence = line.fence
            opener = whole
        elif line.kind == "rule":
            opener += whole
        elif line.kind in ("text", "closing"):
            fence = ""
            opener = ""
    if len(opener.encode()) > MAX_OPENER_BYTES:
        return Seam()
    if fence and not head.endswith("\n"):
        return Seam(f"\n{fence}", opener)
    return Seam(fence, opener)


def room(text: str) -> int:
    """Gives how many of its first characters fit in one message."""
    window = text[:PART_BYTES].encode()[:PART_BYTES].decode(errors="ignore")
    end = 0
    blocks = 1
    rows = 0
    for line in read_lines(window):
        if _starts_a_block(line):
            # The text after it is another.
            blocks += 2
        if line.kind in ("header", "row"):
            rows += 1
        if blocks > PART_BLOCKS or rows > PART_ROWS:
            break
        end += len(line.text)
    return end


def split(text: str, already_sent: int = 0) -> list[str]:
    """Gives parts that each stand alone. The first holds at least the `already_sent` characters of a stream."""
    parts: list[str] = []
    opener = ""
    start = 0
    while True:
        window = opener + text[start : start + PART_BYTES + 1]
        end = room(window)
        if end == len(window):
            return [part for part in (*parts, window) if part.strip()]
        cut = max(_natural_cut(window, end), already_sent, len(opener) + 1)
        head = window[:cut]
        parts.append(head + seam(head).closer)
        already_sent = 0
        start += cut - len(opener)
        opener = _reopening(head, text[start : start + PART_BYTES])
        if opener and _ends_the_last_line(head, text[start]):
            start += 1


def continuation(head: str, rest: str) -> str:
    """Gives `rest` as the start of a new message, with the code block or table that it is in opened again."""
    opener = _reopening(head, rest)
    if opener and _ends_the_last_line(head, rest[0]):
        return opener + rest[1:]
    return opener + rest


def _reopening(head: str, rest: str) -> str:
    if not rest:
        return ""
    joint = seam(head)
    if _ends_the_last_line(head, rest[0]):
        rest = rest[1:]
    if joint.closer or "|" in rest.partition("\n")[0]:
        return joint.opener
    return ""


def _ends_the_last_line(head: str, character: str) -> bool:
    return character == "\n" and not head.endswith("\n")


def _starts_a_block(line: MarkdownLine) -> bool:
    if line.kind != "text":
        return line.kind in ("opening", "header")
    text = line.text.strip()
    is_divider = len(text) >= 3 and not text.strip("-*_=:| ")
    return is_divider or text.startswith(("#", "![", "|"))


def _natural_cut(text: str, end: int) -> int:
    window = text[:end]
    for separator in ("\n\n", "\n", " "):
        index = window.rfind(separator, end // 2)
        if index < 0:
            continue
        cut = index + len(separator)
        if separator == "\n" and is_rule(text[cut:].partition("\n")[0]):
            # A table's header goes with its table.
            return window.rfind("\n", 0, index) + 1 or cut
        return cut
    return end


def _narrow_tables(rows: list[list[str]]) -> Iterator[str]:
    header, rule, *body = rows
    rule = [*rule, *["---"] * (len(header) - len(rule))]
    step = TABLE_COLUMNS - 1
    for start in range(1, len(header), step):
        end = min(start + step, len(header))
        yield "".join(_narrow_row(row, start, end) for row in (header, rule, *body))
        # A short row drops out, so that the work is bounded by the cells that are really there.
        body = [row for row in body if len(row) > end]


def _narrow_row(row: list[str], start: int, end: int) -> str:
    label = row[0]
    if start > 1:
        label = label[:MAX_LABEL_CHARS]
    return f"| {' | '.join([label, *row[start:end]])} |\n"
