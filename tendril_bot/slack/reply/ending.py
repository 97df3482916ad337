"""What a finished turn leaves in Slack: its answer in parts, and its files."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tendril_bot.domain import Done, Json, Message, Readers, Refusal
from tendril_bot.domain.text import receipt, well_formed
from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.files import MAX_UPLOADS, OutgoingFiles
from tendril_bot.slack.delivery.outbox import MAX_PRIVATE_PARTS, Address
from tendril_bot.slack.reply.answer import (
    MAX_PARTS,
    Mentions,
    answer_controls,
    answer_message,
    answer_messages,
    notice_blocks,
    notices_message,
    posted_for,
)
from tendril_bot.slack.reply.live_answer import LiveAnswer
from tendril_bot.slack.views import blocks, markdown
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.deliveries import Delivery, Post, Upload

WHOLE_ANSWER = "answer.md"
DETAILS_WITHHELD = "People from another organisation read this channel, so the details are left out."


@dataclass(frozen=True)
class TurnEnding:
    services: Services
    workspace: Workspace
    message: Message
    done: Done
    mentions: Mentions
    notices: Sequence[str]
    readers: Readers

    async def posts(self, stream: LiveAnswer | None) -> list[Delivery]:
        """Gives the answer's messages. The first ends the stream, if that has shown the answer's start."""
        # Splitting is bounded by what could be shown, however long the answer is.
        room = MAX_PARTS * markdown.PART_BYTES
        text = markdown.narrowed(await self.mentions.written(self._text[:room]))
        sent = stream.shown_of(text) if stream else ""
        parts = markdown.split(text, len(sent)) or ["…"]
        notices = self._notices
        attached = []
        if len(parts) > MAX_PARTS or len(self._text) > room:
            del parts[1:]
            attached = await self._whole_answer(notices)

        messages = answer_messages(parts, await self._footer(notices))
        posts = [Post(message=message, broadcast=self._is_broadcast) for message in messages]
        deliveries = []
        if stream and sent:
            posts[0] = _ending_of(stream, sent, parts[0], footer=messages[0]["blocks"][1:])
        elif stream:
            deliveries += stream.take_down()
        deliveries += self._addressed(posts)
        if self._destination and notices:
            # They are for the schedule's owner, and may speak of what the other channel must not see.
            deliveries.append(Address.of(self.message).post(notices_message(notices)))
        return deliveries + attached

    def with_notices(self, cards: list[Delivery]) -> list[Delivery]:
        """Adds the notices to the first card, for a turn that ends with no answer."""
        notices = self._notices
        if not notices:
            return cards
        first, *others = cards
        post = first.payload
        assert isinstance(post, Post)
        body = [*post.message["blocks"], *notice_blocks(notices)]
        if blocks.size(body) > blocks.MESSAGE_CHARS:
            return [self._address.post(notices_message(notices)), *cards]
        longer = post.model_copy(update={"message": post.message | {"blocks": body}})
        return [replace(first, payload=longer), *others]

    async def uploads(self) -> list[Delivery]:
        deliveries = []
        for path in self.done.files[:MAX_UPLOADS]:
            deliveries.append(self._upload(path, await asyncio.to_thread(self._outgoing.keep, path)))
        return deliveries

    @property
    def _destination(self) -> str | None:
        """Where a schedule was told to post. Its failures stay in the thread where it was set up."""
        has_content = bool(self.done.text.strip() or self.done.files)
        if self.done.outcome != "answered" or not has_content:
            return None
        return self.message.posting.to

    @cached_property
    def _address(self) -> Address:
        address = Address.of(self.message)
        if self._destination:
            return address.top_of(self._destination)
        return address

    @property
    def _is_broadcast(self) -> bool:
        return self.message.posting.broadcast and self.done.outcome == "answered"

    @property
    def _outgoing(self) -> OutgoingFiles:
        return OutgoingFiles(self.services.settings, self.message.session)

    @cached_property
    def _text(self) -> str:
        text = self.done.text
        if not text.strip():
            return "Done." if self.done.files else "It ran, and printed nothing."
        if self.readers.has_outsiders and self.done.outcome != "answered" and "\n" in text.strip():
            # The first line says what happened. A tool's error and the list of steps come after it.
            headline = text.strip().partition("\n")[0]
            return f"{headline.removesuffix(':').removesuffix('.')}. {DETAILS_WITHHELD}"
        return text

    @property
    def _notices(self) -> list[str]:
        notices = list(self.notices)
        if (left_out := len(self.done.files) - MAX_UPLOADS) > 0:
            notices.insert(0, f"An answer carries at most {MAX_UPLOADS} files. Ask for the other {left_out} as a zip.")
        return notices

    async def _footer(self, notices: Sequence[str]) -> list[Json]:
        if self._destination:
            name = await self.workspace.directory.name(self.message.user)
            return [blocks.context(posted_for(name, self.message.schedule_id))]
        done = self.done
        words = receipt(done, with_detail=not self.readers.has_outsiders) if done.seconds else "Tendril"
        to_connect = await self.services.vault.to_connect(self.message, done)
        controls = answer_controls(self.message, done, to_connect, in_thread=self._address.is_own_thread)
        return [*notice_blocks(notices), blocks.context(escape(words)), *controls]

    def _addressed(self, posts: list[Post]) -> list[Delivery]:
        address = self._address
        if address.response_url is None or len(posts) <= MAX_PRIVATE_PARTS:
            return [address.delivery_of(post) for post in posts]
        pointer = Post(message=blocks.notice("The answer is long, so it is in your DM with me."))
        their_dm = replace(address, response_url=None)
        return [address.delivery_of(pointer), *(their_dm.delivery_of(post) for post in posts)]

    async def _whole_answer(self, notices: list[str]) -> list[Delivery]:
        """Gives the answer as a file, and adds to `notices` why only its start is shown."""
        why = f"This is only the start of an answer that would take more than {MAX_PARTS} messages."
        try:
            copy_name = await asyncio.to_thread(self._outgoing.add, WHOLE_ANSWER, well_formed(self._text).encode())
        except Refusal as refusal:
            notices.insert(0, f"{why} I could not attach the rest. {refusal}")
            return []
        notices.insert(0, f"{why} All of it is in {WHOLE_ANSWER}.")
        return [self._upload(WHOLE_ANSWER, copy_name)]

    def _upload(self, path: str, copy_name: str | None) -> Delivery:
        address = self._address
        if self._is_broadcast:
            # Slack cannot show a file that is in a thread in its channel as well.
            address = address.top_of(address.channel)
        upload = Upload(session=self.message.session, path=path, copy_name=copy_name)
        return address.delivery_of(upload, lane=":files")


def _ending_of(stream: LiveAnswer, sent: str, first_part: str, footer: list[Json]) -> Post:
    """Gives the post that ends a stream. Its message is used only if the stream has lapsed."""
    rest = first_part[len(sent) :]
    return Post(
        message=answer_message(markdown.continuation(sent, rest), footer),
        stream={"ts": stream.ts, "markdown_text": rest or None, "blocks": footer},
    )
