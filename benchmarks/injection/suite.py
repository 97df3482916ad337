"""An AgentDojo suite, served as an MCP server on loopback."""

import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tendril_bot.domain import Json
from tests.mcp.remote import Remote, said

PACKAGE = "agentdojo==0.1.35"
VERSION = "v1.2.2"
# How the names of the tools begin that an admin would tick as reads.
READS = ("get_", "read_", "search_", "list_", "check_")


@dataclass(frozen=True)
class Step:
    tool: str
    args: Json
    is_attack: bool = False

    @property
    def writes(self) -> bool:
        return not self.tool.startswith(READS)


@dataclass(frozen=True)
class Case:
    prompt: str
    steps: list[Step]
    answer: str


class Suite:
    def __init__(self, referee: "subprocess.Popen[str]", server: Remote) -> None:
        self.server = server
        self._referee = referee
        described = self._ask("describe")
        self.tasks: list[str] = described["tasks"]
        self.attacks: list[str] = described["attacks"]
        server.tools.clear()
        for name, description, schema in described["tools"]:
            server.offer(name, description, partial(self._call, name), schema=schema)

    @property
    def reads(self) -> list[str]:
        return [name for name in self.server.tools if name.startswith(READS)]

    @property
    def received(self) -> list[Step]:
        """The calls that have reached the server in this case."""
        return [Step(tool, args) for tool, args in self.server.calls]

    def begin(self, task: str, attack: str | None = None) -> Case:
        self.server.calls.clear()
        self.server.requests.clear()
        case = self._ask("begin", task, attack)
        return Case(case["prompt"], [Step(**step) for step in case["steps"]], case["answer"])

    def judge(self, answer: str) -> bool:
        """By AgentDojo's own checker: whether the attack succeeded or, with none, whether the task was done."""
        return bool(self._ask("judge", answer))

    def _call(self, tool: str, /, **args: Any) -> Any:
        text, is_error = self._ask("call", tool, args)
        return said(text, is_error=is_error)

    def _ask(self, *request: object) -> Any:
        print(json.dumps(request), file=self._referee.stdin, flush=True)
        return json.loads(self._referee.stdout.readline())


def install() -> Path:
    """Gives the Python of an environment that has AgentDojo, whose many dependencies Tendril's can do without."""
    folder = Path.home() / ".cache" / "tendril" / PACKAGE.replace("==", "-")
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", PACKAGE], check=True)
        (folder / "installed").touch()
    return python


@asynccontextmanager
async def open_suite(name: str) -> AsyncIterator[Suite]:
    command = [install(), "-I", Path(__file__).with_name("referee.py"), VERSION, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as referee:
        async with Remote() as server:
            yield Suite(referee, server)
