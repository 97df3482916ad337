"""Steps that the tests of the team features share."""

import json

from tendril_bot.store.audit import Audit
from tendril_bot.store.store import open_store
from tests.harness import build, execute, is_status, repeat_result

TOKEN = "dummy-value-7f3a9c1e"
WITH_TOKEN = """const headers = { Authorization: "Bearer {{secret:API_TOKEN}}" };
const response = await fetch(args.url, { method: args.method ?? "GET", headers });
console.log(await response.text());"""
POST = 'await fetch(args.url, { method: "POST" }); console.log("posted");'
COUNT = 'const n = (await state.get("n") ?? 0) + 1; await state.set("n", n); console.log(`count ${n}`);'
HOSTILE = "<!channel> <!subteam^S1> <@U0STRANGER> @here ``` *& "


async def make(bot, user, channel, name, code="console.log('hi')", args=None, thread=None, **definition):
    """Has the model build a tool and run it. Returns the answer."""
    building = build(name, code, args or {}, **definition)
    return await bot.ask(user, channel, f"make {name}", building, repeat_result, thread=thread)


async def change(bot, user, channel, name, code, args=None, **definition):
    """Has a tool's owner change its output, and accept the card that shows it. Returns the answer."""
    answer = await make(bot, user, channel, name, code, args, **definition)
    card = await card_in(bot, channel, answer.thread_ts, "Accept")
    await bot.slack.click(user, card, "Accept")
    await settled(bot, card, "Accepted by")
    return answer


async def use(bot, user, channel, name, args=None, thread=None):
    """What the model gets from `execute`."""
    return (await bot.ask(user, channel, "go on", execute(name, args), repeat_result, thread=thread)).markdown


async def said(bot, user, text, channel=None):
    return (await bot.command_reply(user, text, channel)).shown


async def card_in(bot, channel, thread, button="Approve"):
    """The first card there that is still undecided. With no thread, anywhere in the channel."""
    slack = bot.slack

    def find():
        messages = slack.thread(channel, thread) if thread else slack.messages(channel)
        return next((each for each in messages if button in each.buttons), None)

    return await slack.until(find)


async def ask_for_card(bot, user, channel, reply, thread=None):
    first = await bot.ask(user, channel, "do it", reply, thread=thread)
    assert not first.markdown, f"a turn that waits posts only its card, not {first}"
    return await card_in(bot, channel, first.thread_ts)


async def settled(bot, card, verdict):
    await bot.slack.until(lambda: verdict in card.shown and not card.buttons)


async def add_secret(bot, user, scope, name="API_TOKEN", value=TOKEN, **fields):
    """Returns the form's acknowledgement."""
    await bot.slack.command(user, bot.slack.general, "secrets")
    form = await bot.slack.until(lambda: bot.slack.modal(user))
    values = {"name": name, "value": value, "hosts": bot.site.host, "scope": scope} | fields
    ack = await bot.slack.submit(user, form, values)
    bot.slack.close_modal(user)
    return ack


async def press_in_home(bot, user, label, expected, **options):
    await bot.slack.click(user, bot.slack.home(user), label, **options)
    await bot.slack.until(lambda: expected in bot.slack.home(user).shown)
    return bot.slack.home(user)


async def audit(bot, **filters):
    async with open_store(bot.settings) as db:
        return await Audit(db).entries(bot.slack.workspace, **filters)


def showing(bot, channel, thread, text):
    return [each for each in bot.slack.replies(channel, thread) if text in each.shown and not is_status(each)]


def files_holding(bot, text):
    files = (each for each in bot.folder.rglob("*") if each.is_file())
    return [each.name for each in files if text.encode() in each.read_bytes()]


def sent_out(bot):
    """All that Slack and the model were sent."""
    acks = [each.response for each in bot.slack.envelopes]
    return json.dumps(
        [[each.args for each in bot.slack.calls], acks, [each.body for each in bot.model.requests]], default=str
    )
