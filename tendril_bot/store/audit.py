"""The append-only record of who did what. It holds names, hosts and targets, never content or secret values."""

import json
import time
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any

from tendril_bot.domain import EVERYONE, PROVIDED, Caller, Json, Tool
from tendril_bot.domain.people import WebAddress
from tendril_bot.domain.tools import ONE_OFF
from tendril_bot.domain.when import Period
from tendril_bot.store.database import Row, Statement
from tendril_bot.store.secrets import Secret
from tendril_bot.store.tables import Tables, from_row
from tendril_bot.store.usage import counting_run_without_model
from tendril_bot.store.writes import Entry

BATCH_ROWS = 1000

# A caller that was put together after its turn, as when a card expires, does not know that its thread is private.
_AUDIENCE = f"coalesce((SELECT audience FROM sessions WHERE id = :session AND audience != '{EVERYONE}'), :audience)"
_SELECT = (
    "SELECT *, coalesce((SELECT outcome FROM audit later WHERE later.settles = audit.id), outcome) AS last_outcome"
)
_IN_PERIOD = "workspace = :workspace AND settles IS NULL AND at >= :since AND at <= :until"

_PUBLIC = (EVERYONE, PROVIDED)
# Only a run knows whose secrets it had. Those that a private tool declares may be its owner's, of the same names.
_SECRETS = (
    "coalesce(workspace_secrets, CASE WHEN coalesce(subject_audience, :everyone) IN :public THEN secrets ELSE '[]' END)"
)


@dataclass(frozen=True)
class AuditEntry:
    id: int
    at: float
    workspace: str
    actor: str
    action: str
    subject: str
    version: int | None
    channel: str
    outcome: str
    hosts: list[str]
    secrets: list[str]
    # Only a write has these three.
    method: str
    target: str
    approver: str
    # A link.
    card: str
    # False for an entry from before places were recorded.
    is_place_known: bool
    without_model: bool

    def exported(self) -> Json:
        moment = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="seconds")
        return {name: getattr(self, name) for name in FIELDS} | {"at": moment}


# The fields of an entry, as it is exported.
FIELDS = tuple(each.name for each in fields(AuditEntry) if each.name not in ("is_place_known", "without_model"))


class Audit(Tables):
    async def record(
        self,
        caller: Caller,
        action: str,
        subject: Tool | str,
        *,
        outcome: str = "ok",
        hosts: Sequence[str] = (),
        secrets: Sequence[str] = (),
        audience: str | None = None,
    ) -> None:
        """`audience` says who may know the name of a subject that is not a tool."""
        reach = {"hosts": json.dumps(hosts), "secrets": json.dumps(secrets)}
        await self._db.all(*_recording(caller, action, subject, outcome=outcome, subject_audience=audience, **reach))

    async def record_tool(
        self,
        caller: Caller,
        action: str,
        tool: Tool,
        *,
        outcome: str = "ok",
        contacted: Sequence[str] | None = None,
        approval_id: int = 0,
    ) -> None:
        """Records the secrets that the tool declares. The hosts are those that it declares, unless some are given."""
        columns = _reach(tool, contacted) | await self._card(approval_id)
        await self._db.all(*_recording(caller, action, tool, outcome=outcome, **columns))

    async def record_write(self, caller: Caller, tool: Tool, secrets: Sequence[Secret], write: Entry) -> int:
        """Comes before the write is sent, and gives the entry's id. It stays "possibly_done" until it is settled."""
        columns = {"outcome": write.outcome, "method": write.method, "target": write.target, "approver": write.approver}
        columns |= {"workspace_secrets": _of_workspace(secrets)} | _reach(tool, contacted=())
        columns |= await self._card(write.approval_id)
        return await self._db.number(*_recording(caller, "wrote", tool, **columns))

    async def settle_write(self, entry_id: int, outcome: str) -> None:
        kept = "workspace, actor, channel, action, subject, hosts, secrets"
        await self._db.all(
            f"INSERT INTO audit (at, outcome, settles, {kept}) SELECT :at, :outcome, id, {kept} FROM audit"
            " WHERE id = :id AND NOT EXISTS (SELECT 1 FROM audit WHERE settles = :id)",
            {"at": time.time(), "outcome": outcome, "id": entry_id},
        )

    async def record_run(
        self,
        caller: Caller,
        action: str,
        tool: Tool,
        *,
        secrets: Sequence[Secret],
        without_model: bool,
        outcome: str = "ok",
        contacted: Sequence[str] | None = None,
    ) -> None:
        """Records that a run "started" or "ran", with the secrets that it was really given."""
        columns = _reach(tool, contacted) | {
            "workspace_secrets": _of_workspace(secrets),
            "without_model": without_model,
        }
        statements = [_recording(caller, action, tool, outcome=outcome, **columns)]
        if without_model and action == "ran":
            name = tool.name if tool.audience in _PUBLIC else ""
            statements.append(counting_run_without_model(caller.workspace, name))
        await self._db.atomically(*statements)

    async def entries(self, workspace: str, **filters: Any) -> list[Json]:
        """Takes the filters of `batches`."""
        return [entry async for batch in self.batches(workspace, **filters) for entry in batch]

    async def batches(
        self,
        workspace: str,
        *,
        actor: str | None = None,
        action: str | None = None,
        subject: str | None = None,
        since: float = Period.since,
        until: float = Period.until,
    ) -> AsyncIterator[list[Json]]:
        """Gives whole entries a few at a time, oldest first. No reader stays open in between."""
        query = (
            f"{_SELECT} FROM audit WHERE {_IN_PERIOD} AND id > :last_id AND actor = coalesce(:actor, actor)"
            " AND action = coalesce(:action, action) AND subject = coalesce(:subject, subject) ORDER BY id LIMIT :limit"
        )
        values: Json = {"workspace": workspace, "since": since, "until": until, "last_id": 0, "limit": BATCH_ROWS}
        values |= {"actor": actor, "action": action, "subject": subject}
        while rows := await self._db.all(query, values):
            values["last_id"] = rows[-1]["id"]
            yield [_whole_entry(row).exported() for row in rows]

    async def _card(self, approval_id: int) -> Json:
        """Finds a card in an earlier entry, or else among the copies that Slack has, of which the first is its own."""
        if not approval_id:
            return {}
        if known := await self._db.one(
            "SELECT approval_id, card, is_card_public FROM audit WHERE approval_id = ? AND card != '' LIMIT 1",
            (approval_id,),
        ):
            return dict(known)
        copy = await self._db.one(
            "SELECT o.place, o.payload, s.channel, s.audience FROM outbox o LEFT JOIN sessions s ON s.id = o.session"
            " WHERE o.approval_id = ? AND o.place IS NOT NULL ORDER BY o.id LIMIT 1",
            (approval_id,),
        )
        if copy is None:
            return {}
        place = json.loads(copy["place"])
        link = WebAddress().link(place["channel"], place["ts"], json.loads(copy["payload"]).get("thread"))
        is_public = (copy["channel"], copy["audience"]) == (place["channel"], EVERYONE)
        return {"approval_id": approval_id, "card": link, "is_card_public": is_public}


def _of_workspace(secrets: Sequence[Secret]) -> str:
    return json.dumps([secret.name for secret in secrets if secret.audience == EVERYONE])


def _recording(caller: Caller, action: str, subject: Tool | str, **columns: object) -> Statement:
    values: Json = {
        "at": time.time(),
        "workspace": caller.workspace,
        "actor": caller.person.id,
        "channel": caller.session.channel,
        "action": action,
        "subject": subject,
        "hosts": "[]",
        "secrets": "[]",
    }
    if isinstance(subject, Tool):
        values |= {"subject": subject.name, "subject_audience": subject.audience, "version": subject.version}
    values |= {name: value for name, value in columns.items() if value is not None}
    insert = f"INSERT INTO audit (audience, {', '.join(values)}) VALUES ({_AUDIENCE}, :{', :'.join(values)})"
    return f"{insert} RETURNING id", values | {"session": caller.session.id, "audience": caller.audience}


def _reach(tool: Tool, contacted: Sequence[str] | None) -> Json:
    hosts = tool.definition.hosts if contacted is None else contacted
    return {"hosts": json.dumps(hosts or ()), "secrets": json.dumps(tool.definition.secrets)}


def _whole_entry(row: Row) -> AuditEntry:
    return from_row(AuditEntry, row, outcome=row["last_outcome"], is_place_known=row["audience"] is not None)


@dataclass(frozen=True)
class AuditSearch:
    period: Period = field(default_factory=Period)
    actor: str = ""
    # Of a tool or a secret of the workspace's. A private name finds nothing.
    name: str = ""
    only_writes: bool = False
    only_secret_uses: bool = False


class AdminAudit(Tables):
    """The record as admins and auditors read it in Slack. What is private to someone is left empty."""

    async def newest(
        self, workspace: str, search: AuditSearch, *, limit: int, offset: int = 0, before_id: int = 0
    ) -> list[AuditEntry]:
        conditions = [_IN_PERIOD]
        if before_id:
            conditions.append("id < :before_id")
        if search.actor:
            conditions.append(":actor IN (actor, approver)")
        if search.only_writes:
            conditions.append("action = 'wrote'")
        if search.only_secret_uses:
            conditions.append(f"action = 'started' AND {_SECRETS} != '[]'")
        if search.name:
            if not await self._public_names(workspace, [search.name]):
                return []
            conditions.append(
                "((subject = :name AND coalesce(subject_audience, :everyone) IN :public)"
                f" OR replace({_SECRETS}, :quoted_name, '') != {_SECRETS})"
            )
        values = vars(search) | vars(search.period)
        values |= {
            "workspace": workspace,
            "before_id": before_id,
            "quoted_name": json.dumps(search.name),
            "everyone": EVERYONE,
            "public": _PUBLIC,
            "offset": offset,
            "limit": limit,
        }
        query = (
            f"{_SELECT}, {_SECRETS} AS shown_secrets FROM audit WHERE {' AND '.join(conditions)}"
            " ORDER BY id DESC LIMIT :limit OFFSET :offset"
        )
        rows = await self._db.all(query, values)
        names = {name for row in rows for name in (row["subject"], *json.loads(row["secrets"]))}
        public_names = await self._public_names(workspace, names)
        return [_admin_entry(row, public_names) for row in rows]

    async def _public_names(self, workspace: str, names: Collection[str]) -> set[str]:
        """Gives those of the names that a tool or a secret of the whole workspace has."""
        if not names:
            return set()
        rows = await self._db.all(
            "SELECT name FROM tools WHERE workspace = :workspace AND audience IN :public AND name IN :names"
            " UNION SELECT name FROM secrets WHERE workspace = :workspace AND audience IN :public AND name IN :names",
            {"workspace": workspace, "public": _PUBLIC, "names": list(names)},
        )
        return {row["name"] for row in rows}


def _admin_entry(row: Row, public_names: set[str]) -> AuditEntry:
    is_in_public = row["audience"] == EVERYONE
    if row["subject_audience"] is None:
        is_subject_public = is_in_public or row["subject"] in public_names
    elif row["subject_audience"].startswith(ONE_OFF):
        # A one-off is as public as the thread that it belongs to.
        is_subject_public = is_in_public
    else:
        is_subject_public = row["subject_audience"] in _PUBLIC

    secrets = json.loads(row["shown_secrets"])
    if row["workspace_secrets"] is None:
        secrets = [name for name in secrets if name in public_names]

    entry = replace(_whole_entry(row), secrets=secrets)
    if not row["is_card_public"]:
        entry = replace(entry, card="")
    if not is_in_public:
        entry = replace(entry, channel="", hosts=[], target="")
    if not is_subject_public:
        # The outcome of "called" names the tools that were called.
        outcome = "" if entry.action == "called" else entry.outcome
        entry = replace(entry, subject="", version=None, hosts=[], target="", outcome=outcome)
    return entry
