"""`slack.post`, and where a schedule's firing is posted."""

import asyncio

from tendril_bot.slack.builtins.post import MAX_POSTS, MAX_TEXT_CHARS
from tests.harness import build, execute, repeat_result
from tests.schedules.test_schedules import YEARLY, make_due, schedule
from tests.slack.team import ask_for_card, make, said, use
from tests.standins import say

POSTER = 'for (const post of args.posts) console.log(await tools.call("slack.post", post));'
REPORT = "Deno.writeTextFileSync('out/r.csv', 'a,b'); console.log('The report.')"


def post(text, **args):
    return execute("slack.post", {"text": text} | args)


def at_top(slack, channel):
    return [each for each in slack.messages(channel) if each.from_bot and not each.thread_ts]


def link_to(slack, message):
    return f"{slack.url}/archives/{message.channel}/p{message.ts.replace('.', '')}"


async def approve(bot, card):
    """Gives the answer of the turn that goes on."""
    before = len(bot.answers(card.channel, card.thread_ts))
    bot.model.script(lambda request: request.last_user_text[-500:])
    await bot.slack.click(bot.slack.alice, card, "Approve")
    return await bot.answer(card.channel, card.thread_ts, before + 1)


async def test_this_channel_and_ones_own_dm_need_no_approval(bot, slack):
    carol = slack.add_user("Carol")
    thread = await slack.say(carol, slack.general, "Any news?")
    text = f"**News** for {slack.bob.mention} {carol.mention} {slack.admin.mention} <!channel> https://x.test/"
    answer = await bot.ask(
        slack.alice, slack.general, f"tell {slack.bob.mention}", post(text), repeat_result, thread=thread
    )
    [posted] = at_top(slack, slack.general)
    assert posted.markdown.startswith("**News**") and "Posted for Alice" in posted.shown
    assert link_to(slack, posted) in answer.markdown
    assert slack.pings == [slack.bob.mention, carol.mention]

    for number, to in enumerate(["me", slack.alice, slack.alice.mention, "@alice"]):
        link = await use(bot, slack.alice, slack.general, "slack.post", {"to": to, "text": f"note {number}"})
        assert link_to(slack, slack.find(slack.dm(slack.alice), None, f"note {number}")) in link
    assert "/archives/" in await said(bot, slack.alice, 'run slack.post {"to": "#general", "text": "Typed."}')
    assert at_top(slack, slack.general)[-1].markdown == "Typed."


async def test_anywhere_else_the_asker_confirms_the_exact_text(bot, slack):
    thread = (await make(bot, slack.alice, slack.general, "report", REPORT)).thread_ts
    card = await ask_for_card(
        bot, slack.alice, slack.general, post("Ship it.", to="#random", files=["out/r.csv"]), thread
    )
    assert "in #random" in card.shown and "Ship it." in card.shown
    assert card.buttons == ["Approve", "Deny", "Withdraw", "Details"]
    assert slack.messages(slack.random) == []
    answer = await approve(bot, card)
    await slack.wait_for(slack.random, None, "[file: r.csv]")
    posted, file = at_top(slack, slack.random)
    assert (posted.shown, file.shown) == ("Ship it.\nPosted for Alice", "Posted for Alice\n[file: r.csv]")
    assert link_to(slack, posted) in answer.markdown

    card = await ask_for_card(bot, slack.alice, slack.general, post("Hello Bob.", to="@Bob"))
    assert "the DM of Bob" in card.shown and slack.messages(slack.dm(slack.bob)) == []
    await approve(bot, card)
    assert [each.shown for each in slack.messages(slack.dm(slack.bob))] == ["Hello Bob.\nPosted for Alice"]

    card = await ask_for_card(bot, slack.alice, slack.general, post("Too late.", to="leads"))
    slack.leave(slack.alice, slack.private)
    await approve(bot, card)
    assert slack.messages(slack.private) == []


async def test_an_approval_that_could_not_be_used_covers_no_other_post(bot, slack, model):
    card = await ask_for_card(bot, slack.alice, slack.general, post("Confirmed.", to="leads"))
    slack.leave(slack.alice, slack.private)
    model.script(post("Never confirmed.", to="#random"))

    await slack.click(slack.alice, card, "Approve")

    await slack.wait_for(slack.general, card.thread_ts, "It will post exactly this in #random")
    assert slack.messages(slack.random) == []


async def test_what_may_not_be_posted_is_refused_before_any_card(bot, slack):
    async def refusal(**args):
        return await use(bot, slack.alice, slack.general, "slack.post", {"text": "x"} | args)

    slack.add_channel("board", private=True, members=[slack.bob])
    slack.add_channel("others", members=[slack.bob])
    slack.add_channel("uninvited", bot_member=False)
    unknown = await refusal(to="#nowhere")
    assert "a channel that you and I are both in" in unknown
    for to in ("#board", "#others", slack.dm(slack.bob)):
        assert (await refusal(to=to)).replace(to, "#nowhere") == unknown
    assert "not been invited" in await refusal(to="#uninvited")
    assert "an active person of this organisation" in await refusal(to=slack.outsider)
    assert "Give `text` or `files`" in await refusal(text=" ")
    assert "Wrong arguments" in await refusal(text="x" * (MAX_TEXT_CHARS + 1))
    assert "more than 10 messages" in await refusal(text="# a\n" * 300)
    assert "not a file inside" in await refusal(files=["../secret.key"])
    assert "There is no file" in await refusal(files=["out/none.csv"])

    slack.inject("chat.postMessage", when=lambda args: not args.get("thread_ts"), error="restricted_action")
    ts = (await bot.ask(slack.alice, slack.general, "go", post("x"), repeat_result)).thread_ts
    await slack.wait_for(slack.general, ts, "Slack refused the post (restricted_action)")
    assert [each for channel in slack.channels for each in at_top(slack, channel)] == []


async def test_tool_code_posts_here_within_a_limit_and_a_check_posts_nothing(bot, slack):
    args = {"posts": [{"text": "From code."}]}
    thread = (await make(bot, slack.alice, slack.general, "poster", POSTER, args, uses=["slack.post"])).thread_ts
    status = await bot.settled_status(slack.general, thread)
    assert "↳ Called “slack post”" in status.shown
    assert "poster v1, slack.post" in bot.answers(slack.general, thread)[0].shown

    changed = build("poster", f"// Changed.\n{POSTER}", {"posts": []}, uses=["slack.post"])
    await bot.ask(slack.alice, slack.general, "change it", changed, repeat_result)
    elsewhere = execute("poster", {"posts": [{"text": "x", "to": "random"}]})
    assert "#random" in (await ask_for_card(bot, slack.alice, slack.general, elsewhere)).shown
    assert "Approve" in (await bot.command_reply(slack.alice, 'run poster {"posts": [{"text": "x"}]}')).buttons
    assert [each.markdown for each in at_top(slack, slack.general) + at_top(slack, slack.random)] == ["From code."]

    many = {"posts": [{"text": f"n{number}", "to": "me"} for number in range(MAX_POSTS + 1)]}
    assert f"may make {MAX_POSTS} posts" in await use(bot, slack.alice, slack.general, "poster", many)
    assert len(at_top(slack, slack.dm(slack.alice))) == MAX_POSTS


async def test_a_post_whose_reply_is_lost_or_that_is_asked_for_twice_arrives_once(bot, slack):
    for to, channel in (("here", slack.general), ("me", slack.dm(slack.alice))):
        lost = slack.inject("chat.postMessage", when=lambda args: not args.get("thread_ts"), drop="after")
        answer = await bot.ask(
            slack.alice, slack.general, "go", post("Once.", to=to), post("Once.", to=to), repeat_result
        )
        [posted] = at_top(slack, channel)
        assert lost.times == 0 and link_to(slack, posted) in answer.markdown


async def test_a_post_arrives_once_across_a_kill_and_a_retry(world, slack, model):
    await world.spawn()
    slack.inject("chat.postMessage", when=lambda args: not args.get("thread_ts"), drop="after")
    looking = slack.inject("conversations.history", status=429, retry_after=60)
    model.script(post("Once."))
    ts = await slack.mention(slack.alice, slack.general, "go")
    await slack.until(lambda: looking.times == 0)
    await world.kill()

    await world.start()
    notice = await slack.wait_for(slack.general, ts, "restarted")
    model.script(post("Once."), repeat_result)
    await slack.click(slack.alice, notice, "Retry")
    answer = await slack.wait_for(slack.general, ts, "/archives/")
    [posted] = at_top(slack, slack.general)
    assert link_to(slack, posted) in answer.markdown


async def test_a_slow_post_is_reported_as_on_its_way_and_still_arrives(world, slack):
    await world.start(tool_timeout=2)
    down = slack.inject("chat.postMessage", when=lambda args: not args.get("thread_ts"), status=503, times=None)
    assert "will be posted once" in await use(world, slack.alice, slack.general, "slack.post", {"text": "Late."})
    down.times = 0
    await slack.until(lambda: [each.markdown for each in at_top(slack, slack.general)] == ["Late."])


async def test_a_scheduled_post_is_confirmed_once_and_leaves_nothing_else(bot, slack):
    args = {"tool": "slack.post", "args": {"to": "#random", "text": "Stand-up."}, "cron": YEARLY}
    card = await ask_for_card(bot, slack.alice, slack.general, execute("schedule", args))
    assert "in #random" in card.shown
    await approve(bot, card)
    before = len(bot.answers(slack.general, card.thread_ts))
    for firings in (1, 2):
        await make_due(bot, firings)
        await slack.until(lambda firings=firings: len(at_top(slack, slack.random)) == firings)
        await bot.ask(slack.alice, slack.general, "done?", "Yes.", thread=card.thread_ts)
    assert at_top(slack, slack.random)[1].shown == "Stand-up.\nPosted for Alice by schedule 1"
    assert [each.markdown for each in bot.answers(slack.general, card.thread_ts)[before:]] == ["Yes.", "Yes."]


async def test_a_firing_goes_where_it_was_told_and_pings_only_its_mention(bot, slack, model):
    args = {"prompt": "Report.", "cron": YEARLY, "to": "#random", "mention": [slack.bob]}
    card = await ask_for_card(bot, slack.alice, slack.general, execute("schedule", args))
    await approve(bot, card)
    slack.pings.clear()

    model.script(f"For {slack.bob.mention}, not {slack.admin.mention} or <!here>.")
    lost = slack.inject("chat.postMessage", drop="after")
    await make_due(bot, 1)
    await slack.wait_for(slack.random, None, "Posted for Alice by schedule 1")
    assert (slack.pings, lost.times) == ([slack.bob.mention], 0)

    async def fire(seconds_ago, reply):
        """A firing that falls due while the last is unfinished is skipped, so this may need several."""
        model.script(reply)
        wanted = len(model.requests) + 1
        async with asyncio.timeout(30):
            while len(model.requests) < wanted:
                await make_due(bot, seconds_ago)
                await asyncio.sleep(1.2)

    await fire(2, "[silent]")
    slack.inject("chat.postMessage", when=lambda args: args["channel"] == slack.random, error="restricted_action")
    await fire(3, "Kumquat.")
    await slack.wait_for(slack.general, card.thread_ts, "to post elsewhere (restricted_action)")
    assert len(slack.messages(slack.random)) == 1
    assert slack.messages(slack.dm(slack.alice)) == []
    assert not any(each.markdown == "[silent]" for each in slack.messages(slack.general))


async def test_a_broadcast_shows_the_answer_and_its_file_in_the_channel(bot, slack, model):
    await bot.ask(slack.alice, slack.general, "build", build("report", REPORT), "Built.")
    thread = slack.messages(slack.general)[0].ts
    await schedule(bot, slack.alice, slack.general, thread, prompt="Report.", cron=YEARLY, broadcast=True)
    model.script(execute("report"), say("word " * 100, chunk=100, pace=0.2))
    await make_due(bot, 1)
    file = await slack.wait_for(slack.general, None, "[file: r.csv]")
    answer = slack.find(slack.general, thread, "word word")
    assert (answer.fields["subtype"], file.thread_ts) == ("thread_broadcast", None)


async def test_a_firing_that_its_thread_refuses_goes_to_no_dm(bot, slack, model):
    thread = (await schedule(bot, slack.alice, slack.general, prompt="Report.", cron=YEARLY)).thread_ts
    refused = slack.inject("chat.postMessage", when=lambda args: "Kumquat" in str(args), error="is_archived")
    model.script("Kumquat.")
    await make_due(bot, 1)
    await slack.until(lambda: refused.times == 0)
    await bot.ask(slack.alice, slack.general, "and now?", "Nothing.", thread=thread)
    assert slack.messages(slack.dm(slack.alice)) == []
