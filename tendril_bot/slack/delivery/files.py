"""An answer's files: copied aside, since the next turn may write over the originals, and then uploaded."""

import asyncio
import itertools
import time
from contextlib import suppress
from pathlib import PurePosixPath

from tendril_bot.domain import Json, Refusal, Session, is_person
from tendril_bot.domain.faults import back_off
from tendril_bot.sandbox import Folder
from tendril_bot.settings import MB, Settings
from tendril_bot.slack.api.client import FILE_TIMEOUT, SlackRefused
from tendril_bot.slack.delivery.place import (
    THREAD_GONE,
    KeepsFailing,
    PostingPlace,
    Retrier,
    is_deleted,
    place_for_notices,
)
from tendril_bot.slack.views import blocks
from tendril_bot.store.deliveries import Upload

# For one answer or post.
MAX_UPLOADS = 10


class OutgoingFiles:
    """Every method blocks on the disk, so call it in a thread."""

    def __init__(self, settings: Settings, session: Session) -> None:
        self._originals = Folder(settings.session_dir(session), settings)
        self._copies = Folder(settings.outgoing_dir(session), settings)
        self._limit = int(settings.tool_file_mb * MB)

    def keep(self, path: str) -> str | None:
        """Copies a file aside and gives the copy's name. Without a copy, the original is sent if it can be."""
        with suppress(Refusal):
            return self.add(path, self.original(path))
        return None

    def original(self, path: str) -> bytes:
        return self._originals.read(path, self._limit)

    def add(self, name: str, data: bytes) -> str:
        """Sets these bytes aside, and gives the name that they have there."""
        return self._copies.write(name, data)

    def read(self, upload: Upload) -> bytes:
        if upload.copy_name is None:
            return self.original(upload.path)
        return self._copies.read(upload.copy_name, self._limit)

    def discard(self, upload: Upload) -> None:
        if upload.copy_name is not None:
            self._copies.discard([upload.copy_name])


class Uploader:
    def __init__(self, retrier: Retrier, settings: Settings, upload: Upload) -> None:
        self._client = retrier.workspace.client
        self._retrier = retrier
        self._settings = settings
        self._upload = upload
        self._name = PurePosixPath(upload.path).name
        self._place = PostingPlace(retrier, upload.channel, upload.thread)

    async def deliver(self) -> None:
        upload = self._upload
        if upload.thread and await is_deleted(self._retrier.workspace, upload.channel, upload.thread):
            raise SlackRefused(THREAD_GONE)
        try:
            await self._keep_trying()
            return
        except Refusal as refusal:
            cause = str(refusal)
        except SlackRefused as refusal:
            cause = f"Slack refused it ({refusal.code})."
        notice = blocks.notice(f"I could not attach {upload.path}. {cause}", marker=f"{upload.at}:unattached")
        await place_for_notices(self._retrier).post(notice, what="a notice")

    async def _keep_trying(self) -> None:
        """An outage is waited out. An upload that fails while Slack answers other calls may never work."""
        outgoing = OutgoingFiles(self._settings, self._upload.session)
        data = await asyncio.to_thread(outgoing.read, self._upload)
        if not data:
            raise Refusal("It is empty.")
        deadline = time.monotonic() + self._settings.upload_seconds
        for failures in itertools.count():
            try:
                await self._retrier.call("a file", lambda: self._share(data), limit=1)
                return
            except KeepsFailing as failure:
                if time.monotonic() >= deadline:
                    raise Refusal(f"Slack's file host kept failing ({failure.code}). Ask for it again later.") from None
            await back_off(failures)

    async def _share(self, data: bytes) -> None:
        place = self._place
        await place.open_dm()
        if is_person(place.channel):
            # An upload needs the DM's own id. Without the scope to ask for it, only a post reveals it.
            await place.post(blocks.notice(f"Here is {self._name}.", marker=f"{self._upload.at}:file"), what="a notice")
        if self._retrier.maybe_sent and await place.find(lambda message: self._holds(message, data)):
            return
        slot = await self._client.call("files.getUploadURLExternal", filename=self._name, length=len(data))
        await self._client.post_to(slot["upload_url"], data=data, timeout=FILE_TIMEOUT)
        await self._client.call(
            "files.completeUploadExternal",
            files=[{"id": slot["file_id"], "title": self._name}],
            channel_id=place.channel,
            thread_ts=place.thread,
            initial_comment=self._upload.comment or None,
        )

    def _holds(self, message: Json, data: bytes) -> bool:
        if float(message["ts"]) < self._upload.at:
            return False
        files = message.get("files") or []
        return any(file.get("name") == self._name and file.get("size") == len(data) for file in files)
