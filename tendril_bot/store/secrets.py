"""Encrypted secrets, the tokens that they were exchanged for, and the links by which people connect accounts."""

import json
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tendril_bot.domain import EVERYONE
from tendril_bot.store.database import Database
from tendril_bot.store.forms import Form
from tendril_bot.store.tables import Records, Tables, as_row, from_row, inserting

# The holder of a token that serves everyone.
NOBODY = ""


class TokenStore(Tables):
    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self.lock = db.lock

    async def get(self, secret_id: int, holder: str) -> bytes | None:
        query = "SELECT ciphertext FROM secret_tokens WHERE secret_id = ? AND holder = ?"
        return await self._db.value(query, (secret_id, holder))

    async def put(self, secret_id: int, holder: str, ciphertext: bytes) -> None:
        """Returns once it is on disk, however long that takes: the provider may have cancelled the one before."""
        sql = (
            "INSERT INTO secret_tokens (secret_id, holder, ciphertext) SELECT id, ?, ? FROM secrets WHERE id = ?"
            " ON CONFLICT (secret_id, holder) DO UPDATE SET ciphertext = excluded.ciphertext"
        )
        await self._db.durably(sql, (holder, ciphertext, secret_id))

    async def delete(self, secret_id: int, holder: str) -> None:
        await self._db.all("DELETE FROM secret_tokens WHERE secret_id = ? AND holder = ?", (secret_id, holder))

    async def of_people(self, secret_id: int) -> dict[str, bytes]:
        query = "SELECT holder, ciphertext FROM secret_tokens WHERE secret_id = ? AND holder != ?"
        return {row["holder"]: row["ciphertext"] for row in await self._db.all(query, (secret_id, NOBODY))}


@dataclass(frozen=True)
class ConnectLink:
    digest: str
    secret_id: int
    holder: str
    ciphertext: bytes = field(repr=False)
    attempts: int = 0


class LinkStore(Tables):
    """A link is made, then opened in a browser, then answered by the provider, and goes once it is confirmed."""

    async def add(self, link: ConnectLink, expires_at: float) -> None:
        """Takes the place of the person's earlier link for this secret."""
        await self._db.atomically(
            ("DELETE FROM secret_links WHERE secret_id = ? AND holder = ?", (link.secret_id, link.holder)),
            inserting("secret_links", as_row(link) | {"stage": "made", "expires_at": expires_at}),
        )

    async def open(self, digest: str) -> ConnectLink | None:
        """Gives the link the first time only."""
        row = await self._db.one(
            "UPDATE secret_links SET stage = 'opened' WHERE digest = ? AND stage = 'made' AND expires_at > ?"
            " RETURNING *",
            (digest, time.time()),
        )
        return from_row(ConnectLink, row) if row else None

    async def answer(self, link: ConnectLink, ciphertext: bytes) -> None:
        await self._db.all(
            "UPDATE secret_links SET stage = 'answered', ciphertext = ? WHERE digest = ?", (ciphertext, link.digest)
        )

    async def attempt(self, secret_id: int, holder: str) -> ConnectLink | None:
        """Counts one attempt to confirm the person's answered link, and gives that link."""
        row = await self._db.one(
            "UPDATE secret_links SET attempts = attempts + 1"
            " WHERE secret_id = ? AND holder = ? AND stage = 'answered' AND expires_at > ? RETURNING *",
            (secret_id, holder, time.time()),
        )
        return from_row(ConnectLink, row) if row else None

    async def delete(self, link: ConnectLink) -> None:
        await self._db.all("DELETE FROM secret_links WHERE digest = ?", (link.digest,))

    async def delete_expired(self) -> None:
        await self._db.all("DELETE FROM secret_links WHERE expires_at <= ?", (time.time(),))


class Options(Form, frozen=True):
    """What a kind of secret needs besides its value. None of it is confidential."""

    client_id: str = ""
    token_url: str = ""
    authorize_url: str = ""
    scope: str = ""
    # The server that an OAuth token is for (RFC 8707).
    resource: str = ""
    # Auth0's name for the API that a token is for.
    audience: str = ""
    # The provider that must have answered a sign-in (RFC 9207).
    issuer: str = ""
    access_key_id: str = ""
    region: str = ""
    service: str = ""
    role_arn: str = ""
    # How a webhook's sender signs.
    scheme: str = ""
    # The certificates, as PEM, of the private authority that vouches for a database.
    ca: str = ""


class Policy(Form, frozen=True):
    """The rights that sit on a secret. An empty list sets no limit."""

    open_reads: bool = False
    # Requests that count as reads, such as "POST /v2/logs/search".
    reads: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Secret:
    workspace: str
    audience: str
    name: str
    owner: str
    hosts: tuple[str, ...]
    allow_in_query: bool
    ciphertext: bytes = field(repr=False)
    id: int = 0
    kind: str = "token"
    options: Options = field(default_factory=Options)
    policy: Policy = field(default_factory=Policy)

    @property
    def reach(self) -> str:
        """Words where it is used."""
        return ", ".join(self.hosts) or f"incoming {self.options.scheme} webhooks"

    @property
    def is_personal(self) -> bool:
        """Says whether it reaches one person's own account."""
        return self.audience != EVERYONE or self.kind == "oauth-user"

    def has_reach_of(self, other: "Secret") -> bool:
        """Says whether the two go to the same places in the same way."""
        mine = (self.kind, sorted(self.hosts), self.allow_in_query, self.options)
        return mine == (other.kind, sorted(other.hosts), other.allow_in_query, other.options)


class SecretStore(Records[Secret]):
    _kind = Secret
    _select = "SELECT * FROM secrets"

    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self.tokens = TokenStore(db)
        self.links = LinkStore(db)

    async def put(self, secret: Secret) -> int:
        """Stores the secret, and gives its id.

        A new value keeps the grants. Any other change makes a new secret, which has none. People's connected accounts
        are kept unless the secret's reach has changed.
        """
        async with self._db.transaction(secret.workspace):
            old = await self.get(secret.workspace, secret.audience, secret.name)
            if old and old.has_reach_of(secret) and old.policy == secret.policy:
                change = "UPDATE secrets SET owner = ?, ciphertext = ? WHERE id = ?"
                await self._db.all(change, (secret.owner, secret.ciphertext, old.id))
                await self.tokens.delete(old.id, NOBODY)
                return old.id
            accounts = await self.tokens.of_people(old.id) if old and old.has_reach_of(secret) else {}
            if old:
                await self.delete(old)
            secret_id = await self._insert("secrets", as_row(secret) | {"hosts": json.dumps(sorted(secret.hosts))})
            for holder, ciphertext in accounts.items():
                await self.tokens.put(secret_id, holder, ciphertext)
            return secret_id

    async def by_id(self, secret_id: int) -> Secret | None:
        return await self._first("id = ?", (secret_id,))

    async def get(self, workspace: str, audience: str, name: str) -> Secret | None:
        return await self._first("workspace = ? AND audience = ? AND name = ?", (workspace, audience, name))

    async def in_workspace(self, workspace: str) -> list[Secret]:
        return await self._where("workspace = ? ORDER BY name", (workspace,))

    async def delete(self, secret: Secret) -> None:
        await self._db.all("DELETE FROM secrets WHERE id = ?", (secret.id,))

    async def note_request(self, workspace: str, name: str, asker: str, seconds: float) -> bool:
        """Records that a person asks the admins for a secret. False if they did so within the last `seconds`."""
        now = time.time()
        await self._db.all("DELETE FROM secret_requests WHERE expires_at <= ?", (now,))
        request = {"workspace": workspace, "name": name, "asker": asker, "expires_at": now + seconds}
        return await self._insert_once("secret_requests", request)


def encrypted_in(database: Path) -> list[tuple[str, bytes]]:
    """Names all that needs the key, in a SQLite file of any format that nothing has open. The file stays as it is."""
    with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(
            "SELECT 'the secret ' || name || ' of ' || workspace, ciphertext FROM secrets"
            " UNION ALL SELECT 'the Slack installation of ' || workspace, ciphertext FROM installations ORDER BY 1"
        ).fetchall()
