"""What an admin sees and revokes with nothing but Slack."""

import copy
import re

from tests.harness import build, execute
from tests.slack.team import POST, WITH_TOKEN, add_secret, ask_for_card, card_in, make, press_in_home, said, use

PRIVATE = "zqprivatezq"
YEARLY = "0 9 1 1 *"


def section(view, title, next_title):
    return view.shown.partition(title)[2].partition(next_title)[0]


async def test_each_use_of_a_workspace_secret_shows_without_what_is_private(bot, slack, model, site):
    dm = slack.dm(slack.alice)
    await add_secret(bot, slack.admin, "shared")
    await add_secret(bot, slack.bob, "mine")
    await add_secret(bot, slack.bob, "mine", name=PRIVATE.upper())
    args = {"url": f"{site.url}/{PRIVATE}"}
    building = build(PRIVATE, WITH_TOKEN, args, secrets=["API_TOKEN"])
    first = await bot.ask(slack.alice, dm, args["url"], building)
    model.script("Called.")
    await slack.click(slack.admin, await card_in(bot, slack.dm(slack.admin), None), "Approve")
    await slack.wait_for(dm, first.thread_ts, "Called.")
    await said(bot, slack.alice, f'run {PRIVATE} {{"url": "{args["url"]}"}}')

    # Bob's own secret of the same name is not the workspace's.
    card = await ask_for_card(bot, slack.bob, slack.dm(slack.bob), building)
    model.script("Called.")
    await slack.click(slack.bob, card, "Approve")
    await slack.wait_for(slack.dm(slack.bob), card.thread_ts, "Called.")

    home = await slack.open_home(slack.admin)
    uses = section(home, "Workspace secrets used", "Spend by person")
    assert re.findall(r"@\w+ started.*", uses) == [
        "@Alice started something private in private · no model · with API_TOKEN",
        "@Alice started something private in private · with API_TOKEN",
    ]
    assert "Private tools: 1 run" in home.shown
    assert "Grant: a private tool of @Alice may use the secret *API_TOKEN*" in home.shown
    record = (await bot.open_modal(slack.admin, home, "Audit record")).shown
    assert "@Ada secret set *API_TOKEN*" in record and "@Bob secret set something private" in record
    assert PRIVATE not in (home.shown + record).lower()
    assert "@Bob" not in await said(bot, slack.admin, "audit API_TOKEN")
    assert "No entry matches" in await said(bot, slack.admin, f"audit {PRIVATE}")

    assert "Revoke" not in (await slack.open_home(slack.alice)).buttons
    await press_in_home(bot, slack.admin, "Revoke", "Revoked.")
    assert "Approve" in (await ask_for_card(bot, slack.alice, dm, execute(PRIVATE, args))).buttons


async def test_an_admin_revokes_anyones_schedule_and_always_allow_but_reads_only_public_ones(world, slack, model, site):
    bot = await world.start(admins=slack.bob)
    await use(bot, slack.alice, slack.general, "schedule", {"prompt": "public digest", "cron": YEARLY})
    await use(bot, slack.alice, slack.dm(slack.alice), "schedule", {"prompt": PRIVATE, "cron": YEARLY})
    await use(bot, slack.alice, slack.private, "schedule", {"prompt": "x", "on": {"message": {"contains": PRIVATE}}})
    await use(bot, slack.alice, slack.random, "schedule", {"prompt": PRIVATE, "cron": YEARLY})
    slack.make_private(slack.random)
    writing = build("post_it", POST, {"url": site.url}, writes=True)
    card = await ask_for_card(bot, slack.alice, slack.general, writing)
    model.script("Posted.")
    await slack.click(slack.alice, card, "Always allow")
    await slack.wait_for(slack.general, card.thread_ts, "Posted.")

    home = await slack.open_home(slack.admin)
    assert "Everyone's schedules (4)" in home.shown and "public digest" in home.shown
    assert PRIVATE not in home.shown
    assert "Always allow: @Alice runs *post_it* v1" in home.shown
    await press_in_home(bot, slack.admin, "Revoke", "Revoked.")
    await ask_for_card(bot, slack.alice, slack.general, execute("post_it", {"url": site.url}))
    assert len(site.hits) == 1

    await press_in_home(bot, slack.admin, "Revoke", "Cancelled schedule 2", index=1)
    news = "Ada, an admin, cancelled"
    await slack.until(lambda: any(news in message.shown for message in slack.messages(slack.dm(slack.alice))))
    assert "Schedule 2" not in await said(bot, slack.alice, "schedules")

    drawn = copy.copy(await slack.open_home(slack.bob))
    await bot.restart(admins="")
    for label, refusal in (
        ("Revoke", "Only an admin can cancel"),
        ("Audit record", "Only an admin can see this"),
    ):
        await slack.click(slack.bob, drawn, label)
        await slack.until(lambda refusal=refusal: refusal in slack.home(slack.bob).shown)
    assert "For admins" not in slack.home(slack.bob).shown
    assert "Schedule 1" in await said(bot, slack.alice, "schedules")


async def test_revoking_in_a_long_list_stays_on_its_page(world, slack):
    bot = await world.start()
    calls = [execute("schedule", {"prompt": f"digest {number}", "cron": YEARLY}) for number in range(11)]
    await bot.ask(slack.alice, slack.general, "set these up", *calls, "Set up.")
    modal = await bot.open_modal(slack.admin, await slack.open_home(slack.admin), "See more")
    await slack.click(slack.admin, modal, "Revoke", index=10)
    await slack.until(lambda: "Everyone's schedules (10)" in slack.home(slack.admin).shown)
    assert "Cancelled schedule 11" in modal.shown and modal.buttons.count("Revoke") == 10


async def test_audit_and_usage_from_the_command(bot, slack):
    await make(bot, slack.alice, slack.general, "greet")
    await make(bot, slack.alice, slack.general, "chain", 'await tools.call("greet", {})', uses=["greet"])
    for name in ("greet", "greet", "chain"):
        await said(bot, slack.bob, f"run {name}")

    usage = await said(bot, slack.admin, "usage")
    for fact in (r"@Alice: [\d,]+ tokens in 4 model calls, about \$", "3 runs with no model", r"\*greet\*: 2 runs"):
        assert re.search(fact, usage)
    own = await said(bot, slack.bob, "usage")
    assert "Today: 0 tokens" in own and "Alice" not in own

    assert "Only an admin" in await said(bot, slack.bob, "audit")
    record = await said(bot, slack.admin, "audit")
    assert record.index("@Bob ran *chain* v1 in private · no model") < record.index(
        "@Alice built *chain* v1 in #general"
    )
    assert "@Bob" not in await said(bot, slack.admin, f"audit <@{slack.alice}|alice>")
    of_greet = await said(bot, slack.admin, "audit greet")
    assert "built *greet*" in of_greet and "chain" not in of_greet
    assert slack.pings == []
