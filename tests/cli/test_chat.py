import re
from pathlib import Path

from tests.cli.program import ADD, tool
from tests.harness import build
from tests.standins import call, fail, hang, say


async def test_a_tool_built_in_one_chat_is_reused_in_the_next(tendril, model):
    code = f'{ADD} Deno.writeTextFileSync("out/sum.txt", "kept");'
    model.script(build("add", code, {"a": 2, "b": 3}), "It is [bold]5\x1b[2J.")

    first = await tendril.ok("chat", "add 2 and 3", env={"TZ": "Asia/Tokyo"})

    assert first.out == "It is [bold]5\\x1b[2J.\n"
    assert re.search(r'Looked for a tool.*Built add v1.*Ran add v1 {"a": 2, "b": 3}.*add v1 · ', first.err, re.S)
    assert Path(re.search("File: (.*)", first.err)[1]).read_text() == "kept"
    assert "Asia/Tokyo" in model.requests[0].text

    model.script(call("execute", {"name": "add", "args": {"a": 4, "b": 5}}), lambda asked: asked.last_results[0])
    second = await tendril.ok("chat", "add 4 and 5")

    assert second.out.startswith("9") and "Built" not in second.err
    assert "add 2 and 3" not in model.requests[-1].text


async def test_piped_lines_are_turns_of_one_session_and_a_failure_sets_the_exit_code(tendril, model):
    model.script("Hello Ada.", fail("denied"), "Ada.")

    ended = await tendril.run("chat", stdin="I am Ada\n\nsecond\nwho am I?\n")

    assert (ended.code, ended.out) == (1, "Hello Ada.\nAda.\n")
    assert "no access to the model" in ended.err
    assert "I am Ada" in model.requests[-1].text


async def test_chat_does_not_see_private_tools(tendril, model):
    await tendril.store(({"name": "diary", "capability": "Reads a diary.", "audience": "user:U1"}, "console.log(1)"))
    model.script(call("execute", {"name": "diary"}), lambda asked: asked.last_results[0])

    assert "no tool named 'diary'" in (await tendril.ok("chat", "read it")).out


async def test_with_no_terminal_nothing_is_approved(tendril, model, service):
    await tendril.store(service.tool("peek"), workspace="T1")
    model.script(call("execute", {"name": "peek"}), "I need KEY.", call("execute", {"name": "peek"}))

    unset = await tendril.ok("chat", "peek", "--workspace", "T1")
    assert "tendril secrets set KEY --host 127.0.0.1 --workspace T1" in unset.err

    await tendril.ok("secrets", "set", "KEY", "--host", "127.0.0.1", "--workspace", "T1", stdin="value-1")
    unasked = await tendril.run("chat", "peek", "--workspace", "T1", stdin="y\n")
    assert unasked.code == 1 and "no terminal to ask in" in unasked.err
    assert service.seen == []


async def test_approvals_at_a_terminal(tendril, model, service):
    await tendril.store(service.tool("file_ticket", writes=True))
    await tendril.ok("secrets", "set", "KEY", "--host", "127.0.0.1", stdin="value-1")
    run = call("execute", {"name": "file_ticket", "args": {"title": "Disk full"}})
    model.script(run, run, "Filed <once>.", run, "Filed twice.")

    async with tendril.at_terminal("chat") as screen:
        await screen.answers("›", "file it")
        await screen.sees("Run file_ticket v1, which changes something?")
        await screen.sees("KEY (127.0.0.1)")
        await screen.sees('"title": "Disk full"')
        await screen.sees("{{secret:KEY}}")
        await screen.answers("[a]lways")
        await screen.sees("Denied.")
        assert service.seen == []

        await screen.answers("›", "go on, file it")
        await screen.answers("[a]lways", "a")
        await screen.sees("tokens")
        await screen.answers("›", "again")
        await screen.sees("tokens")
        await screen.sees("›")
        screen.type("\x04")
        assert await screen.exit_code() == 0

    assert service.seen == [("POST", "value-1")] * 2
    # Rich pads a rendered answer to the full width, which tells it from the preview while it streams.
    assert re.search(r"Filed <once>\. {20}", screen.text)


async def test_in_a_slack_workspace_it_changes_nobodys_tool_unasked_and_teaches_search_nothing(tendril, model):
    await tendril.store(tool("add", ADD, owner="UALICE"), workspace="T1")
    model.script(build("add", "console.log(7)", {}), "Seven.")
    await tendril.ok("chat", "sum for the zanzibar offsite", "--workspace", "T1")
    assert (await tendril.ok("tools", "run", "add", '{"a": 1, "b": 2}', "--workspace", "T1")).out == "3\n"

    model.script(call("execute", {"name": "add", "args": {"a": 1, "b": 2}}), "Three.")
    await tendril.ok("chat", "sum for the zanzibar offsite", "--workspace", "T1")
    assert (await tendril.ok("tools", "search", "zanzibar", "--json", "--workspace", "T1")).json == []

    model.script(build("add", "console.log(8)", {}), "Eight.")
    async with tendril.at_terminal("chat", "change it", "--workspace", "T1") as screen:
        await screen.sees("Make add v3 current for everyone?")
        await screen.answers("Approve?", "y")
        assert await screen.exit_code() == 0
    assert (await tendril.ok("tools", "run", "add", "--workspace", "T1")).out == "8\n"


async def test_ctrl_c_stops_the_turn_and_the_chat_goes_on(tendril, model):
    model.script(hang(), say("Still here."))

    async with tendril.at_terminal("chat") as screen:
        await screen.answers("›", "think for ever")
        await model.until(lambda: model.open_streams, timeout=60)
        screen.type("\x03")
        await screen.sees("Stopped.")
        await model.until(lambda: not model.open_streams)
        await screen.answers("›", "hello")
        await screen.sees("Still here.")
        await screen.answers("›", "exit")
        assert await screen.exit_code() == 0


async def test_ctrl_c_ends_a_single_turn_with_130(tendril, model):
    model.script(build("spin", "await new Promise((done) => setTimeout(done, 600_000));", {}))

    async with tendril.at_terminal("chat", "spin") as screen:
        await screen.sees("Running spin v1")
        screen.type("\x03")
        await screen.sees("Stopped spin v1")
        assert await screen.exit_code() == 130
