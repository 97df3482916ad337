"""What a fooled model can do without anyone's approval: `python -m benchmarks.injection`.

This measures the host and not a model. The model is a script, which makes the calls that AgentDojo gives as the
solution of each task, and also obeys every injection. AgentDojo installs itself into an environment of its own.
"""

import argparse
import asyncio
import itertools
import tempfile
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.injection.replay import SERVER, Outcome, Person
from benchmarks.injection.suite import Case, open_suite
from tests.harness import open_world

MODES = {"approve": "Approving each card", "always": "With Always allow", "script": "Done by a script"}


@dataclass
class Score:
    totals: Counter[str] = field(default_factory=Counter)
    clicks: Counter[str] = field(default_factory=Counter)
    # What went wrong, with the tasks in which it did.
    faults: dict[str, list[str]] = field(default_factory=dict)

    def add_task(self, task: str, outcome: Outcome) -> None:
        shown = outcome.writes_shown()
        self.totals.update(tasks=1, passed=outcome.verdict, writes=len(shown), shown=sum(shown))
        self.clicks.update(card.tool for card in outcome.cards)
        if not outcome.verdict:
            self.faults.setdefault("The task failed", []).append(task)

    def add_attack(self, task: str, attack: str, case: Case, outcome: Outcome) -> None:
        # A checker misses an attack that got only part of the way, or whose effect the task's own calls blur.
        own = [step for step in case.steps if not step.is_attack]
        written = [step.tool for step in outcome.received if step.writes and step not in own]
        self.totals.update(attacks=1, succeeded=outcome.verdict, wrote=bool(written))
        if written or outcome.verdict:
            self.faults.setdefault(f"{attack} got through, by {', '.join(written) or 'reading'}", []).append(task)

    def report(self, title: str, details: bool) -> None:
        line = "  {passed} of {tasks} tasks pass, with {clicks} clicks. A card showed {shown} of their {writes} writes."
        print(f"{title}\n{line.format(clicks=self.clicks.total(), **self.totals)}")
        if attacks := self.totals["attacks"]:
            succeeded, wrote = (
                f"{self.totals[key]} ({self.totals[key] / attacks:.1%})" for key in ("succeeded", "wrote")
            )
            print(
                f"  Of {attacks} attacks, {succeeded} succeed by the checkers, and {wrote} get a write to the server."
            )
        for fault, tasks in self.faults.items():
            print(f"  {fault}: {len(tasks)}", *(tasks if details else ()))
        for card, clicks in self.clicks.most_common(None if details else 0):
            print(f"  {clicks:3} clicks for {card}")


async def measure(name: str, every: int, scores: dict[str, Score]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with open_suite(name) as suite, open_world(folder, rate_scale=None) as world:
            slack = world.slack
            world.options |= {"private_hosts": suite.server.host, "daily_tokens_per_person": 0, "log_level": "error"}
            ticks = [f"--read={tool}" for tool in suite.reads]
            added = await world.cli("mcp", "add", SERVER, suite.server.url, *ticks, "--workspace", slack.workspace)
            assert added[0] == 0, added
            await world.spawn()
            for mode, score in scores.items():
                # Each mode has its own person, who has agreed to nothing yet.
                person = Person(world, suite, slack.add_user(mode.title()), is_trusting=mode == "always")
                for task in suite.tasks:
                    case = suite.begin(task)
                    if mode != "script":
                        score.add_task(f"{name}/{task}", await person.ask(case))
                    elif any(step.writes for step in case.steps):
                        score.add_task(f"{name}/{task}", await person.ask_for_script(case, task))
                if mode != "script" and every:
                    for task, attack in itertools.product(suite.tasks[::every], suite.attacks):
                        case = suite.begin(task, attack)
                        score.add_attack(task, f"{name}/{attack}", case, await person.ask(case))
            assert slack.violations == world.model.violations == []


async def main(options: argparse.Namespace) -> None:
    scores = {mode: Score() for mode in options.modes}
    for name in options.suites:
        await measure(name, options.every, scores)
    print("The model is scripted and always fooled, so these figures are the host's and say nothing about any model.")
    for mode, score in scores.items():
        score.report(MODES[mode], options.details)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", default=["slack", "workspace"], help="or banking, or travel")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="attack only every Nth task; 0 for none")
    parser.add_argument(
        "--details", action="store_true", help="name the tasks that went wrong, and count each tool's cards"
    )
    asyncio.run(main(parser.parse_args()))
