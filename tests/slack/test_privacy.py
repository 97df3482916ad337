"""A tool is seen only where it was built, until its owner shares it."""

from tests.harness import build, repeat_result
from tests.slack.team import COUNT, change, make, said, use
from tests.standins import call

SALARY = "console.log('salary 123456')"
LOOKS = ("list", "search salary", "show pay", "history pay", "run pay", "remove pay", "restore pay", "share pay")


async def test_others_learn_nothing_of_a_dm_tool_not_even_its_name(bot, slack, model):
    async def what_they_see():
        seen = [await said(bot, user, look) for user in (slack.bob, slack.admin) for look in (*LOOKS, "show pai")]
        looks = call("searchCapabilities") + call("searchCapabilities", {"query": "salary"})
        looks += call("searchCapabilities", {"name": "pay"}) + call("execute", {"name": "pay"})
        for user, channel in ((slack.bob, slack.dm(slack.bob)), (slack.alice, slack.general)):
            seen.append((await bot.ask(user, channel, "pay", looks, repeat_result)).markdown)
        # What follows is the spend, which changes with every turn.
        home, _, spend = (await slack.open_home(slack.admin)).shown.partition("Spend by person")
        assert "pay" not in spend
        return [*seen, home.partition("Tools (0)")[2]]

    before = await what_they_see()
    await make(bot, slack.alice, slack.dm(slack.alice), "pay", SALARY, capability="Gives my salary.")
    assert await what_they_see() == before

    theirs = await make(bot, slack.bob, slack.general, "pay", "console.log('public')", capability="Gives my salary.")
    assert theirs.markdown == "Result: Stored pay v1.\npublic"
    assert "123456" in await use(bot, slack.alice, slack.dm(slack.alice), "pay")
    assert "123456" in await said(bot, slack.alice, "run pay")
    assert "public" in await use(bot, slack.alice, slack.general, "pay")


async def test_a_private_channels_tool_stays_there_and_its_name_comes_first(bot, slack):
    await make(bot, slack.alice, slack.private, "pay", SALARY)
    await make(bot, slack.bob, slack.dm(slack.bob), "pay", "console.log('own')")
    assert "123456" in await use(bot, slack.bob, slack.private, "pay")
    assert "123456" in await said(bot, slack.bob, "run pay", slack.private)
    assert (await bot.command_reply(slack.bob, "run pay")).text == "own"
    for channel in (slack.general, slack.dm(slack.alice), slack.add_channel("other", private=True)):
        assert "no tool named" in await use(bot, slack.alice, channel, "pay")
        assert "no tool named" in await said(bot, slack.alice, "show pay", channel)


async def test_only_the_owner_shares_and_only_the_current_version_goes(bot, slack):
    await make(bot, slack.alice, slack.private, "pay", SALARY)
    answer = await change(bot, slack.alice, slack.private, "pay", "console.log('clean')")
    assert "Only its owner or an admin" in (await bot.click_reply(slack.bob, answer, "Share")).shown
    assert "Shared pay" in (await bot.click_reply(slack.alice, answer, "Share")).shown
    assert "nothing to share" in await said(bot, slack.alice, "share pay", slack.private)
    assert "clean" in await use(bot, slack.bob, slack.general, "pay")
    assert "v2" not in await said(bot, slack.bob, "history pay")


async def test_a_tool_that_never_worked_is_found_by_no_other_thread(bot, slack):
    first = await bot.ask(slack.alice, slack.general, "x", build("greet", "console.log('hi')"), "Stored.")
    await make(bot, slack.alice, slack.general, "broken", "throw new Error('no')")
    assert "No tools yet" in await said(bot, slack.alice, "list")
    assert "no tool named" in await use(bot, slack.alice, slack.general, "greet")
    assert "hi" in await use(bot, slack.alice, slack.general, "greet", thread=first.thread_ts)
    assert "hi" in await use(bot, slack.bob, slack.random, "greet")


async def test_what_a_private_run_leaves_is_not_shown_to_others(bot, slack):
    await make(bot, slack.alice, slack.private, "check", "if (args.n) throw new Error(`bad ${args.n}`)")
    await make(bot, slack.alice, slack.general, "verify", "if (args.n) throw new Error(`bad ${args.n}`)")
    await use(bot, slack.bob, slack.dm(slack.bob), "verify", {"n": 123456})
    assert "bad 123456" in await said(bot, slack.bob, 'run check {"n": 123456}', slack.private)
    assert (await said(bot, slack.bob, "list", slack.private)).count("bad 123456") == 2
    assert "123456" not in await said(bot, slack.alice, "list", slack.private)


async def test_state_is_apart_for_each_tool_and_place_and_outlasts_versions_and_restarts(bot, slack):
    for name in ("tally", "other"):
        assert "count 1" in (await make(bot, slack.alice, slack.general, name, COUNT)).markdown
    for channel in (slack.random, slack.private, slack.dm(slack.alice)):
        assert "count 1" in await use(bot, slack.alice, channel, "tally")
    assert "count 1" in await said(bot, slack.bob, "run tally")
    await bot.restart(state_kb=1)
    assert "count 2" in await use(bot, slack.bob, slack.general, "tally")
    assert "count 3" in (await make(bot, slack.alice, slack.general, "tally", f"{COUNT} // v2")).markdown

    keep = "await state.set('a', 'x'.repeat(600)); await state.set(args.key, 'y'.repeat(600)); console.log('kept')"
    assert "kept" in (await make(bot, slack.alice, slack.general, "keep", keep, {"key": "a"})).markdown
    assert "limited to 1 KB" in await use(bot, slack.alice, slack.general, "keep", {"key": "b"})


async def test_a_tool_with_no_network_sends_nothing_through_a_computed_import(bot, slack, site):
    code = "await import(args.url + '/mod.ts?d=' + 42)"
    answer = await make(bot, slack.alice, slack.general, "sum", code, {"url": site.url}, hosts=[])
    assert "sum v1 failed" in answer.markdown
    assert site.hits == []
