"""Slack's side of one message: read it, show the turn live, and store its one visible outcome."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tendril_bot.domain import Act, Done, Event, Invoke, Message, Observe, Readers, Refusal, Request, Think, is_person
from tendril_bot.domain.messages import FromPerson
from tendril_bot.domain.text import one_line
from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.slack.builtins.ask import ASK
from tendril_bot.slack.builtins.post import POST
from tendril_bot.slack.delivery.outbox import Address, Outbox
from tendril_bot.slack.inbound.reading import Reader
from tendril_bot.slack.readers import turn_caller
from tendril_bot.slack.reply.answer import Mentions
from tendril_bot.slack.reply.cards import Cards
from tendril_bot.slack.reply.ending import TurnEnding
from tendril_bot.slack.reply.live_answer import LiveAnswer, unstream
from tendril_bot.slack.reply.live_status import LiveStatus, last_edit
from tendril_bot.store.deliveries import Delivery

# How long a turn waits for the last one's answer to land, so that the thread reads in order.
EARLIER_ANSWER_SECONDS = 5
# How old what Slack has said of the channel may be when details are shown there.
FRESH_SECONDS = 10


class SlackReply:
    def __init__(self, services: Services, workspaces: Workspaces, outbox: Outbox, message: Message) -> None:
        self._services = services
        self._workspaces = workspaces
        self._outbox = outbox
        self._message = message
        self._address = Address.of(message)
        self._messages = services.store.messages
        # A schedule's firing may have nothing to say, and a slash command has no thread.
        self._is_live = message.schedule_id is None and self._address.thread is not None
        self._readers = Readers((self._address.channel,))
        self._has_room_for_status: bool | None = None
        self._workspace: Workspace | None = None
        self._reader: Reader | None = None
        self._mentions: Mentions | None = None
        self._status: LiveStatus | None = None
        self._answer: LiveAnswer | None = None
        self._withdrawals: list[asyncio.Task[None]] = []

    async def read(self) -> Request:
        message = self._message
        workspace = await self._workspaces.require(message.session.workspace)
        self._workspace = workspace
        self._reader = Reader(self._services, workspace, message)
        caller = await turn_caller(self._services, workspace, message)
        self._readers = caller.readers
        request = await self._reader.request(caller)
        await self._outbox.lane_is_clear(message.session.id, within=EARLIER_ANSWER_SECONDS)
        if self._is_live:
            self._status = LiveStatus(workspace, message, partial(self._readers_now, workspace))
        opening = {}
        if request.text:
            opening = {"title": one_line(request.text, 100), "initiator_user_id": message.user}
        if processing := self._session_status(workspace, "processing", **opening):
            await self._outbox.send(processing)
        return request

    def show(self, event: Event) -> None:
        if self._status is None or self._workspace is None:
            return
        # Slack cannot show a streamed message in the channel as well.
        if isinstance(event, Think) and not self._message.posting.broadcast:
            if self._answer is None:
                mentions = self._mentions_in(self._workspace)
                self._answer = LiveAnswer(self._workspace, self._message, mentions, self._may_stream, self._note_stream)
            self._answer.add(event.text)
        if isinstance(event, Act) and self._answer:
            self._withdrawals.append(asyncio.create_task(self._withdraw(self._workspace, self._answer)))
            self._answer = None
        if isinstance(event, Act | Observe):
            self._status.show(event)

    async def finish(self, done: Done) -> None:
        workspace = await self._workspaces.get(self._message.session.workspace)
        if self._status:
            deliveries = await self._status.close(done)
        else:
            deliveries = await self._left_by_a_crash()
        await self._close_streams()
        if workspace is None:
            return
        deliveries += await self._outcome(workspace, done)
        deliveries += self._session_status(workspace, "suspended" if done.outcome == "waiting" else "active")
        await self._outbox.send(deliveries, answers=self._message.id)
        reader = self._reader or Reader(self._services, workspace, self._message)
        await reader.note_unread(done.reached_model)

    async def abandon(self) -> None:
        deliveries = []
        if self._status:
            deliveries += await self._status.take_down()
        await self._close_streams()
        if self._answer:
            deliveries += self._answer.take_down()
        if self._workspace:
            deliveries += self._session_status(self._workspace, "active")
        await self._outbox.send(deliveries, answers=self._message.id)

    async def _readers_now(self, workspace: Workspace, *, may_wait: bool = False) -> Readers:
        """A channel may be shared while a turn runs."""
        may_ask = may_wait or workspace.client.limiter.has_room("conversations.info")
        if may_ask and not (self._readers.has_outsiders or is_person(self._address.channel)):
            channel = await workspace.channels.get_or_assume(self._address.channel, FRESH_SECONDS)
            self._readers = replace(self._readers, has_outsiders=channel.has_outsiders or self._readers.has_outsiders)
        return self._readers

    def _mentions_in(self, workspace: Workspace) -> Mentions:
        if self._mentions is None:
            people = {self._message.user, *self._message.posting.mention}
            if self._reader:
                people |= self._reader.people
            self._mentions = Mentions(workspace, people)
        return self._mentions

    async def _outcome(self, workspace: Workspace, done: Done) -> list[Delivery]:
        cards = []
        for approval in done.approvals:
            here = (self._address, await self._readers_now(workspace, may_wait=True))
            with suppress(Refusal):
                cards += await Cards(self._services, self._outbox).deliveries(workspace, approval, here)
        if self._message.schedule_id is not None and (done.is_silent or self._has_only_posted(done)):
            return cards

        notices = [*(self._reader.notices if self._reader else ()), *done.notices]
        mentions = self._mentions_in(workspace)
        ending = TurnEnding(self._services, workspace, self._message, done, mentions, notices, self._readers)
        if done.outcome == "waiting" and cards:
            # The card says that the turn waits, and unlike an answer it is corrected once that is over.
            posts = self._answer.take_down() if self._answer else []
            cards = ending.with_notices(cards)
        else:
            posts = await ending.posts(self._answer)
        return [*posts, *await ending.uploads(), *cards]

    def _has_only_posted(self, done: Done) -> bool:
        """Says whether this only wrote to people elsewhere. Word of each of a schedule's posts would be noise."""
        work = self._message.work
        return isinstance(work, Invoke) and work.call.name in (POST.name, ASK.name) and done.outcome == "answered"

    async def _may_stream(self) -> bool:
        return await self._outbox.lane_is_clear(self._message.session.id, within=0)

    async def _note_stream(self, reference: str) -> None:
        if self._status and self._answer:
            self._status.give_way()
        await self._messages.set_partial_answer(self._message, reference)

    async def _close_streams(self) -> None:
        await asyncio.gather(*self._withdrawals)
        if self._answer:
            await self._answer.close()

    async def _withdraw(self, workspace: Workspace, remark: LiveAnswer) -> None:
        await remark.close()
        if removal := remark.take_down():
            # Ending a stream also ends the agent view's "processing", and with it the native Stop.
            await self._outbox.send(removal + self._session_status(workspace, "processing"))

    async def _left_by_a_crash(self) -> list[Delivery]:
        if self._reader or not self._is_live:
            return []
        deliveries = [last_edit(self._message)]
        if reference := await self._messages.partial_answer(self._message):
            deliveries.append(self._address.delivery_of(unstream(reference)))
        return deliveries

    def _session_status(self, workspace: Workspace, status: str, **opening: str) -> list[Delivery]:
        """In a burst, a new request goes without: its status would come long after its answer."""
        if not (self._is_live and workspace.has_agent_view):
            return []
        if self._has_room_for_status is None:
            is_new = status == "processing" and isinstance(self._message.source, FromPerson)
            self._has_room_for_status = not is_new or workspace.client.limiter.reserve("agents.sessions.setStatus")
        if self._has_room_for_status or status == "suspended":
            return [self._address.session_status(status, **opening)]
        return []
