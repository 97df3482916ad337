"""What a caller may see of the registry, and which version a name stands for."""

import asyncio
import difflib
import json
from collections.abc import Sequence

from tendril_bot.domain import PROVIDED, Caller, Refusal, Tool
from tendril_bot.domain.text import clip, well_formed
from tendril_bot.registry.provided import Provided
from tendril_bot.registry.search.text import words
from tendril_bot.registry.sources import Sources
from tendril_bot.settings import Settings
from tendril_bot.store.store import Store
from tendril_bot.store.tool_runs import Health
from tendril_bot.store.tools import Stored

NEAREST_NAMES = 3
GONE = "That version of the tool is not available here. Search for the tool by name."


class UnknownTool(Refusal):
    def __init__(self, name: str, nearest: list[str]) -> None:
        hint = f"The nearest names are: {', '.join(nearest)}." if nearest else "List the tools to see what there is."
        super().__init__(f"There is no tool named {clip(name)!r}. {hint}")
        self.nearest = nearest


class ToolCatalog:
    def __init__(self, store: Store, settings: Settings, sources: Sources, provided: Provided) -> None:
        self._store = store
        self._settings = settings
        self.provided = provided
        self.sources = sources

    async def get(self, caller: Caller, name: str) -> Tool:
        """The version on trial in this session, or else the current one."""
        return (await self.resolve(caller, name, with_trials=True)).tool

    async def one_off(self, caller: Caller, name: str) -> Tool | None:
        """Returns the newest one-off of this name in the caller's thread."""
        stored = await self._store.tools.one_off(caller, well_formed(name).replace("\0", "").strip())
        return stored.tool if stored else None

    async def get_or_one_off(self, caller: Caller, name: str) -> Tool:
        """Like `get`, but a name that no stored tool has may be that of one of this thread's one-offs."""
        try:
            return await self.get(caller, name)
        except UnknownTool:
            if one_off := await self.one_off(caller, name):
                return one_off
            raise

    async def version(self, caller: Caller, version_id: int) -> Tool:
        stored = await self.stored(version_id)
        if not _may_see(caller, stored):
            raise Refusal(GONE)
        return _unless_removed(stored).tool

    async def version_for_review(self, workspace: str, version_id: int) -> Tool:
        """Ignores audiences: the caller checks that this person is the one to decide."""
        return (await self.in_workspace(workspace, version_id)).tool

    async def source(self, tool: Tool) -> str:
        if not tool.has_source:
            return ""
        stored = await self.stored(tool.version_id)
        if stored.code is not None:
            return stored.code.decode()
        return await asyncio.to_thread(self.sources.read, stored)

    async def page(
        self, caller: Caller, offset: int = 0, limit: int | None = None, *, with_provided: bool = False
    ) -> tuple[list[Tool], int]:
        """Returns `list_limit` tools unless told otherwise, by name with the provided ones last, and the total."""
        await self.provided.ensure(caller.workspace)
        listing = await self._store.tools.listing(caller)
        if not with_provided:
            listing = [(name, audience, version_id) for name, audience, version_id in listing if audience != PROVIDED]
        if not caller.sees_all:
            listing = _without_shadowed(caller, listing)
        listing.sort(key=lambda entry: entry[1] == PROVIDED)
        if limit is None:
            limit = self._settings.list_limit
        chosen = listing[max(offset, 0) :][:limit]
        return await self._versions([version_id for _, _, version_id in chosen]), len(listing)

    async def history(self, caller: Caller, name: str) -> list[Tool]:
        """Returns the versions of a tool that the caller may see, newest first."""
        versions = await self._store.tools.history((await self.get(caller, name)).id)
        return [stored.tool for stored in versions if _may_see(caller, stored)]

    async def health(self, caller: Caller, tools: Sequence[Tool]) -> dict[int, Health]:
        return await self._store.health.of(caller, tools)

    async def diff(self, tool: Tool, against: Tool | None = None) -> str:
        """Returns how a version differs from another, by default from the one that it would replace."""
        earlier = against or await self.predecessor(tool)
        before = await self._lines(earlier) if earlier else ([], [])
        was = earlier.label if earlier else "nothing"
        return "\n".join(
            line
            for part, old, new in zip(("definition", "code"), before, await self._lines(tool), strict=True)
            for line in difflib.unified_diff(old, new, f"{was} {part}", f"{tool.label} {part}", lineterm="")
        )

    async def predecessor(self, tool: Tool) -> Tool | None:
        """Returns the tool's current version or, if it has none, the standard tool that this one was edited from."""
        if current := await self._store.tools.current(tool.id):
            return current.tool
        edited_from = (await self.stored(tool.version_id)).replaces
        return None if edited_from is None else (await self.stored(edited_from)).tool

    async def _versions(self, ids: Sequence[int]) -> list[Tool]:
        return [stored.tool for stored in await self._store.tools.versions(ids)] if ids else []

    async def _lines(self, tool: Tool) -> tuple[list[str], list[str]]:
        definition = json.dumps(tool.definition.as_json(), indent=2, ensure_ascii=False)
        return definition.splitlines(), (await self.source(tool)).splitlines()

    async def resolve(self, caller: Caller, name: str, *, with_trials: bool = False) -> Stored:
        await self.provided.ensure(caller.workspace)
        name = well_formed(name).replace("\0", "").strip()
        named = await self._store.tools.named(caller, name)
        found = [stored for stored in named if with_trials or not stored.on_trial]
        if found:
            return preferred(caller, found)
        names = {known for known, _, _ in await self._store.tools.listing(caller)} - {name}
        raise UnknownTool(name, await asyncio.to_thread(_nearest, clip(name).lower(), sorted(names)))

    async def stored(self, version_id: int) -> Stored:
        stored = await self._store.tools.version(version_id)
        if stored is None:
            raise Refusal(GONE)
        return stored

    async def in_workspace(self, workspace: str, version_id: int) -> Stored:
        stored = await self.stored(version_id)
        if stored.tool.workspace != workspace:
            raise Refusal(GONE)
        return _unless_removed(stored)


def preferred(caller: Caller, found: Sequence[Stored]) -> Stored:
    """Returns the one that this caller means, of several versions that have the same name."""
    audiences = sorted({stored.tool.audience for stored in found})
    audience = next((own for own in caller.tool_audiences if own in audiences), None)
    if audience is None and len(audiences) > 1:
        raise Refusal(
            f"Several private tools are named {found[0].tool.name}."
            f" Pass --audience with one of: {', '.join(audiences)}."
        )
    same_tool = (stored for stored in found if stored.tool.audience == (audience or audiences[0]))
    return max(same_tool, key=lambda stored: stored.on_trial)


def _may_see(caller: Caller, stored: Stored) -> bool:
    tool = stored.tool
    if tool.is_one_off:
        return stored.session == caller.session.id
    if tool.workspace != caller.workspace or not (caller.sees_all or tool.audience in caller.tool_audiences):
        return False
    if tool.status == "released" or caller.sees_all or stored.session == caller.session.id:
        return True
    return tool.status != "draft" and (caller.person.id == tool.author or caller.person.manages(tool.owner))


def _unless_removed(stored: Stored) -> Stored:
    if stored.removed:
        raise Refusal(f"{stored.tool.name} was removed. Its owner or an admin can restore it.")
    return stored


def _without_shadowed(caller: Caller, listing: list[tuple[str, str, int]]) -> list[tuple[str, str, int]]:
    by_precedence = sorted(listing, key=lambda entry: caller.tool_audiences.index(entry[1]), reverse=True)
    winners = {name: audience for name, audience, _ in by_precedence}
    return [(name, audience, version_id) for name, audience, version_id in listing if winners[name] == audience]


def _nearest(name: str, names: list[str]) -> list[str]:
    """Returns the names that are spelled alike, in any case, then those that share a word."""
    spellings = {known.lower(): known for known in names}
    alike = [spellings[match] for match in difflib.get_close_matches(name, spellings, NEAREST_NAMES)]
    wanted = set(words(name))
    shared = {known: count for known in names if (count := len(wanted.intersection(words(known))))}
    related = sorted(shared, key=lambda known: -shared[known])
    return list(dict.fromkeys(alike + related))[:NEAREST_NAMES]
