"""Stored tools: their list, source and history, and managing one by name. The registry checks the rights."""

import json
from collections.abc import Sequence

from tendril_bot.agent.changes import check_shared
from tendril_bot.domain import EVERYONE, PROVIDED, Caller, Json, Refusal, Tool
from tendril_bot.domain.text import clip, count, one_line
from tendril_bot.registry import Health, Registry
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.blocks import when
from tendril_bot.slack.views.cards import permissions
from tendril_bot.slack.views.markdown import escape

MESSAGE_CODE_BLOCKS = 2
MODAL_CODE_BLOCKS = 70

MAX_VERSIONS = 40
MAX_MATCHES = 60
# Leaves room in a view for the rest of the details.
CODE_BYTES = 180_000
EMPTY = (
    "*No tools yet.* Ask for something, and I will build the first one. Mention me in a channel, or send me a DM:\n"
    "• _What is on the front page of Hacker News?_\n• _Summarise this spreadsheet and chart it._\n"
    "• _Check our status page every hour and tell me when it changes._"
)
_STANDINGS = {
    "draft": "has not run successfully",
    "proposed": "waits for the owner",
    "declined": "declined",
    "released": "was current",
}


def register(on: Listeners) -> None:
    on.click("tool:(show|history)", _clicked)
    on.change("restore_tool", _clicked, "tool:restore")
    on.change("change_tool", _change, "change_tool:.*")


async def _change(click: Interaction) -> None:
    """A second click must not roll back twice, or reach another tool that the first one uncovered."""
    caller = await click.in_private()
    name, version_id = click.value.split(":")
    if (await click.services.registry.get(caller, name)).version_id != int(version_id):
        raise Refusal(f"{name} has just changed, so I did nothing more. This is how it stands now.")
    await manage(click, caller, click.action["action_id"].removeprefix("change_tool:"), name)


async def _clicked(click: Interaction) -> None:
    verb = click.action["action_id"].removeprefix("tool:")
    caller = await click.in_private()
    if verb == "show":
        await open_code(click, caller, await click.services.registry.get(caller, click.value))
    elif verb == "history":
        await click.open(blocks.modal("History", _history(await click.services.registry.history(caller, click.value))))
    else:
        await manage(click, caller, verb, click.value)


async def manage(interaction: Interaction, caller: Caller, verb: str, name: str) -> None:
    registry = interaction.services.registry
    match verb:
        case "show":
            tool = await registry.get(caller, name)
            body = await _details(registry, caller, tool, MESSAGE_CODE_BLOCKS)
            await interaction.show(
                tool.label, [*body, blocks.actions(blocks.button("View code", "tool:show", tool.name))]
            )
        case "history":
            await interaction.show(f"History of {name}", _history(await registry.history(caller, name)))
        case "remove":
            async with interaction.changing():
                tool = await registry.management.remove(caller, name)
            undo = blocks.actions(blocks.button("Undo", "tool:restore", tool.name))
            text = f"Removed {tool.name}. `/tendril restore {tool.name}` brings it back."
            if users := await registry.uses.users_of(caller, tool):
                text += f" These tools use it: {clip(', '.join(users), 1000)}."
            await interaction.tell(text, undo)
        case "restore":
            async with interaction.changing():
                tool = await registry.management.restore(caller, name)
            await interaction.tell(f"Restored {tool.label}.")
        case "rollback":
            async with interaction.changing():
                tool = await registry.management.rollback(caller, name)
            await interaction.tell(f"Rolled back to {tool.label}.")
        case "share":
            await share(interaction, caller, name)
        case "disable" | "enable":
            async with interaction.changing():
                tool = await registry.management.set_disabled(caller, name, verb == "disable")
            effect = "Nobody can run or change it until an admin enables it." if tool.disabled else "It can run again."
            await interaction.tell(f"{verb.title()}d {tool.name}. {effect}")


async def share(interaction: Interaction, caller: Caller, name: str) -> None:
    services = interaction.services
    bot = interaction.bot
    await services.sessions.touch(caller)
    tool = await services.registry.management.share(caller, name, will_check=True)
    tool, approval = await check_shared(services, caller, tool)
    if tool.status != "proposed":
        await interaction.tell(f"Shared {tool.name}. Everyone in the workspace can now use it and read its code.")
        return
    if approval:
        await bot.outbox.send(await bot.cards.deliveries(interaction.workspace, approval))
    if approval and tool.owner == caller.person.id:
        await interaction.show(tool.label, (await bot.cards.card(interaction.workspace, approval))["blocks"])
    else:
        await interaction.tell(
            f"The workspace already has a tool named {tool.name}, so I have asked its owner to accept yours."
        )


async def open_code(interaction: Interaction, caller: Caller, tool: Tool) -> None:
    body = await _details(interaction.services.registry, caller, tool, MODAL_CODE_BLOCKS)
    await interaction.open(blocks.modal(tool.name, body))


def _summary(tool: Tool, health: Health | None) -> str:
    heading = f"*{escape(tool.name)}* v{tool.version}"
    if tool.kind == "skill":
        heading += " · a skill"
    if tool.is_one_off:
        heading += " · a one-off"
    elif tool.audience not in (EVERYONE, PROVIDED):
        heading += " · private"
    facts = ["provided by Tendril" if tool.audience == PROVIDED else f"by {blocks.quiet_mention(tool.owner)}"]
    if tool.disabled:
        facts.append("*disabled*")
    if health and health.runs:
        facts += [count(health.runs, "run"), f"{health.share_ok:.0%} succeeded"]
        if health.last_used:
            facts.append(f"last used {when(health.last_used)}")
    elif not tool.is_one_off:
        facts.append("not run yet")
    if health and health.thumbs_down:
        facts.append(f"{health.thumbs_down:,} marked as not helpful")
    lines = [heading, escape(one_line(tool.definition.capability, 200)), " · ".join(facts)]
    if health and health.last_error:
        lines.append(f"Last error: {escape(one_line(health.last_error, 150))}")
    return "\n".join(lines)


async def tool_page(viewer: Viewer, window: Window) -> tuple[Sequence[Tool], Rows]:
    """Gives some of the tools, or of those that match the window's query, and a row for each."""
    registry = viewer.services.registry
    tools: Sequence[Tool]
    if window.query:
        matches = await registry.search(viewer.caller, window.query, MAX_MATCHES)
        tools, total = window.of(matches), len(matches)
    else:
        tools, total = await registry.page(viewer.caller, window.offset, window.limit)
    health = await registry.health(viewer.caller, tools)
    return tools, Rows([blocks.section(_summary(tool, health.get(tool.id))) for tool in tools], total)


async def _tools(viewer: Viewer, window: Window) -> Rows:
    _, rows = await tool_page(viewer, window)
    return rows


TOOLS = PagedList("tools", "Tools", _tools, empty=EMPTY)
MATCHES = PagedList("matches", "Matches", _tools, empty="No tool matches.")


async def _details(registry: Registry, caller: Caller, tool: Tool, code_blocks: int) -> list[Json]:
    health = (await registry.health(caller, [tool])).get(tool.id)
    source = await registry.source(tool)
    parameters = tool.definition.parameters
    schema = [blocks.context("Arguments"), *blocks.code(json.dumps(parameters, ensure_ascii=False), 1)]
    about_code = [blocks.context(permissions(tool.definition)), *(schema if parameters else []), blocks.context("Code")]
    while blocks.size(source[: code_blocks * blocks.TEXT_CHARS]) > CODE_BYTES:
        code_blocks -= 1
    return [
        blocks.section(_summary(tool, health)),
        *([blocks.context("Instructions")] if tool.kind == "skill" else about_code),
        *blocks.code(source, code_blocks),
    ]


def _history(versions: Sequence[Tool]) -> list[Json]:
    shown = [blocks.section(f"*{escape(versions[0].name)}*")]
    for version in versions[:MAX_VERSIONS]:
        standing = "current" if version.is_current else _STANDINGS[version.status]
        author = blocks.quiet_mention(version.author)
        shown.append(blocks.context(f"*v{version.version}* · {standing} · by {author} · {when(version.created_at)}"))
    if len(versions) > MAX_VERSIONS:
        shown.append(blocks.context(f"… and {len(versions) - MAX_VERSIONS} older."))
    return shown
