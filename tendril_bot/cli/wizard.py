"""The questions of `tendril setup`. Each answer is checked, then saved, so leaving halfway loses nothing."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from getpass import getpass
from pathlib import Path

import typer
from dotenv import dotenv_values, set_key

from tendril_bot.domain import Refusal
from tendril_bot.local.screen import say
from tendril_bot.settings import DEFAULT_MODEL, Settings, load_settings
from tendril_bot.slack.api.checks import check_app_token, check_bot_token, uses_http
from tendril_bot.slack.api.manifest import creation_link

CLEAR = "-"
BOT_TOKEN = "Under Install App, install it to your workspace and copy the Bot User OAuth Token (xoxb-…)."
APP_TOKEN = "Under Basic Information, generate an App-Level Token with the scope connections:write (xapp-…)."


class EnvFile:
    def __init__(self) -> None:
        self.path = Path(".env").resolve()
        stored = dotenv_values(self.path, encoding="utf-8-sig", interpolate=False)
        self._from_shell = {name: value for name, value in os.environ.items() if value and value != stored.get(name)}

    @contextmanager
    def trying(self, values: Mapping[str, str]) -> Iterator[None]:
        """The providers' clients read their keys from the environment, so a trial has to go there."""
        before = dict(os.environ)
        os.environ.update(values)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)

    def save(self, values: Mapping[str, str]) -> list[str]:
        """Returns the names that the shell sets to something else."""
        self.path.touch(0o600)
        self.path.chmod(0o600)
        for name, value in values.items():
            set_key(self.path, name, value, quote_mode="auto" if _needs_quotes(value) else "never")
        os.environ.update(values)
        return [name for name, value in values.items() if self._from_shell.get(name, value) != value]


def _needs_quotes(value: str) -> bool:
    """Docker's --env-file would take quotes as part of the value, so they are used only where they must be."""
    return any(letter.isspace() or letter in "#'\"\\$" for letter in value)


@dataclass(frozen=True)
class Question:
    variable: str
    label: str
    # What an empty answer means when the variable has no value yet.
    if_empty: str
    hidden: bool = False


SERVER = Question("TENDRIL_MODEL_URL", "Server URL", "the provider's own")
PROVIDERS: dict[str, tuple[Question, ...]] = {
    "bedrock": (
        Question("AWS_DEFAULT_REGION", "AWS region", "from your AWS configuration"),
        Question("AWS_BEARER_TOKEN_BEDROCK", "Bedrock API key", "use this machine's AWS credentials", hidden=True),
    ),
    "anthropic": (Question("ANTHROPIC_API_KEY", "Anthropic API key", "none", hidden=True),),
    "openai": (SERVER, Question("OPENAI_API_KEY", "API key", "none", hidden=True)),
    "ollama": (SERVER,),
}


def steps() -> str:
    return (
        "Run `tendril setup` in a terminal, or follow these steps.\n"
        f"1. Create the Slack app (`tendril manifest` prints what this link holds):\n{creation_link()}\n"
        f"2. {BOT_TOKEN} Set SLACK_BOT_TOKEN to it, in the environment or in .env.\n"
        f"3. {APP_TOKEN} Set SLACK_APP_TOKEN to it.\n"
        "4. Provide AWS credentials for Bedrock, or set TENDRIL_PROVIDER (anthropic, openai or ollama),"
        " TENDRIL_MODEL and ANTHROPIC_API_KEY or OPENAI_API_KEY.\n"
        "5. Check it all with `tendril doctor`."
    )


def set_up() -> None:
    env_file = EnvFile()
    if uses_http(load_settings()):
        say("Slack is set up for HTTP mode, which stays as it is. `tendril doctor` checks it.")
    else:
        say(f"1. Open this link to create the Slack app, and choose your workspace:\n\n{creation_link()}")
        say(f"\n2. {BOT_TOKEN}")
        _settle(env_file, lambda: _ask(Question("SLACK_BOT_TOKEN", "Bot token", "skip", hidden=True)), check_bot_token)
        say(f"\n3. {APP_TOKEN}")
        _settle(env_file, lambda: _ask(Question("SLACK_APP_TOKEN", "App token", "skip", hidden=True)), check_app_token)
    say("\nNow the model.")
    from tendril_bot.agent.check import check_model

    _settle(env_file, _ask_for_model, check_model)
    say(f"\nThe settings are in {env_file.path}, which only you can read.")


def _settle(env_file: EnvFile, ask: Callable[[], dict[str, str]], check: Callable[[Settings], Awaitable[str]]) -> None:
    async def checked() -> str:
        return await check(load_settings())

    while answers := ask():
        try:
            with env_file.trying(answers):
                say(f"✓ {asyncio.run(checked())}")
        except Refusal as refusal:
            say(f"✗ {refusal}")
            if typer.confirm("Try again? (No saves it as it is)", default=True):
                continue
        for name in env_file.save(answers):
            say(f"Note: {name} is also set in your shell, which wins over .env. Unset it there.")
        return


def _ask(question: Question) -> dict[str, str]:
    current = os.environ.get(question.variable, "")
    if not current:
        if_empty = question.if_empty
    elif question.hidden:
        if_empty = f"keep the current one; {CLEAR} clears it"
    else:
        if_empty = f"keep {current}; {CLEAR} clears it"
    # Typer's hidden prompt shows its question before it turns the echo off, and a quick paste falls in between.
    read = getpass if question.hidden else input
    answer = read(f"{question.label} (Enter: {if_empty}): ").strip() or current
    if not answer:
        return {}
    return {question.variable: "" if answer == CLEAR else answer}


def _ask_for_model() -> dict[str, str]:
    settings = load_settings()
    provider = ""
    while provider not in PROVIDERS:
        provider = typer.prompt(f"Provider ({', '.join(PROVIDERS)})", default=settings.provider).strip().lower()
    answers = {"TENDRIL_PROVIDER": provider}
    questions = PROVIDERS[provider]
    if settings.model_url and SERVER not in questions:
        questions = (SERVER, *questions)
    for question in questions:
        answers |= _ask(question)
    answers["TENDRIL_MODEL"] = typer.prompt("Model", default=_offered_model(settings, provider)).strip()
    return answers


def _offered_model(settings: Settings, provider: str) -> str | None:
    if provider == settings.provider and settings.model != DEFAULT_MODEL:
        return settings.model
    return DEFAULT_MODEL if provider in ("bedrock", "anthropic") else None
