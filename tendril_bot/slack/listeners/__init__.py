"""What Slack sends us. Each module registers its own listeners, and none calls the model."""

from slack_bolt.async_app import AsyncApp

from tendril_bot.slack.approvals import listeners as approvals
from tendril_bot.slack.audit import listeners as audit
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.home import listeners as home
from tendril_bot.slack.listeners import commands, installation, messages
from tendril_bot.slack.mcp import listeners as mcp
from tendril_bot.slack.schedules import listeners as schedules
from tendril_bot.slack.schedules import triggers
from tendril_bot.slack.secrets import listeners as secrets
from tendril_bot.slack.tools import feedback
from tendril_bot.slack.tools import listeners as tools

_MODULES = (
    messages,
    commands,
    tools,
    feedback,
    schedules,
    triggers,
    approvals,
    secrets,
    mcp,
    audit,
    home,
    installation,
)


def register_listeners(app: AsyncApp, bot: Bot) -> None:
    for module in _MODULES:
        module.register(app, bot)
