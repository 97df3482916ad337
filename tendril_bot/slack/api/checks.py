"""Whether Slack is configured, and whether it accepts the tokens. Each refusal names its remedy."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass, field

import aiohttp
from pydantic import SecretStr

from tendril_bot.domain import Json, Refusal
from tendril_bot.domain.text import clip
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.settings import Settings
from tendril_bot.slack.api.client import SlackClient, SlackFailure, SlackRefused
from tendril_bot.slack.api.manifest import OPTIONAL_SCOPES, bot_scopes
from tendril_bot.store.store import open_store

TIMEOUT_SECONDS = 15
_REMEDIES = {
    "SLACK_BOT_TOKEN": "Copy the Bot User OAuth Token (xoxb-…) from the app's Install App page.",
    "SLACK_APP_TOKEN": "Generate an App-Level Token (xapp-…) with connections:write under the app's Basic Information.",
}
_REINSTALL = "Paste the output of `tendril manifest` into its App Manifest page, then reinstall it."


@dataclass(frozen=True)
class Identity:
    token: str = field(repr=False)
    team: str
    enterprise: str | None
    bot_user: str
    bot_id: str | None
    scopes: str | None
    # When the token was last known to be good, so that a late notice about an older one is not taken for it.
    installed_at: float

    @classmethod
    def decrypted(cls, stored: bytes, cipher: Cipher) -> "Identity":
        return cls(**json.loads(cipher.decrypt(stored)))

    def encrypted(self, cipher: Cipher) -> bytes:
        return cipher.encrypt(json.dumps(asdict(self)))

    def has_scope(self, scope: str) -> bool:
        """Says whether the installation holds a scope. If Slack did not list them, it is assumed to."""
        return self.scopes is None or scope in self.scopes.replace(" ", "").split(",")


@contextmanager
def with_remedy(variable: str, settings: Settings) -> Iterator[None]:
    """Words the failure of a call that tries the token in `variable`."""
    try:
        yield
    except SlackRefused as refusal:
        raise Refusal(f"Slack refused {variable} ({refusal.code}). {_REMEDIES[variable]}") from None
    except SlackFailure as failure:
        url = settings.slack_api_url
        raise Refusal(f"Cannot reach Slack at {url} ({failure}). Check the network and SLACK_API_URL.") from None


def uses_http(settings: Settings) -> bool:
    return bool(settings.slack_signing_secret) and not settings.slack_app_token


def is_unconfigured(settings: Settings) -> bool:
    tokens = (settings.slack_bot_token, settings.slack_app_token, settings.slack_signing_secret)
    return not any((*tokens, settings.slack_client_id, settings.slack_client_secret))


def require_settings(settings: Settings) -> str:
    """Gives the mode that the settings are complete for."""
    needed: dict[str, object] = {"SLACK_BOT_TOKEN": settings.slack_bot_token}
    wants_oauth = settings.slack_client_id or settings.slack_client_secret
    if wants_oauth and not (settings.slack_app_token or settings.slack_bot_token):
        mode = "HTTP mode with OAuth"
        needed = {
            "SLACK_CLIENT_ID": settings.slack_client_id,
            "SLACK_CLIENT_SECRET": settings.slack_client_secret,
            "SLACK_SIGNING_SECRET": settings.slack_signing_secret,
        }
    elif uses_http(settings):
        mode = "HTTP mode"
    else:
        mode = "Socket Mode"
        needed["SLACK_APP_TOKEN"] = settings.slack_app_token
    if missing := [name for name, value in needed.items() if not value]:
        raise Refusal(f"{mode} needs {' and '.join(missing)}, in the environment or in .env. `tendril setup` helps.")
    return mode


async def check_bot_token(settings: Settings) -> str:
    """Also checks the scopes that the token was granted."""
    reply, missing = await _bot_and_missing_scopes(settings)
    if not reply.get("bot_id"):
        raise Refusal(f"SLACK_BOT_TOKEN is not a bot's token. {_REMEDIES['SLACK_BOT_TOKEN']}")
    if missing - OPTIONAL_SCOPES.keys():
        raise Refusal(f"The app lacks the scopes {', '.join(sorted(missing))}. {_REINSTALL}")
    return f"@{reply['user']} in {reply['team']} (workspace {reply['team_id']}) has every scope it needs."


async def what_a_reinstall_adds(settings: Settings) -> str | None:
    """Names the features that the app lacks because it was installed from an older manifest."""
    _, missing = await _bot_and_missing_scopes(settings)
    optional = sorted(missing & OPTIONAL_SCOPES.keys())
    return f"The app works, and a reinstall would add {_features(optional)}. {_REINSTALL}" if optional else None


async def what_reinstalls_add(settings: Settings) -> str | None:
    """Does the same for the workspaces that installed the app through OAuth."""
    cipher = Cipher(settings)
    async with open_store(settings) as store:
        stored = [await store.installations.get(team) for team in await store.installations.workspaces()]
    teams = []
    missing: set[str] = set()
    for ciphertext in filter(None, stored):
        identity = Identity.decrypted(ciphertext, cipher)
        if lacked := {scope for scope in OPTIONAL_SCOPES if not identity.has_scope(scope)}:
            teams.append(identity.team)
            missing |= lacked
    if not teams:
        return None
    return (
        f"The app works in {clip(', '.join(teams), 300)}, and a reinstall there would add {_features(sorted(missing))}."
        " Paste the output of `tendril manifest --url …` into its App Manifest page, then open /slack/install."
    )


def _features(scopes: list[str]) -> str:
    features = dict.fromkeys(OPTIONAL_SCOPES[scope] for scope in scopes)
    return f"{'; '.join(features)} ({', '.join(scopes)})"


async def _bot_and_missing_scopes(settings: Settings) -> tuple[Json, set[str]]:
    async with _trying("SLACK_BOT_TOKEN", settings.slack_bot_token, settings) as client:
        reply = await client.optional("auth.test")
    return reply, set(bot_scopes()) - set(map(str.strip, (reply["granted_scopes"] or "").split(",")))


async def check_app_token(settings: Settings) -> str:
    """Asks for a socket's address and does not connect, so a running bot loses no event."""
    async with _trying("SLACK_APP_TOKEN", settings.slack_app_token, settings) as client:
        await client.optional("apps.connections.open", app_token=client.token)
    return "Slack offers it a Socket Mode connection."


@asynccontextmanager
async def _trying(variable: str, token: SecretStr | None, settings: Settings) -> AsyncIterator[SlackClient]:
    value = token.get_secret_value().strip() if token else ""
    if not (value and value.isascii() and value.isprintable()):
        raise Refusal(f"{variable} does not hold a token. {_REMEDIES[variable]}")
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as http:
        with with_remedy(variable, settings):
            yield SlackClient(value, settings.slack_api_url, http)
