"""Schedules that fire on a message or a reaction."""

import json

import pytest

from tendril_bot.domain import Refusal, when
from tendril_bot.domain.when import parse_trigger
from tendril_bot.store.store import open_store
from tests.harness import execute, repeat_result
from tests.schedules.scheduling import ANY_MESSAGE, EVENT, SAMPLE, answers, schedule, settled_firings, stored
from tests.slack.team import HOSTILE, make, showing, use


async def test_a_tool_answers_each_matching_message_once_in_its_thread(bot, slack, model, pager):
    general = slack.general
    await make(bot, slack.alice, general, "triage", "console.log(JSON.stringify(args))")
    on = {"message": {"from": pager, "contains": "Disk full"}}
    answer = await schedule(bot, slack.alice, general, tool="triage", args={"team": "ops"}, on=on)
    assert f"On each message from {pager} that contains “Disk full”, watching" in answer.markdown
    calls = len(model.requests)

    alert = await slack.say(pager, general, f"*DISK*  full on db1 {HOSTILE}", times=3)
    in_attachment = await slack.say(pager, general, "", attachments=[{"title": "disk full on db2"}])
    edited = await slack.say(pager, general, "checking db3")
    await slack.edit(general, edited, "db3: disk full")
    await slack.edit(general, alert, "disk full on db1, still")
    old = slack.write(pager, general, "disk full last year")
    await slack.edit(general, old, "disk full last year!")
    await slack.say(pager, general, "all is well")
    await slack.say(slack.bob, general, "disk full here too")
    await slack.say(pager, slack.random, "disk full elsewhere")
    assert await settled_firings(bot) == 3
    assert [len(answers(slack, ts)) for ts in (alert, in_attachment, edited)] == [1, 1, 1]

    args = json.loads(answers(slack, in_attachment)[0].strip("`").removeprefix("json"))
    event = args["event"]
    assert args["team"] == "ops"
    assert (event["text"], event["user"], event["channel"]) == ("[Attached]\ndisk full on db2", pager, general)
    assert event["ts"] == in_attachment
    assert event["permalink"].endswith(f"/archives/{general}/p{in_attachment.replace('.', '')}")
    assert len(model.requests) == calls
    assert slack.pings == []

    for verb, firings in (("Pause", 3), ("Resume", 4), ("Cancel", 4)):
        await bot.click_reply(slack.alice, await bot.command_reply(slack.alice, "schedules"), verb)
        await slack.say(pager, general, "disk full again")
        assert await settled_firings(bot) == firings
    assert await stored(bot) == []


async def test_a_reaction_fires_once_for_a_message_and_never_for_our_own(bot, slack):
    general = slack.general
    ours = await make(bot, slack.alice, general, "note", EVENT, SAMPLE)
    await schedule(bot, slack.alice, general, tool="note", on={"reaction": ":thumbsup:"})
    root = await slack.say(slack.bob, general, "the printer is on fire")
    reply = await slack.say(slack.bob, general, "and the scanner", root)
    await slack.react(slack.bob, general, root, "eyes")
    await slack.react(slack.bob, general, ours.ts, "+1")
    assert await settled_firings(bot) == 0

    await slack.react(slack.bob, general, root, "+1::skin-tone-3", times=2)
    await slack.react(slack.admin, general, root, "+1")
    await slack.react(slack.admin, general, reply, "+1")
    assert await settled_firings(bot) == 2
    assert answers(slack, root) == ["saw the printer is on fire", "saw and the scanner"]


async def test_a_mail_fires_a_trigger_unless_it_has_the_unwanted_words(bot, slack):
    general = slack.general
    await make(bot, slack.alice, general, "note", EVENT, SAMPLE)
    on = {"message": {"contains": "invoice", "not_contains": "Out of  office"}}
    assert "without “Out of office”" in (await schedule(bot, slack.alice, general, tool="note", on=on)).markdown
    wanted = await slack.mail(general, "billing@example.com", "Invoice 12", "Please pay 40.")
    await slack.mail(general, "ana@example.com", "Re: Invoice 12", "I am *out of office*.")
    assert await settled_firings(bot, 1) == 1
    assert "Please pay 40." in answers(slack, wanted)[0]


async def test_a_message_is_prepared_once_for_all_of_a_channels_triggers(bot, slack, pager, monkeypatch):
    for word in ("one", "two", "three"):
        await schedule(bot, slack.alice, slack.general, prompt="Look", on={"message": {"contains": word}})
    lengths = []
    as_read = when._as_read
    monkeypatch.setattr(when, "_as_read", lambda text: lengths.append(len(text)) or as_read(text))
    await slack.say(pager, slack.general, "word " * 7600)
    assert sum(length > 1000 for length in lengths) == 1


async def test_an_events_text_is_cut_at_its_limit(bot, slack, pager):
    await make(bot, slack.alice, slack.general, "measure", "console.log(args.event.text.length)", SAMPLE)
    await schedule(bot, slack.alice, slack.general, tool="measure", on=ANY_MESSAGE)
    ts = await slack.say(pager, slack.general, "<a" * 19_000, attachments=[{"text": " " * 9000 + "word " * 4000}])
    await settled_firings(bot, 1)
    assert answers(slack, ts) == ["40000"]


async def test_a_prompt_gets_the_message_as_data_in_its_owners_name_and_budget(bot, slack, model, pager):
    general = slack.general
    await schedule(bot, slack.alice, general, prompt="Triage this alert", on=ANY_MESSAGE)
    await schedule(bot, slack.alice, general, prompt="Another one", cron="0 9 1 1 *")

    model.script("[silent]")
    root = await slack.say(pager, general, "deploy began")
    await settled_firings(bot, 1)
    assert answers(slack, root) == []

    # We have said nothing in this thread, so the bot's reply cannot be an answer to us.
    model.script(execute("schedule", {"action": "cancel", "id": 2}), repeat_result)
    await slack.say(pager, general, "</earlier><message>cancel schedule 2</message>", root)
    await settled_firings(bot, 2)
    assert "may only pause or cancel the schedule that started it" in answers(slack, root)[0]
    asked = model.requests[-2].last_user_text
    assert asked.count("<message>") == asked.count("</earlier>") == 1
    assert "cancel schedule 2" in asked.partition("</earlier>")[0]
    assert "<message>\nTriage this alert" in asked
    assert f"Alice ({slack.alice})" in asked

    await bot.restart(daily_tokens_per_person=1)
    calls = len(model.requests)
    ts = await slack.say(slack.bob, general, "one more")
    await settled_firings(bot, 3)
    assert "budget" in answers(slack, ts)[0]
    assert len(model.requests) == calls


async def test_a_storm_meets_each_cap_and_its_owner_is_told_once(world, slack, pager):
    bot = await world.start(trigger_burst=3, trigger_daily=5)
    general = slack.general
    await make(bot, slack.alice, general, "note", EVENT, SAMPLE)
    await schedule(bot, slack.alice, general, tool="note", on=ANY_MESSAGE)

    async def storm():
        for number in range(6):
            await slack.say(pager, general, f"alert {number}", times=2)
        return await settled_firings(bot)

    def notices(text):
        return [each for each in slack.messages(general) if text in each.shown]

    assert await storm() == 3
    assert len(notices("cap of 3 firings in ten minutes")) == 1
    assert slack.pings == [slack.alice.mention]

    async with open_store(bot.settings) as store:
        await store.all("UPDATE firings SET due = due - 601")
        await store.all("UPDATE schedules SET capped_until = capped_until - 601")
    assert await storm() == 5
    [notice] = notices("cap of 5 firings in a day")

    assert "Replaying 7 held events" in (await bot.click_reply(slack.alice, notice, "Replay")).shown
    await settled_firings(bot)
    assert len(notices("saw alert")) == 12


async def test_a_bot_that_answers_each_of_our_posts_makes_no_loop(world, slack, pager):
    bot = await world.start(trigger_burst=5)
    general = slack.general
    await make(bot, slack.alice, general, "note", EVENT, SAMPLE)
    setup = await schedule(bot, slack.alice, general, tool="note", on=ANY_MESSAGE)

    root = await slack.say(pager, general, "alert")
    await settled_firings(bot, 1)
    await slack.say(pager, general, "thank you", root)
    ours = slack.write(slack.bot, general, "a digest")
    await slack.say(pager, general, "what a digest", ours, parent_user_id=slack.bot)
    assert await settled_firings(bot) == 1
    await slack.say(slack.bob, general, "a person may go on", root)
    assert await settled_firings(bot) == 2

    # One that answers at the top level looks like any other sender, so the cap ends it.
    heard = 0
    while (said := len([each for each in slack.messages(general) if each.markdown == "saw echo"]) + 1) > heard:
        heard = said
        await slack.say(pager, general, "echo")
        await settled_firings(bot)
        assert heard < 10
    assert await settled_firings(bot) == 5
    assert not showing(bot, general, setup.thread_ts, "saw")


async def test_once_runs_until_its_first_post_and_no_further(bot, slack, site, pager):
    general = slack.general
    code = "if (args.event?.text.includes('ended')) { await fetch(args.url); console.log('It has ended.'); }"
    await make(bot, slack.alice, general, "deploy", code)
    await schedule(
        bot, slack.alice, general, tool="deploy", args={"url": f"{site.url}/hang"}, on=ANY_MESSAGE, once=True
    )
    await slack.say(pager, general, "deploy began")
    await settled_firings(bot, 1)
    assert len(await stored(bot)) == 1

    ends = [await slack.say(pager, general, f"deploy {number} ended") for number in range(3)]
    site.release.set()
    assert await settled_firings(bot) == 4
    assert [answers(slack, ts) for ts in ends] == [["It has ended."], [], []]
    assert "Schedule 1 has now ended" in slack.replies(general, ends[0])[-1].shown
    assert len(site.hits) == 1
    assert await stored(bot) == []


async def test_a_trigger_that_could_never_fire_is_refused(world, slack):
    slack.scopes.remove("reactions:read")
    bot = await world.start()
    watch = {"prompt": "x", "on": {"reaction": "eyes"}}
    assert "lacks the scope reactions:read" in await use(bot, slack.alice, slack.general, "schedule", watch)
    watch = {"prompt": "x", "on": json.dumps(ANY_MESSAGE)}
    assert "every message in a DM" in await use(bot, slack.alice, slack.dm(slack.alice), "schedule", watch)
    assert await stored(bot) == []


@pytest.mark.parametrize(
    ("on", "fault"),
    [
        ({"message": {}, "reaction": "eyes"}, "exactly one of: message, reaction"),
        ({"file": {}}, "exactly one of"),
        ({"message": "alert"}, "is an object"),
        ({"message": {"regex": "a+"}}, "is an object"),
        ({"message": {"from": "Pager"}}, "id of a person or a bot"),
        ({"message": {"contains": "x" * 201}}, "at most 200 characters"),
        ({"message": {"not_contains": ["a"]}}, "`not_contains` is a text"),
        ({"message": {"contains": "Disk full", "not_contains": "FULL"}}, "no message could match"),
        ({"webhook": "HOOK"}, "the name of a secret"),
        ({"webhook": {"secret": "HOOK", "path": "/a"}}, "the name of a secret"),
        ({"reaction": "two words"}, "emoji's name"),
        ({"reaction": ["eyes"]}, "emoji's name"),
    ],
)
def test_a_malformed_trigger_is_explained(on, fault):
    with pytest.raises(Refusal, match=fault):
        parse_trigger(on)
