"""The commands that start Tendril, set it up and look after it."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tendril_bot.cli.context import AsJson, Workspace, operate, start
from tendril_bot.domain import LOCAL_WORKSPACE, Caller, Json, Refusal
from tendril_bot.domain.text import as_csv, count
from tendril_bot.domain.when import Period
from tendril_bot.local.screen import remark, say, say_json, say_table, say_verbatim

if TYPE_CHECKING:
    from tendril_bot.services import Services


app = typer.Typer()

_AUDIT_HEADINGS = ("When", "Who", "Did", "What", "Outcome", "Where", "Secrets", "Approval")


@app.command()
def setup() -> None:
    """Create the Slack app, choose a model, check both and write .env."""
    from tendril_bot.cli import wizard

    start()
    if not sys.stdin.isatty():
        raise Refusal(f"There is no terminal to ask in. {wizard.steps()}")
    wizard.set_up()
    say("Start the bot with `tendril`, or try the agent here with `tendril chat`.")


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check Slack, the model, the sandbox, search and the data folder."""
    import asyncio

    from tendril_bot.cli.doctor import Finding, examine

    def show(finding: Finding) -> None:
        if not as_json:
            say(f"{finding.status:<8}{finding.check}: {finding.detail}")

    findings = asyncio.run(examine(start(), show))
    if as_json:
        say_json([asdict(finding) for finding in findings])
    raise typer.Exit(any(finding.status == "failed" for finding in findings))


@app.command()
def transfer(
    owner: Annotated[str, typer.Argument(metavar="FROM", help="A person's id in Slack.")],
    heir: Annotated[str, typer.Argument(metavar="TO")],
    workspace: Workspace = "",
) -> None:
    """Hand a person's shared tools, schedules and workspace secrets to someone else."""
    if not workspace:
        found = operate(LOCAL_WORKSPACE, lambda services, _: services.store.owners.workspaces(owner))
        if len(found) != 1:
            raise Refusal(
                f"{owner} owns things in {count(len(found), 'workspace')}. Check the id, or give --workspace."
            )
        [workspace] = found
    say(operate(workspace, lambda services, caller: services.transfers.transfer_all(caller, owner, heir)))


@app.command()
def manifest(
    agent_view: Annotated[bool, typer.Option("--agent-view", help="Declare the app an agent in Slack.")] = False,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="The public address, for HTTP mode.")] = None,
) -> None:
    """Print the Slack app's manifest."""
    from tendril_bot.slack.api.manifest import manifest_yaml

    say(manifest_yaml(agent_view, url).rstrip())


@app.command()
def audit(
    actor: Annotated[str | None, typer.Option(metavar="ID", help="A Slack user id, or operator.")] = None,
    action: Annotated[str | None, typer.Option(metavar="WORD", help="Such as built, approved, ran or wrote.")] = None,
    subject: Annotated[str | None, typer.Option("--subject", "--tool", metavar="NAME", help="Tool or secret.")] = None,
    since: Annotated[str, typer.Option(metavar="TIME", help="ISO 8601; local time unless it says.")] = "",
    until: Annotated[str, typer.Option(metavar="TIME", help="A date alone includes that day.")] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    is_csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe in a spreadsheet.")] = False,
    workspace: Workspace = LOCAL_WORKSPACE,
) -> None:
    """Show who built, approved, ran, wrote or removed what."""
    from tendril_bot.store.audit import FIELDS

    if as_json and is_csv:
        raise Refusal("Give --json or --csv, not both.")
    period = Period.parse(since, until, zone=None)

    async def show(services: "Services", caller: Caller) -> int:
        """Prints a batch at a time, so that the record's length costs no memory. Gives the number of entries."""
        shown = 0
        if is_csv:
            say_verbatim(as_csv([FIELDS]))
        async for batch in services.audit.batches(
            workspace, actor=actor, action=action, subject=subject, **vars(period)
        ):
            if as_json:
                for entry in batch:
                    say_json(entry)
            elif is_csv:
                say_verbatim(as_csv(entry.values() for entry in batch))
            else:
                say_table(_AUDIT_HEADINGS, map(_audit_row, batch), is_continued=shown > 0)
            shown += len(batch)
        return shown

    if not operate(workspace, show) and not as_json:
        remark(f"No entry matches in the workspace {workspace}.")


def _audit_row(entry: Json) -> tuple[str, ...]:
    what = f"{entry['subject']} v{entry['version']}" if entry["version"] else entry["subject"]
    where = f"{entry['method']} {entry['target']}" if entry["method"] else ", ".join(entry["hosts"])
    approval = f"{entry['approver']} {entry['card']}"
    return (
        entry["at"],
        entry["actor"],
        entry["action"],
        what,
        entry["outcome"],
        where,
        ", ".join(entry["secrets"]),
        approval,
    )


@app.command()
def backup(
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="A new .tar.gz file, or a folder.")] = ".",
    with_key: Annotated[bool, typer.Option("--with-key", help="Add the key that opens the stored secrets.")] = False,
) -> None:
    """Save every workspace to one archive, even while the bot runs."""
    from tendril_bot.cli.backup import back_up
    from tendril_bot.secrets.cipher import KEY_FILE

    if file.endswith("/") and not Path(file).is_dir():
        raise Refusal(f"There is no folder {file}. Create it first.")
    settings = start()
    report = back_up(settings, Path(file), with_key)
    for path in report.unreadable:
        remark(f"Left out {path}, which cannot be read or lies too deep.")
    say(f"Saved the database and {count(report.files, 'file')} to {report.archive}.")
    key = settings.data_dir / KEY_FILE
    if key.exists() and with_key:
        say("It holds the key to the stored secrets, so keep it as you would keep them.")
    elif key.exists():
        say(f"It leaves out {key}, which opens the stored secrets. Keep a copy of that elsewhere, or use --with-key.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Restore a backup, and keep what was there beside it."""
    from tendril_bot.cli.backup import needing_key, restore_from

    settings = start()
    kept = restore_from(settings, file)
    say(f"Restored {file} to {settings.data_dir}." + (f" What was there is now in {kept}." if kept else ""))
    if locked := needing_key(settings):
        remark(
            f"These need the key that the backup was made under: {', '.join(locked)}. Put its secret.key in"
            f" {settings.data_dir} or set TENDRIL_SECRET_KEY. Without it, set each secret and install the app again."
            " `tendril backup --with-key` puts the key in an archive."
        )


@app.command()
def move(url: Annotated[str, typer.Argument(metavar="URL", help="An empty PostgreSQL database.")]) -> None:
    """Copy this data folder into PostgreSQL, and check the copy."""
    import asyncio

    from tendril_bot.cli.backup import move_to
    from tendril_bot.secrets.cipher import KEY_FILE

    settings = start()
    report = asyncio.run(move_to(settings, url))
    for folder in report.lost_sources:
        remark(f"The source in {folder} was already missing, so that version still cannot run.")
    say(f"Copied and checked {count(report.rows, 'row')} and {count(report.files, 'file')}. The folder is unchanged.")
    if settings.secret_key:
        key = "keep TENDRIL_SECRET_KEY as it is"
    elif (settings.data_dir / KEY_FILE).exists():
        key = f"set TENDRIL_SECRET_KEY to the content of {settings.data_dir / KEY_FILE}"
    else:
        key = "set TENDRIL_SECRET_KEY to the output of `openssl rand -base64 32`"
    say(f"Now set TENDRIL_DATABASE_URL to that URL, and {key}.")


@app.command()
def serve() -> None:
    """Run the Slack bot."""
    import asyncio

    from tendril_bot.slack.api.checks import is_unconfigured, require_settings

    settings = start(log_level=None)
    if is_unconfigured(settings):
        from tendril_bot.cli import wizard

        if not sys.stdin.isatty():
            raise Refusal(f"Slack is not set up yet. {wizard.steps()}")
        wizard.set_up()
        settings = start(log_level=None)
    require_settings(settings)

    from tendril_bot.slack.server import serve as serve_slack

    asyncio.run(serve_slack(settings))


@app.command()
def chat(
    prompt: Annotated[str | None, typer.Argument(metavar="[PROMPT]", help="Take one turn, then exit.")] = None,
    workspace: Workspace = LOCAL_WORKSPACE,
) -> None:
    """Talk to the same agent in this terminal."""
    import asyncio

    if prompt is not None and not prompt.strip():
        raise Refusal("The prompt is empty. Say what you want, or leave it out to start a conversation.")
    settings = start()

    from tendril_bot.local import terminal

    raise typer.Exit(asyncio.run(terminal.chat(settings, workspace, prompt)))


@app.command()
def acp(workspace: Workspace = LOCAL_WORKSPACE) -> None:
    """Serve an editor over the Agent Client Protocol on stdio."""
    import asyncio

    from tendril_bot.local import acp_server

    asyncio.run(acp_server.serve(start(), workspace))
