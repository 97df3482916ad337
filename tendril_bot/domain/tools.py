"""A capability: what it declares, and one version of it."""

from dataclasses import dataclass
from typing import Any, Literal

from tendril_bot.domain.errors import Refusal

Json = dict[str, Any]

SECRET_NAME_PATTERN = r"[A-Z][A-Z0-9_]{0,63}"
# A one-off's audience is this, followed by the id of its session.
ONE_OFF = "thread:"


@dataclass(frozen=True)
class Definition:
    name: str
    capability: str
    triggers: tuple[str, ...] = ()
    suppression: tuple[str, ...] = ()
    parameters: Json | None = None
    # None is any host that the operator allows; an empty tuple is no network.
    hosts: tuple[str, ...] | None = None
    secrets: tuple[str, ...] = ()
    writes: bool = False
    # The capabilities that its code may call.
    uses: tuple[str, ...] = ()
    # Seconds, in place of the operator's limit. More than that limit makes it a long job.
    timeout: int | None = None

    def as_json(self) -> Json:
        """The form that the model and index.json use, without the optional fields that are unset."""
        required = {"name": self.name, "capability": self.capability}
        situations = {"triggers": list(self.triggers), "suppression": list(self.suppression)}
        optional = {
            "parameters": self.parameters,
            "hosts": None if self.hosts is None else list(self.hosts),
            "secrets": list(self.secrets) or None,
            "writes": self.writes or None,
            "uses": list(self.uses) or None,
            "timeout": self.timeout,
        }
        return required | situations | {key: value for key, value in optional.items() if value is not None}


def taking(properties: Json, *required: str) -> Json:
    """Gives the `parameters` of a tool that takes these arguments and no others."""
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


# draft: has not run successfully. proposed: works, and waits for the tool's owner. released: is, or once was, current.
VersionStatus = Literal["draft", "proposed", "declined", "released"]
# What carries a version out: the sandbox, the model that reads it, a function of the host's, or a remote MCP server.
Kind = Literal["script", "skill", "built_in", "mcp"]


@dataclass(frozen=True)
class Tool:
    """One immutable version of a tool, with its standing when it was read."""

    id: int
    version_id: int
    version: int
    workspace: str
    audience: str
    owner: str
    author: str
    created_at: float
    definition: Definition
    sha256: str
    status: VersionStatus
    is_current: bool
    disabled: bool = False
    # The sandbox's record of resolved package versions; None until they are first resolved.
    packages: str | None = None
    kind: Kind = "script"
    # Why its check kept it from becoming current; empty if nothing did.
    held: str = ""

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def is_one_off(self) -> bool:
        """A one-off belongs to its thread alone. It stays a draft, and is deleted with the session."""
        return self.audience.startswith(ONE_OFF)

    @property
    def has_source(self) -> bool:
        return self.kind in ("script", "skill")

    @property
    def label(self) -> str:
        return f"{self.name} v{self.version}" if self.has_source else self.name

    def require_enabled(self, to: str) -> None:
        if self.disabled:
            raise Refusal(f"An admin has disabled {self.name}, so it cannot {to}.")
