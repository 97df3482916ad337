"""What commands share: their common options, the settings, and the operator's way into stored data."""

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from tendril_bot.domain import AUDIENCE_PATTERN, EVERYONE, Caller, Refusal, Session

if TYPE_CHECKING:
    from tendril_bot.services import Services
    from tendril_bot.settings import Settings

T = TypeVar("T")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Workspace = Annotated[str, typer.Option("--workspace", metavar="ID", help="A Slack team id, or the terminal's own.")]
Audience = Annotated[
    str, typer.Option("--audience", metavar="WHO", help="user:ID or channel:ID, to mean a private one of that name.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def start(log_level: str | None = "warning") -> "Settings":
    """With no level, the configured one holds. `debug` holds for every command."""
    from tendril_bot.logs import configure_logs
    from tendril_bot.settings import load_settings

    configure_logs("warning")
    settings = load_settings()
    configure_logs(log_level if log_level and settings.log_level != "debug" else settings.log_level)
    return settings


def operate(workspace: str, work: Callable[["Services", Caller], Awaitable[T]], audience: str = EVERYONE) -> T:
    """Does `work` as the operator, who sees every audience of the workspace."""
    import asyncio

    from tendril_bot.local.operator import local_operator
    from tendril_bot.runtime import open_capabilities
    from tendril_bot.settings import COMMAND_LINE

    if not re.fullmatch(AUDIENCE_PATTERN, audience):
        raise Refusal(f"{audience!r} is not an audience. Use {EVERYONE}, user:U0123ABC or channel:C0123ABC.")
    settings = start()
    settings.workspace_dir(workspace)  # Refuses a malformed id before anything is stored under it.
    caller = Caller(Session(workspace, COMMAND_LINE, "run"), local_operator(), audience, sees_all=True)

    async def opened() -> T:
        async with open_capabilities(settings) as services:
            return await work(services, caller)

    return asyncio.run(opened())
