"""What kind of place a channel is, and who is in it.

Slack is asked afresh while its rate limit has room. In a rush, an answer from the last few seconds serves,
except for a `strict` question, which waits for Slack.
"""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import structlog

from tendril_bot.domain import EVERYONE, Json, channel_audience, dm_audience
from tendril_bot.domain.people import WebAddress
from tendril_bot.slack.api.client import SlackClient, SlackFailure, SlackRefused

T = TypeVar("T")

MAX_ENTRIES = 20_000

log = structlog.get_logger()

RUSH_SECONDS = 10
MEMBERS_RUSH_SECONDS = 60
NAMES_SECONDS = 300
PAGE_SIZE = 999
ATTEMPTS = 3
TYPES = "public_channel,private_channel"

_REFERENCE = re.compile(r"<#([A-Z0-9]+)(?:\|[^<>]*)?>|#?([CGD](?=[A-Z]*[0-9])[A-Z0-9]{5,})")


class Cache(Generic[T]):
    def __init__(self) -> None:
        self._entries: dict[str, tuple[float, T]] = {}
        self._lookups: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: str, look_up: Callable[[], Awaitable[T]], max_age: float) -> T:
        """Gives a value that is at most `max_age` seconds old. Those who ask together share one look-up."""
        oldest = time.monotonic() - max_age
        async with self._lookups.setdefault(key, asyncio.Lock()):
            if key in self._entries and self._entries[key][0] >= oldest:
                return self._entries[key][1]
            asked_at = time.monotonic()
            value = await look_up()
            self.put(key, value, asked_at)
            return value

    def last_known(self, key: str) -> T | None:
        return self._entries[key][1] if key in self._entries else None

    def is_fresh(self, key: str, max_age: float) -> bool:
        return key in self._entries and self._entries[key][0] >= time.monotonic() - max_age

    def put(self, key: str, value: T, at: float | None = None) -> None:
        """Keeps a value that was true at the time `at`, unless a later one is known."""
        if at is None:
            at = time.monotonic()
        if key in self._entries and self._entries[key][0] > at:
            return
        self._entries.pop(key, None)
        self._entries[key] = (at, value)
        if len(self._entries) > MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]

    def drop(self, key: str) -> None:
        self._entries.pop(key, None)


@dataclass(frozen=True)
class Channel:
    id: str
    # Empty if Slack has not told us.
    name: str = ""
    # True of DMs and group DMs too.
    is_private: bool = True
    is_dm: bool = False
    is_group_dm: bool = False
    # It is shared with another organisation, or one has been invited.
    has_outsiders: bool = False
    is_archived: bool = False
    # It is deleted, or it is private and the bot is not in it. Slack does not say which.
    is_gone: bool = False
    has_bot: bool = True
    purpose: str = ""

    @classmethod
    def of(cls, info: Json) -> "Channel":
        return cls(
            id=info["id"],
            name=info.get("name") or "",
            is_private=bool(info.get("is_private") or info.get("is_mpim")),
            is_group_dm=bool(info.get("is_mpim")),
            has_outsiders=bool(info.get("is_ext_shared") or info.get("is_pending_ext_shared")),
            is_archived=bool(info.get("is_archived")),
            # Slack leaves this out where it lists only the bot's own channels.
            has_bot=bool(info.get("is_member", True)),
            purpose=(info.get("purpose") or {}).get("value") or (info.get("topic") or {}).get("value") or "",
        )

    @property
    def takes_posts(self) -> bool:
        return self.has_bot and not self.is_archived

    def audience(self, user: str) -> str:
        if self.is_dm:
            return dm_audience(user)
        if self.is_private:
            return channel_audience(self.id)
        return EVERYONE


class Channels:
    """Each method raises `SlackFailure` if Slack will not say, unless it tells what it gives instead."""

    def __init__(self, client: SlackClient, team: str) -> None:
        self._client = client
        self._team = team
        self._facts: Cache[Channel] = Cache()
        self._members: Cache[frozenset[str]] = Cache()
        self._lists: Cache[list[Channel]] = Cache()
        self._address: WebAddress | None = None

    async def get(self, channel: str, max_age: float = 0, *, strict: bool = False) -> Channel:
        if channel.startswith("D"):
            return Channel(channel, is_dm=True)
        if strict:
            facts = await self._ask_about(channel)
            self._facts.put(channel, facts)
            return facts
        if not self._client.limiter.has_room("conversations.info"):
            max_age = max(max_age, RUSH_SECONDS)
        return await self._facts.get(channel, lambda: self._look_up(channel), max_age)

    async def get_or_assume(self, channel: str, max_age: float = 0) -> Channel:
        """A channel that cannot be looked up counts as private, and as shared unless it was last seen not to be."""
        try:
            return await self.get(channel, max_age)
        except SlackFailure as failure:
            log.warning("a channel could not be looked up, and counts as private", channel=channel, reason=str(failure))
            known = self._facts.last_known(channel) or Channel(channel, has_outsiders=True)
            return replace(known, is_private=True)

    def note(self, channel: str, channel_type: str | None, has_outsiders: bool | None = None) -> None:
        """Keeps what an event says of its channel, which saves a look-up. A mention does not say if it is private."""
        if channel.startswith("D"):
            return
        known = self._facts.last_known(channel)
        facts = replace(known or Channel(channel), is_gone=False, has_bot=True)
        if has_outsiders is not None:
            facts = replace(facts, has_outsiders=has_outsiders)
        if channel_type:
            is_private = channel_type != "channel"
            self._facts.put(channel, replace(facts, is_private=is_private, is_group_dm=channel_type == "mpim"))
        elif facts != known:
            self._facts.drop(channel)
            self._facts.put(channel, facts, at=-math.inf)

    async def with_name(self, channel: Channel) -> Channel:
        """Adds the name, which events leave out, if the rate limit has room."""
        if (
            channel.name
            or channel.is_dm
            or channel.is_group_dm
            or not self._client.limiter.has_room("conversations.info")
        ):
            return channel
        known = self._facts.last_known(channel.id)
        if not (known and known.name):
            known = await self.get_or_assume(channel.id)
        return replace(channel, name=known.name)

    async def public_name(self, channel: str) -> str:
        """A private channel's name is not everyone's to see, so it stays an id. So does any name in a rush."""
        if not self._client.limiter.has_room("conversations.info"):
            return channel
        facts = await self.with_name(await self.get_or_assume(channel, RUSH_SECONDS))
        if facts.is_private:
            return channel
        return facts.name or channel

    async def resolve(self, reference: str, *, strict: bool = False) -> Channel | None:
        """Finds the channel for `#name`, a bare name, an id or `<#C…|name>`. The asker may have no right to it."""
        reference = reference.strip()
        if match := _REFERENCE.fullmatch(reference):
            channel = await self.get(match[1] or match[2], strict=strict)
            return None if channel.is_gone else channel
        name = reference.removeprefix("#").strip().casefold()
        for max_age in (NAMES_SECONDS, 0):
            for method in ("users.conversations", "conversations.list"):
                for listed in await self._listed(method, max_age):
                    if listed.name.casefold() != name:
                        continue
                    # The name may have passed to another channel since it was listed.
                    channel = await self.get(listed.id, strict=strict)
                    if channel.name.casefold() == name:
                        return channel
        return None

    async def joined(self) -> list[Channel]:
        """Gives the channels that the bot is in, as they are now."""
        return await self._listed("users.conversations", max_age=0)

    async def listed(self) -> list[Channel]:
        """Gives every public channel, and the private ones that the bot is in."""
        return await self._listed("conversations.list", max_age=0)

    async def of_person(self, user: str) -> frozenset[str]:
        """Gives the ids of a person's channels, but for private ones that the bot is not in."""
        pages = self._client.pages("users.conversations", user=user, types=TYPES, limit=PAGE_SIZE, team_id=self._team)
        return frozenset([info["id"] async for page in pages for info in page["channels"]])

    async def members(self, channel: str, max_age: float = 0, *, strict: bool = False) -> frozenset[str]:
        """Gives nobody for a channel that is gone, and for a DM, whose member Slack does not tell us."""
        if channel.startswith("D"):
            return frozenset()
        if not (strict or self._client.limiter.has_room("conversations.members")):
            max_age = max(max_age, MEMBERS_RUSH_SECONDS)
        return await self._members.get(channel, lambda: self._look_up_members(channel), max_age)

    async def permalink(self, channel: str, ts: str, thread: str | None = None) -> str:
        """Gives a message's link, and never fails."""
        return (await self.address(channel, ts)).link(channel, ts, thread)

    async def address(self, channel: str, ts: str) -> WebAddress:
        """Learns the workspace's address from any one message's link, so that Slack is asked only once."""
        if self._address is None:
            try:
                reply = await self._client.optional("chat.getPermalink", channel=channel, message_ts=ts)
                self._address = WebAddress(reply["permalink"].partition("/archives/")[0])
            except SlackFailure as failure:
                log.info("a link uses Slack's general address", reason=str(failure))
        return self._address or WebAddress()

    async def _look_up(self, channel: str) -> Channel:
        if not self._client.limiter.has_room("conversations.info"):
            # One call covers all of the bot's channels, so that a rush in many of them does not wait.
            with suppress(SlackFailure):
                for listed in await self._listed("users.conversations", RUSH_SECONDS):
                    if listed.id == channel:
                        return listed
        return await self._ask_about(channel)

    async def _ask_about(self, channel: str) -> Channel:
        try:
            reply = await self._client.call_with_retries("conversations.info", attempts=ATTEMPTS, channel=channel)
        except SlackRefused as refusal:
            if refusal.code != "channel_not_found":
                raise
            return Channel(channel, is_gone=True, has_bot=False)
        return Channel.of(reply["channel"])

    async def _look_up_members(self, channel: str) -> frozenset[str]:
        pages = self._client.pages("conversations.members", channel=channel, limit=PAGE_SIZE)
        try:
            return frozenset([user async for page in pages for user in page["members"]])
        except SlackRefused as refusal:
            if refusal.code != "channel_not_found":
                raise
            return frozenset()

    async def _listed(self, method: str, max_age: float) -> list[Channel]:
        async def look_up() -> list[Channel]:
            asked_at = time.monotonic()
            pages = self._client.pages(method, types=TYPES, limit=PAGE_SIZE, team_id=self._team)
            channels = [Channel.of(info) async for page in pages for info in page["channels"]]
            for channel in channels:
                self._facts.put(channel.id, channel, asked_at)
            return channels

        if not self._client.limiter.has_room(method):
            max_age = max(max_age, RUSH_SECONDS)
        return await self._lists.get(method, look_up, max_age)
