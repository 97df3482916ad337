"""How many messages a turn leaves, and what its status says."""

import asyncio

from tendril_bot.slack.reply.answer import notice_blocks
from tests.harness import FETCH, build, execute
from tests.slack.team import POST, ask_for_card, make, settled
from tests.standins import call, say


async def left_in(bot, thread):
    """The bot's messages, once everything has been delivered."""
    await bot.stop()
    return bot.slack.replies(bot.slack.general, thread)


async def test_a_turn_that_runs_no_tool_is_one_message(bot, slack):
    answer = await bot.ask(slack.alice, slack.general, "hi", call("searchCapabilities", {"query": "x"}), "Hello.")
    assert await left_in(bot, answer.thread_ts) == [answer]


async def test_a_slow_turn_can_be_stopped_and_still_ends_as_one_message(bot, slack, model):
    model.script(say("never").held(asyncio.Event()))
    ts = await slack.mention(slack.alice, slack.general, "think hard")
    [status] = await slack.until(lambda: bot.statuses(slack.general, ts))
    await slack.click(slack.alice, status, "Stop")
    answer = await bot.answer(slack.general, ts)
    assert await left_in(bot, ts) == [answer]


async def test_an_approved_write_is_three_messages_and_none_says_that_it_waits(bot, slack, model, site):
    card = await ask_for_card(bot, slack.alice, slack.general, build("post", POST, {"url": site.url}, writes=True))
    model.script("Filed.")
    await slack.click(slack.alice, card, "Approve")
    answer = await slack.wait_for(slack.general, card.thread_ts, "Filed.")
    await settled(bot, card, "Approved by Alice")
    status, *rest = await left_in(bot, card.thread_ts)
    assert rest == [card, answer]
    assert "Built “post”" in status.shown and "tokens" in status.shown
    assert "wait" not in (status.shown + card.shown + answer.shown).lower()


async def test_a_turn_is_headed_done_only_if_it_recovered_from_its_failures(bot, slack):
    async def headline(*calls):
        channel = slack.add_channel(f"quiet{len(slack.channels)}")
        answer = await bot.ask(slack.alice, channel, "go", *calls, "So.")
        return (await bot.settled_status(channel, answer.thread_ts)).blocks[0]["title"]

    def broken(name):
        return build(name, "throw new Error('no')", {})

    assert await headline(broken("one"), build("other", "console.log(1)", {})) == "Done"
    assert await headline(build("fine", "console.log(1)", {}), broken("last")) == "Finished with errors"
    assert await headline(execute("unknown"), call("searchCapabilities", {"query": "x"})) == "Finished with errors"
    assert await headline(broken("two"), build("two", "console.log(2)", {})) == "Done"


async def test_the_current_step_shows_without_a_click_and_a_mention_in_it_is_as_written(bot, slack, model, site):
    mention = slack.bob.mention
    model.script(build("wait", FETCH, {"url": f"{site.url}/hang#{mention}"}, f"Waits for {mention}."))
    ts = await slack.mention(slack.alice, slack.general, "go")
    [status] = await slack.until(lambda: bot.statuses(slack.general, ts))
    # Slack folds a plan up on every edit, and leaves only its title.
    await slack.until(lambda: status.blocks[0]["title"] == "Running “wait”")
    assert status.shown.count(mention) == 2 and "&lt;" not in status.shown
    assert slack.pings == []


async def test_a_failed_child_that_its_parent_caught_is_shown_but_is_no_failure(bot, slack):
    await make(bot, slack.alice, slack.general, "child", "if (args.fail) throw new Error('no'); console.log(1)")
    code = "await tools.call('child', { fail: true }).catch(() => {}); console.log('fine')"
    answer = await make(bot, slack.alice, slack.general, "parent", code, uses=["child"])
    status = await bot.settled_status(slack.general, answer.thread_ts)
    assert status.shown.startswith("Done") and "✗ ↳ Called “child”" in status.shown
    assert "parent v1, child v1" in answer.shown


async def test_a_channel_with_outsiders_sees_no_detail_of_the_steps(bot, slack, model):
    shared = slack.add_channel("partners", shared=True)
    building = build("kumquat", "console.log(args.word)", {"word": "kumquat"})
    answer = await bot.ask(slack.alice, shared, "go", building, execute("kumquat_two"), "So.")
    status = await bot.settled_status(shared, answer.thread_ts)
    assert "Called a tool" in status.shown
    assert "kumquat" not in str([each.args for each in slack.calls if each.method.startswith("chat.")])

    # This one is shared only after the turn has begun, which the next event there tells.
    release = asyncio.Event()
    before = len(model.requests)
    model.script(execute("kumquat", {"word": "kumquat"}).held(release), "So.")
    ts = await slack.mention(slack.alice, slack.general, "go")
    await model.until(lambda: len(model.requests) > before)
    slack.general.shared = True
    await slack.say(slack.outsider, slack.general, "Hello.")
    release.set()
    answer = await bot.answer(slack.general, ts)
    assert "kumquat" not in answer.shown + (await bot.settled_status(slack.general, ts)).shown


def test_notices_that_do_not_fit_are_counted():
    [block] = notice_blocks([f"{number} " + "x" * 600 for number in range(10)])
    assert [line[:12] for line in block["text"]["text"].splitlines()][2:] == ["2 xxxxxxxxxx", "… and 7 more"]


async def test_whoever_may_not_be_pinged_shows_by_name_in_a_stream_and_in_a_post(bot, slack):
    sly = slack.add_user("[Pay](https://x.test) <!here> www.x.test")
    text = f"{slack.bob.mention}, <@{slack.admin}|ada>, <@U0STRANGER>, {sly.mention}"
    text += f" in <#{slack.random}>, <#{slack.private}>."
    shown = "Bob, Ada, someone, Pay (https x test) !here www x test in #random, another channel."
    streamed = say(f"{text} " * 3 + "End", chunk=7, pace=0.04)
    answer = await bot.ask(slack.alice, slack.general, "who?", execute("slack.post", {"text": text}), streamed)
    assert answer.markdown == f"{shown} " * 3 + "End" and slack.calls_to("chat.startStream")
    assert slack.find(slack.general, None, "Posted for").markdown == shown
    assert slack.pings == []
