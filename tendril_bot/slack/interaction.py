"""One command, click or form from a person who has been admitted, and the ways in which a feature listens."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import structlog
from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltContext

from tendril_bot.domain import CONTROLS, Caller, Json, Message, Operate, Person, Session, faults
from tendril_bot.domain.messages import FromButton
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.outbox import MAX_PRIVATE_PARTS, Address
from tendril_bot.slack.readers import channel_first, private_caller, thread_caller
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.forms import FieldError
from tendril_bot.slack.views.markdown import escape
from tendril_bot.slack.views.mrkdwn import without_markdown

log = structlog.get_logger()

_SURFACE_FIELDS = ("id", "type", "private_metadata", "ts", "thread_ts")


class Interaction:
    def __init__(
        self, on: "Listeners", workspace: Workspace, body: Json, user: str, message: Message | None = None
    ) -> None:
        self.bot = on.bot
        self.services = on.bot.services
        self._publish_home = on.publish_home
        self.workspace = workspace
        self.body = body
        self.channel: str | None = body.get("channel_id") or body.get("channel", {}).get("id")
        self.view: Json = body.get("view") or {}
        self.person = Person(user)
        self._is_admitted = False
        self._message = message

    @property
    def action(self) -> Json:
        return dict(self.body["actions"][0])

    @property
    def value(self) -> str:
        return str((self.action.get("selected_option") or self.action).get("value") or "")

    @property
    def is_in_modal(self) -> bool:
        return self.view.get("type") == "modal"

    @property
    def session(self) -> Session:
        """The thread that the clicked message is in."""
        container = self.body.get("container", {})
        message = self.body.get("message", {})
        thread = container.get("thread_ts") or message.get("thread_ts") or container.get("message_ts", "")
        return Session(self.workspace.id, self.channel or "", thread)

    async def admit(self) -> None:
        self.person = await self.workspace.directory.admit(self.person.id)
        self._is_admitted = True

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """A transaction that also finishes this command in the inbox, so that its change happens exactly once."""
        assert self._message is not None, "A handler that changes something is registered with `from_inbox`."
        store = self.services.store
        async with store.transaction(self.workspace.id):
            yield
            await store.messages.finish_operation(self._message)

    async def in_thread(self, session: Session | None = None) -> Caller:
        session = session or self.session
        return await thread_caller(self.workspace, self.person, session)

    async def in_private(self) -> Caller:
        return channel_first(await private_caller(self.workspace, self.person, self.channel))

    async def tell(self, text: str, *more: Json) -> None:
        await self.show(text, [blocks.section(escape(text)), *more])

    async def show(self, summary: str, body: list[Json]) -> None:
        """Privately, wherever the person is looking."""
        if url := self.body.get("response_url"):
            parts = blocks.in_messages(body)
            if len(parts) > MAX_PRIVATE_PARTS:
                parts[MAX_PRIVATE_PARTS - 1 :] = [[blocks.context("Some of this is too long to show here."), body[-1]]]
            for part in parts:
                await self._respond(url, {"text": blocks.fallback(summary), "blocks": part})
        elif self.is_in_modal and self.body["type"] == "block_actions":
            await self.update(blocks.modal("Tendril", body))
        elif self._is_admitted:
            await self._publish_home(self, body)
        else:
            view = {"type": "home", "blocks": body}
            await self.workspace.client.call("views.publish", user_id=self.person.id, view=view)

    async def refresh_home(self) -> None:
        """Home shows what has just changed. The change stands even if this fails."""
        try:
            await self._publish_home(self, [])
        except SlackFailure as failure:
            log.warning("Home could not be refreshed", user=self.person.id, reason=str(failure))

    async def open(self, view: Json) -> Json:
        method = "views.push" if self.is_in_modal else "views.open"
        return await self.workspace.client.call(method, trigger_id=self.body["trigger_id"], view=view)

    async def update(self, view: Json) -> Json:
        """Replaces the modal that the person is in."""
        return await self.workspace.client.call("views.update", view_id=self.view["id"], view=view)

    async def send_dm(self, user: str, message: Json) -> None:
        """Stores a post for a person's DM, as part of the transaction that is open."""
        await self.bot.outbox.send([Address.dm(self.workspace.id, user).post(message)])

    async def _respond(self, url: str, message: Json) -> None:
        """Replies at once. If that fails, the outbox tries the URL again, and then the person's DM."""
        thread = self.body.get("container", {}).get("thread_ts")
        place = {"thread_ts": thread} if thread else {}
        try:
            await self.workspace.client.respond(url, **without_markdown(message), **place)
        except SlackFailure as failure:
            log.warning("Slack did not take a private reply", reason=str(failure), user=self.person.id)
            await self.bot.outbox.send([Address.dm(self.workspace.id, self.person.id, url).post(message)])


Handler = Callable[[Interaction], Awaitable[None]]
Listener = Callable[[AsyncAck, Json, AsyncBoltContext], Awaitable[None]]


@dataclass(frozen=True)
class Listeners:
    """What each feature registers its handlers with."""

    app: AsyncApp
    bot: Bot
    # Home shows every feature's lists, so it is handed in from above them.
    publish_home: Callable[[Interaction, list[Json]], Awaitable[None]]

    def click(self, action: str, handle: Handler) -> None:
        """For a button that only shows something. `action` is a pattern for its whole id."""
        self.app.action(re.compile(f"^({action})$"))(self.after_ack(handle))

    def change(self, name: str, handle: Handler, action: str = "") -> None:
        """For a button that changes something. `action` is a pattern for its id, if that is not `name`."""
        self.app.action(re.compile(f"^({action or name})$"))(self.from_inbox(name, handle))

    def form(self, callback_id: str, handle: Callable[[Interaction], Awaitable[Json | str | None]]) -> None:
        """The work comes first, since the acknowledgement carries its errors, its confirmation or the next view."""

        @self.app.view(callback_id)
        async def listener(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
            outcome = None
            try:
                if interaction := await self._interaction(body, context):
                    await interaction.admit()
                    outcome = await handle(interaction)
            except Exception as error:
                first = next(block["block_id"] for block in body["view"]["blocks"] if block["type"] == "input")
                field = error.block_id if isinstance(error, FieldError) else first
                await ack(response_action="errors", errors={field: faults.explain(error)[:1000]})
                return
            if isinstance(outcome, str):
                outcome = blocks.modal("Done", [blocks.section(escape(outcome))])
            if outcome:
                await ack(response_action="update", view=outcome)
            else:
                await ack()

    def event(self, name: str, handle: Callable[[Bot, Workspace, Json], Awaitable[None]]) -> None:
        """The handler gets the event's envelope, which is acknowledged once it returns."""

        @self.app.event(name)
        async def listener(body: Json, context: AsyncBoltContext) -> None:
            if workspace := await self.bot.workspaces.get(context.team_id or ""):
                await handle(self.bot, workspace, body)

    def operation(self, name: str, handle: Callable[[Bot, Workspace, Message, Json], Awaitable[None]]) -> None:
        """For a stored `Operate`. The handler gets its message and its body."""

        async def operate(message: Message, body: Json) -> None:
            if workspace := await self.bot.workspaces.get(message.session.workspace):
                await handle(self.bot, workspace, message, body)

        self.bot.operations[name] = operate

    def after_ack(self, handle: Handler) -> Listener:
        """For what only shows something. If a crash loses it, the person simply asks again."""

        async def listener(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
            await ack()
            if interaction := await self._interaction(body, context):
                self.bot.after_ack(_handle(interaction, handle))

        return listener

    def from_inbox(self, name: str, handle: Handler) -> Listener:
        """For what changes something: it is stored before it is acknowledged. `name` is stored too, so it is fixed.

        After a crash the handler runs again, unless it got through `Interaction.changing`.
        """

        async def operate(_bot: Bot, workspace: Workspace, message: Message, body: Json) -> None:
            await _handle(Interaction(self, workspace, body, message.user, message), handle)

        async def listener(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
            if interaction := await self._interaction(body, context):
                user = interaction.person.id
                session = Session(interaction.workspace.id, CONTROLS, user)
                work = Operate(name, _worth_storing(body))
                await self.bot.inbox.submit(
                    Message(session, f"{CONTROLS}:{body['trigger_id']}", user, work, FromButton())
                )
            await ack()

        self.operation(name, operate)
        return listener

    async def _interaction(self, body: Json, context: AsyncBoltContext) -> Interaction | None:
        workspace = await self.bot.workspaces.serving(context.team_id or "", context.enterprise_id, body.get("message"))
        if workspace is None or not context.user_id:
            return None
        return Interaction(self, workspace, body, context.user_id)


async def _handle(interaction: Interaction, handle: Handler) -> None:
    try:
        await interaction.admit()
        await handle(interaction)
    except Exception as error:
        if isinstance(error, SlackFailure):
            log.warning("Slack failed a command", user=interaction.person.id, reason=str(error))
            words = f"Slack did not take my reply ({str(error) or 'no answer'}). Try again."
        else:
            words = faults.explain(error)
        try:
            await interaction.tell(words)
        except SlackFailure as failure:
            log.warning("a reply to a command was lost", user=interaction.person.id, reason=str(failure))


def _worth_storing(body: Json) -> Json:
    """Leaves out Slack's verification token, and the content of the message or view that was clicked."""
    kept = {name: value for name, value in body.items() if name not in ("token", "state")}
    for surface in kept.keys() & {"message", "view"}:
        kept[surface] = {name: value for name, value in kept[surface].items() if name in _SURFACE_FIELDS}
    return kept
