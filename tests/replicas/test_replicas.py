"""Real processes on a real PostgreSQL."""

import asyncio
import re
import signal
import time

import psycopg
import pytest

from tests.harness import FETCH, build, build_fetch, eventually, execute, repeat_result
from tests.slack.team import TOKEN, WITH_TOKEN, add_secret, ask_for_card, make, said, settled, use
from tests.standins import say

pytestmark = pytest.mark.outside

APPEND = """const text = await Deno.readTextFile("notes.txt") + args.word;
await Deno.writeTextFile("notes.txt", text);
await Deno.writeTextFile("out/copy.txt", text);
console.log(text);"""


def query(world, sql):
    with psycopg.connect(world.options["database_url"], autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def asked(request):
    return re.findall(r"<message>\n(.*)\n", request.text)[-1]


async def test_tools_files_history_and_secrets_outlive_every_disk(cluster, world, slack, model, site):
    first = await cluster.add()
    building = build("append", APPEND, {"word": "b"}, hosts=[])
    answer = await world.ask(slack.alice, slack.general, "kumquat", building, repeat_result, files={"notes.txt": "a"})
    thread = answer.thread_ts
    await add_secret(world, slack.admin, "shared")
    calling = build("call_api", WITH_TOKEN, {"url": site.url}, secrets=["API_TOKEN"])
    card = await ask_for_card(world, slack.alice, slack.random, calling)
    await slack.until(lambda: any(message.files for message in slack.replies(slack.general, thread)))
    await cluster.retire(first)

    await cluster.add()
    assert "Result: abc" in await use(world, slack.alice, slack.general, "append", {"word": "c"}, thread)
    assert "kumquat" in model.requests[-1].text
    await slack.until(lambda: sum(bool(message.files) for message in slack.replies(slack.general, thread)) == 2)
    model.script("Called.")
    await slack.click(slack.admin, card, "Approve")
    await slack.wait_for(slack.random, card.thread_ts, "Called.")
    await settled(world, card, "Approved by")
    assert site.hits[0][2]["Authorization"] == f"Bearer {TOKEN}"
    assert "*append*" in await said(world, slack.bob, "search append")


async def test_a_thread_runs_in_order_whichever_replica_gets_its_messages(cluster, world, slack, model):
    replicas = [await cluster.add(), await cluster.add()]
    overlaps = []

    def respond(request):
        overlaps.append(model.open_streams)
        return say(f"did {asked(request)}", delay=0.05)

    model.respond = respond
    ts = await slack.mention(slack.alice, slack.general, "0")
    for number in range(1, 12):
        await slack.mention(slack.alice, slack.general, str(number), ts, times=2)
    await world.answer(slack.general, ts, 12, timeout=90)
    assert [answer.markdown for answer in world.answers(slack.general, ts)] == [f"did {n}" for n in range(12)]
    assert len(set(overlaps)) == 1
    assert all(f"did {number}" in model.requests[-1].text for number in range(11))
    assert "reference" not in "".join(replica.log.read_text() for replica in replicas)


async def test_stop_reaches_the_replica_that_runs_the_turn(cluster, world, slack, model, site):
    running = await cluster.add()
    model.script(build_fetch(f"{site.url}/hang"))
    ts = await slack.mention(slack.alice, slack.general, "fetch it")
    await eventually(lambda: site.hits and world.statuses(slack.general, ts))
    # From now on only the other replica hears from Slack.
    running.process.send_signal(signal.SIGSTOP)
    slack.go_silent()
    await cluster.add(replica_timeout=120)
    await slack.click(slack.alice, world.statuses(slack.general, ts)[0], "Stop")
    await eventually(lambda: query(world, "SELECT 1 FROM inbox WHERE interruption = 'stop'"))
    running.process.send_signal(signal.SIGCONT)
    assert (await world.answer(slack.general, ts)).markdown == "Stopped."


async def test_a_killed_replicas_turn_gets_retry_and_its_tool_does_not_run_again(cluster, world, slack, model, site):
    doomed = await cluster.add()
    model.script(build_fetch(f"{site.url}/hang"))
    ts = await slack.mention(slack.alice, slack.general, "fetch it")
    await eventually(lambda: site.hits)
    await slack.say(slack.alice, slack.general, "queued", ts)
    await cluster.add()
    model.script("The queued one.")
    await doomed.kill()

    await world.answer(slack.general, ts, 2, timeout=60)
    notice, queued = world.answers(slack.general, ts)
    assert "Retry" in notice.buttons
    assert queued.markdown == "The queued one."
    assert len(site.hits) == 1


async def test_a_replica_that_was_given_up_cannot_answer_write_or_start_a_tool(cluster, world, slack, model, site):
    paused = await cluster.add()
    await make(world, slack.alice, slack.general, "fetch_url", FETCH, {"url": f"{site.url}/first"})
    release = asyncio.Event()
    model.script(execute("fetch_url", {"url": f"{site.url}/late"}).held(release), say("Too late.").held(release))
    before = len(model.requests)
    threads = []
    for text in ("run it", "just talk"):
        threads.append(await slack.mention(slack.alice, slack.random, text))
        await model.until(lambda: len(model.requests) == before + len(threads))
    paused.process.send_signal(signal.SIGSTOP)
    slack.go_silent()
    other = await cluster.add()
    for ts in threads:
        assert "Retry" in (await world.answer(slack.random, ts, timeout=60)).buttons
    stored = query(world, "SELECT * FROM histories ORDER BY session")

    release.set()
    await asyncio.sleep(0.5)
    paused.process.send_signal(signal.SIGCONT)
    await eventually(lambda: paused.log.read_text().count("has taken over work") >= 2)
    await cluster.retire(other)
    await slack.connected(timeout=90)
    assert query(world, "SELECT * FROM histories ORDER BY session") == stored
    # It is a sound replica again for whatever comes next.
    assert (await world.ask(slack.bob, slack.general, "hello", "Hello.")).markdown == "Hello."
    assert [path for _, path, _ in site.hits] == ["/first"]
    assert [len(world.answers(slack.random, ts)) for ts in threads] == [1, 1]


async def test_a_database_restart_loses_and_doubles_nothing(cluster, world, slack, model, postgres, unused_tcp_port):
    await cluster.add(port=unused_tcp_port)
    await cluster.add()
    release = asyncio.Event()
    model.respond = lambda request: say(f"did {asked(request)}").held(release)
    threads = [await slack.mention(slack.alice, slack.general, str(number)) for number in range(4)]
    await slack.mention(slack.alice, slack.general, "queued", threads[0])
    await model.until(lambda: len(model.requests) == 4)

    async with postgres.away():
        release.set()
        assert await world.health(unused_tcp_port) == 503
        await asyncio.sleep(4)

    await world.answer(slack.general, threads[0], 2, timeout=60)
    for ts in threads:
        await world.answer(slack.general, ts, timeout=60)
    assert await world.health(unused_tcp_port) == 200
    answers = [[answer.markdown for answer in world.answers(slack.general, ts)] for ts in threads]
    assert answers == [["did 0", "did queued"], ["did 1"], ["did 2"], ["did 3"]]


async def test_a_rolling_restart_loses_and_doubles_nothing(cluster, world, slack, model):
    world.options["drain_seconds"] = 10
    old = [await cluster.add(), await cluster.add()]
    model.respond = lambda request: say(f"did {asked(request)}", delay=0.2)
    threads = []

    async def keep_asking():
        while True:
            threads.append(await slack.mention(slack.alice, slack.general, str(len(threads)), wait=False))
            await asyncio.sleep(0.5)

    asking = asyncio.create_task(keep_asking())
    for replica in old:
        await cluster.add()
        await cluster.retire(replica)
    asking.cancel()
    await slack.redeliver()
    for number, ts in enumerate(threads):
        await world.answer(slack.general, ts, timeout=60)
        assert [answer.markdown for answer in world.answers(slack.general, ts)] == [f"did {number}"]


async def test_a_schedule_fires_once_although_every_replica_has_a_clock(cluster, world, slack, site):
    await cluster.add()
    await cluster.add()
    answer = await make(world, slack.alice, slack.general, "fetch_url", FETCH, {"url": f"{site.url}/first"})
    schedule = {"tool": "fetch_url", "args": {"url": f"{site.url}/fired"}, "cron": "0 9 1 1 *"}
    await use(world, slack.alice, slack.general, "schedule", schedule, answer.thread_ts)
    query(world, f"UPDATE schedules SET next_at = {time.time()}")
    await world.answer(slack.general, answer.thread_ts, 3)
    await asyncio.sleep(3)
    assert [path for _, path, _ in site.hits] == ["/first", "/fired"]


async def test_a_newcomer_goes_before_the_rest_of_a_flood(cluster, world, slack, model):
    await cluster.add(max_turns=2)
    release = asyncio.Event()
    model.respond = lambda request: say("ok").held(release)
    for number in range(10):
        await slack.mention(slack.alice, slack.general, f"flood {number}")
    await model.until(lambda: len(model.requests) == 2)
    ts = await slack.mention(slack.bob, slack.random, "newcomer")
    release.set()
    await world.answer(slack.random, ts)
    assert "newcomer" in map(asked, model.requests[:5])
