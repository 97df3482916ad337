"""What owners and admins do to a tool: remove, restore, roll back, share, disable and forget."""

import asyncio
from dataclasses import replace

from tendril_bot.domain import EVERYONE, OPERATOR, PROVIDED, Caller, Refusal, Session, Tool, dm_audience
from tendril_bot.domain.text import clip, well_formed
from tendril_bot.registry.catalog import ToolCatalog, preferred
from tendril_bot.registry.definition import refuse_tokens
from tendril_bot.registry.lifecycle import ToolLifecycle, refuse_disabled, require_manager
from tendril_bot.registry.sources import PortableTool
from tendril_bot.store.origins import holder
from tendril_bot.store.store import Store
from tendril_bot.store.tools import SEARCH_KEY, Stored


class ToolManagement:
    def __init__(self, store: Store, catalog: ToolCatalog, lifecycle: ToolLifecycle) -> None:
        self._store = store
        self._catalog = catalog
        self._sources = catalog.sources
        self._lifecycle = lifecycle

    async def remove(self, caller: Caller, name: str) -> Tool:
        async with self._store.transaction(caller.workspace, SEARCH_KEY):
            tool = (await self._managed(caller, name, "remove")).tool
            if not caller.person.is_admin:
                # Removing would free the name for the same code.
                refuse_disabled(tool)
            await self._store.tool_changes.remove(tool)
            return await self._lifecycle.audited(caller, "removed", tool)

    async def restore(self, caller: Caller, name: str) -> Tool:
        async with self._store.transaction(caller.workspace, SEARCH_KEY):
            stored = await self._removed(caller, name)
            if await self._current_in(caller, stored.tool.audience, stored.tool.name):
                raise Refusal(
                    f"A newer tool has taken the name {stored.tool.name}. The removed one is kept. To make it the"
                    f" next version of the newer tool, the operator runs: {self._way_back(stored)}"
                )
            await self._store.tool_changes.restore(stored.tool)
            return await self._lifecycle.audited(caller, "restored", stored.tool)

    async def restore_as_next_version(self, caller: Caller, name: str) -> Tool:
        """Makes a removed tool's last version the next version of whichever tool has its name now."""
        stored = await self._removed(caller, name)
        old = stored.tool
        code = await self._catalog.source(old)
        portable = PortableTool(
            old.definition, code, old.audience, packages=old.packages, extras=stored.extras, kind=old.kind
        )
        new = await asyncio.to_thread(self._sources.write, caller.workspace, portable)
        async with self._lifecycle.storing(caller.workspace, new):
            draft = await self._lifecycle.add_draft(caller, new)
            refuse_disabled(draft.tool)
            return await self._lifecycle.offer(caller, draft, first_owner=old.owner)

    async def rollback(self, caller: Caller, name: str) -> Tool:
        """Goes back to the version that the current one replaced."""
        async with self._store.transaction(caller.workspace, SEARCH_KEY):
            current = await self._managed(caller, name, "roll back")
            refuse_disabled(current.tool)
            if current.replaces is None:
                raise Refusal(f"{current.tool.label} has no earlier working version. Repair it or remove it.")
            stored = await self._catalog.stored(current.replaces)
            earlier = stored.tool
            if not await asyncio.to_thread(self._sources.is_intact, stored):
                raise Refusal(
                    f"The source of {earlier.label} was changed or lost on disk, so {current.tool.label} stays current."
                    " The operator can put it back from a backup."
                )
            await self._store.tool_changes.make_current(earlier)
            await self._store.tool_changes.end_trials(earlier, spare_untried=True)
            return await self._lifecycle.audited(caller, "rolled_back", earlier)

    async def set_disabled(self, caller: Caller, name: str, disabled: bool) -> Tool:
        if not caller.person.is_admin:
            raise Refusal("Only an admin can disable or enable a tool. Ask one.")
        async with self._store.transaction(caller.workspace, SEARCH_KEY):
            tool = (await self._catalog.resolve(caller, name)).tool
            await self._store.tool_changes.set_disabled(tool, disabled)
            return await self._lifecycle.audited(caller, "disabled" if disabled else "enabled", tool)

    async def share(self, caller: Caller, name: str, *, will_check: bool = False) -> Tool:
        """Copies a private tool's current version, and nothing else, to the workspace.

        With `will_check`, a copy that would replace a tool stays a draft, for the caller to check as a change.
        """
        private = await self._shareable(caller, name)
        if waiting := await self._waiting_share(caller, private):
            return waiting
        await self._lifecycle.uses.validate(caller, private.definition, EVERYONE)
        code = await self._catalog.source(private)
        refuse_tokens(private.definition, code)
        portable = PortableTool(
            private.definition, code, EVERYONE, owner=private.owner, packages=private.packages, kind=private.kind
        )
        new = await asyncio.to_thread(self._sources.write, caller.workspace, portable)
        async with self._lifecycle.storing(caller.workspace, new):
            # A second click may have got here first.
            if await self._shareable(caller, name) != private or await self._waiting_share(caller, private):
                raise Refusal(f"{private.name} changed while it was being shared. Look at it again.")
            draft = await self._lifecycle.add_draft(caller, replace(new, shared_from=private.version_id))
            refuse_disabled(draft.tool)
            # Sharing gives the code to the workspace, and not to the world.
            source, copy = (holder("version", each.version_id) for each in (private, draft.tool))
            await self._store.origins.copy(source, copy, as_origin=EVERYONE)
            await self._store.audit.record_tool(caller, "shared", private)
            if will_check and await self._catalog.predecessor(draft.tool):
                return await self._lifecycle.promote(caller, draft.tool)
            return await self._lifecycle.offer(caller, draft, first_owner=private.owner)

    async def forget(self, workspace: str, user: str) -> int:
        """Deletes a person's DM tools and all that was learned from their DMs. Gives the number of tools."""
        audience = dm_audience(user)
        async with self._store.transaction(workspace, SEARCH_KEY):
            count = await self._store.tool_changes.erase_audience(workspace, audience)
            await self._store.audit.record(Caller(Session(workspace, "", ""), OPERATOR), "removed", audience)
        await asyncio.to_thread(self._sources.delete_private, workspace, audience)
        return count

    async def _removed(self, caller: Caller, name: str) -> Stored:
        removed = await self._store.tools.removed(caller, well_formed(name).strip())
        removed = [stored for stored in removed if stored.tool.audience != PROVIDED]
        if not removed:
            raise Refusal(f"No removed tool is named {clip(name)!r}. Check the spelling.")
        managed = [stored for stored in removed if caller.person.manages(stored.tool.owner)]
        stored = preferred(caller, managed or removed)
        require_manager(caller, stored.tool, "restore")
        return stored

    def _way_back(self, removed: Stored) -> str:
        if removed.folder:
            return self._sources.import_command(removed)
        tool = removed.tool
        place = f"--audience {tool.audience} --workspace {tool.workspace}"
        return f"tendril tools restore {tool.name} --as-next-version {place}"

    async def _managed(self, caller: Caller, name: str, verb: str) -> Stored:
        stored = await self._catalog.resolve(caller, name)
        if stored.tool.audience == PROVIDED:
            raise Refusal(f"Tendril provides {stored.tool.name}, so nobody can {verb} it. An admin can disable it.")
        require_manager(caller, stored.tool, verb)
        return stored

    async def _current_in(self, caller: Caller, audience: str, name: str) -> Tool | None:
        named = (stored.tool for stored in await self._store.tools.named(caller, name))
        return next((tool for tool in named if tool.audience == audience and tool.is_current), None)

    async def _shareable(self, caller: Caller, name: str) -> Tool:
        tool = (await self._catalog.resolve(caller, name)).tool
        if tool.audience in (EVERYONE, PROVIDED):
            raise Refusal(f"{tool.name} already belongs to the whole workspace, so there is nothing to share.")
        require_manager(caller, tool, "share")
        refuse_disabled(tool)
        return tool

    async def _waiting_share(self, caller: Caller, private: Tool) -> Tool | None:
        public = await self._current_in(caller, EVERYONE, private.name)
        history = await self._store.tools.history(public.id) if public else []
        offers = (stored.tool for stored in history if stored.shared_from == private.version_id)
        return next((tool for tool in offers if tool.status == "proposed"), None)
