"""`tendril secrets`: the operator's commands on secrets. No command shows a value."""

import sys
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tendril_bot.cli.context import AsJson, Audience, Name, Workspace, operate
from tendril_bot.domain import EVERYONE, LOCAL_WORKSPACE, Caller, Json, Refusal
from tendril_bot.local.screen import remark, say, say_json, say_table

if TYPE_CHECKING:
    from tendril_bot.secrets.errors import BadField
    from tendril_bot.services import Services
    from tendril_bot.store.secrets import Policy, Secret

app = typer.Typer(help="Set, list and remove the secrets that tools may use.")

Many = list[str] | None


def _option(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning, show_default=False)


@app.command("set")
def set_(
    context: typer.Context,
    name: Name,
    hosts: Annotated[Many, _option("--host", "HOST", "Where it may be sent. Repeatable.")] = None,
    allow_in_query: Annotated[bool, typer.Option("--allow-in-query", help="Let it go in a URL's query too.")] = False,
    workspace: Workspace = LOCAL_WORKSPACE,
    kind: Annotated[
        str, _option("--kind", "KIND", "token (the default), oauth-client, oauth-user, aws, url, postgres or webhook.")
    ] = "",
    scheme: Annotated[
        str, _option("--scheme", "SCHEME", "Webhook: github, stripe, linear, pagerduty, sentry, standard or bearer.")
    ] = "",
    ca: Annotated[str, _option("--ca", "FILE", "PostgreSQL: the certificate of a private authority, or none.")] = "",
    client_id: Annotated[str, _option("--client-id", "ID", "OAuth: the client's id.")] = "",
    token_url: Annotated[str, _option("--token-url", "URL", "OAuth: where tokens come from.")] = "",
    authorize_url: Annotated[str, _option("--authorize-url", "URL", "OAuth: where a person signs in.")] = "",
    scopes: Annotated[Many, _option("--scope", "SCOPE", "OAuth: the scopes to ask for. Repeatable.")] = None,
    resource: Annotated[str, _option("--resource", "URL", "OAuth: the server that a token is for.")] = "",
    audience: Annotated[str, _option("--audience", "API", "OAuth: the API that a token is for, at Auth0.")] = "",
    issuer: Annotated[str, _option("--issuer", "URL", "OAuth: the provider that must answer a sign-in.")] = "",
    access_key_id: Annotated[str, _option("--access-key-id", "ID", "AWS: the id of the key.")] = "",
    role_arn: Annotated[str, _option("--role-arn", "ARN", "AWS: a role to assume, in place of a key.")] = "",
    region: Annotated[str, _option("--region", "REGION", "AWS: where the host does not tell.")] = "",
    service: Annotated[str, _option("--service", "SERVICE", "AWS: where the host does not tell.")] = "",
    open_reads: Annotated[
        bool | None, typer.Option(help="A tool that only reads from these hosts needs no approval.", show_default=False)
    ] = None,
    reads: Annotated[Many, _option("--reads", '"POST /PATH"', "This counts as a read. Repeatable.")] = None,
    channels: Annotated[Many, _option("--channel", "ID", "It works only here. Repeatable.")] = None,
    users: Annotated[Many, _option("--user", "ID", "It works only for them. Repeatable.")] = None,
    approvers: Annotated[Many, _option("--approver", "ID", "One of these confirms each write. Repeatable.")] = None,
) -> None:
    """Set a secret for the whole workspace, from a hidden prompt or stdin.

    Set again, it keeps each part of its policy that is not named. `none` empties a list, as in `--approver none`.
    """
    from tendril_bot.secrets.errors import BadField
    from tendril_bot.store.secrets import Options, Policy

    given = context.params | {"ca": _read_certificates(ca), "scope": " ".join(scopes or ())}
    options = Options(**{option: given[option] for option in Options.model_fields})
    lists = {"reads": reads, "channels": channels, "users": users, "approvers": approvers}
    named: Json = {field: _entries(each) for field, each in lists.items() if "".join(each or ()).strip()}
    if open_reads is not None:
        named["open_reads"] = open_reads

    async def check(services: "Services", caller: Caller) -> "Secret":
        try:
            return await services.vault.draft(
                caller,
                name,
                hosts or (),
                shared=True,
                allow_in_query=allow_in_query,
                kind=kind,
                options=options,
                policy=Policy(**named),
            )
        except BadField as bad:
            raise _with_flag(bad) from None

    # Checked first, so that nobody types a value in vain.
    draft = operate(workspace, check)
    value = _read_value(draft)
    secret = operate(workspace, lambda services, caller: services.vault.save(caller, draft, value))
    say(f"Set {secret.name} for {secret.reach} in the workspace {workspace}.")
    if flags := _flags(secret.policy):
        remark(f"Its policy is now: {flags}")


@app.command("list")
def list_(as_json: AsJson = False, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """List the secrets' names, kinds, hosts, owners and policies."""
    secrets = operate(workspace, lambda services, caller: services.vault.visible(caller))
    if as_json:
        say_json([_as_json(secret) for secret in secrets])
    elif secrets:
        say_table(("Secret", "Hosts", "Audience", "Owner", "In query", "Kind", "Policy"), map(_row, secrets))
    else:
        remark(f"There are no secrets in the workspace {workspace}.")


@app.command()
def remove(name: Name, audience: Audience = EVERYONE, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Delete a secret."""
    operate(workspace, lambda services, caller: services.vault.remove(caller, name, audience), audience)
    say(f"Removed {name}.")


@app.command()
def connect(name: Name, workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Connect your own account to an oauth-user secret."""
    from tendril_bot.local.connecting import connect_in_terminal

    async def work(services: "Services", caller: Caller) -> None:
        secret = await services.vault.connectable(caller, name)
        await connect_in_terminal(services.vault, caller, secret, say)

    operate(workspace, work)


def _entries(given: Many) -> list[str]:
    return [entry for entry in given or () if entry.lower() != "none"]


def _read_certificates(path: str) -> str:
    if path in ("", "none"):
        return path
    try:
        return Path(path).expanduser().read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise Refusal(f"--ca: cannot read {path} ({error.strerror}).") from None


def _read_value(draft: "Secret") -> str:
    from tendril_bot.secrets.kinds import KINDS

    kind = KINDS[draft.kind]
    if not kind.takes_value(draft.options):
        return ""
    if sys.stdin.isatty():
        return getpass(f"{kind.value_label} of {draft.name}: ")
    return sys.stdin.buffer.read().decode("utf-8-sig")


def _as_json(secret: "Secret") -> Json:
    shown = ("name", "hosts", "audience", "owner", "allow_in_query", "kind")
    return {field: getattr(secret, field) for field in shown} | {
        "options": secret.options.model_dump(exclude_defaults=True),
        "policy": secret.policy.model_dump(),
    }


def _row(secret: "Secret") -> tuple[str, ...]:
    in_query = "yes" if secret.allow_in_query else "no"
    return secret.name, secret.reach, secret.audience, secret.owner, in_query, secret.kind, _flags(secret.policy)


def _flags(policy: "Policy") -> str:
    """Words a policy as the options that would set it."""
    words = ["--open-reads"] if policy.open_reads else []
    words += [f'--reads "{rule}"' for rule in policy.reads]
    words += [f"--channel {channel}" for channel in policy.channels]
    words += [f"--user {user}" for user in policy.users]
    words += [f"--approver {approver}" for approver in policy.approvers]
    return " ".join(words)


def _with_flag(bad: "BadField") -> Refusal:
    """Names the option that was given wrongly, as Slack's form would point at its field."""
    if bad.field == "name":
        return bad
    singular = {"hosts": "host", "channels": "channel", "users": "user", "approvers": "approver"}
    return Refusal(f"--{singular.get(bad.field, bad.field).replace('_', '-')}: {bad}")
