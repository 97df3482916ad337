"""MCP servers, for admins: `/tendril mcp`, the forms that add one and tick its reads, and the watch for changes."""

import asyncio
import json
from collections.abc import Sequence
from functools import partial

import structlog

from tendril_bot.domain import EVERYONE, OPERATOR, Caller, Json, Refusal, Session, faults
from tendril_bot.domain.text import clip, count, one_line
from tendril_bot.mcp.listing import host_of
from tendril_bot.mcp.servers import UNFIT_KINDS, require_admin
from tendril_bot.secrets.errors import BadField, NotConnected
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window, show_lists
from tendril_bot.slack.readers import SlackLookup
from tendril_bot.slack.reply.answer import connect_button
from tendril_bot.slack.views import blocks, forms
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.mcp import Server, ServerTool, Tally
from tendril_bot.work.clock import Job

log = structlog.get_logger()

# A form's acknowledgement replaces its view, so it must reach Slack before the view that follows it.
ACK_FIRST_SECONDS = 1.5
PREFILLED_CHARS = 2000

TICK_SECONDS = 60

# A ticked option is sent twice, and a view holds 250 kB.
TOOLS_PER_PAGE = 100
OPTIONS_PER_FIELD = 10
OPTION_CHARS = 75
TITLE = "MCP server"


def register(on: Listeners) -> None:
    on.click("add_mcp", _open_add_form)
    on.click("open_mcp", _open_tools)
    on.change("remove_mcp", _remove)
    on.form("mcp_form", _add)
    on.form("mcp_ticks", _tick)


async def command(typed: Interaction, rest: str) -> None:
    """Only shows things. What changes a server is then a form or a button."""
    caller = await typed.in_private()
    require_admin(caller)
    verb, *words = rest.split() or ["list"]
    match verb.lower(), words:
        case "list", []:
            await show_lists(typed, MCP_SERVERS)
        case "list" | "tools", [name]:
            await _show_tools(typed, caller, name)
        case "remove", [name]:
            server = await typed.services.mcp.named(caller, name)
            await typed.tell(f"Remove {server.name} and its tools?", blocks.actions(_remove_button(server)))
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
    await interaction.open(_add_form(name[:PREFILLED_CHARS], url[:PREFILLED_CHARS], chosen, fitting))


async def _add(form: Interaction) -> Json:
    caller = await form.in_private()
    entered = forms.entered(form.view)
    try:
        server = await form.services.mcp.draft(caller, entered["name"], entered["url"], entered.get("secret") or "")
    except BadField as bad:
        raise forms.FieldError(bad.field, str(bad)) from None
    # A server may take longer than Slack waits for an acknowledgement.
    form.bot.after_ack(_list_into(form, caller, server, form.view["id"], pause=ACK_FIRST_SECONDS))
    return _waiting(server.name)


async def _open_tools(click: Interaction) -> None:
    await _show_tools(click, await click.in_private(), click.value)


async def _show_tools(interaction: Interaction, caller: Caller, name: str) -> None:
    servers = interaction.services.mcp
    stored = await servers.named(caller, name)
    show = interaction.update if interaction.is_in_modal else interaction.open
    shown = await show(_waiting(stored.name))
    await _list_into(interaction, caller, stored, shown["view"]["id"])


async def _list_into(interaction: Interaction, caller: Caller, server: Server, view_id: str, pause: float = 0) -> None:
    """Lists a server's tools afresh, and shows what comes of it in the modal that says "Asking…"."""
    try:
        view, _ = await asyncio.gather(_listed(interaction, caller, server), asyncio.sleep(pause))
        await interaction.workspace.client.call("views.update", view_id=view_id, view=view)
        await interaction.refresh_home()
    except SlackFailure as failure:
        log.warning("a server's tools could not be shown", server=server.name, reason=str(failure))


async def _listed(interaction: Interaction, caller: Caller, server: Server) -> Json:
    servers = interaction.services.mcp
    try:
        server = await servers.add(caller, server)
    except NotConnected:
        return _sign_in_first(await servers.named(caller, server.name))
    except Exception as error:
        stored = await interaction.services.store.mcp.get(server.workspace, server.name)
        return _failure(faults.explain(error), stored if stored and stored.url == server.url else None)
    form = _tick_form(server, await servers.tools(server), page=0)
    assert form is not None
    return form


async def _tick(form: Interaction) -> Json | str:
    name, page = json.loads(form.view["private_metadata"])
    caller = await form.in_private()
    servers = form.services.mcp
    tools = await servers.tick(caller, name, _ticks_in(form.view))
    server = await servers.named(caller, name)
    if following := _tick_form(server, tools, page + 1):
        return following
    form.bot.after_ack(form.refresh_home())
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
    await click.refresh_home()


def watch_job(bot: Bot) -> Job:
    """Lists each server's tools again when that is due, and tells its admin of a change."""

    async def check() -> None:
        await bot.services.mcp.checks.refresh_due(partial(_place_of, bot))
        for server in await bot.services.store.mcp.with_news():
            await _tell_admin(bot, server)

    return Job(min(TICK_SECONDS, bot.services.settings.mcp_check_minutes * 60), check)


async def _place_of(bot: Bot, server: Server) -> Caller | None:
    """Gives None for the terminal's workspace, and for one that has removed the app."""
    workspace = await bot.workspaces.get(server.workspace)
    if workspace is None or workspace.id != server.workspace:
        return None
    return Caller(Session(workspace.id, "", ""), OPERATOR, lookup=SlackLookup(workspace))


async def _tell_admin(bot: Bot, server: Server) -> None:
    store = bot.services.store
    place = await _place_of(bot, server)
    # For a server that the operator added, or whose admin has left, Home alone shows it.
    can_hear = place is not None and server.admin != OPERATOR.id and await place.is_active(server.admin)
    async with store.transaction(server.workspace):
        tally = await store.mcp.tally(server)
        if await store.mcp.set_news(server, False) and can_hear and tally.undecided:
            await bot.outbox.send([Address.dm(server.workspace, server.admin).post(_news(server, tally))])


def _server_row(server: Server, tally: Tally) -> Json:
    text = f"*{server.name}* at {escape(host_of(server.url))}"
    if server.secret:
        text += f", with {server.secret}"
    text += f": {count(tally.tools, 'tool')}, {tally.reads:,} ticked as reads."
    if tally.undecided:
        text += f" *{tally.undecided:,} new or changed.*"
    if server.error:
        text += f"\nThe last check failed: {escape(server.error)}"
    return blocks.section(text, _tools_button(server, "Tools"))


def _add_form(name: str, url: str, secret: str, secrets: Sequence[str]) -> Json:
    body = [
        blocks.field("name", "Name", blocks.text_input(name), "Its tools are then called NAME.TOOL."),
        blocks.field("url", "Address", blocks.text_input(url), "Its Streamable HTTP endpoint. Put no key in it."),
    ]
    if secrets:
        chosen_first = sorted(secrets, key=lambda other: other != secret)
        options = [blocks.option(other, other) for other in chosen_first[: blocks.MAX_OPTIONS]]
        menu = blocks.choice(options, options[0] if secret in secrets else None)
        body.append(blocks.field("secret", "Secret", menu, optional=True))
    body.append(
        blocks.context(
            "Everyone in the workspace can use its tools, within the policy of its secret. It needs no secret if it is"
            " open, or has its own sign-in. Add a secret with `/tendril secrets`."
        )
    )
    return blocks.modal("Add an MCP server", body, "mcp_form", "Add")


def _waiting(name: str) -> Json:
    return blocks.modal(TITLE, [blocks.section(f"Asking *{escape(clip(name))}* for its tools…")])


def _failure(words: str, server: Server | None) -> Json:
    """`server` is given if it is stored, so that one which no longer answers can be removed."""
    body = [blocks.section(escape(words))]
    if server is not None:
        body.append(blocks.actions(_tools_button(server, "Try again"), _remove_button(server)))
    return blocks.modal(TITLE, body)


def _sign_in_first(server: Server) -> Json:
    text = (
        f"*{server.name}* works with each person's own account. Connect yours, and then list its tools."
        " Your account is also used to look at that list for changes, and for nothing else unless you ask."
    )
    controls = [connect_button(server.secret), _tools_button(server, "List its tools"), _remove_button(server)]
    return blocks.modal(TITLE, [blocks.section(text), blocks.actions(*controls)])


def _tick_form(server: Server, tools: Sequence[ServerTool], page: int) -> Json | None:
    """Gives None past the last page."""
    usable = [tool for tool in tools if not tool.listed.problem]
    start = page * TOOLS_PER_PAGE
    shown = usable[start : start + TOOLS_PER_PAGE]
    if page and not shown:
        return None
    body = [blocks.section(_introduction(server, usable), _remove_button(server))]
    for offset in range(0, len(shown), OPTIONS_PER_FIELD):
        body.append(_tick_field(shown[offset : offset + OPTIONS_PER_FIELD], start + offset))
    if left_out := [f"{tool.name} ({tool.listed.problem})" for tool in tools if tool.listed.problem]:
        body.append(blocks.context(escape(clip(f"Left out: {', '.join(left_out)}", 1000))))
    if not shown:
        return blocks.modal(TITLE, body)
    submit = "Save and next" if start + len(shown) < len(usable) else "Save"
    return blocks.modal("Tick the reads", body, "mcp_ticks", submit, json.dumps([server.name, page]))


def _ticks_in(view: Json) -> dict[str, bool]:
    """Gives each tool that a submitted form showed, by its fingerprint, with whether it is ticked."""
    ticked = {value for values in forms.entered(view).values() for value in values}
    fields = [block["element"] for block in view["blocks"] if block["type"] == "input"]
    return {option["value"]: option["value"] in ticked for field in fields for option in field["options"]}


def _news(server: Server, tally: Tally) -> Json:
    """Tells a server's admin that it has changed."""
    text = (
        f"The MCP server {server.name} has {count(tally.undecided, 'new or changed tool')}."
        " Until you tick one as a read, each run of it needs an approval."
    )
    return blocks.message(text, blocks.section(escape(text), _tools_button(server, "Tick the reads")))


def _remove_button(server: Server) -> Json:
    question = f"The tools of {server.name} go, and the schedules and tools that use them stop working."
    return blocks.confirmed(blocks.button("Remove", "remove_mcp", server.name, "danger"), question)


def _tools_button(server: Server, label: str) -> Json:
    return blocks.button(label, "open_mcp", server.name)


def _introduction(server: Server, tools: Sequence[ServerTool]) -> str:
    text = f"*{server.name}* has {count(len(tools), 'tool')}."
    if tools:
        text += (
            " Tick those that only read: they run with no question. Every other one needs an approval."
            f" `/tendril show {server.name}.TOOL` has a tool's whole description."
        )
    if any(tool.is_undecided for tool in tools):
        text += "\nThe ticks on new and changed tools are only the server's own claim, and count once you save."
    return text


def _tick_field(tools: Sequence[ServerTool], start: int) -> Json:
    element = blocks.checkboxes(list(map(_option, tools)), [_option(tool) for tool in tools if _starts_ticked(tool)])
    # Slack keeps what was ticked for as long as a block's id stays the same.
    block_id = f"reads:{start}"
    return blocks.field(block_id, f"Tools {start + 1} to {start + len(tools)}", element, optional=True)


def _starts_ticked(tool: ServerTool) -> bool:
    if tool.is_undecided:
        return tool.listed.seems_read
    return tool.standing == "read"


def _option(tool: ServerTool) -> Json:
    label = tool.name
    if tool.is_undecided:
        label = f"{clip(tool.name, OPTION_CHARS - 10)} ({tool.standing})"
    description = blocks.plain(one_line(tool.listed.description, OPTION_CHARS), OPTION_CHARS)
    return blocks.option(label, tool.listed.fingerprint) | {"description": description}


async def _servers(viewer: Viewer, window: Window) -> Rows:
    mcp = viewer.services.mcp
    servers = await mcp.all(viewer.caller)
    rows = [_server_row(server, await mcp.tally(server)) for server in window.of(servers)]
    return Rows(rows, len(servers), below=[blocks.actions(blocks.button("Add an MCP server", "add_mcp", "new"))])


MCP_SERVERS = PagedList("mcp_servers", "MCP servers", _servers, empty="No MCP servers.", for_admins=True)
