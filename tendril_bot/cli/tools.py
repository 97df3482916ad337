"""`tendril tools`: the operator's commands on the registry."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tendril_bot.cli.context import AsJson, Audience, Name, Workspace, operate
from tendril_bot.domain import EVERYONE, LOCAL_WORKSPACE, Caller, Json, Refusal, Tool
from tendril_bot.domain.text import clip, count, one_line
from tendril_bot.local.screen import how_to_set, remark, say, say_json, say_table, say_verbatim

if TYPE_CHECKING:
    from tendril_bot.registry import ExportReport, Health
    from tendril_bot.services import Services


CAPABILITY_CHARS = 120

app = typer.Typer(help="List, run and manage stored tools.")

Directory = Annotated[Path, typer.Argument(metavar="DIR")]
All = Annotated[bool, typer.Option("--all", help="Include built-ins, standard tools and MCP tools.")]


def _summary(tool: Tool) -> Json:
    capability = tool.definition.capability
    return {"name": tool.name, "capability": capability, "version": tool.version, "audience": tool.audience}


def _fields(tool: Tool) -> Json:
    standing = {"kind": tool.kind, "status": tool.status, "current": tool.is_current, "disabled": tool.disabled}
    origin = {"owner": tool.owner, "author": tool.author, "created": _iso(tool.created_at), "sha256": tool.sha256}
    return _summary(tool) | tool.definition.as_json() | standing | origin


def _health_fields(health: "Health") -> Json:
    last_used = health.last_used and _iso(health.last_used)
    return vars(health) | {"last_used": last_used}


def _marked(tool: Tool) -> str:
    return f"{tool.label} (disabled)" if tool.disabled else tool.label


def _use(health: "Health") -> str:
    return f"{count(health.runs, 'run')}, {health.share_ok:.0%} ok" if health.runs else "never run"


def _does(tool: Tool) -> str:
    return one_line(tool.definition.capability, CAPABILITY_CHARS)


def _iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


@app.command("list")
def list_(as_json: AsJson = False, workspace: Workspace = LOCAL_WORKSPACE, with_provided: All = False) -> None:
    """List every tool, with its use and health."""

    async def work(services: "Services", caller: Caller) -> None:
        tools, _ = await services.registry.page(caller, 0, sys.maxsize, with_provided=with_provided)
        health = await services.registry.health(caller, tools)
        if as_json:
            say_json([_fields(tool) | _health_fields(health[tool.id]) for tool in tools])
        elif tools:
            rows = ((_marked(tool), tool.audience, tool.owner, _use(health[tool.id]), _does(tool)) for tool in tools)
            say_table(("Tool", "Audience", "Owner", "Use", "Does"), rows)
        else:
            others = ", ".join(other for other in await services.store.tools.workspaces() if other != workspace)
            advice = f" Try --workspace with: {others}." if others else ""
            remark(f"There are no tools in the workspace {workspace}.{advice}")

    operate(workspace, work)


@app.command()
def show(
    name: Name, as_json: AsJson = False, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE
) -> None:
    """Show a tool's definition, health and source."""

    async def work(services: "Services", caller: Caller) -> None:
        tool = await services.registry.get(caller, name)
        health = (await services.registry.health(caller, [tool]))[tool.id]
        source = await services.registry.source(tool)
        if as_json:
            say_json(_fields(tool) | _health_fields(health) | {"code": source})
            return
        say(f"{_marked(tool)} · {tool.audience} · owned by {tool.owner} · {_use(health)}")
        if health.last_error:
            say(f"Last error: {one_line(health.last_error, 300)}")
        say(f"\n{json.dumps(tool.definition.as_json(), indent=2, ensure_ascii=False)}\n\n{source.rstrip()}")

    operate(workspace, work, audience)


@app.command()
def history(
    name: Name, as_json: AsJson = False, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE
) -> None:
    """List a tool's versions, newest first."""
    versions = operate(workspace, lambda services, caller: services.registry.history(caller, name), audience)
    if as_json:
        say_json([_fields(tool) for tool in versions])
        return
    rows = (
        (tool.label, "current" if tool.is_current else tool.status, tool.author, _iso(tool.created_at), _does(tool))
        for tool in versions
    )
    say_table(("Version", "Status", "Author", "Created", "Does"), rows)


@app.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="`-` reads one query a line from stdin.")],
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many matches at most.")] = None,
    as_json: AsJson = False,
    workspace: Workspace = LOCAL_WORKSPACE,
    with_provided: All = False,
) -> None:
    """Find the tools that best fit a request."""
    is_batch = query == "-"

    async def work(services: "Services", caller: Caller) -> None:
        await services.registry.search_ready()
        lines = (line.decode(errors="replace") for line in sys.stdin.buffer) if is_batch else [query]
        for line in lines:
            tools = await services.registry.search(caller, line.strip(), limit, with_provided=with_provided)
            if as_json:
                say_json([_summary(tool) for tool in tools])
            elif is_batch:
                say(" ".join(tool.name for tool in tools))
            elif tools:
                rows = ((_marked(tool), tool.audience, _does(tool)) for tool in tools)
                say_table(("Tool", "Audience", "Does"), rows)
            else:
                remark("No tool matches.")

    operate(workspace, work)


@app.command()
def run(
    name: Name,
    args: Annotated[str, typer.Argument(metavar="[JSON]", help="The arguments, as an object.")] = "{}",
    audience: Audience = EVERYONE,
    workspace: Workspace = LOCAL_WORKSPACE,
) -> None:
    """Run a tool, with no model and no approval, and print its output."""
    from tendril_bot.registry import parse_args
    from tendril_bot.running.context import OperatorConsents, RunContext
    from tendril_bot.secrets.errors import MissingSecrets, NotConnected

    given = parse_args(args)

    async def work(services: "Services", caller: Caller) -> None:
        tool = await services.registry.get(caller, name)
        await services.sessions.touch(caller)
        result = await services.runner.execute(tool, given, RunContext(caller, OperatorConsents()))
        say_verbatim(result.output)
        if not result.ok:
            raise Refusal(f"{tool.label} failed: {result.error}")
        if sys.stderr.isatty():
            for path in result.files:
                remark(f"File: {services.settings.session_dir(caller.session) / path}")

    try:
        operate(workspace, work, audience)
    except MissingSecrets as missing:
        to_connect = [missing.secret.name] if isinstance(missing, NotConnected) else []
        raise Refusal(" ".join([str(missing), *how_to_set(missing.wanted, workspace, to_connect)])) from None


@app.command()
def remove(name: Name, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Remove a tool. Its versions are kept."""

    async def work(services: "Services", caller: Caller) -> None:
        tool = await services.registry.management.remove(caller, name)
        say(f"Removed {tool.name}. `tendril tools restore` brings it back.")
        if users := await services.registry.uses.users_of(caller, tool):
            say(f"These tools use it: {', '.join(users)}.")

    operate(workspace, work, audience)


@app.command()
def restore(
    name: Name,
    audience: Audience = EVERYONE,
    workspace: Workspace = LOCAL_WORKSPACE,
    as_next_version: Annotated[
        bool, typer.Option("--as-next-version", help="Make it the next version of the tool that took its name.")
    ] = False,
) -> None:
    """Bring back a removed tool."""

    async def work(services: "Services", caller: Caller) -> Tool:
        if as_next_version:
            return await services.registry.management.restore_as_next_version(caller, name)
        return await services.registry.management.restore(caller, name)

    tool = operate(workspace, work, audience)
    say(f"Restored {tool.label}.")


@app.command()
def rollback(name: Name, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Go back to the version that the current one replaced."""
    tool = operate(workspace, lambda services, caller: services.registry.management.rollback(caller, name), audience)
    say(f"{tool.label} is current again.")


@app.command()
def share(name: Name, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Publish a private tool to its workspace."""
    tool = operate(workspace, lambda services, caller: services.registry.management.share(caller, name), audience)
    say(f"Shared {tool.label} with the workspace.")


@app.command()
def disable(name: Name, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Stop a tool from running, at once."""
    tool = operate(
        workspace, lambda services, caller: services.registry.management.set_disabled(caller, name, True), audience
    )
    say(f"Disabled {tool.name}.")


@app.command()
def enable(name: Name, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Let a disabled tool run again."""
    tool = operate(
        workspace, lambda services, caller: services.registry.management.set_disabled(caller, name, False), audience
    )
    say(f"Enabled {tool.name}.")


@app.command("import")
def import_(folder: Directory, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Take in a folder in the exchange format, or Agent Skills. No tool is run."""
    report = operate(workspace, lambda services, caller: services.registry.exchange.import_folder(caller, folder))
    say(f"Imported {count(report.added, 'tool')}; {report.unchanged:,} unchanged, {len(report.problems):,} skipped.")
    if report.replaced:
        say(
            f"These have a new version, which `tendril tools rollback` undoes: {clip(', '.join(report.replaced), 2000)}"
        )
    if report.left_out:
        say(f"A skill holds only text, so these files are left out: {clip(', '.join(report.left_out), 2000)}")
    if report.problems:
        raise Refusal("\n".join(report.problems))


@app.command()
def export(
    folder: Directory,
    workspace: Workspace = LOCAL_WORKSPACE,
    with_provided: All = False,
    with_private: Annotated[
        bool, typer.Option("--with-private", help="Include the tools of people's DMs and of private channels.")
    ] = False,
) -> None:
    """Write the current version of each tool and skill to a folder."""

    async def work(services: "Services", caller: Caller) -> "ExportReport":
        registry = services.registry
        return await registry.exchange.export_folder(
            caller, folder, with_provided=with_provided, with_private=with_private
        )

    report = operate(workspace, work)
    private = f", {report.private:,} of them private," if report.private else ""
    say(f"Exported {count(report.exported, 'tool')}{private} to {folder}.")
    if report.private_left_out:
        say(f"Left out {count(report.private_left_out, 'private tool')}. To export those too, pass --with-private.")
    if report.problems:
        raise Refusal("\n".join(report.problems))
