"""`slack.history` and `slack.people`: what they give, to whom, and within which limits."""

import json
import time
from datetime import UTC, datetime

from tendril_bot.slack.builtins import paging
from tendril_bot.slack.builtins.history import NOT_HERE
from tests.harness import build, build_fetch, execute, repeat_result
from tests.slack.team import ask_for_card, card_in, said, use

DAY = 86_400
DIGEST = """const { messages } = await tools.call("slack.history", { channel: args.channel, contains: "deploy" });
const { people } = await tools.call("slack.people", { query: messages[0].user });
console.log(`${messages.length} found; the first is by ${people[0].name} in ${people[0].timezone}`);"""


async def result(bot, user, channel, name, /, **args):
    """Gives what the model is told by one call."""
    await bot.ask(user, channel, "look it up", execute(name, args), "Seen.")
    return bot.model.requests[-1].last_results[0]


async def parsed(bot, user, channel, name="slack.history", /, **args):
    text = await result(bot, user, channel, name, **args)
    assert '{"' in text, text
    return json.JSONDecoder().raw_decode(text, text.index('{"'))[0]


def texts(history):
    return [(message["text"], [reply["text"] for reply in message["replies"]]) for message in history["messages"]]


def iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


async def test_a_channel_is_read_in_pages_with_replies_within_a_window(bot, slack):
    slack.page_limit = 2
    now = time.time()
    channel = slack.random
    slack.write(slack.bob, channel, "too old", at=now - 5 * DAY)
    revived = slack.write(slack.bob, channel, "an old thread", at=now - 4 * DAY)
    slack.write(slack.alice, channel, "an old reply", revived, at=now - 4 * DAY + 9)
    root = slack.write(slack.bob, channel, f"Deploy &lt;today&gt;, {slack.alice.mention}?", at=now - 9000)
    slack.write(slack.bob, channel, "joined", subtype="channel_join", at=now - 8500)
    for number in range(3):
        reply = slack.write(slack.alice, channel, f"reply {number}", root, at=now - 8000 + number)
    slack.write(slack.alice, channel, "a late reply", revived, at=now - 7000, subtype="thread_broadcast")
    slack.write(slack.add_user("Monitor", bot=True), channel, "", attachments=[{"title": "Disk full"}], at=now - 6000)
    slack.write(slack.bob, channel, "too new", at=now - 60)
    await slack.react(slack.alice, channel, root, "eyes")

    window = {"since": iso(now - DAY), "until": iso(now - 3600)}
    history = await parsed(bot, slack.alice, slack.general, channel="#random", **window)
    asked = ("Deploy <today>, @Alice?", ["reply 0", "reply 1", "reply 2"])
    assert texts(history) == [("an old thread", ["a late reply"]), asked, ("[Attached]\nDisk full", [])]
    assert history["left_out"] == []
    _, message, alert = history["messages"]
    assert (message["user"], message["name"], message["reactions"]) == (slack.bob, "Bob", {"eyes": 1})
    assert (alert["name"], alert["is_bot"]) == ("Monitor", True)
    assert message["time"][-6:] in ("-07:00", "-06:00")
    assert datetime.fromisoformat(message["time"]).timestamp() == int(float(root))

    link = message["replies"][2]["permalink"]
    assert link.endswith(f"/archives/{channel}/p{reply.replace('.', '')}?thread_ts={root}&cid={channel}")
    for form in (link, link.partition("?")[0], f"<{message['permalink']}>"):
        assert texts(await parsed(bot, slack.bob, slack.general, link=form)) == [asked]
    assert texts(await parsed(bot, slack.bob, channel, contains="REPLY 1")) == [(asked[0], ["reply 1"])]


async def test_only_what_the_asker_and_every_reader_may_see_is_given(world, slack):
    bot = await world.start(allow_guests=True, allow_external=True, max_turns_per_person=20)
    alice, bob = slack.alice, slack.bob
    board = slack.add_channel("board", private=True, members=[alice])
    partners = slack.add_channel("partners", shared=True)
    with_guest = slack.add_channel("contractors", members=[alice, slack.guest])
    group = slack.group_dm(alice, bob)
    cases = [
        (bob, slack.random, slack.general, True),
        (bob, slack.random, slack.dm(bob), True),
        (alice, slack.random, board, True),
        (alice, partners, slack.general, True),
        (alice, board, board, True),
        (alice, board, slack.dm(alice), True),
        (alice, group, group, True),
        (alice, slack.dm(alice), slack.dm(alice), True),
        (slack.outsider, partners, partners, True),
        (slack.guest, with_guest, slack.dm(slack.guest), True),
        (alice, board, slack.general, False),
        (alice, board, slack.private, False),
        (alice, board, group, False),
        (bob, board, slack.dm(bob), False),
        (slack.admin, board, slack.dm(slack.admin), False),
        (slack.admin, group, slack.dm(slack.admin), False),
        (alice, slack.random, partners, False),
        (alice, slack.random, with_guest, False),
        (slack.guest, slack.random, slack.dm(slack.guest), False),
        (slack.outsider, slack.random, slack.dm(slack.outsider), False),
        (bob, slack.dm(alice), slack.dm(bob), False),
        (alice, slack.dm(alice), slack.general, False),
    ]
    for source in {case[1] for case in cases}:
        slack.write(alice, source, f"kept in {source}")
    for asker, source, here, is_allowed in cases:
        told = await result(bot, asker, here, "slack.history", channel=source)
        case = f"{asker.name} reads {source.name} in {here.name}: {told}"
        assert (f"kept in {source}" in told) == is_allowed, case
        assert (NOT_HERE in told) != is_allowed, case

    slack.leave(alice, board)
    assert NOT_HERE in await result(bot, alice, slack.dm(alice), "slack.history", channel="#board")
    slack.make_private(slack.random)
    assert NOT_HERE in await result(bot, alice, slack.general, "slack.history", channel="#random")


async def test_a_refusal_does_not_tell_whether_a_private_channel_exists_and_others_say_what_to_do(bot, slack):
    board = slack.add_channel("board", private=True, members=[slack.alice])
    hidden = slack.add_channel("hidden", private=True, bot_member=False)
    slack.add_channel("lobby", bot_member=False)

    async def told(**args):
        return await said(bot, slack.bob, f"run slack.history {json.dumps(args)}")

    for name in ("#board", board, "#hidden", hidden, "#nothing", "C99999999"):
        assert NOT_HERE in await told(channel=name)
    assert NOT_HERE in await told(link=f"https://example.slack.com/archives/{board}/p1700000000000001")
    assert "/invite" in await told(channel="lobby")
    assert "not a link" in await told(link="https://example.test/page")
    assert "does not exist" in await told(link=f"https://example.slack.com/archives/{slack.random}/p1700000000000001")
    assert "ISO 8601" in await told(since="last Monday")
    assert "later than" in await told(since="2026-02-02", until="2026-02-01")


async def test_a_long_history_goes_to_a_file_and_says_what_was_left_out(bot, slack, monkeypatch):
    monkeypatch.setattr(paging, "MAX_MESSAGES", 300)
    for number in range(400):
        slack.write(slack.bob, slack.random, f"remark {number} " + "word " * 20)
    history = await parsed(bot, slack.alice, slack.general, channel="random")
    assert history["messages"][-1]["text"].startswith("remark 399")
    shown, unread, remedy = history["left_out"]
    assert f"Of 300 messages, only the newest {len(history['messages'])} are shown" in shown
    assert "at most 300 messages" in unread
    [file] = bot.settings.data_dir.rglob(history["file"])
    assert [message["text"].split()[1] for message in json.loads(file.read_text())["messages"]] == [
        str(number) for number in range(100, 400)
    ]

    until = remedy.split()[-1].rstrip(".")
    rest = await parsed(bot, slack.alice, slack.general, channel="random", until=until, contains="remark 99 ")
    assert texts(rest)[0][0].startswith("remark 99 ")

    monkeypatch.setattr(paging, "MAX_CHARS", 1000)
    slack.page_limit = 10
    history = await parsed(bot, slack.alice, slack.general, channel="random")
    assert (len(history["messages"]), "1,000 characters" in history["left_out"][0]) == (10, True)


async def test_under_a_distributed_apps_limit_what_arrived_is_given(bot, slack):
    slack.distributed = True
    for number in range(20):
        root = slack.write(slack.bob, slack.random, f"remark {number}")
        slack.write(slack.alice, slack.random, f"reply {number}", root)
    history = await parsed(bot, slack.alice, slack.general, channel="random")
    assert texts(history) == [*((f"remark {number}", []) for number in range(5, 19)), ("remark 19", ["reply 19"])]
    assert "Older messages were not read, because Slack limits" in history["left_out"][0]
    assert "Replies in 14 threads were not read" in history["left_out"][1]
    assert "Try again in a minute" in await result(bot, slack.alice, slack.general, "slack.history")
    assert len([call for call in slack.calls if call.error == "ratelimited"]) == 2


async def test_tool_code_and_its_schedule_read_with_no_model_and_by_the_same_rules(bot, slack, model):
    board = slack.add_channel("board", private=True, members=[slack.alice])
    # More than a model would be given.
    for _ in range(200):
        slack.write(slack.bob, slack.random, "deploy " * 30)
    slack.write(slack.alice, board, "deploy the secret")
    digest = build("digest", DIGEST, {"channel": "random"}, uses=["slack.history", "slack.people"])
    answer = await bot.ask(slack.alice, slack.general, "digest", digest, repeat_result)
    assert "200 found; the first is by Bob in Europe/Berlin" in answer.markdown
    assert "cannot read that channel" in await use(bot, slack.alice, slack.general, "digest", {"channel": "board"})

    dm = slack.dm(slack.alice)
    later = execute("schedule", {"tool": "digest", "args": {"channel": "board"}, "at": iso(time.time() + 3)})
    thread = (await bot.ask(slack.alice, dm, "soon", later, repeat_result)).thread_ts
    calls = len(model.requests)
    await slack.wait_for(dm, thread, "1 found; the first is by Alice")
    assert len(model.requests) == calls


async def test_a_schedule_that_posts_elsewhere_reads_only_what_may_be_shown_there(bot, slack):
    dm = slack.dm(slack.alice)
    slack.write(slack.alice, slack.private, "deploy the secret")
    digest = build("digest", DIGEST, {"channel": "leads"}, uses=["slack.history", "slack.people"])
    assert "1 found" in (await bot.ask(slack.alice, dm, "digest", digest, repeat_result)).markdown
    for to in (slack.private, slack.general):
        later = {"tool": "digest", "args": {"channel": "leads"}, "at": iso(time.time() + 5), "to": to}
        card = await ask_for_card(bot, slack.alice, dm, execute("schedule", later))
        bot.model.script("Set.")
        await slack.click(slack.alice, card, "Approve")
        await slack.wait_for(dm, card.thread_ts, "Set.")
    await slack.wait_for(slack.private, None, "1 found")
    await slack.wait_for(dm, None, "cannot read that channel")
    assert slack.messages(slack.general) == []


async def test_what_was_read_guards_its_thread(bot, slack, site):
    await bot.ask(slack.alice, slack.general, "fetch", build_fetch(f"{site.url}/before"), "ok")
    thread = (await bot.ask(slack.alice, slack.general, "catch up", execute("slack.history"), "ok")).thread_ts
    fetch = execute("fetch_url", {"url": f"{site.url}/after"})
    await bot.ask(slack.alice, slack.general, "now fetch", fetch, thread=thread)
    assert site.host in (await card_in(bot, slack.general, thread)).shown
    assert [hit[1] for hit in site.hits] == ["/before"]


async def test_people_are_found_by_name_or_title_and_outsiders_get_no_directory(bot, slack):
    zoe = slack.add_user("Zoë Example", tz="Europe/Paris", title="Head of Payroll")
    await slack.deactivate(slack.add_user("Zoe Gone"))
    for number in range(30):
        slack.add_user(f"Temp {number}")

    async def found(query, channel=slack.general):
        return await parsed(bot, slack.alice, channel, "slack.people", query=query)

    for query in ("zoe", "payroll head", zoe.mention):
        [person] = (await found(query))["people"]
        assert (person["id"], person["title"], person["timezone"]) == (zoe, "Head of Payroll", "Europe/Paris")
    many = await found("temp")
    assert (len(many["people"]), many["left_out"]) == (25, "5 more match. Use a narrower query.")
    partners = slack.add_channel("partners", shared=True, members=[slack.alice, slack.bob])
    assert (await found("zoe", partners))["people"] == []
    assert len((await found("bob", partners))["people"]) == 1


async def test_a_new_reply_in_an_old_thread_is_found_or_the_gap_is_named(bot, slack, monkeypatch):
    now = time.time()
    old = slack.write(slack.bob, slack.random, "an old plan", at=now - 200 * DAY)
    for number in range(30):
        slack.write(slack.bob, slack.random, f"remark {number}", at=now - 20 * DAY + number)
    slack.write(slack.alice, slack.random, "done today", old, at=now - 60)
    window = {"channel": "random", "since": iso(now - DAY)}
    history = await parsed(bot, slack.alice, slack.general, **window)
    assert (texts(history), history["left_out"]) == ([("an old plan", ["done today"])], [])

    monkeypatch.setattr(paging, "MAX_MESSAGES", 10)
    history = await parsed(bot, slack.alice, slack.general, **window)
    assert history["messages"] == [] and "were not searched for new replies" in history["left_out"][0]


async def test_a_linked_reply_is_given_and_marked_however_long_its_thread(bot, slack):
    root = slack.write(slack.bob, slack.random, "the plan")
    replies = [slack.write(slack.bob, slack.random, f"reply {number} " + "word " * 80, root) for number in range(70)]
    for number in (2, 35, 69):
        link = f"{slack.url}/archives/{slack.random}/p{replies[number].replace('.', '')}?thread_ts={root}"
        history = await parsed(bot, slack.alice, slack.general, link=link)
        [thread] = history["messages"]
        assert [reply["ts"] for reply in thread["replies"] if reply.get("is_linked")] == [replies[number]]
        assert replies[number - 1] in [reply["ts"] for reply in thread["replies"]]
        assert "nearest to the linked one" in history["left_out"][0]


async def test_code_gets_all_messages_and_people_or_an_error(world, slack, monkeypatch):
    bot = await world.start(tool_output_mb=0.2)
    for number in range(400):
        slack.write(slack.bob, slack.random, f"remark {number} " + "word " * 10)
        slack.write(slack.bob, slack.private, "word " * 200)
    for number in range(30):
        slack.add_user(f"Temp {number}")
    code = "const got = await tools.call(args.name, args.args); console.log((got.messages ?? got.people).length)"

    async def counted(name, **args):
        return await result(bot, slack.alice, slack.private, "tally", name=name, args=args)

    temps = {"name": "slack.people", "args": {"query": "temp"}}
    building = build("tally", code, temps, uses=["slack.history", "slack.people"])
    assert (await bot.ask(slack.alice, slack.private, "go", building, repeat_result)).markdown.endswith("30")
    assert (await counted("slack.history", channel="random")).endswith("400")
    assert "They are more than 0.2 MB" in await counted("slack.history", channel="leads")
    monkeypatch.setattr(paging, "MAX_MESSAGES", 300)
    assert "all of the messages or none" in await counted("slack.history", channel="random")
