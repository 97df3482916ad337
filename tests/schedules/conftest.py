from tests.slack.conftest import bot, model, site, slack, world

__all__ = ["bot", "model", "site", "slack", "world"]
