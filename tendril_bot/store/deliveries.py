"""The outbox table, and what it can hold as a closed union. These forms are stored, so they may only gain fields."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from tendril_bot.domain import Json, Session
from tendril_bot.store.database import Database, Row
from tendril_bot.store.forms import Form
from tendril_bot.store.queue import Queue, Table
from tendril_bot.store.replica import Replica
from tendril_bot.store.tables import Tables, as_row, from_row, inserting


class Addressed(Form, frozen=True):
    """Where a payload goes. `Address.delivery_of` fills these in."""

    channel: str = ""
    thread: str | None = None
    user: str = ""
    # When it was stored, which bounds the search for a post whose fate is unknown.
    at: float = 0
    response_url: str | None = None
    # Whether a post that its channel refuses may go to `user`'s DM. A schedule's never does.
    may_redirect: bool = True
    # The channel and thread of the request, if that was elsewhere. A failure is reported there.
    asked_in: tuple[str, str | None] | None = None


class Post(Addressed, frozen=True):
    kind: Literal["post"] = "post"
    message: Json
    broadcast: bool = False
    # The arguments that end a live stream with this text, in place of posting `message`.
    stream: Json | None = None
    # Its row in `posts`, where `slack.post` learns what became of it.
    key: str | None = None


class Edit(Addressed, frozen=True):
    """Without `ts`, the message is found by its marker. Without `message`, it is a status that a crash left."""

    kind: Literal["edit"] = "edit"
    ts: str | None = None
    marker: str | None = None
    message: Json | None = None


class Remove(Addressed, frozen=True):
    """Deletes a message. Without `ts`, it is found by its marker."""

    kind: Literal["remove"] = "remove"
    ts: str | None
    marker: str


class SettleCard(Addressed, frozen=True):
    """Takes the buttons off one copy of a card. It follows that copy in its lane, so the copy has landed by then."""

    kind: Literal["settle_card"] = "settle_card"
    # The delivery that posted the copy.
    card_id: int
    verdict: str


class Unstream(Addressed, frozen=True):
    """Takes down streamed text that turned out not to be the answer."""

    kind: Literal["unstream"] = "unstream"
    ts: str | None
    began: float = 0


class Upload(Addressed, frozen=True, serialize_by_alias=True, validate_by_name=True):
    kind: Literal["upload"] = "upload"
    session: Session
    path: str
    # The copy that was set aside, if one could be made.
    copy_name: str | None = Field(alias="copy")
    # In mrkdwn, shown above the file.
    comment: str = ""


class SessionStatus(Addressed, frozen=True):
    kind: Literal["session_status"] = "session_status"
    status: Json


Payload = Post | Edit | Remove | SettleCard | Unstream | Upload | SessionStatus
_PAYLOAD: TypeAdapter[Payload] = TypeAdapter(Annotated[Payload, Field(discriminator="kind")])
_OUTBOX = Table(name="outbox", is_unfinished="place IS NULL", key="lane")


@dataclass(frozen=True)
class Delivery:
    workspace: str
    session: str
    lane: str
    payload: Payload
    approval_id: int | None = None
    id: int = 0
    attempts: int = 0

    @classmethod
    def of(cls, row: Row) -> "Delivery":
        payload = _PAYLOAD.validate_python(json.loads(row["payload"]) | {"kind": row["kind"]})
        return from_row(cls, row, payload=payload)


class DeliveryStore(Tables):
    def __init__(self, db: Database, replica: Replica) -> None:
        super().__init__(db)
        self.queue = Queue(db, replica, _OUTBOX)

    async def add(self, deliveries: Sequence[Delivery], message_id: int | None) -> list[Delivery]:
        """Stores the deliveries and finishes the message that they answer, so a crash leaves neither or both.

        A message is answered once. If it is finished already, nothing is stored.
        """
        finish = None
        if message_id:
            finish = ("UPDATE inbox SET state = 'done' WHERE id = ? AND state != 'done' RETURNING id", (message_id,))
        rows = [as_row(delivery) | {"kind": delivery.payload.kind, "message_id": message_id} for delivery in deliveries]
        inserts = [inserting("outbox", row, f"RETURNING {_OUTBOX.ticket}") for row in rows]
        results = await self._db.atomically(*inserts, guard=finish)
        if results is None:
            return []
        for [row] in results:
            self.queue.put(row)
        return [replace(delivery, id=row["id"]) for delivery, [row] in zip(deliveries, results, strict=True)]

    async def doubt_pending(self) -> None:
        """Counts all that waits as tried, since a power cut may have lost the note that it was."""
        await self._db.all("UPDATE outbox SET attempts = 1 WHERE place IS NULL AND attempts = 0")

    async def delivered(self, delivery: Delivery, place: Json | None) -> None:
        if delivery.approval_id and place:
            await self._db.all("UPDATE outbox SET place = ? WHERE id = ?", (json.dumps(place), delivery.id))
        else:
            await self._db.all("DELETE FROM outbox WHERE id = ?", (delivery.id,))

    async def card_copies(self, approval_id: int) -> list[Delivery]:
        """Gives every copy of an approval's card, whether or not it has landed yet."""
        rows = await self._db.all("SELECT * FROM outbox WHERE approval_id = ? ORDER BY id", (approval_id,))
        return [Delivery.of(row) for row in rows]

    async def landed_card(self, card_id: int) -> tuple[Json, Post] | None:
        """Gives where a copy of a card is, and what it holds. None if it never landed."""
        row = await self._db.one("SELECT place, payload FROM outbox WHERE id = ? AND place IS NOT NULL", (card_id,))
        if row is None:
            return None
        return json.loads(row["place"]), Post.model_validate(json.loads(row["payload"]))


@dataclass(frozen=True)
class Fate:
    """What became of a delivery. It has neither field while it is on its way."""

    # The channel and ts of the message.
    place: Json | None = None
    # Slack's reason.
    refusal: str = ""


class PostStore(Tables):
    async def claim(self, key: str, request: str) -> bool:
        """Gives False if this post is made already, or on its way. One that was refused may be claimed again."""
        return await self._db.has(
            "INSERT INTO posts (key, request, at) VALUES (?, ?, ?)"
            " ON CONFLICT (key) DO UPDATE SET refusal = '' WHERE posts.refusal != '' RETURNING key",
            (key, request, time.time()),
        )

    async def count(self, request: str) -> int:
        return await self._db.number("SELECT count(*) FROM posts WHERE request = ?", (request,))

    async def settle(self, key: str, fate: Fate) -> None:
        await self._db.all(
            "UPDATE posts SET place = ?, refusal = ? WHERE key = ?", (json.dumps(fate.place), fate.refusal, key)
        )

    async def fate(self, key: str) -> Fate | None:
        """Gives None for a post that was never claimed."""
        row = await self._db.one("SELECT place, refusal FROM posts WHERE key = ?", (key,))
        if row is None:
            return None
        return Fate(place=json.loads(row["place"]), refusal=row["refusal"])

    async def delete_older(self, before: float) -> None:
        await self._db.all("DELETE FROM posts WHERE at < ?", (before,))
