"""Gets one message into Slack: as it is, else in a plainer form, else its reader is told that it was refused."""

from contextlib import suppress

from tendril_bot.domain import Json
from tendril_bot.slack.api.client import SlackDown, SlackRefused
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.place import THREAD_GONE, PostingPlace
from tendril_bot.slack.delivery.retrier import FALLBACK_TRIES, TRIES, KeepsFailing, Retrier
from tendril_bot.slack.views import blocks, mrkdwn
from tendril_bot.store.deliveries import Addressed, Post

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


class Poster:
    def __init__(self, workspace: Workspace, retrier: Retrier, post: Post) -> None:
        self._workspace = workspace
        self._client = workspace.client
        self._retrier = retrier
        self._post = post
        self._place = PostingPlace(workspace, retrier, post.channel, post.thread, since=post.at)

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
                await stop_stream(self._workspace, self._retrier, place.channel, ending["ts"])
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
        their_dm = PostingPlace(self._workspace, self._retrier, post.user, None, since=post.at)
        why = blocks.context(f"I could not post this in <#{post.channel}> ({refusal.code}), so here it is.")
        return await self._say(their_dm, post.message | {"blocks": [why, *post.message["blocks"]]})

    async def _give_notice(self, refusal: SlackRefused) -> Json:
        """Raises `refusal` once the reader has been told, unless the message turns out to get through after all."""
        post = self._post
        if post.asked_in:
            words = f"Slack would not take a message that I was to post elsewhere ({refusal.code})."
        else:
            words = f"Slack would not take my message, even as plain text ({refusal.code}). Ask me for it as a file."
        place = place_for_notices(self._workspace, self._retrier, post)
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


def place_for_notices(workspace: Workspace, retrier: Retrier, payload: Addressed) -> PostingPlace:
    """Gives where a failure is reported: where the request was made, and never to another channel's readers."""
    channel, thread = payload.asked_in or (payload.channel, payload.thread)
    return PostingPlace(workspace, retrier, channel, thread, since=payload.at)


async def stop_stream(workspace: Workspace, retrier: Retrier, channel: str, ts: str) -> bool:
    """Ends a stream with no more text. Gives whether it was still open."""
    try:
        await retrier.call(
            "the end of a stream",
            lambda: workspace.client.call("chat.stopStream", channel=channel, ts=ts),
            FALLBACK_TRIES,
        )
    except SlackRefused:
        return False
    return True
