"""`/tendril forget`"""

import sqlite3
from contextlib import closing

import pytest

from tendril_bot.store.database import FILE_NAME
from tests.harness import build_fetch, eventually
from tests.slack.team import files_holding, make, said, use

PRIVATE = "zqprivatezq"
KEEP = "await state.set('kept', args); await Deno.writeTextFile('kept.txt', JSON.stringify(args)); console.log(args)"


async def forget(bot, user):
    return (await bot.click_reply(user, await bot.command_reply(user, "forget"), "Delete them")).shown


async def test_it_leaves_no_trace_on_disk_and_spares_what_is_shared_or_someone_elses(bot, slack, model):
    dm, args = slack.dm(slack.alice), {"note": PRIVATE}
    await make(bot, slack.alice, slack.general, "keep", KEEP)
    await make(bot, slack.bob, slack.dm(slack.bob), "his_own")
    first = await make(bot, slack.alice, dm, "diary", f"{KEEP} // {PRIVATE}", args, capability=f"Keeps {PRIVATE}.")
    await bot.ask(slack.alice, dm, PRIVATE, "Noted.", files={"notes.txt": PRIVATE.encode()})
    await use(bot, slack.alice, dm, "keep", args)
    await use(bot, slack.alice, dm, "schedule", {"prompt": PRIVATE, "cron": "0 9 1 1 *"})
    for channel in (slack.general, slack.private):
        assert PRIVATE in await said(bot, slack.alice, f'run diary {{"note": "{PRIVATE}"}}', channel)

    asking = await bot.command_reply(slack.alice, "forget")
    assert {"notes.txt", "kept.txt"} <= set(files_holding(bot, PRIVATE))
    assert (
        "Deleted 6 conversations and 1 private tool"
        in (await bot.click_reply(slack.alice, asking, "Delete them")).shown
    )
    assert files_holding(bot, PRIVATE) == []
    assert "No schedules" in await said(bot, slack.alice, "schedules")
    assert "Tools (2)" in await said(bot, slack.bob, "list")
    assert "That run has expired" in (await bot.click_reply(slack.alice, first, "Run again")).shown
    await bot.ask(slack.alice, dm, "hello", "Hello.")
    assert PRIVATE not in model.requests[-1].text


async def test_a_message_that_was_turned_away_is_forgotten_too(bot, slack):
    assert "guests" in (await bot.ask(slack.guest, slack.dm(slack.guest), PRIVATE)).markdown
    await bot.restart(allow_guests=True)
    assert "Deleted 1 conversation" in await forget(bot, slack.guest)
    assert files_holding(bot, PRIVATE) == []


async def test_it_waits_for_a_turn_that_is_running(bot, slack, model, site):
    model.script(build_fetch(f"{site.url}/hang"), "Fetched.")
    ts = await slack.say(slack.alice, slack.dm(slack.alice), f"fetch {site.url}")
    await eventually(lambda: site.hits)
    assert "still working" in await forget(bot, slack.alice)
    site.release.set()
    await bot.answer(slack.dm(slack.alice), ts)
    assert "1 private tool" in await forget(bot, slack.alice)


@pytest.mark.sqlite_only
async def test_it_holds_up_nobody_while_a_backup_reads(bot, slack):
    await bot.ask(slack.alice, slack.dm(slack.alice), PRIVATE, "Noted.")
    asking = await bot.command_reply(slack.alice, "forget")
    with closing(sqlite3.connect(bot.settings.data_dir / FILE_NAME)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM inbox").fetchone()
        replies = await slack.click(slack.alice, asking, "Delete them")
        assert (await bot.ask(slack.bob, slack.general, "hello", "Hello.")).markdown == "Hello."
        await slack.until(lambda: "Deleted 1 conversation" in replies.shown)
