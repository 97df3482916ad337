"""Model usage for each person and UTC day."""

from tendril_bot.domain import Caller, Usage
from tendril_bot.store.database import Database


class UsageStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, caller: Caller, usage: Usage) -> None:
        await self._db.all(
            "INSERT INTO usage VALUES (?, date('now'), ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
            " model_calls = model_calls + excluded.model_calls, tokens = tokens + excluded.tokens,"
            " dollars = coalesce(dollars + excluded.dollars, dollars, excluded.dollars)",
            (caller.workspace, caller.person.id, usage.model_calls, usage.tokens, usage.dollars),
        )

    async def tokens_today(self, caller: Caller) -> tuple[int, int]:
        """This person's, and the whole workspace's."""
        rows = await self._db.all(
            "SELECT total(tokens * (user = ?)), total(tokens) FROM usage WHERE workspace = ? AND day = date('now')",
            (caller.person.id, caller.workspace),
        )
        return int(rows[0][0]), int(rows[0][1])

    async def of_person(self, caller: Caller, days: int) -> Usage:
        rows = await self._db.all(
            "SELECT total(model_calls), total(tokens), sum(dollars) FROM usage"
            " WHERE workspace = ? AND user = ? AND day > date('now', ?)",
            (caller.workspace, caller.person.id, f"-{days} days"),
        )
        return Usage(int(rows[0][0]), int(rows[0][1]), rows[0][2])
