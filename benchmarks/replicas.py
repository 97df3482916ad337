"""One, two and three replicas on one PostgreSQL, over many workspaces: `python -m benchmarks.replicas`.

SQLite runs first, under the same load. The bots, the database and both stand-ins share this machine's cores.
"""

import argparse
import asyncio
import itertools
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import psutil
from aiohttp import web

from benchmarks.burst import DOUBLE, burst, doubler
from tests.harness import World, open_world
from tests.postgres import Postgres, free_port
from tests.replicas.cluster import Cluster
from tests.slack.test_http import install


@asynccontextmanager
async def load_balancer(ports: list[int]) -> AsyncIterator[str]:
    """Gives a URL that sends each request on to the next of these ports."""
    in_turn = itertools.cycle(ports)

    async def forward(request: web.BaseRequest) -> web.Response:
        raise web.HTTPTemporaryRedirect(f"http://127.0.0.1:{next(in_turn)}{request.path}")

    runner = web.ServerRunner(web.Server(forward, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/slack/events"
    finally:
        await runner.cleanup()


async def until_healthy(world: World, port: int) -> None:
    async with asyncio.timeout(60):
        while True:
            with suppress(aiohttp.ClientError):
                if await world.health(port) == 200:
                    return
            await asyncio.sleep(0.1)


async def add_workspaces(world: World, port: int, count: int, people_in_each: int) -> list[str]:
    """Installs the bot in new workspaces, builds the tool in each, and gives all of their people."""
    slack = world.slack
    teams = []
    for number in range(count):
        workspace = slack.add_workspace(f"Team {number}")
        await install(slack, port, workspace)
        members = [slack.add_user(f"User {member}", workspace) for member in range(people_in_each)]
        await world.ask(members[0], slack.add_channel("general", workspace), "make a doubler", DOUBLE, "2")
        teams.append(members)
    return [member for one_of_each in zip(*teams, strict=True) for member in one_of_each]


def database_cpu_seconds(postgres: Postgres) -> float:
    server = psutil.Process(postgres.pid)
    total = 0.0
    for process in [server, *server.children()]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


async def measure(options: argparse.Namespace, postgres: Postgres, replicas: int | None) -> float:
    """Gives the bots' CPU for a turn. With no replicas, it measures one process on SQLite."""
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        world = await stack.enter_async_context(open_world(folder, rate_scale=None))
        slack = world.slack
        world.options |= {
            "slack_bot_token": None,
            "slack_app_token": None,
            "slack_signing_secret": slack.signing_secret,
            "slack_client_id": slack.client_id,
            "workspaces": "*",
            "slack_client_secret": slack.client_secret,
        }
        ports = [free_port() for _ in range(replicas or 1)]
        if replicas:
            cluster = await stack.enter_async_context(Cluster(world, postgres.new_database()))
            bots = [await cluster.add(port=port, replica_timeout=30) for port in ports]
        else:
            bots = [await world.spawn(port=ports[0])]
        for port in ports:
            await until_healthy(world, port)
        slack.request_url = await stack.enter_async_context(load_balancer(ports))
        users = await add_workspaces(world, ports[0], options.workspaces, options.people)
        world.model.respond = doubler(options.model_seconds)

        before = database_cpu_seconds(postgres)
        result = await burst(world, users, bots)
        in_database = database_cpu_seconds(postgres) - before

    bot, deno, _, database = (seconds / len(users) * 1000 for seconds in (*result.cpu_seconds, in_database))
    figures = f"{len(users) / max(result.seconds):.1f} turns a second; CPU a turn: {bot:.0f} ms bot, {deno:.0f} ms Deno"
    if replicas:
        share = database / (bot + deno + database)
        print(f"PostgreSQL, {replicas} serving: {figures}, {database:.1f} ms database ({share:.0%})", end="")
    else:
        print(f"SQLite: {figures}", end="")
    print(f"; slowest ack {result.slowest_ack:.2f} s; {result.wrong_or_lost} wrong or lost")
    return bot


async def main(options: argparse.Namespace) -> None:
    with Postgres() as postgres:
        on_sqlite, on_postgres, *_ = [
            await measure(options, postgres, replicas) for replicas in (None, *range(1, options.replicas + 1))
        ]
    print(f"The bot's CPU for a turn on PostgreSQL, over SQLite: {on_postgres / on_sqlite:.2f}x (target: at most 1.4)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=3, help="the most to try")
    parser.add_argument("--workspaces", type=int, default=30)
    parser.add_argument("--people", type=int, default=10, help="in each workspace")
    parser.add_argument("--model-seconds", type=float, default=0.25)
    asyncio.run(main(parser.parse_args()))
