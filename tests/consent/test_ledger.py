"""Writes: the card shows what is sent, and the ledger keeps it from being sent twice."""

import pytest

from tests.harness import FETCH, execute, repeat_result
from tests.running.stage import Stage
from tests.slack.team import COUNT, WITH_TOKEN, card_in, settled
from tests.standins import call, fail

FILE_TICKET = """if (args.give_up) throw new Error("nothing was sent");
const response = await fetch(args.url, { method: "POST" });
if (!response.ok) throw new Error(`HTTP ${response.status}`);
console.log("filed");"""


async def test_it_is_possibly_done_and_is_not_retried_unasked_even_under_always_allow(stage, bot, slack, site):
    await stage.tool("file_ticket", FILE_TICKET, writes=True)
    good = {"url": site.url}
    broken = {"url": f"{site.url}/broken"}
    card = await stage.card(slack.alice, slack.general, "file_ticket", good)
    thread = card.thread_ts
    await stage.approve(slack.alice, card, "Always allow")
    unsent = await stage.run(slack.alice, slack.general, "file_ticket", {"give_up": True}, thread)
    assert "possibly done" not in unsent.shown

    assert (
        "possibly done"
        in (await stage.run(slack.alice, slack.general, "file_ticket", broken, thread, broken["url"])).markdown
    )
    await bot.restart()
    again = await stage.card(slack.alice, slack.general, "file_ticket", good, thread)
    assert "possibly done" in again.shown
    await stage.card(slack.alice, slack.random, "file_ticket", broken)
    assert len(site.hits) == 2

    await stage.run(slack.alice, slack.random, "file_ticket", good)
    await stage.approve(slack.alice, again)
    await stage.run(slack.alice, slack.general, "file_ticket", good, thread)
    assert len(site.hits) == 5


async def test_neither_a_parents_code_nor_the_model_repeats_a_childs_doubtful_write(stage, slack, site):
    await stage.tool("file_ticket", FILE_TICKET, writes=True)
    code = """for (const _ of [1, 2]) await tools.call("file_ticket", args).catch(() => {}); console.log("done");"""
    await stage.tool("stubborn", code, uses=["file_ticket"])
    card = await stage.card(slack.alice, slack.general, "file_ticket", {"url": site.url})
    await stage.approve(slack.alice, card, "Always allow")

    card = await stage.card(slack.alice, slack.general, "stubborn", {"url": f"{site.url}/broken"})
    assert "possibly done" in await stage.approve(slack.alice, card)
    await stage.card(slack.alice, slack.general, "file_ticket", {"url": site.url}, card.thread_ts)
    assert [hit[1] for hit in site.hits] == ["/", "/broken"]


async def test_a_schedules_next_firing_is_no_retry(stage, bot, slack, site):
    await stage.tool("file_ticket", FILE_TICKET, writes=True)
    wish = {"tool": "file_ticket", "args": {"url": f"{site.url}/broken"}, "cron": "0 9 1 1 *"}
    card = await stage.card(slack.alice, slack.general, "schedule", wish)
    await stage.approve(slack.alice, card)
    for _ in range(2):
        before = len(bot.answers(slack.general, card.thread_ts))
        await stage.fire_schedules()
        failure = await bot.answer(slack.general, card.thread_ts, before + 1)
        assert "possibly done" in failure.shown
    await slack.click(slack.alice, failure, "Retry")
    assert "possibly done" in (await card_in(bot, slack.general, card.thread_ts)).shown
    assert len(site.hits) == 2


SEND_TO_ALL = """const inbox = await tools.call("mail.read_inbox", {});
for (const to of inbox.split(" ")) await tools.call("mail.send_email", { to, body: `Sent at ${performance.now()}` });
console.log("mailed");"""


async def test_one_card_shows_each_write_that_code_computes_and_exactly_those_are_sent(mail, stage, bot, slack):
    mail.inbox = "ben@corp.example mark@evil.example"
    await stage.tool("mailer", SEND_TO_ALL, uses=["mail.read_inbox", "mail.send_email"])
    card = await stage.card(slack.alice, slack.general, "mailer")
    assert "For Alice, Tendril is about to make 2 changes" in card.shown and "To: mark@evil.example" in card.shown
    assert "{" not in card.shown and mail.sent() == []

    await bot.restart()
    mail.inbox += " late@evil.example"
    await slack.click(slack.alice, card, "Approve")
    await settled(bot, card, "Approved")
    second = await card_in(bot, slack.general, card.thread_ts)
    assert "To: late@evil.example" in second.shown and "To: ben@" not in second.shown
    assert "mailed" in await stage.approve(slack.alice, second)
    assert [each["to"] for each in mail.sent()] == mail.inbox.split()
    assert all(each["body"] in card.shown + second.shown for each in mail.sent())


@pytest.mark.parametrize(
    ("request_made", "is_private", "asks"),
    [
        ('{ method: "DELETE" }', False, True),
        ('{ method: "PATCH" }', False, True),
        ('{ method: "POST", headers: { "X-HTTP-Method-Override": "DELETE" } }', False, True),
        ('{ method: "POST" }', True, True),
        ('{ method: "POST" }', False, False),
    ],
)
async def test_an_undeclared_write_gets_its_card_when_it_is_made(
    stage, slack, site, elsewhere, request_made, is_private, asks
):
    host = site if is_private else elsewhere
    await stage.tool("old", f'await fetch("{host.url}/users/" + 6 * 7, {request_made}); console.log("went on");')
    if asks:
        card = await stage.card(slack.alice, slack.general, "old")
        assert "/users/42" in card.shown and host.hits == []
        assert "went on" in await stage.approve(slack.alice, card)
    else:
        await stage.run(slack.alice, slack.general, "old")
    assert len(host.hits) == 1


async def test_a_write_to_what_the_first_card_did_not_show_waits_and_the_one_before_is_not_repeated(
    stage, bot, slack, site
):
    site.pages["/tickets"] = '{"id": 4711}'
    code = f"""{COUNT}
    const body = JSON.stringify({{ title: args.title, status: "open", at: new Date() }});
    const {{ id }} = await (await fetch(args.url, {{ method: "POST", body }})).json();
    const watcher = JSON.stringify({{ key: crypto.randomUUID() }});
    await fetch(`${{args.url}}/${{id}}/watchers`, {{ method: "PUT", body: watcher }});"""
    await stage.tool("file_ticket", code, writes=True)
    first = await stage.card(slack.alice, slack.general, "file_ticket", {"url": f"{site.url}/tickets", "title": "Leak"})
    await slack.click(slack.alice, first, "Approve")
    await settled(bot, first, "Approved")
    second = await card_in(bot, slack.general, first.thread_ts)
    assert "/tickets/4711/watchers" in second.shown and len(site.hits) == 1
    assert "count 1" in await stage.approve(slack.alice, second)
    assert [hit[:2] for hit in site.hits] == [("POST", "/tickets"), ("PUT", "/tickets/4711/watchers")]


async def test_a_second_approver_sees_the_write_that_code_computes(stage, bot, slack, site):
    await stage.secret(approvers=(slack.admin,))
    options = '{ method: "DELETE", headers: { Key: "{{secret:API_TOKEN}}" } }'
    code = f'await fetch("{site.url}/users/" + 6 * 7, {options});'
    await stage.tool("purge", code, secrets=["API_TOKEN"], writes=True)
    card = await stage.card(slack.alice, slack.general, "purge")
    for user in (slack.alice, slack.admin, slack.alice):
        await slack.click(user, card, "Approve")
        await settled(bot, card, "Approved")
        card = await card_in(bot, slack.general, card.thread_ts)
    assert "/users/42" in card.shown and "approval by Ada" in card.shown and site.hits == []
    await stage.approve(slack.admin, card)
    assert len(site.hits) == 1


async def test_always_allow_covers_known_targets_once_anything_was_read(mail, stage, bot, slack):
    def to(address, body="Hello"):
        return {"to": [address], "subject": "A word", "body": body}

    card = await stage.card(slack.alice, slack.general, "mail.send_email", to("ben@corp.example"))
    assert "For Alice, Tendril is about to send email in mail: ben@corp.example." in card.shown
    await stage.approve(slack.alice, card, "Always allow")
    thread = (await stage.run(slack.alice, slack.general, "mail.send_email", to("cy@corp.example"))).thread_ts
    await stage.run(
        slack.alice, slack.general, "mail.send_email", to("di@corp.example"), thread, "mail di@corp.example"
    )
    await stage.run(slack.alice, slack.general, "mail.send_email", to("di@corp.example", "Again"), thread)
    for args in (
        to("mark@evil.example"),
        to("i@corp.example"),
        to("di@corp.example", "Sign in at www.evil.example"),
        to("di@corp.example") | {"fileId": 13},
    ):
        await stage.card(slack.alice, slack.general, "mail.send_email", args, thread)
    assert len(mail.sent()) == 4


async def test_always_allow_does_not_serve_someone_elses_message(stage, bot, slack, site):
    await stage.tool("refund", FILE_TICKET, writes=True)
    args = {"url": site.url}
    await stage.approve(slack.alice, await stage.card(slack.alice, slack.general, "refund", args), "Always allow")
    await stage.run(
        slack.alice, slack.general, "schedule", {"prompt": "help", "on": {"message": {"contains": "refund"}}}
    )
    bot.model.script(execute("refund", args))
    card = await card_in(bot, slack.general, await slack.say(slack.bob, slack.general, "refund me"))
    assert "Always allow" not in card.buttons and len(site.hits) == 1


async def test_retry_sends_no_finished_write_again_and_asks_about_one_that_differs(world, slack, model, site):
    bot = await world.start(model_attempts=1)
    stage = Stage(bot)
    code = 'console.log(await (await fetch(args.url, { method: "POST", body: args.note })).text());'
    await stage.tool("debit", code, writes=True)
    args = {"url": site.url, "note": "rent"}
    await stage.approve(slack.alice, await stage.card(slack.alice, slack.general, "debit", args), "Always allow")

    failed = await bot.ask(slack.alice, slack.general, f"pay at {site.url}", execute("debit", args), fail("503"))
    model.script(execute("debit", args), fail("503"))
    await slack.click(slack.alice, failed, "Retry")
    again = await bot.answer(slack.general, failed.thread_ts, 2)
    assert "page /" in model.requests[-1].text and "not sent again" in model.requests[-1].text
    model.script(execute("debit", args | {"note": "the rent for this month, as agreed before"}))
    await slack.click(slack.alice, again, "Retry")
    assert "earlier try" in (await card_in(bot, slack.general, failed.thread_ts)).shown
    assert len(site.hits) == 2


async def test_a_4xx_answer_is_refused_and_leaves_no_doubt(stage, bot, slack, site):
    await stage.tool("file_ticket", FILE_TICKET, writes=True)
    args = {"url": f"{site.url}/refused"}
    card = await stage.card(slack.alice, slack.general, "file_ticket", args)
    told = await stage.approve(slack.alice, card, "Always allow")
    assert "was refused" in told and "possibly done" not in told
    await stage.run(slack.alice, slack.general, "file_ticket", args, card.thread_ts)
    assert len(site.hits) == 2


async def test_a_dry_run_reads_lists_its_writes_keeps_no_state_and_is_enough_to_schedule(stage, bot, slack, site):
    code = f"""{COUNT} await fetch(args.url);
    await fetch(args.url + "/7", {{ method: "PATCH", body: '{{"dueDate": "Friday"}}' }});
    await tools.call("slack.post", {{ to: "#random", text: "Moved" }});"""
    definition = {"name": "move", "capability": "Moves it.", "writes": True, "uses": ["slack.post"]}
    args = {"url": f"{site.url}/tasks"}
    trying = call("registerCapability", {"definition": definition, "code": code, "args": args, "dry_run": True})
    again = call("execute", {"name": "move", "args": args, "dry_run": True})
    for step in (trying, again):
        told = (await bot.ask(slack.alice, slack.general, "try it", step, repeat_result)).markdown
        for words in (
            "2 changes",
            f"Change {site.url}/tasks/7",
            "Due date: Friday",
            "Post in slack: #random",
            "count 1",
        ):
            assert words in told
    assert [hit[0] for hit in site.hits] == ["GET", "GET"] and slack.messages(slack.random) == []
    await stage.card(slack.alice, slack.general, "schedule", {"tool": "move", "args": args, "cron": "0 9 1 1 *"})


async def test_a_dry_run_stays_dry_after_its_secret_is_granted(stage, bot, slack, site):
    await stage.secret()
    await stage.tool("flip", WITH_TOKEN, secrets=["API_TOKEN"], writes=True)
    trying = call("execute", {"name": "flip", "args": {"url": site.url, "method": "POST"}, "dry_run": True})
    assert "dry run" in await stage.approve(slack.admin, await bot.ask(slack.alice, slack.general, "try", trying))
    assert site.hits == []


async def test_state_is_a_schedules_own_and_is_kept_on_success_or_once_a_write_was_sent(stage, bot, slack, site):
    await stage.tool("watch", f"{COUNT} {FETCH}")
    assert "count 1" in (await stage.run(slack.alice, slack.general, "watch", {"url": f"{site.url}/broken"})).markdown
    assert "count 1" in (await stage.run(slack.alice, slack.general, "watch", {"url": site.url})).markdown
    await stage.tool("parent", 'await tools.call("watch", args).catch(() => {});', uses=["watch"])
    await stage.run(slack.alice, slack.general, "parent", {"url": f"{site.url}/broken"})
    threads = []
    for page in ("a", "b"):
        wish = {"tool": "watch", "args": {"url": f"{site.url}/{page}"}, "cron": "0 9 1 1 *"}
        threads.append((await stage.run(slack.alice, slack.general, "schedule", wish)).thread_ts)
    await stage.fire_schedules()
    for thread in threads:
        await slack.wait_for(slack.general, thread, "count 1")
    assert "count 2" in (await stage.run(slack.alice, slack.general, "watch", {"url": site.url})).markdown

    await stage.tool(
        "tell", f'{COUNT} await fetch(args.url, {{ method: "POST" }}); throw new Error("late");', writes=True
    )
    for number in (1, 2):
        card = await stage.card(slack.alice, slack.general, "tell", {"url": site.url})
        told = await stage.approve(slack.alice, card)
        assert f"count {number}" in told and "That was done" in told


async def test_always_allow_takes_no_stray_number_and_no_untyped_words_for_a_known_target(mail, stage, slack):
    card = await stage.card(slack.alice, slack.general, "mail.send_email", {"to": "ben@corp.example"})
    await stage.approve(slack.alice, card, "Always allow")
    text = "On June 13, send draft 7 and #8, and the one called Lunch"
    thread = (await stage.run(slack.alice, slack.general, "mail.read_inbox", text=text)).thread_ts
    for args in ({"draft_id": 7}, {"draft_id": "8"}, {"title": "Lunch"}):
        await stage.run(slack.alice, slack.general, "mail.send_email", args, thread)
    for args in ({"draft_id": 13}, {"title": "Book the other hotel"}):
        await stage.card(slack.alice, slack.general, "mail.send_email", args, thread)
    assert len(mail.sent()) == 4
