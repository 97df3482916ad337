"""Who reads a place in Slack, what they may be shown, and where a person may have something posted.

The bot's token sees every channel that the bot is in, whoever asks, so Slack checks none of this for us.
"""

import re
import time
from collections.abc import Iterable

from tendril_bot.domain import HOME, Caller, Destination, Refusal, is_person
from tendril_bot.domain.text import clip, one_line
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure, SlackRefused
from tendril_bot.slack.api.directory import Profile
from tendril_bot.slack.api.workspaces import Workspace

NAME_CHARS = 80
MAX_LISTS = 3
_PERSON = re.compile(r"<@([UW][A-Z0-9]+)(?:\|[^<>]*)?>|@?([UW](?=[A-Z]*[0-9])[A-Z0-9]{5,})")
_HERE = ("", "here", "this channel")
_ME = ("me", "@me")


class Readership:
    """Those who read some places, as Slack knows them now. A method raises `SlackFailure` if Slack will not say."""

    def __init__(self, workspace: Workspace, caller: Caller, place: str = "") -> None:
        """With no `place` it stands for the asker and everyone who gets their answer."""
        self._workspace = workspace
        self._caller = caller
        asker = caller.person.id
        here = caller.session.channel
        # Slack does not say whose a DM is, and the only one that the bot is asked in is the asker's.
        own_dm = here if here.startswith("D") else asker
        places = [place] if place else [*caller.readers.places, asker]
        self.places = list(dict.fromkeys(asker if each == own_dm else each for each in places))
        self._began = time.monotonic()
        self._limited: dict[str, frozenset[str] | None] = {}
        # The channels of those whose whole list has been fetched.
        self._joined: dict[str, frozenset[str]] = {}

    async def limited_places(self) -> list[str]:
        """Gives the places that a guest or someone from another organisation reads."""
        return [place for place in self.places if await self._limited_readers(place) != frozenset()]

    async def sees(self, source: Channel) -> bool:
        if source.is_dm:
            return source.id == self._caller.session.channel and self.places == [self._caller.person.id]
        places = [place for place in self.places if place != source.id]
        if source.is_private:
            # Anyone may be added to another channel later, so a private one is shown only to its members in person.
            return all(map(is_person, places)) and await self._are_members(places, source)
        for place in places:
            limited = await self._limited_readers(place)
            if limited is None or not await self._are_members(limited, source):
                return False
        return True

    async def visible(self, channels: Iterable[Channel]) -> list[Channel]:
        """Gives the channels that `sees` allows. One list for each of a few people spares a call for each channel."""
        people = list(filter(is_person, self.places))
        for place in self.places:
            people += sorted(await self._limited_readers(place) or ())
        for user in list(dict.fromkeys(people))[:MAX_LISTS]:
            self._joined[user] = await self._workspace.channels.of_person(user)
        return [channel for channel in channels if await self.sees(channel)]

    async def _limited_readers(self, place: str) -> frozenset[str] | None:
        """Gives those who see only the channels that they were put in, or None if they cannot be listed."""
        if place not in self._limited:
            self._limited[place] = await self._look_up_limited(place)
        return self._limited[place]

    async def _look_up_limited(self, place: str) -> frozenset[str] | None:
        directory = self._workspace.directory
        if is_person(place):
            profile = await directory.profile(place, self._age, attempts=1)
            return frozenset() if profile.is_full_member else frozenset([place])
        channel = await self._workspace.channels.get_or_assume(place, self._age)
        if channel.has_outsiders or channel.is_dm or channel.is_gone:
            return None
        return await directory.guests_among(await self._workspace.channels.members(place, self._age))

    async def _are_members(self, users: Iterable[str], source: Channel) -> bool:
        users = set(users)
        if any(source.id not in self._joined[user] for user in users & self._joined.keys()):
            return False
        users -= self._joined.keys()
        return not users or users <= await self._workspace.channels.members(source.id, self._age, strict=True)

    @property
    def _age(self) -> float:
        """What Slack has said since the question was put is not asked again."""
        return time.monotonic() - self._began


async def resolve_destination(workspace: Workspace, caller: Caller, to: str) -> Destination:
    """Finds the channel or the person that `to` names. Raises `Refusal` unless the asker may have me write there."""
    try:
        return await _resolve(workspace, caller, to.strip())
    except SlackFailure as failure:
        raise Refusal(f"Slack would not tell me about {clip(to) or 'this channel'} ({failure}). Try again.") from None


async def _resolve(workspace: Workspace, caller: Caller, to: str) -> Destination:
    asker = caller.person.id
    here = caller.session.channel
    if to.casefold() in _HERE or to == here:
        to = "me" if here == HOME else f"<#{here}>"
    if to.casefold() in _ME:
        return await _person(workspace, caller, asker)
    if match := _PERSON.fullmatch(to):
        return await _person(workspace, caller, match[1] or match[2])
    channel = None if to.startswith("@") else await workspace.channels.resolve(to)
    if channel and channel.is_dm and channel.id == here:
        # A command can be typed in any DM, and the only one that I can post in for its author is their own.
        return await _person(workspace, caller, asker)
    if channel and await workspace.channels.is_member(channel.id, asker):
        return _channel(caller, channel, to)
    if not to.startswith(("#", "<#")) and (user := await _named(workspace, to)):
        return await _person(workspace, caller, user)
    # One answer for all, so that it does not tell whether a private channel exists.
    raise Refusal(f"I can write to a person or a channel that you and I are both in, and {clip(to)} is neither.")


def _channel(caller: Caller, channel: Channel, typed: str) -> Destination:
    if not channel.takes_posts:
        raise Refusal(f"I cannot post in {clip(typed)}: it is archived, or I have not been invited to it.")
    name = f"#{channel.name}"
    # It is named where it was asked for, to people who may not know of it.
    is_hidden = caller.has_outsiders or (channel.is_private and not caller.readers.is_only(caller.person.id))
    if is_hidden or not channel.name:
        name = f"the {'private ' if channel.is_private else ''}channel {clip(typed)}"
    if channel.has_outsiders:
        name += " (shared with another organisation)"
    return Destination(channel.id, name, channel.has_outsiders)


async def _person(workspace: Workspace, caller: Caller, user: str) -> Destination:
    if user == caller.person.id:
        return Destination(user, f"the DM of {one_line(caller.person.name, NAME_CHARS) or user}")
    await require_full_member(workspace, caller.person.id)
    try:
        profile = await workspace.directory.profile(user, max_age=0, attempts=1)
    except SlackRefused as refusal:
        if refusal.code != "user_not_found":
            raise
        profile = None
    if profile is None or not profile.takes_messages:
        raise Refusal("I can write only to an active person of this organisation.")
    return Destination(user, f"the DM of {one_line(profile.name, NAME_CHARS)}")


async def require_full_member(workspace: Workspace, user: str) -> None:
    if not (await workspace.directory.profile(user, max_age=0, attempts=1)).is_full_member:
        raise Refusal("Only a full member of the workspace can have me write to another person.")


async def _named(workspace: Workspace, typed: str) -> str | None:
    wanted = typed.removeprefix("@").casefold()

    def is_meant(profile: Profile) -> bool:
        return profile.is_active and wanted in map(str.casefold, (profile.name, profile.real_name, profile.handle))

    found = list(filter(is_meant, await workspace.directory.everyone()))
    if len(found) > 1:
        raise Refusal(f"Several people are called {clip(typed)}. Get an id from slack.people.")
    return found[0].id if found else None
