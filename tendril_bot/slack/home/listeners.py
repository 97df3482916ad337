"""Opening App Home and the DM, searching and paging the tools, and running one."""

import re
from contextlib import suppress
from dataclasses import replace

from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltContext

from tendril_bot.domain import Call, Caller, Json, Message, Refusal, Session
from tendril_bot.registry import check_args
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.home.views import GREETING, PROMPTS, Place, welcome_blocks
from tendril_bot.slack.listeners import listings
from tendril_bot.slack.listeners.interaction import Interaction, handled_after_ack, handled_as_form
from tendril_bot.slack.views import blocks, forms


def register(app: AsyncApp, bot: Bot) -> None:
    welcomes = bot.services.store.welcomes
    open_home = handled_after_ack(bot, _open_home)
    open_dm = handled_after_ack(bot, _open_dm)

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

    app.event("app_home_opened")(on_opened)
    app.action(re.compile("^search_tools"))(handled_after_ack(bot, _search))
    app.action(re.compile("^turn_page"))(handled_after_ack(bot, _turn_page))
    app.action("run_from_home")(handled_after_ack(bot, _open_run_form))
    app.view("home_run_form")(handled_as_form(bot, _run))
    listings.register(app, bot)


async def _open_home(visit: Interaction) -> None:
    welcomes = visit.services.store.welcomes
    key = (visit.workspace.id, visit.person.id, "home")
    if await welcomes.has(*key):
        await visit.refresh_home(Place())
        return
    await visit.refresh_home(Place(), welcome_blocks())
    await welcomes.add(*key)


async def _open_dm(visit: Interaction) -> None:
    store = visit.services.store
    has_talked = bool(await store.sessions.private_to(visit.workspace.id, visit.person.id))
    async with store.transaction(visit.person.id):
        if await store.welcomes.add(visit.workspace.id, visit.person.id, "messages") and not has_talked:
            await listings.send_dm(visit, visit.person.id, GREETING, welcome_blocks())


async def _suggest_prompts(workspace: Workspace, dm: str) -> None:
    prompts = [{"title": title, "message": message} for title, message in PROMPTS.items()]
    with suppress(SlackFailure):
        await workspace.client.optional("assistant.threads.setSuggestedPrompts", channel_id=dm, prompts=prompts)


async def _search(interaction: Interaction) -> None:
    is_typed = interaction.action["action_id"] == "search_tools"
    await interaction.refresh_home(Place(interaction.value.strip() if is_typed else ""))


async def _turn_page(click: Interaction) -> None:
    await click.refresh_home(replace(click.place, page=max(0, int(click.value))))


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

    text = blocks.fallback(f"You ran {tool.label} from Home.")
    try:
        root = await form.workspace.client.call(
            "chat.postMessage",
            channel=form.person.id,
            text=text,
            blocks=[blocks.marked(blocks.section(text))],
            unfurl_links=False,
            unfurl_media=False,
        )
    except SlackFailure as failure:
        raise Refusal(f"I could not post in our DM ({str(failure) or 'no answer'}). Try again.") from None
    in_dm = Caller(Session(form.workspace.id, root["channel"], root["ts"]), form.person)
    call = Call(tool.name, args, tool.version_id)
    await form.bot.inbox.submit(Message.invoke(in_dm, call, key=f"form:{form.view['id']}", is_typed=True))
    return f"{tool.label} is running. Its answer comes in our DM."
