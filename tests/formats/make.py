"""Saves today's data format as a backup beside this file: `python -m tests.formats.make`.

Run it once for each new migration. Never replace a released archive: test_formats.py opens them all.
"""

import asyncio
import os
import tempfile
from pathlib import Path

from tendril_bot.cli.backup import back_up
from tendril_bot.store.database import migrations
from tests.harness import DUMMY_AWS, build, open_world
from tests.running.stage import Stage
from tests.slack.team import COUNT, POST, WITH_TOKEN, add_secret, ask_for_card, change, make, said, use
from tests.standins import call, hang

PARSE = 'import Papa from "npm:papaparse@5"; console.log(Papa.parse("a,b").data[0][1]);'
FOR_EVER = {"session_days": 100_000, "approval_hours": 2_400_000}


async def fill(bot):
    slack = bot.slack
    model = bot.model
    alice = slack.alice
    general = slack.general
    thread = (await bot.ask(alice, general, "my cat is Tom", "Noted.", files={"notes.txt": "kept"})).thread_ts
    await make(bot, alice, general, "greet", "console.log('hello')")
    await change(bot, alice, general, "greet", "console.log('hello again')")
    await make(bot, alice, general, "parse", PARSE)
    await make(bot, alice, general, "count", COUNT)
    await make(bot, alice, general, "gone")
    await said(bot, alice, "remove gone")
    await make(bot, slack.bob, slack.dm(slack.bob), "diary", "console.log('private')")
    # It prints nothing, so it disturbs no test once it is overdue.
    await make(bot, alice, general, "watch", "void 0")
    await use(bot, alice, general, "schedule", {"tool": "watch", "cron": "0 9 1 1 *"})

    await add_secret(bot, slack.admin, "shared", hosts="127.0.0.1")
    card = await ask_for_card(
        bot, alice, general, build("call_api", WITH_TOKEN, {"url": bot.site.url}, secrets=["API_TOKEN"])
    )
    model.script("Called.")
    await slack.click(slack.admin, card, "Approve")
    await slack.wait_for(general, card.thread_ts, "Called.")
    await ask_for_card(bot, alice, general, build("file_ticket", "console.log('filed')", {}, writes=True))

    await fill_what_format_13_added(bot)
    await fill_what_format_20_added(bot)

    # A turn whose outcome Slack never got, and a message queued behind it.
    model.script(hang())
    await slack.mention(alice, general, "think for ever", thread)
    await model.until(lambda: model.open_streams)
    await slack.mention(alice, general, "what is my cat called?", thread)
    slack.outage = True


async def fill_what_format_13_added(bot):
    slack = bot.slack
    alice = slack.alice
    await use(bot, alice, slack.general, "memory.save", {"text": "We deploy on Tuesdays."})
    await make(bot, alice, slack.general, "relay", "console.log(await tools.call('parse'))", uses=["parse"])
    await use(bot, alice, slack.random, "schedule", {"tool": "relay", "on": {"message": {"contains": "alert"}}})
    await Stage(bot).secret("FLAGS", hosts=["127.0.0.1"], open_reads=True, channels=(slack.random,))
    await Stage(bot).tool(
        "read_flags", WITH_TOKEN.replace("API_TOKEN", "FLAGS"), hosts=["127.0.0.1"], secrets=["FLAGS"]
    )


async def fill_what_format_20_added(bot):
    slack = bot.slack
    alice = slack.alice
    stage = Stage(bot)
    skill = {"definition": {"name": "postmortem", "capability": "How we write one."}, "instructions": "No blame."}
    await bot.ask(alice, slack.general, "learn this", call("registerCapability", skill), "Learned.")
    await use(bot, alice, slack.private, "memory.save", {"text": "Answer in French.", "always": True})
    await stage.tool("note", POST, writes=True)
    card = await stage.card(alice, slack.dm(alice), "note", {"url": f"{bot.site.url}/notes"})
    await stage.approve(alice, card, "Always allow")
    await use(bot, alice, slack.random, "schedule", {"tool": "greet", "on": {"message": {"contains": "hold"}}})
    await use(bot, alice, slack.random, "schedule", {"action": "pause", "id": 3})
    await slack.say(slack.bob, slack.random, "hold this")
    while "1 held event" not in await said(bot, alice, "schedules"):
        await asyncio.sleep(0.1)


async def main():
    os.environ.update(DUMMY_AWS)
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(folder, rate_scale=None) as world:
            await fill(await world.start(**FOR_EVER))
        print(
            back_up(
                world.settings, Path(__file__).with_name(f"format-{len(migrations())}.tar.gz"), with_key=True
            ).archive
        )


if __name__ == "__main__":
    asyncio.run(main())
