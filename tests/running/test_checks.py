"""A check run leaves no trace."""

import pytest

from tendril_bot.domain import OPERATOR, Ask, Caller, Message, Session
from tendril_bot.registry import parse_definition
from tendril_bot.running.context import AskPeople, CheckSkipped, OperatorConsents, RunContext
from tendril_bot.runtime import open_capabilities
from tests.harness import FETCH
from tests.running.stage import CALL
from tests.slack.team import COUNT, POST, TOKEN, WITH_TOKEN

CALLER = Caller(Session("local", "terminal", "one"), OPERATOR)
CAUSE = Message(CALLER.session, "key", OPERATOR.id, work=Ask("check it"))


@pytest.fixture
async def services(settings):
    async with open_capabilities(settings.model_copy(update={"private_hosts": ("127.0.0.1",)})) as services:
        yield services


async def stored(services, name, code, **definition):
    definition = parse_definition({"name": name, "capability": "Is checked.", **definition})
    return await services.registry.lifecycle.conclude_check(
        CALLER, await services.registry.lifecycle.register(CALLER, definition, code, "")
    )


async def run(services, tool, args, *, is_check):
    return await services.runner.execute(tool, args, RunContext(CALLER, AskPeople(CAUSE), is_check=is_check))


async def test_a_check_reads_with_scratch_state_and_a_scratch_folder(services, elsewhere):
    code = f'{COUNT} {FETCH} Deno.writeTextFileSync("out/" + args.file, "x");'
    tool = await stored(services, "count", code)
    await run(services, tool, {"url": elsewhere.url, "file": "live"}, is_check=False)

    checked = await run(services, tool, {"url": elsewhere.url, "file": "checked"}, is_check=True)
    assert (checked.output, checked.files) == ("count 1\npage /\n[out/checked]\nx", ())
    assert not (await run(services, tool, {"url": f"{elsewhere.url}/broken"}, is_check=True)).ok

    assert "count 2" in (await run(services, tool, {"url": elsewhere.url, "file": "live"}, is_check=False)).output
    folder = services.settings.session_dir(CALLER.session)
    assert list(folder.parent.iterdir()) == [folder]
    assert list(services.settings.data_dir.rglob("checked")) == []
    health = (await services.registry.health(CALLER, [tool]))[tool.id]
    assert (health.runs, health.successes) == (2, 2)


async def test_a_check_is_skipped_where_it_would_change_something_or_needs_files_or_consent(services, elsewhere):
    await services.vault.set(CALLER, "API_TOKEN", TOKEN, [elsewhere.host], shared=True)
    url = {"url": elsewhere.url}
    undeclared = await stored(services, "undeclared", f"try {{ {POST} }} catch {{}}")
    parent = await stored(services, "parent", CALL, uses=["undeclared", "schedule"])
    cases = [
        (await stored(services, "writer", FETCH, writes=True), url, "change something"),
        (await stored(services, "of_writer", "console.log(1)", uses=["writer"]), {}, "change something"),
        (undeclared, url, "change something"),
        (parent, {"name": "undeclared", "args": url}, "change something"),
        (parent, {"name": "schedule", "args": {"action": "cancel", "id": 1}}, "change something"),
        (await stored(services, "reader", "Deno.readTextFileSync('in.csv')"), {}, "needs files"),
        (await stored(services, "keyed", WITH_TOKEN, secrets=["API_TOKEN"]), url, "needs an approval"),
    ]
    for tool, args, why in cases:
        with pytest.raises(CheckSkipped, match=why):
            await run(services, tool, args, is_check=True)
    assert elsewhere.hits == []
    assert await services.store.approvals.waiting(CALLER.workspace) == []

    await services.runner.execute(undeclared, url, RunContext(CALLER, OperatorConsents()))
    assert [hit[0] for hit in elsewhere.hits] == ["POST"]
