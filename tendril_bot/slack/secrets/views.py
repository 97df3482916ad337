"""The list of secrets, the form that sets one, and the buttons for a secret that an answer lacked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from tendril_bot.domain import EVERYONE, Done, Json, Message, Person
from tendril_bot.domain.text import clip
from tendril_bot.secrets.connections import LINK_MINUTES
from tendril_bot.secrets.kinds import KINDS, SecretKind
from tendril_bot.secrets.kinds.webhook import SCHEMES
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.lists import PagedList, Rows, Viewer, Window
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.secrets import Options, Policy, Secret

MAX_SECRET_BUTTONS = 3
MAX_OPTIONS = 100
HOSTS_CHARS = 1000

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


async def _secrets(viewer: Viewer, window: Window) -> Rows:
    person = viewer.caller.person
    secrets = await viewer.services.vault.visible(viewer.caller)
    secrets.sort(key=lambda secret: secret.owner != person.id)
    controls = [blocks.button("Add a secret", "add_secret", '["", ""]')]
    managed = [_edit_option(secret) for secret in secrets[window.offset :] if person.manages(secret.owner)]
    if managed:
        controls.append(_menu("edit_secret", "Edit a secret", managed))
    accounts = dict.fromkeys(secret.name for secret in secrets if secret.kind == "oauth-user")
    if accounts:
        options = [blocks.option(name, name) for name in accounts]
        controls.append(_menu("choose_account", "Connect your account", options))
    return replace(window.rows(secrets, partial(_row, person)), below=[blocks.actions(*controls)])


SECRETS = PagedList("secrets", "Secrets", _secrets, empty="No secrets. A tool can use one and never read it.")


def policy_words(policy: Policy) -> str:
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


def secret_buttons(message: Message, done: Done, to_connect: Sequence[str]) -> list[Json]:
    """`to_connect` is what `Vault.to_connect` gave."""
    missing = done.missing_secrets
    only_read = not any(run.tool.definition.writes for run in done.runs)
    buttons = []
    for name in to_connect[:MAX_SECRET_BUTTONS]:
        # If the grant ended in the middle of a run that writes, asking again might repeat a write.
        may_go_on = name in missing or only_read
        buttons.append(connect_button(name, waiting=message.id if may_go_on else None))
    unset = [name for name in missing if name not in to_connect][:MAX_SECRET_BUTTONS]
    for name in unset:
        buttons.append(add_button(name, ", ".join(missing[name])))
    if unset:
        wanted = {name: _whole_hosts(", ".join(missing[name]), HOSTS_CHARS // MAX_SECRET_BUTTONS) for name in unset}
        buttons.append(blocks.button("Ask an admin", "ask_for_secret", json.dumps(wanted)))
    return buttons


def add_button(name: str, hosts: str, asker: str = "") -> Json:
    """`asker` is the member who asked the admins for it, and is told once it is there."""
    value = [name, _whole_hosts(hosts, HOSTS_CHARS)]
    if asker:
        value.append(asker)
    return blocks.button(f"Add {name}", f"add_secret:{name}", json.dumps(value), "primary")


def connect_button(name: str, waiting: int | None = None) -> Json:
    """`waiting` is the message to carry on with once the account is connected."""
    return blocks.button(f"Connect {name}", f"connect_account:{name}", json.dumps([name, waiting]), "primary")


def request_message(asker: Person, wanted: Mapping[str, str]) -> Json:
    """Asks an admin to add secrets. `wanted` has the hosts of each."""
    names = ", ".join(f"{name} (for {hosts or 'any host'})" for name, hosts in wanted.items())
    text = f"{asker.name or asker.id} asks you to add a secret for the workspace: {names}."
    body = [
        blocks.marked(blocks.literal(text)),
        blocks.context("A tool that the model wrote chose the name and the hosts. Check the hosts with care."),
        blocks.actions(*(add_button(name, hosts, asker.id) for name, hosts in wanted.items())),
    ]
    return {"text": blocks.fallback(text), "blocks": body}


def connect_form(secret: Secret, link: str, is_connected: bool, waiting: int | None) -> Json:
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


def _row(person: Person, secret: Secret) -> Json:
    serves = "the workspace" if secret.audience == EVERYONE else "only you"
    use = "goes only to" if secret.hosts else "checks"
    reach = escape(clip(secret.reach, 500))
    text = f"*{secret.name}* ({secret.kind}) serves {serves}, and {use} {reach}.{policy_words(secret.policy)}"
    if not person.manages(secret.owner):
        return blocks.section(text)
    remove = blocks.button("Remove", "remove_secret", json.dumps([secret.name, secret.audience]))
    question = f"The value of {secret.name} is deleted, and tools that need it stop working."
    return blocks.section(text, blocks.confirmed(remove, question))


def _edit_option(secret: Secret) -> Json:
    if secret.audience == EVERYONE:
        return blocks.option(secret.name, f"shared:{secret.name}")
    return blocks.option(f"{secret.name} (yours)", f"mine:{secret.name}")


def _menu(action: str, label: str, options: Sequence[Json]) -> Json:
    return blocks.choice(options[:MAX_OPTIONS]) | {"action_id": action, "placeholder": blocks.plain(label)}


def _whole_hosts(hosts: str, limit: int) -> str:
    """Cuts a list between two hosts, because the start of a host's name is another host."""
    if len(hosts) <= limit:
        return hosts
    return hosts[:limit].rpartition(", ")[0]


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


def secret_form(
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
        _tick("in_query", "Options", "It may be sent in a URL's query", in_query),
        *_policy_fields(policy),
    ]
    return _modal(body, state)


def with_kind(view: Json, kind: SecretKind) -> Json:
    """Gives the open form with the fields of another kind. Slack keeps what was typed in the fields that stay."""
    state = FormState.of(view)
    ids = [block["block_id"] for block in view["blocks"]]
    hosts = view["blocks"][ids.index("hosts")]["element"].get("initial_value", "") if "hosts" in ids else ""
    before = view["blocks"][: ids.index("kind")]
    after = view["blocks"][ids.index("scope") :]
    return _modal([*before, *_kind_fields(kind, hosts, Options(), state), *after], state)


def option_block(option: str) -> str:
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
        fields.append(blocks.field(option_block(option), label, typed, hint, optional=option in kind.other_options))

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
        _tick("open_reads", "Open reads", "Tools that only read from these hosts need no approval", policy.open_reads),
        blocks.field("reads", "Also count as reads", reads, reads_hint, optional=True),
        blocks.field("channels", "Only in these channels", channels, optional=True),
        blocks.field("users", "Only for these people", _picker("users", policy.users), optional=True),
        blocks.field("approvers", "Approvers", _picker("users", policy.approvers), approvers_hint, optional=True),
    ]


def _tick(block_id: str, label: str, text: str, is_ticked: bool) -> Json:
    option = blocks.option(text, "yes")
    element = blocks.choice([option], kind="checkboxes")
    if is_ticked:
        element["initial_options"] = [option]
    return blocks.field(block_id, label, element, optional=True)


def _picker(what: str, ids: Sequence[str]) -> Json:
    element: Json = {"type": f"multi_{what}_select"}
    # The command line's own names, such as "operator", are nothing that Slack could show.
    if known := [entry for entry in ids if entry.isupper()]:
        element[f"initial_{what}"] = known
    return element
