"""The list of secrets and the form that sets one. A value only ever arrives in that form."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from tendril_bot.domain import EVERYONE, Json, Person, Refusal, dm_audience
from tendril_bot.domain.text import clip
from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.kinds import KINDS, SecretKind, kind_named
from tendril_bot.secrets.kinds.webhook import SCHEMES
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.reply.answer import add_secret_button
from tendril_bot.slack.views import blocks, forms
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.secrets import Options, Policy, Secret

ASK_AGAIN_SECONDS = 24 * 3600
MAX_ADMINS_ASKED = 10

ONLY_FOR_YOU = (
    "*Your own secret works only on your own requests.* In a channel I first ask whether it may see the results."
    " Only an admin can add one for the whole workspace."
)

# Each option's label and hint.
_OPTIONS = {
    "client_id": ("Client id", ""),
    "authorize_url": ("Authorization URL", "Where a person signs in. It may have a query of its own."),
    "token_url": ("Token URL", ""),
    "scope": ("Scopes", "Separated by spaces."),
    "resource": ("Resource", "Only if the provider asks which server the token is for."),
    "audience": ("Audience", "Only if the provider asks which API the token is for, as Auth0 does."),
    "issuer": ("Issuer", "If given, a sign-in that another provider answers is refused."),
    "scheme": ("Sender", "Standard is for Standard Webhooks, and bearer for a token in the Authorization header."),
    "ca": ("Private authority", "Its certificate, as PEM. Empty keeps the stored one, and none removes it."),
    "access_key_id": ("Access key id", "Give this and its key, or a role."),
    "role_arn": ("Role ARN", "With no key, the bot's own AWS identity assumes it."),
    "region": ("Region", "Only where the host does not tell."),
    "service": ("Service", "Only where the host does not tell."),
}


@dataclass(frozen=True)
class FormState:
    """What the form remembers while it is open."""

    # It changes a secret that exists, so the value may be left empty.
    is_edit: bool = False
    # The member who asked the admins for this secret.
    asker: str = ""

    @classmethod
    def of(cls, view: Json) -> "FormState":
        return cls(**json.loads(view.get("private_metadata") or "{}"))


def register(on: Listeners) -> None:
    on.click("add_secret.*", _add)
    on.click("edit_secret", _edit)
    on.click("kind", _change_kind)
    on.change("remove_secret", _remove)
    on.change("ask_for_secret", _ask_admins)
    on.form("secret_form", _save)


async def open_form(interaction: Interaction, name: str = "", hosts: str = "", asker: str = "") -> None:
    secrets = await interaction.services.vault.visible(await interaction.in_private())
    existing = [f"{secret.name} ({secret.reach})" for secret in secrets]
    wanted_in_channel = bool(name) and not (interaction.channel or "D").startswith("D")
    shared_first = wanted_in_channel or bool(asker)
    await interaction.open(_secret_form(existing, interaction.person.is_admin, shared_first, name, hosts, asker=asker))


async def _add(click: Interaction) -> None:
    await open_form(click, *json.loads(click.value))


async def _edit(click: Interaction) -> None:
    scope, _, name = click.value.partition(":")
    audience = EVERYONE if scope == "shared" else dm_audience(click.person.id)
    secret = await click.services.vault.managed(await click.in_private(), name, audience)
    await click.open(_secret_form([], click.person.is_admin, shared_first=False, editing=secret))


async def _change_kind(click: Interaction) -> None:
    await click.update(_with_kind(click.view, kind_named(click.value)))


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
            for admin in admins[:MAX_ADMINS_ASKED]:
                await click.send_dm(admin, _request_message(click.person, new))
    if new:
        await click.tell(f"I asked the admins for {', '.join(new)}, and will tell you once one of them has added it.")
    else:
        await click.tell("You have asked the admins for this within the last day.")


async def _save(form: Interaction) -> str:
    state = FormState.of(form.view)
    try:
        secret = await _set(form, state)
    except BadField as error:
        block_id = _option_block(error.field) if error.field in Options.model_fields else error.field
        if block_id not in form.view["state"]["values"]:
            raise
        raise forms.FieldError(block_id, str(error)) from None
    form.bot.after_ack(form.refresh_home())

    serves = "only you"
    if secret.audience == EVERYONE:
        serves = "the whole workspace"
        if state.asker:
            news = f"An admin has added {secret.name}. Press Retry under my answer, or ask again."
            await form.send_dm(state.asker, blocks.notice(news))
    return (
        f"Saved {secret.name} for {clip(secret.reach, 1000)}. It serves {serves}."
        f"{_policy_words(secret.policy)} If a request needed it, press Retry or ask again."
    )


async def _set(form: Interaction, state: FormState) -> Secret:
    values = forms.entered(form.view)
    value = values["value"] or ""
    policy = Policy(
        open_reads=bool(values.get("open_reads")),
        reads=tuple((values.get("reads") or "").splitlines()),
        channels=tuple(values.get("channels") or ()),
        users=tuple(values.get("users") or ()),
        approvers=tuple(values.get("approvers") or ()),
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
        options=Options(**{option: values.get(_option_block(option)) or "" for option in Options.model_fields}),
        policy=policy,
    )


async def _secrets(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    secrets = await viewer.services.vault.visible(viewer.caller)
    secrets.sort(key=lambda secret: secret.owner != person.id)
    controls = [blocks.button("Add a secret", "add_secret", '["", ""]')]
    managed = [_edit_option(secret) for secret in secrets[window.offset :] if person.manages(secret.owner)]
    if managed:
        controls.append(blocks.menu("edit_secret", "Edit a secret", managed))
    accounts = dict.fromkeys(secret.name for secret in secrets if secret.kind == "oauth-user")
    if accounts:
        options = [blocks.option(name, name) for name in accounts]
        controls.append(blocks.menu("choose_account", "Connect your account", options))
    return replace(window.rows(secrets, partial(_row, person)), below=[blocks.actions(*controls)])


SECRETS = PagedList("secrets", "Secrets", _secrets, empty="No secrets. A tool can use one and never read it.")


def _policy_words(policy: Policy) -> str:
    """Sums a policy up in sentences that each begin with a space."""
    words = ""
    if policy.open_reads:
        words += " Reading needs no approval."
    if policy.channels:
        words += " It works only in certain channels."
    if policy.users:
        words += " It works only for certain people."
    if policy.approvers:
        words += " A second person confirms each write."
    return words


def _request_message(asker: Person, wanted: Mapping[str, str]) -> Json:
    """Asks an admin to add secrets. `wanted` has the hosts of each."""
    names = ", ".join(f"{name} (for {hosts or 'any host'})" for name, hosts in wanted.items())
    text = f"{asker.name or asker.id} asks you to add a secret for the workspace: {names}."
    return blocks.message(
        text,
        blocks.literal(text),
        blocks.context("A tool that the model wrote chose the name and the hosts. Check the hosts with care."),
        blocks.actions(*(add_secret_button(name, hosts, asker.id) for name, hosts in wanted.items())),
    )


def _row(person: Person, secret: Secret) -> Json:
    serves = "the workspace" if secret.audience == EVERYONE else "only you"
    use = "goes only to" if secret.hosts else "checks"
    reach = escape(clip(secret.reach, 500))
    text = f"*{secret.name}* ({secret.kind}) serves {serves}, and {use} {reach}.{_policy_words(secret.policy)}"
    if not person.manages(secret.owner):
        return blocks.section(text)
    remove = blocks.button("Remove", "remove_secret", json.dumps([secret.name, secret.audience]))
    question = f"The value of {secret.name} is deleted, and tools that need it stop working."
    return blocks.section(text, blocks.confirmed(remove, question))


def _edit_option(secret: Secret) -> Json:
    if secret.audience == EVERYONE:
        return blocks.option(secret.name, f"shared:{secret.name}")
    return blocks.option(f"{secret.name} (yours)", f"mine:{secret.name}")


def _secret_form(
    existing: list[str],
    is_admin: bool,
    shared_first: bool,
    name: str = "",
    hosts: str = "",
    *,
    editing: Secret | None = None,
    asker: str = "",
) -> Json:
    state = FormState(is_edit=editing is not None, asker=asker)
    kind = KINDS["token"]
    options = Options()
    policy = Policy()
    in_query = False
    if editing is not None:
        name = editing.name
        hosts = ", ".join(editing.hosts)
        shared_first = editing.audience == EVERYONE
        kind = KINDS[editing.kind]
        options = editing.options
        policy = editing.policy
        in_query = editing.allow_in_query

    body = [blocks.section("Tools can use a secret, and never read it. It goes only to the hosts that you name.")]
    if shared_first and not is_admin:
        body.append(blocks.section(ONLY_FOR_YOU))
    if existing:
        body.append(blocks.context(f"Already set: {escape('; '.join(existing))}"))
    body += [
        blocks.field(
            "name", "Name", blocks.text_input(name), "Such as GITHUB_TOKEN. An existing one keeps its policy."
        ),
        *_kind_fields(kind, hosts, options, state),
        _scope_field(is_admin, shared_first),
        blocks.tick("in_query", "Options", "It may be sent in a URL's query", in_query),
        *_policy_fields(policy),
    ]
    return _modal(body, state)


def _with_kind(view: Json, kind: SecretKind) -> Json:
    """Gives the open form with the fields of another kind. Slack keeps what was typed in the fields that stay."""
    state = FormState.of(view)
    ids = [block["block_id"] for block in view["blocks"]]
    hosts = view["blocks"][ids.index("hosts")]["element"].get("initial_value", "") if "hosts" in ids else ""
    before = view["blocks"][: ids.index("kind")]
    after = view["blocks"][ids.index("scope") :]
    return _modal([*before, *_kind_fields(kind, hosts, Options(), state), *after], state)


def _option_block(option: str) -> str:
    return f"option_{option}"


def _modal(body: Sequence[Json], state: FormState) -> Json:
    title = "Edit a secret" if state.is_edit else "Add a secret"
    return blocks.modal(title, body, "secret_form", "Save", json.dumps(asdict(state)))


def _kind_fields(kind: SecretKind, hosts: str, options: Options, state: FormState) -> list[Json]:
    kinds = {other.name: blocks.option(other.title, other.name) for other in KINDS.values()}
    chooser = blocks.field("kind", "Kind", blocks.choice(list(kinds.values()), kinds[kind.name]))
    fields = [chooser | {"dispatch_action": True}]
    for option in (*kind.required_options, *kind.other_options):
        label, hint = _OPTIONS[option]
        typed = _option_input(option, getattr(options, option))
        fields.append(blocks.field(_option_block(option), label, typed, hint, optional=option in kind.other_options))

    value_hint = "Leave it empty to change only the policy." if state.is_edit else ""
    needs_no_value = state.is_edit or kind.value_is_optional
    fields.append(blocks.field("value", kind.value_label, blocks.text_input(), value_hint, optional=needs_no_value))
    if not kind.is_sent:
        return fields
    hosts_hint = "Such as api.github.com. Check these with care."
    if kind.value_has_host:
        hosts_hint = "If this is empty, the URL's own host is taken, and shown to everyone whom the secret serves."
    fields.append(blocks.field("hosts", "Hosts", blocks.text_input(hosts), hosts_hint, optional=kind.value_has_host))
    return fields


def _option_input(option: str, stored: str) -> Json:
    if option == "scheme":
        schemes = {scheme: blocks.option(scheme, scheme) for scheme in SCHEMES}
        return blocks.choice(list(schemes.values()), schemes.get(stored))
    if option == "ca":
        # The stored certificates may be longer than a field can show.
        return blocks.text_input(multiline=True)
    return blocks.text_input(stored)


def _scope_field(is_admin: bool, shared_first: bool) -> Json:
    scopes = [blocks.option("Only me", "mine")]
    if is_admin:
        scopes.append(blocks.option("The whole workspace", "shared"))
    initial = scopes[-1] if shared_first else scopes[0]
    return blocks.field("scope", "Serves", blocks.choice(scopes, initial, "radio_buttons"))


def _policy_fields(policy: Policy) -> list[Json]:
    reads = blocks.text_input("\n".join(policy.reads), multiline=True)
    channels = _picker("conversations", policy.channels) | {"filter": {"include": ["public", "private"]}}
    reads_hint = "One a line, such as POST /v2/logs/search or POST /graphql. GET and HEAD always count."
    approvers_hint = "One of these people, and never the one who asked, confirms each write."
    return [
        blocks.header("Policy"),
        blocks.tick(
            "open_reads", "Open reads", "Tools that only read from these hosts need no approval", policy.open_reads
        ),
        blocks.field("reads", "Also count as reads", reads, reads_hint, optional=True),
        blocks.field("channels", "Only in these channels", channels, optional=True),
        blocks.field("users", "Only for these people", _picker("users", policy.users), optional=True),
        blocks.field("approvers", "Approvers", _picker("users", policy.approvers), approvers_hint, optional=True),
    ]


def _picker(what: str, ids: Sequence[str]) -> Json:
    element: Json = {"type": f"multi_{what}_select"}
    # The command line's own names, such as "operator", are nothing that Slack could show.
    if known := [entry for entry in ids if entry.isupper()]:
        element[f"initial_{what}"] = known
    return element
