"""Events with writes, through kills, deploys, model 429s and database restarts: `python -m benchmarks.faults`.

Each event must end with one visible outcome, and none of its two writes may arrive twice. The seed fixes the events
and the faults. Where exactly a fault strikes is up to the machine.
"""

import argparse
import asyncio
import json
import logging
import random
import re
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from tendril_bot.domain import OPERATOR, Caller, Session
from tendril_bot.services import Services, open_services
from tendril_bot.store.secrets import Options
from tests.harness import World, build, execute, open_world
from tests.postgres import Postgres, free_port
from tests.replicas.cluster import Cluster
from tests.schedules.scheduling import told
from tests.secrets.senders import signed
from tests.slack.team import ask_for_card
from tests.standins import fail, say

# In a hundred events. A "judged" one is a trigger whose tool asks the model between its two writes.
KINDS = {"trigger": 25, "judged": 25, "webhook": 30, "timed": 20}
PAY = """const name = args.name ?? args.event.body?.name ?? args.event.text;
for (const part of ["debit", "credit"]) {
  if (args.asks && part === "credit") await tools.call("model.ask", { prompt: `Is ${name} in order?` });
  const response = await fetch(`${args.url}/${part}`, { method: "POST", headers: { "x-event": name }, body: name });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
}
console.log(`paid ${name}`);"""
NAME = re.compile(r"event \d+")
HOOK_KEY = "dummy-signing-key-0123456789"
# A webhook's firings share a thread, and so run one at a time.
HOOKS = 3
NO_LIMIT = 100_000
MODEL_SECONDS = 0.2
RESEND_SECONDS = 1
# A write that began this long before a kill, and never ended, was in its middle.
WRITE_SECONDS = 5
SETTLE_SECONDS = 300


@dataclass
class Report:
    faults: Counter[str]
    # The events that were answered once, with both of their writes made once.
    done: int = 0
    # Those that wait for a person, who was told, because a kill came in the middle of a write.
    in_doubt: int = 0
    started_again: int = 0
    # What went wrong for each of the rest.
    wrong: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, world: World, services: Services, cluster: Cluster | None, postgres: Postgres | None) -> None:
        self.world = world
        self.slack = world.slack
        self.store = services.store
        self.services = services
        self.cluster = cluster
        self.postgres = postgres
        self.bots: list[World] = []
        self.kills: list[float] = []
        self.is_throttled = False
        self.pager = self.slack.add_user("Pager", bot=True)
        self.channels = {"trigger": self.slack.general, "judged": self.slack.random}
        self.hooks: list[str] = []
        self.reminders: dict[str, Any] = {}

    async def add_bot(self) -> None:
        port = free_port()
        self.bots.append(await (self.cluster.add(port=port) if self.cluster else self.world.spawn(port=port)))

    async def kill(self) -> None:
        oldest = self.bots.pop(0)
        await oldest.kill()
        self.kills.append(time.time())
        await self.add_bot()

    async def deploy(self) -> None:
        if self.cluster:
            await self.add_bot()
            await self.cluster.retire(self.bots.pop(0))
        else:
            await self.bots.pop().stop()
            await self.add_bot()

    async def throttle(self, seconds: float) -> None:
        self.is_throttled = True
        await asyncio.sleep(seconds)
        self.is_throttled = False

    async def restart_database(self, seconds: float) -> None:
        assert self.postgres
        async with self.postgres.away():
            await asyncio.sleep(seconds)

    def respond(self, _: object) -> Any:
        return fail("throttle") if self.is_throttled else say("Yes.", delay=MODEL_SECONDS)

    async def set_up(self, timed: list[str]) -> None:
        """Builds the tool and the schedules by asking, and approves their cards."""
        slack = self.slack
        url = self.world.site.url
        operator = Caller(Session(slack.workspace, "cli", "1"), OPERATOR)
        options = Options(scheme="github")
        await self.services.vault.set(operator, "HOOK", HOOK_KEY, [], shared=True, kind="webhook", options=options)
        await self._approved(
            slack.general, build("pay", PAY, {"url": url, "name": "event 0"}, writes=True, uses=["model.ask"])
        )

        async def schedule(channel: str, **args: Any) -> str:
            return await self._approved(channel, execute("schedule", args))

        for kind, channel in self.channels.items():
            args = {"url": url, "asks": kind == "judged"}
            await schedule(channel, tool="pay", args=args, on={"message": {"contains": "event"}})
        for _ in range(HOOKS):
            answer = await schedule(slack.general, tool="pay", args={"url": url}, on={"webhook": {"secret": "HOOK"}})
            self.hooks += re.findall(r"/hooks/[\w-]+", answer)[:1]
        tomorrow = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 86_400))
        for name in timed:
            await schedule(slack.general, tool="pay", args={"url": url, "name": name}, at=tomorrow)
        for each in await self.store.schedules.in_workspace(slack.workspace):
            self.reminders[each.message.call.args.get("name")] = each
        self.world.model.respond = self.respond

    async def _approved(self, channel: str, call: Any) -> str:
        """Has the model make a call, approves its card, and gives what the model was told."""
        slack = self.slack
        card = await ask_for_card(self.world, slack.alice, channel, call)
        self.world.model.script(lambda request: f"Set up. {request.last_user_text}")
        await slack.click(slack.alice, card, "Approve")
        return str((await slack.wait_for(channel, card.thread_ts, "Set up.", timeout=60)).markdown)

    async def send(self, kind: str, name: str, after: float) -> None:
        await asyncio.sleep(after)
        if kind == "timed":
            await self.store.schedules.advance(self.reminders[name], time.time())
        elif kind == "webhook":
            await self._call_webhook(name)
        else:
            await self.slack.say(self.pager, self.channels[kind], name, wait=False)

    async def _call_webhook(self, name: str) -> None:
        """Sends it again until it is taken, as its sender would."""
        body = json.dumps({"name": name}).encode()
        headers = signed("github", HOOK_KEY, body, id=name)
        timeout = aiohttp.ClientTimeout(total=3)
        number = int(name.split()[1])
        while True:
            with suppress(aiohttp.ClientError, TimeoutError, ZeroDivisionError):
                port = self.bots[number % len(self.bots)].options["port"]
                url = f"http://127.0.0.1:{port}{self.hooks[number % HOOKS]}"
                async with aiohttp.request("POST", url, data=body, headers=headers, timeout=timeout) as response:
                    if response.status == 200:
                        return
            await asyncio.sleep(RESEND_SECONDS)

    async def keep_redelivering(self) -> None:
        while True:
            await asyncio.sleep(RESEND_SECONDS)
            if late := [each for each in self.slack.unacked if time.monotonic() - each.sent_at > 3]:
                await self.slack.redeliver(*late, wait=False)

    async def settle(self) -> None:
        unfinished = (
            "SELECT 1 FROM inbox WHERE done_at IS NULL UNION SELECT 1 FROM outbox WHERE place IS NULL"
            " UNION SELECT 1 FROM schedules WHERE paused = 0 AND next_at > 0 AND next_at < ?"
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                while self.slack.unacked or await self.store.one(unfinished, (time.time(),)):
                    await asyncio.sleep(0.2)

    async def judge(self, names: list[str], report: Report) -> None:
        """Goes by what Slack shows and what the site received. The ledger only says which failures are excused."""
        posts = [each for channel in self.channels.values() for each in self.slack.messages(channel) if each.from_bot]
        answers = Counter(each.markdown.strip() for each in posts)
        writes = Counter((headers["x-event"], path) for _, path, headers in self.world.site.hits)
        in_doubt = await self._in_doubt()
        for name in names:
            found = (answers[f"paid {name}"], writes[name, "/debit"], writes[name, "/credit"])
            if found == (1, 1, 1) and name not in in_doubt:
                report.done += 1
            elif name in in_doubt and found[0] == 0 and max(found) <= 1:
                report.in_doubt += 1
            else:
                report.wrong.append("{}: {} answers, {} debits, {} credits".format(name, *found))
        failures = sum("Retry" in each.buttons for each in posts)
        warnings = len(told(self.slack, self.slack.alice, "middle of a write"))
        if not failures == warnings == report.in_doubt:
            report.wrong.append(f"{failures} failures shown and {warnings} warnings, for {report.in_doubt} in doubt")
        [(report.started_again,)] = await self.store.all("SELECT count(*) FROM inbox WHERE attempts > 1")

    async def _in_doubt(self) -> set[str]:
        rows = await self.store.all(
            "SELECT w.at, i.message FROM writes w JOIN inbox i ON i.key = w.message WHERE w.outcome = 'possibly_done'"
        )
        killed = [message for at, message in rows if any(0 < kill - at < WRITE_SECONDS for kill in self.kills)]
        return {NAME.findall(message)[0] for message in killed}


async def ride_out(
    folder: str, postgres: Postgres | None, *, seed: int, events: int, rounds: int, rate: float, fault_seconds: float
) -> Report:
    """Each round has one fault of every kind, and each fault strikes amid its share of the events."""
    dice = random.Random(seed)
    kinds = {f"event {number + 1}": dice.choices([*KINDS], [*KINDS.values()])[0] for number in range(events)}
    async with AsyncExitStack() as stack:
        world = await stack.enter_async_context(open_world(folder, rate_scale=None))
        world.options |= dict.fromkeys(("trigger_burst", "trigger_daily", "schedules_per_person"), NO_LIMIT)
        world.options |= {"public_url": "http://127.0.0.1", "drain_seconds": 10, "daily_tokens_per_person": 0}
        cluster = await stack.enter_async_context(Cluster(world, postgres.new_database())) if postgres else None
        services = await stack.enter_async_context(open_services(world.settings))
        services.store.waits_out_outages = True
        trial = Trial(world, services, cluster, postgres)
        for _ in range(2 if cluster else 1):
            await trial.add_bot()
        await trial.set_up([name for name, kind in kinds.items() if kind == "timed"])

        faults = {"kill": trial.kill, "deploy": trial.deploy, "spell of 429s": lambda: trial.throttle(fault_seconds)}
        if postgres:
            faults["database restart"] = lambda: trial.restart_database(fault_seconds)
        plan = dice.sample([*faults] * rounds, len(faults) * rounds)
        stack.callback(asyncio.create_task(trial.keep_redelivering()).cancel)
        for number, fault in enumerate(plan):
            share = [*kinds][number :: len(plan)]
            seconds = len(share) / rate
            async with asyncio.TaskGroup() as group:
                for name in share:
                    group.create_task(trial.send(kinds[name], name, after=dice.uniform(0, seconds)))
                await asyncio.sleep(dice.uniform(0.3, 0.9) * seconds)
                await faults[fault]()
        await trial.settle()
        report = Report(Counter(plan))
        await trial.judge([*kinds], report)
    return report


async def main(only: list[str], **options: Any) -> None:
    for database in only:
        async with AsyncExitStack() as stack:
            postgres = stack.enter_context(Postgres()) if database == "postgres" else None
            report = await ride_out(stack.enter_context(tempfile.TemporaryDirectory()), postgres, **options)
        faults = ", ".join(f"{count} x {fault}" for fault, count in sorted(report.faults.items()))
        print(
            f"{database} ({faults}): {report.done} done, {report.in_doubt} in doubt after a kill in the middle of a"
            f" write, {len(report.wrong)} wrong. {report.started_again} started again by themselves.",
            *report.wrong,
            sep="\n",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--events", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=6, help="faults of each kind")
    parser.add_argument("--rate", type=float, default=10, help="events a second")
    parser.add_argument("--fault-seconds", type=float, default=4, help="how long the model or the database is away")
    # This process has a pool too, which would report each try to reach a database that is away.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
    asyncio.run(main(**vars(parser.parse_args())))
