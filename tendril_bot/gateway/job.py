"""What one run is given, and what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tendril_bot.domain import Json, Refusal
from tendril_bot.gateway.outgoing import Authorizer, Watch
from tendril_bot.gateway.scrub import Scrubber

MAX_DEPTH = 100


class State(Protocol):
    """What stands behind a tool's `state.get` and `state.set`. Values are JSON text; either may raise `Refusal`."""

    async def get(self, key: str) -> str | None: ...

    async def set(self, key: str, value: str | None) -> None: ...


class Tools(Protocol):
    """What stands behind `tools.call`. It returns the output or raises `Refusal`, and is cancelled with the run."""

    async def call(self, name: str, args: Json) -> str: ...


@dataclass(frozen=True)
class Job:
    code: str
    args: Json
    folder: Path
    # What `Sandbox.resolve` or `Sandbox.check` returned for this code.
    packages: str = ""
    hosts: tuple[str, ...] | None = None
    writes: bool = False
    state: State | None = None
    tools: Tools | None = None
    # A run that another run called is inside its parent's slot, and takes none of its own.
    is_child: bool = False
    timezone: str = "UTC"
    # In place of the operator's time limit.
    timeout: int | None = None
    # Its clock stands still meanwhile, so that an outage of ours does not end it between two writes.
    is_held_up: Callable[[], bool] = lambda: False
    progress: Callable[[str], None] = lambda text: None
    # The gateway builds each once, and passes every request through them in order.
    authorizers: Sequence[Callable[[Scrubber], Authorizer]] = ()
    watch: Watch | None = None
    # The gateway notes each host here, in order, so that a stopped run can still be accounted for.
    contacted: dict[str, None] = field(default_factory=dict, init=False)
    # Its first few refusals, and the hosts that the operator's list refused, which is no fault of the tool.
    refusals: dict[str, None] = field(default_factory=dict, init=False)
    overruled: set[str] = field(default_factory=set, init=False)


@dataclass(frozen=True)
class Result:
    ok: bool
    output: str
    # Why it failed, in plain words or as the tool's own stack trace; empty on success.
    error: str
    seconds: float
    hosts: tuple[str, ...] = ()
    # Regular files under out/ that this run created or changed, relative to the folder.
    files: tuple[str, ...] = ()
    # It says nothing about the tool's health: the operator's rules, a missing consent or a broken sandbox caused it.
    blameless: bool = False


def require_shallow(value: Json, what: str) -> None:
    """Refuses a value that is nested so deeply that checking or storing it would overflow the stack."""
    level: list[object] = [value]
    for _ in range(MAX_DEPTH):
        children: list[object] = []
        for container in level:
            if isinstance(container, dict):
                children.extend(container.values())
            elif isinstance(container, list):
                children.extend(container)
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise Refusal(f"{what} are nested more than {MAX_DEPTH} levels deep. Flatten them, or pass them as JSON text.")
