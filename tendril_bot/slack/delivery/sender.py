"""Carries out one delivery, whatever its kind."""

import asyncio
import itertools
import time
from pathlib import PurePosixPath
from typing import assert_never

from tendril_bot.domain import Json, Refusal, is_person
from tendril_bot.domain.faults import back_off
from tendril_bot.settings import Settings
from tendril_bot.slack.api.client import BAD_BLOCKS, FILE_TIMEOUT, SlackRefused
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.outgoing import OutgoingFiles
from tendril_bot.slack.delivery.place import THREAD_GONE, PostingPlace, is_deleted, is_marked
from tendril_bot.slack.delivery.posting import Poster, place_for_notices, stop_stream
from tendril_bot.slack.delivery.retrier import FALLBACK_TRIES, KeepsFailing, Retrier
from tendril_bot.slack.views import blocks, status
from tendril_bot.slack.views.cards import settled_card
from tendril_bot.store.deliveries import Edit, Payload, Post, Remove, SessionStatus, SettleCard, Unstream, Upload

NO_AGENT_VIEW = ("not_agent_app", "missing_scope", "unknown_method", "feature_disabled")
# How far Slack's clock may be behind ours when a stream is looked for.
STREAM_SKEW_SECONDS = 60


class Uploader:
    def __init__(self, workspace: Workspace, retrier: Retrier, settings: Settings, upload: Upload) -> None:
        self._workspace = workspace
        self._client = workspace.client
        self._retrier = retrier
        self._settings = settings
        self._upload = upload
        self._name = PurePosixPath(upload.path).name
        self._place = PostingPlace(workspace, retrier, upload.channel, upload.thread, since=upload.at)

    async def deliver(self) -> None:
        upload = self._upload
        if upload.thread and await is_deleted(self._workspace, upload.channel, upload.thread):
            raise SlackRefused(THREAD_GONE)
        try:
            await self._keep_trying()
            return
        except Refusal as refusal:
            cause = str(refusal)
        except SlackRefused as refusal:
            cause = f"Slack refused it ({refusal.code})."
        notice = blocks.notice(f"I could not attach {upload.path}. {cause}", marker=f"{upload.at}:unattached")
        await place_for_notices(self._workspace, self._retrier, upload).post(notice, what="a notice")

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


class Sender:
    def __init__(self, workspace: Workspace, settings: Settings, payload: Payload, maybe_sent: bool) -> None:
        self._workspace = workspace
        self._client = workspace.client
        self._settings = settings
        self._deliveries = workspace.deliveries
        self._payload = payload
        self._retrier = Retrier(workspace.client, payload, maybe_sent)
        self._place = PostingPlace(workspace, self._retrier, payload.channel, payload.thread, since=payload.at)

    async def deliver(self) -> Json | None:
        """Gives where a posted message is.

        Raises `SlackRefused` if Slack will never take it, and `SlackDown` or `TokenRefused` if it may do so later.
        """
        match payload := self._payload:
            case Post():
                return await Poster(self._workspace, self._retrier, payload).deliver()
            case Upload():
                await Uploader(self._workspace, self._retrier, self._settings, payload).deliver()
            case Edit():
                await self._edit(payload)
            case Remove():
                await self._remove(payload)
            case SettleCard():
                await self._settle_card(payload)
            case Unstream():
                await self._unstream(payload)
            case SessionStatus():
                await self._set_session_status(payload)
            case _:
                assert_never(payload)
        return None

    async def _edit(self, edit: Edit) -> None:
        channel = self._place.channel
        if edit.ts and edit.message:
            await self._update(channel, edit.ts, edit.message)
            return
        found = await self._place.find(is_marked(edit.marker))
        if found is None:
            return
        if edit.message:
            await self._update(channel, found["ts"], edit.message)
        elif status.has_steps(found["blocks"]):
            await self._update(channel, found["ts"], status.interrupted(found["blocks"]))
        else:
            await self._place.delete(found["ts"])

    async def _update(self, channel: str, ts: str, message: Json) -> None:
        """Falls back on the message's text alone, which still takes a Stop or an Approve button away."""

        async def send(form: Json) -> None:
            await self._client.call("chat.update", channel=channel, ts=ts, **form)

        try:
            await self._retrier.call("an edit", lambda: send(message))
        except SlackRefused as refusal:
            if refusal.code not in BAD_BLOCKS and not isinstance(refusal, KeepsFailing):
                raise
            await self._retrier.call("a plainer edit", lambda: send(message | {"blocks": []}), FALLBACK_TRIES)

    async def _remove(self, removal: Remove) -> None:
        if removal.ts:
            await self._place.delete(removal.ts)
        elif found := await self._place.find(is_marked(removal.marker)):
            await self._place.delete(found["ts"])

    async def _settle_card(self, settlement: SettleCard) -> None:
        if landed := await self._deliveries.landed_card(settlement.card_id):
            place, card = landed
            await self._update(place["channel"], place["ts"], settled_card(card.message["blocks"], settlement.verdict))

    async def _unstream(self, unstream: Unstream) -> None:
        place = self._place
        if unstream.ts:
            await stop_stream(self._workspace, self._retrier, place.channel, unstream.ts)
            await place.delete(unstream.ts)
            return

        def may_be_it(message: Json) -> bool:
            is_bare = not message.get("files") and blocks.marker_of(message.get("blocks") or []) is None
            return is_bare and float(message["ts"]) >= unstream.began - STREAM_SKEW_SECONDS

        if found := await place.find(may_be_it):
            was_open = await stop_stream(self._workspace, self._retrier, place.channel, found["ts"])
            # An older message that is not streaming is somebody's answer.
            if was_open or float(found["ts"]) >= unstream.began:
                await place.delete(found["ts"])

    async def _set_session_status(self, change: SessionStatus) -> None:
        if not self._workspace.has_agent_view:
            return

        async def send() -> None:
            place: Json = {"channel_id": change.channel, "thread_ts": change.thread}
            await self._client.call("agents.sessions.setStatus", **place, **change.status)

        try:
            await self._retrier.call("a session's status", send, FALLBACK_TRIES)
        except SlackRefused as refusal:
            if refusal.code in NO_AGENT_VIEW:
                self._workspace.has_agent_view = False
