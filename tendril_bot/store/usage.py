"""Model usage for each person and UTC day, and the runs that needed no model."""

from datetime import UTC, datetime, timedelta

from tendril_bot.domain import Caller, Usage
from tendril_bot.store.database import Statement
from tendril_bot.store.tables import Tables

# How far back Home and `/tendril usage` look.
REPORT_DAYS = 30


class UsageStore(Tables):
    async def add(self, caller: Caller, usage: Usage) -> None:
        await self._db.all(
            'INSERT INTO usage (workspace, day, "user", model_calls, tokens, dollars) VALUES (?, ?, ?, ?, ?, ?)'
            ' ON CONFLICT (workspace, day, "user") DO UPDATE SET'
            " model_calls = usage.model_calls + excluded.model_calls, tokens = usage.tokens + excluded.tokens,"
            " dollars = coalesce(usage.dollars + excluded.dollars, usage.dollars, excluded.dollars)",
            (caller.workspace, _day(), caller.person.id, usage.model_calls, usage.tokens, usage.dollars),
        )

    async def tokens_today(self, caller: Caller) -> tuple[int, int]:
        """Gives this person's tokens, and the whole workspace's."""
        [(personal, overall)] = await self._db.all(
            'SELECT sum(tokens) FILTER (WHERE "user" = ?), sum(tokens) FROM usage WHERE workspace = ? AND day = ?',
            (caller.person.id, caller.workspace, _day()),
        )
        return int(personal or 0), int(overall or 0)

    async def of_person(self, caller: Caller, days: int) -> Usage:
        [(model_calls, tokens, dollars)] = await self._db.all(
            "SELECT sum(model_calls), sum(tokens), sum(dollars) FROM usage"
            ' WHERE workspace = ? AND "user" = ? AND day > ?',
            (caller.workspace, caller.person.id, _day(days_ago=days)),
        )
        return Usage(int(model_calls or 0), int(tokens or 0), dollars)

    async def by_person(self, workspace: str, days: int) -> dict[str, Usage]:
        """Gives the usage of everyone who has any, the highest first."""
        rows = await self._db.all(
            'SELECT "user", sum(model_calls), sum(tokens), sum(dollars) FROM usage WHERE workspace = ? AND day > ?'
            ' GROUP BY "user" ORDER BY sum(tokens) DESC, "user"',
            (workspace, _day(days_ago=days)),
        )
        return {user: Usage(int(model_calls), int(tokens), dollars) for user, model_calls, tokens, dollars in rows}

    async def runs_without_model(self, workspace: str, days: int) -> dict[str, int]:
        """Gives the runs of each tool, the most first. Private tools are counted together, under an empty name."""
        rows = await self._db.all(
            "SELECT tool, sum(runs) FROM runs_without_model WHERE workspace = ? AND day > ?"
            " GROUP BY tool ORDER BY sum(runs) DESC, tool",
            (workspace, _day(days_ago=days)),
        )
        return {tool: int(runs) for tool, runs in rows}

    async def delete_run_counts(self, older_than_days: int) -> None:
        await self._db.all("DELETE FROM runs_without_model WHERE day <= ?", (_day(days_ago=older_than_days),))


def counting_run_without_model(workspace: str, tool: str) -> Statement:
    return (
        "INSERT INTO runs_without_model (workspace, day, tool, runs) VALUES (?, ?, ?, 1)"
        " ON CONFLICT (workspace, day, tool) DO UPDATE SET runs = runs_without_model.runs + 1",
        (workspace, _day(), tool),
    )


def _day(days_ago: int = 0) -> str:
    return (datetime.now(UTC).date() - timedelta(days=days_ago)).isoformat()
