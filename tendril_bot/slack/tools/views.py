"""Tools as people read about them: a line in a list, the source, the history."""

import json
from collections.abc import Sequence

from tendril_bot.domain import EVERYONE, PROVIDED, Definition, Json, Tool
from tendril_bot.domain.text import clip, count, one_line
from tendril_bot.registry import Health
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.blocks import when
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape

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


def permissions(definition: Definition) -> str:
    hosts = "any public host"
    if definition.hosts is not None:
        hosts = ", ".join(definition.hosts) or "no network"
    facts = [f"Hosts: {clip(hosts, 1200)}"]
    if definition.secrets:
        facts.append(f"Secrets: {clip(', '.join(definition.secrets), 800)}")
    else:
        facts.append("No secrets")
    if definition.writes:
        facts.append("Can change things")
    elif definition.secrets:
        facts.append("Sends them on GET and HEAD only, and on other reads that a secret allows")
    if definition.uses:
        facts.append(f"Calls: {clip(', '.join(definition.uses), 500)}")
    return escape(" · ".join(facts))


def share_button(action: str, value: object, tool: Tool) -> Json:
    question = f"Everyone in the workspace will be able to run {tool.name} and read its code."
    return blocks.confirmed(blocks.button("Share", action, value), question)


def summary(tool: Tool, health: Health | None) -> str:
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
    return tools, Rows([blocks.section(summary(tool, health.get(tool.id))) for tool in tools], total)


async def _tools(viewer: Viewer, window: Window) -> Rows:
    _, rows = await tool_page(viewer, window)
    return rows


TOOLS = PagedList("tools", "Tools", _tools, empty=EMPTY)
MATCHES = PagedList("matches", "Matches", _tools, empty="No tool matches.")


def details(tool: Tool, health: Health | None, source: str, code_blocks: int) -> list[Json]:
    parameters = tool.definition.parameters
    schema = [blocks.context("Arguments"), *blocks.code(json.dumps(parameters, ensure_ascii=False), 1)]
    about_code = [blocks.context(permissions(tool.definition)), *(schema if parameters else []), blocks.context("Code")]
    while blocks.size(source[: code_blocks * blocks.TEXT_CHARS]) > CODE_BYTES:
        code_blocks -= 1
    return [
        blocks.section(summary(tool, health)),
        *([blocks.context("Instructions")] if tool.kind == "skill" else about_code),
        *blocks.code(source, code_blocks),
    ]


def history(versions: Sequence[Tool]) -> list[Json]:
    shown = [blocks.section(f"*{escape(versions[0].name)}*")]
    for version in versions[:MAX_VERSIONS]:
        standing = "current" if version.is_current else _STANDINGS[version.status]
        author = blocks.quiet_mention(version.author)
        shown.append(blocks.context(f"*v{version.version}* · {standing} · by {author} · {when(version.created_at)}"))
    if len(versions) > MAX_VERSIONS:
        shown.append(blocks.context(f"… and {len(versions) - MAX_VERSIONS} older."))
    return shown
