"""`tendril secrets`: the operator's commands on secrets. No command shows a value."""

import sys
from getpass import getpass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tendril_bot.cli.context import AsJson, Audience, Workspace, operate, start
from tendril_bot.domain import EVERYONE, LOCAL_WORKSPACE, Caller, Json, Refusal
from tendril_bot.local.screen import remark, say, say_json, say_table

if TYPE_CHECKING:
    from tendril_bot.secrets.errors import BadField
    from tendril_bot.secrets.vault import SecretDraft
    from tendril_bot.services import Services
    from tendril_bot.store.secrets import Policy, Secret

app = typer.Typer(help="Set, list and remove the secrets that tools may use.")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Many = list[str] | None


def _option(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning, show_default=False)


@app.command("set")
def set_(
    name: Name,
    hosts: Annotated[Many, _option("--host", "HOST", "Where it may be sent. Repeatable.")] = None,
    allow_in_query: Annotated[bool, typer.Option("--allow-in-query", help="Let it go in a URL's query too.")] = False,
    workspace: Workspace = LOCAL_WORKSPACE,
    kind: Annotated[
        str, _option("--kind", "KIND", "token (the default), oauth-client, oauth-user, aws, url or postgres.")
    ] = "token",
    client_id: Annotated[str, _option("--client-id", "ID", "OAuth: the client's id.")] = "",
    token_url: Annotated[str, _option("--token-url", "URL", "OAuth: where tokens come from.")] = "",
    authorize_url: Annotated[str, _option("--authorize-url", "URL", "OAuth: where a person signs in.")] = "",
    scopes: Annotated[Many, _option("--scope", "SCOPE", "OAuth: the scopes to ask for. Repeatable.")] = None,
    resource: Annotated[str, _option("--resource", "URL", "OAuth: the server that a token is for.")] = "",
    access_key_id: Annotated[str, _option("--access-key-id", "ID", "AWS: the id of the key.")] = "",
    role_arn: Annotated[str, _option("--role-arn", "ARN", "AWS: a role to assume, in place of a key.")] = "",
    region: Annotated[str, _option("--region", "REGION", "AWS: where the host does not tell.")] = "",
    service: Annotated[str, _option("--service", "SERVICE", "AWS: where the host does not tell.")] = "",
    open_reads: Annotated[
        bool, typer.Option("--open-reads", help="A tool that only reads from these hosts needs no approval.")
    ] = False,
    reads: Annotated[Many, _option("--reads", '"POST /PATH"', "This counts as a read. Repeatable.")] = None,
    channels: Annotated[Many, _option("--channel", "ID", "It works only here. Repeatable.")] = None,
    users: Annotated[Many, _option("--user", "ID", "It works only for them. Repeatable.")] = None,
    approvers: Annotated[Many, _option("--approver", "ID", "One of these confirms each write. Repeatable.")] = None,
) -> None:
    """Set a secret for the whole workspace, from a hidden prompt or stdin."""
    from tendril_bot.secrets.errors import BadField
    from tendril_bot.secrets.vault import SecretDraft
    from tendril_bot.store.secrets import Options, Policy

    options = Options(
        client_id=client_id,
        token_url=token_url,
        authorize_url=authorize_url,
        scope=" ".join(scopes or ()),
        resource=resource,
        access_key_id=access_key_id,
        role_arn=role_arn,
        region=region,
        service=service,
    )
    policy = Policy(
        open_reads=open_reads,
        reads=tuple(reads or ()),
        channels=tuple(channels or ()),
        users=tuple(users or ()),
        approvers=tuple(approvers or ()),
    )
    # Checked first, so that nobody types a value in vain.
    try:
        draft = SecretDraft.checked(
            name,
            hosts or (),
            kind=kind,
            options=options,
            policy=policy,
            shared=True,
            workspace=workspace,
            settings=start(),
        )
    except BadField as bad:
        raise _with_flag(bad) from None
    value = _read_value(draft)

    async def work(services: "Services", caller: Caller) -> None:
        old = await services.store.secrets.get(workspace, EVERYONE, draft.name)
        secret = await services.vault.set(
            caller,
            draft.name,
            value,
            draft.hosts,
            shared=True,
            allow_in_query=allow_in_query,
            kind=kind,
            options=options,
            policy=policy,
        )
        say(f"Set {secret.name} for {', '.join(secret.hosts)} in the workspace {workspace}.")
        if old is not None and old.policy not in (Policy(), secret.policy):
            remark(f"Its policy has changed. Until now it was: {_flags(old.policy)}")

    operate(workspace, work)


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


def _read_value(draft: "SecretDraft") -> str:
    if not draft.kind.takes_value(draft.options):
        return ""
    if sys.stdin.isatty():
        return getpass(f"{draft.kind.value_label} of {draft.name}: ")
    return sys.stdin.buffer.read().decode("utf-8-sig")


def _as_json(secret: "Secret") -> Json:
    shown = ("name", "hosts", "audience", "owner", "allow_in_query", "kind")
    return {field: getattr(secret, field) for field in shown} | {
        "options": secret.options.model_dump(exclude_defaults=True),
        "policy": secret.policy.model_dump(),
    }


def _row(secret: "Secret") -> tuple[str, ...]:
    in_query = "yes" if secret.allow_in_query else "no"
    hosts = ", ".join(secret.hosts)
    return secret.name, hosts, secret.audience, secret.owner, in_query, secret.kind, _flags(secret.policy)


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
