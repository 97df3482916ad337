"""An approval in words, for any transport to show."""

import difflib
import json
from dataclasses import dataclass

from tendril_bot.domain import Approval, Tool
from tendril_bot.domain.runs import NeedKind
from tendril_bot.registry import Registry
from tendril_bot.running.approvals import shown_args
from tendril_bot.store.store import Store


@dataclass(frozen=True)
class CodeListing:
    """Code to be reviewed, whole or as a diff."""

    tool: Tool
    text: str
    is_diff: bool = False


@dataclass(frozen=True)
class Evidence:
    """All that a person must see in order to decide."""

    tool: Tool
    # The other versions that it will run.
    family: tuple[Tool, ...] = ()
    listings: tuple[CodeListing, ...] = ()


async def gather_evidence(approval: Approval, registry: Registry, store: Store | None = None) -> Evidence:
    """A version that wants a secret is compared with the last one that was granted it, if `store` knows of one."""
    workspace = approval.session.workspace
    tool = await registry.version_for_review(workspace, approval.version_id)
    family = [await registry.version_for_review(workspace, version_id) for version_id in approval.family]
    listings = []
    for member in (tool, *family):
        grants = [need for need in approval.needs if need.kind == "grant" and need.version_id == member.version_id]
        if not member.has_source:
            continue
        if grants:
            listings.append(await _listing_for_grants(member, [need.secret_id for need in grants], registry, store))
        elif approval.kind == "change" or await _is_change(member, registry):
            listings.append(CodeListing(member, await registry.diff(member), is_diff=True))
    return Evidence(tool, tuple(family), tuple(listings))


def title(approval: Approval, tool: Tool) -> str:
    if approval.kind == "change":
        return f"A change to {tool.name} is proposed"
    if approval.is_standing:
        return "A schedule needs approval"
    if approval.kind == "write":
        return f"{tool.label} is about to change something"
    if approval.kind == "secret":
        return f"{tool.label} wants to use a secret"
    return f"{tool.label} wants to reach a new host"


def sentences(approval: Approval, evidence: Evidence, requester: str) -> list[str]:
    """Says what a yes allows, as plain text."""
    if approval.kind == "change":
        return _about_change(evidence.tool, requester)
    said = []
    if approval.is_repeat:
        said.append("An earlier try stopped after it may have sent a write, so it was possibly done. Check first.")
    said += _subjects(approval, "exact")
    if approval.kind == "write" and approval.is_standing:
        said.append(f"{requester} asked for this. One approval covers every firing, with no further question.")
    elif approval.kind == "write":
        said.append(f"{requester} asked to run it once, with exactly these arguments.")
    if names := _subjects(approval, "second"):
        said.append(f"A write with {', '.join(names)} needs a second person's approval.")
    for tool in (evidence.tool, *evidence.family):
        grants = [need for need in approval.needs if need.kind == "grant" and need.version_id == tool.version_id]
        if grants:
            said.append(f"{requester} asked to run {tool.label} with {'; '.join(need.subject for need in grants)}.")
    if approval.secrets:
        said.append("A grant covers that version only, for everyone who can run it.")
    if shown := [need for need in approval.needs if need.kind == "channel"]:
        names = list(dict.fromkeys(need.subject for need in shown))
        places = dict.fromkeys(_in_words(need.channel, approval) for need in shown)
        said.append(
            f"It uses the asker's own {', '.join(names)}. Everyone in {' and in '.join(places)} will see the results,"
            " now and whenever they use it there again."
        )
    if hosts := _subjects(approval, "host"):
        said.append(f"This thread holds private data, or will once this runs. It could be sent to: {', '.join(hosts)}.")
    return said


def arguments(approval: Approval) -> str:
    """Gives the arguments, if the approval is of a kind that shows them."""
    call = approval.then and approval.then.call
    if call and approval.kind in ("write", "host"):
        return shown_args(call.args)
    return ""


def _about_change(tool: Tool, requester: str) -> list[str]:
    made = f"{requester} made v{tool.version}{', and it works' if tool.kind == 'script' else ''}."
    if tool.held:
        made = f"{requester} made v{tool.version}, which changes what earlier calls give."
    return [made, "Others get it once it is accepted."]


def _in_words(channel: str, approval: Approval) -> str:
    if channel == approval.session.channel:
        return "this channel"
    return "the channel where it posts"


def _subjects(approval: Approval, kind: NeedKind) -> list[str]:
    return [need.subject for need in approval.needs if need.kind == kind]


async def _is_change(tool: Tool, registry: Registry) -> bool:
    return tool.status != "released" and await registry.predecessor(tool) is not None


async def _listing_for_grants(
    tool: Tool, secret_ids: list[int], registry: Registry, store: Store | None
) -> CodeListing:
    bases = set()
    if store is not None:
        bases = {await store.consents.last_granted_before(tool, secret_id) for secret_id in secret_ids}
    base_id = bases.pop() if len(bases) == 1 else None
    if base_id is None:
        return CodeListing(tool, await registry.source(tool))
    base = await registry.version_for_review(tool.workspace, base_id)
    before = await _lines(base, registry)
    after = await _lines(tool, registry)
    diff = difflib.unified_diff(before, after, f"{base.label}, which was approved", tool.label, lineterm="")
    return CodeListing(tool, "\n".join(diff) or f"It is the same as {base.label}, which was approved.", is_diff=True)


async def _lines(tool: Tool, registry: Registry) -> list[str]:
    definition = json.dumps(tool.definition.as_json(), indent=2, ensure_ascii=False)
    return definition.splitlines() + (await registry.source(tool)).splitlines()
