"""Run again with a new file, in place of one that was shared in the thread."""

import asyncio
import re
from dataclasses import replace
from typing import Any

from tendril_bot.domain import CONTROLS, Json, Message, Operate, Refusal, Session, Tool
from tendril_bot.domain.sources import FromButton
from tendril_bot.sandbox import Folder
from tendril_bot.sandbox.folder import ORIGINALS
from tendril_bot.services import Services
from tendril_bot.settings import MB
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.inbound.downloads import download
from tendril_bot.slack.views import blocks
from tendril_bot.store.forms import decode_message, encode

OPERATION = "run_with_uploads"
MAX_FILES = 10


async def files_read_by(services: Services, session: Session, tool: Tool, args: Json) -> list[str]:
    """Gives the shared files that a run's arguments or its code name."""
    folder = Folder(services.settings.session_dir(session), services.settings)
    async with services.files.using(session):
        listing = await asyncio.to_thread(folder.listing)
    shared = [path.removeprefix(f"{ORIGINALS}/") for path in listing.entries if path.startswith(f"{ORIGINALS}/")]
    source = await services.registry.source(tool)
    named = [name for name in shared if _renamed(args, name, "") != args or _is_in_code(name, source)]
    return sorted(named)[:MAX_FILES]


def with_uploads(run: Message, uploads: dict[str, Json]) -> Message:
    """Gives the message to submit. A download can take longer than a form may, so it is a step of its own."""
    if not uploads:
        return run
    work = Operate(OPERATION, {"run": encode(run), "uploads": uploads})
    return Message(
        Session(run.session.workspace, CONTROLS, run.user), f"uploads:{run.key}", run.user, work, FromButton()
    )


async def fetch_and_run(bot: Bot, stored: Message) -> None:
    assert isinstance(stored.work, Operate)
    run = decode_message(stored.work.body["run"])
    store = bot.services.store
    workspace = await bot.workspaces.require(run.session.workspace)
    name = await workspace.directory.name(run.user)
    ready = None
    async with bot.services.files.using(run.session):
        try:
            ready, changes = await _with_new_files(bot, run, stored.work.body["uploads"])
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


async def _with_new_files(bot: Bot, run: Message, uploads: dict[str, Json]) -> tuple[Message, list[str]]:
    """Gives the run as it is with the uploads, and words for each change."""
    assert run.call is not None
    services = bot.services
    settings = services.settings
    workspace = await bot.workspaces.require(run.session.workspace)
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
