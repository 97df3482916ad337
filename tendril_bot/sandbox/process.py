"""One single-use Deno process, from its start to its exit."""

import asyncio
import json
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from tendril_bot.domain import Json, Refusal
from tendril_bot.gateway.limits import limits_for
from tendril_bot.gateway.outgoing import SCHEMES
from tendril_bot.sandbox.folder import Folder
from tendril_bot.sandbox.launch import Plan, launch, package_paths, require_usable, save_compiled
from tendril_bot.sandbox.limits import confine
from tendril_bot.sandbox.wall import Wall
from tendril_bot.settings import MB, Settings

# `read` returns when the bot's end of the pipe closes, which the kernel sees to even after SIGKILL.
_SCRIPT = 'read _; rm -rf -- "$1"; kill -s KILL 0'
# A socket's path holds about 100 bytes, of which the names below the scratch folder take 40.
_LONGEST_TEMP_PATH = 60

# More than the connections that deno/gateway.js opens at once.
_BACKLOG = 256


class Reaper:
    """Owns the process group and the scratch folder of this bot's children. Starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shell: subprocess.Popen[bytes] | None = None
        self._scratch = Path()

    def adopt(self) -> tuple[int, Path]:
        """The process group for a new child, and a new private folder for it."""
        with self._lock:
            if self._shell is None or self._shell.poll() is not None or not self._scratch.is_dir():
                self._stop()
                self._shell = self._start()
            return self._shell.pid, Path(tempfile.mkdtemp(prefix="", dir=self._scratch))

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _start(self) -> "subprocess.Popen[bytes]":
        usual = str(Path(tempfile.gettempdir()).resolve())
        parent = usual if len(usual.encode()) <= _LONGEST_TEMP_PATH and "," not in usual else "/tmp"
        self._scratch = Path(tempfile.mkdtemp(prefix="tendril-", dir=parent)).resolve()
        return subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "tendril-reaper", self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": "/usr/bin:/bin"},
            process_group=0,
        )

    def _stop(self) -> None:
        if self._shell is not None:
            self._shell.communicate()
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._shell = None


class Capture(asyncio.Protocol):
    """Collects one pipe up to a cap."""

    def __init__(self, cap: int, on_overflow: Callable[[], None]) -> None:
        self.data = bytearray()
        self.overflowed = False
        self.closed = asyncio.Event()
        self._changed = asyncio.Event()
        self.cap = cap
        self._on_overflow = on_overflow

    def data_received(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > self.cap:
            del self.data[self.cap :]
            self.overflowed = True
            self._on_overflow()
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._changed.set()

    async def take_line(self) -> bytes | None:
        while b"\n" not in self.data:
            if self.closed.is_set():
                return None
            self._changed.clear()
            await self._changed.wait()
        line, _, self.data = self.data.partition(b"\n")
        return bytes(line)

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Process:
    """Starts as it is made. Whoever holds it must call `kill` in the end."""

    def __init__(self, plan: Plan, reaper: Reaper, wall: Wall, settings: Settings) -> None:
        self.plan = plan
        self.pid = 0
        # The packages that a check has already settled in this process.
        self.linked = ""
        # Makes the protocol for a connection to the socket of a scheme. Set for the run.
        self.accept: Callable[[str], asyncio.BaseProtocol] = lambda scheme: asyncio.Protocol()
        self.stdout = Capture(int(settings.tool_output_mb * MB), self.kill)
        self.stderr = Capture(int(settings.tool_output_mb * MB), self.kill)
        self._settings = limits_for(plan.timeout, settings)
        self._loop = asyncio.get_running_loop()
        self._child: subprocess.Popen[bytes] | None = None
        self._stdin: asyncio.WriteTransport | None = None
        self._inodes: list[int | None] | None = None
        self._listeners: dict[str, socket.socket] = {}
        self._fault = ""
        self._killed = False
        self._launched: asyncio.Future[None] = self._loop.create_future()
        self._exited: asyncio.Future[int] = self._loop.create_future()
        self._settled = asyncio.Event()
        self.life = asyncio.create_task(self._live())
        threading.Thread(target=self._keep, args=(reaper, wall), name="sandbox-process", daemon=True).start()

    async def ready(self) -> None:
        await self._settled.wait()
        if self._fault:
            raise Refusal(f"The sandbox could not start: {self._fault}")

    @property
    def is_usable(self) -> bool:
        """False once it has ended, or a folder of its own was replaced: the wall holds on to the old one."""
        if self._killed or self._fault or self._exited.done() or (self.pid and not psutil.pid_exists(self.pid)):
            return False
        return self._inodes in (None, self._current_inodes())

    async def link(self, order: Json) -> str | None:
        """Why the code does not link: empty if it does, None if the process ended instead."""
        self._send(order)
        return await self._reply()

    def run(self, order: Json) -> None:
        self._send(order).close()

    def dismiss(self) -> None:
        """Has a process that has run nothing end by itself."""
        assert self._stdin is not None
        self._stdin.close()

    def kill(self) -> None:
        self._killed = True
        if self._child is not None:
            self._child.kill()

    def _current_inodes(self) -> list[int | None]:
        folders = (self.plan.folder, *package_paths(self._settings))
        return [_inode(folder) for folder in folders]

    def _send(self, order: Json) -> asyncio.WriteTransport:
        assert self._stdin is not None
        self._stdin.write(json.dumps(order).encode() + b"\n")
        return self._stdin

    async def _reply(self) -> str | None:
        line = await self.stdout.take_line()
        return None if line is None else str(json.loads(line))

    def _keep(self, reaper: Reaper, wall: Wall) -> None:
        """Everything that blocks, on the process's own thread."""
        private = None
        try:
            require_usable(self.plan.folder)
            Folder(self.plan.folder, self._settings).create()
            group, private = reaper.adopt()
            self._listen(private)
            self._child = launch(self.plan, private, group, wall, self._settings)
            self._inodes = self._current_inodes()
        except Exception as error:
            self._fault = str(error) or type(error).__name__
        # The loop may have closed first, when the bot ends abruptly.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(_settle, self._launched, None)
        status = self._child.wait() if self._child else 1
        if private is not None and status == 0 and self.plan.save_compiled_to:
            with suppress(OSError):
                save_compiled(private, self.plan.save_compiled_to)
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(_settle, self._exited, status)
        if private is not None:
            shutil.rmtree(private, ignore_errors=True)

    def _listen(self, private: Path) -> None:
        for scheme in SCHEMES:
            listener = self._listeners[scheme] = socket.socket(socket.AF_UNIX)
            listener.bind(str(private / scheme))

    async def _live(self) -> int:
        """Returns the exit code, once both pipes are read to their end."""
        await self._launched
        servers: list[asyncio.Server] = []
        try:
            if self._child is not None:
                await self._connect(self._child, servers)
            self._settled.set()
            code = await self._exited
            if self._stdin is not None:
                await self.stdout.closed.wait()
                await self.stderr.closed.wait()
            return code
        finally:
            self.kill()
            self._settled.set()
            for server in servers:
                server.close()
            for listener in self._listeners.values():
                listener.close()
            if self._stdin is not None:
                self._stdin.close()

    async def _connect(self, child: "subprocess.Popen[bytes]", servers: list[asyncio.Server]) -> None:
        self.pid = child.pid
        if self._killed:
            child.kill()
        try:
            await self._loop.connect_read_pipe(lambda: self.stdout, child.stdout)
            await self._loop.connect_read_pipe(lambda: self.stderr, child.stderr)
            self._stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, child.stdin)
            for scheme, listener in self._listeners.items():
                accept = partial(self._accept, scheme)
                servers.append(await self._loop.create_unix_server(accept, sock=listener, backlog=_BACKLOG))
            if await self._reply() is None:
                await self.stderr.closed.wait()
                raise OSError(self.stderr.text.strip() or "Deno ended without a word.")
            confine(child.pid, self._settings)
        except (OSError, ValueError) as error:
            self._fault = str(error)
            self.kill()

    def _accept(self, scheme: str) -> asyncio.BaseProtocol:
        return self.accept(scheme)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _settle(future: "asyncio.Future[Any]", value: object) -> None:
    if not future.done():
        future.set_result(value)
