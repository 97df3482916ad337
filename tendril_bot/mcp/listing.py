"""A server's list of tools: asking for it, and keeping the registry's versions in step with it."""

import asyncio
import hashlib
import importlib
import json
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import structlog
from yarl import URL

from tendril_bot.domain import EVERYONE, OPERATOR, PROVIDED, Caller, Definition, Json, Person, Refusal, Session, faults
from tendril_bot.domain.hosts import normalise_host
from tendril_bot.domain.text import clip, one_line
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.mcp.link import ServerLink
from tendril_bot.registry import Registry, parse_args
from tendril_bot.registry.provided import offer_of
from tendril_bot.registry.sources import PortableTool
from tendril_bot.secrets.errors import NotConnected
from tendril_bot.secrets.vault import Vault
from tendril_bot.store.mcp import Listed, Server, ServerTool
from tendril_bot.store.secrets import Secret
from tendril_bot.store.store import Store

if TYPE_CHECKING:
    from tendril_bot.mcp.client import Remote

NAME_CHARS = 128
DESCRIPTION_CHARS = 4000
ARGUMENT_DESCRIPTION_CHARS = 200
ERROR_CHARS = 500

T = TypeVar("T")

log = structlog.get_logger()


def local_name(remote_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", remote_name[:NAME_CHARS]) or "_"


def scrubbed(value: Any, scrubber: Scrubber) -> Any:
    """Gives a JSON value with the secrets taken out of every string."""
    if isinstance(value, str):
        return scrubber.text(value)
    if isinstance(value, list):
        return [scrubbed(item, scrubber) for item in value]
    if isinstance(value, dict):
        return {scrubber.text(key): scrubbed(item, scrubber) for key, item in value.items()}
    return value


def fingerprint(server: Server, tool: Json) -> str:
    """Sums up all that an admin's tick relied on."""
    described = [tool.get(part) for part in ("name", "title", "description", "inputSchema", "outputSchema")]
    text = json.dumps([server.url, server.secret, *described, _claims_to_read(tool)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def read_listing(server: Server, tools: Sequence[Json], scrubber: Scrubber) -> dict[str, Listed]:
    """Gives the tools by their names here. Of two that get the same name, the first is kept. Blocking."""
    listing: dict[str, Listed] = {}
    for tool in scrubbed(list(tools), scrubber):
        name = local_name(tool["name"])
        if name not in listing:
            listing[name] = _listed(server, tool)
    return listing


def merged(known: Sequence[ServerTool], listing: dict[str, Listed]) -> list[ServerTool]:
    """Keeps an admin's decision only for a tool that is exactly as it was."""
    before = {tool.name: tool for tool in known}
    tools = []
    for name, listed in sorted(listing.items()):
        old = before.get(name)
        if old is not None and old.listed.fingerprint == listed.fingerprint:
            tools.append(old)
        elif old is None or old.standing == "new":
            tools.append(ServerTool(name, listed, "new"))
        else:
            if old.standing == "write":
                # An admin did not believe the server the last time.
                listed = listed.model_copy(update={"seems_read": False})
            tools.append(ServerTool(name, listed, "changed"))
    return tools


def _listed(server: Server, tool: Json) -> Listed:
    description = tool.get("description") or tool.get("title") or ""
    parameters = _checkable(tool["inputSchema"])
    problem = ""
    if parameters is None:
        problem = "its schema cannot be read"
    elif tool.get("execution", {}).get("taskSupport") == "required":
        problem = "it runs only as a background task"
    elif len(tool["name"]) > NAME_CHARS:
        problem = f"its name has more than {NAME_CHARS} characters"
    return Listed(
        remote_name=tool["name"][:NAME_CHARS],
        fingerprint=fingerprint(server, tool),
        description=clip(description.replace("\0", "").strip(), DESCRIPTION_CHARS) or f"A tool of {server.name}.",
        parameters=parameters,
        seems_read=_claims_to_read(tool),
        problem=problem,
    )


def _claims_to_read(tool: Json) -> bool:
    return tool.get("annotations", {}).get("readOnlyHint") is True


def _checkable(schema: Json) -> Json | None:
    """Gives the schema or, if it is too large or uses what the registry cannot check, an outline of it."""
    from tendril_bot.registry.schema import check_schema

    for candidate in (schema, _outline(schema, ARGUMENT_DESCRIPTION_CHARS), _outline(schema, 0)):
        with suppress(Refusal):
            checked = parse_args(candidate)
            check_schema(checked)
            return checked
    return None


def _outline(schema: Json, description_chars: int) -> Json:
    """Keeps only each argument's name, type and description. The server still checks the rest."""
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        properties = {}
    outlined: dict[str, Json] = {name: {} for name in properties}
    for name, part in properties.items():
        if isinstance(part, dict) and "type" in part:
            outlined[name]["type"] = part["type"]
        if isinstance(part, dict) and description_chars and part.get("description"):
            outlined[name]["description"] = one_line(str(part["description"]), description_chars)
    return {"type": "object", "properties": outlined, "required": schema.get("required") or []}


def offer(server: Server, tool: ServerTool) -> PortableTool:
    definition = Definition(
        name=f"{server.name}.{tool.name}",
        capability=tool.listed.description,
        parameters=tool.listed.parameters,
        hosts=(host_of(server.url),),
        secrets=(server.secret,) if server.secret else (),
        writes=tool.standing != "read",
    )
    # In the place of code, so that a version's hash covers even what its definition leaves out.
    return offer_of(definition, "mcp", code=tool.listed.fingerprint)


def host_of(url: str) -> str:
    return normalise_host(URL(url).host_port_subcomponent or "")


async def publish(store: Store, registry: Registry, server: Server, tools: Sequence[ServerTool]) -> None:
    """Stores a server's tools, and makes them its current versions. The caller holds a transaction."""
    workspace = server.workspace
    offers = [offer(server, tool) for tool in tools if not tool.listed.problem]
    wanted = {offered.definition.name for offered in offers}
    provided = [stored.tool for stored in await store.tools.provided(workspace)]
    live = {tool.name for tool in provided if tool.kind == "mcp" and tool.name.startswith(f"{server.name}.")}
    for name in wanted - live:
        await _restore(store, workspace, name)
    await store.mcp.set_tools(server, tools)
    await registry.provided.withdraw(workspace, live - wanted)
    await registry.provided.put(workspace, offers)


async def _restore(store: Store, workspace: str, name: str) -> None:
    """A tool that comes back is the same tool: its schedules work again, and if it was disabled, it still is."""
    removed = await store.tools.removed(Caller(Session(workspace, "", ""), OPERATOR), name)
    if earlier := next((stored.tool for stored in removed if stored.tool.audience == PROVIDED), None):
        await store.tool_changes.restore(earlier)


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
