"""Refuses a query that calls a function which can act. A read-only transaction stops only changes to tables."""

import re
from typing import Any

import psycopg

from tendril_bot.domain import Refusal

# PostgreSQL calls a function volatile if it can act, and also if its answer merely varies, as these do.
_HARMLESS = re.compile(
    r"random(_normal)?|gen_random_\w+|uuid(_generate_)?v\w+|array_(sample|shuffle)|bernoulli|system(_rows|_time)?"
    r"|clock_timestamp|timeofday|current_query|pg_sleep\w*|pg_\w+_size|pg_is_in_recovery|pg_(current|last)_(wal|xact)_\w+"
    r"|pg_blocking_pids|pg_lock_status|pg_partition_\w+|pg_sequence_last_value|pg_stat_get_\w+|pg_stat_statements\w{0,5}"
)
# They read tables and views that a string names, which cannot be followed from here.
_BY_STRING = re.compile(r"(table|schema|database)_to_xml\w*")
# The statements in a function's body that act, or run what cannot be read from here.
_ACTING = {"execute", "call", "do", "copy", "checkpoint", "load", "lock", "alter", "vacuum", "cluster", "reindex"}

_WORD = r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*"
_TOKEN = re.compile(
    rf"""(?P<name>{_WORD}|"(?:[^"]|"")*+"?)|--[^\r\n]*|'[^']*'?"""
    r"""|(?P<tag>\$(?:[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*)?\$).*?(?:(?P=tag)|\Z)|(?P<mark>[^ \t\r\n\f\v])""",
    re.DOTALL,
)

# What these names lead to: each function, with its code if that is SQL, and the code behind views and operators.
_LEADS = """
SELECT p.proname::text, p.provolatile = 'v',
       CASE WHEN l.lanname IN ('sql', 'plpgsql') THEN ARRAY[p.prosrc, pg_get_functiondef(p.oid)] END
FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang WHERE p.proname = ANY(%(called)s::name[])
UNION ALL
SELECT '', false, ARRAY[pg_get_viewdef(oid)] FROM pg_class WHERE relkind = 'v' AND relname = ANY(%(names)s::name[])
UNION ALL
SELECT '', false, ARRAY[concat(aggtransfn, '(', aggfinalfn, '(')]
FROM pg_aggregate JOIN pg_proc p ON p.oid = aggfnoid WHERE p.proname = ANY(%(called)s::name[]) AND p.oid >= 16384
UNION ALL
SELECT '', false, ARRAY[concat(oprcode, '(')] FROM pg_operator WHERE oid >= 16384 AND strpos(%(text)s, oprname) > 0
"""


async def require_no_action(connection: psycopg.AsyncConnection[Any], sql: str) -> None:
    """Follows the query through views, and through functions that are written in SQL."""
    seen: set[str] = set()
    texts = {sql}
    while texts:
        seen |= texts
        found = [_names_in(text) for text in texts]
        wanted = {
            "names": list({name for names, _ in found for name in names}),
            "called": list({name for _, called in found for name in called}),
            "text": " ".join(texts),
        }
        leads = await (await connection.execute(_LEADS, wanted)).fetchall()
        for name, is_volatile, code in leads:
            if _can_act(name, is_volatile, code):
                raise Refusal(
                    f"sql.query only reads, and the function {name} can act, so calling it is a write. Leave it out."
                    " If it is the database's own and only reads, its owner can mark it with ALTER FUNCTION … STABLE."
                )
        texts = {text for *_, code in leads for text in code or () if text} - seen


def _can_act(name: str, is_volatile: bool, code: list[str] | None) -> bool:
    if code is None:
        return bool(_BY_STRING.fullmatch(name)) or (is_volatile and not _HARMLESS.fullmatch(name))
    # Volatile is the default, so most functions that only read have it too.
    return is_volatile and not _ACTING.isdisjoint(_names_in(code[0])[0])


def _names_in(sql: str) -> tuple[set[str], set[str]]:
    """Gives every name, and those that may be calls: `f(x)`, or `x.f`, which means the same."""
    if re.search(r'u&"', sql, re.IGNORECASE):
        raise Refusal('sql.query cannot check a name that is written as U&"…". Write its letters out.')
    if "\\" in sql or "/*" in sql:
        # Where a string or a comment ends then depends on more than this reads, so nothing is skipped.
        names = {_name(word) for word in re.findall(_WORD, sql)} | set(sql.split('"'))
        return names, names
    tokens = [token for token in _TOKEN.finditer(sql) if token["name"] or token["mark"]]
    marks = ["", *(token["mark"] for token in tokens), ""]
    names = set()
    called = set()
    for before, token, after in zip(marks, tokens, marks[2:], strict=False):
        if token["name"]:
            names.add(_name(token["name"]))
            if before == "." or after == "(":
                called.add(_name(token["name"]))
    return names, called


def _name(written: str) -> str:
    if written.startswith('"'):
        return written[1:-1].replace('""', '"')
    # PostgreSQL folds only the letters of ASCII.
    return written.encode().lower().decode()
