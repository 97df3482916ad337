"""The rows in which people oversee what runs: schedules, lasting approvals, the audit record and spend."""

from tendril_bot.domain import EVERYONE, PROVIDED, Json, Person, Usage, dm_audience
from tendril_bot.domain.text import clip, count
from tendril_bot.schedules.timing import describe
from tendril_bot.slack.home.views import usage_words
from tendril_bot.slack.tools.views import when
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.audit import AuditEntry
from tendril_bot.store.consents import Permission
from tendril_bot.store.facts import Fact
from tendril_bot.store.schedules import Schedule

LIST_CHARS = 300


def admin_heading() -> list[Json]:
    audit = blocks.button("Audit record", "see_more", "audit")
    return [blocks.section("*For admins.* What is private to others is shown without its content.", audit)]


def schedule_row(schedule: Schedule, *, with_content: bool) -> Json:
    text = f"{escape(describe(schedule, with_content=with_content))} By {blocks.quiet_mention(schedule.owner)}"
    if with_content and not schedule.session.channel.startswith("D"):
        text += f", in <#{escape(schedule.session.channel)}>"
    revoke = blocks.button("Revoke", "revoke_schedule", schedule.id)
    question = f"Schedule {schedule.id} is cancelled for good, and its owner is told."
    return blocks.section(f"{text}.", blocks.confirmed(revoke, question))


def permission_row(person: Person, permission: Permission) -> Json:
    holder = blocks.quiet_mention(permission.holder)
    tool = _permitted_tool(person, permission)
    secret = f"*{escape(permission.secret)}*"
    match permission.kind:
        case "grant":
            text = f"Grant: {tool} may use the secret {secret}."
        case "always":
            text = f"Always allow: {holder} runs {tool} without being asked."
        case "channel":
            text = f"Channel: {holder} lets a channel see what their own {secret} gives: <#{permission.channel}>."
    return blocks.section(text, blocks.button("Revoke", "revoke_permission", permission.key))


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


def spend_row(user: str, month: Usage, today: Usage) -> Json:
    return blocks.context(f"{blocks.quiet_mention(user)}: {usage_words(month)}. Today: {count(today.tokens, 'token')}.")


def spend_summary(month: Usage, today: Usage, budget: int) -> Json:
    text = f"Everyone, in the last 30 days: {usage_words(month)}. Today: {usage_words(today)}."
    if budget:
        text += f" The workspace's daily budget is {budget:,} tokens."
    return blocks.context(text)


def runs_row(tool: str, runs: int) -> Json:
    name = f"*{escape(tool)}*" if tool else "Private tools"
    return blocks.context(f"{name}: {count(runs, 'run')}")


def runs_summary(runs: int) -> Json:
    return blocks.context(f"{count(runs, 'run')} with no model in the last 30 days, which cost no tokens.")


def _permitted_tool(person: Person, permission: Permission) -> str:
    """Names a tool only to those who may use it, and to whoever chose Always allow for it."""
    is_own_choice = permission.kind == "always" and permission.holder == person.id
    if is_own_choice or permission.tool_audience in (EVERYONE, PROVIDED, dm_audience(person.id)):
        return f"*{escape(permission.tool)}* v{permission.version}"
    kind, _, holder = permission.tool_audience.partition(":")
    if kind == "user":
        return f"a private tool of {blocks.quiet_mention(holder)}"
    if kind == "channel":
        return f"a tool of <#{escape(holder)}>"
    return "a one-off"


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


def fact_row(person: Person, fact: Fact) -> Json:
    about = f"Fact {fact.id} · {_audience(fact)} · said by {blocks.quiet_mention(fact.author)} · {when(fact.saved_at)}"
    text = f"“{escape(fact.text)}”\n{about}"
    if not person.manages(fact.author):
        return blocks.section(text)
    delete = blocks.button("Delete", "delete_fact", fact.id)
    return blocks.section(text, blocks.confirmed(delete, "I will no longer remember this. It cannot be undone."))


def _audience(fact: Fact) -> str:
    if fact.audience == EVERYONE:
        return "for the workspace"
    if fact.audience == dm_audience(fact.author):
        return "for you alone"
    return f"for <#{escape(fact.channel)}>"
