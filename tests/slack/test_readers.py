"""Who reads a place, and where a person may have something posted."""

from tendril_bot.slack.api import directory
from tendril_bot.slack.builtins.history import NOT_HERE
from tests.harness import execute
from tests.schedules.scheduling import YEARLY, stored


async def results(bot, user, channel, *calls):
    await bot.ask(user, channel, "go", sum(calls[1:], calls[0]), "Seen.")
    return bot.model.requests[-1].last_results


async def test_a_guest_writes_to_nobody_else_by_post_or_by_schedule(world, slack):
    bot = await world.start(allow_guests=True)
    for to, expected in ((slack.bob, "Only a full member"), ("@Bob", "Only a full member"), ("#random", "is neither")):
        post = execute("slack.post", {"to": to, "text": "Hello."})
        later = execute("schedule", {"to": to, "prompt": "Say hello.", "cron": YEARLY})
        posted, scheduled = await results(bot, slack.guest, slack.dm(slack.guest), post, later)
        assert expected in posted and expected in scheduled
    assert await stored(bot) == []


async def test_a_guest_whom_the_roster_does_not_reach_still_counts(bot, slack, monkeypatch):
    monkeypatch.setattr(directory, "ROSTER_PAGES", 1)
    slack.page_limit = 5
    staff = [slack.add_user(f"Staff {number}") for number in range(8)]
    late_guest = slack.add_user("Late", guest=True)
    slack.write(slack.bob, slack.random, "for staff")
    read = execute("slack.history", {"channel": slack.random})

    monkeypatch.setattr(directory, "MAX_SINGLE_LOOKUPS", 0)
    with_guest = slack.add_channel("contractors", members=[slack.alice, *staff, late_guest])
    assert NOT_HERE in (await results(bot, slack.alice, with_guest, read))[0]
    without = slack.add_channel("staff", members=[slack.alice, *staff])
    assert "for staff" in (await results(bot, slack.alice, without, read))[0]
