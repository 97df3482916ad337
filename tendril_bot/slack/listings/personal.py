"""The lists that everyone has."""

from tendril_bot.memory.rules import managed_range
from tendril_bot.slack.approvals.views import decisions
from tendril_bot.slack.schedules.views import schedule_list
from tendril_bot.slack.secrets.views import secret_list
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.oversight import fact_row, permission_row


async def _decisions(viewer: Viewer, window: Window) -> Rows:
    waiting = await viewer.services.approvals.waiting_for(viewer.caller)
    return Rows([decisions([decision])[-1] for decision in window.of(waiting)], len(waiting))


async def _schedules(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    schedules = await viewer.services.schedules.visible(viewer.caller)
    schedules.sort(key=lambda schedule: schedule.owner != person.id)
    return Rows([schedule_list(person, [schedule])[-1] for schedule in window.of(schedules)], len(schedules))


async def _facts(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    facts = await viewer.services.recall.search(managed_range(viewer.caller), window.query)
    if not window.query:
        facts.sort(key=lambda fact: fact.author != person.id)
    return Rows([fact_row(person, fact) for fact in window.of(facts)], len(facts))


async def _secrets(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    secrets = await viewer.services.vault.visible(viewer.caller)
    secrets.sort(key=lambda secret: secret.owner != person.id)
    _, *rows, controls = secret_list(person, secrets[window.offset :], window.limit)
    return Rows(rows[: window.limit], len(secrets), below=[controls])


async def _permissions(viewer: Viewer, window: Window) -> Rows:
    permissions = await viewer.services.approvals.permissions(viewer.caller)
    rows = [permission_row(viewer.caller.person, permission) for permission in window.of(permissions)]
    return Rows(rows, len(permissions))


DECISIONS = PagedList("decisions", "Waiting for you", _decisions)
SCHEDULES = PagedList(
    "schedules",
    "Schedules",
    _schedules,
    empty="No schedules. Ask me to do something regularly, or press Schedule under an answer.",
)
FACTS = PagedList("facts", "Memory", _facts, empty="No facts. Tell me “remember that…”, and I will.")
SECRETS = PagedList("secrets", "Secrets", _secrets, empty="No secrets. A tool can use one and never read it.")
# An admin's has everyone's.
PERMISSIONS = PagedList("permissions", "Lasting approvals", _permissions)
