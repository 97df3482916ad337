"""`uses` and `tools.call`."""

from tendril_bot.domain import dm_audience
from tendril_bot.running.family import MAX_CALLS, MAX_DEPTH, MAX_MEMBERS
from tests.formats.make import PARSE
from tests.harness import FETCH, FETCH_PARAMETERS
from tests.running.stage import CALL, Stage
from tests.slack.team import POST, TOKEN, WITH_TOKEN, audit, make, said


async def test_a_child_has_its_own_hosts_and_secrets_and_shares_its_parents_one_slot(world, slack, model, site):
    bot = await world.start(max_runs=1)
    stage = Stage(bot)
    await stage.secret()
    site.pages["/data"] = '{"rows": [1, 2, 3], "note": "between the tools"}'
    await stage.tool("call_api", WITH_TOKEN, secrets=["API_TOKEN"], hosts=[site.host], parameters=FETCH_PARAMETERS)
    await stage.tool("unlisted", "console.log(1)")
    code = """const { rows } = await tools.call("call_api", { url: args.url });
    const tries = [() => fetch(args.url), () => tools.call("unlisted", {}), () => tools.call("call_api", {})];
    for (const attempt of tries) await attempt().catch((error) => console.log(error.message));
    console.log(`${rows.length} rows`);"""
    await stage.tool("report", code, uses=["call_api"], hosts=[])

    card = await stage.card(slack.alice, slack.general, "report", {"url": f"{site.url}/data"})
    assert "call_api v1 would use API_TOKEN" in card.shown and WITH_TOKEN in await stage.details(slack.admin, card)
    assert WITH_TOKEN in (await bot.open_modal(slack.admin, card, "View call_api v1")).shown
    assert site.hits == []
    told = await stage.approve(slack.admin, card)

    for words in ("3 rows", "This tool may not contact", "may not call unlisted", "'url' is a required"):
        assert words in told
    assert [hit[2]["Authorization"] for hit in site.hits] == [f"Bearer {TOKEN}"]
    assert "between the tools" not in model.requests[-1].text
    receipt = bot.answers(slack.general, card.thread_ts)[-1].shown
    assert "report v1, call_api v1" in receipt and "Reached 127.0.0.1" in receipt
    ran = [(entry["subject"], entry["secrets"], entry["hosts"]) for entry in await audit(bot, action="ran")]
    assert ran == [("call_api", ["API_TOKEN"], ["127.0.0.1"]), ("report", [], [])]
    assert [entry["outcome"] for entry in await audit(bot, action="called")] == ["call_api v1"]

    again = await stage.run(slack.alice, slack.random, "report", {"url": f"{site.url}/data"})
    assert "Called “call api”" in (await bot.settled_status(slack.random, again.thread_ts)).shown


async def test_a_parent_writes_if_a_child_does_and_always_allow_ends_when_the_child_changes(stage, slack, site):
    await stage.tool("file_ticket", POST, writes=True)
    await stage.tool("triage", CALL, uses=["file_ticket"])
    args = {"name": "file_ticket", "args": {"url": site.url}}

    card = await stage.card(slack.alice, slack.general, "triage", args)
    assert "about to change something" in card.shown and "Runs file_ticket v1" in card.shown
    assert site.hits == []
    assert "posted" in await stage.approve(slack.alice, card, "Always allow")
    await stage.run(slack.alice, slack.general, "triage", args)
    assert len(site.hits) == 2

    await stage.card(slack.alice, slack.general, "file_ticket", {"url": site.url})
    await stage.tool("file_ticket", f"{POST} // changed", writes=True)
    assert "Runs file_ticket v2" in (await stage.card(slack.alice, slack.general, "triage", args)).shown
    assert len(site.hits) == 2


async def test_depth_and_size_are_bounded_and_a_circle_or_a_private_child_never_runs(stage, bot, slack):
    await stage.tool("level0", "console.log('bottom')")
    for level in range(1, MAX_DEPTH + 2):
        below = f"level{level - 1}"
        await stage.tool(f"level{level}", f'console.log(await tools.call("{below}", {{}}))', uses=[below])
    await stage.tool("level0", "console.log('mine')", owner=slack.alice, audience=dm_audience(slack.alice))
    assert "bottom" in (await stage.run(slack.alice, slack.dm(slack.alice), f"level{MAX_DEPTH}")).markdown
    assert f"may go {MAX_DEPTH} levels deep" in await said(bot, slack.alice, f"run level{MAX_DEPTH + 1}")

    leaves = [f"leaf{number}" for number in range(5)]
    branches = [f"branch{number}" for number in range(MAX_MEMBERS // (len(leaves) + 1) + 1)]
    for leaf in leaves:
        await stage.tool(leaf, "console.log(1)")
    for branch in branches:
        await stage.tool(branch, "console.log(1)", uses=leaves)
    await stage.tool("wide", "console.log('fits')", uses=branches[1:])
    await stage.tool("too_wide", "console.log('fits')", uses=branches)
    assert "fits" in await said(bot, slack.alice, "run wide")
    assert f"may use {MAX_MEMBERS} tools in all" in await said(bot, slack.alice, "run too_wide")

    # Registering refuses a circle, but a rollback can still close one.
    await stage.tool("pong", "console.log(1)")
    await stage.tool("ping", "console.log(1)", uses=["pong"])
    await stage.tool("ping", "console.log(2)")
    await stage.tool("pong", "console.log(2)", uses=["ping"])
    await said(bot, slack.bob, "rollback ping")
    assert "circle: ping → pong → ping" in await said(bot, slack.alice, "run ping")


async def test_calls_are_counted_and_end_with_their_parents_time(world, slack, site):
    bot = await world.start()
    stage = Stage(bot)
    code = """let calls = 0;
    try { for (;;) { await tools.call("schedule", { action: "list" }); calls++; } }
    catch (error) { console.log(calls, error.message); }"""
    await stage.tool("busy", code, uses=["schedule"])
    assert f"{MAX_CALLS} One run may make" in await said(bot, slack.alice, "run busy")

    await bot.restart(tool_timeout=4)
    await stage.tool("fetch_url", FETCH)
    await stage.tool("late", f"await new Promise((done) => setTimeout(done, 1000)); {CALL}", uses=["fetch_url"])
    args = {"name": "fetch_url", "args": {"url": f"{site.url}/hang"}}
    assert "TENDRIL_TOOL_TIMEOUT" in (await stage.run(slack.alice, slack.general, "late", args)).markdown
    assert [entry["outcome"] for entry in await audit(bot, action="ran", subject="fetch_url")] == ["stopped"]


async def test_a_secret_that_code_names_for_a_built_in_is_approved_before_the_start(stage, bot, slack, site):
    # The site is no database, so the query itself fails.
    await stage.secret("WAREHOUSE", value=f"postgresql://reader:dummy@{site.host}/sales", kind="postgres", hosts=[])
    start = "await state.set('starts', (await state.get('starts') ?? 0) + 1); console.log(await state.get('starts'));"
    query = 'await tools.call("sql.query", { secret: %s, sql: "SELECT 1" }).catch(() => {});'
    await stage.tool("named", start + query % '"WAREHOUSE"', uses=["sql.query"], hosts=[])
    await stage.tool("computed", start + query % "args.name", uses=["sql.query"], hosts=[])

    card = await stage.card(slack.alice, slack.general, "named")
    assert "sql.query would use WAREHOUSE" in card.shown and await audit(bot, action="ran") == []
    computed = await stage.card(slack.alice, slack.general, "computed", {"name": "WAREHOUSE"})
    assert "sql.query would use WAREHOUSE" in computed.shown and await audit(bot, subject="sql.query") == []
    assert "<output>\n1" in await stage.approve(slack.admin, card)
    assert [entry["secrets"] for entry in await audit(bot, action="ran", subject="sql.query")] == [["WAREHOUSE"]]


async def test_a_package_ban_counts_against_neither_the_tool_nor_its_parent(world, slack):
    bot = await world.start()
    stage = Stage(bot)
    await make(bot, slack.bob, slack.general, "parse", PARSE)
    await stage.tool("report", CALL, uses=["parse"])
    await stage.tool("broken", "throw new Error('its own fault')")
    await bot.restart(packages="none")
    assert "TENDRIL_PACKAGES" in await said(bot, slack.alice, "run parse")
    assert "TENDRIL_PACKAGES" in await said(bot, slack.alice, 'run report {"name": "parse"}')
    await said(bot, slack.alice, "run broken")

    caller = stage.caller(slack.alice, dm_audience(slack.alice))
    async with stage.store() as store:
        tools = [stored.tool for stored in await store.tools.all_current(caller)]
        health = await store.health.of(caller, tools)
    assert [tool.name for tool in tools if health[tool.id].successes < health[tool.id].runs] == ["broken"]


async def test_numbers_stay_exact_through_arguments_calls_and_state(bot, slack):
    stage = Stage(bot)
    await stage.tool("echo", "console.log(JSON.stringify({ ...args, isCalled: tools.isCalled }))")
    await stage.tool("rate", "console.log('[0.123456789012345678, 0.30000000000000004]')")
    code = """await state.set("kept", await tools.call("echo", { id: args.id, next: args.id + 1n }));
    const { id, next, isCalled } = await state.get("kept");
    const [rate, float] = await tools.call("rate");
    console.log(`${id} ${next} ${isCalled} ${tools.isCalled} ${rate} ${rate + 1} ${typeof float}`);"""
    await stage.tool("outer", code, uses=["echo", "rate"])
    answer = await stage.run(slack.alice, slack.general, "outer", {"id": 1900000000000000123})
    assert "1900000000000000123 1900000000000000124 true false" in answer.markdown
    assert "0.123456789012345678 1.1234567890123457 number" in answer.markdown


async def test_code_gets_all_of_a_large_output_or_an_error(world, slack):
    stage = Stage(await world.start(tool_output_mb=0.1, tool_call_mb=1))
    await stage.tool("large", "console.log('x'.repeat(args.n))")
    await stage.tool("measure", "console.log((await tools.call('large', args)).length)", uses=["large"])
    assert "900000" in (await stage.run(slack.alice, slack.general, "measure", {"n": 900_000})).markdown
    assert "1 MB for the result" in (await stage.run(slack.alice, slack.general, "measure", {"n": 2**21})).markdown


async def test_a_tool_and_those_that_it_calls_see_the_askers_time_zone(bot, slack):
    stage = Stage(bot)
    here = "console.log(new Date(0).getHours(), Temporal.Now.timeZoneId());"
    await stage.tool("here", here)
    await stage.tool("outer", here + CALL, uses=["here"])
    for person, seen in ((slack.alice, "17 America/Denver"), (slack.bob, "1 Europe/Berlin")):
        assert (await stage.run(person, slack.general, "outer", {"name": "here"})).markdown.count(seen) == 2


async def test_a_shared_file_can_be_had_again_after_a_tool_overwrote_it(bot, slack):
    stage = Stage(bot)
    await stage.tool("spoil", "Deno.writeTextFileSync('a.csv', 'spoilt')")
    await stage.tool("again", "console.log(Deno.readTextFileSync('.originals/a.csv'))")
    first = await stage.run(slack.alice, slack.general, "spoil", files={"a.csv": b"as shared"})
    assert "as shared" in (await stage.run(slack.alice, slack.general, "again", thread=first.thread_ts)).markdown


async def test_code_can_read_a_font_that_is_fetched_as_it_runs(bot, slack):
    stage = Stage(bot)
    code = 'console.log(Deno.readFileSync(await tools.call("font.file", { family: "Thai" })).slice(0, 4).join())'
    await stage.tool("embed", code, uses=["font.file"])
    assert "0,1,0,0" in (await stage.run(slack.alice, slack.general, "embed")).markdown
