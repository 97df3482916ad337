"""The files for Heroku and Docker Compose, as far as they can be tried without either."""

import json
import shlex
import sys
import tomllib

import aiohttp
import yaml
from packaging.specifiers import SpecifierSet

from tendril_bot.settings import Settings, variable_name
from tendril_bot.slack.api.manifest import bot_scopes
from tests.cli.conftest import model, slack, tendril
from tests.cli.program import ROOT, WAIT_SECONDS
from tests.secrets.programs import free_port

__all__ = ["model", "slack", "tendril"]


def text_of(name):
    return (ROOT / name).read_text("utf-8")


async def test_herokus_process_is_the_one_that_gets_requests_and_answers_on_its_port(tendril, slack, model):
    [(process, command)] = yaml.safe_load(text_of("Procfile")).items()
    app = json.loads(text_of("app.json"))
    assert [process] == list(app["formation"]) == ["web"]
    assert app["env"].keys() - set(map(variable_name, Settings.model_fields)) == {"ANTHROPIC_API_KEY"}
    supported = tomllib.loads(text_of("pyproject.toml"))["project"]["requires-python"]
    assert text_of(".python-version").strip() in SpecifierSet(supported)

    port = free_port()
    slack.scopes = set(bot_scopes())
    tendril.command = [sys.executable, *shlex.split(command)[1:]]
    tendril.env |= slack.env | {"PORT": str(port), "TENDRIL_BIND": "127.0.0.1"}
    async with tendril.started():
        await slack.until(lambda: slack.connects, WAIT_SECONDS)
        model.script("Hello.")
        thread = await slack.mention(slack.alice, slack.general, "hello")
        await slack.wait_for(slack.general, thread, "Hello.", WAIT_SECONDS)
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/oauth/callback") as page:
            assert "Not connected" in await page.text()


def test_the_compose_file_leads_requests_to_the_replicas_port():
    services = yaml.safe_load(text_of("compose.yaml"))["services"]
    assert services["proxy"]["command"].endswith(f"--to tendril:{services['tendril']['environment']['PORT']}")
    assert "443:443" in services["proxy"]["ports"]
