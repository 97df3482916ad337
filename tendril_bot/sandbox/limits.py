"""Holds a process to the limits on a run's time, CPU, memory and disk."""

import asyncio
import os
import re
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from tendril_bot.gateway.limits import Limit
from tendril_bot.sandbox.folder import Folder, Listing
from tendril_bot.settings import MB, Settings

_OUT_OF_MEMORY = re.compile(
    r"Fatal \w+ out of memory|Array buffer allocation failed|memory allocation of \d+ bytes failed|std::bad_alloc"
    r"|RangeError: WebAssembly\.\S+ (could not allocate|Out of memory|Unable to grow)"
)
_OPEN_FILES = 256
_DATA_FIELD = 5
_WATCH_SECONDS = 0.1


def confine(pid: int, settings: Settings) -> None:
    """Has the kernel enforce what it can. Elsewhere than Linux, `watch` stands alone."""
    if sys.platform != "linux":
        return
    # Deno reserves hundreds of megabytes that it never touches, so the allowance comes on top of those.
    # psutil gives the same figure, at several times the cost.
    pages = int(Path(f"/proc/{pid}/statm").read_bytes().split()[_DATA_FIELD])
    reserved = pages * resource.getpagesize()
    for kind, amount, grace in (
        (resource.RLIMIT_DATA, reserved + settings.tool_memory_mb * MB, 0),
        # The soft limit comes first, because its signal says why the process ended.
        (resource.RLIMIT_CPU, settings.tool_cpu_seconds, 1),
        (resource.RLIMIT_FSIZE, int(settings.tool_file_mb * MB), 0),
        (resource.RLIMIT_NOFILE, _OPEN_FILES, 0),
        (resource.RLIMIT_CORE, 0, 0),
    ):
        inherited = resource.prlimit(pid, kind)[1]
        if inherited == resource.RLIM_INFINITY or amount + grace <= inherited:
            resource.prlimit(pid, kind, (amount, amount + grace))


async def watch(pid: int, folder: Folder, before: Listing, settings: Settings, is_held_up: Callable[[], bool]) -> Limit:
    """Returns once the process has passed a limit."""
    deadline = asyncio.get_running_loop().time() + settings.tool_timeout
    while (left := deadline - asyncio.get_running_loop().time()) > 0:
        await asyncio.sleep(min(left, _WATCH_SECONDS))
        if is_held_up():
            deadline = asyncio.get_running_loop().time() + left
        if limit := await asyncio.to_thread(_inspect, pid, folder, before, settings):
            return limit
    return "tool_timeout"


def disk_limit(before: Listing, now: Listing, settings: Settings, hidden: int = 0) -> Limit | None:
    # A folder that is already over its quota must still let a tool read it or tidy it.
    if now.size + hidden > max(settings.thread_folder_mb * MB, before.size):
        return "thread_folder_mb"
    if any(now.entries[path].size > settings.tool_file_mb * MB for path in now.grown_since(before)):
        return "tool_file_mb"
    return None


def exit_limit(code: int, stderr: str) -> Limit | None:
    """Returns the limit that a failed process ran into, if its end shows one."""
    if code == -signal.SIGXCPU:
        return "tool_cpu_seconds"
    if code == -signal.SIGXFSZ or "File too large (os error" in stderr:
        return "tool_file_mb"
    if code in (-signal.SIGTRAP, -signal.SIGSEGV) or _OUT_OF_MEMORY.search(stderr[-8000:]):
        return "tool_memory_mb"
    return None


def _inspect(pid: int, folder: Folder, before: Listing, settings: Settings) -> Limit | None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if sum(process.cpu_times()[:2]) > settings.tool_cpu_seconds:
            return "tool_cpu_seconds"
        memory = process.memory_info()
        if memory.rss - getattr(memory, "shared", 0) > settings.tool_memory_mb * MB:
            return "tool_memory_mb"
    return disk_limit(before, folder.listing(), settings, _deleted_but_open(pid))


def _deleted_but_open(pid: int) -> int:
    """Such files fill the disk without showing in the folder."""
    total = 0
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                status = os.stat(descriptor)
                total += 0 if status.st_nlink else status.st_size
    return total
