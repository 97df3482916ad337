"""Setting secrets and connecting accounts. A value only ever arrives in a form, and a link only shows in one."""

import json
import re
from contextlib import suppress

from slack_bolt.async_app import AsyncAck, AsyncApp

from tendril_bot.domain import CONTROLS, EVERYONE, Json, Refusal, Session, dm_audience
from tendril_bot.domain.text import clip
from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.kinds import kind_named
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.listeners.interaction import Interaction, handled_after_ack, handled_as_form, handled_from_inbox
from tendril_bot.slack.secrets.views import (
    FormState,
    connect_form,
    option_block,
    policy_words,
    request_message,
    secret_form,
    with_kind,
)
from tendril_bot.slack.views import blocks, forms
from tendril_bot.store.deliveries import Delivery
from tendril_bot.store.secrets import Options, Policy, Secret

ASK_AGAIN_SECONDS = 24 * 3600
MAX_ADMINS_ASKED = 10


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
    await click.open(connect_form(secret, link, is_connected, waiting))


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


def register(app: AsyncApp, bot: Bot) -> None:
    app.action(re.compile("^connect_account"))(handled_after_ack(bot, _connect))
    app.action("choose_account")(handled_after_ack(bot, _choose))
    app.action("open_link")(_acknowledge)
    app.action("disconnect_account")(handled_from_inbox(bot, "disconnect_account", _disconnect))
    app.view("connect_form")(handled_as_form(bot, _confirm))
    app.action(re.compile("^add_secret"))(handled_after_ack(bot, _add))
    app.action("edit_secret")(handled_after_ack(bot, _edit))
    app.action("kind")(handled_after_ack(bot, _change_kind))
    app.action("remove_secret")(handled_from_inbox(bot, "remove_secret", _remove))
    app.action("ask_for_secret")(handled_from_inbox(bot, "ask_for_secret", _ask_admins))
    app.view("secret_form")(handled_as_form(bot, _save))


async def open_form(interaction: Interaction, name: str = "", hosts: str = "", asker: str = "") -> None:
    secrets = await interaction.services.vault.visible(await interaction.in_private())
    existing = [f"{secret.name} ({secret.reach})" for secret in secrets]
    wanted_in_channel = bool(name) and not (interaction.channel or "D").startswith("D")
    shared_first = wanted_in_channel or bool(asker)
    await interaction.open(secret_form(existing, interaction.person.is_admin, shared_first, name, hosts, asker=asker))


async def _add(click: Interaction) -> None:
    await open_form(click, *json.loads(click.value))


async def _edit(click: Interaction) -> None:
    scope, _, name = click.value.partition(":")
    audience = EVERYONE if scope == "shared" else dm_audience(click.person.id)
    secret = await click.services.vault.managed(await click.in_private(), name, audience)
    await click.open(secret_form([], click.person.is_admin, shared_first=False, editing=secret))


async def _change_kind(click: Interaction) -> None:
    view = with_kind(click.view, kind_named(click.value))
    await click.workspace.client.call("views.update", view_id=click.view["id"], view=view)


async def _remove(click: Interaction) -> None:
    name, audience = json.loads(click.value)
    caller = await click.in_private()
    async with click.changing():
        await click.services.vault.remove(caller, name, audience)
    await click.tell(f"Removed the secret {name}.")


async def _ask_admins(click: Interaction) -> None:
    wanted: dict[str, str] = json.loads(click.value)
    admins = [admin for admin in await click.workspace.directory.admins() if admin != click.person.id]
    if not admins:
        raise Refusal("I found no other admin to ask. The operator can add a secret with `tendril secrets set`.")
    caller = await click.in_private()
    store = click.services.store
    async with click.changing():
        new = {}
        for name, hosts in wanted.items():
            if await store.secrets.note_request(caller.workspace, name, caller.person.id, ASK_AGAIN_SECONDS):
                new[name] = hosts
                await store.audit.record(caller, "secret_requested", name)
        if new:
            asked = admins[:MAX_ADMINS_ASKED]
            await click.bot.outbox.send([_dm(click, admin, request_message(click.person, new)) for admin in asked])
    if new:
        await click.tell(f"I asked the admins for {', '.join(new)}, and will tell you once one of them has added it.")
    else:
        await click.tell("You have asked the admins for this within the last day.")


async def _save(form: Interaction) -> str:
    state = FormState.of(form.view)
    try:
        secret = await _set(form, state)
    except BadField as error:
        block_id = option_block(error.field) if error.field in Options.model_fields else error.field
        if block_id not in form.view["state"]["values"]:
            raise
        raise forms.FieldError(block_id, str(error)) from None
    form.bot.after_ack(_refresh_home(form))

    serves = "only you"
    if secret.audience == EVERYONE:
        serves = "the whole workspace"
        if state.asker:
            news = f"An admin has added {secret.name}. Press Retry under my answer, or ask again."
            message = {"text": news, "blocks": [blocks.marked(blocks.section(news))]}
            await form.bot.outbox.send([_dm(form, state.asker, message)])
    return (
        f"Saved {secret.name} for {clip(secret.reach, 1000)}. It serves {serves}."
        f"{policy_words(secret.policy)} If a request needed it, press Retry or ask again."
    )


async def _set(form: Interaction, state: FormState) -> Secret:
    values = forms.entered(form.view)
    value = values["value"] or ""
    policy = Policy(
        open_reads=bool(values.get("open_reads")),
        reads=tuple((values.get("reads") or "").splitlines()),
        channels=_picked(form.view, "channels", "selected_conversations"),
        users=_picked(form.view, "users", "selected_users"),
        approvers=_picked(form.view, "approvers", "selected_users"),
    )
    if not state.is_edit:
        # This form did not show the policy of a secret that exists, so an empty field does not mean "none".
        policy = Policy(**policy.model_dump(exclude_defaults=True))
    return await form.services.vault.set(
        await form.in_private(),
        values["name"],
        None if state.is_edit and not value.strip() else value,
        [values.get("hosts") or ""],
        shared=values["scope"] == "shared",
        allow_in_query=bool(values["in_query"]),
        kind=values.get("kind") or "token",
        options=Options(**{option: values.get(option_block(option)) or "" for option in Options.model_fields}),
        policy=policy,
    )


def _picked(view: Json, block_id: str, key: str) -> tuple[str, ...]:
    element = view["state"]["values"].get(block_id, {}).get(block_id, {})
    return tuple(element.get(key) or ())


def _dm(interaction: Interaction, user: str, message: Json) -> Delivery:
    session = Session(interaction.workspace.id, CONTROLS, interaction.person.id)
    return Address(session, user, user).post(message, lane=f":{user}")


async def _refresh_home(form: Interaction) -> None:
    with suppress(SlackFailure):
        await form.refresh_home(form.place)
