"""The phrases that tools are found by, their full-text index and their vectors."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tendril_bot.domain import Caller, Tool
from tendril_bot.store.database import Database
from tendril_bot.store.tools import LIVE, scope

CHANGES_AT_ONCE = 250


@dataclass(frozen=True)
class Phrase:
    audience: str
    words: int
    vector: bytes | None


@dataclass(frozen=True)
class Entry:
    """A version that is current or on trial."""

    name: str
    audience: str
    # The session that it is on trial in; None for a current version.
    session: str | None
    disabled: bool
    # The summary, the triggers, then learned requests.
    phrases: list[Phrase]
    # Failures in a row, by the audience that they happened in.
    failures: dict[str, int]


class PhraseStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def describe(self, tool: Tool, phrases: Sequence[tuple[str, int]]) -> None:
        """Each phrase comes with its number of words."""
        await self._db.many(
            "INSERT INTO phrases (version_id, audience, learned, text, words) VALUES (?, ?, 0, ?, ?)",
            [(tool.version_id, tool.audience, *phrase) for phrase in phrases],
        )

    async def learn(self, caller: Caller, tool: Tool, text: str, words: int, keep: int) -> None:
        """Adds a request to the tool's current version, and keeps only the newest ones of that audience."""
        added = await self._db.one(
            "INSERT INTO phrases (version_id, audience, learned, text, words)"
            " SELECT t.current_version, :audience, 1, :text, :words FROM versions v JOIN tools t ON t.id = v.tool_id"
            " WHERE v.id = :version AND v.status = 'released' AND NOT EXISTS (SELECT 1 FROM phrases"
            " WHERE version_id = t.current_version AND audience = :audience AND text = :text) RETURNING version_id",
            {"version": tool.version_id, "audience": caller.audience, "text": text, "words": words},
        )
        if added:
            await self._db.all(
                "DELETE FROM phrases WHERE id IN (SELECT id FROM phrases"
                " WHERE version_id = ? AND audience = ? AND learned ORDER BY id DESC LIMIT -1 OFFSET ?)",
                (added["version_id"], caller.audience, keep),
            )

    async def matches(self, caller: Caller, words: Sequence[str]) -> dict[str, list[int]]:
        """For each word, the version id of every phrase that holds it and that may shape this caller's results.

        FTS5's own bm25() is of no use here: its statistics span every audience and workspace.
        """
        quoted = ['"' + word.replace('"', '""') + '"' for word in words]
        rows = await self._db.all(
            "SELECT word.key, (SELECT json_group_array(p.version_id)"
            " FROM phrase_index CROSS JOIN phrases p ON p.id = phrase_index.rowid WHERE phrase_index MATCH word.value"
            " AND (NOT p.learned OR p.audience IN (SELECT value FROM json_each(:audiences))))"
            " FROM json_each(:words) word",
            scope(caller) | {"words": json.dumps(quoted)},
        )
        return {words[position]: json.loads(ids) for position, ids in rows}

    async def has_changes(self, workspace: str, after: int) -> bool:
        sql = "SELECT 1 FROM search_changes WHERE workspace = ? AND id > ? LIMIT 1"
        return await self._db.one(sql, (workspace, after)) is not None

    async def changes(self, workspace: str, after: int, model: str) -> tuple[int, dict[int, Entry | None]]:
        """The next changed versions by id (None: out of use), and the position to read on from."""
        rows = await self._db.all(
            "SELECT c.id, c.version_id, t.name, t.audience, iif(v.on_trial, v.session, NULL) AS session, t.disabled,"
            f" {LIVE} AND (v.on_trial OR v.id = t.current_version) AS in_use,"
            " (SELECT json_group_object(audience, failures_in_a_row) FROM health"
            " WHERE version_id = v.id AND failures_in_a_row) AS failures"
            " FROM search_changes c LEFT JOIN versions v ON v.id = c.version_id LEFT JOIN tools t ON t.id = v.tool_id"
            " WHERE c.workspace = ? AND c.id > ? ORDER BY c.id LIMIT ?",
            (workspace, after, CHANGES_AT_ONCE),
        )
        if not rows:
            return after, {}
        phrases = await self._phrases([row["version_id"] for row in rows if row["in_use"]], model)
        return rows[-1]["id"], {
            version_id: Entry(name, audience, session, bool(disabled), phrases[version_id], json.loads(failures))
            if in_use
            else None
            for _, version_id, name, audience, session, disabled, in_use, failures in rows
        }

    async def _phrases(self, version_ids: list[int], model: str) -> dict[int, list[Phrase]]:
        rows = await self._db.all(
            "SELECT version_id, audience, words, vector FROM phrases LEFT JOIN vectors ON phrase_id = id AND model = ?"
            " WHERE version_id IN (SELECT value FROM json_each(?)) ORDER BY learned, id",
            (model, json.dumps(version_ids)),
        )
        phrases = defaultdict(list)
        for version_id, *fields in rows:
            phrases[version_id].append(Phrase(*fields))
        return phrases

    async def without_vectors(self, model: str, after: int, limit: int) -> dict[int, str]:
        rows = await self._db.all(
            "SELECT id, text FROM phrases WHERE id > ?"
            " AND NOT EXISTS (SELECT 1 FROM vectors WHERE phrase_id = id AND model = ?) ORDER BY id LIMIT ?",
            (after, model, limit),
        )
        return {row["id"]: row["text"] for row in rows}

    async def save_vectors(self, model: str, vectors: dict[int, bytes]) -> None:
        # The phrase may be gone by now, or another process may have been quicker.
        await self._db.many(
            "INSERT INTO vectors SELECT id, ?, ? FROM phrases WHERE id = ? ON CONFLICT DO NOTHING",
            [(model, vector, phrase_id) for phrase_id, vector in vectors.items()],
        )
