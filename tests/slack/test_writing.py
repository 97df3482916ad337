"""Every accepted message gets exactly one visible outcome, whatever Slack does."""

import asyncio
import re

import pytest

from tests.harness import build, eventually, execute, is_status
from tests.standins import call, say

WORDS = " ".join(f"word{number}" for number in range(300))


def is_answer_post(args):
    return "markdown" in str(args.get("blocks"))


def written(bot, channel, thread):
    return [each.markdown for each in bot.slack.replies(channel, thread) if each.from_bot and not is_status(each)]


async def streamed(bot, reply, release):
    """Starts an answer that pauses part-way, and returns once its stream is in the thread."""
    bot.model.script(reply.paused(release, after=4))
    ts = await bot.slack.mention(bot.slack.alice, bot.slack.general, "go")
    await bot.slack.until(lambda: any(each.streaming for each in bot.slack.thread(bot.slack.general, ts)))
    return ts


async def finished(bot, ts):
    await bot.slack.until(lambda: any("tokens" in each.shown for each in bot.answers(bot.slack.general, ts)))
    await bot.stop()
    assert not any(each.streaming for each in bot.slack.thread(bot.slack.general, ts))
    return written(bot, bot.slack.general, ts)


async def test_a_long_answer_arrives_whole_with_fences_and_tables_reopened(bot, slack, model):
    rows = [f"| row{number} | {'x' * 40} |" for number in range(280)]
    code = [f"line{number} = {'y' * 40}" for number in range(300)]
    text = "\n".join(["Intro", "", "| a | b |", "|---|---|", *rows, "", "```python", *code, "```", "", "End."])
    assert len(text) > 30_000
    model.script(say(text, chunk=5000))
    parts = await finished(bot, await slack.mention(slack.alice, slack.general, "go"))
    assert re.findall(r"row\d+|line\d+", "\n".join(parts)) == re.findall(r"row\d+|line\d+", text)
    for part in parts:
        assert part.count("```") % 2 == 0
        assert ("| row" in part) == ("| a | b |\n|---|---|" in part)


async def test_an_answer_is_streamed_and_ends_with_its_receipt(bot, slack):
    release = asyncio.Event()
    ts = await streamed(bot, say(WORDS, chunk=50), release)
    release.set()
    assert await finished(bot, ts) == [WORDS]


async def test_a_stream_that_lapses_continues_in_a_new_message(bot, slack):
    release = asyncio.Event()
    ts = await streamed(bot, say(WORDS, chunk=50), release)
    slack.expire_streams()
    release.set()
    first, rest = await finished(bot, ts)
    assert first + rest == WORDS


@pytest.mark.parametrize("method", ["chat.startStream", "chat.appendStream", "chat.stopStream"])
@pytest.mark.parametrize("drop", ["before", "after"])
async def test_a_dropped_stream_call_loses_and_doubles_nothing(bot, slack, model, method, drop):
    fault = slack.inject(method, drop=drop)
    model.script(say(WORDS, chunk=100, pace=0.08))
    ts = await slack.mention(slack.alice, slack.general, "go")
    assert "".join(await finished(bot, ts)) == WORDS
    assert fault.times == 0


async def test_where_streams_are_refused_the_answer_is_posted_whole(bot, slack, model):
    slack.streaming = False
    model.script(say(WORDS, chunk=200, pace=0.08))
    assert await finished(bot, await slack.mention(slack.alice, slack.general, "go")) == [WORDS]
    assert len(slack.calls_to("chat.startStream")) == 1


async def test_a_streamed_remark_before_a_tool_call_is_taken_down(bot, slack, model):
    release = asyncio.Event()
    ts = await streamed(bot, call("searchCapabilities", {"query": "x"}, text=WORDS, chunk=50), release)
    model.script("The answer.")
    release.set()
    assert await finished(bot, ts) == ["The answer."]


@pytest.mark.parametrize(
    "fault",
    [{"status": 429}, {"error": "ratelimited"}, {"drop": "after"}, {"drop": "before"}, {"status": 500}],
    ids=str,
)
async def test_the_final_post_is_delivered_once(bot, slack, model, fault):
    injected = slack.inject("chat.postMessage", when=is_answer_post, **fault)
    first = await bot.ask(slack.alice, slack.general, "hi", "Hello.")
    await bot.ask(slack.alice, slack.general, "again", "Again.", thread=first.thread_ts)
    assert written(bot, slack.general, first.thread_ts) == ["Hello.", "Again."]
    assert injected.times == 0


async def test_a_finished_answer_outlasts_an_outage_and_a_restart(bot, slack, model):
    fault = slack.inject("chat.postMessage", when=is_answer_post, status=503, times=None)
    model.script("Hello.")
    ts = await slack.mention(slack.alice, slack.general, "hi")
    await slack.until(lambda: any(each.error for each in slack.calls_to("chat.postMessage")))
    await bot.stop()
    fault.times = 0
    await bot.start()
    assert (await bot.answer(slack.general, ts)).markdown == "Hello."
    assert len(model.requests) == 1


async def test_an_answer_that_its_channel_refuses_goes_to_the_askers_dm(bot, slack, model):
    slack.inject(
        "chat.postMessage", when=lambda args: args["channel"] == slack.general, error="is_archived", times=None
    )
    model.script("Hello.")
    await slack.mention(slack.alice, slack.general, "hi")
    await slack.until(lambda: any(each.markdown == "Hello." for each in slack.messages(slack.dm(slack.alice))))


async def test_refused_markdown_is_posted_as_plain_sections(bot, slack):
    slack.inject("chat.postMessage", when=is_answer_post, error="invalid_blocks")
    assert "a < b" in (await bot.ask(slack.alice, slack.general, "hi", "a < b")).shown


async def test_failed_status_updates_never_end_a_turn(bot, slack):
    slack.inject("chat.postMessage", when=lambda args: not is_answer_post(args), status=500, times=None)
    answer = await bot.ask(
        slack.alice, slack.general, "hi", build("greet", "console.log(1)", {}), say("Hello.", delay=0.3)
    )
    assert answer.markdown == "Hello."


async def test_a_status_whose_reply_was_lost_is_still_settled(bot, slack):
    slack.inject("chat.postMessage", drop="after")
    answer = await bot.ask(slack.alice, slack.general, "hi", build("greet", "console.log(1)", {}), "Hello.")
    assert "Done" in (await bot.settled_status(slack.general, answer.thread_ts)).shown
    assert len(bot.statuses(slack.general, answer.thread_ts)) == 1


@pytest.mark.parametrize("plan_blocks", [True, False])
async def test_seventy_tool_calls_fit_one_status_message(world, slack, plan_blocks):
    slack.plan_blocks = plan_blocks
    await world.start(turn_model_calls=80)
    calls = [call("searchCapabilities", {"query": f"thing {number}"}) for number in range(69)]
    calls.append(build("greet", "console.log(1)"))
    answer = await world.ask(slack.alice, slack.general, "go", *calls, "Nothing.")
    status = await world.settled_status(slack.general, answer.thread_ts)
    assert "51 earlier steps not shown" in status.shown
    assert (status.blocks[0]["type"] == "plan") is plan_blocks


@pytest.mark.parametrize("plan_blocks", [True, False])
async def test_nobody_outside_the_thread_is_pinged(bot, slack, model, plan_blocks):
    slack.plan_blocks = plan_blocks
    pings = f"<!channel> <!subteam^S1> {slack.bob.mention} <!here|here> @everyone https://x.test/"
    model.script(
        build("shout", "console.log(args.text)", {"text": pings}, capability=pings),
        say(f"{WORDS[:90]} {pings} {slack.alice.mention} " * 3, chunk=7, pace=0.02),
    )
    ts = await slack.mention(slack.alice, slack.general, "go")
    [answer] = await finished(bot, ts)
    assert slack.calls_to("chat.startStream")
    assert answer.count(slack.alice.mention) == 3
    assert {str(each) for each in slack.pings} <= {slack.alice.mention, slack.alice}


async def test_files_under_out_are_uploaded_once(bot, slack):
    slack.inject("files.completeUploadExternal", drop="after")
    code = "Deno.writeTextFileSync('out/r.csv', 'a,b'); Deno.writeTextFileSync('out/empty', '')"
    answer = await bot.ask(slack.alice, slack.general, "report", build("report", code, {}), "Here.")
    await slack.wait_for(slack.general, answer.thread_ts, "I could not attach out/empty. It is empty.")
    await bot.ask(slack.alice, slack.general, "thanks", "Welcome.", thread=answer.thread_ts)
    files = [file for each in slack.thread(slack.general, answer.thread_ts) for file in each.files]
    assert [(file.name, file.content) for file in files] == [("r.csv", b"a,b")]
    assert all(each.ts > answer.ts for each in slack.thread(slack.general, answer.thread_ts) if each.files)


async def test_a_file_that_slack_will_not_take_holds_up_no_answer(world, slack):
    bot = await world.start(upload_seconds=4)
    slack.inject("upload", status=503, delay=1, times=None)
    code = "Deno.writeTextFileSync('out/r.csv', 'a,b')"
    thread = (await bot.ask(slack.alice, slack.general, "report", build("report", code, {}), "Here.")).thread_ts
    later = await bot.ask(slack.alice, slack.general, "thanks", "Welcome.", thread=thread)
    notice = await slack.wait_for(slack.general, thread, "I could not attach out/r.csv. Slack's file host")
    assert (later.markdown, later.ts < notice.ts) == ("Welcome.", True)


async def test_a_slow_upload_carries_its_own_turns_file_and_leaves_no_copy(bot, slack):
    outage = slack.inject("files.getUploadURLExternal", status=503, times=None)
    building = build("report", "Deno.writeTextFileSync('out/r.csv', args.month)", {"month": "January"})
    thread = (await bot.ask(slack.alice, slack.general, "January", building, "Here.")).thread_ts
    await bot.restart()
    await bot.ask(slack.alice, slack.general, "next", execute("report", {"month": "May"}), "Here.", thread=thread)
    outage.times = 0

    def uploaded():
        return [file.content for each in slack.thread(slack.general, thread) for file in each.files]

    await slack.until(lambda: len(uploaded()) == 2, timeout=60)
    assert uploaded() == [b"January", b"May"]
    await eventually(lambda: len(list(bot.folder.rglob("*.csv"))) == 1)


@pytest.mark.parametrize("plan_blocks", [True, False])
async def test_wordy_steps_fit_one_status_message(bot, slack, plan_blocks):
    slack.plan_blocks = plan_blocks
    args = {"text": "<" * 300}
    calls = sum([execute("echo", args)] * 24, build("echo", "console.log(args.text)", args))
    answer = await bot.ask(slack.alice, slack.general, "go", calls, "Done.")
    status = await bot.settled_status(slack.general, answer.thread_ts)
    assert "Ran “echo”" in status.shown and "earlier steps not shown" in status.shown


async def test_a_link_to_a_package_named_here_stays_whole(bot, slack):
    link = "https://packages.test/@here/maps"
    assert (await bot.ask(slack.alice, slack.general, "where?", link)).markdown == link
