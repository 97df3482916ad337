"""Guarded threads: once a thread holds something private, its tools reach only hosts that a person has named."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from tendril_bot.domain import EVERYONE, Ask, Invoke, Message, Request, Session
from tendril_bot.domain.hosts import host_matches, normalise_host
from tendril_bot.domain.sources import FromPerson
from tendril_bot.running.family import Member
from tendril_bot.running.standing import Standing
from tendril_bot.running.written_hosts import hosts_in_request
from tendril_bot.settings import Settings
from tendril_bot.store.guards import ThreadReach
from tendril_bot.store.store import Store

ORDINARY_PORTS = (80, 443)


class Guard:
    """Notes what comes into a thread from outside its runs."""

    def __init__(self, store: Store) -> None:
        self._guards = store.guards

    async def note_request(self, message: Message, request: Request) -> None:
        """Allows the hosts that the person wrote, and guards the thread if they shared a file in private."""
        has_private_file = bool(request.attachments) and request.caller.audience != EVERYONE
        hosts = hosts_in_request(_own_words(message, request))
        await self._guards.note(message.session, guard=has_private_file, allow=hosts)

    async def carry(self, session: Session, sources: Sequence[Session]) -> None:
        """Guards a thread that is given context from others, if any of them is guarded."""
        if sources:
            await self._guards.carry(session, sources)


class RunGuard:
    """A thread's guard, as one run and its children meet it."""

    def __init__(self, store: Store, settings: Settings, session: Session, standing: Standing, *, is_on: bool) -> None:
        self._guards = store.guards
        self._session = session
        self._standing = standing
        self._is_on = is_on and settings.guard_threads and not standing.is_older_than_guard
        self._operators_hosts = [host for host in settings.allowed_hosts if host != "*"]
        self._reach: ThreadReach | None = None
        self._lock = asyncio.Lock()
        self._noted: set[str] = set()

    async def reach(self) -> ThreadReach:
        """Reads the thread's guard on first use, so that a run with no requests costs no statement."""
        async with self._lock:
            if self._reach is None:
                reach = await self._guards.reach(self._session)
                reach.allowed |= self._standing.hosts
                if self._standing.is_guarded and not reach.is_guarded:
                    await self._guards.note(self._session, guard=True)
                    reach.is_guarded = True
                self._reach = reach
            return self._reach

    async def to_ask_about(self, family: Member, wanted: Iterable[tuple[Member, str]]) -> list[str]:
        """Of the hosts that members of a family will contact, gives those that the guard would stop."""
        wanted = [(member, host) for member, host in wanted if not _covers(_own_hosts(member), host)]
        if not wanted or not self._is_on:
            return []
        reach = await self.reach()
        members = list(family.walk())
        if not reach.is_guarded and not any(member.is_private or member.secrets for member in members):
            return []
        allowed = [*reach.allowed, *self._operators_hosts]
        for member in members:
            allowed += _secrets_hosts(member)
            if not reach.is_guarded:
                allowed += _servers_hosts(member)
        return list(dict.fromkeys(host for _, host in wanted if not _covers(allowed, host)))

    async def is_denied(self, host: str) -> bool:
        return _covers((await self.reach()).denied, host)

    async def note_start(self, member: Member) -> None:
        """Guards the thread before a built-in or an MCP tool can give anything private."""
        if member.tool.kind != "script" and (member.is_private or member.secrets):
            await self._note_private(member)

    async def stops(self, member: Member, host: str, port: int) -> str | None:
        """Gives the host, as a card would name it, if this member may not contact it."""
        if host_matches(host, port, _secrets_hosts(member)):
            await self._note_private(member)
            return None
        if not self._is_on:
            return None
        reach = await self.reach()
        if not reach.is_guarded:
            return None
        if host_matches(host, port, [*reach.allowed, *self._operators_hosts, *_own_hosts(member)]):
            return None
        if ":" in host:
            host = f"[{host.strip('[]')}]"
        return normalise_host(host if port in ORDINARY_PORTS else f"{host}:{port}")

    async def _note_private(self, member: Member) -> None:
        hosts = {*_secrets_hosts(member), *_servers_hosts(member)}
        if member.identity in self._noted and hosts <= (await self.reach()).allowed:
            return
        # Read first, so that the stored guard which follows does not bind a grant that is older than guards.
        reach = await self.reach()
        await self._guards.note(self._session, guard=True, allow=hosts)
        reach.allowed |= hosts
        if not reach.is_guarded and not await self._guards.was_granted_before_guard(member.tool.version_id):
            reach.is_guarded = True
        self._noted.add(member.identity)


def _own_words(message: Message, request: Request) -> str:
    """A schedule's prompt is the model's work, and a trigger's event is anyone's."""
    if message.schedule_id is not None:
        return ""
    if isinstance(message.work, Ask):
        return request.text
    if isinstance(message.work, Invoke) and isinstance(message.source, FromPerson):
        return json.dumps(message.work.call.args, ensure_ascii=False)
    return ""


def _secrets_hosts(member: Member) -> list[str]:
    return [host for secret in member.secrets for host in secret.hosts]


def _servers_hosts(member: Member) -> tuple[str, ...]:
    if member.tool.kind == "mcp":
        return member.tool.definition.hosts or ()
    return ()


def _own_hosts(member: Member) -> tuple[str, ...]:
    """Gives the hosts that a script with secrets declares. They were on the card that granted it those secrets."""
    if member.tool.kind == "script" and member.secrets:
        return member.tool.definition.hosts or ()
    return ()


def _covers(patterns: Iterable[str], wanted: str) -> bool:
    """Says whether the patterns allow the pattern `wanted`. One with no port stands for the ordinary HTTPS port."""
    patterns = list(patterns)
    if wanted in patterns:
        return True
    parts = urlsplit(f"//{wanted}")
    return host_matches(parts.hostname or "", parts.port or ORDINARY_PORTS[-1], patterns)
