"""The append-only record of who did what. It holds names and hosts, never arguments, output or secret values."""

import json
import time
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from tendril_bot.domain import EVERYONE, PROVIDED, Caller, Json, Tool
from tendril_bot.domain.tools import ONE_OFF
from tendril_bot.store.database import Database, Row, Statement
from tendril_bot.store.secrets import Secret
from tendril_bot.store.usage import counting_run_without_model

BATCH_ROWS = 1000

# A caller that was put together after its turn, as when a card expires, does not know that its thread is private.
_AUDIENCE = f"coalesce((SELECT audience FROM sessions WHERE id = :session AND audience != '{EVERYONE}'), :audience)"
_INSERT = (
    "INSERT INTO audit (at, workspace, actor, channel, audience, action, subject, subject_audience, version, outcome,"
    " hosts, secrets, workspace_secrets, without_model)"
    f" VALUES (:at, :workspace, :actor, :channel, {_AUDIENCE}, :action, :subject, :subject_audience, :version,"
    " :outcome, :hosts, :secrets, :workspace_secrets, :without_model)"
)

_PUBLIC = (EVERYONE, PROVIDED)
# Only a run knows whose secrets it had. Those that a private tool declares may be its owner's, of the same names.
_SECRETS = (
    "coalesce(workspace_secrets, CASE WHEN coalesce(subject_audience, :everyone) IN :public THEN secrets ELSE '[]' END)"
)


class Audit:
    def __init__(self, db: Database) -> None:
        self._db = db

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
        values = _values(caller, action, subject, outcome, hosts, secrets)
        if audience is not None:
            values["subject_audience"] = audience
        await self._db.all(_INSERT, values)

    async def record_tool(
        self, caller: Caller, action: str, tool: Tool, *, outcome: str = "ok", contacted: Sequence[str] | None = None
    ) -> None:
        """Records the secrets that the tool declares. The hosts are those that it declares, unless some are given."""
        hosts = _hosts(tool, contacted)
        await self.record(caller, action, tool, outcome=outcome, hosts=hosts, secrets=tool.definition.secrets)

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
        values = _values(caller, action, tool, outcome, _hosts(tool, contacted), tool.definition.secrets)
        values["workspace_secrets"] = json.dumps([secret.name for secret in secrets if secret.audience == EVERYONE])
        values["without_model"] = int(without_model)
        statements: list[Statement] = [(_INSERT, values)]
        if without_model and action == "ran":
            name = tool.name if tool.audience in (EVERYONE, PROVIDED) else ""
            statements.append(counting_run_without_model(caller.workspace, name))
        await self._db.atomically(*statements)

    async def entries(
        self,
        workspace: str,
        *,
        actor: str | None = None,
        action: str | None = None,
        subject: str | None = None,
        since: float = 0,
    ) -> list[Json]:
        batches = self.batches(workspace, actor=actor, action=action, subject=subject, since=since)
        return [entry async for batch in batches for entry in batch]

    async def batches(
        self,
        workspace: str,
        *,
        actor: str | None = None,
        action: str | None = None,
        subject: str | None = None,
        since: float = 0,
    ) -> AsyncIterator[list[Json]]:
        """Gives the entries a few at a time, oldest first. No reader stays open in between."""
        last_id = 0
        while rows := await self._db.all(
            "SELECT id, at, workspace, actor, action, subject, version, channel, outcome, hosts, secrets FROM audit"
            " WHERE workspace = ? AND id > ? AND at >= ? AND actor = coalesce(?, actor)"
            " AND action = coalesce(?, action) AND subject = coalesce(?, subject) ORDER BY id LIMIT ?",
            (workspace, last_id, since, actor, action, subject, BATCH_ROWS),
        ):
            last_id = rows[-1]["id"]
            yield [_entry(row) for row in rows]


def _hosts(tool: Tool, contacted: Sequence[str] | None) -> Sequence[str]:
    if contacted is None:
        return tool.definition.hosts or ()
    return contacted


def _values(
    caller: Caller, action: str, subject: Tool | str, outcome: str, hosts: Sequence[str], secrets: Sequence[str]
) -> Json:
    values: Json = {
        "at": time.time(),
        "workspace": caller.workspace,
        "actor": caller.person.id,
        "channel": caller.session.channel,
        "session": caller.session.id,
        "audience": caller.audience,
        "action": action,
        "subject": subject,
        "subject_audience": None,
        "version": None,
        "outcome": outcome,
        "hosts": json.dumps(hosts),
        "secrets": json.dumps(secrets),
        "workspace_secrets": None,
        "without_model": 0,
    }
    if isinstance(subject, Tool):
        values |= {"subject": subject.name, "subject_audience": subject.audience, "version": subject.version}
    return values


def _entry(row: Row) -> Json:
    return dict(row) | {
        "at": datetime.fromtimestamp(row["at"], UTC).isoformat(timespec="seconds"),
        "hosts": json.loads(row["hosts"]),
        "secrets": json.loads(row["secrets"]),
    }


@dataclass(frozen=True)
class AuditEntry:
    at: float
    actor: str
    action: str
    # These three are empty where they are private.
    subject: str
    channel: str
    hosts: tuple[str, ...]
    version: int | None
    outcome: str
    # Only the workspace's.
    secrets: tuple[str, ...]
    # False for an entry from before places were recorded.
    is_place_known: bool
    without_model: bool


class AdminAudit:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def newest(
        self, workspace: str, *, offset: int, limit: int, actor: str = "", name: str = "", secret_uses: bool = False
    ) -> list[AuditEntry]:
        """`name` is that of a tool or a secret of the workspace's. A private name finds nothing."""
        conditions = ["workspace = :workspace"]
        if actor:
            conditions.append("actor = :actor")
        if secret_uses:
            conditions.append(f"action = 'started' AND {_SECRETS} != '[]'")
        if name:
            if not await self._public_names(workspace, [name]):
                return []
            conditions.append(
                "((subject = :name AND coalesce(subject_audience, :everyone) IN :public)"
                f" OR replace({_SECRETS}, :quoted_name, '') != {_SECRETS})"
            )
        values = {
            "workspace": workspace,
            "actor": actor,
            "name": name,
            "quoted_name": json.dumps(name),
            "everyone": EVERYONE,
            "public": _PUBLIC,
            "offset": offset,
            "limit": limit,
        }
        query = (
            f"SELECT *, {_SECRETS} AS shown_secrets FROM audit WHERE {' AND '.join(conditions)}"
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

    outcome = row["outcome"]
    if row["action"] == "called" and not is_subject_public:
        # It names the tools that were called.
        outcome = ""
    return AuditEntry(
        at=row["at"],
        actor=row["actor"],
        action=row["action"],
        subject=row["subject"] if is_subject_public else "",
        channel=row["channel"] if is_in_public else "",
        hosts=tuple(json.loads(row["hosts"])) if is_in_public and is_subject_public else (),
        version=row["version"] if is_subject_public else None,
        outcome=outcome,
        secrets=tuple(secrets),
        is_place_known=row["audience"] is not None,
        without_model=bool(row["without_model"]),
    )
