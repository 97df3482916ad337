"""Whether Slack is configured, and whether it accepts the tokens. Each refusal names its remedy."""

import json
from dataclasses import asdict, dataclass, field

import aiohttp
from pydantic import SecretStr
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from tendril_bot.domain import Refusal
from tendril_bot.domain.text import clip
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.settings import Settings
from tendril_bot.slack.api.client import proxy_for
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


def refused_token(variable: str, code: str) -> Refusal:
    return Refusal(f"Slack refused {variable} ({code}). {_REMEDIES[variable]}")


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
    reply = await _call(settings, "auth.test", "SLACK_BOT_TOKEN", settings.slack_bot_token)
    if not reply.get("bot_id"):
        raise Refusal(f"SLACK_BOT_TOKEN is not a bot's token. {_REMEDIES['SLACK_BOT_TOKEN']}")
    missing = _missing_scopes(reply)
    if missing - OPTIONAL_SCOPES.keys():
        raise Refusal(f"The app lacks the scopes {', '.join(sorted(missing))}. {_REINSTALL}")
    return f"@{reply['user']} in {reply['team']} (workspace {reply['team_id']}) has every scope it needs."


async def what_a_reinstall_adds(settings: Settings) -> str | None:
    """Names the features that the app lacks because it was installed from an older manifest."""
    reply = await _call(settings, "auth.test", "SLACK_BOT_TOKEN", settings.slack_bot_token)
    missing = sorted(_missing_scopes(reply) & OPTIONAL_SCOPES.keys())
    if not missing:
        return None
    return f"The app works, and a reinstall would add {_features(missing)}. {_REINSTALL}"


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


def _missing_scopes(reply: AsyncSlackResponse) -> set[str]:
    granted = {scope.strip() for scope in reply.headers.get("x-oauth-scopes", "").split(",")}
    return set(bot_scopes()) - granted


async def check_app_token(settings: Settings) -> str:
    """Asks for a socket's address and does not connect, so a running bot loses no event."""
    await _call(settings, "apps.connections.open", "SLACK_APP_TOKEN", settings.slack_app_token)
    return "Slack offers it a Socket Mode connection."


async def _call(settings: Settings, method: str, variable: str, token: SecretStr | None) -> AsyncSlackResponse:
    value = token.get_secret_value().strip() if token else ""
    if not (value and value.isascii() and value.isprintable()):
        raise Refusal(f"{variable} does not hold a token. {_REMEDIES[variable]}")
    client = AsyncWebClient(value, settings.slack_api_url, TIMEOUT_SECONDS)
    client.proxy = proxy_for(settings.slack_api_url)
    try:
        return await client.api_call(method)
    except SlackApiError as error:
        if isinstance(error.response, AsyncSlackResponse) and error.response.status_code == 200:
            raise refused_token(variable, str(error.response.get("error"))) from None
        cause = "it answered with an error page or a rate limit"
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = type(error).__name__
    raise Refusal(f"Cannot reach Slack at {settings.slack_api_url} ({cause}). Check the network and SLACK_API_URL.")
