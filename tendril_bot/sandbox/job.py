"""What goes into the sandbox and what comes out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tendril_bot.domain import Json


@dataclass(frozen=True)
class Credential:
    """A secret that the gateway may swap in for `{{secret:NAME}}`. It never enters the Deno process."""

    name: str
    value: str = field(repr=False)
    hosts: tuple[str, ...]
    allow_in_query: bool = False


class State(Protocol):
    """What stands behind a tool's `state.get` and `state.set`. Values are JSON text; either may raise `Refusal`."""

    async def get(self, key: str) -> str | None: ...

    async def set(self, key: str, value: str | None) -> None: ...


@dataclass(frozen=True)
class Job:
    code: str
    args: Json
    folder: Path
    # What `Sandbox.resolve` or `Sandbox.check` returned for this code.
    packages: str = ""
    hosts: tuple[str, ...] | None = None
    credentials: tuple[Credential, ...] = ()
    writes: bool = False
    state: State | None = None
    # The gateway notes each host here, in order, so that a stopped run can still be accounted for.
    contacted: dict[str, None] = field(default_factory=dict, init=False)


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
