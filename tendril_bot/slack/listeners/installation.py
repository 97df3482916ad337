"""A workspace that takes the app or its token away, and a person whose account changes."""

from slack_bolt.async_app import AsyncApp, AsyncBoltContext

from tendril_bot.domain import Json
from tendril_bot.schedules.transfers import report_departure
from tendril_bot.slack.bot import Bot


def register(app: AsyncApp, bot: Bot) -> None:
    async def on_removed(event: Json, context: AsyncBoltContext) -> None:
        workspace = await bot.workspaces.get(context.team_id or "", fresh=True)
        if workspace is None:
            return
        if event["type"] == "tokens_revoked" and not event.get("tokens", {}).get("bot"):
            return
        # Slack may redeliver this minutes later, when the app has been installed again.
        if workspace.identity.installed_at <= float(event.get("event_ts") or "inf"):
            await bot.workspaces.remove(workspace, cause=event["type"])

    async def on_user_change(event: Json, context: AsyncBoltContext) -> None:
        if workspace := await bot.workspaces.get(context.team_id or ""):
            user = event["user"]
            workspace.directory.note_change(user)
            if user.get("deleted"):
                await report_departure(bot.services.store, workspace.id, user["id"])
            else:
                await bot.services.store.owners.delete_departure(workspace.id, user["id"])

    app.event("app_uninstalled")(on_removed)
    app.event("tokens_revoked")(on_removed)
    app.event("user_change")(on_user_change)
