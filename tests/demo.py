"""`make demo`: the main job, played through the real bot and the two stand-ins, with no account needed."""

import asyncio
import json
import re
import tempfile
import textwrap

from tests.harness import FETCH_PARAMETERS, build, execute, open_world
from tests.schedules.scheduling import fire
from tests.standins import call

NOTICE = """\
The model is scripted and Slack is a stand-in, both on this machine; the people are invented.
The bot, its registry and its Deno sandbox are real. Token counts and prices are estimates."""
PRODUCTION = [{"name": "api", "state": "up", "since": "Friday"}, {"name": "billing", "state": "down", "since": "noon"}]
STAGING = [{"name": "api", "state": "slow", "since": "Tuesday"}, {"name": "billing", "state": "up", "since": "Monday"}]
STATUS = """const { services } = await (await fetch(args.url)).json();
for (const { name, state, since } of services) console.log(`- ${name}: ${state} since ${since}`);"""
DIGEST = """const since = new Date(Date.now() - 7 * 86_400_000).toISOString();
const { messages } = await tools.call("slack.history", { since });
const open = messages.filter((message) => message.text.endsWith("?") && !message.replies.length);
for (const message of open) console.log(`- ${message.name}: ${message.text}`);"""


def outage(text):
    """The script words its answers from what the tool really printed."""
    return re.search(r"(\w+): down since (\w+)", text)


def what_is_down(request):
    return f"Only **{outage(request.last_results[0])[1]}** is down."


def from_memory(request):
    if remembered := outage(request.text):
        return f"Since {remembered[2]}."
    return "I no longer have that status."


async def show(world, title, answer):
    slack = world.slack
    place = (answer.channel, answer.thread_ts)
    await slack.until(lambda: not any("Stop" in status.buttons for status in world.statuses(*place)))
    messages = slack.thread(*place)
    asked = max(index for index, each in enumerate(messages) if not each.from_bot)
    print(f"\n── {title} ──")
    for each in messages[asked:]:
        show_message(each)


def show_message(message):
    print(f"{message.user.name}:\n{textwrap.indent(message.shown, '  ')}")


async def play(world):
    slack = world.slack
    site = world.site
    site.pages["/production"] = json.dumps({"services": PRODUCTION})
    site.pages["/staging"] = json.dumps({"services": STAGING})
    production = f"{site.url}/production"
    staging = f"{site.url}/staging"
    await world.spawn()

    purpose = "Reads a status API and prints whether each service is up or down."
    tool = build("service_status", STATUS, {"url": production}, purpose, parameters=FETCH_PARAMETERS)
    first = await world.ask(slack.alice, slack.general, f"is any service down? <{production}>", tool, what_is_down)
    await show(world, "#general: no tool fits, so it builds one", first)

    await world.stop()
    await world.spawn()
    world.model.script(from_memory)
    await slack.say(slack.alice, slack.general, "since when?", first.thread_ts)
    remembered = await world.answer(slack.general, first.thread_ts, 2)
    await show(world, "The same thread, after the bot was restarted", remembered)

    reuse = call("execute", {"name": "service_status", "args": {"url": staging}, "final": True})
    second = await world.ask(slack.bob, slack.random, f"status of the services at <{staging}>", reuse)
    await show(world, "#random: the tool is already there, and one model call is enough", second)


async def play_digest(world):
    slack = world.slack
    support = slack.add_channel("support")
    question = slack.write(slack.bob, support, "Who renews the certificate?")
    tool = build("open_questions", DIGEST, {}, "Lists unanswered questions.", hosts=[], uses=["slack.history"])
    mondays = execute("schedule", {"tool": "open_questions", "cron": "0 9 * * 1"})
    request = "every Monday at 9, list the questions here that nobody answered"
    answer = await world.ask(slack.alice, support, request, tool, mondays, "I will, from next Monday on.")
    await show(world, "#support: a request becomes a schedule", answer)

    slack.write(slack.alice, support, "I do.", question)
    slack.write(slack.bob, support, "Is the export bug fixed?")
    await fire(world)
    print("\n── The same thread on Monday, which the demo brings forward ──")
    show_message(slack.thread(support, answer.thread_ts)[-1])


async def main():
    print(NOTICE)
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(folder) as world:
            await play(world)
            await play_digest(world)


if __name__ == "__main__":
    asyncio.run(main())
