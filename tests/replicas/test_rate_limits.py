"""Replicas share one allowance of calls to Slack."""

import aiohttp
import pytest

from tendril_bot.runtime import as_replica
from tendril_bot.services import open_services
from tendril_bot.slack.api.workspaces import Workspaces
from tests.harness import eventually

pytestmark = pytest.mark.outside


async def test_a_second_replica_halves_the_optional_calls_of_the_first(world, slack):
    async with (
        aiohttp.ClientSession() as http,
        open_services(world.settings) as first,
        open_services(world.settings) as second,
        as_replica(first),
    ):
        workspaces = Workspaces(first, http)
        await workspaces.sign_in(slack.workspace.bot_token)
        limiter = (await workspaces.require(slack.workspace)).client.limiter
        for _ in range(15):
            await limiter.admit("chat.update")
        assert limiter.has_room("chat.update")
        async with as_replica(second):
            await eventually(lambda: not limiter.has_room("chat.update"))
