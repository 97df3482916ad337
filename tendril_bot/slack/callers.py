"""The caller behind a surface that only one person sees."""

from tendril_bot.domain import EVERYONE, Caller, Person, Session, dm_audience
from tendril_bot.slack.workspaces import Workspace

HOME = "home"


async def private_caller(workspace: Workspace, person: Person, channel: str | None) -> Caller:
    """A slash command or App Home shows a person their DM tools, beside those of the private channel they are in."""
    own = dm_audience(person.id)
    here = await workspace.directory.audience(channel, person.id) if channel else EVERYONE
    session = Session(workspace.id, channel or HOME, f"private-{person.id}")
    return Caller(session, person, own if here == EVERYONE else here, also_sees=(own,))
