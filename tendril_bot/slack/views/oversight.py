"""The lists with which an admin oversees the workspace: the audit record, and what was spent."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from tendril_bot.domain import Json, Usage
from tendril_bot.domain.text import clip, count
from tendril_bot.slack.home.views import usage_words
from tendril_bot.slack.tools.views import when
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.audit import AuditEntry
from tendril_bot.store.usage import REPORT_DAYS

LIST_CHARS = 300


def admin_heading() -> list[Json]:
    audit = blocks.button("Audit record", "see_more", "audit")
    return [blocks.section("*For admins.* What is private to others is shown without its content.", audit)]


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
    rows = [audit_row(entry) for entry in entries[: window.limit]]
    return Rows(rows, window.offset + len(entries), is_counted=False)


def audit_row(entry: AuditEntry) -> Json:
    words = f"{_actor(entry)} {escape(entry.action.replace('_', ' '))} {_subject(entry)}"
    if entry.channel.startswith(("C", "G")):
        words += f" in <#{escape(entry.channel)}>"
    elif entry.is_place_known and not entry.channel and entry.action in ("started", "ran"):
        words += " in private"
    facts = [when(entry.at), words]
    if entry.outcome not in ("", "ok"):
        facts.append(escape(clip(entry.outcome, LIST_CHARS)))
    if entry.without_model:
        facts.append("no model")
    if entry.secrets:
        facts.append(f"with {escape(clip(', '.join(entry.secrets), LIST_CHARS))}")
    if entry.hosts:
        facts.append(escape(clip(", ".join(entry.hosts), LIST_CHARS)))
    return blocks.context(" · ".join(facts))


def _actor(entry: AuditEntry) -> str:
    if entry.actor == "slack":
        return "Slack"
    return blocks.quiet_mention(entry.actor)


def _subject(entry: AuditEntry) -> str:
    if entry.action == "forgot":
        return "their private data"
    if not entry.subject:
        return "something private"
    name = f"*{escape(clip(entry.subject, LIST_CHARS))}*"
    return f"{name} v{entry.version}" if entry.version else name


async def _spend(viewer: Viewer, window: Window) -> Rows:
    usage = viewer.services.store.usage
    month = await usage.by_person(viewer.caller.workspace, REPORT_DAYS)
    today = await usage.by_person(viewer.caller.workspace, days=1)

    def row(user: str) -> Json:
        tokens_today = count(today.get(user, Usage()).tokens, "token")
        return blocks.context(f"{blocks.quiet_mention(user)}: {usage_words(month[user])}. Today: {tokens_today}.")

    summary = f"Everyone, in the last 30 days: {_total(month.values())}. Today: {_total(today.values())}."
    if budget := viewer.services.settings.daily_tokens_per_workspace:
        summary += f" The workspace's daily budget is {budget:,} tokens."
    return replace(window.rows(list(month), row), above=[blocks.context(summary)])


def _total(usages: Collection[Usage]) -> str:
    total = Usage(
        model_calls=sum(usage.model_calls for usage in usages),
        tokens=sum(usage.tokens for usage in usages),
        dollars=sum(usage.dollars or 0 for usage in usages),
    )
    return usage_words(total)


async def _runs_without_model(viewer: Viewer, window: Window) -> Rows:
    runs = await viewer.services.store.usage.runs_without_model(viewer.caller.workspace, REPORT_DAYS)

    def row(tool: str) -> Json:
        name = f"*{escape(tool)}*" if tool else "Private tools"
        return blocks.context(f"{name}: {count(runs[tool], 'run')}")

    summary = f"{count(sum(runs.values()), 'run')} with no model in the last 30 days, which cost no tokens."
    return replace(window.rows(list(runs), row), above=[blocks.context(summary)])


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
