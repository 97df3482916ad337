"""Asks servers for their tools, and takes in what has changed."""

import asyncio
import importlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import structlog

from tendril_bot.domain import EVERYONE, OPERATOR, Caller, Json, Person, Refusal, faults
from tendril_bot.domain.text import one_line
from tendril_bot.mcp.link import ServerLink
from tendril_bot.mcp.listing import merged, publish, read_listing
from tendril_bot.registry import Registry
from tendril_bot.secrets.errors import NotConnected
from tendril_bot.secrets.vault import Vault
from tendril_bot.store.mcp import Listed, Server
from tendril_bot.store.secrets import Secret
from tendril_bot.store.store import Store

if TYPE_CHECKING:
    from tendril_bot.mcp.client import Remote


T = TypeVar("T")

log = structlog.get_logger()

ERROR_CHARS = 500


async def exchange(link: ServerLink, work: Callable[["Remote"], Awaitable[T]]) -> T:
    # In a thread, because Slack's acknowledgements cannot wait for it.
    await asyncio.to_thread(importlib.import_module, "tendril_bot.mcp.client")
    from tendril_bot.mcp import client

    return await client.exchange(link, work)


class Checks:
    def __init__(self, store: Store, registry: Registry, vault: Vault) -> None:
        self._store = store
        self._registry = registry
        self._vault = vault

    async def fetch(self, server: Server, caller: Caller) -> dict[str, Listed]:
        """Lists a server's tools, with the caller's own account if it takes one. Stores nothing."""
        link = ServerLink(server, caller, await self._secret(server, caller), self._vault)
        tools = await exchange(link, _all_tools)
        return await asyncio.to_thread(read_listing, server, tools, link.scrubber)

    async def refresh(self, server: Server, place: Caller) -> None:
        """Takes in a server's tools as its admin sees them, so that nobody else's view becomes the workspace's.

        `place` gives the session for the audit record, and the way to learn who is deactivated.
        """
        caller = replace(place, person=Person(server.admin))
        try:
            listing = await self.fetch(server, caller)
        except Refusal as refusal:
            reason = one_line(str(refusal).replace("\0", ""), ERROR_CHARS)
            if isinstance(refusal, NotConnected):
                reason = f"The account with which the tools of {server.name} are listed is not connected."
            await self._store.mcp.note_error(server, reason)
            raise Refusal(reason) from None

        async with self._store.transaction(server.workspace):
            stored = await self._store.mcp.get(server.workspace, server.name)
            if stored is None or (stored.url, stored.secret) != (server.url, server.secret):
                return  # It was removed or replaced meanwhile.
            await self._store.mcp.put(replace(stored, error=""))
            known = await self._store.mcp.tools(server)
            tools = merged(known, listing)
            if tools == known:
                return
            await publish(self._store, self._registry, server, tools)
            await self._store.audit.record(replace(place, person=OPERATOR), "mcp_changed", server.name)
            # A description that changes every time is news only once.
            waiting = {tool.name for tool in known if tool.is_undecided}
            if any(tool.is_undecided and tool.name not in waiting for tool in tools):
                await self._store.mcp.set_news(server, True)

    async def refresh_due(self, place_of: Callable[[Server], Awaitable[Caller | None]]) -> None:
        """Checks each server that is due, once among all replicas. `place_of` gives None for one to leave alone."""
        interval = self._vault.settings.mcp_check_minutes * 60
        for server in await self._store.mcp.checked_before(time.time() - interval):
            place = await place_of(server)
            if place is None or not await self._store.mcp.claim_check(server):
                continue
            try:
                await self.refresh(server, place)
            except Exception as error:
                faults.explain(error)  # Logs what is unexpected. The server's row has any other reason.
                log.warning("an MCP server could not be checked", workspace=server.workspace, server=server.name)

    async def _secret(self, server: Server, caller: Caller) -> Secret | None:
        """A secret's channels and people bind its runs. Listing is an admin's work, and happens in no channel."""
        if not server.secret:
            return None
        secret = await self._store.secrets.get(server.workspace, EVERYONE, server.secret)
        if secret is None:
            raise Refusal(f"The workspace has no secret named {server.secret}. Set it first.")
        if not await caller.is_active(secret.owner):
            raise Refusal(f"The secret {secret.name} was set by someone who is deactivated. An admin can set it again.")
        if secret.is_personal and not await caller.is_active(caller.person.id):
            raise NotConnected(secret)
        return secret


async def _all_tools(remote: "Remote") -> list[Json]:
    return [tool async for tool in remote.tools()]
