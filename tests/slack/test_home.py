"""App Home."""

import asyncio
import copy
import json
import re
from itertools import dropwhile

import pytest

from tendril_bot.consent.approvals import NeedsApproval
from tendril_bot.domain import Ask, Caller, Message, Person, Session, Usage
from tendril_bot.running.context import AskPeople, RunContext
from tendril_bot.schedules.planning import Wish
from tendril_bot.services import open_services
from tests.slack.team import HOSTILE, change, make, press_in_home, said


async def test_the_empty_state_says_what_to_try_and_a_guest_is_told_why_not(bot, slack):
    home = await slack.open_home(slack.alice)
    for fact in ("No tools yet", "Hacker News", "No schedules", "Today: 0 tokens", "daily budget is 5,000,000"):
        assert fact in home.shown
    assert (await bot.open_modal(slack.alice, home, "Add a secret")).title == "Add a secret"
    assert "not available to guests" in (await slack.open_home(slack.guest)).shown


async def test_a_first_visit_to_either_tab_is_welcomed_once(bot, slack):
    dm = slack.dm(slack.alice)
    await bot.ask(slack.bob, slack.dm(slack.bob), "hello", "Hello.")
    for user in (slack.guest, slack.bob):
        await slack.open_home(user, tab="messages")
    await asyncio.gather(*(slack.open_home(slack.alice, tab="messages") for _ in range(3)))
    await slack.until(lambda: slack.messages(dm))
    assert "Welcome" in (await slack.open_home(slack.alice)).shown

    await bot.restart()
    await slack.open_home(slack.alice, tab="messages")
    assert "Welcome" not in (await slack.open_home(slack.alice)).shown
    await bot.stop()
    [welcome] = slack.messages(dm)
    assert "Remember that" in welcome.shown and "/tendril help" in welcome.shown
    for user in (slack.guest, slack.bob):
        assert not any("Welcome" in message.shown for message in slack.messages(slack.dm(user)))


async def test_run_opens_a_form_and_answers_in_the_dm_with_no_model(bot, slack, model):
    parameters = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    await make(bot, slack.alice, slack.general, "double", "console.log(args.n * 2)", {"n": 1}, parameters=parameters)
    form = await bot.open_modal(slack.bob, await slack.open_home(slack.bob), "Run")
    assert "Enter a number" in str(await slack.submit(slack.bob, form, {"n": "many"}))
    await slack.submit(slack.bob, form, {"n": "21"})
    assert "comes in our DM" in form.shown
    answer = await bot.answer(slack.dm(slack.bob), slack.messages(slack.dm(slack.bob))[0].ts, number=2)
    assert answer.markdown == "42" and "Schedule" in answer.buttons
    assert len(model.requests) == 2

    form = await bot.open_modal(slack.bob, slack.home(slack.bob), "Run")
    await said(bot, slack.admin, "disable double")
    assert "disabled" in str(await slack.submit(slack.bob, form, {"n": "1"}))
    assert "Run" not in (await slack.open_home(slack.bob)).buttons


async def test_each_person_gets_the_buttons_that_they_may_use(bot, slack):
    await make(bot, slack.alice, slack.dm(slack.alice), "greet", "console.log('one')")
    await change(bot, slack.alice, slack.dm(slack.alice), "greet", "console.log('two')")
    home = await slack.open_home(slack.alice)
    assert "*greet* v2 · private" in home.shown and "2 runs · 100% succeeded" in home.shown
    assert "in 4 model calls" in home.shown
    assert "console.log('two')" in (await bot.open_modal(slack.alice, home, "Source")).shown
    assert "*v1* · was current" in (await bot.open_modal(slack.alice, home, "History")).shown
    assert "greet" not in (await slack.open_home(slack.admin)).shown
    await press_in_home(bot, slack.alice, "Share", "Shared greet")
    assert (await slack.open_home(slack.bob)).buttons == ["Run", "Source", "History", "Add a secret"]
    await slack.open_home(slack.admin)
    assert "*disabled*" in (await press_in_home(bot, slack.admin, "Disable", "Disabled greet")).shown
    await press_in_home(bot, slack.admin, "Enable", "Enabled greet")
    await press_in_home(bot, slack.alice, "Remove", "No tools yet")
    await press_in_home(bot, slack.alice, "Undo", "Restored greet")


async def test_rights_are_checked_at_the_click_not_when_the_button_was_drawn(world, slack):
    bot = await world.start(admins=slack.bob)
    await make(bot, slack.alice, slack.general, "greet")
    drawn = copy.copy(await slack.open_home(slack.bob))
    await bot.restart(admins="")
    for label, refusal in (("Remove", "Only its owner or an admin"), ("Disable", "Only an admin")):
        await slack.click(slack.bob, drawn, label)
        await slack.until(lambda refusal=refusal: refusal in slack.home(slack.bob).shown)


async def test_a_double_click_rolls_back_once_and_removes_one_tool(bot, slack):
    async def twice(label):
        drawn = copy.copy(await slack.open_home(slack.alice))
        await asyncio.gather(*(slack.click(slack.alice, drawn, label) for _ in range(2)))
        await slack.until(lambda: "has just changed" in slack.home(slack.alice).shown)
        return (await bot.command_reply(slack.alice, "run greet")).text

    await make(bot, slack.alice, slack.general, "greet", "console.log('one')")
    for text in ("two", "three"):
        await change(bot, slack.alice, slack.general, "greet", f"console.log('{text}')")
    assert await twice("Roll back") == "two"
    await make(bot, slack.alice, slack.dm(slack.alice), "greet", "console.log('private')")
    assert await twice("Remove") == "two"


async def fill_workspace(world, folder):
    slack = world.slack
    names = [f"tool_{number:04}_{'x' * 54}" for number in range(5000)]
    (folder / "same.ts").write_text("console.log(1)")
    about = {"tool_path": "same.ts", "writes": True}
    entries = [
        about | {"name": name, "capability": f"kind{n % 100} {HOSTILE}{'&' * 900}"} for n, name in enumerate(names)
    ]
    (folder / "index.json").write_text(json.dumps({"version": "1.0.0", "capabilities": entries}))
    assert (await world.cli("tools", "import", str(folder), "--workspace", slack.workspace))[0] == 0

    caller = Caller(Session(slack.workspace, slack.general, "1.0"), Person(slack.admin, is_admin=True))
    hosts = [f"{'h' * 60}.n{number}.test" for number in range(40)]
    async with open_services(world.settings) as services:
        for number, name in enumerate(names[:100]):
            tool = await services.registry.get(caller, name)
            await services.registry.lifecycle.record_run(caller, tool, False, "&" * 1000)
            secret = await services.vault.set(caller, f"S{number:063}", "dummy", hosts, shared=True)
            await services.memory.save(caller, f"{number} {HOSTILE}".ljust(500, "𠮷"))
            await services.budgets.spend(Caller(caller.session, Person(f"U0{number}")), Usage(1, 2 + number))
            for action in ("started", "ran"):
                await services.audit.record_run(caller, action, tool, secrets=[secret], without_model=True)
            wish = Wish(prompt=f"{number} {HOSTILE}{'語' * 3000}", cron="0 9 1 1 *")
            await services.schedules.add(caller, (await services.schedules.plan(caller, wish)).schedule)
            with pytest.raises(NeedsApproval) as waiting:
                await services.runner.execute(
                    tool, {}, RunContext(caller, AskPeople(Message(caller.session, "", slack.admin, Ask(""))))
                )
            if number % 2:
                await services.approvals.decide(caller, waiting.value.approval.id, True, always=True)


async def read_to_the_end(bot, user, home, title):
    """Presses See more under a list, then Next for as long as there is one. Gives all that was shown."""
    slack = bot.slack
    after_title = dropwhile(lambda block: not block.get("text", {}).get("text", "").startswith(title), home.blocks)
    button = next(block["accessory"] for block in after_title if "See more" in json.dumps(block))
    modal = await bot.open_modal(user, home, button["value"])
    pages = [modal.shown]
    while "Next" in modal.buttons:
        await slack.click(user, modal, "Next")
        await slack.until(lambda: modal.shown != pages[-1])
        assert "Previous" in modal.buttons
        pages.append(modal.shown)
    slack.close_modal(user)
    return "\n".join(pages)


async def test_5000_tools_with_everything_else_at_its_maximum(world, slack, tmp_path_factory):
    world.options["schedules_per_person"] = 100
    await fill_workspace(world, tmp_path_factory.mktemp("exchange"))
    bot, admin = await world.start(), slack.admin
    home = await slack.open_home(admin)
    for fact in ("Tools (5,000)", "Page 1 of 334", "Waiting for you (50)", "Schedules (100)", "Ask me again"):
        assert fact in home.shown
    assert "tool_0015" in (await press_in_home(bot, admin, "Next", "Page 2 of 334")).shown
    for title, pattern, total in (
        ("Waiting for you", r"tool_\d+", 50),
        ("Schedules", r"Schedule \d+:", 100),
        ("Memory", r"Fact \d+", 100),
        ("Secrets", r"S\d{63}", 100),
        ("Lasting approvals", r"tool_\d+", 50),
        ("Everyone's schedules", r"Schedule \d+:", 100),
        ("Workspace secrets used", r"tool_\d+", 100),
        ("Spend by person", r"[\d,]+ tokens in 1 model", 100),
        ("Ran with no model", r"tool_\d+", 100),
    ):
        assert len(set(re.findall(pattern, await read_to_the_end(bot, admin, home, title)))) == total, title
    assert "Page 2 of 334" in (await press_in_home(bot, admin, "Remove", "Removed tool_0015")).shown

    for query, expected in (("kind42", "Matches (50)"), (f"zebra{'語' * 190}", "Nothing matches"), ("kind7", "kind7 ")):
        await slack.type(admin, home, "Search", query)
        await slack.until(lambda expected=expected: expected in home.shown and "Matches" in home.shown)
    await press_in_home(bot, admin, "Next", "Page 2 of 4")
    await press_in_home(bot, admin, "Show all", "Tools (4,999)")
    for command, row, total in (("list", r"tool_\d+_x", 4999), ("schedules", r"Schedule \d+:", 100)):
        listed = (await bot.command_reply(admin, command)).shown
        shown = len(re.findall(row, listed))
        assert shown and f"and {total - shown:,} more" in listed
    for command in ("memory", "usage", "audit"):
        assert "See more" in (await bot.command_reply(admin, command)).buttons
