"""A shell that kills every sandbox process when the bot ends, however it ends."""

import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

# `read` returns when the bot's end of the pipe closes, which the kernel sees to even after SIGKILL.
_SCRIPT = 'read _; rm -rf -- "$1"; kill -s KILL 0'
# A socket's path holds about 100 bytes, of which the names below the scratch folder take 40.
_LONGEST_TEMP_PATH = 60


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
