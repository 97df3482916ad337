"""View code, Run again and Schedule, none of which needs the model."""

import json

from tests.harness import build, execute, repeat_result
from tests.slack.team import HOSTILE, change, make, said
from tests.standins import call

ECHO = "console.log(JSON.stringify(args))"
PARAMETERS = {
    "properties": {
        "city": {"type": "string", "description": "Where"},
        "days": {"type": "integer", "maximum": 10},
        "unit": {"enum": ["C", "F"]},
        "hourly": {"type": "boolean"},
        "tags": {"type": "array"},
        "note": {"type": ["string", "null"]},
        "code": {},
        "blank": {"type": "string"},
    },
    "required": ["city"],
}


async def run_again(bot, user, answer, values):
    """The arguments that the tool got."""
    before = len(bot.answers(answer.channel, answer.thread_ts))
    assert await bot.slack.submit(user, await bot.open_modal(user, answer, "Run again"), values) == {}
    again = await bot.answer(answer.channel, answer.thread_ts, before + 1)
    return json.loads(again.markdown.removeprefix("```json").removesuffix("```"))


async def test_run_again_is_a_prefilled_form_of_the_parameters(bot, slack, model):
    args = {"city": "Zoë <b>", "days": 3, "unit": "F", "hourly": False, "tags": ["a"], "code": "007", "blank": ""}
    args |= {"note": "12", "extra": 1}
    answer = await make(bot, slack.alice, slack.general, "echo", ECHO, args, parameters=PARAMETERS)
    assert answer.buttons == ["View code", "Run again", "Schedule"]
    await bot.restart()
    assert ECHO in (await bot.open_modal(slack.bob, answer, "View code")).shown
    assert await run_again(bot, slack.bob, answer, {}) == args
    edits = {"city": "Oslo", "days": None, "unit": "C", "hourly": "true", "tags": "[“b”]", "note": "plain words"}
    changed = {"city": "Oslo", "unit": "C", "hourly": True, "tags": ["b"], "note": "plain words"}
    assert await run_again(bot, slack.bob, answer, edits) == {k: v for k, v in args.items() if k != "days"} | changed

    form = await bot.open_modal(slack.bob, answer, "Run again")
    for days, fault in (("three", "Enter a number"), ("11", "maximum of 10"), ("NaN", "not valid JSON")):
        assert fault in str((await slack.submit(slack.bob, form, {"days": days}))["errors"])
    assert len(model.requests) == 2
    await bot.ask(slack.alice, slack.general, "and that?", "Oslo.", thread=answer.thread_ts)
    assert "Oslo" in model.requests[-1].last_user_text


async def test_without_parameters_the_form_takes_json(bot, slack):
    answer = await make(bot, slack.alice, slack.general, "echo", ECHO, {"a": 1})
    assert await run_again(bot, slack.alice, answer, {}) == {"a": 1}
    assert await run_again(bot, slack.alice, answer, {"Arguments": "{“b”: 2}"}) == {"b": 2}


async def test_what_does_not_fit_in_a_form_keeps_its_value(bot, slack):
    properties = {f"text{n}": {"type": "string"} for n in range(120)} | {HOSTILE * 9: {"enum": list(range(150))}}
    args = {"text0": "x" * 5000, "text1": HOSTILE} | {f"text{n}": "語" * 2900 for n in range(2, 40)} | {"text119": "z"}
    code = "console.log(JSON.stringify([Object.values(args).join('').length]))"
    answer = await make(bot, slack.alice, slack.general, "sizes", code, args, parameters={"properties": properties})
    assert "The same as before: text0" in (await bot.open_modal(slack.alice, answer, "Run again")).shown
    assert await run_again(bot, slack.alice, answer, {}) == [len("".join(args.values()))]


async def test_the_buttons_follow_a_fix_and_never_a_failed_repair(bot, slack):
    answer = await make(bot, slack.alice, slack.general, "echo", "console.log('[1]')")
    await change(bot, slack.alice, slack.general, "echo", "console.log('[2]')")
    await make(bot, slack.alice, slack.general, "echo", "throw new Error('worse')", thread=answer.thread_ts)
    assert await run_again(bot, slack.alice, answer, {}) == [2]
    assert "[1]" in (await bot.open_modal(slack.alice, answer, "View code")).shown
    assert await slack.submit(slack.alice, await bot.open_modal(slack.alice, answer, "Schedule")) == {}
    await slack.wait_for(slack.general, answer.thread_ts, "run echo v2")


async def test_the_schedule_form_uses_the_clickers_time_zone(bot, slack):
    answer = await make(bot, slack.bob, slack.general, "echo", ECHO, {"a": 1})
    form = await bot.open_modal(slack.alice, answer, "Schedule")
    for cron, fault in (("soon", "not a cron expression"), ("* * * * *", "at most every 5 minutes")):
        assert fault in (await slack.submit(slack.alice, form, {"cron": cron}))["errors"]["cron"]
    assert await slack.submit(slack.alice, form, {"cron": None, "repeat": "Weekdays"}) == {}
    notice = await slack.wait_for(slack.general, answer.thread_ts, "Alice set this up")
    assert "run echo v1 (a: 1). At 09:00 on Monday through Friday (America/Denver)" in notice.shown
    form = await bot.open_modal(slack.alice, answer, "Schedule")
    assert "already set up" in str(await slack.submit(slack.alice, form, {"repeat": "Weekdays"}))


async def test_a_guest_a_removed_tool_and_an_expired_thread_are_refused_privately(bot, slack):
    answer = await make(bot, slack.alice, slack.general, "echo", ECHO)
    for label in answer.buttons:
        assert "not available to guests" in (await bot.click_reply(slack.guest, answer, label)).shown
    form = await bot.open_modal(slack.bob, answer, "Run again")
    await said(bot, slack.alice, "remove echo")
    assert "was removed" in str(await slack.submit(slack.bob, form))
    assert "was removed" in (await bot.click_reply(slack.bob, answer, "View code")).shown
    await bot.restart(session_days=1e-9)

    async def has_expired():
        return "That run has expired" in (await bot.click_reply(slack.bob, answer, "Run again")).shown

    await slack.until(has_expired)


def one_off(name, code, args):
    definition = {"name": name, "capability": "Does it once."}
    return call("registerCapability", {"definition": definition, "code": code, "args": args, "keep": False})


async def test_run_again_runs_what_ran_whatever_has_its_name_now(bot, slack):
    answer = await bot.ask(slack.alice, slack.private, "go", one_off("job", "console.log('[1]')", {}), "So.")
    assert await run_again(bot, slack.bob, answer, {}) == [1]
    await make(bot, slack.alice, slack.general, "job", "console.log('[2]')")
    assert await run_again(bot, slack.bob, answer, {}) == [1]

    stored = await bot.ask(slack.alice, slack.private, "go", execute("job"), "So.")
    await make(bot, slack.bob, slack.private, "job", "console.log('[3]')")
    assert await run_again(bot, slack.bob, stored, {}) == [2]


async def test_run_again_takes_a_new_file_for_one_that_the_arguments_or_the_code_name(bot, slack, model):
    code = "console.log(JSON.stringify([args.files[0], 'rates.txt'].map((name) => Deno.readTextFileSync(name))))"
    files = {"may.csv": "May", "rates.txt": "old rates", "other.txt": "unused"}
    building = build("report", code, {"files": ["may.csv"]})
    answer = await bot.ask(slack.alice, slack.general, "report", building, repeat_result, files=files)
    thread = answer.thread_ts

    async def again(values, expected):
        form = await bot.open_modal(slack.bob, answer, "Run again")
        assert [name for name in form.inputs if name != "args"] == ["upload:may.csv", "upload:rates.txt"]
        assert await slack.submit(slack.bob, form, values) == {}
        await slack.wait_for(slack.general, thread, expected)

    await again({"upload:may.csv": {"june.csv": "June"}}, '["June","old rates"]')
    assert slack.find(slack.general, thread, "Bob runs this again, with june.csv in place of may.csv.")
    await again({"upload:may.csv": {"may.csv": "May, corrected"}}, '["May, corrected","old rates"]')
    await again({"upload:rates.txt": {"new.txt": "new rates"}}, '["May","new rates"]')
    assert [path.read_text() for path in bot.folder.rglob("threads/*/rates-2.txt")] == ["old rates"]
    await again({"upload:may.csv": {"july.csv": "July"}, "args": '{"files": ["other.txt"]}'}, "would not be read")
    assert len(model.requests) == 2


async def test_a_thumbs_down_counts_once_against_the_tool_and_its_owner_is_told(bot, slack):
    await make(bot, slack.alice, slack.general, "greet")
    answer = await bot.ask(slack.bob, slack.general, "greet me", execute("greet"), "Hi.")
    for _ in range(2):
        assert "owns the tool behind it is told" in (await bot.click_reply(slack.bob, answer, "Not helpful")).shown
    assert "2 runs · 50% succeeded" in await said(bot, slack.alice, "show greet")
    assert "1 marked as not helpful" in (await slack.open_home(slack.alice)).shown

    in_private = await bot.ask(slack.bob, slack.dm(slack.bob), "greet me", execute("greet"), "Hi.")
    await bot.click_reply(slack.bob, in_private, "Not helpful")
    await slack.wait_for(slack.dm(slack.alice), None, "In a private conversation, someone marked")
    first, second = slack.messages(slack.dm(slack.alice))
    assert first.shown.startswith("Bob marked an answer from your tool *greet*")
    assert answer.ts.replace(".", "") in str(first.blocks) and "archives" not in str(second.blocks)

    await slack.click(slack.bob, answer, "Helpful")
    await bot.click_reply(slack.bob, await bot.ask(slack.bob, slack.general, "hi", "Hello."), "Not helpful")
    assert "1 marked as not helpful" in await said(bot, slack.alice, "show greet")
