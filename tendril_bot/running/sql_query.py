"""`sql.query`: reads from the PostgreSQL database of a `postgres` secret."""

import asyncio
import csv
import io
import json
import math
import re
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from tendril_bot.domain import Definition, Json, Refusal
from tendril_bot.domain.tools import taking
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.running.built_ins import BuiltIn, Needs, Output
from tendril_bot.running.context import RunContext
from tendril_bot.secrets.fields import clean_name
from tendril_bot.secrets.kinds import KINDS
from tendril_bot.secrets.vault import Vault

if TYPE_CHECKING:
    from tendril_bot.secrets.postgres_session import QueryRows

# What the model is shown. Code that calls this gets every row.
MAX_SHOWN_CHARS = 8000

SQL_QUERY = Definition(
    "sql.query",
    "Runs one read-only `sql` statement ($1 for `params`) on a postgres `secret`. With no `sql`, lists the tables."
    " Gives {columns, row_count, rows}, each row an array, with numeric values and dates as text.",
    triggers=(
        "query the PostgreSQL database with SQL",
        "look up rows, count or sum records in our database or data warehouse",
        "which tables and columns does the database schema have",
    ),
    hosts=(),
    parameters=taking({"secret": {"type": "string"}, "sql": {"type": "string"}, "params": {"type": "array"}}, "secret"),
)

_SCHEMA = """
SELECT c.oid::regclass::text AS "table",
       string_agg(quote_ident(a.attname) || ' ' || format_type(a.atttypid, a.atttypmod), ', ' ORDER BY a.attnum)
           AS "columns"
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.relkind IN ('r', 'v', 'm', 'p', 'f') AND NOT c.relispartition
  AND n.nspname !~ '^pg_' AND n.nspname != 'information_schema'
  AND has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, a.attnum, 'SELECT')
GROUP BY c.oid
ORDER BY 1
"""


def sql_query_built_in(vault: Vault) -> BuiltIn:
    # By secret, so that a burst of slow queries cannot use up a company's connections.
    slots: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(vault.settings.sql_connections))

    async def needs(args: Json, _context: RunContext) -> Needs:
        # The model may write the name as it would in code.
        name = re.sub(r"^\{\{secret:(.*)\}\}$", r"\1", args["secret"].strip())
        return Needs(secrets=(clean_name(name),))

    async def run(args: Json, context: RunContext) -> Output:
        # psycopg is slow to import.
        from tendril_bot.secrets.postgres_session import run_query

        [secret] = context.secrets
        kind = KINDS[secret.kind]
        if secret.kind != "postgres":
            raise kind.misused(secret)
        use = vault.use(context.caller, secret, Scrubber())
        kind.hide(use)
        context.contacted[kind.address(use.value)[0]] = None
        params = [_parameter(value) for value in args.get("params", ())]
        try:
            async with slots[secret.id]:
                result = await run_query(use, args.get("sql", "").strip() or _SCHEMA, params)
        except Refusal as refusal:
            raise Refusal(use.scrubber.text(str(refusal))) from None
        if context.parent:
            return Output(await asyncio.to_thread(_whole, result))
        return await _output(result, context)

    return BuiltIn(SQL_QUERY, run, needs, is_private=True)


def _parameter(value: object) -> object:
    return json.dumps(value) if isinstance(value, dict) else value


def _whole(result: "QueryRows") -> str:
    if result.has_more:
        raise Refusal(
            f"The query has more than {len(result.rows):,} rows, so none are given."
            " Sum or filter in SQL, or page with ORDER BY and LIMIT."
        )
    rows = [_finite(list(row)) for row in result.rows]
    return _json({"columns": result.columns, "row_count": len(rows), "rows": rows})


async def _output(result: "QueryRows", context: RunContext) -> Output:
    """Gives JSON with as many rows as fit. If not all do, they are in a CSV file."""
    room = MAX_SHOWN_CHARS
    shown = []
    for row in result.rows:
        values = [_finite(value) for value in row]
        room -= len(_json(values)) + 1
        if room < 0:
            break
        shown.append(values)

    answer: Json = {"columns": result.columns, "row_count": len(result.rows)}
    files: tuple[str, ...] = ()
    if len(shown) < len(result.rows):
        files = (await context.save_file("query.csv", await asyncio.to_thread(_csv, result)),)
        answer["file"] = files[0]
        answer["note"] = (
            f"Only the first {len(shown):,} rows are here, so do not sum them. The file has {len(result.rows):,}."
        )
    if result.has_more:
        answer["truncated"] = f"The query has more than {len(result.rows):,} rows, and the rest were not read."
    return Output(_json(answer | {"rows": shown}), files)


def _csv(result: "QueryRows") -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(result.columns)
    for row in result.rows:
        writer.writerow(_json(value) if isinstance(value, dict | list | bool) else value for value in row)
    return text.getvalue().encode(errors="replace")


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def _json(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))
