"""Approval cards: what is asked, of whom, and with exactly what code or arguments."""

import hashlib
from collections.abc import Sequence
from functools import partial

from tendril_bot.domain import EVERYONE, OPERATOR, PROVIDED, Approval, Json, Person, Tool, dm_audience
from tendril_bot.domain.text import clip
from tendril_bot.running import question
from tendril_bot.running.question import Evidence
from tendril_bot.slack.tools.views import permissions
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.consents import Permission

# With these, a card stays within `blocks.MESSAGE_CHARS`. Arguments are never cut, and code gets what they leave.
LISTING_CHARS = 6000
MIN_CODE_CHARS = 300
FAMILY_CHARS = 800
MAX_LISTINGS = 4
MAX_CODE_BUTTONS = 15
# The block that is true only while the card waits.
WAITING_BLOCK = "waiting"
CODE_NOT_SHOWN = "Not all of the code is shown here. The buttons open it."


def accept_value(approval: Approval, diff: str) -> str:
    """Binds Accept to the diff that was shown, which is out of date once the tool has another current version."""
    return f"{approval.id}:{hashlib.sha256(diff.encode()).hexdigest()[:16]}"


def card(
    approval: Approval, evidence: Evidence, *, requester: str, deciders: str, link: str = "", with_code: bool = True
) -> Json:
    """Builds a card. `requester` and `deciders` are plain text, and `link` leads to the thread that asked.

    Without code, for readers from another organisation, it shows only what is to be done.
    """
    tool = evidence.tool
    title = question.title(approval, tool)
    about = escape(" ".join(question.sentences(approval, evidence, requester)))
    waiting = f"Waiting for approval by {escape(deciders)}."
    arguments = question.arguments(approval)

    body = [blocks.marked(blocks.section(f"*{title}*\n{about}"))]
    if tool.kind not in ("built_in", "skill"):
        body.append(blocks.context(permissions(tool.definition)))
    if evidence.family:
        runs = "\n".join(f"Runs {member.label}. {permissions(member.definition)}" for member in evidence.family)
        body.append(blocks.context(clip(runs, FAMILY_CHARS)))
    body += blocks.code(arguments, LISTING_CHARS // blocks.TEXT_CHARS)
    held = tool.held if approval.kind == "change" else ""
    if with_code:
        body += blocks.code(held, 1)
        body += _listings(evidence, room=LISTING_CHARS - len(arguments) - len(held))
    elif held:
        body.append(blocks.context("Review it in my Home tab to see what has changed."))
    elif evidence.listings:
        body.append(blocks.context(CODE_NOT_SHOWN))
    if link:
        body.append(blocks.context(f"<{link}|Open the thread>"))
    body.append(blocks.context(waiting) | {"block_id": WAITING_BLOCK})
    body.append(blocks.actions(*_decision_buttons(approval, evidence), *_code_buttons(approval, evidence)))
    return {"text": blocks.fallback(title), "blocks": body}


def decider_names(approval: Approval, names: Sequence[str]) -> str:
    """Says who may decide, given the names of those to whom the card is put."""
    if approval.is_with_admins or (approval.decider == OPERATOR.id and approval.decider != approval.requester):
        return "an admin (here, or in my Home tab)"
    if approval.kind == "change" or (approval.needs and approval.needs[0].kind == "grant"):
        return f"{names[0]} or an admin"
    return clip(" or ".join(names), 300)


def settled_card(card: list[Json], verdict: str) -> Json:
    kept = [block for block in card if block["type"] != "actions" and block.get("block_id") != WAITING_BLOCK]
    return {"text": blocks.fallback(verdict), "blocks": [*kept, blocks.context(f"*{escape(verdict)}*")]}


async def _decisions(viewer: Viewer, window: Window) -> Rows:
    waiting = await viewer.services.approvals.waiting_for(viewer.caller)
    return window.rows(waiting, lambda decision: _decision_row(*decision))


async def _permissions(viewer: Viewer, window: Window) -> Rows:
    lasting = await viewer.services.approvals.permissions(viewer.caller)
    return window.rows(lasting, partial(_permission_row, viewer.caller.person))


DECISIONS = PagedList("decisions", "Waiting for you", _decisions)
# An admin's has everyone's.
PERMISSIONS = PagedList("permissions", "Lasting approvals", _permissions)


def _decision_row(approval: Approval, tool: Tool) -> Json:
    wishes = {
        "secret": "wants {} to use a secret",
        "write": "has a run of {} to confirm",
        "change": "proposes {}",
        "host": "wants {} to reach a new host",
    }
    wish = wishes[approval.kind].format(f"*{tool.label}*")
    review = blocks.button("Review", "review", approval.id)
    return blocks.section(f"{blocks.quiet_mention(approval.requester)} {wish}.", review)


def _permission_row(person: Person, permission: Permission) -> Json:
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


def _listings(evidence: Evidence, room: int) -> list[Json]:
    listings = evidence.listings[:MAX_LISTINGS]
    if not listings:
        return []
    if room // len(listings) < MIN_CODE_CHARS:
        return [blocks.context(CODE_NOT_SHOWN)]
    share = room // len(listings)
    shown = []
    for listing in listings:
        if listing.is_diff:
            shown.append(blocks.context(f"What has changed in {listing.tool.label}:"))
        elif listing.tool != evidence.tool:
            shown.append(blocks.context(f"The code of {listing.tool.label}:"))
        shown += blocks.code(listing.text[:share], LISTING_CHARS // blocks.TEXT_CHARS)
        if len(listing.text) > share:
            shown.append(blocks.context(f"… and {len(listing.text) - share:,} more characters."))
    if len(evidence.listings) > MAX_LISTINGS:
        shown.append(blocks.context(CODE_NOT_SHOWN))
    return shown


def _decision_buttons(approval: Approval, evidence: Evidence) -> list[Json]:
    if approval.kind == "change":
        diff = "".join(listing.text for listing in evidence.listings)
        return [
            blocks.button("Accept", "approve", accept_value(approval, diff), "primary"),
            blocks.button("Decline", "deny", approval.id),
        ]
    buttons = [blocks.button("Approve", "approve", approval.id, "primary")]
    if approval.always is not None:
        buttons.append(blocks.button("Always allow", "always_allow", approval.id))
    return [*buttons, blocks.button("Deny", "deny", approval.id, "danger")]


def _code_buttons(approval: Approval, evidence: Evidence) -> list[Json]:
    buttons = []
    if evidence.tool.has_source:
        buttons.append(blocks.button("View code", "review_code", approval.id))
    # Those that want a secret come first, lest they be left out.
    listed = [listing.tool for listing in evidence.listings]
    scripts = sorted((tool for tool in evidence.family if tool.kind == "script"), key=lambda tool: tool not in listed)
    for number, tool in enumerate(scripts[:MAX_CODE_BUTTONS]):
        buttons.append(blocks.button(f"View {tool.label}", f"review_code_{number}", f"{approval.id}:{tool.version_id}"))
    return buttons
