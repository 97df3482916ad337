"""The real program in a process of its own: through pipes, or at a terminal."""

import asyncio
import json
import os
import pty
import re
import termios
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests import forks
from tests.closed_port import CLOSED_URL

ROOT = Path(__file__).parents[2]
WAIT_SECONDS = 60
ADD = "console.log(args.a + args.b);"


def tool(name, code, **definition):
    return {"name": name, "capability": f"Does {name.replace('_', ' ')}.", **definition}, code


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Program:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.command = forks.TENDRIL
        # A test that names no stand-in still stays on this machine.
        self.env = os.environ | {
            "PYTHONPATH": str(ROOT),
            "TENDRIL_DATA_DIR": str(self.data),
            "TENDRIL_EMBEDDING_MODEL": "none",
            "TENDRIL_MODEL_URL": CLOSED_URL,
            "TENDRIL_WEB_SEARCH_URL": CLOSED_URL,
            "TENDRIL_MODEL_RETRY_SECONDS": "0.01",
            "SLACK_API_URL": f"{CLOSED_URL}/api/",
        }

    @asynccontextmanager
    async def started(self, *args, env=None, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await forks.start(
            self.command, args, cwd=self.folder, env=self.env | (env or {}), session=True, **pipes | streams
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def run(self, *args, stdin="", env=None):
        async with self.started(*args, env=env) as process:
            out, err = await process.communicate(stdin if isinstance(stdin, bytes) else stdin.encode())
        assert b"Traceback" not in err, err.decode()
        return Ended(process.returncode, out.decode(), err.decode())

    async def ok(self, *args, **options):
        ended = await self.run(*args, **options)
        assert ended.code == 0, ended
        return ended

    async def refused(self, *args, **options):
        """The one line that the program refuses with."""
        ended = await self.run(*args, **options)
        assert (ended.code, ended.out, len(ended.err.splitlines())) == (1, "", 1), ended
        return ended.err

    async def store(self, *tools, workspace="local"):
        folder = self.folder / "incoming"
        folder.mkdir(exist_ok=True)
        entries = [entry | {"tool_path": f"{number}.ts"} for number, (entry, _) in enumerate(tools)]
        (folder / "index.json").write_text(json.dumps({"version": "1.0.0", "capabilities": entries}))
        for number, (_, code) in enumerate(tools):
            (folder / f"{number}.ts").write_text(code)
        await self.ok("tools", "import", folder, "--workspace", workspace)

    @asynccontextmanager
    async def at_terminal(self, *args):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (50, 200))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        env = {"TERM": "xterm", "COLUMNS": "200", "PROMPT_TOOLKIT_NO_CPR": "1"}
        loop = asyncio.get_running_loop()
        try:
            # Only a controlling terminal turns Ctrl-C into a signal.
            async with self.started(*args, env=env, terminal=True, **streams) as process:
                screen = Screen(ours, process)
                loop.add_reader(ours, screen.read)
                yield screen
        finally:
            loop.remove_reader(ours)
            os.close(ours)
            os.close(theirs)


class Screen:
    def __init__(self, descriptor, process):
        self._descriptor = descriptor
        self._process = process
        self._seen_up_to = 0
        self.raw = b""

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))

    def read(self):
        self.raw += os.read(self._descriptor, 65536)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    async def sees(self, words):
        """Waits for `words` to appear after what was last seen."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while words not in self.text[self._seen_up_to :]:
                    await asyncio.sleep(0.01)
        assert words in self.text[self._seen_up_to :], self.text
        self._seen_up_to = self.text.index(words, self._seen_up_to) + len(words)

    async def answers(self, question, answer=""):
        await self.sees(question)
        self.type(f"{answer}\r")

    async def exit_code(self):
        code = await asyncio.wait_for(self._process.wait(), WAIT_SECONDS)
        assert "Traceback" not in self.text, self.text
        return code
