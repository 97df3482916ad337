"""The three tools, called with no model and no transport, on the real runner and sandbox."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tendril_bot.domain import Act, Refusal
from tendril_bot.registry import lifecycle, parse_definition
from tests.registry.cast import ADMIN, ANA, BEN, dm, listed, operator, private_channel, public

NUMBER = {"type": "object", "properties": {"n": {"type": "number"}}}
DOUBLE = "console.log(args.n * 2);"
NO_NEGATIVES = {"old": "console", "new": "if (args.n < 0) throw new Error('negative');\nconsole"}


def test_the_three_tools_need_no_strands():
    probe = "import sys, tendril_bot.agent.toolbox, tendril_bot.agent.scope; sys.exit('strands' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0


async def test_a_one_off_stays_in_its_thread_and_goes_with_it(client, db, monkeypatch):
    ana = public(ANA)
    assert await client.register(ana, code=DOUBLE, args={"n": 21}, keep=False) == "42"
    assert await client.register(ana, edits=[{"old": "2", "new": "3"}], args={"n": 2}) == "6"
    assert await client.run(ana, "one_off", n=5) == "15"
    [run] = client.progress.runs
    assert "no tool named" in await client.run(public(ANA, "2"), "one_off", n=5)
    with pytest.raises(Refusal, match="not available"):
        await client.registry.version(public(ANA, "2"), run.tool.version_id)
    for caller in (ana, operator()):
        assert await listed(client.registry, caller) == []
        assert await client.registry.search(caller, "one-off script") == []
    assert len(await db.audit.entries("T1", action="ran", subject="one_off")) == 3

    monkeypatch.setattr(lifecycle, "ONE_OFF_VERSIONS", 2)
    for name in ("first", "second"):
        await client.register(ana, definition={"name": name}, code=DOUBLE, keep=False)
    assert "no tool named" in await client.run(ana, "one_off")
    assert await client.run(ana, "first", n=1) == "2"

    await db.sessions.delete([ana.session])
    assert await db.all("SELECT 1 FROM versions WHERE session = ?", (ana.session.id,)) == []


async def test_edits_inherit_the_definition_and_must_match_once(client):
    ana = public(ANA)
    await client.build(ana, "double", DOUBLE, {"n": 1}, parameters=NUMBER, hosts=[], triggers=["twice"])
    before = await client.registry.get(ana, "double")
    assert "not in the source" in await client.edit(ana, "double", {"old": "* 2", "new": ""}, {"old": "?", "new": ""})
    assert "more than once" in await client.edit(ana, "double", {"old": "o", "new": "0"})
    assert "must be a list" in await client.edit(ana, "double", {"old": "", "new": "x"})
    assert "more than 50" in await client.edit(ana, "double", *[{"old": "2", "new": "2"}] * 51)
    assert "not both" in await client.register(ana, code=DOUBLE, edits=[NO_NEGATIVES])
    assert "no source to edit" in await client.edit(ana, "schedule", NO_NEGATIVES)

    twice = ({"old": "* 2", "new": "* 3"}, {"old": "* 3", "new": "+ args.n"})
    assert await client.edit(ana, "double", *twice, args={"n": 4}, capability="Adds.") == "Stored double v2.\n8"
    after = await client.registry.get(public(BEN), "double")
    assert after.definition == replace(before.definition, capability="Adds.")
    assert await client.registry.source(after) == "console.log(args.n + args.n);"


async def test_uses_are_validated_and_never_reach_a_private_tool(client):
    ana = public(ANA)
    calling = "console.log(await tools.call('double', args) + 1);"
    await client.build(dm(ANA), "double", "console.log(1000);")
    assert "no tool named 'double'" in await client.build(ana, "odd", calling, uses=["double"])
    await client.build(dm(ANA), "mine", calling, uses=["double"])
    with pytest.raises(Refusal, match="cannot use a private one"):
        await client.registry.management.share(dm(ANA), "mine")

    await client.build(ana, "double", DOUBLE, {"n": 1})
    await client.build(ana, "odd", calling, {"n": 1}, uses=["double"])
    assert await client.run(dm(ANA), "mine", n=3) == "1001"
    assert await client.run(dm(ANA), "odd", n=3) == "7"
    parent, child = [event for event in client.events if isinstance(event, Act)]
    assert (child.title, child.parent) == ("Called double v1", parent.step)

    assert "double → odd → double" in await client.build(ana, "double", DOUBLE, uses=["odd"])
    assert "odd → odd" in await client.build(ana, "odd", calling, uses=["odd"])
    removed = await client.registry.management.remove(ana, "double")
    assert await client.registry.uses.users_of(operator(), removed) == ["odd"]


async def test_a_change_that_breaks_earlier_arguments_stays_in_its_thread(client):
    ana = public(ANA)
    await client.build(ana, "double", DOUBLE, {"n": 1}, parameters=NUMBER)
    await client.run(public(BEN), "double", n=-7)
    given = {"definition": {"name": "double"}, "edits": [NO_NEGATIVES], "args": {"n": 2}, "final": True}
    report = await client.call(ana, "registerCapability", **given)
    assert 'It now fails with {"n": -7}' in report.text and "negative" in report.text
    assert report.answer is None
    [card] = client.progress.approvals
    assert "negative" in await client.run(ana, "double", n=-1)
    assert await client.run(public(ANA, "2"), "double", n=-1) == "-2"

    await client.services.approvals.decide(ana, card.id, approve=True)
    assert "negative" in await client.run(public(BEN), "double", n=-1)
    assert await client.edit(ana, "double", {"old": "* 2", "new": "* 2.0"}, args={"n": 3}) == "Stored double v3.\n6"

    renamed = {"type": "object", "properties": {"number": {"type": "number"}}}
    told = await client.build(ana, "double", "console.log(args.number);", {"number": 1}, parameters=renamed)
    assert "It no longer takes n." in told
    assert (await client.registry.get(public(BEN), "double")).version == 3


async def test_a_check_leaves_no_trace_and_uses_no_private_arguments(client, site):
    ana = public(ANA)
    counting = "const runs = (await state.get('runs') ?? 0) + 1; await state.set('runs', runs); console.log(runs);"
    await client.build(ana, "tally", counting, {"n": 1})
    await client.run(dm(BEN), "tally", n=-1)
    writing = {"old": "const runs", "new": "await Deno.writeTextFile(`${args.n}.txt`, 'x'); const runs"}
    assert "only in this thread" not in await client.edit(ana, "tally", NO_NEGATIVES, writing, args={"n": 2})
    assert "Checked tally v2 against 1 earlier run" in [event.title for event in client.events]
    assert [path.name for path in client.services.settings.data_dir.rglob("?.txt")] == ["2.txt"]
    assert await client.run(public(BEN), "tally", n=2) == "3"

    await client.build(ana, "send", "await fetch(args.url, { method: 'POST' });", {"url": f"{site.url}/first"})
    await client.approve(ana)
    await client.edit(ana, "send", {"old": "});", "new": "}); console.log('sent');"}, args={"url": f"{site.url}/next"})
    await client.approve(ana)
    assert [path for _, path, _ in site.hits] == ["/first", "/next"]
    assert (await client.registry.get(public(BEN), "send")).version == 2


async def test_a_match_shows_hosts_writes_and_an_example_that_its_audience_saw(client):
    await client.build(public(ANA), "double", DOUBLE, {"n": 1}, parameters=NUMBER, hosts=["example.com"])
    await client.run(dm(ANA), "double", n=2)
    await client.approve(dm(ANA))
    await client.run(private_channel(ANA), "double", n=3)
    await client.approve(private_channel(ANA))
    await client.run(operator(), "double", n=4)
    await client.run(public(ANA), "double", n=5, padding="x" * 200)
    await client.run(public(ANA), "double", n=6, key="ghp_" + "x" * 36)
    await client.run(public(ANA), "double", n="failed")
    askers = (public(BEN), dm(BEN), dm(ANA), private_channel(BEN), replace(public(BEN), has_outsiders=True))
    examples = [(await client.match(caller, "double")).get("example") for caller in askers]
    assert examples == [{"n": 1}, {"n": 1}, {"n": 2}, {"n": 3}, None]
    assert (await client.match(public(BEN), "double"))["hosts"] == "example.com"

    await client.registry.management.forget("T1", ANA.id)
    assert (await client.match(dm(ANA), "double"))["example"] == {"n": 1}

    definition = parse_definition({"name": "send", "capability": "Sends.", "writes": True})
    await client.registry.lifecycle.register(public(BEN), definition, DOUBLE, "")
    match = await client.match(public(BEN), "send")
    assert (match["hosts"], match["writes"]) == ("any", True)


async def test_standard_tools_lie_beneath_a_workspaces_own(client, site, tmp_path):
    ana = public(ANA)
    standard = {"read_page", "read_file", "summarise_table", "draw_chart"}
    for caller in (ana, public(ANA, workspace="T2")):
        assert await listed(client.registry, caller) == []
        assert standard < {tool.name for tool in (await client.registry.page(caller, with_provided=True))[0]}
    assert await client.registry.search(ana, "plot a chart") == []
    assert (await client.registry.search(ana, "plot a chart", with_provided=True))[0].name == "draw_chart"
    assert (await client.registry.exchange.export_folder(operator(), tmp_path / "out")).exported == 0
    with pytest.raises(Refusal, match="Tendril provides"):
        await client.registry.management.remove(public(ADMIN), "read_page")

    await client.build(ana, "read_page", "console.log('ours');")
    assert await client.run(public(BEN), "read_page") == "ours"
    offered = await client.registry.offered(public(BEN), "read this web page", ["read_page"])
    assert [tool.owner for tool in offered if tool.name == "read_page"] == [ANA.id]
    await client.registry.management.remove(ana, "read_page")
    assert "page /a" in await client.run(public(BEN), "read_page", url=f"{site.url}/a")


async def test_code_that_does_nothing_or_holds_a_token_displaces_nothing(client, db):
    ana = public(ANA)
    await client.build(ana, "double", DOUBLE, {"n": 1})
    exported = "export default async function (args) { return args.n * 2; }"
    for code in (exported, f"const unused = Date.now();\n{exported}"):
        await client.build(ana, "double", code, {"n": 1})
        assert not any(run.ok for run in client.progress.runs)
        assert (await client.registry.get(public(BEN), "double")).version == 1

    token = "ghp_" + "x" * 36
    attempts = [
        {"definition": {"name": "leak", "capability": "Leaks."}, "code": f"const key = '{token}' {{"},
        {"definition": {"name": "leak", "capability": f"Uses {token}"}, "code": DOUBLE},
        {"definition": {"name": "double"}, "edits": [{"old": "args.n", "new": f"'{token}'"}]},
        {"code": f"console.log('{token}');", "keep": False},
    ]
    for given in attempts:
        told = await client.register(ana, **given)
        assert "a GitHub token" in told and token not in told + repr(client.events)
        assert "Revoke" in client.progress.notices[0]
    assert await db.all("SELECT 1 FROM tools WHERE name IN ('leak', 'one_off')") == []


async def test_privacy_is_looked_up_again_before_anything_is_published_or_learned(client):
    class TurnedPrivate:
        async def refreshed(self, caller):
            return replace(caller, audience=f"channel:{caller.session.channel}")

    stale = replace(public(ANA), lookup=TurnedPrivate())
    await client.build(public(BEN), "double", DOUBLE, {"n": 1})
    await client.run(stale, "double", n=2)
    await client.build(stale, "salary", DOUBLE)
    assert await listed(client.registry, public(BEN)) == ["double v1"]
    assert (await client.match(public(BEN), "double"))["example"] == {"n": 1}
