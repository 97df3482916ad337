"""Schedules, tools and secrets that change hands, and owners who leave."""

import pytest

from tests.harness import build
from tests.schedules.scheduling import (
    EVENT,
    SAMPLE,
    YEARLY,
    answers,
    approve,
    ask,
    confirmed_schedule,
    fire,
    notice,
    posts,
    schedule,
    settled_firings,
    stored,
    told,
)
from tests.slack.team import POST, WITH_TOKEN, add_secret, ask_for_card, audit, make, said


async def owners(bot):
    return [each.owner for each in await stored(bot)]


async def test_the_new_owner_accepts_and_its_writes_go_on_in_their_name(bot, slack, site):
    alice, bob, general = slack.alice, slack.bob, slack.general
    building = build("post", POST, {"url": site.url}, writes=True)
    await approve(bot, alice, await ask_for_card(bot, alice, general, building))
    await confirmed_schedule(bot, alice, general, tool="post", args={"url": site.url}, cron="0 9 * * *")
    assert "Only its owner" in await ask(bot, bob, general, "transfer", owner=bob)
    assert "until they accept" in await ask(bot, alice, general, "transfer", owner=bob)
    stale = await notice(slack, bob, "Alice offers you")
    await ask(bot, alice, general, "edit", cron=YEARLY)
    assert "has changed since" in (await bot.click_reply(bob, stale, "Accept")).shown
    assert await owners(bot) == [alice]

    form = await bot.open_modal(alice, await slack.open_home(alice), "Transfer")
    await slack.submit(alice, form, {"owner": bob})
    offer = await notice(slack, bob, "January")
    assert "It is yours" in (await bot.click_reply(bob, offer, "Accept")).shown
    await notice(slack, alice, "Bob accepted schedule 1")
    await fire(bot)
    assert len(site.hits) == 2
    assert await owners(bot) == [bob]

    assert "now belongs to Alice" in await ask(bot, slack.admin, general, "transfer", owner=alice)
    await notice(slack, alice, "an admin, gave schedule 1 to you")


async def test_what_is_private_stays_and_a_personal_secret_serves_nobody_else(bot, slack, site):
    alice, bob, admin = slack.alice, slack.bob, slack.admin
    dm = slack.dm(alice)
    leads = slack.add_channel("board", private=True, members=[alice, bob])
    await make(bot, alice, dm, "diary")
    await add_secret(bot, alice, "mine")
    await schedule(bot, alice, dm, prompt="my diagnosis", cron=YEARLY)
    await schedule(bot, alice, slack.general, prompt="my pay", cron=YEARLY, to="me")
    await schedule(bot, alice, leads, prompt="the merger", cron=YEARLY)
    building = build("mine", WITH_TOKEN, {"url": site.url}, secrets=["API_TOKEN"])
    await approve(bot, alice, await ask_for_card(bot, alice, slack.general, building))
    await schedule(bot, alice, slack.general, tool="mine", args={"url": site.url}, cron=YEARLY)

    assert "is private" in await ask(bot, alice, dm, "transfer", owner=bob)
    assert "private channel's" in await ask(bot, alice, leads, "transfer", id=3, owner=bob)
    stranger = slack.add_user("Carol")
    slack.leave(stranger, slack.general)
    assert "join first" in await ask(bot, alice, slack.general, "transfer", id=4, owner=stranger)
    assert "Only an admin" in await said(bot, bob, f"transfer {alice.mention} {bob.mention}")
    report = await said(bot, admin, f"transfer {alice.mention} to {bob.mention}")
    assert "Schedules: 4. Shared tools: mine." in report and "Schedule 3 is a private channel's" in report
    assert await owners(bot) == [alice, alice, alice, bob]
    await ask(bot, bob, slack.general, "run", id=4)
    await notice(slack, bob, "schedule 4 failed")
    assert len(site.hits) == 1
    assert not any(word in each.shown for each in told(slack, bob) for word in ("diary", "diagnosis", "merger"))


@pytest.mark.parametrize("has_event", [True, False])
async def test_a_departure_is_told_once_and_take_over_loses_no_event(world, slack, pager, has_event):
    carol, admin, general = slack.add_user("Carol"), slack.admin, slack.general
    bot = await world.start(admins=carol)
    await add_secret(bot, carol, "shared")
    await make(bot, carol, general, "note", EVENT, SAMPLE)
    for word in ("alert", "ale"):
        await schedule(bot, carol, general, tool="note", on={"message": {"contains": word}})
    await schedule(bot, carol, slack.dm(carol), prompt="my diagnosis", cron=YEARLY)
    await slack.deactivate(carol, event=has_event)
    alert = await slack.say(pager, general, "alert")
    await settled_firings(bot)
    await bot.restart()
    await settled_firings(bot)

    [news] = told(slack, admin, "Carol is deactivated")
    assert "Schedules: 1, 2. Workspace secrets: API_TOKEN. Shared tools: note." in news.shown
    assert ["paused their schedules here (1, 2)" in each.shown for each in posts(slack, general)] == [True]
    assert "Handed over" in (await bot.click_reply(admin, news, "Take over")).shown
    assert [(each.owner, each.paused, each.held) for each in await stored(bot)] == [
        (admin, False, 1),
        (admin, False, 1),
        (carol, True, 0),
    ]
    await ask(bot, admin, general, "replay")
    await settled_firings(bot)
    assert answers(slack, alert) == ["saw alert"]
    assert {each["subject"] for each in await audit(bot) if each["action"] == "transferred"} == {"note", "API_TOKEN"}


async def test_a_secrets_owner_who_left_unannounced_is_found(world, slack):
    carol = slack.add_user("Carol")
    bot = await world.start(admins=carol)
    await add_secret(bot, carol, "shared")
    await slack.deactivate(carol, event=False)
    await bot.restart()
    await notice(slack, slack.admin, "Workspace secrets: API_TOKEN")


async def test_the_operator_hands_over_from_the_command_line(bot, slack):
    alice, bob = slack.alice, slack.bob
    await make(bot, alice, slack.general, "hello")
    await schedule(bot, alice, slack.general, tool="hello", cron=YEARLY)
    await schedule(bot, alice, slack.private, prompt="the merger", cron=YEARLY)
    assert "is not a person" in (await bot.cli("transfer", alice, "Bob"))[2]
    code, output, _ = await bot.cli("transfer", alice, bob)
    assert (code, await owners(bot)) == (0, [bob, alice])
    assert "Schedule 2 is a private channel's" in output
    await notice(slack, bob, "Schedules: 1. Shared tools: hello.")
