"""The Bolt app: its features, how a request is authorised, and how a workspace installs it or takes it away."""

import re
import time
from typing import Any
from urllib.parse import urljoin

from slack_bolt.async_app import AsyncApp, AsyncBoltContext
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.authorization.async_authorize import AsyncAuthorize
from slack_bolt.oauth.async_oauth_settings import AsyncOAuthSettings
from slack_sdk.oauth.installation_store import Installation
from slack_sdk.oauth.installation_store.async_installation_store import AsyncInstallationStore
from slack_sdk.oauth.state_store.stateless import StatelessOAuthStateStore

from tendril_bot.domain import Json, Refusal
from tendril_bot.slack.api.checks import Identity
from tendril_bot.slack.api.client import web_client
from tendril_bot.slack.api.manifest import REDIRECT_PATH, bot_scopes
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.features import (
    accounts,
    approvals,
    audit,
    commands,
    departures,
    facts,
    feedback,
    home,
    mcp,
    messages,
    runs,
    schedules,
    secrets,
    tools,
    triggers,
)
from tendril_bot.slack.interaction import Listeners

INSTALL_SECONDS = 600
_FEATURES = (
    accounts,
    approvals,
    audit,
    commands,
    departures,
    facts,
    feedback,
    home,
    mcp,
    messages,
    runs,
    schedules,
    secrets,
    tools,
    triggers,
)


class _Authorize(AsyncAuthorize):
    """Makes no call. Bolt's own asks Slack, and acknowledges the event if that fails, which would lose a message."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    async def __call__(self, *, team_id: str | None, enterprise_id: str | None, **_: Any) -> AuthorizeResult | None:
        workspace = await self._workspaces.serving(team_id or "", enterprise_id)
        if workspace is None:
            return None
        me = workspace.identity
        return AuthorizeResult(
            enterprise_id=me.enterprise, team_id=team_id, bot_token=me.token, bot_user_id=me.bot_user, bot_id=me.bot_id
        )


class _Installations(AsyncInstallationStore):
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces

    async def async_save(self, installation: Installation) -> None:
        if not (installation.bot_token and installation.team_id and installation.bot_user_id):
            raise Refusal("Install Tendril into one workspace at a time, not into a whole organisation.")
        identity = Identity(
            token=installation.bot_token,
            team=installation.team_id,
            enterprise=installation.enterprise_id,
            bot_user=installation.bot_user_id,
            bot_id=installation.bot_id,
            scopes=",".join(installation.bot_scopes or ()),
            installed_at=time.time(),
        )
        await self._workspaces.install(identity)


def build_app(bot: Bot) -> AsyncApp:
    settings = bot.services.settings
    signing_secret = settings.slack_signing_secret
    app = AsyncApp(
        name="tendril",
        client=web_client(None, settings.slack_api_url, bot.http),
        authorize=_Authorize(bot.workspaces),  # type: ignore[arg-type]  # Bolt takes the class, and hints a function
        signing_secret=signing_secret.get_secret_value() if signing_secret else "",
        # Socket Mode has no signatures, and without a signing secret no events route is served.
        request_verification_enabled=signing_secret is not None,
        oauth_settings=_oauth_settings(bot),
        # An event is acknowledged only once its listener has stored it. If that fails, Slack sends it again.
        process_before_response=True,
    )
    on = Listeners(app, bot, home.publish)
    for feature in _FEATURES:
        feature.register(on)

    @app.event("app_uninstalled")
    @app.event("tokens_revoked")
    async def on_removed(event: Json, context: AsyncBoltContext) -> None:
        workspace = await bot.workspaces.get(context.team_id or "", fresh=True)
        if workspace is None or (event["type"] == "tokens_revoked" and not event.get("tokens", {}).get("bot")):
            return
        # Slack may redeliver this minutes later, when the app has been installed again.
        if workspace.identity.installed_at <= float(event.get("event_ts") or "inf"):
            await bot.workspaces.remove(workspace, cause=event["type"])

    # Subscribing to this is what makes a DM say which channel its author is looking at.
    app.event("app_context_changed")(_ignore)
    # Slack sends an event again until it is acknowledged, and switches off an app that fails too many.
    app.event(re.compile(""))(_ignore)
    return app


async def _ignore() -> None:
    pass


def _oauth_settings(bot: Bot) -> AsyncOAuthSettings | None:
    settings = bot.services.settings
    if not (settings.slack_client_id and settings.slack_client_secret):
        return None
    secret = settings.slack_client_secret.get_secret_value()
    return AsyncOAuthSettings(
        client_id=settings.slack_client_id,
        client_secret=secret,
        scopes=bot_scopes(settings.agent_view),
        user_scopes=[],
        redirect_uri_path=REDIRECT_PATH,
        install_page_rendering_enabled=False,
        authorization_url=urljoin(settings.slack_api_url, "/oauth/v2/authorize"),
        installation_store=_Installations(bot.workspaces),
        state_store=StatelessOAuthStateStore(expiration_seconds=INSTALL_SECONDS, signing_secret=secret),
    )
