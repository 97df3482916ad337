"""The command line and its one error boundary. Commands import what they need when they run, so help is quick."""

import sys

import typer

from tendril_bot.cli import mcp, operating, secrets, tools
from tendril_bot.domain import Refusal
from tendril_bot.local.screen import remark

INTERRUPTED = 130

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(operating.app)
app.add_typer(tools.app, name="tools")
app.add_typer(secrets.app, name="secrets")
app.add_typer(mcp.app, name="mcp")


@app.callback(invoke_without_command=True)
def tendril(context: typer.Context) -> None:
    """A Slack agent that writes, keeps and reuses its own tools. With no command, it serves Slack."""
    if context.invoked_subcommand is None:
        operating.serve()


def main() -> None:
    try:
        sys.exit(app(prog_name="tendril", standalone_mode=False))
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    except Exception as error:
        remark(_explain(error))
        sys.exit(1)


def _explain(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        return f"{error.format_message()} See `{context.command_path if context else 'tendril'} --help`."
    if isinstance(error, UnicodeError):
        return "The input or the terminal is not UTF-8. Convert the input, or set PYTHONUTF8=1."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path, its rights and the free space."
    from tendril_bot.domain import faults
    from tendril_bot.logs import keep_locals_out_of_logs

    keep_locals_out_of_logs()
    return faults.explain(error)
