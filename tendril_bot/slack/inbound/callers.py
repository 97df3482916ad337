"""Who is asking and who will read the answer, from what Slack says now."""

from dataclasses import replace

import structlog

from tendril_bot.domain import EVERYONE, HOME, Caller, Message, Person, Refusal, Session, dm_audience
from tendril_bot.services import Services
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.readers import Readership

log = structlog.get_logger()

# A `message` event has just said what kind of channel it is in. An `app_mention` has not.
EVENT_SECONDS = 5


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
    max_age = 0
    if "channel_type" in message.spoken:
        max_age = EVENT_SECONDS
    return await thread_caller(workspace, person, session, max_age)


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
