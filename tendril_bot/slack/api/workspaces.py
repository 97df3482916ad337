"""The workspaces that the bot serves: the one whose token is a setting, and those installed through OAuth."""

import math
import time
from functools import partial

import aiohttp

from tendril_bot.domain import Json, Refusal
from tendril_bot.schedules.transfers import report_departure
from tendril_bot.services import Services
from tendril_bot.slack.api.channels import Cache, Channels
from tendril_bot.slack.api.checks import Identity, with_remedy
from tendril_bot.slack.api.client import Limiter, SlackClient
from tendril_bot.slack.api.directory import Directory
from tendril_bot.slack.api.manifest import AGENT_SCOPE
from tendril_bot.work import retention

# Another replica may have stored a new token, or deleted one.
IDENTITY_SECONDS = 30
# Slack's words for a token that will never work again.
_REVOKED = ("token_revoked", "account_inactive")


class Workspace:
    def __init__(self, team: str, identity: Identity, services: Services, http: aiohttp.ClientSession) -> None:
        self.id = team
        self.identity = identity
        limiter = Limiter(replicas=lambda: services.store.replica.live_count)
        self.client = SlackClient(identity.token, services.settings.slack_api_url, http, limiter)
        report = partial(report_departure, services.store, team)
        self.directory = Directory(self.client, services.settings, team, identity.enterprise, on_deactivated=report)
        self.channels = Channels(self.client, team)
        # What Slack allows depends on the plan and the manifest. Each is tried, and dropped once refused.
        self.has_plan_blocks = True
        self.has_streams = True
        self.has_agent_view = identity.has_scope(AGENT_SCOPE)
        # By message key. One lets Slack's own search be used for that message, and is never stored.
        self.action_tokens: Cache[str] = Cache()
        # Status messages that will still need a last edit.
        self.open_statuses = 0
        # Slack has said that the token is gone.
        self.is_removed = False

    def wrote(self, message: Json) -> bool:
        bot_id = message.get("bot_id")
        return message.get("user") == self.identity.bot_user or (bool(bot_id) and bot_id == self.identity.bot_id)


class Workspaces:
    def __init__(self, services: Services, http: aiohttp.ClientSession) -> None:
        self._services = services
        self._settings = services.settings
        self._http = http
        self._store = services.store.installations
        self._configured: Identity | None = None
        # The configured token covers every workspace of an Enterprise Grid organisation.
        self._is_org_wide = False
        self._open: dict[str, Workspace] = {}
        self._read_at: dict[str, float] = {}

    async def sign_in(self, token: str) -> None:
        """Signs in with the bot token from the settings, and resumes what the loss of an older one had paused."""
        with with_remedy("SLACK_BOT_TOKEN", self._settings):
            me = await SlackClient(token, self._settings.slack_api_url, self._http).call("auth.test")
        self._is_org_wide = bool(me.get("is_enterprise_install"))
        self._configured = Identity(
            token=token,
            team=me["team_id"],
            enterprise=me.get("enterprise_id"),
            bot_user=me["user_id"],
            bot_id=me.get("bot_id"),
            scopes=me["granted_scopes"],
            installed_at=time.time(),
        )
        for team in await self._store.removed():
            if self._is_configured(team):
                await retention.note_installation(self._services, team)

    async def get(self, team: str, *, fresh: bool = False) -> Workspace | None:
        if self._configured and not (self._is_org_wide or self._settings.slack_client_id):
            # A click may name the clicker's own team: another organisation's, or a sibling on Enterprise Grid.
            team = self._configured.team
        workspace = self._open.get(team)
        if workspace and workspace.is_removed and not workspace.client.token_fault:
            # Slack takes the same token again.
            await retention.note_installation(self._services, team)
            workspace.is_removed = False
        is_recent = not fresh and time.monotonic() - self._read_at.get(team, -math.inf) < IDENTITY_SECONDS
        if workspace and is_recent and not workspace.client.token_fault:
            return workspace
        identity = await self._identity(team)
        is_stored = identity is not self._configured
        if workspace and workspace.identity == identity and is_stored and workspace.client.token_fault in _REVOKED:
            # The event that should have told us was lost.
            await self.remove(workspace, cause=workspace.client.token_fault)
            identity = None
        if identity is None:
            self.close(team)
            return None
        if team not in self._open or self._open[team].identity != identity:
            self._open[team] = Workspace(team, identity, self._services, self._http)
        self._read_at[team] = time.monotonic()
        return self._open[team]

    async def require(self, team: str) -> Workspace:
        workspace = await self.get(team)
        if workspace is None:
            raise Refusal("Tendril is no longer installed in this workspace.")
        return workspace

    async def serving(self, team: str, enterprise: str | None, message: Json | None = None) -> Workspace | None:
        """Gives the installation that a command or a click on `message` is for.

        On Enterprise Grid, Slack may name any of the person's workspaces, and not the one that installed the app.
        """
        workspace = await self.get(team)
        if not (enterprise and self._settings.slack_client_id):
            return workspace
        author = await self.get((message or {}).get("team") or team)
        if author and author.identity.enterprise == enterprise:
            return author
        if workspace:
            return workspace
        siblings = [await self.get(installed) for installed in await self._store.workspaces()]
        ours = [sibling for sibling in siblings if sibling and sibling.identity.enterprise == enterprise]
        return ours[0] if len(ours) == 1 else None

    async def install(self, identity: Identity) -> None:
        ciphertext = identity.encrypted(self._services.cipher)
        async with self._services.store.transaction("installations", identity.team):
            if not await self._may_install(identity):
                raise Refusal(f"To let this workspace in, the operator adds {identity.team} to TENDRIL_WORKSPACES.")
            await self._store.put(identity.team, ciphertext)
            await retention.note_installation(self._services, identity.team)
        self.close(identity.team)

    async def remove(self, workspace: Workspace, cause: str) -> None:
        """For when Slack says that the workspace's token is gone."""
        await retention.note_removal(self._services, workspace.id, cause)
        workspace.client.token_fault = cause
        workspace.is_removed = True
        if workspace.identity is not self._configured:
            self.close(workspace.id)

    def close(self, team: str) -> None:
        self._open.pop(team, None)

    def with_refused_token(self) -> list[Workspace]:
        """Gives the workspaces in which the configured token has stopped working."""
        configured = (workspace for workspace in self._open.values() if workspace.identity is self._configured)
        return [workspace for workspace in configured if workspace.client.token_fault]

    async def _may_install(self, identity: Identity) -> bool:
        if named := {workspace.upper() for workspace in self._settings.workspaces}:
            return not named.isdisjoint({"*", identity.team, identity.enterprise})
        known = await self._store.ever_installed()
        if self._configured:
            known.add(self._configured.team)
        return not known or identity.team in known

    def _is_configured(self, team: str) -> bool:
        if self._configured is None:
            return False
        return team == self._configured.team or (self._is_org_wide and not self._settings.slack_client_id)

    async def _identity(self, team: str) -> Identity | None:
        if self._is_configured(team):
            return self._configured
        stored = await self._store.get(team)
        if stored is None:
            return None
        return Identity.decrypted(stored, self._services.cipher)
