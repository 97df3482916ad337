"""What any release stored opens whole in this one, and what a later one stored is left alone."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tendril_bot.cli.backup import move_to, restore_from
from tendril_bot.secrets.cipher import KEY_FILE
from tendril_bot.slack.views.blocks import notice
from tendril_bot.store.database import FILE_NAME, migrations
from tests.formats.make import FOR_EVER
from tests.harness import FETCH, execute, open_world
from tests.running.stage import Stage
from tests.slack.team import TOKEN, audit, said, use

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.gz"), key=lambda path: (len(path.name), path.name))


def recreate_threads(bot):
    """Slack still has the threads that an archive speaks of. An answer to one that is gone would be dropped."""
    slack = bot.slack
    with closing(sqlite3.connect(bot.settings.data_dir / FILE_NAME)) as connection:
        threads = connection.execute("SELECT thread FROM sessions WHERE channel = ?", (slack.general,)).fetchall()
    for (thread,) in sorted(threads):
        if thread.replace(".", "").isdigit():
            slack.write(slack.alice, slack.general, "An earlier request.", at=float(thread))


def test_todays_format_has_its_archive():
    assert f"format-{len(migrations())}.tar.gz" in [each.name for each in ARCHIVES]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda each: each.name)
async def test_a_released_format_is_whole_and_usable(archive, tmp_path, database):
    async with open_world(tmp_path, rate_scale=None) as bot:
        slack, model, alice, general = bot.slack, bot.model, bot.slack.alice, bot.slack.general
        restore_from(bot.settings, archive)
        recreate_threads(bot)
        if database:
            await move_to(bot.settings, database["database_url"])
            bot.options |= database | {"secret_key": (bot.settings.data_dir / KEY_FILE).read_text()}
            shutil.rmtree(bot.settings.data_dir)
        model.script("Tom.")
        await bot.start(**FOR_EVER)

        await slack.wait_for(general, None, "I was restarted")
        await slack.wait_for(general, None, "Tom.")
        assert "my cat is Tom" in model.requests[0].text
        assert "what is my cat called?" in model.requests[0].last_user_text
        is_20 = archive.name == "format-20.tar.gz"
        # Since then, an attachment's original is kept beside it.
        assert [each.read_text() for each in bot.folder.rglob("notes.txt")] == ["kept", *["kept"] * is_20]

        assert "hello again" in await use(bot, alice, general, "greet")
        assert "Rolled back to greet v1" in await said(bot, alice, "rollback greet")
        assert await use(bot, alice, general, "parse") == "Result: b"
        assert "count 2" in await use(bot, alice, general, "count")
        assert "Restored gone v1" in await said(bot, alice, "restore gone")
        assert "private" in await said(bot, slack.bob, "run diary")
        assert "no tool named" in await said(bot, alice, "run diary")
        assert "run watch v1" in await said(bot, alice, "schedules")
        assert "*parse*" in await said(bot, alice, "search parse")
        assert [each["subject"] for each in await audit(bot, action="approved")] == ["call_api", *["note"] * is_20]

        await use(bot, alice, general, "call_api", {"url": bot.site.url})
        assert bot.site.hits[0][2]["Authorization"] == f"Bearer {TOKEN}"

        review = await bot.open_modal(alice, await slack.open_home(alice), "Review")
        model.script("Filed.")
        await slack.click(alice, review, "Approve")
        await slack.wait_for(general, None, "Filed.")
        assert "<output>\nfiled\n</output>" in model.requests[-1].last_user_text
        if archive.name != "format-4.tar.gz":
            await use_what_format_13_added(bot)
        if is_20:
            await use_what_format_20_added(bot)
        assert model.violations == []


@pytest.mark.outside
async def test_work_that_waits_in_a_postgres_database_of_format_13_is_done(tmp_path, postgres_url, monkeypatch):
    async with open_world(tmp_path, rate_scale=None) as bot:
        slack = bot.slack
        restore_from(bot.settings, Path(__file__).with_name("format-13.tar.gz"))
        recreate_threads(bot)
        released = migrations()[:13]
        with monkeypatch.context() as patch:
            patch.setattr("tendril_bot.store.sqlite.migrations", lambda: released)
            patch.setattr("tendril_bot.store.postgres.migrations", lambda: released)
            await move_to(bot.settings, postgres_url)
        with psycopg.connect(postgres_url) as connection:
            assert connection.execute("SELECT number FROM format").fetchone() == (13,)
            post = {"channel": slack.general, "message": notice("Stored before.", marker="stored")}
            insert = "INSERT INTO outbox (workspace, session, lane, kind, payload) VALUES (%s, '', '', 'post', %s)"
            connection.execute(insert, (slack.workspace, json.dumps(post)))
        bot.model.script("Tom.")
        key = (bot.settings.data_dir / KEY_FILE).read_text()
        await bot.start(database_url=postgres_url, secret_key=key, **FOR_EVER)
        for words in ("I was restarted", "Tom.", "Stored before."):
            await slack.wait_for(slack.general, None, words)
        await use_what_format_13_added(bot)
        assert sum("Stored before." in each.shown for each in slack.messages(slack.general)) == 1


async def use_what_format_13_added(bot):
    slack = bot.slack
    assert "We deploy on Tuesdays." in await said(bot, slack.bob, "memory")
    alert = await slack.say(slack.bob, slack.random, "alert")
    assert (await bot.answer(slack.random, alert)).markdown == "b"
    flags = {"url": f"{bot.site.url}/flags"}
    assert "page /flags" in await use(bot, slack.bob, slack.random, "read_flags", flags)
    assert "page /flags" not in await use(bot, slack.bob, slack.general, "read_flags", flags)


async def use_what_format_20_added(bot):
    slack = bot.slack
    assert "No blame." in await use(bot, slack.bob, slack.general, "postmortem")
    await bot.ask(slack.alice, slack.private, "hello", "Bonjour.")
    assert "Answer in French." in bot.model.requests[-1].last_user_text
    home = (await slack.open_home(slack.alice)).shown
    assert "Always allow for note" in home
    assert [each["method"] for each in await audit(bot, action="wrote")] == ["POST"]
    assert "1 held event" in await said(bot, slack.alice, "schedules")


async def test_old_consent_is_kept_and_old_data_gets_the_cautious_label(tmp_path):
    async with open_world(tmp_path, rate_scale=None) as bot:
        slack, site = bot.slack, bot.site
        restore_from(bot.settings, ARCHIVES[1])
        recreate_threads(bot)
        version = "SELECT v.id FROM versions v JOIN tools t ON t.id = v.tool_id WHERE t.name = 'file_ticket'"
        with closing(sqlite3.connect(bot.settings.data_dir / FILE_NAME)) as connection, connection:
            assert connection.execute("PRAGMA user_version").fetchone() == (13,)
            connection.execute(f"UPDATE versions SET status = 'released', on_trial = 0 WHERE id = ({version})")
            connection.execute(
                f"UPDATE tools SET current_version = ({version}), owner = 'U' WHERE name = 'file_ticket'"
            )
            connection.execute(f"INSERT INTO always_allowed SELECT ({version}), ?, ''", (str(slack.alice),))
            # What the release before had marked as exempt from its guard.
            connection.execute("INSERT INTO standing_consents VALUES (2, 'unguarded')")
        bot.model.script("Tom.")
        await bot.start(**FOR_EVER)
        await slack.wait_for(slack.general, None, "Tom.")
        assert "filed" in await said(bot, slack.alice, "run file_ticket")
        assert "approval" in await said(bot, slack.bob, "run file_ticket")

        stage = Stage(bot)
        await stage.tool("fetch_url", FETCH)
        await stage.run(slack.alice, slack.general, "fetch_url", {"url": site.url})
        for reading in (execute("count"), execute("memory.list"), execute("schedule", {"action": "list"})):
            card = await bot.ask(slack.alice, slack.general, "go", reading, execute("fetch_url", {"url": site.url}))
            assert "private data" in card.shown and "Approve" in card.buttons
        assert len(site.hits) == 1
        async with stage.store() as store:
            assert await store.origins.of(["schedule:2"]) == {"schedule:2": {"workspace"}}


@pytest.mark.parametrize("command", [["serve"], ["tools", "list"]])
async def test_a_newer_database_is_refused_and_untouched(command, tmp_path):
    async with open_world(tmp_path) as world:
        restore_from(world.settings, ARCHIVES[-1])
        path = world.settings.data_dir / FILE_NAME
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(f"PRAGMA user_version = {len(migrations()) + 1}")
        before = path.read_bytes()
        code, _, errors = await world.cli(*command)
    assert code == 1 and "written by a newer Tendril" in errors
    assert path.read_bytes() == before
