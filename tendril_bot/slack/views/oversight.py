"""What the workspace has spent, for its admins."""

from collections.abc import Collection
from dataclasses import replace

from tendril_bot.domain import Json, Usage
from tendril_bot.domain.text import count
from tendril_bot.slack.home.views import usage_words
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.usage import REPORT_DAYS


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


SPEND = PagedList("spend", "Spend by person", _spend, empty="Nobody has used the model.", for_admins=True)
WITHOUT_MODEL = PagedList(
    "without_model",
    "Ran with no model",
    _runs_without_model,
    empty="Scheduled tools, Run, Run again and `/tendril run` count here.",
    for_admins=True,
)
