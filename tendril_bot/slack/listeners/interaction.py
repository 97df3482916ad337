"""One command, click or form, from a person who has been looked up and admitted."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog
from slack_bolt.async_app import AsyncAck, AsyncBoltContext

from tendril_bot.domain import CONTROLS, Caller, Json, Message, Operate, Person, Session, faults
from tendril_bot.domain.sources import FromButton
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.private_reply import private_messages, reply_privately
from tendril_bot.slack.home.tab import publish_home
from tendril_bot.slack.home.views import Place
from tendril_bot.slack.readers import channel_first, private_caller, thread_caller
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.forms import FieldError
from tendril_bot.slack.views.markdown import escape

log = structlog.get_logger()

_SURFACE_FIELDS = ("id", "type", "private_metadata", "ts", "thread_ts")


class Interaction:
    def __init__(self, bot: Bot, workspace: Workspace, body: Json, user: str, message: Message | None = None) -> None:
        self.bot = bot
        self.services = bot.services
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
    def place(self) -> Place:
        if self.view.get("type") == "home":
            return Place(**json.loads(self.view["private_metadata"]))
        return Place()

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
        assert self._message is not None, "A handler that changes something is registered with handled_from_inbox."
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
        client = self.workspace.client
        if url := self.body.get("response_url"):
            thread = self.body.get("container", {}).get("thread_ts")
            for message in private_messages(summary, body):
                await reply_privately(self.workspace, self.bot.outbox, self.person.id, url, message, thread)
        elif self.view.get("type") == "modal" and self.body["type"] == "block_actions":
            await client.call("views.update", view_id=self.view["id"], view=blocks.modal("Tendril", body))
        elif self._is_admitted:
            await self.refresh_home(self.place, body)
        else:
            await client.call("views.publish", user_id=self.person.id, view={"type": "home", "blocks": body})

    async def refresh_home(self, place: Place, notice: list[Json] | None = None) -> None:
        await publish_home(self.services, self.workspace, await self.in_private(), place, notice or [])

    async def open(self, view: Json) -> None:
        method = "views.push" if self.view.get("type") == "modal" else "views.open"
        await self.workspace.client.call(method, trigger_id=self.body["trigger_id"], view=view)


Handler = Callable[[Interaction], Awaitable[None]]
Listener = Callable[..., Awaitable[None]]


def handled_after_ack(bot: Bot, handle: Handler) -> Listener:
    """For what only shows something. If a crash loses it, the person simply asks again."""

    async def listener(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
        await ack()
        if interaction := await _interaction(bot, body, context):
            bot.after_ack(_handle(interaction, handle))

    return listener


def handled_from_inbox(bot: Bot, name: str, handle: Handler) -> Listener:
    """For what changes something: it is stored before it is acknowledged. `name` is stored too, so it is fixed.

    After a crash the handler runs again, unless it got through `Interaction.changing`.
    """

    async def operate(message: Message) -> None:
        assert isinstance(message.work, Operate)
        if workspace := await bot.workspaces.get(message.session.workspace):
            await _handle(Interaction(bot, workspace, message.work.body, message.user, message), handle)

    async def listener(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
        if interaction := await _interaction(bot, body, context):
            user = interaction.person.id
            session = Session(interaction.workspace.id, CONTROLS, user)
            work = Operate(name, _worth_storing(body))
            await bot.inbox.submit(Message(session, f"{CONTROLS}:{body['trigger_id']}", user, work, FromButton()))
        await ack()

    bot.operations[name] = operate
    return listener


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


def handled_as_form(bot: Bot, handle: Callable[[Interaction], Awaitable[Json | str | None]]) -> Listener:
    """The work comes first, since the acknowledgement carries a form's errors, its confirmation or the next view."""

    async def listener(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
        outcome = None
        try:
            if interaction := await _interaction(bot, body, context):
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

    return listener


async def _interaction(bot: Bot, body: Json, context: AsyncBoltContext) -> Interaction | None:
    workspace = await bot.workspaces.serving(context.team_id or "", context.enterprise_id, body.get("message"))
    if workspace is None or not context.user_id:
        return None
    return Interaction(bot, workspace, body, context.user_id)
