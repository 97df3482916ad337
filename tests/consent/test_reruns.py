"""After Approve the code runs again from its start, and the world may have moved on."""

import pytest

from tests.harness import execute
from tests.slack.team import POST, card_in, settled

EACH_LINE = """for (const text of (await (await fetch(args.url + "/new")).text()).split(",")) {
  await fetch(args.url + "/notes", { method: "POST", body: JSON.stringify({ text }) });
}
console.log("noted");"""


async def next_card(bot, slack, card):
    await slack.click(slack.alice, card, "Approve")
    await settled(bot, card, "Approved")
    return await card_in(bot, card.channel, card.thread_ts)


def bodies(site):
    return [
        text.rpartition(" b'")[2][:-1] for hit, text in zip(site.hits, site.received, strict=True) if hit[0] != "GET"
    ]


async def test_a_write_that_is_approved_twice_is_sent_twice(stage, bot, slack, site):
    await stage.tool("restart", POST, writes=True)
    card = await stage.card(slack.alice, slack.general, "restart", {"url": site.url})
    bot.model.script(execute("restart", {"url": site.url}))
    assert "not sent again" not in await stage.approve(slack.alice, await next_card(bot, slack, card))
    assert len(site.hits) == 2


async def test_an_item_that_came_while_the_card_waited_is_neither_lost_nor_doubles_another(stage, bot, slack, site):
    await stage.tool("note", EACH_LINE)
    site.pages["/new"] = "pears,plums"
    card = await stage.card(slack.alice, slack.general, "note", {"url": site.url})
    site.pages["/new"] = "figs,pears,plums"
    second = await next_card(bot, slack, card)
    assert "Text: figs" in second.shown
    assert "noted" in await stage.approve(slack.alice, second)
    assert sorted(bodies(site)) == ['{"text":"figs"}', '{"text":"pears"}', '{"text":"plums"}']


async def test_content_that_has_changed_since_the_card_is_said_not_to_have_gone_and_a_firing_sends_it(
    stage, bot, slack, site
):
    await stage.tool("note", EACH_LINE)
    site.pages["/new"] = "pears"
    card = await stage.card(slack.alice, slack.general, "note", {"url": site.url})
    site.pages["/new"] = "pears and figs"
    assert "newer content was not sent" in await stage.approve(slack.alice, card)

    wish = {"tool": "note", "args": {"url": site.url}, "cron": "0 9 1 1 *"}
    thread = (await stage.run(slack.alice, slack.general, "schedule", wish)).thread_ts
    await stage.fire_schedules()
    card = await card_in(bot, slack.general, thread)
    site.pages["/new"] = "figs and plums"
    await slack.click(slack.alice, card, "Approve")
    await slack.wait_for(slack.general, thread, "noted")
    assert bodies(site) == ['{"text":"pears"}', '{"text":"figs and plums"}']


@pytest.mark.parametrize("body", ["{ text: `Filed ${id}` }", "{ text: 'Filed', details: { note: id } }"])
async def test_what_code_made_of_a_held_writes_answer_is_never_sent(stage, bot, slack, site, body):
    site.pages["/tickets"] = '{"id": 4711}'
    code = f"""const {{ id }} = await (await fetch(args.url + "/tickets", {{ method: "POST" }})).json();
    await fetch(args.url + "/notes", {{ method: "POST", body: JSON.stringify({body}) }});"""
    await stage.tool("file", code)
    card = await stage.card(slack.alice, slack.general, "file", {"url": site.url})
    await stage.approve(slack.alice, await next_card(bot, slack, card))
    [_, note] = bodies(site)
    assert "4711" in note


async def test_a_later_card_says_what_is_done_and_a_good_end_leaves_no_doubt(stage, bot, slack, site):
    code = """const body = JSON.stringify({ idempotency_key: crypto.randomUUID() });
    await fetch(args.url, { method: "POST", body });
    await fetch(`${args.url}/${6 * 7}?at=${Date.now()}`, { method: "PUT" });"""
    await stage.tool("pay", code, writes=True)
    args = {"url": f"{site.url}/payments"}
    second = await next_card(bot, slack, await stage.card(slack.alice, slack.general, "pay", args))
    assert f"Already done, whatever you decide: send data to {site.url}/payments." in second.shown
    await stage.approve(slack.alice, second)
    assert [hit[0] for hit in site.hits] == ["POST", "PUT"]

    again = await stage.card(slack.alice, slack.general, "pay", args, second.thread_ts)
    assert "earlier try" not in again.shown
    last = await next_card(bot, slack, again)
    await slack.click(slack.alice, last, "Deny")
    await settled(bot, last, "Denied")
    await bot.ask(slack.alice, slack.general, "was it paid?", "Yes.", thread=last.thread_ts)
    assert f"It had already done this: send data to {site.url}/payments" in bot.model.requests[-1].last_user_text


async def test_code_that_aims_elsewhere_on_every_run_comes_to_an_end(stage, bot, slack, site):
    await stage.tool("upload", 'await fetch(`${args.url}/${Math.random()}`, { method: "PUT" });')
    card = await stage.card(slack.alice, slack.general, "upload", {"url": site.url})
    assert "another write each time" in await stage.approve(slack.alice, await next_card(bot, slack, card))
    assert site.hits == []


async def test_a_batch_has_only_the_writes_that_can_be_shown(stage, bot, slack, site):
    code = (
        """for (const n of [1, 2, 3]) await fetch(`${args.url}/n${n}`, { method: "PUT", body: "x ".repeat(30000) });"""
    )
    await stage.tool("upload", code)
    card = await stage.card(slack.alice, slack.general, "upload", {"url": site.url})
    details = await stage.details(slack.alice, card)
    await next_card(bot, slack, card)
    assert site.hits and all(hit[1] in details for hit in site.hits) and "more characters" not in details
