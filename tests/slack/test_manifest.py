"""The manifest asks for exactly what the code uses."""

import re
from pathlib import Path

import pytest

import tendril_bot.slack
from tendril_bot.domain import Refusal
from tendril_bot.slack.api.manifest import bot_scopes, manifest
from tests.standins.slack.gate import METHODS

SOURCE = "\n".join(each.read_text() for each in Path(tendril_bot.slack.__file__).parent.rglob("*.py"))
EVENT_SCOPES = {
    "app_mention": "app_mentions:read",
    "message.channels": "channels:history",
    "message.groups": "groups:history",
    "message.im": "im:history",
    "message.mpim": "mpim:history",
    "reaction_added": "reactions:read",
    "user_change": "users:read",
}


def events(**variant):
    return manifest(**variant)["settings"]["event_subscriptions"]["bot_events"]


def test_every_event_and_command_has_a_listener_and_every_listener_is_subscribed():
    assert {each.split(".")[0] for each in events(agent_view=True)} == set(re.findall(r'\.event\("(\w+)"', SOURCE))
    commands = [each["command"] for each in manifest()["features"]["slash_commands"]]
    assert commands == re.findall(r'app\.command\("(.+?)"', SOURCE)


def test_the_scopes_are_those_that_the_events_and_methods_need():
    called = [name for name in METHODS if f'"{name}"' in SOURCE]
    needed = {METHODS[name][1] for name in called} - {None} | {
        EVENT_SCOPES[each] for each in events() if each in EVENT_SCOPES
    }
    assert "conversations.info" in called
    assert set(bot_scopes(agent_view=True)) == needed | {
        "commands",
        "channels:read",
        "groups:read",
        "mpim:read",
    }


def test_the_default_needs_no_agent_feature():
    assert "agent_view" not in manifest()["features"]
    assert set(bot_scopes(agent_view=True)) - set(bot_scopes()) == {"assistant:write", "search:read.public"}
    assert set(events(agent_view=True)) - set(events()) == {"agent_session_stopped", "app_context_changed"}


@pytest.mark.parametrize(
    "url", ["https://bot.example.test", "https://bot.example.test/", "https://bot.example.test/slack/events"]
)
def test_the_http_variant_points_everything_at_the_bot(url):
    variant = manifest(url=url)
    settings = variant["settings"]
    urls = {settings[part]["request_url"] for part in ("event_subscriptions", "interactivity")}
    assert urls | {variant["features"]["slash_commands"][0]["url"]} == {"https://bot.example.test/slack/events"}
    assert variant["oauth_config"]["redirect_urls"] == ["https://bot.example.test/slack/oauth_redirect"]
    assert not settings["socket_mode_enabled"]


def test_a_url_that_slack_would_not_call_is_refused():
    with pytest.raises(Refusal, match="HTTPS"):
        manifest(url="bot.example.test")
