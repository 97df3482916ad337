"""Small pieces of wording that every transport shares."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence

from tendril_bot.domain import Done

# Where a spreadsheet would find a formula. Some split a line at semicolons or tabs too, whatever the quotes say.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=(?:"|[^\S\t\r\n])*[-=+@－＝＋＠])""")


def clip(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def well_formed(text: str) -> str:
    """JSON can carry half a surrogate pair, which is not valid UTF-8."""
    return text.encode("utf-8", "replace").decode()


def one_line(text: str, limit: int) -> str:
    return clip(" ".join(text[: limit * 4].split()), limit)


def head_and_tail(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail]}\n[… {len(text) - limit:,} characters cut …]\n{text[len(text) - tail :]}"


def redacted(text: str, passages: Sequence[str]) -> str:
    for passage in passages:
        text = text.replace(passage, "[Search results are not kept.]")
    return text


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def json_or(text: str | bytes, default: object) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return default


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """An apostrophe goes before whatever a spreadsheet would run. A list becomes one cell."""
    written = io.StringIO()
    csv.writer(written).writerows(map(_cell, row) for row in rows)
    return written.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = " ".join(value)
    return _FORMULA.sub("'", value) if isinstance(value, str) else value


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.1 else f"{seconds:.1f} s"


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def plain_name(label: str) -> str:
    """Gives a tool as a sentence names it: `service_status v2` is “service status”."""
    name = label.partition(" ")[0]
    return f"“{re.sub('[_.]+|(?<=[a-z])(?=[A-Z])', ' ', name).lower()}”"


def receipt(done: Done, with_detail: bool = True) -> str:
    """Gives one line: what was used and reached in plain words, then versions, tokens and the cost if it is known.

    Without detail it gives only the time, for readers from another organisation.
    """
    took = f"Took {duration(done.seconds)}"
    if not with_detail:
        return took
    runs = [run for top in done.runs for run in top.walk()]
    parts = []
    if names := list(dict.fromkeys(plain_name(run.tool.name) for run in runs)):
        parts.append(clip(f"Used {listed(names)}", 300))
    if hosts := list(dict.fromkeys(host for run in runs for host in run.hosts)):
        parts.append(clip(f"Reached {listed(hosts)}", 400))
    if done.instructed_by:
        parts.append(clip(f"Instructions here by {listed(done.instructed_by)}", 200))
    parts += [took, clip(", ".join(dict.fromkeys(run.tool.label for run in runs)), 300)]
    parts.append(count(done.usage.tokens, "token") if done.usage.model_calls else "no model")
    if dollars := done.usage.dollars:
        decimals = 2 if dollars >= 1 else 4
        parts.append(f"${dollars:.{decimals}f}")
    return " · ".join(filter(None, parts))
