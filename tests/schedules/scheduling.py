"""Steps that the tests of schedules and triggers share."""

import asyncio
import time

from tendril_bot.store.store import open_store
from tests.harness import execute, repeat_result
from tests.slack.team import ask_for_card

YEARLY = "0 9 1 1 *"
EVENT = "console.log(`saw ${args.event.text}`);"
SAMPLE = {"event": {"text": "a sample"}}
ANY_MESSAGE = {"message": {}}


async def schedule(bot, user, channel, thread=None, **args):
    """Has the model run the built-in. Returns its answer."""
    return await bot.ask(user, channel, "set it up", execute("schedule", args), repeat_result, thread=thread)


async def confirmed_schedule(bot, user, channel, thread=None, **args):
    """Sets up a schedule that needs a card, and approves that. Returns what the card showed, and its thread."""
    card = await ask_for_card(bot, user, channel, execute("schedule", args), thread)
    shown = card.shown
    await approve(bot, user, card)
    return shown, card.thread_ts


async def approve(bot, user, card):
    before = len(bot.answers(card.channel, card.thread_ts))
    bot.model.script("Carried on.")
    await bot.slack.click(user, card, "Approve")
    assert (await bot.answer(card.channel, card.thread_ts, before + 1)).markdown == "Carried on."


async def stored(bot):
    async with open_store(bot.settings) as store:
        return await store.schedules.in_workspace(bot.slack.workspace)


async def make_due(bot, seconds_ago=0):
    """As if that much time had passed since each schedule's next firing."""
    async with open_store(bot.settings) as store:
        for each in await store.schedules.in_workspace(bot.slack.workspace):
            if not each.trigger:
                await store.schedules.advance(each, time.time() - seconds_ago)


async def settled_firings(bot, at_least=0):
    """Waits until that many firings are stored and all work is done and delivered. Returns how many there are."""
    firings = "SELECT count(*) FROM inbox WHERE key LIKE 'schedule:%'"
    unfinished = "SELECT count(*) FROM inbox WHERE state != 'done'"
    async with open_store(bot.settings) as store, asyncio.timeout(60):
        while True:
            [count] = await store.one(firings)
            [left] = await store.one(unfinished)
            is_idle = not left and not await store.has("SELECT 1 FROM outbox WHERE place IS NULL")
            if count >= at_least and is_idle and [count] == list(await store.one(firings)):
                return count
            await asyncio.sleep(0.05)


async def fire(bot):
    """Fires every schedule that follows the clock and is not paused, and waits for all that comes of it."""
    active = [each for each in await stored(bot) if not (each.paused or each.trigger)]
    before = await settled_firings(bot)
    await make_due(bot)
    await settled_firings(bot, before + len(active))


def posts(slack, channel):
    """The bot's messages at the top level of a channel."""
    return [each for each in slack.messages(channel) if each.from_bot and each.thread_ts in (None, each.ts)]


async def ask(bot, user, channel, action, thread=None, **args):
    """Has the model run an action, on schedule 1 unless another is named. Returns what it was told."""
    return (await schedule(bot, user, channel, thread, **{"action": action, "id": 1} | args)).markdown


async def outcomes(bot):
    async with open_store(bot.settings) as store:
        return [row["state"] for row in await store.all("SELECT state FROM firings ORDER BY id")]


def told(slack, user, text=""):
    """The bot's messages in a person's DM that have this text."""
    return [each for each in posts(slack, slack.dm(user)) if text in each.shown]


async def notice(slack, user, text):
    return (await slack.until(lambda: told(slack, user, text)))[-1]


def answers(slack, ts):
    return [each.markdown for each in slack.replies(slack.general, ts) if each.markdown]
