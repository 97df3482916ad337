"""Sessions with their history, notes, runs and files, and the rows that go with a session, a person or a workspace."""

import json
import time
from collections.abc import Sequence

from tendril_bot.domain import CONTROLS, Call, Caller, Seen, Session, dm_audience
from tendril_bot.store.forms import decode, encode
from tendril_bot.store.origins import holder
from tendril_bot.store.tables import Records, Tables, as_row, inserting, trimming

NOTES_KEPT = 5
# The tables whose rows go when their session does.
SESSION_TABLES = (
    "histories",
    "files",
    "notes",
    "runs",
    "inbox",
    "outbox",
    "threads",
    "approvals",
    "questions",
    "tools",
    "links",
    "writes",
)
_BUSY = (
    "id IN (SELECT session FROM inbox WHERE state != 'done' UNION SELECT session FROM outbox WHERE place IS NULL"
    " UNION SELECT session FROM questions WHERE closes_at IS NOT NULL"
    " UNION SELECT session FROM approvals WHERE state = 'waiting')"
)

_OF_WORKSPACE = "secret_id IN (SELECT id FROM secrets WHERE workspace = :workspace)"
_OF_PERSON = (
    "DELETE FROM facts WHERE workspace = :workspace AND audience = :audience",
    "DELETE FROM tool_state WHERE workspace = :workspace AND place = :audience",
    'DELETE FROM welcomes WHERE workspace = :workspace AND "user" = :user',
    "DELETE FROM secret_requests WHERE workspace = :workspace AND asker = :user",
    f"DELETE FROM secret_tokens WHERE {_OF_WORKSPACE} AND holder = :user",
    f"DELETE FROM secret_links WHERE {_OF_WORKSPACE} AND holder = :user",
    # A grant serves everyone, and a schedule's consent goes with the schedule.
    "DELETE FROM consents WHERE workspace = :workspace AND giver = :user AND kind != 'grant'"
    " AND substr(scope, 1, 9) != 'schedule:'",
)
# A schedule may be deleted as it fires, and what it has must last until that firing has ended.
_OF_GONE_SCHEDULE = (
    "substr({0}, 1, 9) = 'schedule:' AND {0} NOT IN (SELECT 'schedule:' || id FROM schedules"
    " UNION SELECT 'schedule:' || schedule_id FROM inbox WHERE schedule_id IS NOT NULL"
    " UNION SELECT 'schedule:' || schedule_id FROM approvals WHERE schedule_id IS NOT NULL)"
)
_ORPHANS = (
    f"DELETE FROM consents WHERE {_OF_GONE_SCHEDULE.format('scope')}",
    f"DELETE FROM origins WHERE {_OF_GONE_SCHEDULE.format('holder')}",
    f"DELETE FROM tool_state WHERE {_OF_GONE_SCHEDULE.format('place')}",
)
_OLD_APPROVALS = "SELECT id FROM approvals WHERE state != 'waiting' AND expires_at < :before"
_LEFTOVERS = (
    # Firings and commands keep their sessions alive.
    f"DELETE FROM inbox WHERE (schedule_id IS NOT NULL OR channel = '{CONTROLS}') AND done_at < :before",
    # Held events stay for as long as their schedule does.
    "DELETE FROM firings WHERE changed_at < :before"
    " AND (state != 'held' OR schedule_id NOT IN (SELECT id FROM schedules))",
    "DELETE FROM facts WHERE gone_at < :before",
    f"DELETE FROM outbox WHERE place IS NOT NULL AND approval_id IN ({_OLD_APPROVALS})",
    f"DELETE FROM approvals WHERE id IN ({_OLD_APPROVALS})",
    "DELETE FROM secret_requests WHERE expires_at < :before",
    "DELETE FROM questions WHERE closes_at IS NULL AND id NOT IN"
    " (SELECT question_id FROM respondents r JOIN posts p ON p.key = r.post WHERE p.at >= :before)",
    "DELETE FROM threads WHERE heard_at < :before AND session NOT IN (SELECT id FROM sessions)",
    "DELETE FROM writes WHERE at < :before",
)


class SessionStore(Records[Session]):
    _kind = Session
    _select = "SELECT * FROM sessions"

    async def touch(self, caller: Caller) -> None:
        values = {"audience": caller.audience, "active_at": time.time()}
        await self._put("sessions", {"id": caller.session.id}, values, only_new=as_row(caller.session))

    async def exists(self, session: Session) -> bool:
        return await self._db.has("SELECT 1 FROM sessions WHERE id = ?", (session.id,))

    async def history(self, session: Session) -> str | None:
        query = "SELECT snapshot FROM histories WHERE session = ? AND snapshot != ''"
        return await self._db.value(query, (session.id,))

    async def save_history(self, session: Session, snapshot: str, seen: Seen | None = None) -> None:
        values = {"snapshot": snapshot, "seen": encode(seen)} if seen else {"snapshot": snapshot}
        await self._put("histories", {"session": session.id}, values)

    async def seen(self, session: Session) -> Seen:
        row = await self._db.one("SELECT seen FROM histories WHERE session = ? AND seen IS NOT NULL", (session.id,))
        return Seen() if row is None else decode(Seen, row["seen"])

    async def save_seen(self, session: Session, seen: Seen) -> None:
        """Counts messages as seen, and leaves the history as it is."""
        await self._put("histories", {"session": session.id}, {"seen": encode(seen)}, only_new={"snapshot": ""})

    async def add_note(self, session: Session, text: str) -> None:
        note = {"session": session.id, "text": json.dumps(text)}
        await self._db.atomically(inserting("notes", note), trimming("notes", "session = :session", note, NOTES_KEPT))

    async def take_notes(self, session: Session) -> list[str]:
        rows = await self._db.all("DELETE FROM notes WHERE session = ? RETURNING id, text", (session.id,))
        return [json.loads(row["text"]) for row in sorted(rows, key=lambda row: row["id"])]

    async def add_run(self, session: Session, call: Call) -> int:
        """Gives the id under which a button finds this call. A schedule repeats one call, and so needs one row."""
        values = {"session": session.id, "call": encode(call)}
        same = "SELECT id FROM runs WHERE session = :session AND call = :call"
        add = f"INSERT INTO runs (session, call) SELECT :session, :call WHERE NOT EXISTS ({same}) RETURNING id"
        return await self._db.number(add, values) or await self._db.number(same, values)

    async def run(self, session: Session, run_id: int) -> Call | None:
        row = await self._db.one("SELECT call FROM runs WHERE session = ? AND id = ?", (session.id, run_id))
        return None if row is None else decode(Call, row["call"])

    async def idle_since(self, moment: float) -> list[Session]:
        return await self._where(f"active_at < ? AND NOT {_BUSY}", (moment,))

    async def is_idle(self, session: Session, since: float) -> bool:
        return bool(await self._where(f"id = ? AND active_at < ? AND NOT {_BUSY}", (session.id, since)))

    async def private_to(self, workspace: str, user: str) -> list[Session]:
        """Their DMs, and sessions with no audience because their message was turned away before any turn."""
        return await self._where(
            "workspace = ? AND channel != ? AND (audience = ? OR (audience IS NULL"
            " AND EXISTS (SELECT 1 FROM inbox WHERE session = sessions.id AND asker = ?)))",
            (workspace, CONTROLS, dm_audience(user), user),
        )

    async def delete(self, sessions: Sequence[Session]) -> None:
        ids = ([session.id for session in sessions],)
        deletions = [(f"DELETE FROM {table} WHERE session IN ?", ids) for table in SESSION_TABLES]
        threads = [holder("thread", session.id) for session in sessions]
        deletions.append(("DELETE FROM consents WHERE scope IN ?", (threads,)))
        await self._db.atomically(*deletions, ("DELETE FROM sessions WHERE id IN ?", ids))


class ThreadStore(Tables):
    """Every rule compares message times, so an event that arrives late or twice changes nothing."""

    async def addressed_by(self, session: Session, user: str, at: float, *, is_replayed: bool = False) -> None:
        """With `is_replayed`, what was said after `at` is about to be judged again, and so does not count yet."""
        last = "threads.partner_since" if is_replayed else "threads.partner_until, threads.partner_since"
        await self._db.all(
            "INSERT INTO threads (session, partner, partner_since) VALUES (:session, :user, :at)"
            " ON CONFLICT (session) DO UPDATE SET partner = :user, partner_since = :at, partner_until = NULL"
            f" WHERE :at > coalesce({last}, 0)"
            " AND (coalesce(threads.partner, '') != :user OR threads.partner_until IS NOT NULL)",
            {"session": session.id, "user": user, "at": at},
        )

    async def is_partner(self, session: Session, user: str, at: float) -> bool:
        return await self._db.has(
            "SELECT 1 FROM threads WHERE session = :session AND partner = :user"
            " AND :at > partner_since AND (partner_until IS NULL OR :at < partner_until)",
            {"session": session.id, "user": user, "at": at},
        )

    async def overheard(self, session: Session, person: str | None, at: float) -> None:
        """Notes a message that starts no turn. Another person's ends the exchange; a bot's (None) does not.

        It is noted in any thread, since the mention before it may be yet to arrive.
        """
        await self._db.all(
            "INSERT INTO threads (session, heard_at) VALUES (:session, :at)"
            " ON CONFLICT (session) DO UPDATE SET heard_at = greatest(threads.heard_at, :at), partner_until = CASE"
            " WHEN threads.partner != :person AND :at > threads.partner_since"
            " THEN least(coalesce(threads.partner_until, :at), :at) ELSE threads.partner_until END",
            {"session": session.id, "person": person, "at": at},
        )

    async def drop_partner(self, session: Session, user: str) -> None:
        await self._db.all("UPDATE threads SET partner = NULL WHERE session = ? AND partner = ?", (session.id, user))

    async def heard_at(self, session: Session) -> float:
        """Gives the time of the latest message that the model was not given when it came."""
        return await self._db.value("SELECT heard_at FROM threads WHERE session = ?", (session.id,)) or 0


class FileStore(Tables):
    async def digests(self, session: Session) -> dict[tuple[str, bytes], str]:
        """Gives the digest of each of a session's files, by folder and path."""
        rows = await self._db.all("SELECT folder, path, sha256 FROM files WHERE session = ?", (session.id,))
        return {(folder, path): sha256 for folder, path, sha256 in rows}

    async def read(self, session: Session, folder: str, path: bytes) -> bytes | None:
        query = "SELECT content FROM files WHERE session = ? AND folder = ? AND path = ?"
        return await self._db.value(query, (session.id, folder, path))

    async def write(self, session: Session, folder: str, path: bytes, content: bytes, sha256: str) -> None:
        """Stores a file, unless its session has been deleted meanwhile."""
        await self._db.all(
            "INSERT INTO files (session, folder, path, sha256, content)"
            " SELECT id, ?, ?, ?, ? FROM sessions WHERE id = ?"
            " ON CONFLICT (session, folder, path) DO UPDATE SET sha256 = excluded.sha256, content = excluded.content",
            (folder, path, sha256, content, session.id),
        )

    async def delete(self, session: Session, folder: str, path: bytes) -> None:
        await self._db.all(
            "DELETE FROM files WHERE session = ? AND folder = ? AND path = ?", (session.id, folder, path)
        )


class Cleanup(Tables):
    async def delete_person(self, workspace: str, user: str) -> None:
        """Deletes their DM's facts and state, their welcomes, connected accounts, and consent for themselves."""
        values = {"workspace": workspace, "user": user, "audience": dm_audience(user)}
        await self._db.atomically(*((deletion, values) for deletion in _OF_PERSON))

    async def delete_workspace(self, workspace: str) -> None:
        tables = ("secrets", "secret_requests", "facts", "welcomes", "installations")
        await self._db.atomically(*((f"DELETE FROM {table} WHERE workspace = ?", (workspace,)) for table in tables))

    async def delete_orphans(self) -> None:
        """Deletes the consent, origins and state of schedules that are gone."""
        await self._db.atomically(*((deletion, ()) for deletion in _ORPHANS))

    async def delete_leftovers(self, before: float) -> None:
        """Deletes what would pile up in a thread that never falls idle."""
        await self._db.atomically(*((deletion, {"before": before}) for deletion in _LEFTOVERS))
