"""A change that alters what an earlier call gives reaches others only through its owner."""

from dataclasses import replace

import pytest

from tendril_bot.sandbox import Folder
from tests.registry.cast import ANA, BEN, public

GROSS = "console.log(args.net * 1.19);"
TO_NAN = {"old": "1.19", "new": "(1 + args.rate)"}
NOISE = "console.log(crypto.randomUUID());"


async def test_each_kept_call_is_compared_again_after_every_accepted_change(client):
    ana = public(ANA)
    await client.build(ana, "gross", GROSS, {"net": 100})
    await client.run(public(BEN), "gross", net=200)
    told = await client.edit(ana, "gross", TO_NAN, args={"net": 100, "rate": 0.5})
    assert 'Its output for {"net": 100} has changed:\nBefore | Now\n119    | NaN' in told
    assert "238    | NaN" in told
    assert await client.run(public(BEN), "gross", net=100) == "119"

    # The call that proves a change is compared too.
    assert "119    | 107" in await client.build(ana, "gross", "console.log(args.net * 1.07);", {"net": 100})
    await client.services.approvals.decide(ana, client.progress.approvals[0].id, approve=True)
    assert "214    | 0" in await client.build(ana, "gross", "console.log(0);", {"net": 5})


@pytest.mark.parametrize(
    ("old", "new", "is_held"),
    [
        (GROSS, "console.log(119 * args.net / 100);", False),
        (NOISE, "console.log(Math.random());", False),
        (NOISE + GROSS, f"{NOISE} {GROSS} // again", False),
        (NOISE + GROSS, NOISE + "console.log(NaN);", True),
        (GROSS, GROSS + NOISE, True),
        ("Deno.writeTextFileSync('out/a.csv', '119');", "Deno.writeTextFileSync('out/a.csv', 'NaN');", True),
        ("Deno.writeFileSync('out/a', Uint8Array.of(255));", "Deno.writeFileSync('out/a', Uint8Array.of(254));", True),
    ],
    ids=["same", "varies", "varies in part", "steady part", "more", "text file", "other file"],
)
async def test_only_what_the_old_version_gives_steadily_counts(client, old, new, is_held):
    await client.build(public(ANA), "gross", old, {"net": 100})
    await client.build(public(ANA), "gross", new, {"net": 1})
    assert bool(client.progress.approvals) == is_held
    assert (await client.registry.get(public(BEN), "gross")).version == (1 if is_held else 2)


async def test_a_call_is_checked_on_a_copy_of_its_file_and_a_long_output_shows_where_it_differs(client):
    ana = public(ANA)
    folder = Folder(client.services.settings.session_dir(ana.session), client.services.settings)
    folder.write("März.csv", b"47.11")
    code = "console.log('same\\n'.repeat(50) + await Deno.readTextFile(args.path));"
    await client.build(ana, "total", code, {"path": "März.csv"})
    change = {"old": "path));", "new": "path) * 100); if (!args.keep) await Deno.remove(args.path);"}
    told = await client.edit(ana, "total", change, args={"path": "März.csv", "keep": True})
    assert "Before | Now\n47.11  | 4711\n… and 50 other lines" in told
    assert folder.read("März.csv", 5) == b"47.11"


async def test_outsiders_do_not_see_the_kept_calls_and_the_owner_does(client):
    await client.build(public(ANA), "gross", GROSS, {"net": 100})
    told = await client.edit(replace(public(ANA, "2"), has_outsiders=True), "gross", TO_NAN, args={"net": 1, "rate": 1})
    shown = f"{told} {[(event.title, event.detail) for event in client.events]}"
    assert "119" not in shown and '"net": 100' not in shown
    assert "119    | NaN" in client.progress.runs[0].tool.held


async def test_a_definition_alone_keeps_the_code(client):
    ana = public(ANA)
    await client.build(ana, "gross", GROSS, {"net": 100}, hosts=[], triggers=["add tax"])
    assert await client.register(ana, definition={"name": "gross", "capability": "Adds VAT."}) == (
        "Stored gross v2.\nIt is in use."
    )
    tool = await client.registry.get(public(BEN), "gross")
    assert (tool.definition.capability, tool.definition.triggers) == ("Adds VAT.", ("add tax",))
    assert await client.registry.source(tool) == GROSS

    stricter = {"type": "object", "required": ["rate"]}
    assert "It now fails with" in await client.register(ana, definition={"name": "gross", "parameters": stricter})
    wider = {"name": "gross", "hosts": ["example.com"]}
    assert "It is a draft" in await client.register(public(ANA, "2"), definition=wider)
    assert "owner accepts" in await client.register(public(BEN), definition={"name": "gross", "capability": "Mine."})
    for name in ("gross", "unknown"):
        assert "`code` is missing" in await client.register(public(ANA, "3"), definition={"name": name})
    assert (await client.registry.get(public(ANA, "3"), "gross")).version == 2
