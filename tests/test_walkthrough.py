"""Follows docs/walkthrough.md, with its own commands and words."""

import re
import shlex
from types import SimpleNamespace

from tendril_bot.settings import Settings
from tendril_bot.slack.api.manifest import bot_scopes
from tests.cli.conftest import slack, tendril
from tests.cli.program import ROOT, WAIT_SECONDS
from tests.harness import build, execute, repeat_result
from tests.sandbox.conftest import open_site, site, stack
from tests.schedules.scheduling import fire
from tests.standins import Anthropic

__all__ = ["open_site", "site", "slack", "stack", "tendril"]

PAGE = (ROOT / "docs/walkthrough.md").read_text("utf-8")
DIGEST = """const headers = { Authorization: "Bearer {{secret:GITHUB_TOKEN}}" };
for (const pull of await (await fetch(args.url, { headers })).json()) console.log(pull.title);"""


async def test_the_walkthrough_ends_in_a_digest_that_needs_no_model(tendril, slack, site, stack):
    doctor, set_secret = re.findall(r"^ +\.venv/bin/tendril (.+)", PAGE, re.M)
    question, every_day = re.findall(r"^ +> (?:@Tendril )?(.+)", PAGE, re.M)
    model = await stack.enter_async_context(Anthropic(api_key="sk-dummy"))
    model.respond = "ready"
    slack.scopes = set(bot_scopes())
    tendril.env |= {"TENDRIL_MODEL_URL": model.url, "TENDRIL_PRIVATE_HOSTS": site.host}

    screen = await stack.enter_async_context(tendril.at_terminal("serve"))
    await screen.answers("Bot token (", slack.workspace.bot_token)
    await screen.answers("App token (", slack.app_token)
    await screen.answers("Provider (", "anthropic")
    await screen.answers("Server URL")
    await screen.answers("Anthropic API key", "sk-dummy")
    await screen.answers("Model [")
    await screen.sees("wall=")

    [workspace] = re.findall(r"\(workspace (\w+)\)", (await tendril.ok(doctor)).out)
    set_secret = shlex.split(set_secret.replace("T0123ABC", workspace).replace("api.github.com", site.host))
    await tendril.ok(*set_secret, stdin="dummy-first")

    args = {"url": f"{site.url}/repos/acme/shop/pulls"}
    site.page("/repos/acme/shop/pulls", '[{"title": "Fix the export"}]')
    model.script(build("open_pulls", DIGEST, args, hosts=[site.host], secrets=["GITHUB_TOKEN"]), repeat_result)
    thread = await slack.mention(slack.alice, slack.general, question)
    await slack.wait_for(slack.general, thread, "Fix the export", WAIT_SECONDS)

    model.script(
        execute("schedule", {"tool": "open_pulls", "args": args, "cron": "0 9 * * 1-5", "broadcast": True}), "Set."
    )
    await slack.say(slack.alice, slack.general, every_day, thread)
    await slack.wait_for(slack.general, thread, "Set.", WAIT_SECONDS)

    await tendril.ok(*set_secret, stdin="dummy-second")
    site.page("/repos/acme/shop/pulls", '[{"title": "Add refunds"}]')
    asked = len(model.requests)
    await fire(SimpleNamespace(settings=Settings(data_dir=tendril.data), slack=slack))
    await slack.wait_for(slack.general, thread, "Add refunds", WAIT_SECONDS)
    assert [seen.headers["authorization"] for seen in site.seen] == ["Bearer dummy-first", "Bearer dummy-second"]
    assert (len(model.requests), slack.violations, model.violations) == (asked, [], [])
