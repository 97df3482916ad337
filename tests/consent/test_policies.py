"""A secret's policy binds every way to run a tool."""

import json

from tests.harness import build
from tests.running.stage import CALL
from tests.slack.team import WITH_TOKEN, audit, card_in, said, settled

YEARLY = "0 9 1 1 *"


async def api_tool(stage, name="call_api", **definition):
    await stage.tool(name, WITH_TOKEN, **{"secrets": ["API_TOKEN"], "hosts": [stage.bot.site.host]} | definition)


async def test_open_reads_take_no_click_and_cover_nothing_else(stage, bot, slack, site):
    await stage.secret(open_reads=True)
    await api_tool(stage)
    await api_tool(stage, "roaming", hosts=None)
    await api_tool(stage, "wider", hosts=[site.host, "other.test"])
    await api_tool(stage, "writing", writes=True)

    answer = await stage.run(slack.alice, slack.general, "call_api", {"url": f"{site.url}/pay-slip"})
    assert "page /pay-slip" in answer.markdown
    [entry] = await audit(bot, action="ran")
    assert (entry["actor"], entry["secrets"]) == (slack.alice, ["API_TOKEN"]) and "pay-slip" not in str(
        await audit(bot)
    )
    await stage.run(slack.alice, slack.general, "call_api", {"url": site.url, "method": "DELETE"})
    for name in ("roaming", "wider", "writing"):
        assert "Ada or an admin" in (await stage.card(slack.alice, slack.general, name, {"url": site.url})).shown
    assert [hit[0] for hit in site.hits] == ["GET"]


async def test_channels_and_people_bind_the_model_buttons_commands_schedules_and_code(stage, bot, slack, site):
    await stage.secret(open_reads=True, channels=(slack.general,), users=(slack.alice,))
    await api_tool(stage)
    await stage.tool("parent", CALL, uses=["call_api"], hosts=[])
    args = {"url": site.url}
    ways = [
        ("call_api", args),
        ("parent", {"name": "call_api", "args": args}),
        ("schedule", {"tool": "call_api", "args": args, "cron": YEARLY}),
    ]
    command = f"run call_api {json.dumps(args)}"
    for user, channel, why in (
        (slack.bob, slack.general, "certain people"),
        (slack.alice, slack.random, "certain channels"),
    ):
        for name, given in ways:
            assert why in (await stage.run(user, channel, name, given)).markdown
        assert why in await said(bot, user, command, channel)
    elsewhere = {"tool": "call_api", "args": args, "cron": YEARLY, "to": slack.random}
    assert "certain channels" in (await stage.run(slack.alice, slack.general, "schedule", elsewhere)).markdown
    assert site.hits == []

    answer, _, scheduled = [await stage.run(slack.alice, slack.general, name, given) for name, given in ways]
    assert "page /" in await said(bot, slack.alice, command)
    assert len(site.hits) == 3
    await slack.submit(slack.bob, await bot.open_modal(slack.bob, answer, "Run again"), {})
    await slack.wait_for(slack.general, answer.thread_ts, "certain people")
    await stage.secret(open_reads=True, users=(slack.bob,))
    await stage.fire_schedules()
    await slack.wait_for(slack.general, scheduled.thread_ts, "certain people")
    assert len(site.hits) == 3


async def test_a_second_approver_is_never_the_asker_and_always_allow_does_not_replace_one(stage, bot, slack, site):
    await stage.secret(approvers=(slack.admin, slack.bob))
    await api_tool(stage, "flip_flag", writes=True)
    args = {"url": site.url, "method": "POST"}
    own = await stage.card(slack.admin, slack.general, "flip_flag", args)
    await slack.click(slack.admin, own, "Always allow")
    await settled(bot, own, "Always allowed")
    second = await card_in(bot, slack.general, own.thread_ts)
    assert (
        "approval by Bob." in second.shown and "Method: POST" in second.shown and "Always allow" not in second.buttons
    )
    for user in (slack.admin, slack.alice):
        assert "never the person who asked" in (await bot.click_reply(user, second, "Approve")).shown
    assert site.hits == []
    in_dm = await card_in(bot, slack.dm(slack.bob), None)
    assert "page /" in await stage.approve(slack.bob, in_dm, answer_in=second)

    assert "approval by Bob." in await said(bot, slack.admin, f"run flip_flag {json.dumps(args)}")
    await stage.tool("parent", CALL, uses=["flip_flag"])
    own = await stage.card(slack.admin, slack.random, "parent", {"name": "flip_flag", "args": args})
    await slack.click(slack.admin, own, "Approve")
    await settled(bot, own, "Approved")
    second = await card_in(bot, slack.random, own.thread_ts)
    await stage.secret(approvers=(slack.admin,))
    assert "you are its only approver" in await stage.approve(slack.bob, second)
    assert len(site.hits) == 1
    seconds = [entry["actor"] for entry in await audit(bot, action="approved") if entry["outcome"] == "second"]
    assert seconds == [slack.bob, slack.bob]


async def test_an_approver_who_also_owns_the_secret_is_asked_once(stage, bot, slack, site):
    await stage.secret(approvers=(slack.admin,))
    await api_tool(stage, "flip_flag", writes=True)
    own = await stage.card(slack.alice, slack.general, "flip_flag", {"url": site.url, "method": "POST"})
    await slack.click(slack.alice, own, "Approve")
    theirs = await card_in(bot, slack.dm(slack.admin), None)
    assert WITH_TOKEN in await stage.details(slack.admin, theirs) and "Method: POST" in theirs.shown
    assert "page /" in await stage.approve(slack.admin, theirs, answer_in=own)


async def test_a_persons_own_secret_works_on_their_own_turns_in_a_channel_once_they_confirm(stage, bot, slack, site):
    await stage.secret(owner=slack.alice, value="dummy-of-alice")
    await api_tool(stage)
    args = {"url": site.url}
    card = await stage.card(slack.alice, slack.general, "call_api", args)
    assert "Everyone in this channel will see the results" in card.shown
    assert "Only the person who asked" in (await bot.click_reply(slack.admin, card, "Approve")).shown
    await stage.approve(slack.alice, card)
    await stage.run(slack.alice, slack.general, "call_api", args)
    await stage.run(slack.alice, slack.dm(slack.alice), "call_api", args)
    assert [hit[2]["Authorization"] for hit in site.hits] == ["Bearer dummy-of-alice"] * 3

    assert "not set here" in (await stage.run(slack.bob, slack.general, "call_api", args, card.thread_ts)).markdown
    await stage.card(slack.alice, slack.random, "call_api", args)
    assert len(site.hits) == 3


async def test_a_channel_with_outsiders_must_be_named_and_its_card_shows_them_no_code(stage, bot, slack, site):
    shared = slack.add_channel("with-customer", shared=True)
    await stage.secret()
    await api_tool(stage)
    args = {"url": site.url}
    assert "another organisation" in (await stage.run(slack.alice, shared, "call_api", args)).markdown

    await stage.secret(channels=(shared,))
    card = await stage.card(slack.alice, shared, "call_api", args)
    assert WITH_TOKEN not in card.shown and WITH_TOKEN in await stage.details(
        slack.admin, await card_in(bot, slack.dm(slack.admin), None)
    )
    assert site.hits == []
    assert "page /" in await stage.approve(slack.admin, card)


async def test_a_deactivated_persons_secret_stops_and_admins_get_their_cards(stage, bot, slack, site):
    leaver = slack.add_user("Lee", admin=True)
    await stage.secret(owner=leaver, open_reads=True)
    await api_tool(stage)
    await stage.tool("greet", "console.log('hello')", owner=leaver)
    args = {"url": site.url, "method": "GET"}
    await stage.run(slack.alice, slack.general, "call_api", args)
    await slack.deactivate(leaver)
    assert "deactivated" in (await stage.run(slack.alice, slack.general, "call_api", args)).markdown
    assert len(site.hits) == 1

    await bot.ask(slack.alice, slack.general, "change it", build("greet", "console.log('hi')", {}), "Changed.")
    await slack.click(slack.admin, await card_in(bot, slack.dm(slack.admin), None, "Accept"), "Accept")

    await stage.secret(approvers=(leaver,))
    await api_tool(stage, "flip_flag", writes=True)
    own = await stage.card(slack.alice, slack.general, "flip_flag", args)
    await slack.click(slack.alice, own, "Approve")
    theirs = await card_in(bot, slack.dm(slack.admin), None)
    assert "page /" in await stage.approve(slack.admin, theirs, answer_in=own)
    assert slack.messages(slack.dm(leaver)) == []
