"""manifest.yml, and its variants for Slack's agent view and for HTTP mode."""

from pathlib import Path
from urllib.parse import quote

import yaml

from tendril_bot.domain import Json, Refusal

EVENTS_PATH = "/slack/events"
REDIRECT_PATH = "/slack/oauth_redirect"
AGENT_SCOPE = "assistant:write"
SEARCH_SCOPE = "search:read.public"
# An app that was installed without these works, and lacks only what they bring.
OPTIONAL_SCOPES = {
    "im:write": "a check against posting to a DM twice",
    "mpim:history": "group DMs",
    "mpim:read": "group DMs",
    "reactions:read": "schedules that fire on a reaction",
}


def manifest(agent_view: bool = False, url: str | None = None) -> Json:
    # A wheel carries a copy beside this module; a checkout has the original at its top.
    here = Path(__file__)
    path = here.with_suffix(".yml")
    if not path.exists():
        path = here.parents[3] / "manifest.yml"
    result: Json = yaml.safe_load(path.read_text("utf-8"))
    if agent_view:
        result["features"]["agent_view"] = {"agent_description": result["display_information"]["description"]}
        result["oauth_config"]["scopes"]["bot"] += [AGENT_SCOPE, SEARCH_SCOPE]
        result["settings"]["event_subscriptions"]["bot_events"] += ["agent_session_stopped", "app_context_changed"]
    if url is not None:
        _serve_over_http(result, url)
    return result


def manifest_yaml(agent_view: bool = False, url: str | None = None) -> str:
    return yaml.safe_dump(manifest(agent_view, url), sort_keys=False, width=200)


def creation_link() -> str:
    return f"https://api.slack.com/apps?new_app=1&manifest_yaml={quote(manifest_yaml(), safe='')}"


def bot_scopes(agent_view: bool = False) -> list[str]:
    return list(manifest(agent_view)["oauth_config"]["scopes"]["bot"])


def _serve_over_http(result: Json, url: str) -> None:
    if not url.startswith("https://"):
        raise Refusal("Slack only calls HTTPS. Give the bot's public address, such as https://tendril.example.com.")
    base = url.rstrip("/").removesuffix(EVENTS_PATH)
    settings = result["settings"]
    settings["socket_mode_enabled"] = False
    settings["event_subscriptions"]["request_url"] = settings["interactivity"]["request_url"] = base + EVENTS_PATH
    result["features"]["slash_commands"][0]["url"] = base + EVENTS_PATH
    result["oauth_config"]["redirect_urls"] = [base + REDIRECT_PATH]
