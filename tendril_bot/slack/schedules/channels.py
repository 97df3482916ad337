"""What Slack says of a schedule's channels and people."""

from tendril_bot.domain import Caller, Destination, Person, Refusal, is_person
from tendril_bot.domain.when import Trigger
from tendril_bot.slack.api.client import SlackRefused
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.slack.readers import resolve_destination
from tendril_bot.store.schedules import Schedule


class SlackChannels:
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
        if trigger.scope and not (await self._workspaces.require(caller.workspace)).has_scope(trigger.scope):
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
            if not await workspace.channels.is_member(channel, user):
                raise Refusal(f"Schedule {schedule.id} uses a channel that its new owner would have to join first.")


async def is_admitted(workspace: Workspace, user: str, max_age: float) -> bool:
    """Looks the person up first, as `admit` would take any refusal of Slack's for a verdict on them."""
    try:
        await workspace.directory.profile(user, max_age, attempts=1)
        await workspace.directory.admit(user)
    except SlackRefused as refusal:
        if refusal.code != "user_not_found":
            raise
        return False
    except Refusal:
        return False
    return True
