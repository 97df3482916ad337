"""App Home: one person's tools, decisions, schedules, secrets and usage, within a view's 100 blocks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tendril_bot.control.schedules import describe
from tendril_bot.domain import EVERYONE, Approval, Json, Person, Tool, Usage
from tendril_bot.registry import Health
from tendril_bot.slack import blocks
from tendril_bot.slack.markdown import escape
from tendril_bot.slack.views import tools as tool_views
from tendril_bot.store.schedules import Schedule
from tendril_bot.store.secrets import Secret
from tendril_bot.wording import count

PAGE_SIZE = 15
MAX_DECISIONS = 5
MAX_SCHEDULES = 20
MAX_SECRETS = 20
EMPTY = (
    "*No tools yet.* Ask for something, and I will build the first one. Mention me in a channel, or send me a DM:\n"
    "• _What is on the front page of Hacker News?_\n• _Summarise this spreadsheet and chart it._\n"
    "• _Check our status page every hour and tell me when it changes._"
)


@dataclass(frozen=True)
class Place:
    """Where in the list a person is. It rides in the view, so the server keeps nothing."""

    query: str = ""
    page: int = 0


def home_view(place: Place, notice: list[Json], *sections: list[Json]) -> Json:
    body = [*notice, *(block for each in sections for block in each)]
    return {"type": "home", "blocks": body, "private_metadata": json.dumps(vars(place), ensure_ascii=False)}


def decisions(waiting: Sequence[Approval]) -> list[Json]:
    kinds = {
        "secret": "wants to use a secret",
        "write": "has a run to confirm",
        "change": "proposes a change to a tool",
    }
    rows = [
        blocks.section(
            f"{blocks.quiet_mention(each.requester)} {kinds[each.kind]}.", blocks.button("Review", "review", each.id)
        )
        for each in waiting[:MAX_DECISIONS]
    ]
    return [blocks.header(f"Waiting for you ({len(waiting)})"), *rows] if waiting else []


def tool_list(person: Person, place: Place, page: Sequence[Tool], total: int, health: dict[int, Health]) -> list[Json]:
    title = blocks.header(f"{'Matches' if place.query else 'Tools'} ({total:,})")
    if not total and not place.query:
        return [title, blocks.section(EMPTY)]
    box = blocks.text_input(place.query) | {"max_length": 200}
    search = blocks.field("search_tools", "Search", box, "Press Enter.", optional=True) | {"dispatch_action": True}
    rows = [
        block
        for tool in page
        for block in (blocks.section(tool_views.summary(tool, health.get(tool.id))), _tool_buttons(person, tool))
    ]
    moves = [blocks.button("Previous", "turn_page:back", place.page - 1)] if place.page else []
    moves += [blocks.button("Next", "turn_page:on", place.page + 1)] if (place.page + 1) * PAGE_SIZE < total else []
    moves += [blocks.button("Show all", "search_tools:clear", "all")] if place.query else []
    position = f"Page {place.page + 1} of {-(-total // PAGE_SIZE)}" if total else "Nothing matches."
    return [title, search, *rows, blocks.context(position), *([blocks.actions(*moves)] if moves else [])]


def schedule_list(person: Person, schedules: Sequence[Schedule]) -> list[Json]:
    def row(schedule: Schedule) -> Json:
        channel = schedule.message.session.channel
        text = f"{escape(describe(schedule))} {'In your DMs.' if channel.startswith('D') else f'In <#{channel}>.'}"
        if not person.manages(schedule.owner):
            return blocks.section(text)
        if not schedule.paused:
            return blocks.section(text, blocks.button("Cancel", "change_schedule", f"cancel:{schedule.id}"))
        options = [blocks.option(verb.title(), f"{verb}:{schedule.id}") for verb in ("resume", "cancel")]
        return blocks.section(text, {"type": "overflow", "action_id": "change_schedule", "options": options})

    rows = [row(each) for each in schedules[:MAX_SCHEDULES]] + _more(len(schedules) - MAX_SCHEDULES)
    none = blocks.context("No schedules. Ask me to do something regularly, or press Schedule under an answer.")
    return [blocks.header("Schedules"), *(rows or [none])]


def secret_list(person: Person, secrets: Sequence[Secret]) -> list[Json]:
    def row(secret: Secret) -> Json:
        serves = "the workspace" if secret.audience == EVERYONE else "your DMs"
        remove = blocks.button("Remove", "remove_secret", json.dumps([secret.name, secret.audience]))
        text = f"*{secret.name}* serves {serves}, toward {escape(', '.join(secret.hosts))}"
        return blocks.section(text, remove if person.manages(secret.owner) else None)

    own_first = sorted(secrets, key=lambda each: each.owner != person.id)
    rows = [row(each) for each in own_first[:MAX_SECRETS]] + _more(len(secrets) - MAX_SECRETS)
    return [blocks.header("Secrets"), *rows, blocks.actions(blocks.button("Add a secret", "add_secret", '["", ""]'))]


def usage_report(today: Usage, month: Usage, budget: int) -> list[Json]:
    def line(usage: Usage) -> str:
        cost = f", about ${usage.dollars:,.2f}" if usage.dollars else ""
        return f"{count(usage.tokens, 'token')} in {count(usage.model_calls, 'model call')}{cost}"

    limit = f" Your daily budget is {budget:,} tokens." if budget else ""
    return [blocks.header("Your usage"), blocks.context(f"Today: {line(today)}.{limit}\nLast 30 days: {line(month)}.")]


def _tool_buttons(person: Person, tool: Tool) -> Json:
    verbs = {"show": "Source", "history": "History"}
    if person.manages(tool.owner):
        verbs |= {"rollback": "Roll back"} if tool.version > 1 else {}
        verbs |= {"share": "Share"} if tool.audience != EVERYONE else {}
        verbs |= {"remove": "Remove"}
    if person.is_admin:
        verbs |= {"enable": "Enable"} if tool.disabled else {"disable": "Disable"}
    return blocks.actions(*(blocks.button(label, f"tool:{verb}", tool.name) for verb, label in verbs.items()))


def _more(hidden: int) -> list[Json]:
    return [blocks.context(f"… and {hidden:,} more.")] if hidden > 0 else []
