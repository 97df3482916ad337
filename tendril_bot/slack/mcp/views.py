"""MCP servers as admins see them: their rows, the form that adds one, and the form that ticks its reads."""

import json
from collections.abc import Sequence

from tendril_bot.domain import Json
from tendril_bot.domain.text import clip, count, one_line
from tendril_bot.mcp.listing import host_of
from tendril_bot.slack.secrets.views import MAX_OPTIONS, connect_button
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.mcp import Server, ServerTool, Tally

# A ticked option is sent twice, and a view holds 250 kB.
TOOLS_PER_PAGE = 100
OPTIONS_PER_FIELD = 10
OPTION_CHARS = 75
TITLE = "MCP server"


def server_row(server: Server, tally: Tally) -> Json:
    text = f"*{server.name}* at {escape(host_of(server.url))}"
    if server.secret:
        text += f", with {server.secret}"
    text += f": {count(tally.tools, 'tool')}, {tally.reads:,} ticked as reads."
    if tally.undecided:
        text += f" *{tally.undecided:,} new or changed.*"
    if server.error:
        text += f"\nThe last check failed: {escape(server.error)}"
    return blocks.section(text, _tools_button(server, "Tools"))


def add_button() -> Json:
    return blocks.button("Add an MCP server", "add_mcp", "new")


def add_form(name: str, url: str, secret: str, secrets: Sequence[str]) -> Json:
    body = [
        blocks.field("name", "Name", blocks.text_input(name), "Its tools are then called NAME.TOOL."),
        blocks.field("url", "Address", blocks.text_input(url), "Its Streamable HTTP endpoint. Put no key in it."),
    ]
    if secrets:
        chosen_first = sorted(secrets, key=lambda other: other != secret)
        options = [blocks.option(other, other) for other in chosen_first[:MAX_OPTIONS]]
        menu = blocks.choice(options, options[0] if secret in secrets else None)
        body.append(blocks.field("secret", "Secret", menu, optional=True))
    body.append(
        blocks.context(
            "Everyone in the workspace can use its tools, within the policy of its secret. It needs no secret if it is"
            " open, or has its own sign-in. Add a secret with `/tendril secrets`."
        )
    )
    return blocks.modal("Add an MCP server", body, "mcp_form", "Add")


def waiting(name: str) -> Json:
    return blocks.modal(TITLE, [blocks.section(f"Asking *{escape(clip(name))}* for its tools…")])


def failure(words: str, server: Server | None) -> Json:
    """`server` is given if it is stored, so that one which no longer answers can be removed."""
    body = [blocks.section(escape(words))]
    if server is not None:
        body.append(blocks.actions(_tools_button(server, "Try again"), remove_button(server)))
    return blocks.modal(TITLE, body)


def sign_in_first(server: Server) -> Json:
    text = (
        f"*{server.name}* works with each person's own account. Connect yours, and then list its tools."
        " Your account is also used to look at that list for changes, and for nothing else unless you ask."
    )
    controls = [connect_button(server.secret), _tools_button(server, "List its tools"), remove_button(server)]
    return blocks.modal(TITLE, [blocks.section(text), blocks.actions(*controls)])


def tick_form(server: Server, tools: Sequence[ServerTool], page: int) -> Json | None:
    """Gives None past the last page."""
    usable = [tool for tool in tools if not tool.listed.problem]
    start = page * TOOLS_PER_PAGE
    shown = usable[start : start + TOOLS_PER_PAGE]
    if page and not shown:
        return None
    body = [blocks.section(_introduction(server, usable), remove_button(server))]
    for offset in range(0, len(shown), OPTIONS_PER_FIELD):
        body.append(_tick_field(shown[offset : offset + OPTIONS_PER_FIELD], start + offset))
    if left_out := [f"{tool.name} ({tool.listed.problem})" for tool in tools if tool.listed.problem]:
        body.append(blocks.context(escape(clip(f"Left out: {', '.join(left_out)}", 1000))))
    if not shown:
        return blocks.modal(TITLE, body)
    submit = "Save and next" if start + len(shown) < len(usable) else "Save"
    return blocks.modal("Tick the reads", body, "mcp_ticks", submit, json.dumps([server.name, page]))


def ticks_in(view: Json) -> dict[str, bool]:
    """Gives each tool that a submitted form showed, by its fingerprint, with whether it is ticked."""
    ticks: dict[str, bool] = {}
    for block in view["blocks"]:
        if block["type"] == "input":
            [state] = view["state"]["values"][block["block_id"]].values()
            ticked = {option["value"] for option in state["selected_options"]}
            ticks |= {option["value"]: option["value"] in ticked for option in block["element"]["options"]}
    return ticks


def news(server: Server, tally: Tally) -> Json:
    """Tells a server's admin that it has changed."""
    text = (
        f"The MCP server {server.name} has {count(tally.undecided, 'new or changed tool')}."
        " Until you tick one as a read, each run of it needs an approval."
    )
    row = blocks.section(escape(text), _tools_button(server, "Tick the reads"))
    return {"text": blocks.fallback(text), "blocks": [blocks.marked(row)]}


def remove_button(server: Server) -> Json:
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
    element = blocks.choice([_option(tool) for tool in tools], kind="checkboxes")
    if ticked := [_option(tool) for tool in tools if _starts_ticked(tool)]:
        element["initial_options"] = ticked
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
    rows = [server_row(server, await mcp.tally(server)) for server in window.of(servers)]
    return Rows(rows, len(servers), below=[blocks.actions(add_button())])


MCP_SERVERS = PagedList("mcp_servers", "MCP servers", _servers, empty="No MCP servers.", for_admins=True)
