"""An approval, worded for the operator's terminal, editor or MCP client."""

from dataclasses import dataclass
from typing import Literal

from tendril_bot.consent.cards import as_json, gather_evidence, parts, sentences
from tendril_bot.domain import Approval, Tool
from tendril_bot.domain.text import fenced
from tendril_bot.registry import Registry

Answer = Literal["yes", "always", "no"]


@dataclass(frozen=True)
class Question:
    """An approval, worded. `body` is Markdown, and shows all that a yes would allow."""

    title: str
    body: str
    offers_always: bool = False


async def question_for(approval: Approval, registry: Registry) -> Question:
    evidence = await gather_evidence(approval, registry)
    listings = [fenced(listing.text, "diff" if listing.is_diff else "typescript") for listing in evidence.listings]
    if approval.kind == "change":
        held = []
        if evidence.tool.held:
            held = ["It changes what earlier calls give.", fenced(evidence.tool.held)]
        return Question(f"Make {evidence.tool.label} current for everyone?", "\n\n".join(held + listings))

    said = [" ".join(sentences(approval, evidence, "you")), f"It {_rights(evidence.tool)}"]
    said += [f"It runs {tool.label}, which {_rights(tool)}" for tool in evidence.family]
    if parts(approval):
        said.append(fenced(as_json(approval), "json"))
    if approval.kind == "write" and approval.addresses and not approval.writes:
        said += ["Its code may write to:", fenced("\n".join(approval.addresses))]
    body = "\n\n".join(said + listings)
    return Question(_title(approval, evidence.tool), body, offers_always=approval.always is not None)


def _title(approval: Approval, tool: Tool) -> str:
    if approval.kind == "write":
        return f"Run {tool.label}, which changes something?"
    subjects = ", ".join(need.subject for need in approval.needs if need.kind != "host" or approval.kind == "host")
    verb = "reach" if approval.kind == "host" else "use"
    return f"Let {tool.label} {verb} {subjects}?"


def _rights(tool: Tool) -> str:
    definition = tool.definition
    if definition.hosts is None:
        rights = "may reach: any allowed host."
    else:
        rights = f"may reach: {', '.join(definition.hosts) or 'no host'}."
    if definition.writes:
        return f"{rights} It may change things."
    if definition.secrets:
        return f"{rights} It can only read with its secrets."
    return rights
