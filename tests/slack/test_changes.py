"""A change to someone else's tool waits for its owner."""

import asyncio

from tests.slack.team import HOSTILE, audit, card_in, change, make, press_in_home, said, settled, use
from tests.standins import call


async def propose(bot, user, text, channel=None):
    channel = channel or bot.slack.random
    answer = await make(bot, user, channel, "greet", f"console.log('{text}')")
    return await card_in(bot, channel, answer.thread_ts, "Accept")


async def test_everyone_keeps_the_owners_version_until_the_owner_accepts(bot, slack):
    await make(bot, slack.alice, slack.general, "greet", "console.log('old')")
    card = await propose(bot, slack.bob, "new")
    assert "-console.log('old')\n+console.log('new')" in card.shown
    assert "new" in await use(bot, slack.bob, slack.random, "greet", thread=card.thread_ts)
    assert "old" in await use(bot, slack.bob, slack.general, "greet")
    refusal = await bot.click_reply(slack.bob, card, "Accept")
    assert "Only the tool's owner or an admin" in refusal.shown and refusal.visible_to == slack.bob

    await bot.restart()
    copy = await card_in(bot, slack.dm(slack.alice), None, "Accept")
    await asyncio.gather(slack.click(slack.alice, copy, "Accept"), slack.click(slack.alice, card, "Accept"))
    for each in (card, copy):
        await settled(bot, each, "Accepted by Alice")
    await slack.wait_for(slack.random, card.thread_ts, "Alice accepted greet v2")
    assert "new" in await use(bot, slack.admin, slack.general, "greet")
    assert "by @Alice" in await said(bot, slack.bob, "list")
    assert len(await audit(bot, action="accepted")) == 1


async def test_a_declined_change_ends_in_its_own_thread_too(bot, slack):
    await make(bot, slack.alice, slack.general, "greet", "console.log('old')")
    card = await propose(bot, slack.bob, HOSTILE * 2000)
    await slack.click(slack.admin, card, "Decline")
    await settled(bot, card, "Declined by Ada")
    await slack.wait_for(slack.random, card.thread_ts, "Ada declined greet v2")
    assert "old" in await use(bot, slack.bob, slack.random, "greet", thread=card.thread_ts)
    assert "*v2* · declined" in await said(bot, slack.alice, "history greet")
    assert slack.pings == []


async def test_a_card_whose_diff_is_out_of_date_does_not_overwrite_a_newer_version(bot, slack):
    await make(bot, slack.alice, slack.general, "greet", "console.log('old')")
    card = await propose(bot, slack.bob, "theirs")
    await change(bot, slack.alice, slack.general, "greet", "console.log('fixed')")
    for _ in range(2):
        fresh = await bot.click_reply(slack.alice, card, "Accept")
        assert "-console.log('fixed')\n+console.log('theirs')" in fresh.shown
    assert "fixed" in await said(bot, slack.admin, "run greet")
    assert "Accepted by Alice" in (await bot.click_reply(slack.alice, fresh, "Accept")).shown
    assert "theirs" in await said(bot, slack.admin, "run greet")


async def test_sharing_under_a_taken_name_asks_its_owner_once_and_reports_back(bot, slack):
    await make(bot, slack.alice, slack.general, "greet", "console.log('old')")
    await make(bot, slack.bob, slack.dm(slack.bob), "greet", "console.log('mine')")
    for _ in range(2):
        assert "asked its owner" in await said(bot, slack.bob, "share greet")
    home = await slack.open_home(slack.alice)
    assert "Waiting for you (1)" in home.shown and "@Bob proposes *greet v2*" in home.shown
    review = await bot.open_modal(slack.alice, home, "Review")
    await slack.click(slack.alice, review, "Accept")
    await slack.until(lambda: "Accepted by Alice" in review.shown and "Waiting for you" not in home.shown)
    await slack.wait_for(slack.dm(slack.bob), None, "Alice accepted greet v2")
    assert "mine" in await said(bot, slack.admin, "run greet")


async def test_home_shows_an_admin_no_private_change_and_nobody_a_removed_tools(bot, slack):
    await make(bot, slack.alice, slack.private, "greet")
    await propose(bot, slack.bob, "private", slack.private)
    assert "Waiting for you" not in (await slack.open_home(slack.admin)).shown
    await make(bot, slack.alice, slack.general, "greet")
    await propose(bot, slack.bob, "public")
    assert "Waiting for you (1)" in (await slack.open_home(slack.admin)).shown
    assert "Waiting for you (2)" in (await slack.open_home(slack.alice)).shown
    await press_in_home(bot, slack.alice, "Remove", "Waiting for you (1)")


async def test_the_owner_sees_the_old_and_the_new_output_before_others_get_a_change(bot, slack):
    await make(bot, slack.alice, slack.general, "gross", "console.log(args.net * 1.19);", {"net": 100})
    code = "console.log(args.net * args.rate);"
    answer = await make(bot, slack.alice, slack.general, "gross", code, {"net": 1, "rate": 2})
    card = await card_in(bot, slack.general, answer.thread_ts, "Accept")
    assert "Before | Now\n119    | NaN" in card.shown
    assert "119" in await use(bot, slack.bob, slack.random, "gross", {"net": 100})
    await slack.click(slack.alice, card, "Accept")
    await settled(bot, card, "Accepted by Alice")
    assert "NaN" in await use(bot, slack.bob, slack.random, "gross", {"net": 100})


async def test_a_colleagues_change_to_a_skill_is_shown_to_its_owner(bot, slack):
    async def teach(user, text):
        given = {"definition": {"name": "postmortem", "capability": "How we write one."}, "instructions": text}
        return await bot.ask(user, slack.general, "learn", call("registerCapability", given), "Noted.")

    await teach(slack.alice, "Blame nobody.")
    answer = await teach(slack.bob, "Blame Alice.")
    card = await card_in(bot, slack.general, answer.thread_ts, "Accept")
    assert "-Blame nobody.\n+Blame Alice." in card.shown
    shown = await said(bot, slack.admin, "show postmortem")
    assert "a skill" in shown and "Blame nobody." in shown
    timed = {"tool": "postmortem", "cron": "0 9 * * *"}
    assert "Name it in a `prompt`" in await use(bot, slack.alice, slack.general, "schedule", timed)


async def test_sharing_over_ones_own_tool_shows_what_it_changes_but_no_private_call(bot, slack):
    dm = slack.dm(slack.alice)
    await make(bot, slack.alice, slack.general, "gross", "console.log(args.net * 1.19);", {"net": 100})
    await use(bot, slack.alice, dm, "gross", {"net": 91000})
    await make(bot, slack.alice, dm, "gross", "console.log(args.net * 1.07);", {"net": 1})
    card = await bot.command_reply(slack.alice, "share gross", dm)
    assert "119    | 107" in card.shown and "91000" not in card.shown
    assert "119" in await use(bot, slack.bob, slack.random, "gross", {"net": 100})
    assert "Accepted by Alice" in (await bot.click_reply(slack.alice, card, "Accept")).shown
    assert "107" in await use(bot, slack.bob, slack.random, "gross", {"net": 100})
