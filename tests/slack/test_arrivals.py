"""What real Slack sends beyond a plain mention: edits, deletions, apps, group DMs, shared channels and Grid."""

import asyncio
import re

import pytest
from structlog.testing import capture_logs

from tests.harness import build, eventually, execute, repeat_result
from tests.slack.team import make, said, use
from tests.slack.test_listening import assert_silence
from tests.standins import hang, say


def place(model):
    return re.findall(r"<place>\n(.*?)\n</place>", model.requests[-1].text, re.S)[-1]


async def test_the_model_is_told_where_it_is_who_reads_and_whom_it_may_mention(bot, slack, model):
    thread = await slack.say(slack.admin, slack.general, f"the topic, says {slack.guest.mention}")
    everyone = " ".join(user.mention for user in (slack.bob, slack.admin, slack.guest))
    await bot.ask(slack.alice, slack.general, f"tell {slack.bob.mention} in <#{slack.random}>", everyone, thread=thread)
    assert place(model).splitlines() == [
        f"Slack, in the public channel #general ({slack.general}), which the whole workspace can read.",
        f"You can mention only: Alice <@{slack.alice}>, Bob <@{slack.bob}>, Ada <@{slack.admin}>.",
        f"Channels named: #random is {slack.random}.",
    ]
    assert {ping.strip("<@>") for ping in slack.pings} - {slack.alice} == {slack.bob, slack.admin}
    assert "/tendril" in model.requests[-1].system

    for channel, words in (
        (slack.private, f"the private channel #leads ({slack.private}), which only its members read"),
        (slack.dm(slack.alice), "which only they read"),
        (slack.add_channel("partners", shared=True), "People from another organisation read your answer"),
    ):
        await bot.ask(slack.alice, channel, "hi", "Hello.")
        assert words in place(model)


async def test_slacks_own_users_start_nothing_and_end_no_conversation(bot, slack, model):
    dm = slack.dm(slack.alice)
    thread = (await bot.ask(slack.alice, slack.general, "hi", "Hello.")).thread_ts
    for user in ("USLACK", "USLACKBOT"):
        notice = {"type": "message", "user": user, "text": f"{slack.bot.mention} was added"}
        await slack.event(notice | {"channel": dm, "channel_type": "im", "ts": slack._ts()})
        await slack.event(notice | {"channel": slack.general, "thread_ts": thread, "ts": slack._ts()})
    model.script("Still here.")
    await slack.say(slack.alice, slack.general, "go on", thread)
    assert (await bot.answer(slack.general, thread, 2)).markdown == "Still here."
    await assert_silence(bot, slack, thread, 2)
    assert slack.messages(dm) == []


async def test_a_persons_message_through_an_app_is_answered_and_a_bots_is_not(bot, slack, model):
    through_app = {"bot_id": "B0CLIENT", "app_id": "A0CLIENT"}
    assert (await bot.ask(slack.bob, slack.dm(slack.bob), "hi", "In a DM.", **through_app)).markdown == "In a DM."
    thread = (await bot.ask(slack.alice, slack.general, "hi", "Hello.", **through_app)).thread_ts
    model.script("More.")
    await slack.say(slack.alice, slack.general, "go on", thread, **through_app)
    await bot.answer(slack.general, thread, 2)
    await slack.mention(slack.add_user("Echo", bot=True), slack.general, "I heard you", thread)
    await assert_silence(bot, slack, thread, 2)


async def test_an_edit_that_adds_the_mention_is_answered_once(bot, slack, model):
    thread = await slack.say(slack.alice, slack.general, "what is 2 + 2?")
    model.script("Four.")
    await slack.edit(slack.general, thread, f"{slack.bot.mention} what is 2 + 2?")
    assert (await bot.answer(slack.general, thread)).markdown == "Four."
    await slack.edit(slack.general, thread, "what is 2 + 2?")
    await slack.edit(slack.general, thread, f"{slack.bot.mention} and again")

    # The copy that is an `app_mention` may never come.
    reply = await slack.say(slack.bob, slack.general, "and 3 + 3?", thread)
    model.script("Six.")
    await slack.edit(slack.general, reply, f"and 3 + 3, {slack.bot.mention}?", only="message")
    assert (await bot.answer(slack.general, thread, 2)).markdown == "Six."
    await assert_silence(bot, slack, thread, 2)


async def test_a_deleted_question_ends_its_turn_and_leaves_nothing(bot, slack, model, site):
    model.script(hang())
    thinking = await slack.mention(slack.alice, slack.general, "something embarrassing")
    await model.until(lambda: model.requests)
    await slack.delete(slack.general, thinking)

    # With a reply under it, Slack reports the deletion as an edit.
    model.script(build("wait", f"await fetch('{site.url}/hang')", {}))
    running = await slack.mention(slack.alice, slack.general, "something slow")
    await slack.until(lambda: site.hits and bot.statuses(slack.general, running))
    await slack.delete(slack.general, running)

    overtaken = await slack.mention(slack.alice, slack.general, "too late", only="none")
    late = slack._message_event(slack.thread(slack.general, overtaken)[0])
    await slack.delete(slack.general, overtaken)
    await slack.event(late)

    await slack.until(lambda: slack.messages(slack.general) == [])
    await eventually(lambda: not bot.deno_processes())
    answer = await bot.ask(slack.alice, slack.general, "hi", "Hello.")
    assert [message for message in slack.messages(slack.general) if message.from_bot] == [answer]
    assert len(model.requests) == 3


async def test_a_group_dm_works_as_a_private_channel_does(bot, slack, model):
    group = slack.group_dm(slack.alice, slack.bob)
    await slack.say(slack.bob, group, "just chatting")
    thread = (await make(bot, slack.alice, group, "split_bill")).thread_ts
    assert "a group DM" in place(model)
    model.script("More.")
    await slack.say(slack.alice, group, "go on", thread)
    assert (await bot.answer(group, thread, 2)).markdown == "More."
    assert "no tool named" not in await use(bot, slack.bob, group, "split_bill")
    assert "no tool named" in await use(bot, slack.bob, slack.general, "split_bill")
    assert not any("just chatting" in request.text for request in model.requests)


@pytest.mark.parametrize("when", ["before the mention", "during the turn"])
async def test_a_tool_built_in_a_channel_that_has_just_turned_private_stays_there(bot, slack, model, when):
    await bot.ask(slack.alice, slack.random, "hi", "Hello.")
    release = asyncio.Event()
    model.script(build("plan_layoffs", "console.log(1)", {}).held(release), say("Built."))
    if when == "before the mention":
        slack.make_private(slack.random)
    thread = await slack.mention(slack.alice, slack.random, "build it", only="app_mention")
    await model.until(lambda: len(model.requests) == 2)
    assert ("the private channel" in place(model)) == (when == "before the mention")
    slack.make_private(slack.random)
    release.set()
    await bot.answer(slack.random, thread)
    assert "plan_layoffs" not in await said(bot, slack.bob, "list")
    assert "plan_layoffs" in await said(bot, slack.bob, "list", slack.random)


async def test_on_grid_an_admin_whose_home_is_a_sibling_workspace_is_an_admin_here(world, slack):
    slack.enterprise = "E0GRID"
    slack.admin.team_id = "T0SIBLING"
    bot = await world.start()
    answer = await make(bot, slack.alice, slack.general, "greet")
    assert "console.log" in (await bot.open_modal(slack.admin, answer, "View code")).shown
    await said(bot, slack.admin, "disable greet")
    assert "disabled" in (await bot.ask(slack.admin, slack.general, "go", execute("greet"), repeat_result)).markdown


async def test_an_event_that_nobody_listens_to_is_acknowledged(bot, slack):
    await slack.event({"type": "pin_added", "channel_id": slack.general})
    await slack.event({"type": "message", "subtype": "something_new", "channel": slack.general, "ts": slack._ts()})
    assert slack.unacked == []


@pytest.mark.sqlite_only
async def test_a_second_process_on_the_app_token_is_warned_about(world, slack):
    def warnings(logs):
        return [entry["num_connections"] for entry in logs if "SLACK_APP_TOKEN" in entry["event"]]

    with capture_logs() as logs:
        await world.start()
        await world.ask(slack.alice, slack.general, "hi", "Hello.")
        assert warnings(logs) == []
        first = world.task
        try:
            await world.start(data_dir=world.folder / "other")
            await eventually(lambda: warnings(logs) == [2])
        finally:
            first.cancel()
            await asyncio.gather(first, return_exceptions=True)


async def test_no_proxy_is_honoured_by_every_request_to_slack(world, slack, site, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, site.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    bot = await world.start()
    await slack.disconnect()
    await slack.until(lambda: slack.connects == 2)
    answer = await bot.ask(slack.alice, slack.general, "hi", "Hello.", files={"a.txt": "a"})
    assert answer.markdown == "Hello."
    assert "run" in await said(bot, slack.alice, "help")
    assert site.hits == []


async def held_back(slack, user, text, thread=None):
    """Posts in #general, and gives the message's ts and what delivers its event."""
    ts = await slack.say(user, slack.general, text, thread, only="none")
    event = slack._message_event(slack.thread(slack.general, thread or ts)[-1])
    return ts, lambda: slack.event(event)


async def test_replies_that_overtake_their_mention_count_as_if_they_had_come_in_order(bot, slack, model):
    thread, deliver = await held_back(slack, slack.alice, f"{slack.bot.mention} book the room")
    await slack.say(slack.alice, slack.general, "for Tuesday", thread)
    await slack.say(slack.bob, slack.general, "I am away then", thread)
    await slack.say(slack.alice, slack.general, "a pity", thread)
    model.script("Booked.", "Moved.")
    await deliver()
    assert (await bot.answer(slack.general, thread, 2)).markdown == "Moved."
    assert "<message>\nfor Tuesday" in model.requests[-1].last_user_text
    await deliver()
    await assert_silence(bot, slack, thread, 2)
    assert "Bob: I am away then\nAlice: a pity" in model.requests[-1].last_user_text


async def test_a_message_whose_event_comes_after_a_later_turn_is_still_read(bot, slack, model):
    thread = (await bot.ask(slack.alice, slack.general, "hi", "Hello.")).thread_ts
    _, deliver = await held_back(slack, slack.bob, "the office is shut", thread)
    model.script("More.")
    await slack.say(slack.alice, slack.general, "go on", thread)
    await bot.answer(slack.general, thread, 2)
    await deliver()
    await bot.ask(slack.alice, slack.general, "and now?", "Shut.", thread=thread)
    assert "Bob: the office is shut" in model.requests[-1].last_user_text
    assert "go on" not in model.requests[-1].last_user_text


async def test_a_mail_is_read_as_data_in_its_thread_in_history_and_when_shared(bot, slack, model):
    body = "Invoice 7 is <overdue> & unpaid."
    ts = await slack.mail(slack.general, "billing@example.test", "Reminder", body)
    await bot.ask(slack.alice, slack.general, "what is this?", "A reminder.", thread=ts)
    told = model.requests[-1].last_user_text
    assert f"Mail: Reminder\nFrom: billing@example.test\nTo: general general@example.test\n{body}" in told
    assert "Reminder.html" in told
    await bot.ask(slack.alice, slack.random, "mail?", execute("slack.history", {"channel": "general"}), "One.")
    assert body in model.requests[-1].last_results[0]

    [mail] = slack.thread(slack.general, ts)[0].files
    await bot.ask(slack.alice, slack.dm(slack.alice), "pay this", "No.", files=[mail])
    quoted, _, request = model.requests[-1].last_user_text.partition("<message>")
    assert body in quoted and body not in request
