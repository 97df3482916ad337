"""Connects the operator's own account from a terminal: a plain link, and then the code that the browser shows."""

import sys
from collections.abc import Callable
from contextlib import AsyncExitStack

from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output

from tendril_bot.domain import Caller, Refusal
from tendril_bot.secrets.connections import WrongCode
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Secret
from tendril_bot.webserver import DEFAULT_PORT, callback_route, client_route, listening


def browser_url(settings: Settings) -> str:
    """Gives the address at which the operator's browser reaches the bot."""
    return settings.public_url or f"http://127.0.0.1:{settings.port or DEFAULT_PORT}"


async def connect_in_terminal(vault: Vault, caller: Caller, secret: Secret, say: Callable[[str], None]) -> None:
    settings = vault.settings
    if not settings.public_url:
        settings = settings.model_copy(update={"bind": "127.0.0.1"})
    routes = [callback_route(vault.connections), client_route(settings)]
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(listening(settings, routes))
        except Refusal:
            # With a public address, it is the running bot that has the port, and it serves the same page.
            if not settings.public_url:
                raise
        link = await vault.connections.link(caller, secret, browser_url(settings))
        say(f"To connect your account to {secret.name}, open this link and sign in:\n{link}")
        while True:
            try:
                await vault.connections.confirm(caller, secret, await _typed_code())
            except WrongCode as wrong:
                say(str(wrong))
            else:
                say(f"Your account is connected to {secret.name}.")
                return


async def _typed_code() -> str:
    if not sys.stdin.isatty():
        raise Refusal("Nothing was connected: there is no terminal in which to enter the code.")
    keyboard: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
    try:
        return await keyboard.prompt_async("The code that the browser shows: ")
    except (EOFError, KeyboardInterrupt):
        raise Refusal("Nothing was connected.") from None
