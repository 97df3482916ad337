"""App Home, with every feature's list and the tools to search and run, and the first look at the DM."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from slack_bolt.async_app import AsyncAck, AsyncBoltContext

from tendril_bot.domain import EVERYONE, Call, Caller, Json, Message, Person, Refusal, Session, Tool
from tendril_bot.domain.text import clip
from tendril_bot.registry import check_args
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.features import audit
from tendril_bot.slack.features.approvals import DECISIONS, PERMISSIONS
from tendril_bot.slack.features.facts import FACTS
from tendril_bot.slack.features.mcp import MCP_SERVERS
from tendril_bot.slack.features.schedules import ALL_SCHEDULES, SCHEDULES
from tendril_bot.slack.features.secrets import SECRETS
from tendril_bot.slack.features.tools import EMPTY, MATCHES, TOOLS, tool_page
from tendril_bot.slack.features.usage import SPEND, WITHOUT_MODEL, own_usage
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import ListPlace, PagedList, Viewer, Window, fits_view, fitted
from tendril_bot.slack.readers import private_caller
from tendril_bot.slack.reply.answer import share_button
from tendril_bot.slack.views import blocks, forms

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
WELCOME = blocks.section(f"{GREETING}\n{EXAMPLES}")
# The agent view's buttons, by title. A click sends one as it is, so none changes anything.
PROMPTS = {
    "Catch me up": "Summarise the channel that I am looking at, since yesterday.",
    "What is still open?": "Which questions in the channel that I am looking at have no answer yet?",
    "What can you do?": "What can you do for me, and which tools does my team have?",
}

# Home has these in this order, with the tools after the first.
PERSONAL = (DECISIONS, SCHEDULES, FACTS, SECRETS, PERMISSIONS)
ADMIN = (ALL_SCHEDULES, audit.SECRET_USES, SPEND, WITHOUT_MODEL, MCP_SERVERS)
LISTINGS = {listing.name: listing for listing in (*PERSONAL, *ADMIN, TOOLS, MATCHES, audit.AUDIT)}
# Of each list. Where that is more than a view holds, all of them show fewer.
HOME_ROWS = 10


@dataclass(frozen=True)
class Place:
    """Where in the list of tools a person is. It rides in the view, so the server keeps nothing."""

    query: str = ""
    page: int = 0

    @classmethod
    def of(cls, view: Json) -> "Place":
        return cls(**json.loads(view["private_metadata"])) if view.get("type") == "home" else cls()

    def dump(self) -> str:
        return json.dumps(vars(self), ensure_ascii=False)


def register(on: Listeners) -> None:
    bot = on.bot
    welcomes = bot.services.store.welcomes
    open_home = on.after_ack(_open_home)
    open_dm = on.after_ack(_open_dm)

    async def on_opened(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
        tab = body["event"].get("tab")
        if tab == "home":
            await open_home(ack, body, context)
        elif tab == "messages":
            workspace = await bot.workspaces.get(context.team_id or "")
            if workspace and workspace.has_agent_view:
                bot.after_ack(_suggest_prompts(workspace, body["event"]["channel"]))
            # Slack sends this on every look at the DM, so a known person costs one read and no look-up.
            if not await welcomes.has(context.team_id or "", body["event"]["user"], tab):
                await open_dm(ack, body, context)

    on.app.event("app_home_opened")(on_opened)
    on.click("search_tools.*", _search)
    on.click("turn_page.*", _turn_page)
    on.click("run_from_home", _open_run_form)
    on.form("home_run_form", _run)
    on.click("see_more", _see_more)
    on.click("list_page:.*", _turn_list_page)


async def publish(visit: Interaction, notice: list[Json], place: Place | None = None) -> None:
    """With no `place`, the person stays where they are."""
    services = visit.services
    person = visit.person
    # Home must not show the tools of the channel that a command came from.
    viewer = Viewer(services, visit.workspace, await private_caller(visit.workspace, person, None))
    place, tools = await _tool_list(viewer, place or Place.of(visit.view))
    below = await own_usage(services, viewer.caller)
    if allowed := sorted({each.tool for each in await services.approvals.always_allowed(viewer.caller)}):
        words = f"You chose Always allow for {clip(', '.join(allowed), 1000)}."
        below.insert(0, blocks.section(words, blocks.button("Ask me again", "ask_again", "all")))
    overseen = [listing for listing in ADMIN if listing.is_open_to(person)]
    rows = {listing: await listing.rows(viewer, Window(0, HOME_ROWS)) for listing in (*PERSONAL, *overseen)}

    def previews(listings: Iterable[PagedList], limit: int) -> list[Json]:
        return [block for listing in listings for block in listing.preview(rows[listing], limit)]

    def draw(limit: int) -> list[Json]:
        body = [*notice, *previews(PERSONAL[:1], limit), *tools, *previews(PERSONAL[1:], limit), *below]
        if overseen:
            body += [audit.heading(person), *previews(overseen, limit)]
        return body

    view = {"type": "home", "blocks": fitted(draw, HOME_ROWS, fits_view), "private_metadata": place.dump()}
    await visit.workspace.client.call("views.publish", user_id=person.id, view=view)


async def _see_more(click: Interaction) -> None:
    place = replace(ListPlace.parse(click.value), channel=click.channel)
    await click.open(await LISTINGS[place.name].modal(click, place))


async def _turn_list_page(click: Interaction) -> None:
    place = ListPlace.parse(click.value)
    await click.update(await LISTINGS[place.name].modal(click, place))


async def _open_home(visit: Interaction) -> None:
    welcomes = visit.services.store.welcomes
    key = (visit.workspace.id, visit.person.id, "home")
    if await welcomes.has(*key):
        await publish(visit, [])
        return
    await publish(visit, [WELCOME])
    await welcomes.add(*key)


async def _open_dm(visit: Interaction) -> None:
    store = visit.services.store
    has_talked = bool(await store.sessions.private_to(visit.workspace.id, visit.person.id))
    async with store.transaction(visit.person.id):
        if await store.welcomes.add(visit.workspace.id, visit.person.id, "messages") and not has_talked:
            await visit.send_dm(visit.person.id, blocks.message(GREETING, WELCOME))


async def _suggest_prompts(workspace: Workspace, dm: str) -> None:
    prompts = [{"title": title, "message": message} for title, message in PROMPTS.items()]
    with suppress(SlackFailure):
        await workspace.client.optional("assistant.threads.setSuggestedPrompts", channel_id=dm, prompts=prompts)


async def _search(interaction: Interaction) -> None:
    is_typed = interaction.action["action_id"] == "search_tools"
    await publish(interaction, [], Place(interaction.value.strip() if is_typed else ""))


async def _turn_page(click: Interaction) -> None:
    await publish(click, [], replace(Place.of(click.view), page=max(0, int(click.value))))


async def _open_run_form(click: Interaction) -> None:
    tool = await click.services.registry.get(await click.in_private(), click.value)
    tool.require_enabled(to="run")
    await click.open(forms.first_run_form(tool, "home_run_form", metadata=str(tool.version_id)))


async def _run(form: Interaction) -> str:
    """Runs the tool in a new thread of the person's DM, where its cards, files and buttons work as ever."""
    registry = form.services.registry
    caller = await form.in_private()
    tool = await registry.version(caller, int(form.view["private_metadata"]))
    if (await registry.get(caller, tool.name)).version_id != tool.version_id:
        raise Refusal(f"{tool.name} has changed since this form was opened. Close it, and press Run again.")
    tool.require_enabled(to="run")
    args = forms.read_run_form(tool, {}, forms.entered(form.view))
    check_args(tool.definition, args)

    notice = blocks.notice(f"You ran {tool.label} from Home.")
    try:
        root = await form.workspace.client.call("chat.postMessage", channel=form.person.id, **notice)
    except SlackFailure as failure:
        raise Refusal(f"I could not post in our DM ({str(failure) or 'no answer'}). Try again.") from None
    in_dm = Caller(Session(form.workspace.id, root["channel"], root["ts"]), form.person)
    call = Call(tool.name, args, tool.version_id)
    await form.bot.inbox.submit(Message.invoke(in_dm, call, key=f"form:{form.view['id']}", is_typed=True))
    return f"{tool.label} is running. Its answer comes in our DM."


async def _tool_list(viewer: Viewer, place: Place) -> tuple[Place, list[Json]]:
    """Gives a page of tools with their buttons, and its place, which is the last page if the one asked for is gone."""
    tools, rows = await tool_page(viewer, Window(place.page * PAGE_SIZE, PAGE_SIZE, place.query))
    if not tools and place.page:
        return await _tool_list(viewer, replace(place, page=min(max(rows.total - 1, 0) // PAGE_SIZE, place.page - 1)))
    title = blocks.header(f"{'Matches' if place.query else 'Tools'} ({rows.total:,})")
    if not rows.total and not place.query:
        return place, [title, blocks.section(EMPTY)]
    body = [title, _search_box(place)]
    for tool, row in zip(tools, rows.blocks, strict=True):
        body += [row, _tool_buttons(viewer.caller.person, tool)]
    return place, body + _page_controls(place, rows.total)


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
            buttons.append(share_button("change_tool:share", value, tool))
        buttons.append(blocks.button("Remove", "change_tool:remove", value))
    if person.is_admin:
        verb = "enable" if tool.disabled else "disable"
        buttons.append(blocks.button(verb.title(), f"change_tool:{verb}", value))
    return blocks.actions(*buttons)
