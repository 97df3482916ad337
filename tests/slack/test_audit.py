"""The audit record."""

import csv
import io
import json
import re
import sqlite3
from datetime import datetime
from unittest.mock import patch

import psycopg
import pytest

from tendril_bot.domain import Caller, Person, Session
from tendril_bot.domain.text import as_csv
from tendril_bot.services import open_services
from tendril_bot.store.store import open_store
from tendril_bot.work.retention import expire_sessions
from tests.harness import build, eventually
from tests.mcp.remote import Remote
from tests.running.stage import Stage
from tests.slack.team import TOKEN, WITH_TOKEN, add_secret, ask_for_card, audit, card_in, make, said, use


async def test_it_says_who_did_what_holds_no_content_and_cannot_be_changed(bot, slack, model, site):
    await add_secret(bot, slack.admin, "shared")
    building = build("call_api", WITH_TOKEN, {"url": f"{site.url}/confidential"}, secrets=["API_TOKEN"])
    card = await ask_for_card(bot, slack.alice, slack.general, building)
    model.script("Called.")
    await slack.click(slack.admin, card, "Approve")
    await slack.wait_for(slack.general, card.thread_ts, "Called.")
    await said(bot, slack.bob, 'run call_api {"url": "confidential"}')
    await use(bot, slack.bob, slack.general, "schedule", {"prompt": "confidential", "cron": "0 9 1 1 *"})
    for user, verb in ((slack.bob, "remove"), (slack.admin, "disable"), (slack.admin, "remove")):
        await said(bot, user, f"{verb} call_api")

    _, output, _ = await bot.cli("audit", "--json", "--workspace", slack.workspace)
    entries = [json.loads(line) for line in output.splitlines()]
    assert [
        (slack.users[each["actor"]].name, each["action"], each["subject"], each["outcome"]) for each in entries
    ] == [
        ("Ada", "secret_set", "API_TOKEN", "ok"),
        ("Alice", "built", "call_api", "ok"),
        ("Ada", "approved", "call_api", "secret"),
        ("Alice", "started", "call_api", "ok"),
        ("Alice", "ran", "call_api", "ok"),
        ("Alice", "released", "call_api", "ok"),
        ("Bob", "started", "call_api", "ok"),
        ("Bob", "ran", "call_api", "failed"),
        ("Bob", "scheduled", "prompt", "schedule 1"),
        ("Bob", "ran", "schedule", "ok"),
        ("Ada", "disabled", "call_api", "ok"),
        ("Ada", "removed", "call_api", "ok"),
    ]
    assert entries[4]["hosts"][0].startswith("127.0.0.1")
    assert (entries[4]["version"], entries[4]["channel"]) == (1, slack.general)
    assert TOKEN not in output and "confidential" not in output
    _, output, _ = await bot.cli(
        "audit", "--json", "--actor", slack.bob, "--action", "ran", "--workspace", slack.workspace
    )
    assert json.loads(output.splitlines()[0]) == entries[7]

    async with open_store(bot.settings) as db:
        for statement in ("DELETE FROM audit", "UPDATE audit SET actor = ''"):
            with pytest.raises((sqlite3.IntegrityError, psycopg.errors.RaiseException), match="append-only"):
                await db.all(statement)


FILE = 'await fetch(args.url, { method: "POST", body: "confidential" });'


def link_to(card):
    message = f"https://slack.com/archives/{card.channel}/p{card.ts.replace('.', '')}"
    return f"{message}?thread_ts={card.thread_ts}&cid={card.channel}"


async def writes(bot):
    entries = await audit(bot, action="wrote")
    return [[entry[field] for field in ("method", "target", "outcome", "approver", "card")] for entry in entries]


async def test_a_write_has_its_target_outcome_approver_and_card_even_once_their_thread_is_gone(bot, slack, site):
    stage = Stage(bot)
    await stage.tool("file_it", FILE, writes=True)
    good = f"{site.url}/tickets"
    card = await stage.card(slack.alice, slack.general, "file_it", {"url": f"{good}?title=confidential"})
    await stage.approve(slack.alice, card, "Always allow")
    await bot.stop()
    async with open_services(bot.settings.model_copy(update={"session_days": 1e-9})) as services:
        await services.store.all("UPDATE approvals SET expires_at = 0")
        await expire_sessions(services)
        assert await services.store.all("SELECT 1 FROM approvals UNION SELECT 1 FROM writes") == []
    await bot.start()
    broken = f"{site.url}/broken"
    await stage.run(slack.alice, slack.random, "file_it", {"url": broken}, text=broken)

    assert await writes(bot) == [
        ["POST", good, "done", slack.alice, link_to(card)],
        ["POST", broken, "possibly_done", slack.alice, link_to(card)],
    ]
    shown = await said(bot, slack.admin, "audit writes")
    assert f"@Alice wrote with *file_it* v1 in #general · `POST {good}` · done · approved by @Alice · card" in shown
    assert " ran " not in shown and shown.count("wrote with") == 2
    assert [row["card"] for row in await exported(bot, slack.admin, "writes")] == [link_to(card)] * 2
    _, table, _ = await bot.cli("audit", "--workspace", slack.workspace)
    assert f"POST {good}" in table and "confidential" not in table


async def test_only_the_operator_sees_the_target_and_the_card_of_a_private_place(bot, slack, site):
    stage = Stage(bot)
    await stage.tool("file_it", FILE, writes=True)
    private, public = f"{site.url}/layoffs", f"{site.url}/lunch"
    card = await stage.card(slack.alice, slack.private, "file_it", {"url": private})
    await stage.approve(slack.alice, card, "Always allow")
    await stage.run(slack.alice, slack.general, "file_it", {"url": public}, text=public)

    assert [(target, link) for _, target, _, _, link in await writes(bot)] == [
        (private, link_to(card)),
        (public, link_to(card)),
    ]
    rows = await exported(bot, slack.admin)
    assert [(row["target"], row["outcome"]) for row in rows if row["method"]] == [(public, "done"), ("", "done")]
    seen = json.dumps([rows, (await bot.command_reply(slack.admin, "audit")).blocks])
    assert "layoffs" not in seen and slack.private not in seen


async def test_the_approver_of_a_write_is_not_whoever_granted_its_secret(bot, slack, site):
    stage = Stage(bot)
    await stage.secret()
    await stage.secret("GUARDED", approvers=(slack.bob,))
    args = {"url": site.url, "method": "POST"}
    for name, secret in (("plain", "API_TOKEN"), ("guarded", "GUARDED")):
        await stage.tool(name, WITH_TOKEN.replace("API_TOKEN", secret), writes=True, secrets=[secret])

    async def decide(*deciders, name, button="Approve"):
        card = await stage.card(slack.alice, slack.general, name, args)
        bot.model.script("Sent.")
        links = {}
        for user in deciders:
            card = await card_in(bot, slack.general, card.thread_ts)
            links[user] = link_to(card)
            await slack.click(user, card, button if user == slack.alice else "Approve")
            await slack.until(lambda card=card: not card.buttons)
        await slack.wait_for(slack.general, card.thread_ts, "Sent.")
        return links

    always = await decide(slack.admin, slack.alice, name="plain", button="Always allow")
    async with stage.store() as store:
        await store.all("DELETE FROM consents WHERE kind = 'grant'")
    await decide(slack.admin, name="plain")
    second = await decide(slack.alice, slack.bob, slack.admin, name="guarded")
    assert [write[3:] for write in await writes(bot)] == [[slack.alice, always[slack.alice]]] * 2 + [
        [slack.bob, second[slack.bob]]
    ]
    assert re.findall(r"wrote with \*(\w+)", await said(bot, slack.admin, "audit writes GUARDED")) == ["guarded"]


async def test_a_post_and_an_mcp_call_are_writes_and_no_content_is_taken_for_their_target(world, slack):
    async with Remote() as remote:
        remote.offer("send", "Sends.", schema={"type": "object"})
        bot = await world.start(private_hosts=remote.host)
        await bot.cli("mcp", "add", "desk", remote.url, "--workspace", slack.workspace)
        stage = Stage(bot)
        prose = "This confidential news is also at https://example.org/confidential for now"
        for name, args in {
            "desk.send": {"to": "dana@example.com", "url": "https://example.com/a?confidential", "details": prose},
            "slack.post": {"to": slack.random, "text": "confidential"},
            "slack.ask": {"people": [slack.bob], "question": "confidential?"},
        }.items():
            await stage.approve(slack.alice, await stage.card(slack.alice, slack.general, name, args))
        await stage.run(slack.alice, slack.general, "memory.save", {"text": "confidential"})
    assert [write[:4] for write in await writes(bot)] == [
        ["desk.send", "dana@example.com, https://example.com/a, example.org", "done", slack.alice],
        ["slack.post", slack.random, "done", slack.alice],
        ["slack.ask", slack.bob, "done", slack.alice],
    ]
    assert "confidential" not in json.dumps(await audit(bot))


async def test_a_write_that_a_crash_cuts_short_is_on_the_record(world, slack, site):
    bot = await world.spawn()
    stage = Stage(bot)
    await stage.tool("file_it", FILE, writes=True)
    card = await stage.card(slack.alice, slack.general, "file_it", {"url": f"{site.url}/hang"})
    await slack.click(slack.alice, card, "Approve")
    await eventually(lambda: site.hits)
    await bot.kill()
    assert await writes(bot) == [["POST", f"{site.url}/hang", "possibly_done", slack.alice, link_to(card)]]


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


async def exported(bot, user, query=""):
    """The rows of the file that Export sends to their DM."""
    slack = bot.slack

    def files():
        return [file for message in slack.messages(slack.dm(user)) for file in message.files]

    before = len(files())
    await bot.click_reply(user, await bot.command_reply(user, f"audit {query}"), "Export as CSV")
    await slack.until(lambda: len(files()) > before)
    return rows_of(files()[-1].content.decode())


async def enter(bot, **subjects):
    """Records each subject at its time."""
    caller = Caller(Session(bot.slack.workspace, bot.slack.general, "1"), Person(bot.slack.bob))
    async with open_store(bot.settings) as store:
        for subject, moment in subjects.items():
            with patch("tendril_bot.store.audit.time") as clock:
                clock.time.return_value = datetime.fromisoformat(moment).timestamp()
                await store.audit.record(caller, "removed", subject)


async def test_since_and_until_take_whole_days_in_the_readers_zone(world, slack):
    bot = await world.start(auditors=slack.alice)
    # Denver is six hours behind.
    await enter(
        bot,
        too_early="2026-04-10T05:59Z",
        first="2026-04-10T06:00Z",
        last="2026-04-12T05:59:59Z",
        too_late="2026-04-12T06:00Z",
    )
    for query in (
        "since 2026-04-10 until 2026-04-11",
        "Until: 2026-04-11, since:`2026-04-10`",
        f"—since=2026-04-10 <@{slack.bob}|bob> --until 2026-04-11",
        "since 2026-04-10 00:00 until 2026-04-12T05:59:59z",
    ):
        assert re.findall(r"removed \*(\w+)", await said(bot, slack.alice, f"audit {query}")) == ["last", "first"]
    assert [row["subject"] for row in await exported(bot, slack.alice, query)] == ["last", "first"]

    for query, words in {
        "since yesterday": "2026-04-11",
        "since": "Write it as",
        "last week": "Write it as",
        "since 2026-04-11 until 2026-04-10": "later than",
        "@bob": "Pick them",
        "x" * 151: "too long",
    }.items():
        assert words in await said(bot, slack.alice, f"audit {query}")

    period = ("--since", "2026-04-10T06:00Z", "--until", "2026-04-11T23:59:59-06:00")
    _, output, _ = await bot.cli("audit", "--csv", *period, "--workspace", slack.workspace)
    assert [(row["subject"], row["at"]) for row in rows_of(output)] == [
        ("first", "2026-04-10T06:00:00+00:00"),
        ("last", "2026-04-12T05:59:59+00:00"),
    ]


async def test_an_auditor_reads_and_exports_what_an_admin_does_and_changes_nothing(world, slack):
    bot = await world.start(auditors=slack.bob)
    await make(bot, slack.alice, slack.general, "greet")
    await make(bot, slack.alice, slack.dm(slack.alice), "layoffs")

    assert await said(bot, slack.bob, "audit") == await said(bot, slack.admin, "audit")
    rows = await exported(bot, slack.bob)
    assert {(row["subject"], row["channel"]) for row in rows} == {("greet", slack.general), ("", "")}
    assert "@Bob exported *the audit record*" in await said(bot, slack.admin, "audit")

    home = await slack.open_home(slack.bob)
    assert "For auditors" in home.shown and "Workspace secrets used" in home.shown
    assert "Spend by person" not in home.shown and "MCP servers" not in home.shown
    assert "built *greet*" in (await bot.open_modal(slack.bob, home, "Audit record")).shown
    assert "Audit record" not in (await slack.open_home(slack.alice)).buttons
    for command in ("disable greet", "mcp"):
        assert "Only an admin" in await said(bot, slack.bob, command)

    listing = await bot.command_reply(slack.bob, "audit")
    await bot.restart(auditors="")
    assert "Only an admin" in (await bot.click_reply(slack.bob, listing, "Export as CSV")).shown


async def test_an_export_is_whole_or_refused(bot, slack, monkeypatch):
    monkeypatch.setattr("tendril_bot.slack.features.audit.BATCH_ROWS", 2)
    monkeypatch.setattr("tendril_bot.slack.features.audit.MAX_EXPORTED", 5)
    await enter(bot, **dict.fromkeys("abcdé", "2026-04-10T06:00Z"))
    assert [row["subject"] for row in await exported(bot, slack.admin)] == list("édcba")
    listing = await bot.command_reply(slack.admin, "audit")
    assert "more than 5 entries" in (await bot.click_reply(slack.admin, listing, "Export as CSV")).shown


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", "＝1", ' "=1', "\t=1", "\r=1", "a;=1", "a\n =1"])
def test_no_cell_runs_in_a_spreadsheet_however_it_splits_the_line(formula):
    written = as_csv([[formula, [formula], 'a, "b"', None, -1]])
    [cells] = csv.reader(io.StringIO(written, newline=""))
    assert [cell.replace("'", "") for cell in cells] == [formula, formula, 'a, "b"', "", "-1"]
    assert not any(piece.strip(' "').startswith(tuple("=+-@＝")) for piece in re.split("[,;\t\r\n]", written[:-5]))
