"""The ledger's table: every write that was sent, and what came of it."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal

from tendril_bot.domain import Answer, Caller, Tool
from tendril_bot.store.database import Database, Row

Outcome = Literal["done", "refused", "not_sent", "possibly_done"]

# A larger answer is not kept, so a run that meets its write again fails.
MAX_ANSWER_BYTES = 1_000_000


@dataclass(frozen=True)
class Entry:
    workspace: str
    session: str
    audience: str
    # The piece of work, and the key of the message that carried it on at the time.
    root: str
    message: str
    asker: str
    tool_id: int
    tool: str
    # Hashes of the run's tool and arguments, and of the write.
    call: str
    digest: str
    # An HTTP method, or the name of a capability.
    method: str
    target: str
    # Who confirmed it and on which card, if it needed that.
    approver: str = ""
    approval_id: int = 0
    # Until an answer has come, the process may die with the write on its way.
    outcome: Outcome = "possibly_done"
    at: float = 0
    id: int = 0


_NAMES = [field.name for field in fields(Entry)]
_COLUMNS = ", ".join(_NAMES)


class WriteStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, entry: Entry) -> int:
        """Returns once it is on disk."""
        names = [name for name in _NAMES if name != "id"]
        insert = f"INSERT INTO writes ({', '.join(names)}) VALUES (:{', :'.join(names)}) RETURNING id"
        [row] = await self._db.durably(insert, vars(replace(entry, at=time.time())))
        return int(row["id"])

    async def finish(self, entry_id: int, outcome: Outcome, answer: Answer | None) -> None:
        kept = None
        if answer is not None and outcome == "done" and len(answer.body) <= MAX_ANSWER_BYTES:
            kept = json.dumps([answer.status, dict(answer.headers)]).encode() + b"\n" + answer.body
        await self._db.all(
            "UPDATE writes SET outcome = ?, answer = ?, has_ended = 1 WHERE id = ?", (outcome, kept, entry_id)
        )

    async def close(self, entry_ids: Sequence[int]) -> None:
        """These no longer put a later run in doubt."""
        await self._db.all("UPDATE writes SET is_open = 0 WHERE id IN ?", (list(entry_ids),))

    async def of(self, workspace: str, root: str) -> list[Entry]:
        """Gives the writes of one piece of work that had effect, or may have."""
        return _entries(
            await self._db.all(
                f"SELECT {_COLUMNS} FROM writes WHERE workspace = ? AND root = ?"
                " AND outcome IN ('done', 'possibly_done') ORDER BY id",
                (workspace, root),
            )
        )

    async def answer(self, entry: Entry) -> Answer | None:
        row = await self._db.one("SELECT answer FROM writes WHERE id = ? AND answer IS NOT NULL", (entry.id,))
        if row is None:
            return None
        head, _, body = bytes(row["answer"]).partition(b"\n")
        status, headers = json.loads(head)
        return Answer(status, headers, body)

    async def doubts(self, caller: Caller, tools: Sequence[Tool], call: str, root: str) -> list[Entry]:
        """Gives a person's writes that may have had effect, and those of a run that was left half done."""
        return _entries(
            await self._db.all(
                f"SELECT {_COLUMNS} FROM writes WHERE is_open = 1 AND asker = :user AND tool_id IN :tools AND CASE"
                " WHEN outcome = 'possibly_done' THEN session = :session OR (call = :call AND has_ended = 1)"
                " ELSE outcome = 'done' AND session = :session AND root != :root END",
                {
                    "user": caller.person.id,
                    "tools": [0, *(tool.id for tool in tools)],
                    "session": caller.session.id,
                    "call": call,
                    "root": root,
                },
            )
        )


def _entries(rows: list[Row]) -> list[Entry]:
    return [Entry(*row) for row in rows]
