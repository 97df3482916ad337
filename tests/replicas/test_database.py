"""A database that goes away, stands behind a pooler, or has few connections to give."""

import asyncio

import psycopg
import pytest

from tendril_bot.store import postgres as driver
from tests.harness import build, eventually, execute, repeat_result
from tests.replicas.test_replicas import query
from tests.schedules.test_webhooks import SHOW, hook, send, set_secret
from tests.slack.team import ask_for_card, make

pytestmark = pytest.mark.outside

TWO_PARTS = """await fetch(`${args.url}/hang`, { method: "POST" });
await fetch(`${args.url}/credit`, { method: "POST" });
console.log("Paid.");"""


@pytest.mark.parametrize("is_released_meanwhile", [True, False])
async def test_a_write_in_two_parts_outlasts_an_outage_and_is_reported(
    world, slack, model, site, postgres, monkeypatch, is_released_meanwhile
):
    # The outage is longer than a statement waits for a connection, and than the tool may run.
    monkeypatch.setattr(driver, "WAIT_SECONDS", 0.3)
    await world.start(replica_timeout=2, tool_timeout=3)
    card = await ask_for_card(
        world, slack.alice, slack.general, build("pay", TWO_PARTS, {"url": site.url}, writes=True)
    )
    model.script(lambda request: f"Told: {request.last_user_text}")
    await slack.click(slack.alice, card, "Approve")
    await eventually(lambda: site.hits)
    async with postgres.away():
        if is_released_meanwhile:
            site.release.set()
        await asyncio.sleep(3.5)
    site.release.set()

    answer = await slack.wait_for(slack.general, card.thread_ts, "Told:", timeout=30)
    assert "Paid." in answer.markdown and "possibly" not in answer.markdown
    assert [path for _, path, _ in site.hits] == ["/hang", "/credit"]
    assert not any("Did not run" in each.shown for each in slack.thread(slack.general, card.thread_ts))


async def test_a_webhook_whose_sender_gives_up_during_an_outage_still_fires(world, slack, postgres, unused_tcp_port):
    await world.start(port=unused_tcp_port, public_url=f"http://127.0.0.1:{unused_tcp_port}")
    await set_secret(world)
    await make(world, slack.alice, slack.general, "show", SHOW)
    url, thread = await hook(world, tool="show")
    async with postgres.away():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(send(url, b'{"n": 7}'), 0.5)
    await slack.wait_for(slack.general, thread, '{"n":7}', timeout=30)


async def answer_a_burst(cluster, count):
    world = cluster.world
    slack = world.slack
    await cluster.add()
    await cluster.add()
    await make(world, slack.alice, slack.general, "greet", "console.log('hello')")
    world.model.respond = lambda request: repeat_result(request) if request.last_results else execute("greet")
    threads = [await slack.mention(slack.bob, slack.random, f"greet {number}", wait=False) for number in range(count)]
    code, listed, _ = await world.cli("tools", "list", "--workspace", slack.workspace)
    assert code == 0 and "greet" in listed
    for ts in threads:
        await world.answer(slack.random, ts, timeout=60)
    assert [[each.markdown for each in world.answers(slack.random, ts)] for ts in threads] == [
        ["Result: hello"]
    ] * count
    assert '"error"' not in cluster.logs


async def test_replicas_work_through_pgbouncer_in_transaction_mode(cluster, world, postgres, postgres_url):
    with postgres.pooled(postgres_url) as world.options["database_url"]:
        async with cluster:
            await answer_a_burst(cluster, 8)


async def test_two_replicas_and_a_command_fit_in_twenty_connections(cluster, world, postgres_url):
    name = postgres_url.rpartition("/")[2]
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        # A server keeps three of its connections for superusers.
        connection.execute(f"CREATE ROLE {name} LOGIN CONNECTION LIMIT 17; ALTER DATABASE {name} OWNER TO {name}")
    world.options["database_url"] = postgres_url.replace("tendril@", f"{name}@")
    await answer_a_burst(cluster, 24)
    [(connections,)] = query(world, f"SELECT count(*) - 1 FROM pg_stat_activity WHERE usename = '{name}'")
    assert connections <= 10
