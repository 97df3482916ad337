"""What is deleted, and when: old sessions, a person's private data, and what a removed workspace must not keep."""

import asyncio
import time
from typing import Final

import structlog

from tendril_bot.domain import Caller, Person, Refusal, Session, dm_audience
from tendril_bot.sandbox import Folder
from tendril_bot.services import Services
from tendril_bot.store.usage import REPORT_DAYS

log = structlog.get_logger()

PAUSE_REASON: Final = "uninstalled"


async def expire_sessions(services: Services) -> None:
    """Deletes the sessions that have been idle for too long, and the other rows that are of no more use."""
    store = services.store
    since = time.time() - services.settings.session_days * 86_400
    # However seldom a schedule fires, it may need its thread's files.
    kept = {schedule.session for schedule in await store.schedules.everywhere()}
    for session in set(await services.sessions.idle_since(since)) - kept:
        # A message or a schedule may have woken it while the others were being deleted.
        if await services.sessions.is_idle(session, since):
            await _delete_files(services, session)
            async with store.transaction(session.workspace):
                if await services.sessions.is_idle(session, since):
                    await services.sessions.delete([session])
    await store.cleanup.delete_leftovers(since)
    await store.cleanup.delete_orphans()
    await store.secrets.links.delete_expired()
    await store.usage.delete_run_counts(older_than_days=REPORT_DAYS)


async def forget(services: Services, caller: Caller) -> tuple[int, int]:
    """Deletes all that is private to this person, but for their secrets. Gives the numbers of sessions and tools."""
    store = services.store
    workspace = caller.workspace
    user = caller.person.id
    audience = dm_audience(user)
    sessions = await services.sessions.private_to(workspace, user)
    unfinished = [*await store.messages.in_state("queued"), *await store.messages.in_state("running")]
    if {message.session for _, message in unfinished}.intersection(sessions):
        raise Refusal("I am still working on something of yours. Stop it or let it finish, then try again.")

    await _delete_schedules(services, workspace, audience)
    for session in sessions:
        await _delete_files(services, session)
    await services.sessions.delete(sessions)
    await store.cleanup.delete_orphans()
    await store.cleanup.delete_person(workspace, user)
    tools = await services.registry.management.forget(workspace, user)
    await services.audit.record(caller, "forgot", user)
    await store.erase_deleted()
    return len(sessions), tools


async def uninstall(services: Services, workspace: str) -> None:
    """Deletes a workspace's credentials, schedules and facts. Tools and the audit record stay, for an export."""
    store = services.store
    async with store.transaction(workspace):
        await _delete_schedules(services, workspace)
        await store.cleanup.delete_workspace(workspace)


async def _delete_schedules(services: Services, workspace: str, audience: str | None = None) -> None:
    for schedule in await services.store.schedules.in_workspace(workspace):
        if audience in (None, schedule.audience):
            await services.store.schedules.delete(schedule)


async def _delete_files(services: Services, session: Session) -> None:
    """Call it before deleting the session's row, which is how a folder is found again after a crash."""
    settings = services.settings
    for path in (settings.session_dir(session), settings.outgoing_dir(session)):
        await asyncio.to_thread(Folder(path, settings).delete)


async def note_removal(services: Services, workspace: str, cause: str) -> None:
    """Deletes the token and pauses the schedules. Doing it twice changes nothing."""
    store = services.store
    async with store.transaction(workspace):
        await store.installations.delete(workspace)
        if not await store.installations.add_removal(workspace, time.time()):
            return
        for schedule in await store.schedules.in_workspace(workspace):
            await store.schedules.pause(schedule, PAUSE_REASON)
        await _audit(services, workspace, "uninstalled", cause)
    days = services.settings.reinstall_days
    log.warning("the app was removed; its data waits for a reinstall", workspace=workspace, cause=cause, days=days)


async def note_installation(services: Services, workspace: str) -> None:
    """Resumes the schedules that a removal paused, if there was one."""
    async with services.store.transaction(workspace):
        if await services.store.installations.delete_removal(workspace):
            for schedule in await services.store.schedules.in_workspace(workspace):
                if schedule.pause_reason == PAUSE_REASON:
                    await services.schedules.restart(schedule)
            await _audit(services, workspace, "reinstalled", "app")


async def expire_removals(services: Services) -> None:
    """Deletes the secrets and schedules of the workspaces that did not come back in time."""
    installations = services.store.installations
    before = time.time() - services.settings.reinstall_days * 86_400
    for workspace in await installations.removed(before):
        async with services.store.transaction(workspace):
            if await installations.delete_removal(workspace, before):
                await uninstall(services, workspace)
                await _audit(services, workspace, "purged", "secrets and schedules")


async def _audit(services: Services, workspace: str, action: str, subject: str) -> None:
    await services.audit.record(Caller(Session(workspace, "", ""), Person("slack")), action, subject)
