"""A job that declares its own time limit."""

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.registry import parse_definition
from tests.harness import eventually, execute, repeat_result
from tests.running.stage import CALL, Stage

SLOW = "await new Promise((done) => setTimeout(done, 2500)); console.log('exported');"
ENDLESS = "await progress('40 of 100 pages'); await new Promise((done) => setTimeout(done, 1e6));"


async def test_it_outlasts_the_limits_of_a_run_and_a_turn_and_so_does_its_caller(world, slack):
    stage = Stage(await world.start(tool_timeout=1, turn_timeout=2))
    await stage.tool("export", SLOW, timeout=60)
    await stage.tool("outer", CALL, uses=["export"])
    await stage.tool("undeclared", SLOW)
    assert "exported" in (await stage.run(slack.alice, slack.general, "outer", {"name": "export"})).markdown
    assert "raise definition.timeout" in (await stage.run(slack.alice, slack.general, "undeclared")).markdown


async def test_it_shows_progress_holds_up_nobody_and_stops(world, slack, model):
    bot = await world.start(max_runs=1, max_turns=1)
    stage = Stage(bot)
    await stage.tool("export", ENDLESS, timeout=1800)
    await stage.tool("quick", "console.log('quick')")
    model.script(execute("export"))
    ts = await slack.mention(slack.alice, slack.general, "export it")
    await eventually(lambda: "40 of 100 pages" in "".join(s.shown for s in bot.statuses(slack.general, ts)))

    assert "quick" in (await bot.ask(slack.alice, slack.general, "go", execute("quick"), repeat_result)).markdown
    await slack.click(slack.alice, bot.statuses(slack.general, ts)[0], "Stop")
    assert (await bot.answer(slack.general, ts)).markdown == "Stopped."
    await eventually(lambda: not bot.deno_processes())


async def test_after_a_kill_the_thread_is_told_and_it_starts_again(world, slack, model, site):
    stage = Stage(await world.spawn())
    await stage.tool("export", "await fetch(args.url); console.log('exported')", timeout=600)
    export = execute("export", {"url": f"{site.url}/hang"})
    model.script(export)
    ts = await slack.mention(slack.alice, slack.general, "export it")
    await eventually(lambda: site.hits)
    await world.kill()

    site.release.set()
    model.script(export, repeat_result)
    await world.start()
    assert "exported" in (await world.answer(slack.general, ts, 2)).markdown
    notice = world.answers(slack.general, ts)[0]
    assert "starting it again" in notice.markdown and "Retry" not in notice.buttons


@pytest.mark.parametrize(("method", "starts_again"), [("GET", True), ("POST", False)])
async def test_after_a_deploy_it_starts_again_only_if_it_wrote_nothing(world, slack, model, site, method, starts_again):
    stage = Stage(await world.start(drain_seconds=0.1))
    code = f"await fetch(args.url, {{ method: '{method}' }}); await fetch(`${{args.url}}hang`); console.log('exported')"
    await stage.tool("export", code, timeout=600, writes=method == "POST")
    export = execute("export", {"url": f"{site.url}/"})
    model.script(export)
    ts = await slack.mention(slack.alice, slack.general, "export it")
    if method == "POST":
        await slack.click(slack.alice, await world.answer(slack.general, ts), "Approve")
    await eventually(lambda: len(site.hits) == 2)
    await world.stop()

    site.release.set()
    model.script(export, repeat_result)
    await world.start()
    last = await world.answer(slack.general, ts, 2)
    assert ("exported" in last.markdown, "Retry" in last.buttons) == (starts_again, not starts_again)


@pytest.mark.parametrize("timeout", [0, 1801, -5, True, "soon", 1.5])
def test_a_timeout_out_of_range_is_refused(timeout):
    with pytest.raises(Refusal, match="from 1 to 1800"):
        parse_definition({"name": "a", "capability": "A.", "timeout": timeout})
