"""What a person is told about a schedule. It goes through the inbox, so any process and any transaction can send it."""

import time
import uuid
from dataclasses import asdict, dataclass, field

from tendril_bot.domain import CONTROLS, Message, Operate, Session
from tendril_bot.domain.messages import FromButton
from tendril_bot.store.store import Store

NOTICE = "schedule_notice"


@dataclass(frozen=True)
class Notice:
    # A person, for their DM, or a channel.
    to: str
    words: str
    # Each button's label, and its value: a verb, a colon and what it acts on.
    buttons: dict[str, str] = field(default_factory=dict)
    # Texts to show as code, by their headings.
    listings: dict[str, str] = field(default_factory=dict)
    # The thread that it is about, which it links to.
    about: Session | None = None
    # It goes to that thread instead, and mentions the person.
    is_in_thread: bool = False

    async def send(self, store: Store, workspace: str) -> None:
        await submit_errand(store, workspace, self.to, Operate(NOTICE, asdict(self)))


def buttons(schedule_id: int, *verbs: str) -> dict[str, str]:
    return {verb.title(): f"{verb}:{schedule_id}" for verb in verbs}


async def submit_errand(store: Store, workspace: str, user: str, errand: Operate) -> None:
    message = Message(Session(workspace, CONTROLS, user), f"errand:{uuid.uuid4()}", user, errand, FromButton())
    await store.messages.add(message, time.time())
