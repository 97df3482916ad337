"""App Home: its frame, the list of tools, and a person's own usage."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tendril_bot.domain import EVERYONE, Json, Person, Tool, Usage
from tendril_bot.domain.text import clip, count
from tendril_bot.slack.tools import views as tool_views
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import Viewer, Window

PAGE_SIZE = 15

GREETING = "Welcome. I am Tendril: I get things done by writing small tools, which your team then keeps."
EXAMPLES = (
    "Send me a DM, or mention me in a channel. For example:\n"
    "• _Summarise this channel since Monday._\n"
    "• _Chart this spreadsheet by month._\n"
    "• _Remember that we deploy on Tuesdays._\n"
    "• _Every weekday at 9, tell me what is new on our status page._\n"
    "`/tendril help` lists my commands."
)
# The agent view's buttons, by title. A click sends one as it is, so none changes anything.
PROMPTS = {
    "Catch me up": "Summarise the channel that I am looking at, since yesterday.",
    "What is still open?": "Which questions in the channel that I am looking at have no answer yet?",
    "What can you do?": "What can you do for me, and which tools does my team have?",
}


@dataclass(frozen=True)
class Place:
    """Where in the list of tools a person is. It rides in the view, so the server keeps nothing."""

    query: str = ""
    page: int = 0

    def dump(self) -> str:
        return json.dumps(vars(self), ensure_ascii=False)


def allowances(names: Sequence[str]) -> list[Json]:
    if not names:
        return []
    text = f"You chose Always allow for {clip(', '.join(names), 1000)}."
    return [blocks.section(text, blocks.button("Ask me again", "ask_again", "all"))]


async def tool_list(viewer: Viewer, place: Place) -> tuple[Place, list[Json]]:
    """Gives a page of tools with their buttons, and its place, which is the last page if the one asked for is gone."""
    tools, rows = await tool_views.tool_page(viewer, Window(place.page * PAGE_SIZE, PAGE_SIZE, place.query))
    if not tools and place.page:
        return await tool_list(viewer, replace(place, page=min(max(rows.total - 1, 0) // PAGE_SIZE, place.page - 1)))
    title = blocks.header(f"{'Matches' if place.query else 'Tools'} ({rows.total:,})")
    if not rows.total and not place.query:
        return place, [title, blocks.section(tool_views.EMPTY)]
    body = [title, _search_box(place)]
    for tool, row in zip(tools, rows.blocks, strict=True):
        body += [row, _tool_buttons(viewer.caller.person, tool)]
    return place, body + _page_controls(place, rows.total)


def usage_report(today: Usage, month: Usage, budget: int) -> list[Json]:
    limit = f" Your daily budget is {budget:,} tokens." if budget else ""
    text = f"Today: {usage_words(today)}.{limit}\nLast 30 days: {usage_words(month)}."
    return [blocks.header("Your usage"), blocks.context(text)]


def usage_words(usage: Usage) -> str:
    words = f"{count(usage.tokens, 'token')} in {count(usage.model_calls, 'model call')}"
    if usage.dollars:
        words += f", about ${usage.dollars:,.2f}"
    return words


def _search_box(place: Place) -> Json:
    box = blocks.text_input(place.query) | {"max_length": 200}
    search = blocks.field("search_tools", "Search", box, "Press Enter.", optional=True) | {"dispatch_action": True}
    if place.query:
        # Slack keeps what was typed for as long as the block's id stays the same.
        search["block_id"] = "search_tools:matches"
    return search


def _page_controls(place: Place, total: int) -> list[Json]:
    pages = math.ceil(total / PAGE_SIZE)
    moves = []
    if place.page:
        moves.append(blocks.button("Previous", "turn_page:back", place.page - 1))
    if place.page + 1 < pages:
        moves.append(blocks.button("Next", "turn_page:on", place.page + 1))
    if place.query:
        moves.append(blocks.button("Show all", "search_tools:clear", "all"))
    controls = [blocks.context(f"Page {place.page + 1} of {pages}" if total else "Nothing matches.")]
    if moves:
        controls.append(blocks.actions(*moves))
    return controls


def _tool_buttons(person: Person, tool: Tool) -> Json:
    value = f"{tool.name}:{tool.version_id}"
    buttons = []
    if not tool.disabled:
        buttons.append(blocks.button("Run", "run_from_home", tool.name, "primary"))
    buttons.append(blocks.button("Source", "tool:show", tool.name))
    buttons.append(blocks.button("History", "tool:history", tool.name))
    if person.manages(tool.owner):
        if tool.version > 1:
            buttons.append(blocks.button("Roll back", "change_tool:rollback", value))
        if tool.audience != EVERYONE:
            buttons.append(tool_views.share_button("change_tool:share", value, tool))
        buttons.append(blocks.button("Remove", "change_tool:remove", value))
    if person.is_admin:
        verb = "enable" if tool.disabled else "disable"
        buttons.append(blocks.button(verb.title(), f"change_tool:{verb}", value))
    return blocks.actions(*buttons)


def welcome_blocks() -> list[Json]:
    return [blocks.section(f"{GREETING}\n{EXAMPLES}")]
