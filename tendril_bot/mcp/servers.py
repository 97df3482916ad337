"""What admins do with servers: add them, tick their reads, and remove them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from yarl import URL

from tendril_bot.domain import EVERYONE, Caller, Refusal
from tendril_bot.domain.hosts import host_matches
from tendril_bot.domain.text import clip
from tendril_bot.mcp.link import NotAuthorized
from tendril_bot.mcp.listing import Checks, host_of, merged, publish
from tendril_bot.registry import Registry
from tendril_bot.secrets.errors import BadField, NotConnected
from tendril_bot.secrets.fields import clean_name as clean_secret_name
from tendril_bot.secrets.host_requests import secure_url
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.mcp import Listed, Server, ServerTool
from tendril_bot.store.store import Store

# Built-ins begin with these.
RESERVED_NAMES = ("approval", "font", "memory", "model", "slack", "sql", "tls", "web")
UNFIT_KINDS = ("postgres", "webhook")
MAX_URL_CHARS = 2000

MAX_SERVERS = 50
NOT_LISTED = "Its tools are not listed yet. An admin must connect their own account first."


def clean_name(text: str) -> str:
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", name):
        raise BadField("name", "A server's name is a letter and up to 31 more letters, digits, dashes or underscores.")
    if name in RESERVED_NAMES:
        raise BadField("name", f"Tendril's built-ins use the name {name}. Choose another, such as {name}_mcp.")
    return name


def clean_url(text: str, settings: Settings) -> str:
    try:
        url = _checked_url(text.strip(), settings)
    except Refusal as refusal:
        raise BadField("url", str(refusal)) from None
    return str(url.with_fragment(None))


def matching(tools: Sequence[ServerTool], server: str, patterns: Sequence[str]) -> set[str]:
    """Gives the names that the patterns match. Each may have a `*`, and the server's name in front."""
    usable = [tool.name for tool in tools if not tool.listed.problem]
    names = set()
    for pattern in patterns:
        found = [name for name in usable if fnmatchcase(name, pattern) or fnmatchcase(f"{server}.{name}", pattern)]
        if not found:
            raise Refusal(f"{server} has no tool named {clip(pattern)!r}. It has: {clip(', '.join(usable), 1000)}")
        names.update(found)
    return names


def _checked_url(text: str, settings: Settings) -> URL:
    if not text.lower().startswith(("http://", "https://")):
        raise Refusal("Give the https:// address of a server that is already running. Tendril never starts one.")
    if len(text) > MAX_URL_CHARS or not text.isprintable():
        raise Refusal(f"An address has up to {MAX_URL_CHARS:,} characters, and no control codes.")
    url = secure_url(settings, text)
    if url.user or url.password:
        raise Refusal("The address is stored and shown as it is, so it may hold no password. Use a secret.")
    if "*" in host_of(text):
        raise Refusal("The address must name one host.")
    settings.require_allowed(url.raw_host or "", url.port or 0)
    return url


class Servers:
    def __init__(self, store: Store, registry: Registry, vault: Vault) -> None:
        self._store = store
        self._registry = registry
        self._vault = vault
        self.checks = Checks(store, registry, vault)
        self.tools = store.mcp.tools
        self.tally = store.mcp.tally

    async def all(self, caller: Caller) -> list[Server]:
        require_admin(caller)
        return await self._store.mcp.in_workspace(caller.workspace)

    async def named(self, caller: Caller, name: str) -> Server:
        for server in await self.all(caller):
            if server.name == name.strip().lower():
                return server
        raise Refusal(f"There is no MCP server named {clip(name)!r}.")

    async def draft(self, caller: Caller, name: str, url: str, secret: str = "") -> Server:
        """Checks a server's name, address and secret, without contacting it."""
        require_admin(caller)
        server = Server(caller.workspace, clean_name(name), clean_url(url, self._vault.settings), caller.person.id)
        if secret:
            server = replace(server, secret=await self._fitting_secret(server, secret))
        old = await self._replaced_by(server)
        if old is not None and old.owns_secret and old.url == server.url and server.secret in ("", old.secret):
            return replace(server, secret=old.secret, owns_secret=True)
        return server

    async def add(
        self, caller: Caller, server: Server, reads: Sequence[str] | None = None, public_url: str | None = None
    ) -> Server:
        """Lists the tools of what `draft` gave, and stores it. `reads`, if given, decides on every tool.

        Raises `NotConnected` if the caller must connect an account first, and then call this again.
        `public_url` is where their browser comes back to, if not to TENDRIL_PUBLIC_URL.
        """
        require_admin(caller)
        if server.owns_secret and not await self._store.secrets.get(server.workspace, EVERYONE, server.secret):
            # Someone has removed it, so the bot registers anew.
            server = replace(server, secret="", owns_secret=False)
        try:
            listing = await self.checks.fetch(server, caller)
        except NotAuthorized as refusal:
            if server.secret or refusal.status != 401:
                raise
            return await self.add(caller, await self._with_own_oauth(caller, server, public_url), reads)
        except NotConnected:
            await self._keep_waiting(caller, server)
            raise
        await self._save(caller, server, listing, reads)
        return server

    async def tick(self, caller: Caller, name: str, decisions: Mapping[str, bool]) -> list[ServerTool]:
        """Says which tools are reads, by fingerprint, so that no tick falls on a tool that has changed since."""
        async with self._store.transaction(caller.workspace):
            server = await self.named(caller, name)
            return await self._decide(caller, server, await self.tools(server), decisions)

    async def remove(self, caller: Caller, name: str) -> Server:
        async with self._store.transaction(caller.workspace):
            server = await self.named(caller, name)
            await publish(self._store, self._registry, server, [])
            await self._store.mcp.delete(server)
            await self._remove_own_secret(caller, server)
            await self._audit(caller, "mcp_removed", server)
        return server

    async def _save(
        self, caller: Caller, server: Server, listing: dict[str, Listed], reads: Sequence[str] | None
    ) -> None:
        async with self._store.transaction(caller.workspace):
            await self._put(caller, server)
            await self._store.mcp.set_news(server, False)
            tools = merged(await self.tools(server), listing)
            decisions = {}
            if reads is not None:
                names = matching(tools, server.name, reads)
                decisions = {tool.listed.fingerprint: tool.name in names for tool in tools}
            await self._decide(caller, server, tools, decisions)

    async def _keep_waiting(self, caller: Caller, server: Server) -> None:
        """Stores a server whose tools cannot be listed yet, unless it is stored as it is already."""
        async with self._store.transaction(caller.workspace):
            old = await self._replaced_by(server)
            if old is None or (old.url, old.secret) != (server.url, server.secret):
                await self._put(caller, replace(server, error=NOT_LISTED))
                await publish(self._store, self._registry, server, [])

    async def _put(self, caller: Caller, server: Server) -> None:
        old = await self._replaced_by(server)
        await self._store.mcp.put(server)
        if old is not None and old.secret != server.secret:
            await self._remove_own_secret(caller, old)
        if old is None or (old.url, old.secret) != (server.url, server.secret):
            await self._audit(caller, "mcp_added", server)

    async def _decide(
        self, caller: Caller, server: Server, tools: Sequence[ServerTool], decisions: Mapping[str, bool]
    ) -> list[ServerTool]:
        decided = []
        for tool in tools:
            is_read = decisions.get(tool.listed.fingerprint)
            if is_read is not None and is_read != (tool.standing == "read"):
                outcome = "read" if is_read else "write"
                await self._store.audit.record(caller, "mcp_ticked", f"{server.name}.{tool.name}", outcome=outcome)
            if is_read is not None:
                tool = replace(tool, standing="read" if is_read else "write")
            decided.append(tool)
        await publish(self._store, self._registry, server, decided)
        await self._free_schedules(server, decided)
        return decided

    async def _free_schedules(self, server: Server, tools: Sequence[ServerTool]) -> None:
        """A schedule does not fire while it waits on a card, which a tool that is now a read no longer needs."""
        reads = {f"{server.name}.{tool.name}" for tool in tools if tool.standing == "read"}
        for approval in await self._store.approvals.waiting(server.workspace):
            firing = approval.then
            if approval.kind == "write" and firing and firing.schedule_id and firing.call and firing.call.name in reads:
                await self._store.approvals.make_overdue(approval)

    async def _replaced_by(self, server: Server) -> Server | None:
        """Gives the stored server of the same name. If there is none, there must be room for another."""
        stored = {other.name: other for other in await self._store.mcp.in_workspace(server.workspace)}
        if server.name not in stored and len(stored) >= MAX_SERVERS:
            raise BadField("name", f"A workspace may have {MAX_SERVERS} MCP servers. Remove one first.")
        return stored.get(server.name)

    async def _fitting_secret(self, server: Server, name: str) -> str:
        try:
            name = clean_secret_name(name)
        except Refusal as refusal:
            raise BadField("secret", str(refusal)) from None
        secret = await self._store.secrets.get(server.workspace, EVERYONE, name)
        if secret is None:
            raise BadField("secret", f"The workspace has no secret named {name}. Set it first.")
        if secret.kind in UNFIT_KINDS:
            raise BadField("secret", f"{name} is of the kind {secret.kind}, which no MCP server can use.")
        url = URL(server.url)
        if not host_matches(url.raw_host or "", url.port or 0, secret.hosts):
            raise BadField("secret", f"{name} may be sent only to {', '.join(secret.hosts)}, not to {url.raw_host}.")
        return name

    async def _with_own_oauth(self, caller: Caller, server: Server, public_url: str | None) -> Server:
        """Registers the bot with the server's OAuth provider, and keeps the client as a secret like any other."""
        from tendril_bot.secrets.discovery import discover

        name = f"{server.name.upper().replace('-', '_')}_MCP"
        old = await self._replaced_by(server)
        is_ours = old is not None and old.owns_secret and old.secret == name
        if not is_ours and await self._store.secrets.get(server.workspace, EVERYONE, name):
            raise Refusal(f"{server.name} needs a sign-in, and the secret {name} exists. Use it, or remove it first.")
        try:
            found = await discover(self._vault.settings, server.url, public_url)
        except Refusal as refusal:
            raise Refusal(f"{server.name} needs a secret or a sign-in. {refusal}") from None
        server = replace(server, secret=name, owns_secret=True)
        async with self._store.transaction(caller.workspace):
            hosts = [host_of(server.url)]
            await self._vault.set(
                caller, name, found.client_secret, hosts, shared=True, kind="oauth-user", options=found.options
            )
            await self._keep_waiting(caller, server)
        return server

    async def _remove_own_secret(self, caller: Caller, server: Server) -> None:
        secret = await self._store.secrets.get(server.workspace, EVERYONE, server.secret)
        is_in_use = any(other.secret == server.secret for other in await self.all(caller))
        if server.owns_secret and secret is not None and secret.kind == "oauth-user" and not is_in_use:
            await self._vault.remove(caller, secret.name, EVERYONE)

    async def _audit(self, caller: Caller, action: str, server: Server) -> None:
        secrets = [server.secret] if server.secret else []
        await self._store.audit.record(caller, action, server.name, hosts=[host_of(server.url)], secrets=secrets)


def require_admin(caller: Caller) -> None:
    if not caller.person.is_admin:
        raise Refusal("Only an admin can see or change the MCP servers. Search finds their tools for everyone.")
