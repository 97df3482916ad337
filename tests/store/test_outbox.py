"""A delivery that meets an unexpected error, on either database."""

from tendril_bot.slack.delivery.sender import Sender
from tendril_bot.store import queue
from tests.harness import open_world


async def test_a_delivery_outlasts_an_unexpected_error_and_holds_up_no_other(tmp_path, database, monkeypatch):
    deliver = Sender.deliver
    is_broken = True

    async def break_on_first(sender):
        if is_broken and "First." in sender._retrier.payload.dump():
            raise ZeroDivisionError
        return await deliver(sender)

    monkeypatch.setattr(Sender, "deliver", break_on_first)
    monkeypatch.setattr(queue, "FIRST_RETRY_SECONDS", 0.3)
    async with open_world(tmp_path, rate_scale=None) as world:
        slack = world.slack
        await world.start(**database)
        world.model.script("First.", "Second.")
        ts = await slack.mention(slack.alice, slack.general, "one")
        await slack.mention(slack.alice, slack.general, "two", ts)
        await world.answer(slack.general, ts)
        is_broken = False
        await world.answer(slack.general, ts, 2)
        assert [answer.markdown for answer in world.answers(slack.general, ts)] == ["Second.", "First."]
