"""`/tendril …`"""

import html
import json

from tests.harness import build_fetch, eventually
from tests.slack.team import HOSTILE, audit, change, make, said, use

ECHO = "console.log(JSON.stringify(args))"


async def test_help_names_every_command_and_the_nearest_to_a_slip(bot, slack):
    listed = await said(bot, slack.alice, "")
    words = "list search show run history rollback share remove restore secrets schedules memory usage audit forget"
    for word in words.split():
        assert f"/tendril {word}" in listed
    assert "Did you mean `remove`?" in await said(bot, slack.alice, "remvoe x")
    assert "I have no command" in await said(bot, slack.alice, "&lt;!channel&gt;" + "z" * 3000)
    for word in ("show", "remove", "run", "search", "share"):
        assert f"Write it as `/tendril {word} " in await said(bot, slack.alice, word)
    assert "No tools yet" in await said(bot, slack.alice, "LIST")
    assert "not available to guests" in await said(bot, slack.guest, "list")
    assert "only work for people in the organisation" in await said(bot, slack.outsider, "list")
    assert slack.messages(slack.general) == []


async def test_list_search_and_show_with_health(bot, slack):
    code = "if (args.fail) throw new Error('no sky'); console.log('sunny')"
    await make(bot, slack.alice, slack.general, "get_weather", code, capability="Gets the forecast.", hosts=[])
    await make(bot, slack.bob, slack.general, "add_numbers")
    assert "no sky" in await said(bot, slack.bob, 'run get_weather {"fail": true}', slack.general)
    listed = await said(bot, slack.bob, "list")
    for fact in ("Tools (2)", "add_numbers", "by @Alice", "2 runs", "50% succeeded", "Last error:"):
        assert fact in listed
    found = await said(bot, slack.bob, "search forecast")
    assert "get_weather" in found and "add_numbers" not in found
    assert "No tool matches" in await said(bot, slack.bob, 'search zebra" OR *')
    shown = await said(bot, slack.bob, "show `Get_Weather`")
    assert code in shown and "Hosts: no network" in shown
    assert "nearest names are: get_weather" in await said(bot, slack.bob, "show get_wether")


async def test_only_the_owner_or_an_admin_removes_and_it_can_be_undone(bot, slack):
    await make(bot, slack.alice, slack.general, "greet")
    assert "Only its owner or an admin" in await said(bot, slack.bob, "remove greet")
    removed = await bot.command_reply(slack.alice, "remove greet")
    assert "no tool named" in await use(bot, slack.bob, slack.random, "greet")
    assert "Only its owner or an admin" in await said(bot, slack.bob, "restore greet")
    assert "Restored greet v1" in (await bot.click_reply(slack.alice, removed, "Undo")).shown
    assert "Removed greet" in await said(bot, slack.admin, "remove greet")
    await bot.restart(admins=slack.bob)
    assert "Restored greet v1" in await said(bot, slack.bob, "restore greet")


async def test_history_and_rollback(bot, slack):
    await make(bot, slack.alice, slack.general, "greet", "console.log('one')")
    await change(bot, slack.alice, slack.general, "greet", "console.log('two')")
    history = await said(bot, slack.bob, "history greet")
    assert "*v2* · current" in history and "*v1* · was current" in history
    assert "Only its owner or an admin" in await said(bot, slack.bob, "rollback greet")
    assert "Rolled back to greet v1" in await said(bot, slack.alice, "rollback greet")
    assert (await bot.command_reply(slack.bob, "run greet")).text == "one"
    assert "no earlier working version" in await said(bot, slack.alice, "rollback greet")


async def test_run_takes_json_as_slack_delivers_it_and_calls_no_model(bot, slack, model):
    await make(bot, slack.alice, slack.general, "echo", ECHO, parameters={"properties": {"n": {"type": "number"}}})
    elsewhere = slack.add_channel("elsewhere", bot_member=False)
    for typed, meant in {
        "echo {“a”: “it’s”}": {"a": "it’s"},
        'echo{"a": "“quoted”"}': {"a": "“quoted”"},
        'echo {"a": "<https://x.test/?a=1&amp;b=2>", "b": "<http://x.test|x.test>"}': {
            "a": "https://x.test/?a=1&b=2",
            "b": "x.test",
        },
        'echo `{"a": "<mailto:a@x.test|a@x.test> 1 &lt; 2"}`': {"a": "a@x.test 1 < 2"},
        'echo ```json\n{"n": 1}\n```': {"n": 1},
    }.items():
        reply = await bot.command_reply(slack.bob, f"run {typed}", elsewhere)
        assert json.loads(html.unescape(reply.text)) == meant
        assert reply.visible_to == slack.bob and "no model" in reply.shown
    for typed, fault in {
        "{oops": "not valid JSON",
        "[" * 3000: "not valid JSON",
        '{"n": NaN}': "not valid JSON",
        "[1]": "must be a JSON object",
        '{"n": "x"}': "Wrong arguments for echo",
    }.items():
        assert fault in await said(bot, slack.bob, f"run echo {typed}")
    assert len(model.requests) == 2


async def test_a_file_from_run_arrives_in_the_dm(bot, slack):
    code = "if (args.go) await Deno.writeTextFile('out/a.txt', 'x')"
    await make(bot, slack.alice, slack.general, "save", code)
    await said(bot, slack.bob, 'run save {"go": true}')
    await slack.until(lambda: any(each.files for each in slack.messages(slack.dm(slack.bob))))
    assert not any(each.files for each in slack.messages(slack.general))


async def test_an_admin_disables_a_tool_even_while_it_runs(bot, slack, model, site):
    answer = await bot.ask(slack.alice, slack.general, "fetch", build_fetch(f"{site.url}/a"), "ok")
    assert "Only an admin" in await said(bot, slack.alice, "disable fetch_url")
    running = await slack.command(slack.bob, slack.general, f'run fetch_url {{"url": "{site.url}/hang"}}', wait=False)
    await eventually(lambda: len(site.hits) == 2)
    assert "Disabled fetch_url" in await said(bot, slack.admin, "disable fetch_url")
    await slack.until(lambda: "disabled fetch_url while it was running" in running.shown)
    stopped = (await audit(bot, action="ran"))[-1]
    assert (stopped["outcome"], stopped["hosts"]) == ("stopped", ["127.0.0.1"])

    again = f'run fetch_url {{"url": "{site.url}/b"}}'
    assert "disabled" in await said(bot, slack.alice, again)
    assert "disabled" in await use(bot, slack.alice, slack.random, "fetch_url", {"url": site.url})
    assert "disabled" in (await make(bot, slack.alice, slack.random, "fetch_url")).markdown
    for label in ("Run again", "Schedule"):
        assert "disabled" in (await bot.click_reply(slack.alice, answer, label)).shown
    assert len(site.hits) == 2
    await said(bot, slack.admin, "enable fetch_url")
    assert "page /b" in await said(bot, slack.alice, again)


async def test_hostile_and_huge_tools_stay_text_within_slacks_limits(bot, slack):
    code = f"// {HOSTILE}\n" + '//\t"\n' * 38_000 + f"if (args.fail) throw new Error({json.dumps(HOSTILE * 200)})"
    hosts = [f"{'h' * 60}.{'o' * 60}.n{number}.test" for number in range(50)]
    parameters = {"properties": {"a": {"description": HOSTILE * 100}}}
    name = "x" * 64
    await make(bot, slack.alice, slack.general, name, code, capability=HOSTILE * 19, hosts=hosts, parameters=parameters)
    assert "failed" in await said(bot, slack.bob, f'run {name} {{"fail": true}}')
    assert "<!channel> <!subteam^S1>" in await said(bot, slack.bob, "list")
    replies = await slack.command(slack.bob, slack.general, f"show {name}")
    await slack.until(lambda: "View code" in replies[-1].buttons)
    assert "more characters" in replies.shown and "No secrets" in replies.shown
    assert len((await bot.open_modal(slack.bob, replies[-1], "View code")).shown) > 80_000
    assert name in (await slack.open_home(slack.alice)).shown
    assert slack.pings == []


async def test_one_persons_slow_runs_leave_room_for_others(world, slack, site):
    bot = await world.start(max_runs=2)
    await bot.ask(slack.alice, slack.general, "fetch", build_fetch(f"{site.url}/a"), "ok")
    for channel in (slack.general, slack.random, slack.private):
        await slack.command(slack.alice, channel, f'run fetch_url {{"url": "{site.url}/hang"}}', wait=False)
    await eventually(lambda: len(site.hits) > 1)
    assert "page /b" in await said(bot, slack.bob, f'run fetch_url {{"url": "{site.url}/b"}}')
    assert [path for _, path, _ in site.hits] == ["/a", "/hang", "/b"]
