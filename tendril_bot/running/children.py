"""What stands behind `tools.call` in one run."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from tendril_bot.consent.plan import Member
from tendril_bot.domain import Json, Refusal, Run
from tendril_bot.domain.text import clip, head_and_tail

# For a run and all beneath it.
MAX_CALLS = 100
# Children take no slot of the sandbox, so their number is bounded here. Deeper down they run one at a time.
MAX_SIDE_BY_SIDE = 4
KEPT_OUTPUT_CHARS = 500
ERROR_CHARS = 2000


class Children:
    def __init__(
        self,
        parent: Member,
        run_child: Callable[[Member, Json], Awaitable[Run]],
        call_numbers: Iterator[int],
        on_child: Callable[[Run], None] | None,
        *,
        is_top: bool,
    ) -> None:
        self.runs: list[Run] = []
        self._parent = parent
        self._run_child = run_child
        self._call_numbers = call_numbers
        self._on_child = on_child
        self._turns = asyncio.Semaphore(MAX_SIDE_BY_SIDE if is_top else 1)
        self._in_doubt: set[str] = set()

    async def call(self, name: str, args: Json) -> str:
        child = self._parent.children.get(name)
        if child is None:
            raise Refusal(f"This tool may not call {clip(name)}. Register it again with that name in definition.uses.")
        if next(self._call_numbers) >= MAX_CALLS:
            raise Refusal(f"One run may make {MAX_CALLS} calls to other tools. Have each call do more.")
        async with self._turns:
            if name in self._in_doubt:
                raise Refusal(f"A write by {name} may have had effect before it failed, so it is not called again.")
            run = await self._run_child(child, args)
            if run.is_possibly_done:
                self._in_doubt.add(name)
        kept = replace(run, output=clip(run.output, KEPT_OUTPUT_CHARS))
        self.runs.append(kept)
        if self._on_child is not None:
            self._on_child(kept)
        if not run.ok:
            raise Refusal(f"{run.tool.label} failed: {head_and_tail(run.error, ERROR_CHARS)}")
        return run.output
