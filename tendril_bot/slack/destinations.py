"""Where a person may have something posted, now or on a schedule."""

import re

from tendril_bot.domain import HOME, Caller, Destination, Person, Refusal, is_person
from tendril_bot.domain.text import clip, one_line
from tendril_bot.domain.when import Trigger
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure, SlackRefused
from tendril_bot.slack.api.directory import NAME_CHARS, Profile
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.store.schedules import Schedule

_PERSON = re.compile(r"<@([UW][A-Z0-9]+)(?:\|[^<>]*)?>|@?([UW](?=[A-Z]*[0-9])[A-Z0-9]{5,})")
_HERE = ("", "here", "this channel")
_ME = ("me", "@me")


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
    if channel and asker in await workspace.channels.members(channel.id):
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
    is_hidden = caller.readers.has_outsiders or (channel.is_private and not caller.readers.is_only(caller.person.id))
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


class SlackChannels:
    """What the planning of a schedule asks of Slack."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    async def destination(self, caller: Caller, to: str) -> Destination:
        workspace = await self._workspaces.require(caller.workspace)
        destination = await resolve_destination(workspace, caller, to)
        try:
            if is_person(destination.id):
                await workspace.directory.admit(destination.id)
        except Refusal:
            raise Refusal(f"A schedule writes only to people who may use me, and {destination.id} may not.") from None
        return destination

    async def require_watchable(self, caller: Caller, trigger: Trigger) -> None:
        if trigger.scope and not (await self._workspaces.require(caller.workspace)).identity.has_scope(trigger.scope):
            raise Refusal(
                f"This installation lacks the scope {trigger.scope}, so I never hear of a {trigger.name}."
                " An admin can add it by reinstalling me with today's manifest."
            )
        if trigger.name == "message" and caller.session.channel.startswith("D"):
            raise Refusal("I answer every message in a DM already. Set this up in the channel that it should watch.")

    async def heir(self, caller: Caller, named: str) -> Person:
        workspace = await self._workspaces.require(caller.workspace)
        user = (await self.destination(caller, named)).id
        if not is_person(user) or not (await workspace.directory.profile(user)).is_full_member:
            raise Refusal("The new owner must be a full member of this workspace.")
        return await workspace.directory.admit(user)

    async def require_member(self, schedule: Schedule, user: str) -> None:
        workspace = await self._workspaces.require(schedule.session.workspace)
        for channel in schedule.channels:
            if user not in await workspace.channels.members(channel):
                raise Refusal(f"Schedule {schedule.id} uses a channel that its new owner would have to join first.")
