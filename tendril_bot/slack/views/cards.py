"""Approval cards: what is asked, of whom, and with exactly what code or arguments."""

import hashlib
from collections.abc import Sequence

from tendril_bot.consent import cards
from tendril_bot.consent.cards import Evidence, Part
from tendril_bot.domain import OPERATOR, Approval, Definition, Json
from tendril_bot.domain.text import clip, well_formed
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape

# With these, a card stays within `blocks.MESSAGE_CHARS`. Whatever is cut is whole under Details.
LISTING_CHARS = 6000
FIELDS_CHARS = 6500
MAX_LINES = 150
DETAILS_BLOCKS = 35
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


def card_message(approval: Approval, evidence: Evidence, names: dict[str, str], link: str, with_code: bool) -> Json:
    """`names` has everyone whom it names, and `link` leads to the thread that asked.

    Without code, for readers from another organisation, a proposed change is only named.
    """
    tool = evidence.tool
    title = cards.title(approval, tool)

    def named(text: str) -> str:
        """Only a built-in takes ids as people."""
        return blocks.with_names(text, lambda user: names.get(user, user)) if tool.kind == "built_in" else text

    about = escape(named(" ".join(cards.sentences(approval, evidence, names[approval.requester]))))
    parts = [
        Part(part.heading, [(label, named(text)) for label, text in part.fields]) for part in cards.parts(approval)
    ]
    body = [blocks.marked(blocks.section(f"*{title}*\n{about}")), *_labelled(parts)]
    if tool.kind not in ("built_in", "skill"):
        body.append(blocks.context(permissions(tool.definition)))
    if evidence.family:
        runs = "\n".join(f"Runs {member.label}. {permissions(member.definition)}" for member in evidence.family)
        body.append(blocks.context(clip(runs, FAMILY_CHARS)))
    if approval.kind == "change" and with_code:
        body += [*blocks.code(tool.held, 1), *_listings(evidence, room=LISTING_CHARS - len(tool.held))]
    elif approval.kind == "change":
        body.append(blocks.context("Review it in my Home tab to see what has changed."))
    if link:
        body.append(blocks.context(f"<{link}|Open the thread>"))
    deciders = _decider_names(approval, [names[user] for user in approval.deciders])
    body.append(blocks.context(f"Waiting for approval by {escape(deciders)}.") | {"block_id": WAITING_BLOCK})
    body.append(blocks.actions(*_decision_buttons(approval, evidence), *_code_buttons(approval, evidence)))
    return {"text": blocks.fallback(title), "blocks": body}


def details(approval: Approval, evidence: Evidence) -> Json:
    """Builds the view with the exact JSON, and with the code that wants a secret or has changed."""
    exact = cards.as_json(approval)
    shown = DETAILS_BLOCKS
    while blocks.size(exact[: shown * blocks.TEXT_CHARS]) > DETAILS_BLOCKS * blocks.TEXT_CHARS:
        shown -= 1
    return blocks.modal("Details", [*blocks.code(exact, shown), *_listings(evidence, room=LISTING_CHARS)])


def permissions(definition: Definition) -> str:
    hosts = "any public host"
    if definition.hosts is not None:
        hosts = ", ".join(definition.hosts) or "no network"
    facts = [f"Hosts: {clip(hosts, 1200)}"]
    if definition.secrets:
        facts.append(f"Secrets: {clip(', '.join(definition.secrets), 800)}")
    else:
        facts.append("No secrets")
    if definition.writes:
        facts.append("Can change things")
    elif definition.secrets:
        facts.append("Uses them only to read")
    if definition.uses:
        facts.append(f"Calls: {clip(', '.join(definition.uses), 500)}")
    return escape(" · ".join(facts))


def _labelled(parts: Sequence[Part]) -> list[Json]:
    """Rich text is never parsed, so a value stays text. In a batch, every heading comes before any field."""
    room = FIELDS_CHARS
    headed = []
    for part in parts[:MAX_LINES]:
        if len(part.heading) < room:
            room -= len(part.heading) + 1
            headed.append(part)
    is_whole = len(headed) == len(parts)
    lines = MAX_LINES - len(headed)
    runs: list[Json] = []
    for part in headed:
        share = room if len(parts) == 1 else min(room, max(FIELDS_CHARS // len(parts), MIN_CODE_CHARS))
        runs += [_run(f"{part.heading}\n", is_bold=True)] if len(parts) > 1 else []
        for label, value in part.fields:
            shown = clip(value, share - len(label)) if share - len(label) > 10 and lines else None
            is_whole &= shown == value
            if shown is not None:
                runs += [_run(f"{label}: ", is_bold=True), _run(f"{shown}\n", is_bold=False)]
                used = len(label) + len(shown) + 3
                share, room, lines = share - used, room - used, lines - 1
    body = [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": runs}]}] if runs else []
    return body if is_whole else [*body, blocks.context("Not all of it fits here. Details has the rest.")]


def _run(text: str, *, is_bold: bool) -> Json:
    return {"type": "text", "text": well_formed(text)} | ({"style": {"bold": True}} if is_bold else {})


def _decider_names(approval: Approval, names: Sequence[str]) -> str:
    """Says who may decide, given the names of those to whom the card is put."""
    if approval.is_with_admins or (approval.decider == OPERATOR.id and approval.decider != approval.requester):
        return "an admin (here, or in my Home tab)"
    if approval.kind == "change" or (approval.needs and approval.needs[0].kind == "grant"):
        return f"{names[0]} or an admin"
    return clip(" or ".join(names), 300)


def settled_card(card: list[Json], verdict: str) -> Json:
    kept = [block for block in card if block["type"] != "actions" and block.get("block_id") != WAITING_BLOCK]
    return {"text": blocks.fallback(verdict), "blocks": [*kept, blocks.context(f"*{escape(verdict)}*")]}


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
    return [
        *buttons,
        blocks.button("Deny", "deny", approval.id, "danger"),
        blocks.button("Withdraw", "withdraw", approval.id),
        blocks.button("Details", "review_details", approval.id),
    ]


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
