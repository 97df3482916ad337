"""The buttons for an answer's run: View code, Share, Schedule, and Run again, which can take a new file."""

import asyncio
import json
import re
from dataclasses import asdict, replace
from typing import Any

from tendril_bot.domain import CONTROLS, Call, Caller, Json, Message, Operate, Refusal, Session, Tool
from tendril_bot.domain.messages import FromButton
from tendril_bot.domain.text import compact
from tendril_bot.registry import check_args
from tendril_bot.sandbox import Folder
from tendril_bot.sandbox.folder import ORIGINALS
from tendril_bot.schedules.planning import Wish
from tendril_bot.services import Services
from tendril_bot.settings import MB
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.slack.features.schedules import schedule_request
from tendril_bot.slack.features.tools import open_code, share
from tendril_bot.slack.inbound.downloads import download
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.views import blocks, forms
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.forms import decode_message, encode

WITH_UPLOADS = "run_with_uploads"
MAX_FILES = 10

_REPEATS = {"Every day": "*", "Weekdays": "1-5", "Mondays": "1", "Every hour": "hourly"}


def register(on: Listeners) -> None:
    on.click("view_code", _view_code)
    on.click("run_again", _open_run_form)
    on.click("schedule_run", _open_schedule_form)
    on.change("share_run", _share)
    on.form("run_form", _run)
    on.operation(WITH_UPLOADS, _fetch_and_run)
    on.form("schedule_form", _schedule)


async def _view_code(click: Interaction) -> None:
    caller, call = await _earlier_run(click, click.session, int(click.value))
    await open_code(click, caller, await click.services.registry.version(caller, call.version_id))


async def _open_run_form(click: Interaction) -> None:
    caller, call = await _earlier_run(click, click.session, int(click.value))
    tool = await _working_version(click, caller, call)
    files = await _files_read_by(click.services, caller.session, tool, call.args)
    await click.open(forms.run_form(tool, call.args, files, _metadata(click, tool)))


async def _open_schedule_form(click: Interaction) -> None:
    caller, call = await _earlier_run(click, click.session, int(click.value))
    # A schedule is set up by name, so its form shows the tool that has the name now.
    tool = await _working_version(click, caller, call)
    named = await click.services.registry.get(caller, call.name)
    tool = tool if tool.id == named.id else named
    await click.open(_schedule_form(tool, call.args, click.person.timezone, _metadata(click, tool)))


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
    await form.bot.inbox.submit(_with_uploads(run, forms.read_uploads(values)))


async def _schedule(form: Interaction) -> None:
    caller, tool, call = await _run_behind(form)
    values = forms.entered(form.view)
    args: Json = {
        "tool": tool.name,
        "version": tool.version,
        "args": call.args,
        "cron": _read_cron(values),
        "broadcast": bool(values["broadcast"]),
    }
    try:
        await form.services.schedules.plan(caller, Wish(**args))
    except Refusal as refusal:
        raise forms.FieldError("cron", str(refusal)) from None
    await form.bot.inbox.submit(await schedule_request(form.services, caller, args, key=f"form:{form.view['id']}"))


def _schedule_form(tool: Tool, args: Json, timezone: str, metadata: str) -> Json:
    intro = f"Runs *{escape(tool.label)}* and posts here, with no model. It is silent if nothing is printed."
    if tool.definition.writes:
        intro += " It changes things, so you confirm its runs once, on a card in the thread."
    repeats = [blocks.option(label, days) for label, days in _REPEATS.items()]
    time_picker = {"type": "timepicker", "initial_time": "09:00"}
    body = [
        blocks.section(intro),
        *blocks.code(compact(args), 1),
        blocks.field("repeat", "Repeat", blocks.choice(repeats, repeats[0])),
        blocks.field("time", "At", time_picker, hint=f"In {timezone}. For Every hour, only the minutes count."),
        blocks.field("cron", "Or a cron expression", blocks.text_input(), "Such as */30 9-17 * * 1-5", optional=True),
        blocks.tick("broadcast", "Where", "Also show each result in the channel"),
    ]
    return blocks.modal("Schedule", body, form="schedule_form", submit="Schedule", metadata=metadata)


def _read_cron(values: Json) -> str:
    if typed := (values.get("cron") or "").strip():
        return typed
    hour, minute = map(int, values["time"].split(":"))
    if values["repeat"] == "hourly":
        return f"{minute} * * * *"
    return f"{minute} {hour} * * {values['repeat']}"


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


async def _files_read_by(services: Services, session: Session, tool: Tool, args: Json) -> list[str]:
    """Gives the shared files that a run's arguments or its code name."""
    folder = Folder(services.settings.session_dir(session), services.settings)
    async with services.files.using(session):
        listing = await asyncio.to_thread(folder.listing)
    shared = [path.removeprefix(f"{ORIGINALS}/") for path in listing.entries if path.startswith(f"{ORIGINALS}/")]
    source = await services.registry.source(tool)
    named = [name for name in shared if _renamed(args, name, "") != args or _is_in_code(name, source)]
    return sorted(named)[:MAX_FILES]


def _with_uploads(run: Message, uploads: dict[str, Json]) -> Message:
    """Gives the message to submit. A download can take longer than a form may, so it is a step of its own."""
    if not uploads:
        return run
    work = Operate(WITH_UPLOADS, {"run": encode(run), "uploads": uploads})
    return Message(
        Session(run.session.workspace, CONTROLS, run.user), f"uploads:{run.key}", run.user, work, FromButton()
    )


async def _fetch_and_run(bot: Bot, workspace: Workspace, stored: Message, body: Json) -> None:
    run = decode_message(body["run"])
    store = bot.services.store
    name = await workspace.directory.name(run.user)
    ready = None
    async with bot.services.files.using(run.session):
        try:
            ready, changes = await _with_new_files(bot.services, workspace, run, body["uploads"])
            news = f"{name} runs this again, with {'; '.join(changes)}."
        except Refusal as refusal:
            news = f"I did not run this again for {name}. {refusal}"
        await bot.services.files.save(run.session)
    async with store.transaction(run.session.id):
        await bot.outbox.send([Address.of(run).post(blocks.notice(news))])
        if ready:
            await store.sessions.add_note(run.session, f"A button was used.\n{news}")
            await bot.inbox.submit(ready)
        await store.messages.finish_operation(stored)


async def _with_new_files(
    services: Services, workspace: Workspace, run: Message, uploads: dict[str, Json]
) -> tuple[Message, list[str]]:
    """Gives the run as it is with the uploads, and words for each change."""
    assert run.call is not None
    settings = services.settings
    folder = Folder(settings.session_dir(run.session), settings)
    source = await services.registry.source(
        await services.registry.version_for_review(workspace.id, run.call.version_id)
    )
    args = run.call.args
    # All are fetched first, so that a failure leaves each old file as it was.
    fetched = {
        old: await download(workspace.client, file, folder, settings.max_file_mb) for old, file in uploads.items()
    }
    changes = []
    for old, upload in fetched.items():
        change = f"{upload.path} in place of {old}"
        if _is_in_code(old, source):
            kept_as = await asyncio.to_thread(_take_name, folder, upload.path, old, int(settings.max_file_mb * MB))
            change += f", whose name it takes (the earlier one is now {kept_as})"
        elif _renamed(args, old, "") == args:
            raise Refusal(f"Its arguments no longer name {old}, so {upload.path} would not be read.")
        else:
            args = _renamed(args, old, upload.path)
        changes.append(change)
    return run.running(replace(run.call, args=args)), changes


def _take_name(folder: Folder, new: str, old: str, limit: int) -> str:
    """Copies a file to the name that code reads. Gives the name under which the earlier one is kept."""
    kept_as = folder.attach(old, folder.read(f"{ORIGINALS}/{old}", limit))
    folder.discard([old, f"{ORIGINALS}/{old}"])
    folder.attach(old, folder.read(new, limit))
    return kept_as


def _is_in_code(name: str, source: str) -> bool:
    return re.search(rf"""["'`](\./)?{re.escape(name)}["'`]""", source) is not None


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, old, new) for item in value]
    return new if value in (old, f"./{old}") else value
