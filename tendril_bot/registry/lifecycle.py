"""How a version goes from draft to current."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from contextlib import asynccontextmanager
from dataclasses import replace

from tendril_bot.domain import EVERYONE, PROVIDED, Caller, Definition, Json, Kind, Refusal, Tool
from tendril_bot.domain.text import clip, compact, well_formed
from tendril_bot.domain.tools import ONE_OFF
from tendril_bot.registry.catalog import ToolCatalog, UnknownTool
from tendril_bot.registry.definition import check_args, refuse_tokens, token_in
from tendril_bot.registry.search.finder import Search
from tendril_bot.registry.sources import PortableTool, check_code
from tendril_bot.settings import Settings
from tendril_bot.store.store import Store
from tendril_bot.store.tool_runs import Example, ExampleStore
from tendril_bot.store.tools import SEARCH_KEY, NewVersion, Stored

KEPT = 3
MAX_KEPT_CHARS = 4000
# Less than a step shows of a run's arguments.
MAX_SHOWN_CHARS = 200

# How the reason for holding a version back tells of a kept call that no longer works.
NOW_FAILS = "It now fails with"
# A thread that a schedule keeps alive would otherwise collect them without end.
ONE_OFF_VERSIONS = 100


class Examples:
    def __init__(self, store: Store) -> None:
        self._store = ExampleStore(store)

    async def remember(self, caller: Caller, tool: Tool, example: Example) -> None:
        """Keeps the arguments of a successful run that the caller's whole audience could see."""
        if not tool.is_current or tool.kind in ("built_in", "skill") or caller.has_outsiders:
            return
        text = compact(example.args)
        if len(text) <= MAX_KEPT_CHARS and not token_in(text):
            await self._store.add(tool.id, caller.audience, example, KEPT)

    async def for_check(self, caller: Caller, tool: Tool) -> list[Example]:
        """Returns the newest arguments that the caller's audiences saw this tool work with."""
        examples = await self._store.of([tool.id], caller.audiences)
        return [example for example in examples[tool.id] if _fit(tool, example.args)][:KEPT]

    async def for_matches(
        self, caller: Caller, tools: Sequence[Tool], held: Callable[[], Awaitable[Set[str]]]
    ) -> dict[str, Json]:
        """Returns one short example for each tool by name, if it brings no origin beyond those `held`."""
        tools = [tool for tool in tools if tool.audience != PROVIDED or tool.kind == "mcp"]
        if not tools or caller.has_outsiders:
            return {}
        examples = await self._store.of([tool.id for tool in tools], caller.audiences)
        shown = {}
        for tool in tools:
            harmless = [example.args for example in examples[tool.id] if example.origins <= await held()]
            short = (args for args in harmless if args and len(compact(args)) <= MAX_SHOWN_CHARS)
            if example := next((args for args in short if _fit(tool, args)), None):
                shown[tool.name] = example
        return shown

    async def clear(self, tool: Tool) -> None:
        await self._store.clear(tool.id)


def _fit(tool: Tool, args: Json) -> bool:
    """Says whether this version takes the arguments. They may be from before an import or a rollback."""
    try:
        check_args(tool.definition, args)
    except Refusal:
        return False
    return True


class Uses:
    def __init__(self, store: Store, catalog: ToolCatalog) -> None:
        self._store = store
        self._catalog = catalog

    async def used(self, caller: Caller, parent: Tool, name: str, pin: int | None = None) -> Tool:
        """Returns the version that `tools.call(name)` runs in the parent's code: the pinned one, or the current."""
        if name not in parent.definition.uses:
            raise Refusal(f"{parent.name} cannot call {clip(name)!r}, which is not in its `uses`. Add it there.")
        pinned = await self._catalog.version(caller, pin) if pin else None
        if pinned is None or pinned.audience not in (parent.audience, EVERYONE, PROVIDED):
            return await self._resolve(caller, parent.name, parent.audience, name)
        # What Tendril provides follows its releases, but nobody's copy takes its place.
        current = await self._store.tools.current(pinned.id) if pinned.audience == PROVIDED else None
        return current.tool if current else pinned

    async def validate(self, caller: Caller, definition: Definition, audience: str) -> None:
        """Refuses a definition for this audience if it uses a tool that is not there, or would come to call itself."""
        pending = [([definition.name], audience, name) for name in definition.uses]
        visited = set()
        while pending:
            path, user_audience, name = pending.pop()
            # Once it is stored, the new tool is what its name means to its own audience.
            if name == definition.name and user_audience == audience and not audience.startswith(ONE_OFF):
                raise Refusal(f"`uses` would form a cycle: {' → '.join([*path, name])}. Take one of them out.")
            tool = await self._resolve(caller, path[-1], user_audience, name)
            if tool.id not in visited:
                visited.add(tool.id)
                pending += [([*path, name], tool.audience, further) for further in tool.definition.uses]

    async def users_of(self, caller: Caller, tool: Tool) -> list[str]:
        """Returns the names of the tools, among those that the caller sees, whose `uses` reach this one."""
        current = [stored.tool for stored in await self._store.tools.all_current(caller)]
        hiding = {other.audience for other in current if other.name == tool.name} - {tool.audience, EVERYONE}
        users = (
            user.name
            for user in current
            if tool.name in user.definition.uses
            and tool.audience in (user.audience, EVERYONE)
            and user.audience not in hiding
        )
        return list(dict.fromkeys(users))

    async def _resolve(self, caller: Caller, user: str, audience: str, name: str) -> Tool:
        """Looks as the user's own audience would, so that a workspace tool never reaches a private one."""
        viewer = caller
        if not audience.startswith(ONE_OFF):
            own = EVERYONE if audience == PROVIDED else audience
            viewer = replace(caller, audience=own, also_sees=(), sees_all=False)
        try:
            return (await self._catalog.resolve(viewer, name)).tool
        except UnknownTool as unknown:
            raise Refusal(
                f"{user} uses {clip(name)}. {unknown} A tool can be used once a run of it has succeeded,"
                " and a workspace tool cannot use a private one."
            ) from None


class ToolLifecycle:
    def __init__(
        self, store: Store, settings: Settings, catalog: ToolCatalog, search: Search, uses: Uses, examples: Examples
    ) -> None:
        self._store = store
        self._settings = settings
        self._catalog = catalog
        self._sources = catalog.sources
        self._search = search
        self.uses = uses
        self.examples = examples

    async def register(
        self,
        caller: Caller,
        definition: Definition,
        code: str,
        packages: str | None,
        *,
        keep: bool = True,
        edited_from: Tool | None = None,
        kind: Kind = "script",
    ) -> Tool:
        """Stores a draft, which only the caller's session sees. Without `keep` it is a one-off, and stays so."""
        check_code(code, self._settings.max_code_kb)
        refuse_tokens(definition, code)
        audience = caller.audience if keep else ONE_OFF + caller.session.id
        await self.uses.validate(caller, definition, audience)
        portable = PortableTool(definition, code, audience, owner=caller.person.id, packages=packages, kind=kind)
        if not keep:
            new = portable.as_version
        else:
            new = await asyncio.to_thread(self._sources.write, caller.workspace, portable)
        if edited_from and edited_from.audience == PROVIDED:
            new = replace(new, replaces=edited_from.version_id)
        async with self.storing(caller.workspace, new):
            for existing in await self._store.tools.named(caller, definition.name):
                if existing.tool.audience in caller.audiences:
                    refuse_disabled(existing.tool)
            draft = await self.add_draft(caller, new)
            if not keep:
                await self._store.tool_changes.trim_one_offs(caller.session, ONE_OFF_VERSIONS)
            return await self.audited(caller, "built", draft.tool)

    async def pin_packages(self, tool: Tool, packages: str) -> None:
        await self._store.tool_changes.pin_packages(tool, packages)

    async def record_run(self, caller: Caller, tool: Tool, ok: bool, error: str) -> Tool:
        """Counts the run, and returns the version's new standing."""
        if tool.is_one_off:
            return tool
        await self._store.health.record(caller, tool, ok, well_formed(error or ""))
        if not ok or tool.status != "draft":
            return tool
        return await self.promote(caller, tool)

    async def promote(self, caller: Caller, tool: Tool) -> Tool:
        """Makes a draft current or a proposal, unless it has yet to pass a check: see `conclude_check`."""
        earlier = await self._catalog.predecessor(tool)
        if earlier is None:
            return await self.conclude_check(caller, tool)
        if lost := _lost_parameters(earlier.definition, tool.definition):
            return await self.conclude_check(caller, tool, f"It no longer takes {', '.join(lost)}.")
        if await self.examples.for_check(caller, earlier):
            return tool
        return await self.conclude_check(caller, tool)

    async def conclude_check(self, caller: Caller, tool: Tool, fault: str = "") -> Tool:
        """Offers a draft that has worked. With a `fault`, even its own author's is only proposed."""
        async with self._store.transaction(caller.workspace, SEARCH_KEY):
            stored = await self._store.tools.version(tool.version_id)
            if stored is None:
                return tool
            if stored.tool.status != "draft" or stored.removed or stored.tool.disabled:
                return stored.tool
            # A late run of an abandoned draft must not displace what came after it.
            if not stored.on_trial and await self._store.tools.current(tool.id):
                return stored.tool
            if not fault:
                return await self.offer(caller, stored, first_owner=tool.author)
            await self._store.tool_changes.hold(tool, well_formed(fault).replace("\0", ""))
            return await self._propose(caller, stored)

    async def accept(self, caller: Caller, version_id: int) -> Tool:
        async with self._store.transaction(caller.workspace, SEARCH_KEY):
            stored = await self._proposal(caller, version_id)
            refuse_disabled(stored.tool)
            await self._release(stored, stored.tool.author)
            if NOW_FAILS in stored.tool.held:
                # The owner has given up some of these calls, so they are no example to follow.
                await self.examples.clear(stored.tool)
            return await self.audited(caller, "accepted", stored.tool)

    async def decline(self, caller: Caller, version_id: int) -> Tool:
        async with self._store.transaction(caller.workspace, SEARCH_KEY):
            stored = await self._proposal(caller, version_id)
            await self._store.tool_changes.set_status(stored.tool, "declined", on_trial=False)
            return await self.audited(caller, "declined", stored.tool)

    async def _proposal(self, caller: Caller, version_id: int) -> Stored:
        stored = await self._catalog.in_workspace(caller.workspace, version_id)
        require_manager(caller, stored.tool, "decide on a change to")
        if stored.tool.status != "proposed":
            standing = {"draft": "has not run successfully yet", "declined": "was already declined"}
            state = standing.get(stored.tool.status, "was already accepted")
            raise Refusal(f"{stored.tool.label} {state}, so there is nothing to decide.")
        return stored

    @asynccontextmanager
    async def storing(self, workspace: str, *versions: NewVersion) -> AsyncIterator[None]:
        """The transaction that gives written sources their rows. A refusal takes the sources away again."""
        try:
            async with self._store.transaction(workspace, SEARCH_KEY):
                yield
        except Refusal:
            await asyncio.to_thread(self._sources.delete, [version.folder for version in versions])
            raise
        self._search.embedder.catch_up()

    async def add_draft(self, caller: Caller, new: NewVersion) -> Stored:
        draft = await self._catalog.stored(await self._store.tool_changes.add_draft(caller, new))
        if not draft.tool.is_one_off:
            await self._search.describe(draft.tool)
        return draft

    async def offer(self, caller: Caller, stored: Stored, first_owner: str) -> Tool:
        """Makes a working version current if its author owns the tool, and proposes it to the owner otherwise."""
        tool = stored.tool
        # A tool without a current version counts as its draft's author's.
        if tool.author == tool.owner or caller.sees_all:
            await self._release(stored, first_owner)
            return await self.audited(caller, "released", tool)
        return await self._propose(caller, stored)

    async def _propose(self, caller: Caller, stored: Stored) -> Tool:
        await self._store.tool_changes.set_status(stored.tool, "proposed", on_trial=stored.shared_from is None)
        return await self.audited(caller, "proposed", stored.tool)

    async def _release(self, stored: Stored, first_owner: str) -> None:
        await self._store.tool_changes.release(stored.tool, first_owner)
        # A draft that has not run yet is in the middle of a turn, or waits for an approval.
        await self._store.tool_changes.end_trials(stored.tool, spare_untried=True)
        if stored.shared_from is not None:
            await self._store.tool_changes.retire_private(stored.shared_from, stored.tool)

    async def audited(self, caller: Caller, action: str, tool: Tool) -> Tool:
        """Records a change and gives the version's new standing."""
        await self._store.audit.record_tool(caller, action, tool)
        return (await self._catalog.stored(tool.version_id)).tool


def _lost_parameters(earlier: Definition, later: Definition) -> list[str]:
    """Returns the arguments that the earlier definition names and the later one does not."""
    kept = (later.parameters or {}).get("properties", {})
    return [clip(name) for name in (earlier.parameters or {}).get("properties", {}) if name not in kept]


def require_manager(caller: Caller, tool: Tool, verb: str) -> None:
    if not caller.person.manages(tool.owner):
        raise Refusal(f"Only its owner or an admin can {verb} {tool.name}. Ask one of them.")


def refuse_disabled(tool: Tool) -> None:
    if tool.disabled:
        raise Refusal(f"An admin has disabled {tool.name}. Ask an admin to enable it again.")
