"""The checks of `tendril doctor`. Each one uses the real thing, and one failure does not hide the next."""

import asyncio
import difflib
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tendril_bot.agent.check import check_model
from tendril_bot.domain import Refusal, faults
from tendril_bot.domain.text import count, one_line
from tendril_bot.registry import Registry
from tendril_bot.running.web_search import OFF, WebSearch
from tendril_bot.sandbox import Job, Sandbox
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.settings import MB, Settings, variable_name
from tendril_bot.slack.api.checks import (
    check_app_token,
    check_bot_token,
    require_settings,
    what_a_reinstall_adds,
    what_reinstalls_add,
)
from tendril_bot.store.database import FILE_NAME
from tendril_bot.store.sqlite import require_sound
from tendril_bot.store.store import open_store

SEARCH_MODEL_SECONDS = 120
WRITE_SECONDS = 10

Check = Callable[[Settings], Awaitable[str]]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str


class Shortfall(Refusal):
    """Tendril works without this, but less well."""


async def examine(settings: Settings, show: Callable[[Finding], None]) -> list[Finding]:
    checks: dict[str, Check | None] = {
        "Setting names": _setting_names,
        "Slack settings": _slack_settings,
        "Bot token and scopes": _bot_token if settings.slack_bot_token else None,
        "App token": check_app_token if settings.slack_app_token else None,
        "Model": check_model,
        "Small model": _small_model if settings.small_model else None,
        "Web search": _web_search,
        "Data folder": _data_folder,
        "PostgreSQL": _postgres if settings.database_url else None,
        "Installations": _installations if settings.slack_client_id else None,
        "Deno": _deno,
        "Wall": _wall,
        "Search model": _search_model,
    }
    findings = []
    for name, check in checks.items():
        if check:
            findings.append(await _finding(name, check, settings))
            show(findings[-1])
    return findings


async def _finding(name: str, check: Check, settings: Settings) -> Finding:
    try:
        return Finding(name, "ok", await check(settings))
    except OSError as error:
        return Finding(name, "failed", f"{error}. Point TENDRIL_DATA_DIR at a folder that this user can write to.")
    except Exception as error:
        return Finding(name, "warning" if isinstance(error, Shortfall) else "failed", faults.explain(error))


async def _setting_names(_: Settings) -> str:
    known = [variable_name(field) for field in Settings.model_fields]
    if mistakes := [
        f"{name} is not a setting, so it does nothing. Did you mean {difflib.get_close_matches(name, known, 1, 0)[0]}?"
        for name in os.environ
        if name.startswith("TENDRIL_") and name not in known
    ]:
        raise Shortfall(" ".join(mistakes))
    return "Every TENDRIL_ variable is a setting."


async def _slack_settings(settings: Settings) -> str:
    return f"Complete for {require_settings(settings)}."


async def _bot_token(settings: Settings) -> str:
    verdict = await check_bot_token(settings)
    if addition := await what_a_reinstall_adds(settings):
        raise Shortfall(addition)
    return verdict


async def _installations(settings: Settings) -> str:
    if addition := await what_reinstalls_add(settings):
        raise Shortfall(addition)
    return "No workspace lacks a scope."


async def _small_model(settings: Settings) -> str:
    return await check_model(settings.with_small_model())


async def _web_search(settings: Settings) -> str:
    search = WebSearch(settings)
    if settings.web_search == "none":
        return OFF
    try:
        pages = await search.pages("weather")
    except Refusal as refusal:
        raise Shortfall(str(refusal)) from None
    return f"{search.name} gave {count(len(pages), 'result')}."


async def _data_folder(settings: Settings) -> str:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    holds = "with only a cache"
    if settings.database_url is None:
        holds = "with a sound database"
        async with open_store(settings):
            await asyncio.to_thread(require_sound, settings.data_dir / FILE_NAME)
    tempfile.TemporaryFile(dir=settings.data_dir).close()
    if settings.secret_key:
        Cipher(settings).encrypt("a test of the key")
    free_mb = shutil.disk_usage(settings.data_dir).free // MB
    if free_mb < settings.thread_folder_mb:
        raise Shortfall(f"{settings.data_dir} has {free_mb:,} MB free, less than one thread may use. Make room.")
    return f"{settings.data_dir} is writable, {holds} and {free_mb:,} MB free."


async def _postgres(settings: Settings) -> str:
    async with open_store(settings) as store:
        if not await store.is_writable(WRITE_SECONDS):
            raise Refusal(
                "The database takes no writes. Point TENDRIL_DATABASE_URL at the primary, and check its disk."
            )
    return "It is reachable and writable, and its tables are up to date."


async def _deno(settings: Settings) -> str:
    with tempfile.TemporaryDirectory() as folder:
        async with Sandbox(settings) as sandbox:
            result = await sandbox.run(Job("console.log(Deno.version.deno)", {}, Path(folder).resolve(), hosts=()))
    if not result.ok:
        raise Refusal(
            f"A one-line script failed: {one_line(result.error, 300)} Check the data folder and the TENDRIL_TOOL_"
            " limits, or reinstall Deno with `pip install --force-reinstall deno`."
        )
    return f"Version {result.output.strip()} ran a script in the sandbox."


async def _wall(settings: Settings) -> str:
    wall = Sandbox.probe_wall()
    if not wall.is_whole:
        fault = Refusal if settings.require_wall else Shortfall
        raise fault(f"{wall}. For the whole wall, run on Linux 5.13 or later with Landlock and seccomp enabled.")
    return f"{wall}."


async def _search_model(settings: Settings) -> str:
    name = settings.embedding_model
    if name.lower() == "none":
        return "Switched off, so full-text search serves alone."
    async with open_store(settings) as db, Registry(db, settings) as registry:
        try:
            is_ready = await asyncio.wait_for(registry.search_ready(), SEARCH_MODEL_SECONDS)
        except TimeoutError:
            is_ready = False
    if not is_ready:
        raise Shortfall(
            f"{name} did not load, so full-text search serves alone. Check the network and TENDRIL_EMBEDDING_MODEL."
        )
    return f"{name} is loaded."
