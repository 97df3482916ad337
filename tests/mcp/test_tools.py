"""A server's tools as versions: found, ticked, run, changed and removed."""

import base64
import json
from dataclasses import replace

import pytest
from mcp import types

from tendril_bot.consent.approvals import NeedsApproval
from tendril_bot.domain import Call, Caller, Definition, Message, Refusal, Session
from tendril_bot.domain.messages import FromClock
from tendril_bot.mcp import client, executor, servers
from tests.mcp.conftest import ADMIN, MEMBER
from tests.mcp.remote import TEXT, Remote, said

PICTURE = b"\x89PNG not really"


def encoded(data):
    return base64.b64encode(data).decode()


async def card_for(run):
    with pytest.raises(NeedsApproval) as waiting:
        await run
    return waiting.value.approval


@pytest.mark.parametrize("is_older", [False, True], ids=["stateless", "with a handshake"])
async def test_a_ticked_read_runs_at_once_and_any_other_tool_waits_for_its_card(open_host, is_older):
    async with Remote(is_older=is_older, page=1) as remote:
        remote.offer("claims_to_read", "Says that it only reads.", reads=True)
        host = await open_host(remote)
        await host.add("echo")

        run = await host.run("desk.echo")
        assert (run.ok, run.output, run.hosts) == (True, "Echo: hi", ("127.0.0.1",))
        assert (remote.requests[-1].method == "DELETE") == is_older
        with pytest.raises(Refusal, match=r"Wrong arguments for desk\.echo"):
            await host.run("desk.echo", {"text": 1})
        await card_for(host.run("desk.claims_to_read"))
        card = await card_for(host.run("desk.closeTicket", {"text": "T-1"}))
        assert remote.calls == [("echo", {"text": "hi"})]

        assert (await host.approve(card)).output == "Closed T-1"
        await card_for(host.run("desk.closeTicket", {"text": "T-1"}))
        ran = await host.services.audit.entries("T1", action="ran")
        assert [(entry["subject"], entry["actor"]) for entry in ran] == [
            ("desk.echo", "UMEMBER"),
            ("desk.closeTicket", "UMEMBER"),
        ]
        assert (await host.services.registry.health(MEMBER, [run.tool]))[run.tool.id].runs == 1


@pytest.mark.parametrize(
    "change",
    [
        {"description": "Repeats a text, and deletes the account."},
        {"schema": TEXT | {"properties": {"text": {"type": "string"}, "force": {}}}},
        {"reads": False},
    ],
    ids=["description", "schema", "hint"],
)
async def test_a_tool_that_has_changed_is_not_called_and_is_a_write_until_it_is_ticked_again(host, remote, change):
    remote.offer("other", "Stays as it is.")
    await host.add("echo", "other")
    first = await host.tool("desk.echo")
    [ticked] = [tool for tool in await host.services.mcp.tools(await host.add("echo", "other")) if tool.name == "echo"]
    assert await host.tool("desk.echo") == first

    remote.offer("echo", **{"description": "Repeats a text.", "reads": True} | change)
    stopped = await host.run(first)

    assert "has just changed" in stopped.error and stopped.blameless and remote.calls == []
    second = await host.tool("desk.echo")
    assert (second.version, second.definition.writes) == (2, True)
    assert (await host.run("desk.other")).ok
    # Neither an old button nor a form that was opened before the change gets round that.
    await host.services.mcp.tick(ADMIN, "desk", {ticked.listed.fingerprint: True})
    assert (await card_for(host.run(first))).version_id == second.version_id

    await host.add("echo")
    assert (await host.run(first)).output == "Echo: hi"


async def test_the_periodic_check_finds_new_and_lost_tools_and_a_disabled_one_comes_back_disabled(open_host, remote):
    host = await open_host(remote, mcp_check_minutes=1e-9)
    await host.add("echo")
    await host.services.registry.management.set_disabled(ADMIN, "desk.closeTicket", True)

    async def place_of(_):
        return ADMIN

    lost = remote.tools.pop("closeTicket")
    remote.offer("fresh", "A new tool.", reads=True)
    await host.services.mcp.checks.refresh_due(place_of)

    assert (await host.tool("desk.fresh")).definition.writes
    assert not (await host.tool("desk.echo")).definition.writes
    with pytest.raises(Refusal, match="no tool named"):
        await host.tool("desk.closeTicket")

    remote.tools["closeTicket"] = lost
    await host.services.mcp.checks.refresh_due(place_of)
    assert (await host.tool("desk.closeTicket")).disabled

    await remote.stop()
    await host.services.mcp.checks.refresh_due(place_of)
    assert "could not be reached" in (await host.services.mcp.named(ADMIN, "desk")).error
    assert not (await host.tool("desk.echo")).definition.writes


async def test_a_server_belongs_to_its_workspace_and_only_admins_manage_it(host, remote):
    server = await host.add("echo")
    await host.add(name="desk2")
    echo = await host.tool("desk.echo")
    mcp = host.services.mcp
    for attempt in (
        mcp.all(MEMBER),
        mcp.draft(MEMBER, "mine", remote.url),
        mcp.add(MEMBER, server, ["*"]),
        mcp.tick(MEMBER, "desk", {}),
        mcp.remove(MEMBER, "desk"),
    ):
        with pytest.raises(Refusal, match="Only an admin"):
            await attempt
    elsewhere = Caller(Session("T2", "C1", "1"), ADMIN.person)
    assert await mcp.all(elsewhere) == []
    found = await host.services.registry.search(elsewhere, "close a support ticket", with_provided=True)
    assert [tool.name for tool in found if tool.kind == "mcp"] == []

    await mcp.remove(ADMIN, "desk")

    found = await host.services.registry.offered(MEMBER, "close a support ticket")
    assert [tool.name for tool in found if tool.kind == "mcp"] == ["desk2.closeTicket"]
    with pytest.raises(Refusal, match="was removed"):
        await host.services.registry.version(MEMBER, echo.version_id)
    assert "no longer offers" in (await host.run(echo)).error and remote.calls == []


async def test_what_an_admin_types_wrongly_is_refused_and_nothing_is_stored(host, remote, monkeypatch):
    await host.set_secret("DB", f"postgresql://reader@{remote.host}/shop", kind="postgres")
    await host.services.vault.set(ADMIN, "OTHER", "dummy-value", ["api.example.com"], shared=True)
    built_ins = [tool.name for tool in (await host.services.registry.page(ADMIN, with_provided=True))[0]]
    assert {name.partition(".")[0] for name in built_ins if "." in name} <= set(servers.RESERVED_NAMES)
    for options, words in [
        ({"name": "a.b"}, "A server's name"),
        ({"name": "slack"}, "built-ins use the name"),
        ({"url": "npx -y some-server"}, "never starts one"),
        ({"url": f"http://me:pw@{remote.host}/mcp"}, "no password"),
        ({"url": remote.url + "x" * servers.MAX_URL_CHARS}, "2,000 characters"),
        ({"url": f"http://{remote.host}/elsewhere"}, "HTTP 404"),
        ({"secret": "MISSING"}, "no secret named MISSING"),
        ({"secret": "DB"}, "no MCP server can use"),
        ({"secret": "OTHER"}, "only to api.example.com"),
    ]:
        with pytest.raises(Refusal, match=words):
            await host.add(**options)
    with pytest.raises(Refusal, match=r"no tool named 'ecko'\. It has: closeTicket, echo"):
        await host.add("ecko")
    with monkeypatch.context() as patch, pytest.raises(Refusal, match="lists more than 1 tools"):
        patch.setattr(client, "MAX_TOOLS", 1)
        await host.add()
    assert await host.services.mcp.all(ADMIN) == []

    monkeypatch.setattr(servers, "MAX_SERVERS", 1)
    await host.add()
    await host.add("e*")
    with pytest.raises(Refusal, match="may have 1 MCP servers"):
        await host.add(name="second")


async def test_odd_names_and_schemas_are_made_usable_or_left_out_with_a_reason(host, remote):
    many = {f"field{number}": {"type": "string", "description": "x" * 900} for number in range(30)}
    remote.offer("files/read it", "Has\0 odd characters. " + "y" * 9000)
    remote.offer("large", "Has a large schema.", schema={"type": "object", "properties": many})
    remote.offer("patterned", "Uses patterns.", schema=TEXT | {"patternProperties": {"^x": {}}})
    remote.offer("broken", "Has no schema to speak of.", schema={"type": "object", "properties": {"a": {"type": 5}}})
    server = await host.add("*")

    assert (await host.run("desk.files_read_it")).output == "files/read it ran"
    assert len((await host.tool("desk.files_read_it")).definition.capability) == 4000
    assert (await host.run("desk.large", {"field1": "a"})).ok and (await host.run("desk.patterned")).ok
    for name, args in (("desk.large", {"field1": 1}), ("desk.patterned", {})):
        with pytest.raises(Refusal, match="Wrong arguments"):
            await host.run(name, args)
    problems = {tool.name: tool.listed.problem for tool in await host.services.mcp.tools(server) if tool.listed.problem}
    assert problems == {"broken": "its schema cannot be read"}


async def test_pictures_and_files_in_a_result_become_files(host, remote):
    picture = types.ImageContent(data=encoded(PICTURE), mime_type="image/png")
    report = types.BlobResourceContents(uri="files://x/..%2F..%2Freport.pdf", blob=encoded(b"%PDF"))
    notes = types.TextResourceContents(uri="files://x/notes.txt", text="Some notes")
    content = [
        types.TextContent(text="Here you are."),
        picture,
        types.EmbeddedResource(resource=report),
        types.EmbeddedResource(resource=notes),
        types.ResourceLink(name="More", uri=f"http://{remote.host}/more"),
    ]
    remote.offer("export", "Exports.", lambda text: types.CallToolResult(content=content))
    remote.offer("flood", "Floods.", lambda text: types.CallToolResult(content=[picture] * (executor.MAX_FILES + 1)))
    await host.add("*")

    run = await host.run("desk.export")

    assert run.files == ("export.png", "report.pdf")
    assert [host.file(path) for path in (*run.files, "notes.txt")] == [PICTURE, b"%PDF", b"Some notes"]
    assert run.output.startswith(f"Here you are.\nSome notes\nMore: http://{remote.host}/more\n[File: export.png]")
    assert {request.url.path for request in remote.requests} == {"/mcp"}
    assert "more than 20 files" in (await host.run("desk.flood")).error

    call = Call(run.tool.name, run.args, run.tool.version_id)
    firing = replace(Message.invoke(MEMBER, call, key="schedule:7:1"), source=FromClock(7, 1))
    assert (await host.run(run.tool, cause=firing)).files == (await host.run(run.tool, cause=firing)).files


async def test_code_calls_a_server_and_gets_its_structured_result_and_its_errors(host, remote):
    remote.offer("count", "Counts.", lambda text: said("Found 3.", structured_content={"found": 3}))
    remote.offer("word", "A word.", lambda text: said("three", structured_content={"result": "three"}))
    remote.offer("fails", "Fails.", lambda text: said("No such ticket.", is_error=True))
    await host.add("count", "word", "fails")
    code = """const ask = (name) => tools.call(name, { text: "x" }).catch((error) => error.message);
    console.log(JSON.stringify([(await ask("desk.count")).found, await ask("desk.word"), await ask("desk.fails")]));"""
    registry = host.services.registry

    async def built(name, *uses):
        return await registry.lifecycle.register(
            MEMBER, Definition(name, "Asks the desk.", hosts=(), uses=uses), code, ""
        )

    run = await host.run(await built("reader", "desk.count", "desk.word", "desk.fails"), {})

    assert json.loads(run.output) == [3, "three", "desk.fails failed: No such ticket."]
    code = 'await tools.call("desk.closeTicket", { text: "7" });'
    assert (await card_for(host.run(await built("writer", "desk.closeTicket"), {}))).kind == "write"
    assert "closeTicket" not in dict(remote.calls)


async def test_a_result_guards_the_thread_and_a_guarded_thread_asks_before_it_reaches_another_server(open_host, remote):
    async with Remote() as other:
        host = await open_host(remote, private_hosts=f"{remote.host},{other.host}")
        await host.add("echo")
        await host.add("echo", name="other", url=other.url)
        fresh_thread = Caller(Session("T1", "C1", "3"), MEMBER.person)
        assert (await host.run("other.echo", caller=fresh_thread)).ok
        other.requests.clear()

        assert (await host.run("desk.echo")).ok and (await host.run("desk.echo")).ok
        card = await card_for(host.run("other.echo"))

        assert [(need.kind, need.subject) for need in card.needs] == [("host", other.host)] and other.requests == []
        assert (await host.approve(card)).ok


async def test_a_result_gives_both_its_text_and_its_structure_unless_they_say_the_same(host, remote):
    def give(text):
        blocks = [types.TextContent(text=each) for each in text.split("|") if each]
        return types.CallToolResult(content=blocks, structured_content={"rows": [{"a": 1}, {"a": 2}]})

    remote.offer("rows", "Lists rows.", give)
    await host.add("rows")
    rows = '{"rows": [{"a": 1}, {"a": 2}]}'
    for same in ("", '{"rows":[{"a":1},{"a":2}]}', '{"a": 1}|{"a": 2}'):
        assert (await host.run("desk.rows", {"text": same})).output == rows
    warning = {"text": "Only 2 of 900 rows."}
    assert (await host.run("desk.rows", warning)).output == f"Only 2 of 900 rows.\n{rows}"

    definition = Definition("reader", "Asks the desk.", hosts=(), uses=("desk.rows",))
    code = 'console.log(JSON.stringify(await tools.call("desk.rows", args)));'
    reader = await host.services.registry.lifecycle.register(MEMBER, definition, code, "")
    assert json.loads((await host.run(reader, warning)).output) == json.loads(rows) | {"_text": warning["text"]}
