"""A tool's state during a run. Its changes wait for the run's end, so that a failure does not swallow what was seen."""

import asyncio

from tendril_bot.consent.flow import Flow
from tendril_bot.domain import Refusal, Tool
from tendril_bot.store.origins import holder
from tendril_bot.store.store import Store


class RunState:
    def __init__(self, store: Store, flow: Flow, tool: Tool, limit_kb: int, *, is_scratch: bool) -> None:
        self._store = store
        self._flow = flow
        self._tool = tool
        self._limit_kb = limit_kb
        self._place = flow.schedule or flow.here
        self._holder = holder("state", tool.id, self._place)
        self._stored: dict[str, str] | None = {} if is_scratch else None
        self._loading = asyncio.Lock()
        # None deletes a key.
        self.changes: dict[str, str | None] = {}

    async def get(self, key: str) -> str | None:
        if key in self.changes:
            return self.changes[key]
        value = (await self._load()).get(key)
        if value is not None:
            await self._flow.read([self._holder])
        return value

    async def set(self, key: str, value: str | None) -> None:
        after = await self._load() | self.changes | {key: value}
        size = sum(len(f"{name}{text}".encode(errors="replace")) for name, text in after.items() if text is not None)
        if value is not None and size > self._limit_kb * 1024:
            raise Refusal(f"A tool's state is limited to {self._limit_kb} KB here. Store less, such as a hash.")
        self.changes[key] = value

    async def keep(self, call: str) -> None:
        if self.changes:
            left_by = self._flow.cause.key if self._flow.cause and self._flow.schedule else call
            await self._flow.label(self._holder)
            await self._store.states.change(self._tool, self._place, self.changes, left_by)

    async def _load(self) -> dict[str, str]:
        async with self._loading:
            if self._stored is None:
                self._stored = await self._store.states.of(self._tool, self._place)
            return self._stored
