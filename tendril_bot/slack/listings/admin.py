"""The lists with which an admin oversees the workspace."""

import asyncio
from collections.abc import Collection
from functools import partial

import structlog

from tendril_bot.domain import EVERYONE, Usage
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.views import oversight
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.store.usage import REPORT_DAYS

log = structlog.get_logger()

# A modal must open within three seconds of the click.
LOOKUP_SECONDS = 1.5


async def _all_schedules(viewer: Viewer, window: Window) -> Rows:
    admin = viewer.caller.person.id
    schedules = await viewer.services.schedules.all_in(viewer.caller)
    page = window.of(schedules)
    from_public = [schedule for schedule in page if schedule.audience == EVERYONE and schedule.owner != admin]
    public = await _public_channels(viewer) if from_public else set()
    rows = []
    for schedule in page:
        channels = {schedule.session.channel, schedule.to or schedule.session.channel}
        is_public = schedule.audience == EVERYONE and channels <= public
        rows.append(oversight.schedule_row(schedule, with_content=is_public or schedule.owner == admin))
    return Rows(rows, len(schedules))


async def _public_channels(viewer: Viewer) -> set[str]:
    """Asks afresh, since a channel may have turned private. Gives none if Slack does not say in time."""
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            return {channel.id for channel in await viewer.workspace.channels.joined() if not channel.is_private}
    except (SlackFailure, TimeoutError) as failure:
        log.warning("the channels could not be listed, and count as private", reason=repr(failure))
        return set()


async def _audit(viewer: Viewer, window: Window, *, secret_uses: bool) -> Rows:
    """The query is `@` and a person's id, or the name of a tool or a secret."""
    name, _, actor = window.query.partition("@")
    entries = await viewer.services.store.admin_audit.newest(
        viewer.caller.workspace,
        offset=window.offset,
        limit=window.limit + 1,
        actor=actor,
        name=name,
        secret_uses=secret_uses,
    )
    rows = [oversight.audit_row(entry) for entry in entries[: window.limit]]
    return Rows(rows, window.offset + len(entries), is_counted=False)


async def _spend(viewer: Viewer, window: Window) -> Rows:
    usage = viewer.services.store.usage
    month = await usage.by_person(viewer.caller.workspace, REPORT_DAYS)
    today = await usage.by_person(viewer.caller.workspace, days=1)
    rows = [oversight.spend_row(user, month[user], today.get(user, Usage())) for user in window.of(list(month))]
    budget = viewer.services.settings.daily_tokens_per_workspace
    summary = oversight.spend_summary(_total(month.values()), _total(today.values()), budget)
    return Rows(rows, len(month), above=[summary])


def _total(usages: Collection[Usage]) -> Usage:
    return Usage(
        model_calls=sum(usage.model_calls for usage in usages),
        tokens=sum(usage.tokens for usage in usages),
        dollars=sum(usage.dollars or 0 for usage in usages),
    )


async def _runs_without_model(viewer: Viewer, window: Window) -> Rows:
    runs = await viewer.services.store.usage.runs_without_model(viewer.caller.workspace, REPORT_DAYS)
    rows = [oversight.runs_row(tool, runs[tool]) for tool in window.of(list(runs))]
    return Rows(rows, len(runs), above=[oversight.runs_summary(sum(runs.values()))])


ALL_SCHEDULES = PagedList(
    "all_schedules",
    "Everyone's schedules",
    _all_schedules,
    empty="Nobody has a schedule or a trigger.",
    for_admins=True,
)
SECRET_USES = PagedList(
    "secret_uses",
    "Workspace secrets used",
    partial(_audit, secret_uses=True),
    empty="No run has used a workspace secret.",
    for_admins=True,
)
SPEND = PagedList("spend", "Spend by person", _spend, empty="Nobody has used the model.", for_admins=True)
WITHOUT_MODEL = PagedList(
    "without_model",
    "Ran with no model",
    _runs_without_model,
    empty="Scheduled tools, Run, Run again and `/tendril run` count here.",
    for_admins=True,
)
AUDIT = PagedList(
    "audit", "Audit record", partial(_audit, secret_uses=False), empty="No entry matches.", for_admins=True
)
