"""Carries out one delivery, whatever its kind."""

from contextlib import suppress
from typing import assert_never

from tendril_bot.domain import Json
from tendril_bot.services import Services
from tendril_bot.slack.api.client import BAD_BLOCKS, SlackDown, SlackRefused
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.files import Uploader
from tendril_bot.slack.delivery.place import (
    FALLBACK_TRIES,
    THREAD_GONE,
    TRIES,
    KeepsFailing,
    PostingPlace,
    Retrier,
    is_marked,
    place_for_notices,
)
from tendril_bot.slack.views import blocks, mrkdwn, status
from tendril_bot.slack.views.cards import settled_card
from tendril_bot.store.deliveries import Edit, Payload, Post, Remove, SessionStatus, SettleCard, Unstream, Upload

NO_AGENT_VIEW = ("not_agent_app", "missing_scope", "unknown_method", "feature_disabled")
# How far Slack's clock may be behind ours when a stream is looked for.
STREAM_SKEW_SECONDS = 60

# These refuse the place, so a plainer form would fare no better. Each may be followed by a more exact cause.
CLOSED = (
    "channel_not_found",
    "not_in_channel",
    "is_archived",
    "restricted_action",
    "cannot_reply_to_message",
    "cannot_dm_bot",
    "ekm_access_denied",
    "messages_tab_disabled",
    THREAD_GONE,
)


class Sender:
    def __init__(self, workspace: Workspace, services: Services, payload: Payload, maybe_sent: bool) -> None:
        self._workspace = workspace
        self._services = services
        self._retrier = Retrier(workspace, payload, maybe_sent)
        self._place = PostingPlace(self._retrier, payload.channel, payload.thread)

    async def deliver(self) -> Json | None:
        """Gives where a posted message is.

        Raises `SlackRefused` if Slack will never take it, and `SlackDown` or `TokenRefused` if it may do so later.
        """
        match payload := self._retrier.payload:
            case Post():
                return await Poster(self._retrier, payload).deliver()
            case Upload():
                await Uploader(self._retrier, self._services.settings, payload).deliver()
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
        try:
            await self._retrier.call_method("an edit", "chat.update", channel=channel, ts=ts, **message)
        except SlackRefused as refusal:
            if refusal.code not in BAD_BLOCKS and not isinstance(refusal, KeepsFailing):
                raise
            plainer: Json = message | {"blocks": []}
            await self._retrier.call_method(
                "a plainer edit", "chat.update", FALLBACK_TRIES, channel=channel, ts=ts, **plainer
            )

    async def _remove(self, removal: Remove) -> None:
        if removal.ts:
            await self._place.delete(removal.ts)
        elif found := await self._place.find(is_marked(removal.marker)):
            await self._place.delete(found["ts"])

    async def _settle_card(self, settlement: SettleCard) -> None:
        if landed := await self._services.store.deliveries.landed_card(settlement.card_id):
            place, card = landed
            await self._update(place["channel"], place["ts"], settled_card(card.message["blocks"], settlement.verdict))

    async def _unstream(self, unstream: Unstream) -> None:
        place = self._place
        if unstream.ts:
            await place.stop_stream(unstream.ts)
            await place.delete(unstream.ts)
            return

        def may_be_it(message: Json) -> bool:
            is_bare = not message.get("files") and blocks.marker_of(message.get("blocks") or []) is None
            return is_bare and float(message["ts"]) >= unstream.began - STREAM_SKEW_SECONDS

        if found := await place.find(may_be_it):
            was_open = await place.stop_stream(found["ts"])
            # An older message that is not streaming is somebody's answer.
            if was_open or float(found["ts"]) >= unstream.began:
                await place.delete(found["ts"])

    async def _set_session_status(self, change: SessionStatus) -> None:
        if not self._workspace.has_agent_view:
            return
        arguments: Json = {"channel_id": change.channel, "thread_ts": change.thread, **change.status}
        try:
            await self._retrier.call_method(
                "a session's status", "agents.sessions.setStatus", FALLBACK_TRIES, **arguments
            )
        except SlackRefused as refusal:
            if refusal.code in NO_AGENT_VIEW:
                self._workspace.has_agent_view = False


class Poster:
    """Gets one message into Slack: as it is, else in a plainer form, else its reader is told that it was refused."""

    def __init__(self, retrier: Retrier, post: Post) -> None:
        self._client = retrier.workspace.client
        self._retrier = retrier
        self._post = post
        self._place = PostingPlace(retrier, post.channel, post.thread)

    async def deliver(self) -> Json | None:
        """Gives where the message is, if it can be edited there. Raises `SlackRefused` if Slack took no form of it."""
        post = self._post
        if post.response_url and await self._respond(post.response_url):
            return None
        if post.stream and await self._end_stream(post.stream):
            return None
        try:
            return await self._say(self._place, post.message)
        except SlackRefused as refusal:
            if refusal.code == THREAD_GONE:
                raise
            if not refusal.code.startswith(CLOSED) or post.asked_in:
                return await self._give_notice(refusal)
            if post.thread is None or not post.may_redirect:
                raise
            return await self._redirect(refusal)

    async def _respond(self, url: str) -> bool:
        """Gives False if the URL has lapsed or keeps failing. The person's DM is then used, which is as private."""
        message = mrkdwn.without_markdown(self._post.message)
        if self._retrier.maybe_sent and await self._place.find(self._is_copy):
            return True
        try:
            await self._retrier.call("a private reply", lambda: self._client.respond(url, **message), FALLBACK_TRIES)
        except SlackRefused:
            return False
        return True

    async def _end_stream(self, ending: Json) -> bool:
        """Gives False if the stream has lapsed or will not take the rest, which must then go in a new message."""
        place = self._place

        async def attempt() -> None:
            if not (self._retrier.maybe_sent and await place.find(self._is_copy)):
                await self._client.call("chat.stopStream", channel=place.channel, **ending)

        try:
            await self._retrier.call("the end of a stream", attempt)
        except SlackRefused as refusal:
            if refusal.code != "message_not_in_streaming_state":
                await place.stop_stream(ending["ts"])
            return False
        return True

    async def _say(self, place: PostingPlace, message: Json) -> Json:
        """Retrier each form in turn, and raises the last one's refusal."""
        try:
            return await self._send(place, message, what="a message", limit=TRIES)
        except SlackRefused as first:
            refusal = first
        for form in mrkdwn.forms_of(message)[1:]:
            if refusal.code.startswith(CLOSED):
                break
            try:
                return await self._send(place, form, what="a plainer message", limit=FALLBACK_TRIES)
            except SlackRefused as later:
                refusal = later
        raise refusal

    async def _send(self, place: PostingPlace, form: Json, *, what: str, limit: int) -> Json:
        return await place.post(form, what=what, limit=limit, broadcast=self._post.broadcast, is_copy=self._is_copy)

    def _is_copy(self, other: Json) -> bool:
        post = self._post
        if post.stream and other["ts"] == post.stream["ts"]:
            # The stream gets its marker when it is ended.
            return blocks.marker_of(other.get("blocks") or []) is not None
        return self._place.is_copy_of(post.message)(other)

    async def _redirect(self, refusal: SlackRefused) -> Json:
        post = self._post
        their_dm = PostingPlace(self._retrier, post.user, None)
        why = blocks.context(f"I could not post this in <#{post.channel}> ({refusal.code}), so here it is.")
        return await self._say(their_dm, post.message | {"blocks": [why, *post.message["blocks"]]})

    async def _give_notice(self, refusal: SlackRefused) -> Json:
        """Raises `refusal` once the reader has been told, unless the message turns out to get through after all."""
        post = self._post
        if post.asked_in:
            words = f"Slack would not take a message that I was to post elsewhere ({refusal.code})."
        else:
            words = f"Slack would not take my message, even as plain text ({refusal.code}). Ask me for it as a file."
        place = place_for_notices(self._retrier)
        marker = (blocks.marker_of(post.message["blocks"]) or str(post.at)).removeprefix(blocks.MARKER)
        try:
            told = await place.post(
                blocks.notice(words, marker=f"{marker}:refused"), what="a notice", limit=FALLBACK_TRIES
            )
        except KeepsFailing as failure:
            # Then the fault is not in the message, and it is kept until Slack takes posts again.
            raise SlackDown(failure.code) from None
        except SlackRefused:
            raise refusal from None
        if not isinstance(refusal, KeepsFailing):
            raise refusal
        # Perhaps posting was down, and came back just in time for the notice.
        landed = await self._send(self._place, post.message, what="a message", limit=1)
        with suppress(SlackRefused):
            await place.delete(told["ts"])
        return landed
