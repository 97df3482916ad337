"""Who asks, who reads the answer, and what they may be shown, from what Slack says now.

The bot's token sees every channel that the bot is in, whoever asks, so Slack checks none of this for us.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

import structlog

from tendril_bot.domain import EVERYONE, HOME, Caller, Message, Person, Refusal, Session, dm_audience, is_person
from tendril_bot.services import Services
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace

log = structlog.get_logger()

MAX_LISTS = 3

# A `message` event has just said what kind of channel it is in. An `app_mention` has not.
EVENT_SECONDS = 5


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


class SlackLookup:
    """Lets the layers beneath the transport ask Slack again."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    async def refreshed(self, caller: Caller) -> Caller:
        if caller.place == caller.person.id:
            return caller
        channel = await self._workspace.channels.get_or_assume(caller.session.channel)
        if caller.audience == EVERYONE:
            caller = replace(caller, audience=channel.audience(caller.person.id))
        return replace(caller, has_outsiders=caller.has_outsiders or channel.has_outsiders)

    async def is_active(self, user: str) -> bool:
        return await self._workspace.directory.is_active(user)

    async def may_read(self, caller: Caller, audience: str, place: str) -> bool:
        readership = Readership(self._workspace, caller, place)
        kind, _, holder = audience.partition(":")
        try:
            if audience == EVERYONE:
                return not await readership.limited_places()
            if kind == "channel":
                return await readership.sees(await self._workspace.channels.get(holder))
        except SlackFailure as failure:
            log.warning("Slack did not say who reads a place, so it is shown nothing", reason=str(failure))
        return kind == "user" and readership.places == [holder]


async def turn_caller(services: Services, workspace: Workspace, message: Message) -> Caller:
    """Gives the caller of a stored message. Raises `Refusal` if the person may not use the bot."""
    session = message.session
    try:
        person = await workspace.directory.admit(message.user)
    except Refusal:
        await services.store.threads.drop_partner(session, message.user)
        raise
    if message.posting.response_url:
        return await private_caller(workspace, person, session.channel)
    return await thread_caller(workspace, person, session, EVENT_SECONDS if "channel_type" in message.spoken else 0)


async def thread_caller(workspace: Workspace, person: Person, session: Session, max_age: float = 0) -> Caller:
    """Gives the caller for a thread, which the whole channel reads."""
    channel = await workspace.channels.get_or_assume(session.channel, max_age)
    return Caller(
        session,
        person,
        channel.audience(person.id),
        has_outsiders=channel.has_outsiders,
        lookup=SlackLookup(workspace),
    )


async def private_caller(workspace: Workspace, person: Person, channel: str | None) -> Caller:
    """Gives the caller for a surface that only one person sees.

    What is run there counts as run in their DM. They also see the tools of the private channel that they are in.
    """
    here = EVERYONE
    if channel:
        here = (await workspace.channels.get_or_assume(channel)).audience(person.id)
    session = Session(workspace.id, channel or HOME, f"private-{person.id}")
    return Caller(session, person, dm_audience(person.id), also_sees=(here,), lookup=SlackLookup(workspace))


def channel_first(caller: Caller) -> Caller:
    """A name typed in a private channel means that channel's tool, as it does in a mention there."""
    [here] = caller.also_sees
    if here == EVERYONE:
        return caller
    return replace(caller, audience=here, also_sees=(caller.audience,))
