"""Scores the configured model on tasks with checkable answers: `python -m benchmarks.live`.

It takes the model from the environment or .env, as the bot does, and spends real tokens: two turns a task.
"""

import argparse
import asyncio
import json
import secrets
import sys
from collections.abc import Sequence

from benchmarks.live import report
from benchmarks.live.asking import attempts
from benchmarks.live.site import TASKS
from tendril_bot.domain import Refusal
from tendril_bot.logs import configure_logs
from tendril_bot.settings import Settings, load_settings


async def run(settings: Settings, tasks: Sequence[str], seed: int, as_json: bool) -> None:
    # A run takes minutes, so the table shows progress even beside the JSON.
    table = sys.stderr if as_json else sys.stdout
    print(f"{settings.provider} {settings.model}, seed {seed}\n\n{report.HEADING}", file=table, flush=True)
    made = []
    async for attempt in attempts(settings, tasks, seed):
        made.append(attempt)
        print(report.row(attempt), file=table, flush=True)
    print(f"\n{report.footer(made)}", file=table)
    if as_json:
        setup = {"provider": settings.provider, "model": settings.model, "seed": seed}
        print(json.dumps(setup | report.as_json(made), indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="repeats an earlier run's values")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS, metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--json", action="store_true", help="every question, reply and figure on stdout")
    arguments = parser.parse_args()
    configure_logs("warning")
    try:
        asyncio.run(run(load_settings(), list(dict.fromkeys(arguments.tasks)), arguments.seed, arguments.json))
    except (Refusal, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
