"""`slack.ask`: one card, a DM to each, and a thread that goes on."""

import json

from tests.harness import build, execute, repeat_result
from tests.schedules.scheduling import YEARLY, approve, confirmed_schedule, make_due, schedule
from tests.slack.team import ask_for_card, card_in, use

QUESTION = "What are you working on?"


def ask(people, **args):
    return execute("slack.ask", {"people": people, "question": QUESTION} | args)


async def question_to(slack, user, number=1):
    def copies():
        return [each for each in slack.messages(slack.dm(user)) if "asks you" in each.shown]

    await slack.until(lambda: len(copies()) >= number)
    return copies()[number - 1]


async def reply(slack, user, text, number=1, **options):
    return await slack.say(user, slack.dm(user), text, (await question_to(slack, user, number)).ts, **options)


def given(model):
    text = model.requests[-1].last_user_text
    return json.JSONDecoder().raw_decode(text, text.index('{"question"'))[0]


async def test_the_thread_goes_on_once_when_all_have_answered_even_across_a_restart(bot, slack, model):
    card = await ask_for_card(bot, slack.alice, slack.general, ask([slack.bob, "Ada", slack.guest.mention]))
    assert f"Bob, Ada and {slack.guest.name}" in card.shown and QUESTION in card.shown
    assert "People: Bob, Ada" in card.shown
    assert slack.messages(slack.dm(slack.bob)) == []
    await approve(bot, slack.alice, card)
    shown = (await question_to(slack, slack.bob)).shown
    assert shown.startswith(f"*Alice asks you:*\n{QUESTION}") and "will show in #general" in shown
    calls = len(model.requests)

    await reply(slack, slack.bob, f"Billing, with {slack.admin.mention}", times=2)
    edited = await reply(slack, slack.bob, "and serch")
    await slack.edit(slack.dm(slack.bob), edited, "and search")
    await slack.delete(slack.dm(slack.bob), await reply(slack, slack.bob, "a private remark"))
    await reply(slack, slack.guest, "Design")
    await bot.restart()
    model.script("The summary.")
    await reply(slack, slack.admin, "Hiring", times=2)
    summary = await slack.wait_for(slack.general, card.thread_ts, "The summary.")
    assert [each["reply"] for each in given(model)["replies"]] == ["Billing, with @Ada\nand search", "Hiring", "Design"]
    assert "No reply" not in summary.shown

    await reply(slack, slack.admin, "Also <!channel> audits", times=2)
    await slack.wait_for(slack.general, card.thread_ts, "Also @\N{WORD JOINER}channel audits")
    await bot.stop()
    assert len(model.requests) == calls + 1
    assert sum("Ada adds" in each.shown for each in slack.thread(slack.general, card.thread_ts)) == 1


async def test_files_in_replies_reach_the_thread_and_a_late_one_is_told_that_it_does_not(bot, slack, model):
    card = await ask_for_card(bot, slack.alice, slack.general, ask([slack.bob, slack.admin]))
    await approve(bot, slack.alice, card)
    await slack.delete(slack.dm(slack.bob), await reply(slack, slack.bob, "oops", files={"pay.csv": "private"}))
    await reply(slack, slack.bob, "Mine", files={"hours.csv": "7"})
    code = "console.log(['Bob', 'Ada'].map((name) => Deno.readTextFileSync(`${name}-hours.csv`)).join(' and '))"
    model.script(build("hours", code, {}), repeat_result)
    await reply(slack, slack.admin, "", files={"hours.csv": "9"})
    await slack.wait_for(slack.general, card.thread_ts, "7 and 9")
    assert given(model)["replies"][0] == {"name": "Bob", "reply": "Mine [shared Bob-hours.csv]"}
    assert "pay.csv" not in model.requests[-1].text

    await reply(slack, slack.bob, "More", files={"more.csv": "1"})
    await slack.wait_for(slack.dm(slack.bob), (await question_to(slack, slack.bob)).ts, "Its files came too late")


async def test_when_time_is_up_it_names_who_has_not_answered(bot, slack, model, db):
    team = slack.add_channel("team", private=True, members=[slack.alice, slack.bob, slack.admin])
    card = await ask_for_card(bot, slack.alice, team, ask("#team", until="10:00"))
    await approve(bot, slack.alice, card)
    shown = (await question_to(slack, slack.bob)).shown
    assert "to the members of a private channel" in shown and "team" not in shown
    await reply(slack, slack.bob, "Billing")
    model.script("The summary.")
    await db.all("UPDATE questions SET closes_at = 1")
    summary = await slack.wait_for(team, card.thread_ts, "The summary.")
    assert "No reply from Ada." in summary.shown and given(model)["no_reply_from"] == ["Ada"]
    assert slack.messages(slack.dm(slack.alice)) == []


async def test_a_dm_outside_the_questions_thread_is_passed_on_only_at_a_click(bot, slack, model):
    card = await ask_for_card(bot, slack.alice, slack.general, ask([slack.bob]))
    await approve(bot, slack.alice, card)
    await question_to(slack, slack.bob)
    dm = slack.dm(slack.bob)
    for text in ("how do I resign?", "Billing"):
        model.script("For Bob alone.")
        ts = await slack.say(slack.bob, dm, text, times=2)
        await slack.wait_for(dm, ts, "For Bob alone.")
    [offer] = [each for each in slack.thread(dm, ts) if "Send as my answer" in each.buttons]
    model.script("The summary.")
    await slack.click(slack.bob, offer, "Send as my answer")
    await slack.wait_for(slack.general, card.thread_ts, "The summary.")
    assert given(model)["replies"] == [{"name": "Bob", "reply": "Billing"}]


async def test_a_scheduled_question_is_confirmed_once_and_each_round_is_posted_where_told(bot, slack, model):
    args = {"people": [slack.bob], "question": QUESTION, "until": "2h"}
    shown, _ = await confirmed_schedule(
        bot, slack.alice, slack.general, tool="slack.ask", args=args, cron=YEARLY, to="#random"
    )
    assert "It will ask Bob" in shown and slack.bob not in shown
    assert "(people: @Bob, question: " in (await slack.open_home(slack.alice)).shown
    for number in (1, 2):
        await make_due(bot, number)
        assert "in #general and in #random" in (await question_to(slack, slack.bob, number)).shown
        model.script(f"Summary {number}.")
        await reply(slack, slack.bob, f"Round {number}", number)
        await slack.wait_for(slack.random, None, f"Summary {number}.")
        assert given(model)["replies"] == [{"name": "Bob", "reply": f"Round {number}"}]
    assert len(slack.messages(slack.random)) == 2


async def test_a_scheduled_prompt_needs_a_card_only_for_a_question_that_is_new(bot, slack, model):
    thread = (await schedule(bot, slack.alice, slack.general, prompt="Ask Bob.", cron=YEARLY)).thread_ts
    model.script(ask([slack.bob]))
    await make_due(bot, 1)
    await approve(bot, slack.alice, await card_in(bot, slack.general, thread))
    model.script(ask([slack.bob]), ask([slack.bob], question="And your salary?"))
    await make_due(bot, 2)
    await question_to(slack, slack.bob, 2)
    await slack.wait_for(slack.general, thread, "And your salary?")
    await card_in(bot, slack.general, thread)
    assert len(slack.messages(slack.dm(slack.bob))) == 2


async def test_what_cannot_be_asked_is_refused_before_any_card(world, slack):
    bot = await world.start(allow_guests=True)
    crowd = slack.add_channel("crowd", members=[slack.alice, *(slack.add_user(f"P{n}") for n in range(51))])
    with_guest = slack.add_channel("contractors", members=[slack.bob, slack.guest])
    for user, args, expected in (
        (slack.alice, {"people": [slack.outsider]}, "only to an active person"),
        (slack.alice, {"people": []}, "between 1 and 50"),
        (slack.alice, {"people": [crowd]}, "these are 51"),
        (slack.alice, {"until": "15 days"}, "within the next 14 days"),
        (slack.alice, {"until": "soon"}, "ISO 8601"),
        (slack.alice, {"question": " "}, "Give the `question`"),
        (slack.guest, {}, "Only a full member"),
        (slack.guest, {"people": [with_guest]}, "Only a full member"),
    ):
        wish = {"people": [slack.bob], "question": QUESTION} | args
        assert expected in await use(bot, user, slack.dm(user), "slack.ask", wish)
    assert slack.messages(slack.dm(slack.bob)) == []
