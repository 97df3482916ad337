"""Answers go first."""

import asyncio

from tendril_bot.slack.api.client import Limiter
from tendril_bot.slack.reply import live_status
from tests.standins import say


async def test_optional_calls_give_way_while_essential_ones_still_pass():
    limiter = Limiter()
    allowed = 0
    while limiter.has_room("chat.update"):
        await limiter.admit("chat.update")
        allowed += 1
    assert 0 < allowed < 50
    await limiter.admit("chat.update")
    assert limiter.has_room("users.info")


async def test_a_429_holds_back_one_method_in_one_channel():
    limiter = Limiter()
    limiter.refused("chat.postMessage", "C1", 3600)
    held = asyncio.create_task(limiter.admit("chat.postMessage", "C1"))
    await limiter.admit("chat.postMessage", "C2")
    await limiter.admit("chat.update", "C1")
    await asyncio.sleep(0.05)
    assert not held.done()
    assert not limiter.has_room("chat.postMessage", "C2")
    held.cancel()


async def test_a_burst_at_slacks_real_limits_is_all_answered_and_no_answer_is_refused(bot, slack, model, monkeypatch):
    # A long turn gets its status whatever that costs, and a slow machine makes any turn long.
    monkeypatch.setattr(live_status, "LONG_TURN_SECONDS", 3600)
    slack.rate_scale = 1
    model.respond = lambda _: say("Hello.", delay=0.5)
    users = [slack.add_user(f"User {number}") for number in range(120)]
    sent = [(slack.dm(user), await slack.say(user, slack.dm(user), "hi", wait=False)) for user in users]
    await slack.until(lambda: all(bot.answers(*place) for place in sent), timeout=60)
    assert [each for each in slack.calls if each.error and each.method != "chat.update"] == []


async def test_no_more_statuses_are_posted_than_slack_lets_us_take_down(bot, slack, model, monkeypatch):
    monkeypatch.setattr(live_status, "SLOW_TURN_SECONDS", 0)
    monkeypatch.setattr(live_status, "LONG_TURN_SECONDS", 3600)
    slack.rate_scale = 1
    model.respond = lambda _: say("Hello.", delay=0.5)

    async def count_statuses(people):
        users = [slack.add_user(f"User {number}") for number in people]
        before = len(slack.calls)
        sent = [(slack.dm(user), await slack.say(user, slack.dm(user), "hi", wait=False)) for user in users]
        await slack.until(lambda: all(bot.answers(*place) for place in sent), timeout=60)
        return sum(each.method == "chat.postMessage" and "Stop" in str(each.args) for each in slack.calls[before:])

    # Few are open at once, but Slack counts the deletions of a whole minute.
    waves = [await count_statuses(range(first, first + 20)) for first in (0, 20, 40)]
    assert 0 < sum(waves) < 50
    assert [each for each in slack.calls if each.error] == []

    monkeypatch.setattr(live_status, "LONG_TURN_SECONDS", 0)
    assert await count_statuses([60]) == 1


async def test_replicas_divide_the_optional_share_between_them():
    replicas = 3
    limiter = Limiter(replicas=lambda: replicas)
    for _ in range(10):
        assert limiter.has_room("chat.update")
        await limiter.admit("chat.update")
    assert not limiter.has_room("chat.update")
    replicas = 1
    assert limiter.has_room("chat.update")
