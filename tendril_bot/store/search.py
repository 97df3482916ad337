"""The phrases that tools are found by, and their vectors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tendril_bot.domain import Caller, Tool
from tendril_bot.store.tables import Tables, from_row, trimming
from tendril_bot.store.tools import LIVE, SEARCH_KEY, marking_changed

CHANGES_AT_ONCE = 250


@dataclass(frozen=True)
class Phrase:
    audience: str
    words: int
    vector: bytes | None
    text: str = ""
    is_learned: bool = False
    id: int = 0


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


class PhraseStore(Tables):
    async def describe(self, tool: Tool, phrases: Sequence[tuple[str, int]]) -> None:
        """Each phrase comes with its number of words."""
        await self._db.many(
            "INSERT INTO phrases (version_id, audience, learned, text, words) VALUES (?, ?, 0, ?, ?)",
            [(tool.version_id, tool.audience, *phrase) for phrase in phrases],
        )

    async def learn(self, caller: Caller, tool: Tool, text: str, words: int, keep: int) -> None:
        """Adds a request to the tool's current version, and keeps only the newest ones of that audience."""
        values = {
            "tool": tool.id,
            "version": tool.version_id,
            "audience": caller.audience,
            "text": text,
            "words": words,
        }
        add = (
            "INSERT INTO phrases (version_id, audience, learned, text, words)"
            " SELECT t.current_version, :audience, 1, :text, :words FROM versions v JOIN tools t ON t.id = v.tool_id"
            " WHERE v.id = :version AND v.status = 'released' AND NOT EXISTS (SELECT 1 FROM phrases"
            " WHERE version_id = t.current_version AND audience = :audience AND text = :text) RETURNING version_id"
        )
        current = "version_id = (SELECT current_version FROM tools WHERE id = :tool)"
        trim = trimming("phrases", f"{current} AND audience = :audience AND learned = 1", values, keep)
        changed = marking_changed("t.id = :tool AND v.id = t.current_version", values)
        await self._db.atomically(trim, *changed, guard=(add, values), keys=[SEARCH_KEY])

    async def texts(self, caller: Caller) -> list[tuple[int, str]]:
        """Gives every phrase that may shape this caller's results, with its version's id."""
        rows = await self._db.all(
            "SELECT p.version_id, p.text FROM phrases p JOIN versions v ON v.id = p.version_id"
            " JOIN tools t ON t.id = v.tool_id WHERE t.workspace = ? AND (p.learned = 0 OR p.audience IN ?)",
            (caller.workspace, list(caller.audiences)),
        )
        return [(version_id, text) for version_id, text in rows]

    async def has_changes(self, workspace: str, after: int) -> bool:
        sql = "SELECT 1 FROM search_changes WHERE workspace = ? AND id > ? LIMIT 1"
        return await self._db.has(sql, (workspace, after))

    async def changes(
        self, workspace: str, after: int, model: str, known: Callable[[int], Sequence[Phrase]] = lambda _: ()
    ) -> tuple[int, dict[int, Entry | None]]:
        """Gives the position to read on from, and the next changed versions by id. None means out of use.

        `known` gives the phrases of a version that the caller has already, which are not read again.
        """
        rows = await self._db.all(
            "SELECT c.id, c.version_id, t.name, t.audience, v.on_trial, v.session, t.disabled,"
            f" {LIVE} AND (v.on_trial = 1 OR v.id = t.current_version) AS in_use"
            " FROM search_changes c LEFT JOIN versions v ON v.id = c.version_id LEFT JOIN tools t ON t.id = v.tool_id"
            " WHERE c.workspace = ? AND c.id > ? ORDER BY c.id LIMIT ?",
            (workspace, after, CHANGES_AT_ONCE),
        )
        if not rows:
            return after, {}
        in_use = {row["version_id"]: row for row in rows if row["in_use"]}
        phrases = await self._phrases(list(in_use), model, known)
        failures = await self._failures(list(in_use))
        entries: dict[int, Entry | None] = dict.fromkeys(row["version_id"] for row in rows)
        for version_id, row in in_use.items():
            session = row["session"] if row["on_trial"] else None
            entries[version_id] = from_row(
                Entry, row, session=session, phrases=phrases[version_id], failures=failures[version_id]
            )
        return rows[-1]["id"], entries

    async def _phrases(
        self, version_ids: list[int], model: str, known: Callable[[int], Sequence[Phrase]]
    ) -> dict[int, list[Phrase]]:
        """A popular tool has thousands of learned requests, and each change adds only one."""
        with_vectors = "FROM phrases LEFT JOIN vectors ON phrase_id = id AND model = ?"
        listed = await self._db.all(
            f"SELECT version_id, id, phrase_id IS NULL {with_vectors} WHERE version_id IN ? ORDER BY learned, id",
            (model, version_ids),
        )
        by_id = {phrase.id: phrase for version_id in version_ids for phrase in known(version_id)}
        wanted = [
            phrase_id
            for _, phrase_id, lacks_vector in listed
            if phrase_id not in by_id or (by_id[phrase_id].vector is None and not lacks_vector)
        ]
        if wanted:
            query = f"SELECT id, audience, words, vector, text, learned {with_vectors} WHERE id IN ?"
            for phrase_id, audience, words, vector, text, learned in await self._db.all(query, (model, wanted)):
                by_id[phrase_id] = Phrase(audience, words, vector, text=text, is_learned=bool(learned), id=phrase_id)
        phrases = defaultdict(list)
        for version_id, phrase_id, _ in listed:
            # One that was deleted in between has a later change of its own.
            if phrase_id in by_id:
                phrases[version_id].append(by_id[phrase_id])
        return phrases

    async def _failures(self, version_ids: list[int]) -> dict[int, dict[str, int]]:
        rows = await self._db.all(
            "SELECT version_id, audience, failures_in_a_row FROM health"
            " WHERE version_id IN ? AND failures_in_a_row > 0",
            (version_ids,),
        )
        failures: dict[int, dict[str, int]] = defaultdict(dict)
        for version_id, audience, count in rows:
            failures[version_id][audience] = count
        return failures

    async def without_vectors(self, model: str, after: int, limit: int) -> dict[int, str]:
        rows = await self._db.all(
            "SELECT id, text FROM phrases WHERE id > ?"
            " AND NOT EXISTS (SELECT 1 FROM vectors WHERE phrase_id = id AND model = ?) ORDER BY id LIMIT ?",
            (after, model, limit),
        )
        return {row["id"]: row["text"] for row in rows}

    async def save_vectors(self, model: str, vectors: dict[int, bytes]) -> None:
        # The phrase may be gone by now, or another process may have been quicker.
        insert = "INSERT INTO vectors SELECT id, ?, ? FROM phrases WHERE id = ? ON CONFLICT DO NOTHING"
        inserts = [(insert, (model, vector, phrase_id)) for phrase_id, vector in vectors.items()]
        changed = marking_changed("v.id IN (SELECT version_id FROM phrases WHERE id IN ?)", (list(vectors),))
        await self._db.atomically(*inserts, *changed, keys=[SEARCH_KEY])
