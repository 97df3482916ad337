"""What Slack says of a schedule's channels when it is set up."""

from tendril_bot.domain import Caller, Destination, Refusal, is_person
from tendril_bot.domain.when import Trigger
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.readers import resolve_destination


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
