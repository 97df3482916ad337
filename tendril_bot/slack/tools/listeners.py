"""Managing a tool by name, and the buttons under an answer. The registry checks the rights."""

import json
import re
from dataclasses import asdict
from functools import partial

from slack_bolt.async_app import AsyncApp

from tendril_bot.agent.changes import check_shared
from tendril_bot.domain import Call, Caller, Json, Message, Refusal, Session, Tool
from tendril_bot.domain.text import clip
from tendril_bot.registry import check_args
from tendril_bot.schedules.planning import Wish
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.listeners.interaction import Interaction, handled_after_ack, handled_as_form, handled_from_inbox
from tendril_bot.slack.schedules.forms import read_cron, schedule_form
from tendril_bot.slack.schedules.listeners import schedule_request
from tendril_bot.slack.tools import uploads, views
from tendril_bot.slack.views import blocks, forms

MESSAGE_CODE_BLOCKS = 2
MODAL_CODE_BLOCKS = 70


def register(app: AsyncApp, bot: Bot) -> None:
    app.action("view_code")(handled_after_ack(bot, _view_code))
    app.action("run_again")(handled_after_ack(bot, _open_run_form))
    app.action("schedule_run")(handled_after_ack(bot, _open_schedule_form))
    app.action("share_run")(handled_from_inbox(bot, "share_run", _share))
    app.view("run_form")(handled_as_form(bot, _run))
    bot.operations[uploads.OPERATION] = partial(uploads.fetch_and_run, bot)
    app.view("schedule_form")(handled_as_form(bot, _schedule))
    app.action(re.compile("^tool:(show|history)$"))(handled_after_ack(bot, _clicked))
    app.action("tool:restore")(handled_from_inbox(bot, "restore_tool", _clicked))
    app.action(re.compile("^change_tool:"))(handled_from_inbox(bot, "change_tool", _change))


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
        await click.open(
            blocks.modal("History", views.history(await click.services.registry.history(caller, click.value)))
        )
    else:
        await manage(click, caller, verb, click.value)


async def manage(interaction: Interaction, caller: Caller, verb: str, name: str) -> None:
    registry = interaction.services.registry
    match verb:
        case "show":
            tool = await registry.get(caller, name)
            body = await _details(interaction, caller, tool, MESSAGE_CODE_BLOCKS)
            await interaction.show(
                tool.label, [*body, blocks.actions(blocks.button("View code", "tool:show", tool.name))]
            )
        case "history":
            await interaction.show(f"History of {name}", views.history(await registry.history(caller, name)))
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
    await interaction.open(blocks.modal(tool.name, await _details(interaction, caller, tool, MODAL_CODE_BLOCKS)))


async def _details(interaction: Interaction, caller: Caller, tool: Tool, code_blocks: int) -> list[Json]:
    registry = interaction.services.registry
    health = await registry.health(caller, [tool])
    return views.details(tool, health.get(tool.id), await registry.source(tool), code_blocks)


async def _view_code(click: Interaction) -> None:
    caller, call = await _earlier_run(click, click.session, int(click.value))
    await open_code(click, caller, await click.services.registry.version(caller, call.version_id))


async def _open_run_form(click: Interaction) -> None:
    caller, call = await _earlier_run(click, click.session, int(click.value))
    tool = await _working_version(click, caller, call)
    files = await uploads.files_read_by(click.services, caller.session, tool, call.args)
    await click.open(forms.run_form(tool, call.args, files, _metadata(click, tool)))


async def _open_schedule_form(click: Interaction) -> None:
    caller, call = await _earlier_run(click, click.session, int(click.value))
    # A schedule is set up by name, so its form shows the tool that has the name now.
    tool = await _working_version(click, caller, call)
    named = await click.services.registry.get(caller, call.name)
    tool = tool if tool.id == named.id else named
    await click.open(schedule_form(tool, call.args, click.person.timezone, _metadata(click, tool)))


async def _share(click: Interaction) -> None:
    caller, call = await _earlier_run(click, click.session, int(click.value))
    await share(click, caller, call.name)


async def _run(form: Interaction) -> None:
    caller, tool, earlier = await _run_behind(form)
    values = forms.entered(form.view)
    args = forms.read_run_form(tool, earlier.args, values)
    check_args(tool.definition, args)
    call = Call(tool.name, args, tool.version_id)
    run = Message.invoke(caller, call, key=f"form:{form.view['id']}", is_typed=True)
    await form.bot.inbox.submit(uploads.with_uploads(run, forms.read_uploads(values)))


async def _schedule(form: Interaction) -> None:
    caller, tool, call = await _run_behind(form)
    values = forms.entered(form.view)
    args: Json = {
        "tool": tool.name,
        "version": tool.version,
        "args": call.args,
        "cron": read_cron(values),
        "broadcast": bool(values["broadcast"]),
    }
    try:
        await form.services.schedules.plan(caller, Wish(**args))
    except Refusal as refusal:
        raise forms.FieldError("cron", str(refusal)) from None
    await form.bot.inbox.submit(await schedule_request(form.services, caller, args, key=f"form:{form.view['id']}"))


async def _working_version(click: Interaction, caller: Caller, call: Call) -> Tool:
    """A fix or a rollback since that run is what runs now. A failed repair is not, nor another tool of that name."""
    registry = click.services.registry
    tool = await registry.version(caller, call.version_id)
    if not tool.is_one_off:
        named = await registry.get(caller, call.name)
        versions = await registry.history(caller, call.name)
        # Sharing makes a new tool of the same code.
        if named.id == tool.id or any(version.sha256 == tool.sha256 for version in versions):
            current = next((version for version in versions if version.is_current), tool)
            tool = current if named.status == "draft" else named
    tool.require_enabled(to="run")
    return tool


def _metadata(click: Interaction, tool: Tool) -> str:
    return json.dumps({"session": asdict(click.session), "run": int(click.value), "version": tool.version_id})


async def _run_behind(form: Interaction) -> tuple[Caller, Tool, Call]:
    metadata = json.loads(form.view["private_metadata"])
    session = Session(**metadata["session"] | {"workspace": form.workspace.id})
    caller, call = await _earlier_run(form, session, metadata["run"])
    return caller, await form.services.registry.version(caller, metadata["version"]), call


async def _earlier_run(interaction: Interaction, session: Session, run_id: int) -> tuple[Caller, Call]:
    call = await interaction.services.sessions.run(session, run_id)
    if call is None:
        raise Refusal("That run has expired. `/tendril show NAME` and `/tendril run NAME` still work.")
    return await interaction.in_thread(session), call
