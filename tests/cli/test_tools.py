import json
import subprocess
import sys

import pytest

from tests.cli.program import ADD, tool

NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}}, "required": ["a"]}


async def test_run_prints_the_exact_output_and_is_audited(tendril):
    text = "[bold]é[/bold]\x1b[31m\r\n" + "x" * 300
    await tendril.store(tool("echo", "await Deno.stdout.write(new TextEncoder().encode(args.text));", writes=True))

    ended = await tendril.ok("tools", "run", "echo", json.dumps({"text": text}))

    assert (ended.out, ended.err) == (text, "")
    [listed] = (await tendril.ok("tools", "list", "--json")).json
    assert (listed["name"], listed["runs"], listed["successes"]) == ("echo", 1, 1)
    entries = (await tendril.ok("audit", "--json")).json_lines
    assert [(each["actor"], each["action"]) for each in entries] == [
        ("operator", action) for action in ("imported", "started", "ran")
    ]
    assert (await tendril.ok("audit", "--json", "--action", "ran", "--tool", "echo")).json_lines == entries[2:]
    assert (await tendril.ok("audit", "--json", "--since", "2999-01-01")).out == ""
    assert "echo v1" in (await tendril.ok("audit", "--actor", "operator")).out


async def test_provided_tools_are_left_out_unless_all_are_asked_for(tendril):
    assert (await tendril.ok("tools", "list", "--json")).json == []
    assert (await tendril.ok("tools", "search", "plot a chart", "--json")).json == []
    assert "Exported 0 tools" in (await tendril.ok("tools", "export", "own")).out

    listed = (await tendril.ok("tools", "list", "--json", "--all")).json
    assert {"schedule", "read_page"} <= {each["name"] for each in listed}
    assert "draw_chart" in (await tendril.ok("tools", "search", "plot a chart", "--all")).out
    await tendril.ok("tools", "export", "all", "--all")
    assert "Imported 5 tools" in (await tendril.ok("tools", "import", "all")).out


async def test_export_names_the_flag_for_private_tools(tendril):
    await tendril.store(tool("add", ADD, audience="user:UANA"))
    assert (
        "Left out 1 private tool. To export those too, pass --with-private."
        in (await tendril.ok("tools", "export", "open")).out
    )
    assert "1 of them private" in (await tendril.ok("tools", "export", "all", "--with-private")).out


async def test_a_removed_tool_can_become_the_next_version_of_the_one_that_took_its_name(tendril):
    await tendril.store(tool("greet", 'console.log("old");'), tool("twice", "console.log(2);", uses=["greet"]))
    assert "These tools use it: twice." in (await tendril.ok("tools", "remove", "greet")).out
    await tendril.store(tool("greet", 'console.log("new");'))
    assert "Restored greet v2" in (await tendril.ok("tools", "restore", "greet", "--as-next-version")).out
    assert (await tendril.ok("tools", "run", "greet")).out == "old\n"


async def test_a_run_that_fails_gives_the_reason(tendril):
    await tendril.store(tool("broken", 'throw new Error("no luck");'), tool("add", ADD, parameters=NUMBERS))

    failed = await tendril.run("tools", "run", "broken")

    assert (failed.code, failed.out) == (1, "")
    assert "no luck" in failed.err
    assert "Wrong arguments for add" in await tendril.refused("tools", "run", "add", '{"a": "one"}')
    assert "nearest names are: add" in await tendril.refused("tools", "run", "addd")


async def test_a_terminal_gets_no_control_codes_or_markup_from_a_tool(tendril):
    code = 'console.log("\\x1b]0;title\\x07"); Deno.writeTextFileSync("out/a.txt", "a"); // \x1b[2J'
    await tendril.store(tool("loud", code, capability="Shouts [/red] and [link=x]:smile:[/link]."))

    async with tendril.at_terminal("tools", "run", "loud") as screen:
        await screen.sees(r"\x1b]0;title\x07")
        await screen.sees("out/a.txt")

    assert b"\x1b" not in screen.raw
    async with tendril.at_terminal("tools", "list") as screen:
        await screen.sees("Shouts [/red] and [link=x]:smile:[/link].")
    assert r"// \x1b[2J" in (await tendril.ok("tools", "show", "loud")).out
    assert (await tendril.ok("tools", "show", "loud", "--json")).json["code"] == code


async def test_rollback_disable_remove_and_their_opposites(tendril):
    await tendril.store(tool("greet", 'console.log("one");'))
    await tendril.store(tool("greet", 'console.log("two");'))

    await tendril.ok("tools", "rollback", "greet")
    history = (await tendril.ok("tools", "history", "greet", "--json")).json
    assert [(each["version"], each["current"]) for each in history] == [(2, False), (1, True)]
    await tendril.ok("tools", "disable", "greet")
    assert "disabled" in await tendril.refused("tools", "run", "greet")
    await tendril.ok("tools", "enable", "greet")
    await tendril.ok("tools", "remove", "greet")
    assert (await tendril.ok("tools", "list", "--json")).json == []
    await tendril.ok("tools", "restore", "greet")
    assert (await tendril.ok("tools", "run", "greet")).out == "one\n"


async def test_a_private_name_takes_an_audience_and_workspaces_stay_apart(tendril):
    mine, yours = (tool("notes", f'console.log("{who}");', audience=f"user:{who}") for who in ("U1", "U2"))
    await tendril.store(mine, yours, workspace="T1")

    assert "Try --workspace with: T1" in (await tendril.ok("tools", "list")).err
    assert "--audience" in await tendril.refused("tools", "run", "notes", "--workspace", "T1")
    await tendril.ok("tools", "share", "notes", "--audience", "user:U2", "--workspace", "T1")
    assert (await tendril.ok("tools", "run", "notes", "--workspace", "T1")).out == "U2\n"


async def test_search_keeps_one_line_for_each_query(tendril):
    await tendril.store(tool("add_numbers", ADD), tool("fetch_weather", "1"))
    queries = b'weather in Paris\r\n\n"AND (\xff \xe2\x80\xa8\nadd two numbers'

    found = (await tendril.ok("tools", "search", "-", "--json", "--limit", "1", stdin=queries)).json_lines

    assert len(found) == 4
    assert [[each["name"] for each in found[line]] for line in (0, 1, 3)] == [["fetch_weather"], [], ["add_numbers"]]
    assert len((await tendril.ok("tools", "search", "-", stdin=queries)).out.splitlines()) == 4
    assert "fetch_weather v1" in (await tendril.ok("tools", "search", "weather")).out


async def test_import_names_a_bad_entry_and_keeps_the_good_ones(tendril):
    await tendril.store(tool("add", ADD), tool("lost", "1"))
    await tendril.ok("tools", "export", "exported")
    (tendril.folder / "exported" / "lost.ts").unlink()

    ended = await tendril.run("tools", "import", "exported", "--workspace", "T2")

    assert ended.code == 1 and "lost" in ended.err
    assert (await tendril.ok("tools", "run", "add", '{"a": 2, "b": 3}', "--workspace", "T2")).out == "5\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("tools", "lsit"), "Did you mean 'list'"),
        (("tools", "run"), "tendril tools run --help"),
        (("tools", "run", "add", "{a"), "not valid JSON"),
        (("tools", "list", "--workspace", "../up"), "not a valid id"),
        (("tools", "show", "add", "--audience", "bob"), "not an audience"),
        (("tools", "import", "nowhere"), "index.json"),
        (("secrets", "set", "KEY"), "--host"),
        (("secrets", "set", "KEY", "--host", "example.com"), "one line"),
        (("audit", "--since", "yesterday"), "2026-04-11"),
        (("audit", "--csv", "--json"), "not both"),
        (("manifest", "--url", "example.com"), "HTTPS"),
        (("chat", " "), "empty"),
    ],
)
async def test_bad_input_is_one_line(tendril, args, words):
    assert words in await tendril.refused(*args)


@pytest.mark.parametrize(
    ("args", "spared"),
    [(("--help",), {"pydantic", "aiohttp", "rich"}), (("tools", "list"), {"boto3", "fastembed"})],
)
async def test_light_commands_load_no_heavy_library(tendril, args, spared):
    report = (await tendril.ok(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})).err
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}

    assert "typer" in loaded
    assert loaded & (spared | {"strands", "slack_sdk", "slack_bolt"}) == set()


def test_a_command_on_stored_data_loads_no_slow_library():
    slow = {"aiohttp", "botocore", "graphql", "jsonschema", "mcp", "numpy", "psycopg", "strands"}
    probe = "import sys, tendril_bot.cli, tendril_bot.runtime; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert slow.intersection(loaded) == set()
