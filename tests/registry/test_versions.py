import asyncio
import shlex
from pathlib import Path

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.registry import Health, UnknownTool
from tendril_bot.store.audit import Audit
from tests.registry.cast import ADMIN, ANA, BEN, build, dm, draft, found, listed, operator, public


async def test_a_draft_stays_in_its_thread_until_it_works(registry):
    here, there = public(ANA), public(ANA, "2")
    tool = await registry.lifecycle.record_run(here, await draft(registry, here), False, "boom")
    assert await registry.get(here, "add") == tool
    assert (await found(registry, here, "add"), await listed(registry, here)) == (["add"], ["add v1"])
    assert (await found(registry, there, "add"), await listed(registry, there)) == ([], [])
    with pytest.raises(UnknownTool):
        await registry.get(there, "add")
    with pytest.raises(Refusal):
        await registry.version(there, tool.version_id)

    released = await registry.lifecycle.record_run(here, tool, True, "")
    assert (released.status, released.is_current, released.owner) == ("released", True, ANA.id)
    assert await registry.search(there, "add") == [released]


async def test_a_failed_repair_displaces_nothing(registry):
    working = await build(registry, public(ANA))
    repair = await registry.lifecycle.record_run(
        public(ANA), await draft(registry, public(ANA), code="throw 1"), False, "boom"
    )
    assert await registry.search(public(ANA), "add") == [repair]
    assert await registry.get(public(BEN), "add") == working
    assert await registry.history(public(BEN), "add") == [working]
    assert await registry.history(public(ANA), "add") == [repair, working]
    assert (await registry.health(public(BEN), [working]))[working.id].last_error is None

    fixed = await build(registry, public(ANA, "2"))
    assert await registry.get(public(ANA), "add") == fixed


async def test_a_late_run_of_an_abandoned_draft_displaces_nothing(registry):
    abandoned = await draft(registry, public(ANA))
    newer = await build(registry, public(ANA))
    assert (await registry.lifecycle.record_run(public(ANA), abandoned, True, "")).status == "draft"
    assert await registry.get(public(ANA), "add") == newer


async def test_the_first_to_succeed_owns_the_name(registry):
    first = await draft(registry, public(ANA))
    assert (await build(registry, public(BEN))).owner == BEN.id
    late = await registry.lifecycle.record_run(public(ANA), first, True, "")
    assert (late.status, late.owner) == ("proposed", BEN.id)
    assert await registry.get(public(ANA), "add") == late


async def test_many_threads_build_one_name_at_once(open_registry):
    registries = [await open_registry(), await open_registry()]
    tools = await asyncio.gather(*(build(registries[n % 2], public(ANA, str(n)), code=f"f({n})") for n in range(20)))
    assert sorted(tool.version for tool in tools) == list(range(1, 21))
    assert [await registries[0].source(tool) for tool in tools] == [f"f({n})" for n in range(20)]


@pytest.mark.parametrize(("author", "decider"), [(BEN, ANA), (BEN, ADMIN), (ADMIN, ANA)])
async def test_a_change_by_someone_else_waits_for_consent(registry, author, decider):
    original = await build(registry, public(ANA))
    change = await build(registry, public(author), code="console.log(2)", hosts=["example.com"])
    assert change.status == "proposed"
    assert await registry.get(public(author), "add") == change
    assert await registry.get(public(author, "2"), "add") == original
    diff = await registry.diff(change)
    assert "-console.log(1)\n+console.log(2)" in diff and '+    "example.com"' in diff
    with pytest.raises(Refusal, match="owner or an admin"):
        await registry.lifecycle.accept(public(BEN), change.version_id)

    accepted = await registry.lifecycle.accept(dm(decider), change.version_id)
    assert (accepted.is_current, accepted.owner) == (True, ANA.id)
    assert await registry.get(public(ANA), "add") == accepted


@pytest.mark.parametrize("clicks", [("decline", "accept"), ("accept", "decline")], ids="-".join)
async def test_a_proposal_is_decided_once(registry, clicks):
    original = await build(registry, public(ANA))
    await draft(registry, public(BEN))
    change = await build(registry, public(BEN))
    decisions = [getattr(registry.lifecycle, click)(public(ANA), change.version_id) for click in clicks]
    outcomes = await asyncio.gather(*decisions, return_exceptions=True)

    # On PostgreSQL each click has its own connection, so either may come first.
    [refusal] = [outcome for outcome in outcomes if isinstance(outcome, Refusal)]
    [decided] = [outcome for outcome in outcomes if outcome is not refusal]
    word, current = {"declined": ("declined", original), "released": ("accepted", decided)}[decided.status]
    assert f"already {word}" in str(refusal)
    assert await registry.get(public(BEN), "add") == current


async def test_the_operator_needs_no_consent(registry):
    await build(registry, public(ANA))
    change = await build(registry, operator())
    assert (change.is_current, change.owner) == (True, ANA.id)


async def test_rollback_skips_a_version_that_was_rolled_back(registry):
    ana = public(ANA)
    await build(registry, ana)
    bad = await build(registry, ana)
    assert (await registry.management.rollback(ana, "add")).version == 1
    assert not (
        await registry.lifecycle.record_run(ana, await registry.version(ana, bad.version_id), True, "")
    ).is_current
    await build(registry, ana)
    assert (
        await registry.search(ana, "add")
        != [await registry.management.rollback(ana, "add")]
        == await registry.search(ana, "add")
    )
    with pytest.raises(Refusal, match="add v1 has no earlier"):
        await registry.management.rollback(ana, "add")


@pytest.mark.parametrize("action", ["remove", "rollback", "restore"])
async def test_a_bystander_cannot_manage(registry, action):
    await build(registry, public(ANA))
    await build(registry, public(ANA))
    if action == "restore":
        await registry.management.remove(public(ANA), "add")
    with pytest.raises(Refusal, match="owner or an admin"):
        await getattr(registry.management, action)(public(BEN), "add")
    assert (await getattr(registry.management, action)(public(ADMIN), "add")).is_current


async def test_removal_is_immediate_and_undoable(registry):
    ana = public(ANA)
    tool = await build(registry, ana)
    assert await found(registry, ana, "add") == ["add"]
    await registry.management.remove(ana, "add")
    assert (await found(registry, ana, "add"), await listed(registry, ana)) == ([], [])
    with pytest.raises(Refusal, match="was removed"):
        await registry.version(ana, tool.version_id)
    await draft(registry, public(BEN))
    assert await registry.management.restore(ana, "add") == tool
    assert await registry.search(ana, "add") == [tool]
    with pytest.raises(Refusal, match="No removed tool"):
        await registry.management.restore(ana, "add")


async def follow_the_advice(registry, refusal):
    *_, folder, _, workspace = shlex.split(str(refusal.value).partition("tendril tools import")[2])
    return await registry.exchange.import_folder(operator(workspace), Path(folder))


async def test_a_removed_name_can_be_taken_and_nothing_is_lost(registry):
    await build(registry, public(ANA), code="old()")
    await registry.management.remove(public(ANA), "add")
    newer = await build(registry, public(BEN))
    assert (newer.version, newer.owner) == (1, BEN.id)
    with pytest.raises(Refusal, match="newer tool has taken") as refusal:
        await registry.management.restore(public(ANA), "add")
    if "tendril tools restore add --as-next-version" in str(refusal.value):
        await registry.management.restore_as_next_version(operator(), "add")
    else:
        await follow_the_advice(registry, refusal)
    assert await registry.source(await registry.get(public(ANA), "add")) == "old()"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("make", [build, draft])
async def test_an_edit_on_disk_is_reported_with_a_command_that_works(registry, settings, make):
    tool = await make(registry, dm(ANA))
    (file,) = settings.data_dir.rglob("add.ts")
    file.write_text("edited()")
    with pytest.raises(Refusal, match="changed on disk") as refusal:
        await registry.source(tool)
    assert (await follow_the_advice(registry, refusal)).added == 1
    edited = await registry.get(dm(ANA), "add")
    assert (await registry.source(edited), edited.owner, edited.packages) == ("edited()", ANA.id, None)
    assert await listed(registry, public(BEN)) == []


@pytest.mark.sqlite_only
async def test_the_data_folder_may_move(registry, open_registry, settings, tmp_path):
    tool = await build(registry, public(ANA))
    moved = await open_registry(data_dir=settings.data_dir.rename(tmp_path / "moved"))
    assert await moved.source(tool) == "console.log(1)"


async def test_only_admins_disable(registry, settings):
    tool = await build(registry, public(ANA))
    with pytest.raises(Refusal, match="Only an admin"):
        await registry.management.set_disabled(public(ANA), "add", True)
    await registry.management.set_disabled(public(ADMIN), "add", True)
    assert (await registry.version(public(ANA), tool.version_id)).disabled
    assert await found(registry, public(ANA), "add") == []
    for caller in (public(ANA), dm(ANA)):
        with pytest.raises(Refusal, match="has disabled"):
            await draft(registry, caller)
    assert len(list(settings.data_dir.rglob("*.ts"))) == (0 if settings.database_url else 1)
    await registry.management.set_disabled(public(ADMIN), "add", False)
    assert await found(registry, public(ANA), "add") == ["add"]


async def test_a_disabled_tool_is_neither_rolled_back_nor_changed_by_accepting(registry):
    await build(registry, public(ANA))
    current = await build(registry, public(ANA))
    proposal = await build(registry, public(BEN))
    await registry.management.set_disabled(public(ADMIN), "add", True)
    with pytest.raises(Refusal, match="has disabled"):
        await registry.management.rollback(public(ANA), "add")
    with pytest.raises(Refusal, match="has disabled"):
        await registry.lifecycle.accept(public(ANA), proposal.version_id)
    await registry.management.set_disabled(public(ADMIN), "add", False)
    assert await registry.get(public(ADMIN), "add") == current


async def test_code_limits(open_registry):
    registry = await open_registry(max_code_kb=1)
    await draft(registry, public(ANA), code="é" * 512)
    for code, message in (("é" * 513, "TENDRIL_MAX_CODE_KB"), (" \n", "empty"), ("'\ud83d'", "surrogate")):
        with pytest.raises(Refusal, match=message):
            await draft(registry, public(ANA), code=code)


async def test_health(registry):
    unused, tool = await draft(registry, public(ANA), "unused"), await build(registry, public(ANA))
    for ok, error in ((False, "first"), (False, "x" * 600), (True, "")):
        await registry.lifecycle.record_run(public(BEN), tool, ok, error)
    health = await registry.health(public(ANA), [tool, unused])
    assert health[unused.id] == Health()
    assert health[tool.id] == Health(4, 2, health[tool.id].last_used, "x" * 500)
    assert health[tool.id].last_used >= tool.created_at


async def test_pages(open_registry):
    registry = await open_registry(list_limit=2)
    tools = {name: await build(registry, public(ANA), name) for name in "cab"}
    assert await registry.page(public(BEN)) == ([tools["a"], tools["b"]], 3)
    assert await registry.page(public(BEN), 1, 9) == ([tools["b"], tools["c"]], 3)
    assert await registry.page(public(BEN), 7) == ([], 3)


async def test_an_unknown_name_gives_the_nearest(registry):
    for name in ("get_weather", "fetch_url", "add"):
        await build(registry, public(ANA), name)
    for asked, nearest in (("weather_report_for_city", ["get_weather"]), ("fetchURL", ["fetch_url"]), ("\ud83d", [])):
        with pytest.raises(UnknownTool) as unknown:
            await registry.get(public(ANA), asked)
        assert unknown.value.nearest == nearest


async def test_every_change_is_audited(registry, db):
    await build(registry, dm(ANA))
    await registry.management.share(dm(ANA), "add")
    for decide in (registry.lifecycle.accept, registry.lifecycle.decline):
        await decide(public(ANA), (await build(registry, public(BEN))).version_id)
    for action in (registry.management.rollback, registry.management.remove, registry.management.restore):
        await action(public(ANA), "add")
    for disabled in (True, False):
        await registry.management.set_disabled(public(ADMIN), "add", disabled)
    assert " ".join(f"{each['action']}{each['version']}" for each in await Audit(db).entries("T1")) == (
        "built1 released1 shared1 released1 built2 proposed2 accepted2 built3 proposed3 declined3"
        " rolled_back1 removed1 restored1 disabled1 enabled1"
    )


async def test_an_owner_cannot_lift_a_disable_by_removing_the_tool(registry):
    await build(registry, public(ANA))
    await registry.management.set_disabled(public(ADMIN), "add", True)
    with pytest.raises(Refusal, match="An admin has disabled add"):
        await registry.management.remove(public(ANA), "add")
    assert (await registry.management.remove(public(ADMIN), "add")).name == "add"
