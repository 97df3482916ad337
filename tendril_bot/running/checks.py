"""What sets a check apart from a live run: it has a scratch folder, and may be skipped."""

import asyncio
import hashlib
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from tendril_bot.domain import Json, Run, Session
from tendril_bot.domain.text import compact
from tendril_bot.running.context import CheckSkipped
from tendril_bot.sandbox import Folder, Sandbox
from tendril_bot.settings import Settings

_MISSING_FILE = re.compile(r"No such file or directory|ENOENT|There is no file")


@asynccontextmanager
async def scratch_folder(session: Session, args: Json, settings: Settings, sandbox: Sandbox) -> AsyncIterator[Folder]:
    """A folder that holds only a copy of each of the thread's attachments that the arguments name."""
    path = settings.session_dir(replace(session, thread=f"check-{uuid.uuid4().hex}"))
    folder = Folder(path, settings)
    try:
        await asyncio.to_thread(_copy_named, compact(args), Folder(settings.session_dir(session), settings), folder)
        yield folder
    finally:
        sandbox.release(path)
        await asyncio.shield(asyncio.to_thread(folder.delete))


def _copy_named(args: str, source: Folder, target: Folder) -> None:
    for name, entry in source.listing().entries.items():
        if entry.is_file and "/" not in name and compact(name) in args:
            target.write(name, source.read(name, entry.size))


async def with_files(run: Run, folder: Folder) -> Run:
    """Moves what a check would deliver into its output, to be compared once its folder is gone."""
    contents = [await asyncio.to_thread(_content, folder, path) for path in run.files]
    return replace(run, output="\n".join([run.output.rstrip(), *contents]), files=())


def _content(folder: Folder, path: str) -> str:
    data = folder.read(path, folder.listing().size)
    try:
        return f"[{path}]\n{data.decode().rstrip()}"
    except UnicodeDecodeError:
        return f"[{path}: {len(data):,} bytes, hash {hashlib.sha256(data).hexdigest()[:8]}]"


def require_telling(run: Run) -> None:
    """Skips a check whose failure says nothing about the version."""
    label = run.tool.label
    if run.blameless:
        raise CheckSkipped(f"{label} was not checked: it was stopped for a reason outside its code. {run.error}")
    if _MISSING_FILE.search(run.error):
        raise CheckSkipped(f"{label} was not checked: it needs files that this thread does not have.")
