"""`tendril mcp`: remote MCP servers, and Tendril's own."""

import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from tendril_bot.cli.context import AsJson, Name, Workspace, operate, start
from tendril_bot.domain import LOCAL_WORKSPACE, Caller, Json, Refusal
from tendril_bot.domain.text import clip, count, one_line
from tendril_bot.local.screen import remark, say, say_json, say_table

if TYPE_CHECKING:
    from tendril_bot.services import Services
    from tendril_bot.store.mcp import Server, ServerTool, Tally

app = typer.Typer(help="Add, list and remove remote MCP servers, or be one.")


@app.command()
def add(
    name: Name,
    url: Annotated[str, typer.Argument(metavar="URL")],
    secret: Annotated[str, typer.Option("--secret", metavar="NAME", help="A workspace secret to send it.")] = "",
    reads: Annotated[
        list[str] | None,
        typer.Option("--read", metavar="TOOL", help="This tool only reads. Repeatable, and * matches any text."),
    ] = None,
    workspace: Workspace = LOCAL_WORKSPACE,
) -> None:
    """Add a remote server, or list its tools again. Every tool that no --read names is a write."""

    async def work(services: "Services", caller: Caller) -> None:
        server = await services.mcp.draft(caller, name, url, secret)
        before = await services.mcp.tools(server)
        server = await _add_connected(services, caller, server, reads or [])
        tally = await services.mcp.tally(server)
        say(
            f"{server.name} has {count(tally.tools, 'tool')} in the workspace {workspace}:"
            f" {count(tally.reads, 'read')} and {count(tally.writes, 'write')}."
        )
        _advise(before, await services.mcp.tools(server))

    operate(workspace, work)


@app.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="List this server's tools.")] = None,
    as_json: AsJson = False,
    workspace: Workspace = LOCAL_WORKSPACE,
) -> None:
    """List the servers, or one server's tools."""

    async def work(services: "Services", caller: Caller) -> list[Json]:
        if name is not None:
            server = await services.mcp.named(caller, name)
            return [_tool_entry(server, tool) for tool in await services.mcp.tools(server)]
        return [_server_entry(server, await services.mcp.tally(server)) for server in await services.mcp.all(caller)]

    entries = operate(workspace, work)
    if as_json:
        say_json(entries)
    elif entries:
        headings = [field.replace("_", " ").capitalize() for field in entries[0]]
        say_table(headings, ([one_line(str(value), 200) for value in entry.values()] for entry in entries))
    elif name is None:
        remark(f"There are no MCP servers in the workspace {workspace}.")
    else:
        remark(f"{name} has no tools.")


@app.command()
def remove(name: Name, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Remove a server and its tools."""
    server = operate(workspace, lambda services, caller: services.mcp.remove(caller, name))
    say(f"Removed {server.name} and its tools.")


@app.command()
def serve(workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Give the three tools to an MCP client on stdio. It needs no Slack and no model."""
    import asyncio

    if sys.stdin.isatty():
        raise Refusal("`tendril mcp serve` is for an MCP client to start. Try `tendril chat`.")
    settings = start()
    settings.workspace_dir(workspace)  # Refuses a malformed id now, and not at the first call.

    from tendril_bot.local import mcp_server

    asyncio.run(mcp_server.serve(settings, workspace))


async def _add_connected(services: "Services", caller: Caller, server: "Server", reads: Sequence[str]) -> "Server":
    """Adds a server, after the operator has signed in if it asks for that."""
    from tendril_bot.local.connecting import browser_url, connect_in_terminal
    from tendril_bot.secrets.errors import NotConnected

    try:
        return await services.mcp.add(caller, server, reads, browser_url(services.settings))
    except NotConnected as waiting:
        if not sys.stdin.isatty():
            raise Refusal(
                f"{server.name} is stored, but lists its tools only after a sign-in. Run this again in a terminal,"
                " or have an admin press Tools beside it in `/tendril mcp`."
            ) from None
        await connect_in_terminal(services.vault, caller, waiting.secret, say)
    return await services.mcp.add(caller, await services.mcp.named(caller, server.name), reads)


def _advise(before: Sequence["ServerTool"], tools: Sequence["ServerTool"]) -> None:
    for tool in tools:
        if tool.listed.problem:
            remark(f"{tool.name} is left out, because {tool.listed.problem}.")
    writes = [tool for tool in tools if tool.standing != "read" and not tool.listed.problem]
    were_reads = {tool.name for tool in before if tool.standing == "read"}
    if unticked := [tool.name for tool in writes if tool.name in were_reads]:
        remark(f"These were reads, and are writes now: {clip(', '.join(unticked), 2000)}")
    if claimed := [word for tool in writes if tool.listed.seems_read for word in ("--read", tool.name)]:
        remark(f"The server says that these only read. Add those that you believe: {clip(shlex.join(claimed), 2000)}")


def _server_entry(server: "Server", tally: "Tally") -> Json:
    about = {"name": server.name, "url": server.url, "secret": server.secret}
    return about | vars(tally) | {"error": server.error}


def _tool_entry(server: "Server", tool: "ServerTool") -> Json:
    return {
        "name": f"{server.name}.{tool.name}",
        "standing": f"left out: {tool.listed.problem}" if tool.listed.problem else tool.standing,
        "hint": "read" if tool.listed.seems_read else "write",
        "description": tool.listed.description,
    }
