"""What a person has spent, and for admins what the workspace has."""

from collections.abc import Collection
from dataclasses import replace

from tendril_bot.domain import Caller, Json, Usage
from tendril_bot.domain.text import count
from tendril_bot.services import Services
from tendril_bot.slack.interaction import Interaction
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window, show_lists
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.usage import REPORT_DAYS


async def command(typed: Interaction, rest: str) -> None:
    if typed.person.is_admin:
        await show_lists(typed, SPEND, WITHOUT_MODEL)
    else:
        await typed.show("Your usage", await own_usage(typed.services, await typed.in_private()))


async def own_usage(services: Services, caller: Caller) -> list[Json]:
    today = await services.budgets.spent(caller, days=1)
    month = await services.budgets.spent(caller, days=REPORT_DAYS)
    budget = services.settings.daily_tokens_per_person
    limit = f" Your daily budget is {budget:,} tokens." if budget else ""
    text = f"Today: {_in_words(today)}.{limit}\nLast 30 days: {_in_words(month)}."
    return [blocks.header("Your usage"), blocks.context(text)]


def _in_words(usage: Usage) -> str:
    words = f"{count(usage.tokens, 'token')} in {count(usage.model_calls, 'model call')}"
    if usage.dollars:
        words += f", about ${usage.dollars:,.2f}"
    return words


async def _spend(viewer: Viewer, window: Window) -> Rows:
    usage = viewer.services.store.usage
    month = await usage.by_person(viewer.caller.workspace, REPORT_DAYS)
    today = await usage.by_person(viewer.caller.workspace, days=1)

    def row(user: str) -> Json:
        tokens_today = count(today.get(user, Usage()).tokens, "token")
        return blocks.context(f"{blocks.quiet_mention(user)}: {_in_words(month[user])}. Today: {tokens_today}.")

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
    return _in_words(total)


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
