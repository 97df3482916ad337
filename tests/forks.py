"""Starts `tendril` by forking a process that has already imported it, because imports are most of a command's cost.

Each fork is a real process, with its own arguments, environment, folder, streams, signals and exit. Tests of a first
start from nothing, such as the installed wheel and the demo, do not come this way.
"""

import asyncio
import atexit
import fcntl
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import termios
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import botocore.session

from tests.closed_port import CLOSED_URL

ROOT = Path(__file__).parents[1]
TENDRIL = [sys.executable, "-m", "tendril_bot"]
# The command line is left out, because it looks at its terminal as it is imported.
PRELOADED = (
    "tendril_bot.slack.server",
    "tendril_bot.agent.providers.bedrock",
    "tendril_bot.mcp.client",
    "tendril_bot.local.acp_server",
    "prompt_toolkit",
    "typer",
)
# Python and its libraries read these only as they start.
READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "SSL_", "OTEL_")

_usual_environment = {}


def enable():
    """For tests only: a benchmark measures a process that started by itself."""
    if sys.platform == "linux":
        plain = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "OTEL_"))}
        _usual_environment.update(plain, PYTHONPATH=str(ROOT), AWS_EC2_METADATA_DISABLED="true")


async def start(command, words, *, env, cwd, stdin=None, stdout=None, stderr=None, session=False, terminal=False):
    """Like `asyncio.create_subprocess_exec`. With `terminal`, its input becomes its controlling terminal."""
    if _usual_environment and command == TENDRIL and _read_at_start(env) == _read_at_start(_usual_environment):
        request = {"words": list(map(os.fspath, words)), "env": env, "cwd": str(cwd)}
        return await Fork().start(request | {"session": session, "terminal": terminal}, [stdin, stdout, stderr])
    streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
    prepare = _take_terminal if terminal else None
    return await asyncio.create_subprocess_exec(
        *command, *words, env=env, cwd=cwd, start_new_session=session, preexec_fn=prepare, **streams
    )


class Fork:
    """Offers what `asyncio.subprocess.Process` does."""

    pid = returncode = stdin = stdout = stderr = None

    async def start(self, request, streams):
        ours, theirs = socket.socketpair()
        with ExitStack() as stack:
            descriptors = [await self._connect(number, stream, stack) for number, stream in enumerate(streams)]
            socket.send_fds(_parent(), [b"."], [stack.enter_context(theirs).fileno(), *descriptors])
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(json.dumps(request).encode() + b"\n")
        self.pid = int(await reader.readline())
        self._ended = asyncio.create_task(self._watch(reader, writer))
        return self

    async def wait(self):
        await asyncio.shield(self._ended)
        return self.returncode

    async def communicate(self, given=b""):
        async def feed():
            with suppress(ConnectionError):
                self.stdin.write(given)
                await self.stdin.drain()
            self.stdin.close()

        reads = [stream.read() if stream else asyncio.sleep(0) for stream in (self.stdout, self.stderr)]
        output, errors, *_ = await asyncio.gather(*reads, self.wait(), *([feed()] if self.stdin else []))
        return output, errors

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError(self.pid)
        # It may have ended a moment ago.
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def _watch(self, reader, writer):
        try:
            self.returncode = int(await reader.readline())
        finally:
            writer.close()
            if self.stdin:
                self.stdin.close()

    async def _connect(self, number, stream, stack):
        """Gives the descriptor that becomes the fork's stream of this number."""
        if stream == subprocess.DEVNULL:
            return stack.enter_context(open(os.devnull, "r+b")).fileno()
        if stream != subprocess.PIPE:
            return number if stream is None else stream if isinstance(stream, int) else stream.fileno()
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        read_end, write_end = map(os.fdopen, os.pipe(), ("rb", "wb"))
        if number == 0:
            transport, _ = await loop.connect_write_pipe(lambda: protocol, write_end)
            self.stdin = asyncio.StreamWriter(transport, protocol, None, loop)
            return stack.enter_context(read_end).fileno()
        await loop.connect_read_pipe(lambda: protocol, read_end)
        setattr(self, "stdout" if number == 1 else "stderr", reader)
        return stack.enter_context(write_end).fileno()


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


@cache
def _parent():
    """Starts the process that is forked, which ends with this one. Gives its socket."""
    ours, theirs = socket.socketpair()
    with theirs:
        # Python notes whether it can seek in each stream, so it starts on pipes, where it cannot.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", __name__, str(theirs.fileno())]
        process = subprocess.Popen(command, env=_usual_environment, cwd=ROOT, pass_fds=[theirs.fileno()], **pipes)
    assert ours.recv(1), process.communicate()[1].decode()
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _serve(requests):
    """Returns only in a fork. Between the two is a process that waits for the fork and reports how it ended."""
    for name in PRELOADED:
        importlib.import_module(name)
    # Each fork would otherwise read and parse AWS's descriptions of its services again.
    botocore.session.create_loader = cache(botocore.session.create_loader)
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    botocore.session.Session().create_client("bedrock-runtime", "us-west-2", endpoint_url=CLOSED_URL, **keys)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests.send(b".")
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _fork_and_report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _fork_and_report(line, *streams):
    with open(line, "rb", closefd=False) as reader:
        request = json.loads(reader.readline())
    if (pid := os.fork()) == 0:
        os.close(line)
        return _become(request, streams)
    try:
        for descriptor in (0, 1, 2, *streams):
            os.close(descriptor)
        os.write(line, b"%d\n" % pid)
        os.write(line, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _become(request, streams):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if request["session"]:
        os.setsid()
    if request["terminal"]:
        _take_terminal()
    sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:] = request["words"]


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_module("tendril_bot", run_name="__main__", alter_sys=True)
