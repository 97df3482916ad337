"""A workspace that loses its token, one that lacks the newer scopes, and one on Enterprise Grid."""

import time

import aiohttp
import pytest

from tendril_bot.cli.doctor import _bot_token, _installations
from tendril_bot.domain import Refusal
from tendril_bot.services import open_services
from tendril_bot.slack.api import workspaces
from tendril_bot.slack.api.client import SlackRefused
from tests.harness import execute
from tests.slack.team import make, said, use
from tests.slack.test_http import health_becomes, install, install_two, serve_http, set_secret
from tests.standins.slack.service import OLDER_SCOPES, SCOPES

YEARLY = execute("schedule", {"prompt": "news", "cron": "0 9 1 1 *"})


@pytest.fixture
def port(unused_tcp_port):
    return unused_tcp_port


@pytest.fixture
async def second(world, port):
    return await install_two(world, port)


async def furnish(world, user, channel):
    await set_secret(world.slack, user, channel, "TOKEN")
    await world.ask(user, channel, "every year", YEARLY, "Set.")


async def stored(db, workspace):
    """How many tokens, secrets, schedules and schedules that will fire a workspace has."""
    counts = {}
    for table in ("installations", "secrets", "schedules"):
        counts[table] = len(await db.all(f"SELECT 1 FROM {table} WHERE workspace = ?", (workspace,)))
    due = await db.schedules.due(time.time() + 400 * 86_400)
    return (*counts.values(), sum(schedule.message.session.workspace == workspace for schedule in due))


async def removals(db, workspace):
    actions = [entry["action"] for entry in await db.audit.entries(workspace)]
    return [action for action in actions if action in ("uninstalled", "reinstalled", "purged")]


async def test_a_removed_workspace_keeps_its_data_until_it_is_reinstalled(world, slack, db, port, second):
    ours = slack.workspace
    await furnish(world, slack.admin, slack.general)
    await furnish(world, *second)
    await slack.revoke_tokens()
    await slack.uninstall()
    notices = slack.envelopes[-2:]
    assert await stored(db, ours) == (0, 1, 1, 0)
    assert await stored(db, second[0].workspace) == (1, 1, 1, 1)
    assert (await world.ask(*second, "hi", "Hello.")).markdown == "Hello."

    await install(slack, port, ours)
    await slack.redeliver(*notices)
    assert await stored(db, ours) == (1, 1, 1, 1)
    assert await removals(db, ours) == ["uninstalled", "reinstalled"]
    assert (await world.ask(slack.alice, slack.general, "hi", "Back.")).markdown == "Back."

    # This time Slack's notice is lost.
    ours.installed = False
    await slack.mention(slack.add_user("Newcomer"), slack.general, "anyone there?")
    await slack.until(lambda: equals(stored(db, ours), (0, 1, 1, 0)))


async def equals(pending, value):
    return await pending == value


async def test_a_removed_workspace_is_purged_after_thirty_days_and_no_sooner(world, slack, db, port, second):
    theirs = second[0].workspace
    await furnish(world, slack.admin, slack.general)
    await furnish(world, *second)
    for workspace, days in ((theirs, 29.9), (slack.workspace, 30.1)):
        await slack.uninstall(workspace)
        await db.all("UPDATE removals SET removed_at = ? WHERE workspace = ?", (time.time() - days * 86_400, workspace))
    await world.restart()
    await slack.until(lambda: equals(removals(db, slack.workspace), ["uninstalled", "purged"]))
    assert await stored(db, slack.workspace) == (0, 0, 0, 0)
    assert await stored(db, theirs) == (0, 1, 1, 0)


async def test_a_revoked_token_in_the_settings_fails_health_and_a_new_one_resumes_everything(world, slack, db, port):
    bot = await world.start(port=port)
    await furnish(bot, slack.admin, slack.general)
    await slack.event({"type": "tokens_revoked", "tokens": {"oauth": [slack.alice]}, "event_ts": slack._ts()})
    assert await stored(db, slack.workspace) == (0, 1, 1, 1)
    await slack.revoke_tokens()
    assert await stored(db, slack.workspace) == (0, 1, 1, 0)
    await health_becomes(port, 503)

    slack.workspace.installed = True
    await health_becomes(port, 200)
    await bot.ask(slack.alice, slack.general, "hi", "The same token works again.")
    assert await stored(db, slack.workspace) == (0, 1, 1, 1)

    await slack.uninstall()
    slack.reinstall(slack.workspace)
    await bot.restart(slack_bot_token=slack.workspace.bot_token)
    assert await stored(db, slack.workspace) == (0, 1, 1, 1)
    assert await removals(db, slack.workspace) == ["uninstalled", "reinstalled"] * 2


async def test_another_replica_learns_of_a_removal_and_of_a_new_token(world, slack, port, second, monkeypatch):
    ours = slack.workspace
    async with aiohttp.ClientSession() as http, open_services(world.settings) as services:
        replica = workspaces.Workspaces(services, http)
        stale = await replica.get(ours)
        await slack.uninstall()
        await install(slack, port, ours)
        with pytest.raises(SlackRefused, match="token_revoked"):
            await stale.client.call("auth.test")
        assert (await replica.get(ours)).client.token == ours.bot_token

        await slack.uninstall()
        monkeypatch.setattr(workspaces, "IDENTITY_SECONDS", 0)
        assert await replica.get(ours) is None


async def test_with_oauth_on_grid_a_siblings_click_and_command_reach_the_installation(world, slack, port):
    slack.enterprise = "E0GRID"
    slack.bob.team_id = "T0SIBLING"
    oauth = {"slack_client_id": slack.client_id, "slack_client_secret": slack.client_secret}
    await serve_http(world, port, slack_bot_token=None, workspaces="e0grid", **oauth)
    await install(slack, port, slack.workspace)
    answer = await make(world, slack.alice, slack.general, "greet")
    assert "greet" in await said(world, slack.bob, "list")

    # The sibling has the app too, so only the clicked message tells which installation is meant.
    sibling = slack.add_workspace("Sibling")
    slack.bob.team_id = sibling.id
    await install(slack, port, sibling)
    assert "console.log" in (await world.open_modal(slack.bob, answer, "View code")).shown


async def test_an_installation_with_the_older_scopes_works_and_doctor_says_what_a_reinstall_adds(world, slack, port):
    slack.scopes = set(OLDER_SCOPES)
    await serve_http(
        world, port, workspaces="*", slack_client_id=slack.client_id, slack_client_secret=slack.client_secret
    )
    other = slack.add_workspace("Other Co")
    await install(slack, port, other)
    await slack.say(slack.bob, slack.private, "ship on Friday")
    assert "ship on Friday" in await use(
        world, slack.alice, slack.dm(slack.alice), "slack.history", {"channel": "leads"}
    )
    for check in (_bot_token, _installations):
        with pytest.raises(Refusal, match=r"reinstall.* would add .*group DMs; schedules that fire on a reaction"):
            await check(world.settings)

    slack.scopes = set(SCOPES)
    await install(slack, port, other)
    assert "every scope" in await _bot_token(world.settings)
    assert await _installations(world.settings) == "No workspace lacks a scope."


async def test_only_the_first_workspace_installs_until_the_operator_names_others(world, slack, db, port):
    oauth = {"slack_client_id": slack.client_id, "slack_client_secret": slack.client_secret}
    await serve_http(world, port, slack_bot_token=None, **oauth)
    ours, stranger, partner = slack.workspace, slack.add_workspace("Stranger"), slack.add_workspace("Partner")
    await install(slack, port, ours)
    await install(slack, port, stranger, status=403)
    assert await db.installations.workspaces() == [ours]

    # That the first has left, even for good, does not make room for the next to come along.
    await slack.uninstall()
    await db.all("UPDATE removals SET removed_at = 1")
    await world.restart()
    await slack.until(lambda: equals(removals(db, ours), ["uninstalled", "purged"]))
    await health_becomes(port, 200)
    await install(slack, port, stranger, status=403)
    await install(slack, port, ours)

    await world.stop()
    await serve_http(world, port, workspaces=f"{ours}, {partner}")
    await install(slack, port, partner)
    await install(slack, port, stranger, status=403)
    assert await db.installations.workspaces() == [ours, partner]
