"""The command line and its one error boundary."""

import asyncio
import sys

import typer

from tendril_bot.domain import Refusal

app = typer.Typer(add_completion=False)


@app.callback(invoke_without_command=True)
def tendril(context: typer.Context) -> None:
    """A Slack agent that writes, keeps and reuses its own tools."""
    if context.invoked_subcommand is None:
        serve()


@app.command()
def serve() -> None:
    """Run the Slack bot."""
    from tendril_bot.logs import configure_logs
    from tendril_bot.settings import load_settings
    from tendril_bot.slack import server

    settings = load_settings()
    configure_logs(settings.log_level)
    asyncio.run(server.serve(settings))


def main() -> None:
    try:
        app(prog_name="tendril")
    except Refusal as refusal:
        sys.exit(str(refusal))
