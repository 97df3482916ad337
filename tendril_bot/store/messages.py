"""The inbox table: every accepted message, and how far it got."""

import json
import math
import time
from dataclasses import dataclass, replace
from typing import Literal

from tendril_bot.domain import CONTROLS, Ask, Caller, Message, Operate, Session
from tendril_bot.domain.faults import pause_after
from tendril_bot.domain.messages import FromPerson
from tendril_bot.store.database import Database, Row
from tendril_bot.store.forms import decode_message, encode
from tendril_bot.store.queue import Queue, Table
from tendril_bot.store.replica import Replica
from tendril_bot.store.tables import Records, as_row, inserting

# "stop" ends a turn with a notice. "withdraw" ends it with no trace, because its question was deleted.
Interruption = Literal["stop", "withdraw"]

FIRST_PAUSE_SECONDS = 2
LONGEST_PAUSE_SECONDS = 60

_INBOX = Table(
    name="inbox",
    is_unfinished="done_at IS NULL",
    key="session",
    # One that had begun comes first.
    place="CASE WHEN state = 'queued' THEN sent_at ELSE 0 END",
    # A command is quick, and may be what stops the load, so it needs no slot.
    owner=f"CASE WHEN channel = '{CONTROLS}' THEN '' ELSE workspace || ':' || asker END",
    is_background="schedule_id IS NOT NULL",
)


@dataclass(frozen=True)
class Claimed:
    message: Message
    # Unless it is "queued", the process that had it before has died or been given up.
    state: Literal["queued", "running", "done"]

    @classmethod
    def of(cls, row: Row) -> "Claimed":
        return cls(decode_message(row["message"], row["id"]), row["state"])


class MessageStore(Records[Message]):
    _select = "SELECT id, message FROM inbox"

    def __init__(self, db: Database, replica: Replica) -> None:
        super().__init__(db)
        self.queue = Queue(db, replica, _INBOX)

    def _read(self, row: Row) -> Message:
        return decode_message(row["message"], row["id"])

    async def add(self, message: Message, sent_at: float) -> int | None:
        """Stores the message durably. Gives its id, or None for a duplicate."""
        session = message.session
        touch = inserting(
            "sessions",
            as_row(session) | {"id": session.id, "active_at": time.time()},
            "ON CONFLICT (id) DO UPDATE SET active_at = excluded.active_at",
        )
        values = as_row(session) | {
            "session": session.id,
            "key": message.key,
            "asker": message.user,
            "schedule_id": message.schedule_id,
            "message": encode(message),
            "sent_at": sent_at,
        }
        insert = inserting("inbox", values, f"ON CONFLICT DO NOTHING RETURNING {_INBOX.ticket}")
        results = await self._db.atomically(touch, insert, durable=True)
        if not (results and results[1]):
            return None
        self.queue.put(results[1][0])
        return int(results[1][0]["id"])

    async def get(self, workspace: str, message_id: int) -> Message | None:
        return await self._first("workspace = ? AND id = ?", (workspace, message_id))

    async def has_key(self, workspace: str, key: str) -> bool:
        return await self._db.has("SELECT 1 FROM inbox WHERE workspace = ? AND key = ?", (workspace, key))

    async def in_state(self, state: str) -> list[tuple[float, Message]]:
        rows = await self._db.all(
            "SELECT id, message, sent_at FROM inbox WHERE state != 'done' AND state = ? ORDER BY sent_at", (state,)
        )
        return [(row["sent_at"], self._read(row)) for row in rows]

    async def start(self, message: Message) -> bool:
        """Marks the message as begun. False if it was stopped, withdrawn, or finished elsewhere."""
        return await self._db.has(
            "UPDATE inbox SET state = 'running' WHERE id = ? AND state != 'done' AND interruption IS NULL RETURNING id",
            (message.id,),
        )

    async def note_long_job(self, message: Message) -> None:
        await self._db.all("UPDATE inbox SET has_long_job = 1 WHERE id = ?", (message.id,))

    async def has_long_job(self, message: Message) -> bool:
        return await self._db.has("SELECT 1 FROM inbox WHERE id = ? AND has_long_job = 1", (message.id,))

    async def postpone(self, message: Message, until: float | None = None, tries: float = math.inf) -> bool:
        """In place of an outcome: runs the message again at `until`, or else after a pause that doubles each time.

        Gives False, and changes nothing, if it has had its `tries` already.
        """
        row = await self._db.one("SELECT attempts FROM inbox WHERE id = ? AND state != 'done'", (message.id,))
        if row is None or row["attempts"] >= tries:
            return False
        if until is None:
            until = time.time() + pause_after(row["attempts"] - 1, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        await self._db.all(
            "UPDATE inbox SET state = 'queued', holder = NULL, failures = 0, partial_answer = NULL, due_at = ?"
            " WHERE id = ?",
            (until, message.id),
        )
        return True

    async def interruptions(self, ids: list[int]) -> dict[int, Interruption]:
        rows = await self._db.all(
            "SELECT id, interruption FROM inbox WHERE id IN ? AND interruption IS NOT NULL", (ids,)
        )
        return {row["id"]: row["interruption"] for row in rows}

    async def running_in(self, session: Session) -> Message | None:
        return await self._first("session = ? AND state = 'running'", (session.id,))

    async def has_unread(self, message: Message) -> bool:
        """Says whether its asker has written again in its thread, and that message still waits."""
        if not message.id or message.schedule_id is not None:
            return False
        waiting = await self._where(
            "session = ? AND asker = ? AND id != ? AND state = 'queued'"
            " AND schedule_id IS NULL AND interruption IS NULL",
            (message.session.id, message.user, message.id),
        )
        return any(map(_is_typed, waiting))

    async def typed_by(self, caller: Caller) -> list[str]:
        """Gives a person's latest messages to us in a thread."""
        latest = "session = ? AND asker = ? AND schedule_id IS NULL ORDER BY id DESC LIMIT 50"
        messages = await self._where(latest, (caller.session.id, caller.person.id))
        return [message.text for message in messages if _is_typed(message)]

    async def unfinished_of(self, workspace: str, channel: str, user: str) -> list[Message]:
        return await self._where(
            "workspace = ? AND channel = ? AND asker = ? AND done_at IS NULL"
            " AND state != 'done' AND (schedule_id IS NULL OR state = 'running')",
            (workspace, channel, user),
        )

    async def interrupt(self, workspace: str, key: str, how: Interruption) -> int | None:
        """Records the wish, and gives the message's id. None if there is no such message, or it has finished."""
        query = "UPDATE inbox SET interruption = ? WHERE workspace = ? AND key = ? AND state != 'done' RETURNING id"
        return await self._db.value(query, (how, workspace, key))

    async def finish_operation(self, message: Message) -> None:
        """Keeps only the key of a command or a click, which is all that is needed to know it again."""
        emptied = replace(message, work=Operate("", {}))
        await self._db.all(
            "UPDATE inbox SET state = 'done', done_at = ?, message = ? WHERE id = ?",
            (time.time(), encode(emptied), message.id),
        )

    async def keep_report(self, message: Message, report: str) -> None:
        """Records what an approved run gave, so that Retry does not run it again."""
        assert message.call is not None
        reported = message.running(replace(message.call, report=report))
        await self._db.all("UPDATE inbox SET message = ? WHERE id = ?", (encode(reported), message.id))

    async def finish(self, message: Message, answer: str | None) -> None:
        await self._db.all(
            "UPDATE inbox SET state = 'done', done_at = ?, answer = ? WHERE id = ? AND done_at IS NULL",
            (time.time(), answer and json.dumps(answer), message.id),
        )

    async def set_partial_answer(self, message: Message, reference: str | None) -> None:
        await self._db.all(
            "UPDATE inbox SET partial_answer = ? WHERE id = ? AND done_at IS NULL", (reference, message.id)
        )

    async def partial_answer(self, message: Message) -> str | None:
        return await self._db.value("SELECT partial_answer FROM inbox WHERE id = ?", (message.id,))

    async def exchanges_beside(self, session: Session, since: float, limit: int) -> list[tuple[Message, str]]:
        """The latest answered messages in the channel's other threads, oldest first."""
        rows = await self._db.all(
            "SELECT message, answer FROM inbox WHERE workspace = ? AND channel = ? AND done_at >= ? AND session != ?"
            " AND answer IS NOT NULL AND schedule_id IS NULL ORDER BY done_at DESC LIMIT ?",
            (session.workspace, session.channel, since, session.id, limit),
        )
        return [(decode_message(row["message"]), json.loads(row["answer"])) for row in reversed(rows)]


def _is_typed(message: Message) -> bool:
    return isinstance(message.work, Ask) and isinstance(message.source, FromPerson)
