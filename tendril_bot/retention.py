"""What is deleted, and when: old sessions, a person's private data, and an uninstalled workspace's credentials."""

import asyncio
import time
from collections.abc import Sequence

from tendril_bot.domain import Caller, Refusal, Session, dm_audience
from tendril_bot.sandbox import Folder
from tendril_bot.services import Services
from tendril_bot.store.installations import InstallationStore
from tendril_bot.store.messages import MessageStore
from tendril_bot.store.secrets import SecretStore
from tendril_bot.store.state import delete_state


async def expire_sessions(services: Services) -> None:
    await _delete(services, await services.sessions.idle_since(time.time() - services.settings.session_days * 86_400))


async def forget(services: Services, caller: Caller) -> tuple[int, int]:
    """Deletes this person's DM sessions, files, tools, tool state and schedules. Returns the sessions and tools."""
    workspace, audience = caller.workspace, dm_audience(caller.person.id)
    sessions = await services.sessions.of_audience(workspace, audience)
    if any(message.session in sessions for _, message in await MessageStore(services.db).in_state("running")):
        raise Refusal("I am still working on one of your DMs. Stop it or let it finish, then try again.")
    await services.schedules.delete_all(workspace, audience)
    await _delete(services, sessions)
    await delete_state(services.db, workspace, audience)
    tools = await services.registry.forget(workspace, caller.person.id)
    await services.audit.record(caller, "forgot", caller.person.id)
    return len(sessions), tools


async def uninstall(services: Services, workspace: str) -> None:
    """Tools and the audit record stay, for a reinstall or an export."""
    async with services.db.transaction():
        await services.schedules.delete_all(workspace)
        await SecretStore(services.db).delete_workspace(workspace)
        await InstallationStore(services.db).delete(workspace)


async def _delete(services: Services, sessions: Sequence[Session]) -> None:
    # Files go first: the row is how a folder is found again after a crash.
    for session in sessions:
        await asyncio.to_thread(Folder(services.settings.session_dir(session), services.settings).delete)
        await services.sessions.delete([session])
