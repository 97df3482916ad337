import json

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.registry import ExportReport, ImportReport
from tendril_bot.store.audit import Audit
from tests.registry.cast import ADMIN, ANA, BEN, build, dm, draft, exchange_folder, listed, operator, public

ADD = {
    "name": "add",
    "capability": "Adds two numbers.",
    "triggers": ["une somme à faire"],
    "suppression": [],
    "tool_path": "add.ts",
    "created": "2026-04-11",
    "created_by": "user",
    "version": "1.2.0",
    "colour": "green",
}
CODE = "console.log(args.a + args.b)\r\n"


@pytest.fixture
def folder(tmp_path):
    return exchange_folder(tmp_path / "in", [ADD], {"add.ts": CODE})


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("index", ["index.json", "tools/index.json"])
@pytest.mark.parametrize("file", ["add.ts", "tools/add.ts"])
@pytest.mark.parametrize("tool_path", ["add.ts", "tools/add.ts", "tools\\add.ts", None])
async def test_every_desktop_layout(registry, tmp_path, index, file, tool_path):
    folder = exchange_folder(tmp_path / "in", [ADD | {"tool_path": tool_path}], {file: "\ufeff" + CODE}, index)
    assert await registry.exchange.import_folder(operator(), folder) == ImportReport(added=1)
    assert await registry.source(await registry.get(public(ANA), "add")) == CODE


async def test_repeating_changes_nothing_and_an_edit_adds_a_version(registry, folder, settings, db):
    await registry.exchange.import_folder(operator(), folder)
    before = contents(settings.workspace_dir("T1"))
    assert await registry.exchange.import_folder(operator(), folder) == ImportReport(unchanged=1)
    assert contents(settings.workspace_dir("T1")) == before
    assert [each["action"] for each in await Audit(db).entries("T1")] == ["imported"]
    (folder / "add.ts").write_text("edited()")
    assert await registry.exchange.import_folder(operator(), folder) == ImportReport(added=1, replaced=["add"])
    assert await listed(registry, public(ANA)) == ["add v2"]


@pytest.mark.sqlite_only
async def test_a_source_edited_in_place_is_not_rolled_back_to_and_spoils_no_export(registry, settings, tmp_path):
    for name in ("add", "other"):
        await build(registry, public(ANA), name)
    [source] = settings.data_dir.rglob("add.ts")
    source.write_text("edited()")
    report = await registry.exchange.export_folder(operator(), tmp_path / "out")
    assert report.exported == 1 and "add v1 was changed on disk" in report.problems[0]
    with pytest.raises(Refusal, match="may hold the last good copy"):
        await registry.exchange.export_folder(operator(), tmp_path / "out")
    await registry.exchange.import_folder(operator(), source.parent)
    with pytest.raises(Refusal, match="add v2 stays current"):
        await registry.management.rollback(operator(), "add")


async def test_export_writes_over_its_own_index_and_not_over_another(registry, folder):
    await build(registry, public(ANA), "ours")
    before = contents(exchange_folder(folder, [ADD, ADD | {"name": "ours"}], {}))
    with pytest.raises(Refusal, match="lists other tools"):
        await registry.exchange.export_folder(operator(), folder)
    assert contents(folder) == before
    await registry.exchange.import_folder(operator(), folder)
    await registry.management.remove(operator(), "ours")
    assert await registry.exchange.export_folder(operator(), folder) == ExportReport(exported=1)


@pytest.mark.sqlite_only
async def test_importing_again_mends_a_lost_source(registry, folder, settings):
    await registry.exchange.import_folder(operator(), folder)
    next(settings.data_dir.rglob("add.ts")).unlink()
    with pytest.raises(Refusal, match="from a backup"):
        await registry.source(await registry.get(operator(), "add"))
    await registry.exchange.import_folder(operator(), folder)
    assert await registry.source(await registry.get(operator(), "add")) == CODE


async def test_bad_entries_are_named_and_good_ones_kept(open_registry, tmp_path):
    registry = await open_registry(max_code_kb=1)
    outside = tmp_path / "outside.ts"
    outside.write_text("secret()")
    bad = [
        ({"name": "schedule"}, "reserved for a built-in"),
        ({"name": "Bad Name"}, "not a valid tool name"),
        ({"tool_path": "../outside.ts"}, "leads out of the folder"),
        ({"tool_path": str(outside)}, "leads out of the folder"),
        ({"tool_path": "link.ts"}, "leads out of the folder"),
        ({"tool_path": "gone.ts"}, "is missing"),
        ({"tool_path": "a\0.ts"}, "Cannot read"),
        ({"tool_path": 7}, "not a valid `tool_path`"),
        ({"tool_path": "latin.ts"}, "not UTF-8"),
        ({"tool_path": "big.ts"}, "over 1 KB"),
        ({"tool_path": "remote.ts"}, "Cannot import 'https://modules.test/a.ts'"),
        ({"audience": "user:../x"}, "not a valid `audience`"),
        ({"disabled": "no"}, "true or false"),
        ({"name": "add"}, "earlier entry"),
    ]
    entries = [ADD, *(ADD | {"name": "bad"} | fields for fields, _ in bad), "text", ADD | {"name": "last"}]
    folder = exchange_folder(tmp_path / "in", entries, {"add.ts": CODE, "latin.ts": b"\xe9", "big.ts": "x" * 1025})
    (folder / "remote.ts").write_text('import "https://modules.test/a.ts"')
    (folder / "link.ts").symlink_to(outside)
    *problems, not_an_object = (await registry.exchange.import_folder(operator(), folder)).problems
    for number, (problem, (fields, reason)) in enumerate(zip(problems, bad, strict=True), start=2):
        assert problem.startswith(f"Entry {number} ({fields.get('name', 'bad')!r})") and reason in problem
    assert "must be a JSON object" in not_an_object
    assert await listed(registry, public(ANA)) == ["add v1", "last v1"]


@pytest.mark.parametrize(("index", "message"), [(None, "no index.json"), ("{", "valid JSON"), ("{}", "no list of")])
async def test_a_bad_index(registry, tmp_path, index, message):
    if index:
        (tmp_path / "index.json").write_text(index)
    with pytest.raises(Refusal, match=message):
        await registry.exchange.import_folder(operator(), tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_an_index_saved_on_windows(registry, folder, encoding):
    (folder / "index.json").write_text(json.dumps({"capabilities": [ADD]}, ensure_ascii=False), encoding)
    await registry.exchange.import_folder(operator(), folder)
    assert (await registry.get(operator(), "add")).definition.triggers == ("une somme à faire",)


async def test_members_cannot_import(registry, folder):
    with pytest.raises(Refusal, match="Only the operator"):
        await registry.exchange.import_folder(public(BEN), folder)


async def test_the_first_recorded_packages_stay(registry, folder):
    await registry.exchange.import_folder(operator(), folder)
    tool = await registry.get(operator(), "add")
    assert tool.packages is None
    for packages in ("first", "second"):
        await registry.lifecycle.pin_packages(tool, packages)
    assert (await registry.get(operator(), "add")).packages == "first"


async def test_a_desktop_entry_comes_back_as_it_was(registry, folder, tmp_path):
    await registry.exchange.import_folder(operator(), folder)
    await registry.exchange.export_folder(operator(), tmp_path / "out")
    assert json.loads((tmp_path / "out" / "index.json").read_bytes()) == {"version": "1.0.0", "capabilities": [ADD]}


async def test_export_then_import_is_lossless(registry, folder, tmp_path):
    await registry.exchange.import_folder(operator(), folder)
    await registry.lifecycle.pin_packages(await registry.get(operator(), "add"), '{"npm:x": "1.2.3"}')
    await build(registry, dm(ANA), code="mine()", hosts=[], parameters={"type": "object"})
    await build(registry, public(BEN), "post", hosts=["*.example.com"], secrets=["TOKEN"], writes=True)
    await registry.management.set_disabled(public(ADMIN), "post", True)
    await draft(registry, public(BEN), "unproven")

    assert await registry.exchange.export_folder(operator(), tmp_path / "one", with_private=True) == ExportReport(
        exported=3, private=1
    )
    assert await registry.exchange.import_folder(operator(), tmp_path / "one") == ImportReport(unchanged=3)
    assert await registry.exchange.import_folder(operator("T2"), tmp_path / "one") == ImportReport(added=3)
    await registry.exchange.export_folder(operator("T2"), tmp_path / "two", with_private=True)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    for old, new in zip((await registry.page(operator()))[0], (await registry.page(operator("T2")))[0], strict=True):
        for field in ("definition", "sha256", "audience", "owner", "packages", "disabled"):
            assert getattr(old, field) == getattr(new, field)


@pytest.mark.sqlite_only
async def test_export_refuses_a_bad_place(registry, settings, folder):
    await build(registry, public(ANA))
    for place, message in (
        (next(settings.data_dir.rglob("add.ts")).parent, "own files"),
        (folder / "add.ts", "writable"),
    ):
        with pytest.raises(Refusal, match=message):
            await registry.exchange.export_folder(operator(), place)
