"""Sums the attempts up, as JSON or as a table."""

from collections.abc import Sequence
from dataclasses import asdict

from benchmarks.live.asking import Attempt
from tendril_bot.domain import Json

ROW = "{:<18}{:<8}{:<15}{:<8}{:>6}{:>10}"
HEADING = ROW.format("task", "asked", "result", "tools", "calls", "tokens")


def row(attempt: Attempt) -> str:
    question, usage = attempt.question, attempt.usage
    result = "right" if attempt.is_right else "wrong" if attempt.outcome == "answered" else attempt.outcome
    asked = "again" if question.is_repeat else "first"
    return ROW.format(question.task, asked, result, attempt.tools, usage.model_calls, f"{usage.tokens:,}")


def summary(attempts: Sequence[Attempt]) -> Json:
    repeats = [each for each in attempts if each.question.is_repeat]
    reusable = [each for each in repeats if each.question.needs_tool]
    return {
        "first": _totals([each for each in attempts if not each.question.is_repeat]),
        "again": _totals(repeats),
        "reuse": _share(sum(each.is_right and each.tools == "reused" for each in reusable), len(reusable)),
    }


def as_json(attempts: Sequence[Attempt]) -> Json:
    return summary(attempts) | {"attempts": [asdict(each) for each in attempts]}


def footer(attempts: Sequence[Attempt]) -> str:
    figures = summary(attempts)
    lines = [
        f"Asked {asked}: {_in_words(totals['success'])} right, {totals['calls']} calls, {totals['tokens']:,} tokens"
        for asked, totals in figures.items()
        if asked != "reuse"
    ]
    return "\n".join([*lines, f"Reuse: {_in_words(figures['reuse'])} repeats were right with stored tools alone"])


def _totals(attempts: Sequence[Attempt]) -> Json:
    return {
        "success": _share(sum(each.is_right for each in attempts), len(attempts)),
        "calls": sum(each.usage.model_calls for each in attempts),
        "tokens": sum(each.usage.tokens for each in attempts),
    }


def _share(count: int, of: int) -> Json:
    return {"count": count, "of": of, "rate": count / of if of else None}


def _in_words(share: Json) -> str:
    return f"{share['count']} of {share['of']}" + (f" ({share['rate']:.0%})" if share["of"] else "")
