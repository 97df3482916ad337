"""Where something is to be delivered."""

import time
from dataclasses import dataclass
from typing import Any

from tendril_bot.domain import Message, Session
from tendril_bot.store.deliveries import Delivery


@dataclass(frozen=True)
class Address:
    session: Session
    user: str
    # A user id here means that person's DM.
    channel: str
    thread: str | None = None
    response_url: str | None = None

    @classmethod
    def of(cls, message: Message) -> "Address":
        """A slash command is answered privately; everything else in its thread."""
        session, user = message.session, message.user
        if url := message.origin.get("response_url"):
            return cls(session, user, user, response_url=url)
        return cls(session, user, session.channel, session.thread)

    def delivery(self, kind: str, *, lane: str = "", approval_id: int | None = None, **payload: Any) -> Delivery:
        """`lane` takes it out of the session's own order, so that it cannot hold up an answer."""
        common = {"channel": self.channel, "thread": self.thread, "user": self.user, "at": time.time()}
        private = {"response_url": self.response_url} if self.response_url else {}
        session = self.session
        return Delivery(session.workspace, session.id, session.id + lane, kind, common | private | payload, approval_id)
