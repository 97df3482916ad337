"""Signals, crashes, expiry and a bad start, with the bot in a process of its own."""

import asyncio
import json

import psutil
import pytest

from tendril_bot.domain import Refusal
from tendril_bot.settings import Settings
from tendril_bot.slack.server import serve_until_cancelled
from tests.harness import build, build_fetch, eventually, execute, repeat_result
from tests.model_cache import share_model_cache
from tests.slack.team import add_secret
from tests.standins import say


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def start_hanging_tool(world):
    slack = world.slack
    world.model.script(build_fetch(f"{world.site.url}/hang"))
    ts = await slack.mention(slack.alice, slack.general, "fetch it")
    await eventually(
        lambda: world.site.hits and any("Running" in each.shown for each in world.statuses(slack.general, ts))
    )
    return ts


@pytest.mark.parametrize("plan_blocks", [True, False])
async def test_a_kill_mid_tool_is_reported_and_queued_messages_run(world, slack, model, site, plan_blocks):
    slack.plan_blocks = plan_blocks
    await world.spawn()
    ts = await start_hanging_tool(world)
    await slack.say(slack.alice, slack.general, "queued", ts)
    children = world.deno_processes()
    await world.kill()
    await eventually(lambda: children and all(map(is_gone, children)))

    model.script("The queued one.")
    await world.start()
    await world.answer(slack.general, ts, 2)
    notice, queued = world.answers(slack.general, ts)
    status = await world.settled_status(slack.general, ts)
    assert "restarted" in notice.markdown
    assert queued.markdown == "The queued one."
    assert "Interrupted" in status.shown
    assert "fetch_url v1" in status.shown
    assert "in_progress" not in str(status.blocks)
    assert "⏳" not in status.shown
    assert len(site.hits) == 1

    site.release.set()
    model.script(execute("fetch_url", {"url": f"{site.url}/hang"}), repeat_result)
    await slack.click(slack.alice, notice, "Retry")
    assert "page /hang" in (await world.answer(slack.general, ts, 3)).markdown


@pytest.mark.parametrize("knows_its_ts", [True, False])
async def test_a_kill_mid_stream_leaves_no_half_answer(world, slack, model, db, knows_its_ts):
    await world.spawn()
    if not knows_its_ts:
        slack.inject("chat.startStream", drop="after")
    model.script(say("word " * 100, chunk=50).paused(asyncio.Event(), after=4))
    ts = await slack.mention(slack.alice, slack.general, "go")
    stream = await slack.until(lambda: next((each for each in slack.thread(slack.general, ts) if each.streaming), None))
    if knows_its_ts:
        await slack.until(lambda: db.one("SELECT 1 FROM inbox WHERE partial_answer = ?", (stream.ts,)))
    await world.kill()
    await world.start()
    notice = await slack.wait_for(slack.general, ts, "restarted")
    await slack.until(lambda: slack.replies(slack.general, ts) == [notice])


async def test_sigterm_lets_a_short_turn_finish_and_marks_a_long_one(world, slack, model):
    await world.spawn(drain_seconds=3)
    long = await start_hanging_tool(world)
    release = asyncio.Event()
    model.script(say("Just in time.").held(release))
    short = await slack.mention(slack.bob, slack.random, "hi")
    await model.until(lambda: len(model.requests) == 2)
    world.process.terminate()
    await slack.until(lambda: slack.connections == 0)
    release.set()
    assert await world.process.wait() == 0
    assert [each.markdown for each in world.answers(slack.random, short)] == ["Just in time."]
    assert "Retry" in world.answers(slack.general, long)[0].buttons
    assert "Traceback" not in world.log.read_text()


@pytest.mark.sqlite_only
async def test_a_second_server_is_refused(bot):
    code, _, errors = await bot.cli("serve")
    assert code == 1
    assert "already running" in errors


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"slack_bot_token": "xoxb-wrong"}, "Slack refused SLACK_BOT_TOKEN (invalid_auth)"),
        ({"slack_app_token": "xapp-wrong"}, "Slack refused SLACK_APP_TOKEN (invalid_auth)"),
        ({"slack_app_token": None}, "SLACK_APP_TOKEN"),
        ({"tool_timeout": "soon"}, "TENDRIL_TOOL_TIMEOUT"),
    ],
)
async def test_a_bad_start_is_one_clear_message(world, options, words):
    world.options |= options
    code, _, errors = await world.cli("serve")
    assert code == 1
    assert words in errors
    assert "Traceback" not in errors


async def test_missing_aws_credentials_are_one_clear_message(world, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(world.folder / "absent"))
    with pytest.raises(Refusal, match=r"No AWS credentials were found.*AWS_PROFILE"):
        await serve_until_cancelled(world.settings)


async def test_a_late_notice_about_an_older_token_deletes_nothing(bot, slack):
    await add_secret(bot, slack.admin, "shared")
    revoked = {"type": "tokens_revoked", "tokens": {"bot": [slack.bot]}, "event_ts": "1700000000.000001"}
    await slack.event(revoked, slack.workspace, True)
    assert "API_TOKEN" in (await slack.open_home(slack.admin)).shown


@pytest.mark.sqlite_only
async def test_old_sessions_and_their_files_expire_and_tools_do_not(bot, slack, model, db):
    keep = build("keep_note", "Deno.writeTextFileSync('note.txt', 'x'); console.log('kept')", {})
    old = await bot.ask(slack.alice, slack.general, "kumquat", keep, "Kept.")
    await bot.stop()
    await db.all("UPDATE sessions SET active_at = active_at - 31 * 86400")
    threads = bot.settings.workspace_dir(slack.workspace) / "threads"
    assert list(threads.glob("*/note.txt"))
    await bot.start()
    await eventually(lambda: not list(threads.iterdir()))
    assert "kept" in (await bot.ask(slack.bob, slack.random, "again", execute("keep_note"), repeat_result)).markdown
    assert [
        row["session"] for row in await db.all("SELECT session FROM histories") if old.thread_ts in row["session"]
    ] == []


@pytest.mark.sqlite_only
async def test_logs_are_json_and_hold_no_message_text(world, slack, model, db):
    await world.spawn()
    await world.ask(
        slack.alice, slack.general, "kumquat", build("echo", "console.log(args.a)", {"a": "kumquat"}).cut(), "kumquat"
    )
    await db.all("CREATE TRIGGER odd BEFORE INSERT ON histories BEGIN SELECT RAISE(FAIL, 'kumquat'); END")
    answer = await world.ask(slack.alice, slack.general, "kumquat", "kumquat")
    await world.stop()
    entries = [json.loads(line) for line in world.log.read_text().splitlines()]
    [unexpected] = [each for each in entries if "reference" in each]
    assert unexpected["reference"] in answer.markdown
    assert "IntegrityError" in unexpected["exception"]
    assert [each["outcome"] for each in entries if each["event"] == "turn ended"] == ["answered", "failed"]
    assert "kumquat" not in world.log.read_text() + answer.shown
    assert slack.workspace.bot_token not in world.log.read_text()


async def test_the_log_goes_on_when_libraries_load_after_the_first_message(world, slack):
    share_model_cache(world.settings.data_dir)
    await world.spawn(embedding_model=Settings().embedding_model)
    await world.ask(slack.alice, slack.general, "one", "One.")
    await eventually(lambda: "The search model is loaded" in world.log.read_text(), timeout=90)
    await world.ask(slack.alice, slack.general, "two", "Two.")
    await eventually(lambda: world.log.read_text().count("turn ended") == 2)
