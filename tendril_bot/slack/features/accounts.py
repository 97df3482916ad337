"""Connecting a person's own account to a secret. The link that signs them in shows only in a form."""

import json
from contextlib import suppress

from slack_bolt.async_app import AsyncAck

from tendril_bot.domain import Json, Refusal
from tendril_bot.domain.text import clip
from tendril_bot.secrets.connections import LINK_MINUTES
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.views import blocks, forms
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.secrets import Secret


def register(on: Listeners) -> None:
    on.click("connect_account.*", _connect)
    on.click("choose_account", _choose)
    on.app.action("open_link")(_acknowledge)
    on.change("disconnect_account", _disconnect)
    on.form("connect_form", _confirm)


async def _acknowledge(ack: AsyncAck) -> None:
    """Slack opens the link itself, but shows a warning unless it hears back."""
    await ack()


async def _connect(click: Interaction) -> None:
    name, waiting = json.loads(click.value)
    await _open_form(click, name, waiting)


async def _choose(click: Interaction) -> None:
    await _open_form(click, click.value, waiting=None)


async def _open_form(click: Interaction, name: str, waiting: int | None) -> None:
    vault = click.services.vault
    caller = await click.in_private()
    secret = await vault.connectable(caller, name)
    link = await vault.connections.link(caller, secret, click.services.settings.public_url)
    is_connected = await vault.connections.is_connected(secret, caller.person.id)
    await click.open(_connect_form(secret, link, is_connected, waiting))


async def _confirm(form: Interaction) -> str:
    name, waiting = json.loads(form.view["private_metadata"])
    vault = form.services.vault
    caller = await form.in_private()
    await vault.connections.confirm(caller, await vault.connectable(caller, name), forms.entered(form.view)["code"])

    connected = f"Your account is connected to {name}."
    message = await form.services.store.messages.get(caller.workspace, waiting) if waiting else None
    # Anybody in the thread may press the button, but it is the asker's account that the request waits for.
    if message is not None and message.user == caller.person.id:
        with suppress(Refusal):
            await form.bot.inbox.retry(caller.workspace, message.id, caller.person)
            return f"{connected} I am carrying on with your request."
    return connected


async def _disconnect(click: Interaction) -> None:
    vault = click.services.vault
    caller = await click.in_private()
    await vault.connections.disconnect(caller, await vault.connectable(caller, click.value))
    await click.tell(f"I no longer hold your account for {click.value}. You can end the grant at its provider too.")


def _connect_form(secret: Secret, link: str, is_connected: bool, waiting: int | None) -> Json:
    hosts = escape(clip(", ".join(secret.hosts), 500))
    sign_in = blocks.button("Sign in", "open_link", secret.name, "primary") | {"url": link}
    body = [
        blocks.section(f"Tools that use *{secret.name}* will act as you at {hosts}, and only when you ask."),
        blocks.section(f"*1.* Sign in. The link works once, for {LINK_MINUTES} minutes.", sign_in),
        blocks.field(
            "code",
            "2. Enter the code that your browser shows",
            blocks.text_input(),
            "Never enter a code that somebody sent you.",
        ),
    ]
    if is_connected:
        disconnect = blocks.button("Disconnect", "disconnect_account", secret.name, "danger")
        body.append(blocks.section("You have connected an account already. A new one takes its place.", disconnect))
    return blocks.modal("Connect your account", body, "connect_form", "Connect", json.dumps([secret.name, waiting]))
