"""The main job: build a tool, run it, remember, reuse."""

import asyncio
import json
import re

from tests.harness import build, build_fetch, eventually, execute, repeat_result
from tests.standins import call, say


async def test_a_tool_is_built_run_remembered_and_reused(bot, slack, model, site):
    answer = await bot.ask(
        slack.alice, slack.general, f"fetch <{site.url}/a>", build_fetch(f"{site.url}/a"), repeat_result
    )
    thread = answer.thread_ts
    status = await bot.settled_status(slack.general, thread)
    assert "page /a" in answer.markdown
    assert status.ts < answer.ts
    for step in (
        "Looked for a tool",
        "Closest: read_page",
        "Built “fetch url”",
        "fetch_url v1",
        f'"url": "{site.url}/a"',
        "page /a",
    ):
        assert step in status.shown
    assert re.search(r"Ran “fetch url” · [\d.]+ m?s", status.shown)
    receipt = r"Used “fetch url” · Reached 127\.0\.0\.1\S* · Took [\d.]+ m?s · fetch_url v1 · [\d,]+ tokens · \$0\.\d+"
    assert re.search(receipt, answer.shown)
    assert len(model.requests) == 2

    await bot.restart()
    model.script("It said page /a.")
    await slack.say(slack.alice, slack.general, "what did it say?", thread)
    await bot.answer(slack.general, thread, 2)
    assert "page /a" in model.requests[-1].text

    again = await bot.ask(
        slack.bob, slack.random, "fetch this other URL", execute("fetch_url", {"url": f"{site.url}/b"}), repeat_result
    )
    assert "page /b" in again.markdown
    assert "fetch_url v1" in again.shown
    assert '"required": ["url"]' in model.requests[-2].last_user_text
    assert len(model.requests) == 5
    assert {tuple(each.tool_names) for each in model.requests} == {
        ("searchCapabilities", "registerCapability", "execute")
    }


async def test_steps_show_while_the_tool_runs(bot, slack, model, site):
    model.script(build_fetch(f"{site.url}/hang"), "Done.")
    ts = await slack.mention(slack.alice, slack.general, "fetch it")
    await slack.until(lambda: any("Running “fetch url”" in each.shown for each in bot.statuses(slack.general, ts)))
    assert not bot.answers(slack.general, ts)
    site.release.set()
    await bot.answer(slack.general, ts)
    assert len(bot.statuses(slack.general, ts)) == 1


async def test_the_cached_prefix_never_varies_and_a_turn_does_not_repeat_a_match(bot, slack, model):
    first = await bot.ask(slack.alice, slack.general, "add", build("add_numbers", "console.log(3)", {}), "3")
    for _ in range(3):
        search = call("searchCapabilities", {"query": "add numbers"})
        await bot.ask(slack.bob, slack.general, "add numbers", search, "ok", thread=first.thread_ts)
    # Once in the second turn's opening, and once for each search that the model asked for.
    assert model.requests[-1].text.count('{"name": "add_numbers", "capability"') == 4
    assert len({json.dumps([each.body["system"], each.body["toolConfig"]]) for each in model.requests}) == 1
    assert "cachePoint" in model.requests[0].body["system"][-1]
    assert model.requests[-1].text.count("<registry>") == 4
    assert "America/Denver" in model.requests[0].last_user_text
    assert slack.alice.name in model.requests[0].last_user_text
    assert re.search(r"\d{4}-\d\d-\d\d", model.requests[0].last_user_text)


async def test_a_failing_tool_is_read_and_repaired(bot, slack, model):
    answer = await bot.ask(
        slack.alice,
        slack.general,
        "double 21",
        build("double", "const n = args.n;\nthrow new Error('oops');", {"n": 21}),
        call("searchCapabilities", {"name": "double"}),
        build("double", "```ts\nconsole.log(args.n * 2)\n```", '{"n": 21}'),
        repeat_result,
    )
    assert "oops" in model.requests[1].last_results[0]
    assert "const n = args.n;" in model.requests[2].last_results[0]
    assert "Stored double v2.\n42" in answer.markdown


async def test_sessions_run_side_by_side(bot, slack, model):
    release = asyncio.Event()
    model.script(say("slow").held(release))
    slow = await slack.mention(slack.alice, slack.general, "one")
    await model.until(lambda: model.requests)
    assert (await bot.ask(slack.bob, slack.general, "two", "quick")).markdown == "quick"
    release.set()
    assert (await bot.answer(slack.general, slow)).markdown == "slow"


async def test_three_replies_during_a_tool_all_reach_the_model_in_order(bot, slack, model, site):
    model.script(build_fetch(f"{site.url}/hang"))
    model.respond = lambda request: re.search(r"<message>\n(.*)\n", request.last_user_text)[1]
    ts = await slack.mention(slack.alice, slack.general, "fetch it")
    await eventually(lambda: site.hits)
    for text in ("one", "two", "three"):
        await slack.say(slack.alice, slack.general, text, ts, wait=False)
    await slack.until(lambda: not slack.unacked)
    site.release.set()
    await bot.answer(slack.general, ts, 4)
    gave_way, *later = [each.markdown for each in bot.answers(slack.general, ts)]
    assert ("your new message" in gave_way, later) == (True, ["one", "two", "three"])
    assert "page /hang" in model.requests[1].text


async def test_stop_kills_the_tool_and_only_the_asker_may_press_it(bot, slack, model, site):
    model.script(build_fetch(f"{site.url}/hang"))
    ts = await slack.mention(slack.alice, slack.general, "fetch it")
    await eventually(lambda: site.hits and bot.statuses(slack.general, ts))
    [status] = bot.statuses(slack.general, ts)
    assert "Only the person who asked" in (await bot.click_reply(slack.bob, status, "Stop")).shown
    assert bot.deno_processes()
    await slack.click(slack.alice, status, "Stop")
    assert (await bot.answer(slack.general, ts)).markdown == "Stopped."
    await eventually(lambda: not bot.deno_processes())
    assert "Stopped “fetch url”" in (await bot.settled_status(slack.general, ts)).shown
    assert (await bot.ask(slack.alice, slack.general, "hello?", "Hello.", thread=ts)).markdown == "Hello."
