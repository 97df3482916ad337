"""An approval in words, for any transport to show."""

import difflib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tendril_bot.consent import addresses, origins
from tendril_bot.consent.addresses import MAILBOX, TARGET_CHARS
from tendril_bot.domain import Approval, Json, Tool, Write
from tendril_bot.domain.runs import NeedKind
from tendril_bot.domain.text import clip, count, fenced, one_line
from tendril_bot.registry import Registry
from tendril_bot.store.store import Store

REHEARSED_SHOWN = 20

_VERBS = {"POST": "send data to", "PUT": "replace", "PATCH": "change", "DELETE": "delete"}
_WORDS = {"true": "yes", "false": "no", "null": "none", "[]": "none", "{}": "none"}


@dataclass(frozen=True)
class Part:
    """One write, or a run's arguments, as labelled values."""

    heading: str
    fields: list[tuple[str, str]]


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
    return f"{tool.label} would send private data"


def sentences(approval: Approval, evidence: Evidence, requester: str) -> list[str]:
    """Says what a yes allows, as plain text. All of it comes from the facts, and none from the model."""
    if approval.kind == "change":
        return _about_change(evidence.tool, requester)
    said = _subjects(approval, "exact")
    if approval.kind == "write" and (not said or any(need.kind in ("write", "second") for need in approval.needs)):
        said.insert(0, f"For {requester}, Tendril is about to {_what(approval, evidence)}.")
    if approval.done:
        said.append(f"Already done, whatever you decide: {approval.done}.")
    if approval.schedule:
        said.append(f"The schedule would {approval.schedule}")
    if approval.is_repeat:
        said.append("An earlier try stopped after it may have sent a write, so it was possibly done. Check first.")
    if approval.kind == "write" and approval.is_standing:
        said.append("One approval covers every firing, with no further question.")
    elif approval.kind == "write" and evidence.tool.kind == "script" and not approval.writes:
        said.append("Approve is for one run. A change to anything that is not named here gets a card of its own.")
    elif approval.kind == "write":
        said.append(f"{'Nothing below is sent yet. ' if approval.writes else ''}Approve is for exactly this, once.")
    if names := _subjects(approval, "second"):
        said.append(f"A write with {', '.join(names)} needs a second person's approval.")
    for tool in (evidence.tool, *evidence.family):
        grants = [need for need in approval.needs if need.kind == "grant" and need.version_id == tool.version_id]
        if grants:
            said.append(f"For {requester}, {tool.label} would use {'; '.join(need.subject for need in grants)}.")
    if _subjects(approval, "grant"):
        said.append("A grant covers that version only, for everyone who can run it.")
    if shown := [need for need in approval.needs if need.kind == "channel"]:
        names = list(dict.fromkeys(need.subject for need in shown))
        places = dict.fromkeys(_place(need.channel, approval) for need in shown)
        said.append(
            f"It uses the asker's own {', '.join(names)}. Everyone in {' and in '.join(places)} will see the results,"
            " now and whenever they use it there again."
        )
    if releases := [need for need in approval.needs if need.kind == "host"]:
        sources = dict.fromkeys(origins.in_words(origin) for need in releases for origin in need.origins)
        named = clip(" and ".join(sources), 300) or "here"
        destinations = dict.fromkeys(_destination(need.subject, approval) for need in releases)
        said.append(
            f"This thread holds private data, or will once this runs, from {named}."
            f" It could be sent to: {', '.join(destinations)}."
        )
    if approval.always is not None:
        said.append("Always allow lets this version do the like for you in any thread, until you revoke it.")
    return [_visible(sentence) for sentence in said]


def parts(approval: Approval) -> list[Part]:
    """Gives each write that waits, or else the arguments of the run, if the approval is about those."""
    if approval.writes:
        return [Part(_visible(_capital(action(write))), _fields(write.fields)) for write in approval.writes]
    call = approval.then and approval.then.call
    if not call or not any(need.key or need.kind == "host" for need in approval.needs):
        return []
    fields = _fields(call.args)
    if approval.kind == "write" and approval.addresses:
        fields.append(("Where its code may write", _visible(", ".join(approval.addresses))))
    return [Part("", fields)]


def as_json(approval: Approval) -> str:
    """Gives what `parts` does, exactly."""
    if approval.writes:
        return "\n\n".join(
            _visible(f"{write.method} {write.address}\n{write.body}") if write.host else _call_json(write)
            for write in approval.writes
        )
    return shown_args(approval.then.call.args) if approval.then and approval.then.call else ""


def shown_args(args: Json) -> str:
    return _visible(json.dumps(args, indent=2, ensure_ascii=False))


def action(write: Write) -> str:
    return in_words(write.method, addresses.target_of(write))


def in_words(method: str, target: str) -> str:
    """Words a write, to follow "is about to"."""
    if method.partition(" ")[0].isupper():
        return f"{_VERBS.get(method, f'send {clip(method, TARGET_CHARS)} to')} {target.removeprefix('https://')}"
    system, _, name = method.partition(".")
    words = f"{_spaced(name)} in {system}" if name else f"use {system}"
    return f"{words}: {target}" if target else words


def rehearsal(writes: Sequence[Write]) -> str:
    """Tells what a dry run would have sent, as Markdown."""
    if not writes:
        return "This was a dry run. It would have changed nothing."
    lines = []
    for write in writes[:REHEARSED_SHOWN]:
        lines.append(_visible(_capital(action(write))))
        lines += [f"  {label}: {one_line(value, 200)}" for label, value in _fields(write.fields)[:REHEARSED_SHOWN]]
    if len(writes) > REHEARSED_SHOWN:
        lines.append(f"… and {len(writes) - REHEARSED_SHOWN:,} more")
    listing = fenced("\n".join(lines))
    return f"This was a dry run, so nothing was changed. It would have made {count(len(writes), 'change')}:\n{listing}"


def _what(approval: Approval, evidence: Evidence) -> str:
    call = approval.then and approval.then.call
    if len(approval.writes) > 1:
        return f"make {len(approval.writes)} changes, of which the first is to {action(approval.writes[0])}"
    if approval.writes:
        return action(approval.writes[0])
    writer = next((tool for tool in (evidence.tool, *evidence.family) if tool.kind != "built_in"), evidence.tool)
    if call and writer is evidence.tool and writer.kind != "script":
        return action(Write.of_call(call.name, call.args))
    given = addresses.urls_in(json.dumps(call.args)) if call else []
    hosts = ", ".join(addresses.hosts_of([*given, *approval.addresses])[:5])
    return f"run “{_spaced(writer.name)}”, which changes something{f' at {hosts}' if hosts else ''}"


def _fields(values: Json) -> list[tuple[str, str]]:
    """Labels each value. The short ones come first, since a target is among them."""
    fields: dict[str, list[str]] = {}
    for path, value in addresses.leaves(values):
        if path:
            label = _capital(" › ".join(map(_spaced, path)))
            words = _WORDS.get(json.dumps(value), value) if not isinstance(value, str) else value
            fields.setdefault(_visible(one_line(label, 100)), []).append(_visible(str(words)))
    labelled = [(label, ", ".join(texts)) for label, texts in fields.items()]
    return sorted(labelled, key=lambda field: len(field[1]) > TARGET_CHARS)


def _call_json(write: Write) -> str:
    return f"{write.method}\n{shown_args(write.fields)}"


def _visible(text: str) -> str:
    """Spells out the characters that are invisible, or that reorder text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text)


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _destination(subject: str, approval: Approval) -> str:
    if subject.startswith(origins.PLACE):
        return f"guests or outsiders who read {_place(subject.removeprefix(origins.PLACE), approval)}"
    if subject.startswith(origins.PACKAGE):
        return f"the package registry, in the name {subject.removeprefix(origins.PACKAGE)}"
    return subject.removeprefix(MAILBOX)


def _about_change(tool: Tool, requester: str) -> list[str]:
    made = f"{requester} made v{tool.version}{', and it works' if tool.kind == 'script' else ''}."
    if tool.held:
        made = f"{requester} made v{tool.version}, which changes what earlier calls give."
    return [made, "Others get it once it is accepted."]


def _place(channel: str, approval: Approval) -> str:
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
