"""Whatever the model or its provider does, the turn ends clearly and the next message works."""

import asyncio
import json

import pytest

from tests.harness import build, eventually, execute, repeat_result
from tests.standins import call, empty, fail, hang, say


async def assert_next_message_works(bot, answer):
    slack = bot.slack
    assert (await bot.ask(slack.alice, slack.general, "and now?", "Fine.", thread=answer.thread_ts)).markdown == "Fine."


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


USE = {"toolUse": {"toolUseId": "t1", "name": "execute", "input": {}}}
RESULT = {"toolResult": {"toolUseId": "t9", "status": "success", "content": [{"text": "stray"}]}}
ASKED = user({"text": "remember kumquat"})


async def store_history(db, messages):
    snapshot = json.loads((await db.one("SELECT snapshot FROM histories"))["snapshot"])
    snapshot["data"]["messages"] = messages
    await db.all("UPDATE histories SET snapshot = ?", (json.dumps(snapshot),))


@pytest.mark.parametrize(
    "messages",
    [
        [ASKED, assistant(USE)],
        [ASKED, assistant(USE), user({"text": "hello?"}), assistant({"text": "yes"})],
        [ASKED, assistant(), user({"text": " "}), assistant({"text": ""})],
        [assistant(USE), ASKED, assistant({"text": "ok"}), user(RESULT)],
    ],
)
async def test_a_damaged_history_is_repaired(bot, slack, model, db, messages):
    answer = await bot.ask(slack.alice, slack.general, "hi", "Hello.")
    await store_history(db, messages)
    await assert_next_message_works(bot, answer)
    assert "kumquat" in model.requests[-1].text


async def test_a_history_that_the_provider_rejects_is_sent_again_as_text(bot, slack, model):
    answer = await bot.ask(slack.alice, slack.general, "kumquat", call("searchCapabilities"), "Hello.")
    later = await bot.ask(slack.alice, slack.general, "go on", fail("validation"), "Fine.", thread=answer.thread_ts)
    assert later.markdown == "Fine."
    assert len(model.requests[-1].body["messages"]) == 1
    assert "kumquat" in model.requests[-1].text


async def test_a_rejected_message_is_left_out_of_the_history(bot, slack, model):
    model.respond = lambda request: fail("validation") if "poison" in request.text else say("Fine.")
    dm = slack.dm(slack.alice)
    thread = (await bot.ask(slack.alice, dm, "kumquat")).thread_ts
    assert "rejected" in (await bot.ask(slack.alice, dm, "poison", thread=thread)).markdown
    assert (await bot.ask(slack.alice, dm, "and now?", thread=thread)).markdown == "Fine."
    assert "kumquat" in model.requests[-1].text


async def test_an_empty_reply_is_reported_and_can_be_retried_once(bot, slack, model):
    answer = await bot.ask(slack.alice, slack.general, "hi", empty())
    assert "empty reply" in answer.markdown
    assert "Only the person who asked" in (await bot.click_reply(slack.bob, answer, "Retry")).shown
    model.script("Hello.")
    await slack.click(slack.alice, answer, "Retry")
    assert (await bot.answer(slack.general, answer.thread_ts, 2)).markdown == "Hello."
    assert "already retried" in (await bot.click_reply(slack.alice, answer, "Retry")).shown


async def test_a_megabyte_of_output_is_cut_and_kept_in_the_folder(bot, slack, model):
    flood = build("flood", "console.log('HEAD' + 'x'.repeat(2 ** 20) + 'TAIL')", {})
    measure = build("measure", "console.log(Deno.statSync('flood-output.txt').size)", {})
    answer = await bot.ask(slack.alice, slack.general, "my question", flood, measure, repeat_result)
    [result] = model.requests[1].last_results
    assert len(result) < bot.settings.result_chars + 300
    for words in ("HEADx", "xTAIL", "characters cut", "flood-output.txt"):
        assert words in result
    assert "my question" in model.requests[2].text
    assert str(2**20 + 9) in answer.markdown


async def test_a_call_cut_by_max_tokens_is_tried_again_and_stores_nothing(bot, slack, model):
    attempt = build("add", "console.log(1 + 2)", {})
    answer = await bot.ask(slack.alice, slack.general, "add", attempt.cut(), attempt, repeat_result)
    assert "cut off" in model.requests[1].last_user_text
    assert "Stored add v1.\n3" in answer.markdown


async def test_an_answer_cut_by_max_tokens_is_continued(bot, slack):
    assert (
        await bot.ask(slack.alice, slack.general, "go", say("One, two").cut(), ", three.")
    ).markdown == "One, two, three."


async def test_an_unknown_name_gets_the_nearest_and_the_advice_to_register(bot, slack):
    await bot.ask(slack.alice, slack.general, "weather", build("get_weather", "console.log('sun')", {}), "Sun.")
    answer = await bot.ask(slack.bob, slack.general, "weather", execute("weather"), repeat_result)
    assert "get_weather" in answer.markdown
    assert "registerCapability" in answer.markdown


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (build("Bad Name!", "1"), "name"),
        (build("broken", "const a = 1;\nconst = ;"), ":2:"),
        (build("blank", " "), "`code` is missing"),
        (call("execute", {"name": "x", "args": "{oops"}), "JSON"),
        (call("execute", {"code": "console.log(1)"}), "never code"),
        (call("execute", {"name": 7}), "must be a string"),
        (call("registerCapability", {}), "definition"),
        (call("bash", {"command": "ls"}), "bash"),
    ],
)
async def test_a_bad_call_tells_the_model_what_to_change(bot, slack, model, reply, words):
    assert (await bot.ask(slack.alice, slack.general, "go", reply, "Sorry.")).markdown == "Sorry."
    assert words in model.requests[1].last_results[0]
    assert "No tools yet" in (await bot.command_reply(slack.alice, "list")).shown


async def test_endless_retries_end_at_the_limit_and_say_what_was_tried(world, slack, model):
    await world.start(turn_model_calls=4)
    model.respond = lambda _: execute("doomed")
    answer = await world.ask(slack.alice, slack.general, "go", build("doomed", "throw new Error('no luck')", {}))
    assert len(model.requests) == 4
    for words in ("limit of 4 model calls", "Built doomed v1", "Ran doomed v1", "no luck"):
        assert words in answer.markdown
    await assert_next_message_works(world, answer)


async def test_a_turn_ends_at_its_token_limit(world, slack, model):
    await world.start(turn_tokens=1000)
    model.respond = lambda _: call("searchCapabilities").usage(600, 10)
    assert "limit of 1,000 tokens" in (await world.ask(slack.alice, slack.general, "go")).markdown
    assert len(model.requests) == 2


async def test_a_turn_ends_at_its_time_limit(world, slack, model):
    await world.start(turn_timeout=1.5)
    assert "limit of 1.5 seconds" in (await world.ask(slack.alice, slack.general, "go", hang())).markdown
    await eventually(lambda: model.open_streams == 0)


@pytest.mark.parametrize(
    "fault",
    [
        fail("throttle"),
        fail("500"),
        fail("503"),
        *(say("Half an ans", chunk=4).broken(kind) for kind in ("503", "stream", "throttle")),
        say("Half an ans", chunk=4).dropped(),
    ],
)
async def test_passing_faults_are_retried(bot, slack, fault):
    answer = await bot.ask(slack.alice, slack.general, "hi", fault, "Hello.")
    assert answer.markdown == "Hello."
    assert len(bot.model.requests) == 2


async def test_retries_have_a_limit(world, slack, model):
    await world.start(model_attempts=3)
    answer = await world.ask(slack.alice, slack.general, "hi", *[fail("503")] * 3)
    assert "3 tries failed" in answer.markdown
    assert "Retry" in answer.buttons
    await assert_next_message_works(world, answer)


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [("denied", "model access"), ("credentials", "AWS credentials"), ("unknown_model", "TENDRIL_MODEL")],
)
async def test_a_lasting_fault_names_its_remedy(bot, slack, model, kind, remedy):
    assert remedy in (await bot.ask(slack.alice, slack.general, "hi", fail(kind))).markdown
    assert len(model.requests) == 1


@pytest.mark.parametrize("when", ["before the reply", "in a silent stream"])
async def test_stop_frees_the_model_stream(bot, slack, model, when):
    model.script(hang() if when == "before the reply" else say("One two", chunk=3).paused(asyncio.Event()))
    ts = await slack.mention(slack.alice, slack.general, "go")
    await eventually(lambda: model.open_streams == 1 and bot.statuses(slack.general, ts))
    await slack.click(slack.admin, bot.statuses(slack.general, ts)[0], "Stop")
    await eventually(lambda: model.open_streams == 0)
    await assert_next_message_works(bot, await bot.answer(slack.general, ts))


async def test_a_very_long_thread_is_summarised_and_keeps_working(world, slack, model):
    await world.start(context_tokens=6000, model_max_tokens=500)
    model.respond = lambda request: (
        "Fine. " * 300
        if "<message>" in request.last_user_text[-200:] or "</message>" in request.last_user_text[-20:]
        else "The gist."
    )
    dm, thread = slack.dm(slack.alice), None
    for number in range(14):
        answer = await world.ask(slack.alice, dm, f"question {number} " + "blah " * 300, thread=thread)
        thread = answer.thread_ts
        assert answer.markdown.startswith("Fine.")
    assert "The gist." in model.requests[-1].text
    assert max(each.size for each in model.requests) < 6000 * 4 * 1.2


async def test_an_overflow_is_summarised_away(bot, slack, model):
    dm, thread = slack.dm(slack.alice), None
    for number in range(5):
        thread = (await bot.ask(slack.alice, dm, f"question {number}", "Fine.", thread=thread)).thread_ts
    answer = await bot.ask(slack.alice, dm, "more", fail("overflow"), "The gist.", "Still fine.", thread=thread)
    assert answer.markdown == "Still fine."


async def test_a_stored_tool_called_as_if_it_were_the_models_own_is_redirected(bot, slack, model):
    for mistake in (call("fetch_url", text="Let me see."), call("searchCapabilities", {"name": 7}, text="Let me see.")):
        assert (await bot.ask(slack.alice, slack.general, "fetch", mistake, "It is 4.")).markdown == "It is 4."
    assert "Run a stored one with `execute`" in model.requests[1].last_results[0]


async def test_a_cut_answer_keeps_its_first_half_when_the_rest_is_retried(bot, slack):
    replies = say("First half, ").cut(), fail("503"), say("lost words").dropped(), "second half."
    assert (await bot.ask(slack.alice, slack.general, "go", *replies)).markdown == "First half, second half."


async def test_a_new_aws_account_is_told_of_the_use_case_form(bot, slack):
    refusal = fail("unknown_model", "Model use case details have not been submitted for this account.")
    assert "the use case form" in (await bot.ask(slack.alice, slack.general, "hi", refusal)).markdown
