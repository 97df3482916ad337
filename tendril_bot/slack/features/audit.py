"""The audit record, for admins and auditors: its list, the words that search it, and its export."""

import asyncio
import re
from dataclasses import replace

from tendril_bot.domain import EVERYONE, Json, Person, Refusal
from tendril_bot.domain.text import as_csv, clip
from tendril_bot.domain.when import Period
from tendril_bot.schedules.timing import local_time
from tendril_bot.slack.delivery.files import OutgoingFiles
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.slack.inbound.content import MENTION, as_typed
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window, show_lists
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.blocks import when
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.audit import BATCH_ROWS, FIELDS, AuditEntry, AuditSearch
from tendril_bot.store.deliveries import Upload

# The search rides in a button's value, which holds 2,000 characters once it is written as JSON.
MAX_SEARCH_CHARS = 150
MAX_EXPORTED = 50_000
FILE_NAME = "tendril-audit.csv"

LIST_CHARS = 300
USAGE = "audit [writes] [@PERSON] [NAME] [since DATE] [until DATE]"
# People also write these as the command line's options, and a phone turns two hyphens into a dash.
_BOUND = re.compile(r"(?<!\S)[-–—]*(since|until)(?:[\s:=]+|$)(\S*(?: \d\d:\d\d\S*)?)", re.IGNORECASE)
_PUNCTUATION = "`*\"'“”‘’.,:"


def register(on: Listeners) -> None:
    on.change("export_audit", _export)


async def command(command: Interaction, rest: str) -> None:
    # In `rest`, a mention has become a name.
    _, *words = as_typed(MENTION.sub(r" @\1 ", command.body["text"]), bare_links=True).split()
    query = " ".join(words)
    if len(query) > MAX_SEARCH_CHARS:
        raise Refusal(f"That is too long. Write it as `/tendril {USAGE}`.")
    await show_lists(command, AUDIT, query=query)


async def _export(click: Interaction) -> None:
    AUDIT.require_reader(click.person)
    services = click.services
    caller = await click.in_private()
    data = await _as_file(click, parse_search(click.value, click.person))
    dm = Address.dm(click.workspace.id, click.person.id)
    session = dm.session
    async with services.files.using(session):
        copy_name = await asyncio.to_thread(OutgoingFiles(services.settings, session).add, FILE_NAME, data)
        await services.files.save(session)
        upload = Upload(session=session, path=FILE_NAME, copy_name=copy_name)
        async with click.changing():
            await services.audit.record(caller, "exported", "the audit record", audience=EVERYONE)
            await click.bot.outbox.send([dm.delivery_of(upload, lane=":files")])
    await click.tell(f"I am sending {FILE_NAME} to your DM.")


async def _as_file(click: Interaction, search: AuditSearch) -> bytes:
    audit = click.services.store.admin_audit
    workspace = click.workspace.id
    if await audit.newest(workspace, search, offset=MAX_EXPORTED, limit=1):
        raise Refusal(
            f"That is more than {MAX_EXPORTED:,} entries. Export a shorter period, with"
            " `/tendril audit since DATE until DATE`."
        )
    parts = [as_csv([FIELDS])]
    before_id = 0
    while entries := await audit.newest(workspace, search, before_id=before_id, limit=BATCH_ROWS):
        before_id = entries[-1].id
        parts.append(as_csv(entry.exported().values() for entry in entries))
    # Excel takes a file for UTF-8 only if it has the mark.
    return "".join(parts).encode("utf-8-sig", errors="replace")


def parse_search(query: str, person: Person) -> AuditSearch:
    """Reads `USAGE`, in any order, with a person as `@` and their id."""
    bounds = {name.lower(): value.strip(_PUNCTUATION) for name, value in _BOUND.findall(query)}
    words = [word for typed in _BOUND.sub(" ", query).split() if (word := typed.strip(_PUNCTUATION))]
    actors = [word[1:] for word in words if word.startswith("@")]
    names = [word for word in words if not word.startswith("@") and word.lower() != "writes"]
    if len(actors) > 1 or len(names) > 1 or not all(bounds.values()):
        raise Refusal(f"I cannot read that. Write it as `/tendril {USAGE}`.")
    if actors and not re.fullmatch(r"[UW][A-Z0-9_]+|operator|slack", actors[0]):
        raise Refusal(f"I do not know who @{clip(actors[0])} is. Pick them from Slack's list as you type.")
    return AuditSearch(
        Period.parse(bounds.get("since", ""), bounds.get("until", ""), local_time(0, person.timezone).tzinfo),
        actor="".join(actors),
        name="".join(names),
        only_writes=len(words) > len(actors + names),
    )


def heading(person: Person) -> Json:
    readers = "admins" if person.is_admin else "auditors"
    words = f"*For {readers}.* What is private to others is shown without its content."
    return blocks.section(words, blocks.button("Audit record", "see_more", "audit"))


async def _record(viewer: Viewer, window: Window) -> Rows:
    rows = await _rows(viewer, window, parse_search(window.query, viewer.caller.person))
    export = blocks.button("Export as CSV", "export_audit", window.query or " ")
    return replace(rows, below=[blocks.actions(export)]) if rows.blocks else rows


async def _secret_uses(viewer: Viewer, window: Window) -> Rows:
    return await _rows(viewer, window, AuditSearch(only_secret_uses=True))


async def _rows(viewer: Viewer, window: Window, search: AuditSearch) -> Rows:
    audit = viewer.services.store.admin_audit
    entries = await audit.newest(viewer.caller.workspace, search, offset=window.offset, limit=window.limit + 1)
    return Rows([_row(entry) for entry in entries[: window.limit]], window.offset + len(entries), is_counted=False)


def _row(entry: AuditEntry) -> Json:
    verb = "wrote with" if entry.method else entry.action.replace("_", " ")
    words = f"{_actor(entry)} {escape(verb)} {_subject(entry)}"
    if entry.channel.startswith(("C", "G")):
        words += f" in <#{escape(entry.channel)}>"
    elif entry.is_place_known and not entry.channel and entry.action in ("started", "ran", "wrote"):
        words += " in private"
    facts = [when(entry.at), words]
    if entry.method:
        # As code, so that Slack makes no link of an address that a write was sent to.
        sent = clip(f"{entry.method} {entry.target}".strip(), LIST_CHARS).replace("`", "'")
        approval = f"approved by {blocks.quiet_mention(entry.approver)}" if entry.approver else "needed no approval"
        facts += [f"`{escape(sent)}`", entry.outcome.replace("_", " "), approval]
    elif entry.outcome not in ("", "ok"):
        facts.append(escape(clip(entry.outcome, LIST_CHARS)))
    if entry.without_model:
        facts.append("no model")
    if entry.secrets:
        facts.append(f"with {escape(clip(', '.join(entry.secrets), LIST_CHARS))}")
    if entry.hosts:
        facts.append(escape(clip(", ".join(entry.hosts), LIST_CHARS)))
    if entry.card:
        facts.append(f"<{escape(entry.card)}|card>")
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


SECRET_USES = PagedList(
    "secret_uses",
    "Workspace secrets used",
    _secret_uses,
    empty="No run has used a workspace secret.",
    for_auditors=True,
)
AUDIT = PagedList("audit", "Audit record", _record, empty="No entry matches.", for_auditors=True)
