import pytest

from tests.slack.conftest import bot, model, site, slack, world

__all__ = ["bot", "model", "site", "slack", "world"]


@pytest.fixture
def pager(slack):
    return slack.add_user("Pager", bot=True)
