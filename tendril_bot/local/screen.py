"""What the operator is told in a terminal. Text from a tool or the model is only ever text there."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence

from tendril_bot.domain import LOCAL_WORKSPACE

# Rich takes about a millisecond to lay out a row.
WRAPPED_ROWS = 500
# Control codes but tab and newline, lone surrogates, and the marks that reorder what a person reads.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    print(harmless(text), flush=True)


def remark(text: str) -> None:
    """For the person, and kept out of a pipe."""
    print(harmless(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def say_verbatim(text: str) -> None:
    """A pipe or a file gets the exact bytes."""
    shown = harmless(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode(errors="replace"))
    sys.stdout.buffer.flush()


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, is_continued: bool = False) -> None:
    """In a pipe, and in a long table, each row stays on one line. A table that is continued has no headings."""
    cells = [[harmless(" ".join(cell.split())) for cell in row] for row in rows]
    if sys.stdout.isatty() and len(cells) <= WRAPPED_ROWS and not is_continued:
        _say_wrapped(headings, cells)
        return
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    if not is_continued:
        cells.insert(0, list(headings))
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _say_wrapped(headings: Sequence[str], cells: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)


def how_to_set(missing: Mapping[str, tuple[str, ...]], workspace: str, to_connect: Sequence[str] = ()) -> list[str]:
    """Gives a command for each missing secret. Those in `to_connect` are set, and lack only the operator's account."""
    where = []
    if workspace != LOCAL_WORKSPACE:
        where = ["--workspace", workspace]
    advice = []
    for name, hosts in missing.items():
        if name not in to_connect:
            options = [word for host in hosts or ["HOST"] for word in ("--host", host)]
            advice.append(f"Set it with `{shlex.join(['tendril', 'secrets', 'set', name, *options, *where])}`.")
    for name in to_connect:
        advice.append(f"Connect your account with `{shlex.join(['tendril', 'secrets', 'connect', name, *where])}`.")
    return advice
