from dataclasses import replace

import pytest

from tendril_bot.domain import EVERYONE, Refusal
from tendril_bot.registry import UnknownTool
from tests.registry.cast import ADMIN, ANA, BEN, build, dm, draft, found, listed, operator, private_channel, public


@pytest.mark.parametrize("place", [dm(ANA), private_channel(ANA)])
@pytest.mark.parametrize("other", [public(BEN), dm(BEN), dm(ADMIN), public(ANA), dm(ANA, workspace="T2")])
async def test_a_private_tool_leaves_no_trace_elsewhere(registry, place, other):
    await build(registry, place, "salary")
    secret = await build(registry, place, "salary")
    assert (await found(registry, other, "salary"), await registry.page(other)) == ([], ([], 0))
    for action in (
        registry.get,
        registry.history,
        registry.management.remove,
        registry.management.share,
        registry.management.rollback,
    ):
        with pytest.raises(UnknownTool):
            await action(other, "salary")
    with pytest.raises(UnknownTool) as unknown:
        await registry.get(other, "salaries")
    assert unknown.value.nearest == []
    with pytest.raises(Refusal, match="not available here"):
        await registry.version(other, secret.version_id)
    assert await registry.lookalikes(other, await draft(registry, other, "get_salary")) == []
    own = await build(registry, other, "salary")
    assert (own.version, own.status) == (1, "released")


async def test_nothing_crosses_workspaces(registry):
    await build(registry, public(ANA))
    change = await build(registry, public(BEN))
    assert await registry.version_for_review("T1", change.version_id) == change
    for attempt in (
        registry.version_for_review("T2", change.version_id),
        registry.lifecycle.accept(operator("T2"), change.version_id),
    ):
        with pytest.raises(Refusal, match="not available here"):
            await attempt
    assert await found(registry, operator("T2"), "add") == []


async def test_a_private_tool_takes_precedence(registry):
    shared, in_channel, in_dm = [await build(registry, place(ANA)) for place in (public, private_channel, dm)]
    home = replace(dm(ANA), also_sees=(in_channel.audience,))
    for caller, tool in ((dm(BEN), shared), (private_channel(BEN), in_channel), (home, in_dm)):
        assert await registry.get(caller, "add") == tool
        assert await registry.search(caller, "numbers") == [tool]
        assert await registry.page(caller) == ([tool], 1)


async def test_the_operator_sees_all_and_must_say_which(registry):
    anas = await build(registry, dm(ANA))
    assert await registry.get(operator(), "add") == anas
    bens = await build(registry, dm(BEN))
    assert await registry.search(operator(), "add") == [anas, bens] == (await registry.page(operator()))[0]
    with pytest.raises(Refusal, match="--audience with one of: user:UANA, user:UBEN"):
        await registry.management.remove(operator(), "add")
    assert await registry.get(replace(operator(), audience=bens.audience), "add") == bens


async def test_private_runs_of_a_workspace_tool_stay_private(registry):
    first, second = [await build(registry, public(ANA), name) for name in ("add_one", "add_two")]
    before = await registry.health(public(ANA), [first])
    for _ in range(5):
        await registry.lifecycle.record_run(dm(BEN), first, False, "no such patient: Ben")
    assert await registry.health(public(ANA), [first]) == before
    assert (await registry.health(dm(BEN), [first]))[first.id].last_error == "no such patient: Ben"
    assert await registry.search(dm(ANA), "adds numbers") == [first, second]
    assert await registry.search(dm(BEN), "adds numbers") == [second, first]


async def test_private_requests_help_only_their_audience(either):
    await build(either, public(ANA), "weather", capability="Gives the forecast.")
    tool = await build(either, public(ANA))
    await either.learn(dm(BEN), tool, "rainy forecast divorce settlement")
    await either.search_ready()
    assert (await found(either, dm(BEN), "divorce settlement"))[0] == "add"
    for caller in (public(BEN), dm(ANA), operator()):
        assert "add" not in await found(either, caller, "divorce settlement")


async def test_word_statistics_ignore_what_the_caller_cannot_see(registry):
    apple = await build(registry, public(ANA), "one", capability="apple")
    await build(registry, public(ANA), "two", capability="pear")
    for n in range(5):
        await build(registry, dm(BEN), f"private{n}", capability="apple")
        await build(registry, public(BEN, workspace="T2"), f"foreign{n}", capability="apple")
        await draft(registry, public(BEN), f"draft{n}", capability="apple")
        await registry.learn(dm(BEN), apple, f"banana split number {n}")
    assert await found(registry, public(ANA), "apple pear") == ["one", "two"]
    assert (await found(registry, dm(BEN), "apple pear"))[0] == "two"


async def test_sharing_publishes_the_current_version_alone(registry):
    await build(registry, dm(ANA), code="salary(90000)")
    private = await build(registry, dm(ANA), code="clean()")
    await registry.learn(dm(ANA), private, "my mortgage")
    await registry.lifecycle.record_run(dm(ANA), private, False, "mortgage too high")
    shared = await registry.management.share(dm(ANA), "add")
    assert (shared.audience, shared.version, shared.owner, shared.is_current) == (EVERYONE, 1, ANA.id, True)
    assert await registry.source(shared) == "clean()"
    assert await registry.history(public(BEN), "add") == [shared] == await registry.search(dm(ANA), "add")
    assert await found(registry, public(BEN), "mortgage") == []
    assert (await registry.health(public(BEN), [shared]))[shared.id].runs == 0
    with pytest.raises(Refusal, match="already belongs"):
        await registry.management.share(dm(ANA), "add")


async def test_a_pinned_private_version_follows_the_shared_tool(registry):
    private = await build(registry, dm(ANA))
    await registry.management.share(dm(ANA), "add")
    assert await registry.version(dm(ANA), private.version_id) == private
    await registry.management.set_disabled(public(ADMIN), "add", True)
    assert (await registry.version(dm(ANA), private.version_id)).disabled
    await registry.management.remove(public(ADMIN), "add")
    with pytest.raises(Refusal, match="was removed"):
        await registry.version(dm(ANA), private.version_id)


async def test_sharing_onto_someone_elses_name_is_a_proposal(registry):
    bens = await build(registry, public(BEN))
    private = await build(registry, dm(ANA))
    offer = await registry.management.share(dm(ANA), "add")
    assert (offer.status, offer.owner) == ("proposed", BEN.id)
    assert await registry.management.share(dm(ANA), "add") == offer
    assert [await registry.get(each, "add") for each in (public(ANA), dm(ANA))] == [bens, private]
    assert await registry.lifecycle.accept(public(BEN), offer.version_id) == await registry.get(dm(ANA), "add")


async def test_only_the_owner_shares(registry):
    await build(registry, private_channel(ANA))
    with pytest.raises(Refusal, match="owner or an admin"):
        await registry.management.share(private_channel(BEN), "add")


@pytest.mark.sqlite_only
async def test_forget_erases_rows_files_and_words(registry, settings, db):
    await build(registry, dm(BEN), "bens")
    await build(registry, dm(ANA))
    shared = await registry.management.share(dm(ANA), "add")
    await build(registry, dm(ANA), "zebrafish", code="zebrafish()")
    await registry.learn(dm(ANA), shared, "zebrafish")
    await registry.lifecycle.record_run(dm(ANA), shared, False, "zebrafish")
    assert len(await found(registry, dm(ANA), "zebrafish")) == 2

    assert await registry.management.forget("T1", ANA.id) == 2
    assert await found(registry, dm(ANA), "zebrafish") == []
    assert await listed(registry, operator()) == ["add v1", "bens v1"]
    assert sorted(each.name for each in settings.data_dir.rglob("*.ts")) == ["add.ts", "bens.ts"]
    tables = [row["name"] for row in await db.all("SELECT name FROM sqlite_schema WHERE type = 'table'")]
    holding = [name for name in tables for row in await db.all(f"SELECT * FROM {name}") if "zebraf" in str(tuple(row))]
    assert set(holding) == {"audit"}
