"""`/tendril mcp`, the forms that add a server and tick its reads, and the watch for changes."""

import asyncio
import json

import structlog
from slack_bolt.async_app import AsyncApp

from tendril_bot.domain import CONTROLS, EVERYONE, OPERATOR, Caller, Json, Refusal, Session, faults
from tendril_bot.domain.text import count
from tendril_bot.mcp.servers import UNFIT_KINDS, require_admin
from tendril_bot.secrets.errors import BadField, NotConnected
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.home.views import Place
from tendril_bot.slack.listeners.interaction import Interaction, handled_after_ack, handled_as_form, handled_from_inbox
from tendril_bot.slack.listeners.listings import show_listings
from tendril_bot.slack.mcp import views
from tendril_bot.slack.mcp.views import MCP_SERVERS, news
from tendril_bot.slack.readers import SlackLookup
from tendril_bot.slack.views import blocks, forms
from tendril_bot.store.mcp import Server
from tendril_bot.work.clock import Job

log = structlog.get_logger()

# A form's acknowledgement replaces its view, so it must reach Slack before the view that follows it.
ACK_FIRST_SECONDS = 1.5
PREFILLED_CHARS = 2000

TICK_SECONDS = 60


def register(app: AsyncApp, bot: Bot) -> None:
    app.action("add_mcp")(handled_after_ack(bot, _open_add_form))
    app.action("open_mcp")(handled_after_ack(bot, _open_tools))
    app.action("remove_mcp")(handled_from_inbox(bot, "remove_mcp", _remove))
    app.view("mcp_form")(handled_as_form(bot, _add))
    app.view("mcp_ticks")(handled_as_form(bot, _tick))


async def command(typed: Interaction, rest: str) -> None:
    """Only shows things. What changes a server is then a form or a button."""
    caller = await typed.in_private()
    require_admin(caller)
    verb, *words = rest.split() or ["list"]
    match verb.lower(), words:
        case "list", []:
            await show_listings(typed, MCP_SERVERS)
        case "list" | "tools", [name]:
            await _show_tools(typed, caller, name)
        case "remove", [name]:
            server = await typed.services.mcp.named(caller, name)
            await typed.tell(f"Remove {server.name} and its tools?", blocks.actions(views.remove_button(server)))
        case "add", _:
            await _open_add_form(typed, *words)
        case _:
            raise Refusal("Write `/tendril mcp`, and then nothing, `add NAME URL`, `list NAME` or `remove NAME`.")


async def _open_add_form(interaction: Interaction, name: str = "", url: str = "", *options: str) -> None:
    caller = await interaction.in_private()
    require_admin(caller)
    secrets = await interaction.services.vault.visible(caller)
    fitting = [secret.name for secret in secrets if secret.audience == EVERYONE and secret.kind not in UNFIT_KINDS]
    # As on the command line, a secret's name may follow `--secret`.
    chosen = next((option for option in options if option in fitting), "")
    await interaction.open(views.add_form(name[:PREFILLED_CHARS], url[:PREFILLED_CHARS], chosen, fitting))


async def _add(form: Interaction) -> Json:
    caller = await form.in_private()
    entered = forms.entered(form.view)
    try:
        server = await form.services.mcp.draft(caller, entered["name"], entered["url"], entered.get("secret") or "")
    except BadField as bad:
        raise forms.FieldError(bad.field, str(bad)) from None
    # A server may take longer than Slack waits for an acknowledgement.
    form.bot.after_ack(_list_into(form, caller, server, form.view["id"], pause=ACK_FIRST_SECONDS))
    return views.waiting(server.name)


async def _open_tools(click: Interaction) -> None:
    await _show_tools(click, await click.in_private(), click.value)


async def _show_tools(interaction: Interaction, caller: Caller, name: str) -> None:
    servers = interaction.services.mcp
    stored = await servers.named(caller, name)
    client = interaction.workspace.client
    view = views.waiting(stored.name)
    if interaction.view.get("type") == "modal":
        shown = await client.call("views.update", view_id=interaction.view["id"], view=view)
    else:
        shown = await client.call("views.open", trigger_id=interaction.body["trigger_id"], view=view)
    await _list_into(interaction, caller, stored, shown["view"]["id"])


async def _list_into(interaction: Interaction, caller: Caller, server: Server, view_id: str, pause: float = 0) -> None:
    """Lists a server's tools afresh, and shows what comes of it in the modal that says "Asking…"."""
    try:
        view, _ = await asyncio.gather(_listed(interaction, caller, server), asyncio.sleep(pause))
        await interaction.workspace.client.call("views.update", view_id=view_id, view=view)
        await _refresh_home(interaction)
    except SlackFailure as failure:
        log.warning("a server's tools could not be shown", server=server.name, reason=str(failure))


async def _listed(interaction: Interaction, caller: Caller, server: Server) -> Json:
    servers = interaction.services.mcp
    try:
        server = await servers.add(caller, server)
    except NotConnected:
        return views.sign_in_first(await servers.named(caller, server.name))
    except Exception as error:
        stored = await interaction.services.store.mcp.get(server.workspace, server.name)
        return views.failure(faults.explain(error), stored if stored and stored.url == server.url else None)
    form = views.tick_form(server, await servers.tools(server), page=0)
    assert form is not None
    return form


async def _tick(form: Interaction) -> Json | str:
    name, page = json.loads(form.view["private_metadata"])
    caller = await form.in_private()
    servers = form.services.mcp
    tools = await servers.tick(caller, name, views.ticks_in(form.view))
    server = await servers.named(caller, name)
    if following := views.tick_form(server, tools, page + 1):
        return following
    form.bot.after_ack(_refresh_home(form))
    tally = await servers.tally(server)
    saved = f"{name} has {count(tally.reads, 'read')} and {count(tally.writes, 'write')}."
    if tally.undecided:
        saved += f" It changed meanwhile, and has {count(tally.undecided, 'new or changed tool')}."
    return saved


async def _remove(click: Interaction) -> None:
    caller = await click.in_private()
    async with click.changing():
        server = await click.services.mcp.remove(caller, click.value)
    await click.tell(f"Removed {server.name} and its tools.")
    await _refresh_home(click)


async def _refresh_home(interaction: Interaction) -> None:
    # Home must not show the tools of the channel that a command came from.
    interaction.channel = None
    try:
        await interaction.refresh_home(Place())
    except SlackFailure as failure:
        log.warning("Home could not be refreshed", user=interaction.person.id, reason=str(failure))


class McpWatch:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._store = bot.services.store

    @property
    def job(self) -> Job:
        return Job(min(TICK_SECONDS, self._bot.services.settings.mcp_check_minutes * 60), self._check)

    async def _check(self) -> None:
        await self._bot.services.mcp.checks.refresh_due(self._place_of)
        for server in await self._store.mcp.with_news():
            await self._tell(server)

    async def _place_of(self, server: Server) -> Caller | None:
        """Gives None for the terminal's workspace, and for one that has removed the app."""
        workspace = await self._bot.workspaces.get(server.workspace)
        if workspace is None or workspace.id != server.workspace:
            return None
        return Caller(Session(workspace.id, "", ""), OPERATOR, lookup=SlackLookup(workspace))

    async def _tell(self, server: Server) -> None:
        place = await self._place_of(server)
        # For a server that the operator added, or whose admin has left, Home alone shows it.
        can_hear = place is not None and server.admin != OPERATOR.id and await place.is_active(server.admin)
        async with self._store.transaction(server.workspace):
            tally = await self._store.mcp.tally(server)
            if await self._store.mcp.set_news(server, False) and can_hear and tally.undecided:
                address = Address(Session(server.workspace, CONTROLS, server.admin), server.admin, server.admin)
                await self._bot.outbox.send([address.post(news(server, tally))])
