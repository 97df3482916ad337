"""`/tendril audit`, and the export of what it found."""

import asyncio

from slack_bolt.async_app import AsyncApp

from tendril_bot.domain import CONTROLS, EVERYONE, Refusal, Session
from tendril_bot.domain.text import as_csv
from tendril_bot.slack.audit.views import AUDIT, USAGE, parse_search
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.outgoing import OutgoingFiles
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.inbound.content import MENTION, as_typed
from tendril_bot.slack.listeners.interaction import Interaction, handled_from_inbox
from tendril_bot.slack.listeners.listings import show_listings
from tendril_bot.store.audit import BATCH_ROWS, FIELDS, AuditSearch
from tendril_bot.store.deliveries import Upload

# The search rides in a button's value, which holds 2,000 characters once it is written as JSON.
MAX_SEARCH_CHARS = 150
MAX_EXPORTED = 50_000
FILE_NAME = "tendril-audit.csv"


def register(app: AsyncApp, bot: Bot) -> None:
    app.action("export_audit")(handled_from_inbox(bot, "export_audit", _export))


async def command(command: Interaction, rest: str) -> None:
    # In `rest`, a mention has become a name.
    _, *words = as_typed(MENTION.sub(r" @\1 ", command.body["text"]), bare_links=True).split()
    query = " ".join(words)
    if len(query) > MAX_SEARCH_CHARS:
        raise Refusal(f"That is too long. Write it as `/tendril {USAGE}`.")
    await show_listings(command, AUDIT, query=query)


async def _export(click: Interaction) -> None:
    AUDIT.require_reader(click.person)
    services = click.services
    caller = await click.in_private()
    data = await _as_file(click, parse_search(click.value, click.person))
    session = Session(click.workspace.id, CONTROLS, click.person.id)
    async with services.files.using(session):
        copy_name = await asyncio.to_thread(OutgoingFiles(services.settings, session).add, FILE_NAME, data)
        await services.files.save(session)
        upload = Upload(session=session, path=FILE_NAME, copy_name=copy_name)
        dm = Address(session, click.person.id, channel=click.person.id)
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
