"""What an app that is declared an agent gets: a thread's status, suggested prompts, and what the person sees."""

import asyncio

import pytest

from tendril_bot.store.store import open_store
from tests.harness import execute, repeat_result
from tests.standins import say

STATUS = "agents.sessions.setStatus"


@pytest.fixture
async def agent(world, slack):
    slack.agent = True
    slack.scopes.add("assistant:write")
    return await world.start()


async def test_the_agent_view_gets_a_status_and_its_native_stop_works(agent, slack, model):
    model.script(say("never").held(asyncio.Event()))
    dm = slack.dm(slack.alice)
    ts = await slack.say(slack.alice, dm, "think hard")
    await slack.until(lambda: slack.statuses.get((dm, ts)) == "processing" and model.requests)
    await slack.native_stop(slack.alice, dm, ts)
    assert (await agent.answer(dm, ts)).markdown == "Stopped."
    await slack.until(lambda: slack.statuses[dm, ts] == "active")


async def test_a_status_that_one_channel_refuses_is_still_set_elsewhere(agent, slack):
    refused = slack.inject(STATUS, error="not_authorized")
    await agent.ask(slack.alice, slack.general, "hi", "Hello.")
    await slack.until(lambda: refused.times == 0)
    answer = await agent.ask(slack.alice, slack.random, "hi", "Hello.")
    await slack.until(lambda: slack.statuses.get((slack.random, answer.thread_ts)) == "active", timeout=5)


async def test_answers_do_not_wait_for_a_status_and_a_burst_sets_only_what_slack_takes(agent, slack, model):
    slack.inject(STATUS, status=429, retry_after=600)
    model.respond = lambda request: say("Hello.")
    people = [slack.add_user(f"Person {number}") for number in range(40)]
    threads = [await slack.say(person, slack.dm(person), "hi") for person in people]
    for person, thread in zip(people, threads, strict=True):
        await agent.answer(slack.dm(person), thread)
    async with open_store(agent.settings) as store:
        waiting = await store.all("SELECT DISTINCT session FROM outbox WHERE kind = 'session_status'")
    assert 20 < len(waiting) <= 30


async def test_the_dm_suggests_prompts_and_the_model_knows_which_channel_is_open(agent, slack, model):
    dm = slack.dm(slack.alice)
    await slack.open_home(slack.alice, tab="messages")
    await slack.until(lambda: dm in slack.prompts)
    hidden = slack.add_channel("board", private=True, members=[slack.bob])
    thread = None
    for channel in (slack.random, slack.private, slack.random, hidden):
        answer = await agent.ask(
            slack.alice, dm, slack.prompts[dm][0]["message"], "So.", thread=thread, viewing=channel
        )
        thread = answer.thread_ts
        is_told = f"is looking at #{channel.name} ({channel})" in model.requests[-1].last_user_text
        assert is_told == (channel != hidden)


async def test_the_default_app_asks_for_no_agent_features(bot, slack):
    await slack.open_home(slack.alice, tab="messages")
    await bot.ask(slack.alice, slack.general, "hi", execute("nothing"), repeat_result)
    await bot.stop()
    assert slack.calls_to(STATUS) + slack.calls_to("assistant.threads.setSuggestedPrompts") == []
