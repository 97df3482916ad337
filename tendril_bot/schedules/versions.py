"""A schedule keeps the versions that it was set up with, and its owner is offered newer ones."""

from contextlib import suppress
from dataclasses import replace

from tendril_bot.domain import Refusal
from tendril_bot.registry import Registry
from tendril_bot.running.runner import Runner
from tendril_bot.schedules.notices import Notice
from tendril_bot.store.schedules import Schedule, schedule_key
from tendril_bot.store.store import Store


class VersionWatch:
    def __init__(self, store: Store, registry: Registry, runner: Runner) -> None:
        self._store = store
        self._registry = registry
        self._runner = runner
        self._releases_seen: int | None = None

    async def pin_old_schedules(self) -> None:
        """Formats up to 13 kept only the version that a schedule runs, and not those that it calls."""
        for schedule in await self._store.schedules.everywhere():
            call = schedule.message.call
            # A tool that cannot run fails at its firing, where its owner sees why.
            with suppress(Refusal):
                if call and not call.pins:
                    tool = await self._registry.version(schedule.caller, call.version_id)
                    if tool.definition.uses:
                        pinned = replace(call, pins=await self._runner.pins(schedule.caller, tool))
                        await self._store.schedules.update(replace(schedule, message=schedule.message.running(pinned)))

    async def offer_newer(self) -> None:
        """Where no tool has changed, it costs one read."""
        store = self._store.schedules
        releases = await store.releases()
        if releases == self._releases_seen:
            return
        schedules = await store.everywhere()
        successors = await store.successors(list({each for schedule in schedules for each in schedule.versions}))
        for schedule in schedules:
            await self._offer(schedule, {old: successors[old] for old in schedule.versions if old in successors})
        self._releases_seen = releases

    async def _offer(self, schedule: Schedule, successors: dict[int, int]) -> None:
        newer = ",".join(map(str, sorted(successors.values())))
        # Its owner may no longer see its tools.
        if newer == schedule.newer or schedule.pause_reason in ("owner_out", "owner_gone"):
            return
        workspace = schedule.session.workspace
        sentences = []
        diffs = []
        for old_id, new_id in successors.items():
            old = await self._registry.version_for_review(workspace, old_id)
            new = await self._registry.version_for_review(workspace, new_id)
            sentences.append(f"Schedule {schedule.id} keeps {old.label}, and there is now v{new.version}.")
            diffs.append(await self._registry.diff(new, against=old))
        async with self._store.transaction(schedule_key(schedule.id)):
            if await self._store.schedules.note_newer(schedule, newer) and newer:
                update = {"Update": f"update:{schedule.id}:{newer}"}
                offer = Notice(
                    schedule.owner,
                    " ".join(sentences),
                    update,
                    {"This is what changed:": "\n".join(diffs)},
                    schedule.session,
                )
                await offer.send(self._store, workspace)
