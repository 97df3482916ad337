"""Answers a tool's `state.get`, `state.set`, `tools.call` and `progress`."""

import asyncio
import json
from typing import Any

from tendril_bot.domain import Json, Refusal
from tendril_bot.gateway.job import Job, State, require_shallow


class Calls:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._children: set[asyncio.Task[str]] = set()
        self._is_closed = False

    async def answer(self, body: bytes) -> str:
        """Carries out one message from the sandbox, and returns the text of the reply."""
        match _parse(body):
            case {"tool": str(name), "args": dict(args)}:
                require_shallow(args, "The arguments")
                return await self._call(name, args)
            case {"tool": _}:
                raise Refusal('tools.call takes a name and an object, such as tools.call("name", { key: 1 }).')
            case {"progress": str(text)}:
                self._job.progress(text)
                return ""
            case {"key": str(key), "value": str() | None as value}:
                await self._set(key, value)
                return ""
            case {"key": str(key)}:
                return await self._get(key)
        raise ValueError("unknown message")

    async def close(self) -> None:
        """Cancels the calls in flight, and waits for them to end."""
        self._is_closed = True
        for child in self._children:
            _cancel_once(child)
        await asyncio.gather(*self._children, return_exceptions=True)

    async def _call(self, name: str, args: Json) -> str:
        if self._job.tools is None or self._is_closed:
            raise Refusal("This tool may call no others. Register it again with their names in definition.uses.")
        child = asyncio.create_task(self._job.tools.call(name, args))
        self._children.add(child)
        child.add_done_callback(self._children.discard)
        try:
            return await asyncio.shield(child)
        finally:
            _cancel_once(child)

    async def _get(self, key: str) -> str:
        return await self._state.get(key) or ""

    async def _set(self, key: str, value: str | None) -> None:
        if value is not None:
            _parse(value)
        # The run may end at any moment, which must not interrupt a write.
        await asyncio.shield(self._state.set(key, value))

    @property
    def _state(self) -> State:
        if self._job.state is None:
            raise Refusal("This run has no state. Use a file in the tool's folder instead.")
        return self._job.state


def _cancel_once(task: "asyncio.Task[str]") -> None:
    """A second cancellation would interrupt the child as it records that it was stopped."""
    if not task.cancelling():
        task.cancel()


def _parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise Refusal("The value is nested too deeply. Flatten it, or pass it as JSON text.") from None
