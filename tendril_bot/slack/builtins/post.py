"""`slack.post`, the built-in that posts a message outside the thread. It goes through the outbox, once."""

import asyncio
import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import suppress

from tendril_bot.domain import Definition, Destination, Invoke, Json, Message, Refusal, dm_audience
from tendril_bot.domain.text import count
from tendril_bot.running.built_ins import BuiltIn, Needs
from tendril_bot.running.context import RunContext
from tendril_bot.services import Services
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.slack.delivery.files import MAX_UPLOADS, OutgoingFiles
from tendril_bot.slack.delivery.outbox import Address, Outbox
from tendril_bot.slack.destinations import resolve_destination
from tendril_bot.slack.inbound.content import MENTION
from tendril_bot.slack.reply.answer import MAX_PARTS, Mentions, answer_messages, posted_for
from tendril_bot.slack.views import blocks, markdown
from tendril_bot.store.deliveries import Delivery, Payload, Post, Upload

MAX_TEXT_CHARS = 30_000
MAX_POSTS = 20
# The share of a run's time limit for which it waits for Slack to take the post.
WAITING_SHARE = 0.5
POLL_SECONDS = 0.05
ON_ITS_WAY = "Slack is slow to take it. It is stored, and will be posted once. Do not send it again."

POST = Definition(
    "slack.post",
    "Posts Markdown `text` and `files` (paths) outside this thread. `to` is a #channel, a person's id, or me;"
    " by default this channel. Gives the link.",
    triggers=("post this in a channel", "send a message to a colleague", "announce something", "DM me the result"),
    hosts=(),
    parameters={
        "type": "object",
        "properties": {
            "to": {"type": "string", "maxLength": 200},
            "text": {"type": "string", "maxLength": MAX_TEXT_CHARS},
            "files": {"type": "array", "items": {"type": "string", "maxLength": 500}, "maxItems": MAX_UPLOADS},
        },
        "additionalProperties": False,
    },
)


class Posts:
    def __init__(self, services: Services, workspaces: Workspaces, outbox: Outbox) -> None:
        self._settings = services.settings
        self._store = services.store
        self._workspaces = workspaces
        self._outbox = outbox
        self.built_in = BuiltIn(POST, self._run, needs=self._needs)

    async def _needs(self, args: Json, context: RunContext) -> Needs:
        if not args.get("text", "").strip() and not args.get("files"):
            raise Refusal("Give `text` or `files` to post.")
        _parts(markdown.defuse(args.get("text", "")), args)
        target = await self._target(args, context)
        if target.id == context.caller.person.id or _is_this_channel(target, context):
            return Needs(changes=True)
        confirm = f"It will post exactly this in {target.name}, and say that it is for {context.caller.person.name}."
        return Needs(changes=True, confirm=confirm, place=target.id)

    async def _run(self, args: Json, context: RunContext) -> str:
        request = context.cause
        if request is None:
            raise Refusal("slack.post works only for a request that was made in Slack.")
        workspace = await self._workspaces.require(context.caller.workspace)
        target = await self._target(args, context)
        files = await asyncio.to_thread(self._read_files, request, args.get("files", []))
        request_key = _digest([request.session.id, request.root])
        fingerprints = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
        key = _digest([request_key, target.id, args.get("text", ""), fingerprints])

        earlier = await self._store.posts.fate(key)
        if earlier is None and await self._store.posts.count(request_key) >= MAX_POSTS:
            raise Refusal(f"Nothing was posted. One request may make {MAX_POSTS} posts. Put more in each.")
        if earlier is None or earlier.refusal:
            byline = posted_for(context.caller.person.name, request.schedule_id)
            people = await self._may_mention(workspace, request, args.get("text", ""), context)
            text = await Mentions(workspace, people).written(await context.flow.disarmed(args.get("text", "")))
            first, *others = answer_messages(_parts(text, args), [blocks.context(byline)])
            payloads: list[Payload] = [Post(message=first, key=key), *(Post(message=message) for message in others)]
            payloads += await asyncio.to_thread(self._set_aside, request, files, byline)
            # Without `im:write`, a lost post can be looked for only in a DM whose own id is known.
            is_this_dm = context.caller.audience == dm_audience(target.id) and not context.caller.also_sees
            address = Address.of(request).top_of(request.session.channel if is_this_dm else target.id)
            deliveries = [address.delivery_of(payload, lane=f":to:{target.id}") for payload in payloads]
            await self._store_once(key, request_key, deliveries)
        return await self._link_once_posted(workspace, key)

    async def _target(self, args: Json, context: RunContext) -> Destination:
        workspace = await self._workspaces.require(context.caller.workspace)
        return await resolve_destination(workspace, context.caller, args.get("to", ""))

    def _read_files(self, request: Message, paths: Sequence[str]) -> dict[str, bytes]:
        outgoing = OutgoingFiles(self._settings, request.session)
        files = {path: outgoing.original(path) for path in paths}
        for path, data in files.items():
            if not data:
                raise Refusal(f"Nothing was posted. {path} is empty, and Slack takes no empty file.")
        return files

    async def _may_mention(self, workspace: Workspace, request: Message, text: str, context: RunContext) -> set[str]:
        wanted = set(MENTION.findall(text))
        if _is_typed_by_the_asker(context):
            return wanted
        people = {request.user, *request.posting.mention}
        if request.schedule_id is not None or wanted <= people:
            return people
        session = request.session
        people.update(MENTION.findall(request.text), (await self._store.sessions.seen(session)).people)
        if request.spoken and not wanted <= people:
            # Those who have spoken since the last turn are stored only when this one ends.
            with suppress(SlackFailure):
                async for message in workspace.client.replies(session.channel, session.thread):
                    people.add(message.get("user") or "")
        return people

    def _set_aside(self, request: Message, files: dict[str, bytes], byline: str) -> list[Upload]:
        outgoing = OutgoingFiles(self._settings, request.session)
        return [
            Upload(session=request.session, path=path, copy_name=outgoing.add(path, data), comment=byline)
            for path, data in files.items()
        ]

    async def _store_once(self, key: str, request_key: str, deliveries: list[Delivery]) -> None:
        # A request can be retried for as long as its thread is kept.
        await self._store.posts.delete_older(time.time() - self._settings.session_days * 86_400)
        async with self._store.transaction(key):
            if await self._store.posts.claim(key, request_key):
                await self._outbox.send(deliveries)

    async def _link_once_posted(self, workspace: Workspace, key: str) -> str:
        """Another replica may be the one that delivers it, so the database is what tells."""
        deadline = time.monotonic() + self._settings.tool_timeout * WAITING_SHARE
        while time.monotonic() < deadline:
            fate = await self._store.posts.fate(key)
            if fate and fate.place:
                return await workspace.channels.permalink(fate.place["channel"], fate.place["ts"])
            if fate and fate.refusal:
                raise Refusal(f"Slack refused the post ({fate.refusal}).")
            await asyncio.sleep(POLL_SECONDS)
        return ON_ITS_WAY


def _is_this_channel(target: Destination, context: RunContext) -> bool:
    """A command runs as if in the asker's DM, so what its tool comes up with is not for the channel to see."""
    if target.id != context.caller.session.channel:
        return False
    return not context.caller.also_sees or _is_typed_by_the_asker(context)


def _is_typed_by_the_asker(context: RunContext) -> bool:
    cause = context.cause
    is_direct = cause is not None and isinstance(cause.work, Invoke) and cause.work.call.name == POST.name
    return is_direct and bool(context.caller.also_sees)


def _parts(text: str, args: Json) -> list[str]:
    parts = markdown.split(markdown.narrowed(text))
    if len(parts) > MAX_PARTS:
        raise Refusal(f"Nothing was posted. This text would take more than {MAX_PARTS} messages. Post it as a file.")
    return parts or [f"Attached: {count(len(args['files']), 'file')}."]


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
