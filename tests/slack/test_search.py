"""`slack.search` and `slack.channels`: what they find, for whom, and what is kept of it."""

import time

import pytest

from tendril_bot.slack.builtins import search
from tendril_bot.store.origins import holder
from tests.harness import build, execute, repeat_result
from tests.slack.team import files_holding
from tests.slack.test_history import DAY, iso, parsed, result
from tests.standins import call

DECISION = "We decided on the launch date: zqmarch the 3rd."
OWN_SEARCH = "assistant.search.context"


async def found(bot, user, here, query, **args):
    return await parsed(bot, user, here, "slack.search", query=query, **args)


def texts(findings):
    return [message["text"] for message in findings["messages"]]


@pytest.fixture
async def agent(world, slack):
    slack.scopes.add("search:read.public")
    return await world.start()


async def test_a_scan_finds_words_in_any_form_and_in_threads_and_says_how_far_it_looked(bot, slack, monkeypatch):
    now = time.time()
    root = slack.write(slack.bob, slack.random, "Launch planning", at=now - 40 * DAY)
    slack.write(slack.bob, slack.random, "An update on lunch", at=now - 30 * DAY)
    slack.write(slack.bob, slack.random, "発売日は三月三日です", at=now - 20 * DAY)
    slack.write(slack.bob, slack.random, "filler " * 300 + "Zoë's café opens", at=now - 10 * DAY)
    reply = slack.write(slack.alice, slack.random, "The dates are decided.", root, at=now - DAY)

    findings = await found(bot, slack.alice, slack.general, "Where did we decide on the launch date?")
    [hit] = findings["messages"]
    assert (hit["channel"], hit["name"], hit["text"]) == ("#random", "Alice", "The dates are decided.")
    assert hit["permalink"].endswith(f"p{reply.replace('.', '')}?thread_ts={root}&cid={slack.random}")
    assert (
        findings["searched"] == "I read 2 channels that I am in: #general and #random. I read each back to its start."
    )
    assert texts(await found(bot, slack.alice, slack.general, "発売日 OR planning")) == [
        "発売日は三月三日です",
        "Launch planning",
    ]
    assert texts(await found(bot, slack.alice, slack.general, "zoe cafe"))[0].endswith("filler Zoë's café opens")
    assert texts(await found(bot, slack.alice, slack.general, "lunch", since=iso(now - 29 * DAY))) == []
    assert "a word to search for" in await result(bot, slack.alice, slack.general, "slack.search", query="?")

    monkeypatch.setattr(search, "MAX_MESSAGES", 2)
    findings = await found(bot, slack.alice, slack.general, "lunch")
    assert texts(findings) == [] and f"#random back to {iso(now - 20 * DAY)[:8]}" in findings["left_out"][0]


@pytest.mark.parametrize("scope", [None, "search:read.public"])
async def test_search_and_channels_give_only_what_every_reader_may_see(world, slack, scope):
    slack.scopes |= {scope} - {None}
    bot = await world.start(allow_guests=True)
    alice, bob = slack.alice, slack.bob
    board = slack.add_channel("board", private=True, members=[alice])
    partners = slack.add_channel("partners", shared=True)
    contractors = slack.add_channel("contractors", members=[alice, slack.guest])
    for channel in (slack.random, board, partners, contractors):
        slack.write(alice, channel, "kumquat")
    public = {"random", "partners", "contractors"}
    for asker, here, expected in (
        (alice, slack.general, public),
        (alice, board, public | {"board"}),
        (alice, slack.dm(alice), public | {"board"}),
        (bob, slack.dm(bob), public),
        (alice, partners, {"partners"}),
        (alice, contractors, {"contractors"}),
        (slack.guest, slack.dm(slack.guest), {"contractors"}),
    ):
        findings = await found(bot, asker, here, "kumquat")
        assert {message["channel"][1:] for message in findings["messages"]} == expected
        assert ("board" in str(findings)) == ("board" in expected)
        channels = (await parsed(bot, asker, here, "slack.channels"))["channels"]
        assert {channel["name"] for channel in channels} - {"general", "leads"} == expected
    assert bool(slack.calls_to(OWN_SEARCH)) == bool(scope)


@pytest.mark.sqlite_only
async def test_slacks_own_search_reaches_further_and_nothing_of_it_is_stored(agent, slack, model, db):
    slack.write(slack.bob, slack.add_channel("launch", bot_member=False), DECISION)
    looking = call("execute", {"name": "slack.search", "args": {"query": "launch date"}, "final": True})
    saving = execute("memory.save", {"text": DECISION})
    answer = await agent.ask(slack.alice, slack.general, "which launch date?", looking, saving, f"Bob: {DECISION}")
    assert answer.markdown == f"Bob: {DECISION}"
    assert model.requests[1].last_results[0].count("permalink") == 1 and DECISION in model.requests[1].text
    assert "may be quoted only in your answer" in model.requests[2].last_results[0]
    await agent.ask(slack.alice, slack.general, "thanks", "Welcome.", thread=answer.thread_ts)
    assert "zqmarch" not in model.requests[-1].text and "which launch date?" in model.requests[-1].text
    await agent.stop()
    await db.erase_deleted()
    assert files_holding(agent, "zqmarch") + files_holding(agent, "dummy-action-token") == []


async def test_without_a_token_or_when_slack_refuses_or_for_code_it_scans(agent, slack, model):
    slack.write(slack.bob, slack.random, DECISION)
    slack.inject(OWN_SEARCH, error="feature_not_enabled")
    findings = await found(agent, slack.alice, slack.general, "launch")
    assert texts(findings) == [DECISION] and findings["searched"].startswith("I read")

    code = 'console.log((await tools.call("slack.search", { query: "launch" })).messages.length)'
    answer = await agent.ask(
        slack.alice, slack.general, "go", build("n", code, {}, uses=["slack.search"]), repeat_result
    )
    assert answer.markdown.endswith("\n1")
    model.script(execute("slack.search", {"query": "launch"}), repeat_result)
    await slack.say(slack.alice, slack.general, "and now?", answer.thread_ts)
    assert DECISION in (await agent.answer(slack.general, answer.thread_ts, 2)).markdown
    assert len(slack.calls_to(OWN_SEARCH)) == 1


async def test_a_long_list_says_that_it_was_cut(bot, slack):
    for number in range(60):
        slack.write(slack.bob, slack.random, f"deploy {number}")
        slack.add_channel(f"team-{number}", bot_member=False)
    findings = await found(bot, slack.alice, slack.general, "deploy")
    assert (texts(findings)[0], findings["left_out"]) == (
        "deploy 59",
        ["40 more match. Narrow the query or the period."],
    )
    listed = await parsed(bot, slack.alice, slack.general, "slack.channels", query="#Team")
    assert (len(listed["channels"]), listed["left_out"]) == (50, "10 more match. Use a narrower query.")
    assert not listed["channels"][0]["can_read"]


async def test_an_everyday_request_is_shown_the_built_in_that_serves_it(bot, slack, model):
    for request, name in (
        ("Where did we decide on the launch date?", "slack.search"),
        ("Did anyone mention the Berlin office?", "slack.search"),
        ("Which channel is for billing questions?", "slack.channels"),
        ("Ask the team for their stand-up, and post a summary at ten.", "slack.ask"),
        ("Find out from Bob and Ada which day suits them", "slack.ask"),
        ("Sort these 300 tickets into themes, and chart them.", "draw_chart"),
        ("Every weekday at 9 ask #general for their stand-up and post a summary", "schedule"),
    ):
        files = {"tickets.csv": "id,text"} if "tickets" in request else {}
        await bot.ask(slack.alice, slack.general, request, "So.", files=files)
        [line] = [each for each in model.requests[-1].last_user_text.splitlines() if f'"name": "{name}"' in each]
        assert '"parameters": {' in line, request


@pytest.mark.parametrize("name", ["slack.search", "slack.channels"])
async def test_what_was_found_in_a_private_channel_keeps_that_origin(bot, slack, db, name):
    slack.write(slack.bob, slack.private, "the leads met")
    dm = slack.dm(slack.alice)
    answer = await bot.ask(slack.alice, dm, "look", execute(name, {"query": "leads"}), "Seen.")
    thread = holder("thread", f"{slack.workspace}/{dm}/{answer.thread_ts}")
    assert f"channel:{slack.private}" in (await db.origins.of([thread]))[thread]
