"""HTTP mode, OAuth into many workspaces, and the health endpoint."""

import asyncio
import socket
from urllib.parse import parse_qs, urlsplit

import aiohttp
import pytest

from tendril_bot.slack.api.manifest import bot_scopes
from tests.harness import build, execute, repeat_result


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def fetch(port, path, method="GET", **options):
    async with aiohttp.request(method, f"http://127.0.0.1:{port}{path}", allow_redirects=False, **options) as response:
        return response, await response.text()


async def health_becomes(port, status):
    async with asyncio.timeout(30):
        while True:
            try:
                response, body = await fetch(port, "/healthz")
                if response.status == status:
                    return body
            except aiohttp.ClientConnectorError:
                pass
            await asyncio.sleep(0.05)


async def serve_http(world, port, **options):
    world.slack.request_url = f"http://127.0.0.1:{port}/slack/events"
    await world.start(port=port, slack_app_token=None, slack_signing_secret=world.slack.signing_secret, **options)
    await health_becomes(port, 200)


async def install(slack, port, workspace, status=200):
    response, _ = await fetch(port, "/slack/install")
    asked = parse_qs(urlsplit(response.headers["Location"]).query)
    assert asked["scope"] == [",".join(bot_scopes())]
    query = {"code": slack.oauth_code(workspace), "state": asked["state"][0]}
    cookie = {"Cookie": f"slack-app-oauth-state={asked['state'][0]}"}
    assert (await fetch(port, "/slack/oauth_redirect", params=query))[0].status == 400
    assert (await fetch(port, "/slack/oauth_redirect", params=query, headers=cookie))[0].status == status


async def install_two(world, port):
    """Installs two workspaces through OAuth, and gives the second one's admin and channel."""
    slack = world.slack
    oauth = {"slack_client_id": slack.client_id, "slack_client_secret": slack.client_secret}
    await serve_http(world, port, slack_bot_token=None, workspaces="*", **oauth)
    other = slack.add_workspace("Other Co")
    for workspace in (slack.workspace, other):
        await install(slack, port, workspace)
    return slack.add_user("Olga", other, admin=True), slack.add_channel("general", other)


async def set_secret(slack, user, channel, name):
    await slack.command(user, channel, "secrets")
    await slack.until(lambda: slack.modal(user))
    await slack.submit(
        user,
        slack.modal(user),
        {"name": name, "value": "hunter2hunter2", "hosts": "api.example.test", "scope": "shared"},
    )


async def test_signed_requests_are_served_and_others_refused(world, slack, port):
    await serve_http(world, port)
    assert (
        "3"
        in (
            await world.ask(slack.alice, slack.general, "add", build("add", "console.log(3)", {}), repeat_result)
        ).markdown
    )
    assert "add" in (await world.command_reply(slack.bob, "list")).shown
    body, kind = '{"type": "url_verification", "challenge": "abc"}', {"Content-Type": "application/json"}
    assert "abc" in (await fetch(port, "/slack/events", "POST", data=body, headers=kind | slack.sign(body)))[1]
    for headers in ({}, slack.sign(body + " "), slack.sign(body, timestamp=1_000_000)):
        assert (await fetch(port, "/slack/events", "POST", data=body, headers=kind | headers))[0].status == 401


async def test_two_workspaces_share_nothing(world, slack, model, port):
    olga, theirs = await install_two(world, port)
    await set_secret(slack, slack.admin, slack.general, "OUR_TOKEN")
    await world.ask(slack.alice, slack.general, "kumquat", build("our_tool", "console.log('ours')", {}), "Built.")
    await world.restart()
    await health_becomes(port, 200)
    answer = await world.ask(olga, theirs, "our tool", execute("our_tool"), repeat_result)
    assert "no tool named" in answer.markdown
    for private in ("kumquat", "OUR_TOKEN", "Does our tool"):
        assert private not in model.requests[-1].text
    assert "no tool named" in (await world.command_reply(olga, "remove our_tool", theirs)).shown
    assert "our_tool" not in (await slack.open_home(olga)).shown
    assert (
        "v1"
        in (await world.ask(olga, theirs, "x", build("our_tool", "console.log('theirs')", {}), repeat_result)).markdown
    )
    assert "ours" in (await world.ask(slack.bob, slack.general, "x", execute("our_tool"), repeat_result)).markdown
    stored = b"".join(each.read_bytes() for each in world.settings.data_dir.glob("tendril.db*"))
    assert slack.workspace.bot_token.encode() not in stored


@pytest.mark.sqlite_only
async def test_health_follows_the_socket_and_the_database(world, slack, port, db):
    await world.start(port=port, slack_ping_seconds=0.3)
    await health_becomes(port, 200)
    assert (await fetch(port, "/slack/events", "POST", data="{}"))[0].status == 404
    slack.outage = True
    slack.go_silent()
    assert '"slack": false' in await health_becomes(port, 503)
    slack.outage = False
    await health_becomes(port, 200)
    async with db.transaction():
        assert '"database": false' in await health_becomes(port, 503)
    await health_becomes(port, 200)
