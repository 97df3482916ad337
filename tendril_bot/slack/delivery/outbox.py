"""Finished work on its way to Slack. It is stored first, so it outlasts an outage or a restart."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from tendril_bot.domain import CONTROLS, Json, Message, Session
from tendril_bot.domain.faults import back_off
from tendril_bot.services import Services
from tendril_bot.slack.api.client import SlackDown, SlackRefused
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.delivery.files import OutgoingFiles
from tendril_bot.slack.delivery.place import TokenRefused
from tendril_bot.slack.delivery.sender import Sender
from tendril_bot.store.database import Row
from tendril_bot.store.deliveries import Delivery, Fate, Payload, Post, SessionStatus, Upload
from tendril_bot.store.queue import Slots

log = structlog.get_logger()

# Files and the agent view's status have their own lanes, so that they hold up no answer, and wait this long for theirs.
ANSWER_FIRST_SECONDS = 30
OUTAGE_SECONDS = 24 * 3600

# A response URL works five times, and a card or a retry may need the others.
MAX_PRIVATE_PARTS = 3


@dataclass(frozen=True)
class Address:
    session: Session
    user: str
    # A user id here means that person's DM.
    channel: str
    thread: str | None = None
    response_url: str | None = None
    may_redirect: bool = True
    # The channel and thread of the request, if that was elsewhere.
    asked_in: tuple[str, str | None] | None = None

    @classmethod
    def of(cls, message: Message) -> "Address":
        """A slash command is answered privately, all else in its session's thread, unless its posting names another."""
        session = message.session
        if url := message.posting.response_url:
            return cls(session, message.user, channel=message.user, response_url=url)
        return cls(
            session,
            message.user,
            channel=session.channel,
            thread=message.posting.thread or session.thread,
            may_redirect=message.schedule_id is None,
        )

    @classmethod
    def dm(cls, workspace: str, user: str, response_url: str | None = None) -> "Address":
        """For what belongs to no thread."""
        return cls(Session(workspace, CONTROLS, user), user, channel=user, response_url=response_url)

    @property
    def is_own_thread(self) -> bool:
        """Whether this is the session's thread, which is where buttons can find their session again."""
        return (self.channel, self.thread) == (self.session.channel, self.session.thread)

    def top_of(self, channel: str) -> "Address":
        """Gives the top level of a channel, or of a person's DM."""
        return Address(self.session, self.user, channel, may_redirect=False, asked_in=(self.channel, self.thread))

    def post(self, message: Json, *, lane: str = "", approval_id: int | None = None) -> Delivery:
        return self.delivery_of(Post(message=message), lane=lane, approval_id=approval_id)

    def session_status(self, status: str, **opening: str) -> Delivery:
        """Slack takes only 50 of these a minute, so they have a lane of their own."""
        return self.delivery_of(SessionStatus(status={"status": status, **opening}), lane=":session")

    def delivery_of(self, payload: Payload, *, lane: str = "", approval_id: int | None = None) -> Delivery:
        """`lane` takes it out of the session's own order, so that it cannot hold up an answer."""
        fields: dict[str, object] = {
            "channel": self.channel,
            "thread": self.thread,
            "user": self.user,
            "response_url": self.response_url,
            "may_redirect": self.may_redirect,
            "asked_in": self.asked_in,
        }
        if "at" not in payload.model_fields_set:
            fields["at"] = time.time()
        return Delivery(
            workspace=self.session.workspace,
            session=self.session.id,
            lane=self.session.id + lane,
            payload=payload.model_copy(update=fields),
            approval_id=approval_id,
        )


class Outbox:
    def __init__(self, services: Services, workspaces: Workspaces) -> None:
        self._services = services
        self._workspaces = workspaces
        self._deliveries = services.store.deliveries
        self._queue = self._deliveries.queue
        self._serving: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._deliveries.doubt_pending()
        await self._queue.poll()
        self._serving = asyncio.create_task(self._queue.serve(self._take, Slots()))

    async def send(self, deliveries: Sequence[Delivery], answers: int | None = None) -> None:
        """Returns once they are stored. `answers` is the message that they finish."""
        # Another replica may be the one to upload a file.
        for session in {each.payload.session for each in deliveries if isinstance(each.payload, Upload)}:
            await self._services.files.save(session)
        await self._deliveries.add(deliveries, answers)

    async def lane_is_clear(self, lane: str, within: float) -> bool:
        return await self._queue.is_clear(lane, within)

    async def close(self, within: float) -> None:
        if self._serving:
            await self._queue.settle(within)
            self._serving.cancel()
            await asyncio.wait([self._serving])
        await self._queue.close()

    async def _take(self, row: Row) -> None:
        delivery = Delivery.of(row)
        upload = delivery.payload
        if isinstance(upload, Upload | SessionStatus) and delivery.lane != delivery.session:
            await self.lane_is_clear(delivery.session, within=ANSWER_FIRST_SECONDS)
        if not isinstance(upload, Upload):
            await self._see_through(delivery)
            return
        async with self._services.files.using(upload.session):
            await self._see_through(delivery)
            await asyncio.to_thread(OutgoingFiles(self._services.settings, upload.session).discard, upload)
            await self._services.files.save(upload.session)

    async def _see_through(self, delivery: Delivery) -> None:
        """Delivers it or gives it up, and takes it out of the outbox."""
        payload = delivery.payload
        fate = await self._deliver(delivery)
        if fate.refusal:
            log.warning("a delivery is given up", kind=payload.kind, reason=fate.refusal, session=delivery.session)
        if isinstance(payload, Post) and payload.key:
            await self._services.store.posts.settle(payload.key, fate)
        await self._deliveries.delivered(delivery, fate.place)

    async def _deliver(self, delivery: Delivery) -> Fate:
        """Waits out an outage, until Slack has it or will not take it."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        failures = itertools.count()
        maybe_sent = delivery.attempts > 1
        while workspace := await self._workspaces.get(delivery.workspace):
            try:
                sender = Sender(workspace, self._services, delivery.payload, maybe_sent)
                return Fate(place=await sender.deliver())
            except SlackRefused as refusal:
                return Fate(refusal=refusal.code)
            except (SlackDown, TokenRefused) as failure:
                if time.monotonic() >= deadline:
                    return Fate(refusal=str(failure))
            maybe_sent = True
            await back_off(next(failures))
        return Fate(refusal="app_uninstalled")
