"""The questions that `slack.ask` has put, who was asked, and their replies so far."""

import json
from dataclasses import dataclass, replace

from tendril_bot.domain import Json, Message
from tendril_bot.store.database import Row
from tendril_bot.store.forms import decode, encode
from tendril_bot.store.tables import Records


@dataclass(frozen=True)
class Question:
    text: str
    # Each name by id.
    people: dict[str, str]
    asker_name: str
    # Where the replies will show, as those who are asked are told.
    audience: str
    # What the asking thread goes on with, as yet without the replies.
    then: Message
    # None once it is closed.
    closes_at: float | None
    id: int = 0


@dataclass(frozen=True)
class Copy:
    """One person's copy of a question."""

    question: Question
    # Its message in their DM. None until Slack has it.
    ts: str | None
    is_answered: bool


class QuestionStore(Records[Question]):
    _select = "SELECT * FROM questions"

    async def add(self, key: str, question: Question, posts: dict[str, str]) -> bool:
        """`posts` has the key of each person's post. Gives False if the question has been put already."""
        question_id = await self._db.number(
            "INSERT INTO questions (key, session, question, closes_at) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (key) DO NOTHING RETURNING id",
            (key, question.then.session.id, encode(question), question.closes_at),
        )
        if question_id:
            insert = 'INSERT INTO respondents (question_id, "user", post) VALUES (?, ?, ?)'
            await self._db.many(insert, [(question_id, user, post) for user, post in posts.items()])
        return bool(question_id)

    async def get(self, question_id: int) -> Question | None:
        return await self._first("id = ?", (question_id,))

    async def put_to(self, workspace: str, user: str) -> list[Copy]:
        """Newest first."""
        rows = await self._db.all(
            "SELECT q.*, p.place,"
            ' (SELECT count(*) FROM replies WHERE question_id = q.id AND "user" = r."user") AS replies'
            " FROM respondents r JOIN questions q ON q.id = r.question_id JOIN posts p ON p.key = r.post"
            ' JOIN sessions s ON s.id = q.session WHERE r."user" = ? AND s.workspace = ? ORDER BY q.id DESC',
            (user, workspace),
        )
        return [Copy(self._read(row), (json.loads(row["place"]) or {}).get("ts"), row["replies"] > 0) for row in rows]

    async def due(self, now: float) -> list[int]:
        return await self._db.column("SELECT id FROM questions WHERE closes_at <= ?", (now,))

    async def add_reply(self, question: Question, user: str, ts: str, reply: Json) -> bool:
        """Gives False if it is known already. A closed question keeps only that there was a reply."""
        kept = json.dumps(reply if question.closes_at else "")
        return await self._insert_once("replies", {"question_id": question.id, "ts": ts, "user": user, "text": kept})

    async def change_reply(self, user: str, ts: str, reply: Json | None) -> None:
        """Edits a reply to a question that is still open. With None, it deletes it."""
        change = "DELETE FROM replies" if reply is None else "UPDATE replies SET text = :text"
        await self._db.all(
            f"{change} WHERE question_id IN (SELECT id FROM questions WHERE closes_at IS NOT NULL)"
            ' AND "user" = :user AND ts = :ts',
            {"user": user, "ts": ts, "text": json.dumps(reply)},
        )

    async def replies(self, question: Question) -> dict[str, list[Json]]:
        """Gives each person's messages in order."""
        replies: dict[str, list[Json]] = {user: [] for user in question.people}
        for row in await self._db.all("SELECT * FROM replies WHERE question_id = ? ORDER BY ts", (question.id,)):
            replies[row["user"]].append(json.loads(row["text"]))
        return replies

    async def close(self, question: Question) -> None:
        await self._db.atomically(
            ("UPDATE questions SET closes_at = NULL WHERE id = ?", (question.id,)),
            ("UPDATE replies SET text = ? WHERE question_id = ?", (json.dumps(""), question.id)),
        )

    def _read(self, row: Row) -> Question:
        return replace(decode(Question, row["question"]), id=row["id"], closes_at=row["closes_at"])
