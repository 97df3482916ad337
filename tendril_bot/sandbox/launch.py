"""The exact command, environment and reach of a sandbox process."""

import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from deno import find_deno_bin

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import SCHEMES
from tendril_bot.sandbox.folder import ORIGINALS
from tendril_bot.sandbox.record import Record
from tendril_bot.sandbox.wall import Reach, Wall
from tendril_bot.settings import Settings

SCRIPTS = Path(__file__).resolve().with_name("deno")
# Must match AUTHORITY in deno/gateway.js.
_DUMMY_AUTHORITY = "127.0.0.254:2"
# The databases in which Deno keeps what it has parsed and compiled.
_DATABASES = ("dep_analysis_cache_v2", "node_analysis_cache_v2", "v8_code_cache_v2")

# cold: wanted at once. ready: started ahead. warm: started ahead for a tool with packages.
Warmth = Literal["cold", "ready", "warm"]


@dataclass(frozen=True)
class Plan:
    folder: Path
    warmth: Warmth = "cold"
    timezone: str = "UTC"
    timeout: int | None = None
    # Deno reads a lock file only as it starts, so a process with one serves that set of packages alone.
    lock: str = ""
    # Whether the lock file names nothing from JSR or the web, so that such imports can stay off.
    is_npm_only: bool = False
    # A folder of compiled code for the process to start with, and one to fill when it has ended well.
    compiled: Path | None = None
    save_compiled_to: Path | None = None

    @property
    def has_remote_imports(self) -> bool:
        return bool(self.lock) and not self.is_npm_only

    def with_packages(self, record: Record) -> "Plan":
        return replace(self, lock=record.lock_text, is_npm_only=record.is_npm_only)


@cache
def deno_path() -> Path:
    try:
        return Path(find_deno_bin()).resolve()
    except FileNotFoundError:
        raise Refusal("Deno is missing. Install it beside Tendril with `pip install deno`.") from None


def cache_path(settings: Settings) -> Path:
    return settings.data_dir / "cache" / "deno"


def package_paths(settings: Settings) -> list[Path]:
    return [cache_path(settings) / name for name in ("npm", "remote")]


def require_usable(path: Path) -> None:
    if "," in str(path):
        raise Refusal(
            f"The path {path} has a comma, which Deno's permission lists cannot hold. "
            "Set TENDRIL_DATA_DIR to a folder without one."
        )


def base_environment(home: Path, deno_dir: Path) -> dict[str, str]:
    # Deno files its cache under each registry's address, so a run needs the addresses, but never their passwords.
    registries = {
        name: re.sub(r"//[^/]*@", "//", os.environ[name])
        for name in ("NPM_CONFIG_REGISTRY", "JSR_URL")
        if os.environ.get(name)
    }
    return registries | {
        "HOME": str(home),
        "DENO_DIR": str(deno_dir),
        "DENO_NO_UPDATE_CHECK": "1",
        "DENO_NO_PACKAGE_JSON": "1",
        "NO_COLOR": "1",
    }


def launch(plan: Plan, private: Path, group: int, wall: Wall, settings: Settings) -> "subprocess.Popen[bytes]":
    """Starts Deno behind the wall. `private` holds its sockets and its own Deno folder."""
    packages = package_paths(settings)
    home = private / "home"
    home.mkdir()
    for shared in packages:
        if not shared.is_dir():
            shared.mkdir(parents=True, exist_ok=True)
        if shared.name == "npm" or plan.has_remote_imports:
            (home / shared.name).symlink_to(shared)
    if plan.lock:
        (home / "deno.lock").write_text(plan.lock, encoding="utf-8")
    if plan.compiled:
        _copy_databases(plan.compiled, home)
    elif not plan.save_compiled_to:
        # With a folder in its place Deno keeps a database in memory, which is quicker than making one to throw away.
        for name in _DATABASES[:2]:
            (home / name).mkdir()
    command = [str(deno_path()), "run", *_flags(plan, private, settings), str(SCRIPTS / "entry.js")]
    command += [str(plan.folder), str(private), plan.warmth]
    environment = base_environment(home, home) | {
        "DENO_EMIT_CACHE_MODE": "disable",
        "DENO_CACHE_DB_MODE": "memory",
        "DENO_DISABLE_NODE_SHIM": "1",
        "TMPDIR": str(plan.folder),
        "TZ": plan.timezone,
    }
    pipe = subprocess.PIPE
    # It starts outside the thread's folder, so that no file that a tool wrote is taken for configuration.
    return wall.around(
        Reach(deno_path(), read=[SCRIPTS, *packages], write=[plan.folder, home], sockets=private),
        lambda: subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, cwd=home, env=environment, process_group=group
        ),
    )


def save_compiled(private: Path, folder: Path) -> None:
    """Keeps what a process that has ended had compiled."""
    folder.mkdir()
    _copy_databases(private / "home", folder)
    for database in list(folder.glob("*-wal")):
        # Deno leaves a log that is three times the size, and every process would copy and replay it.
        with suppress(sqlite3.Error), closing(sqlite3.connect(str(database).removesuffix("-wal"))) as connection:
            connection.execute("VACUUM")


def _copy_databases(source: Path, target: Path) -> None:
    for database in _DATABASES:
        for name in (database, f"{database}-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(source / name, target / name)


def _flags(plan: Plan, private: Path, settings: Settings) -> list[str]:
    sockets = [str(private / scheme) for scheme in SCHEMES]
    paths = ",".join([str(plan.folder), *sockets])
    has_packages = settings.packages != ("none",)
    # Packages read their own fonts and WebAssembly as ordinary files.
    readable = [SCRIPTS, cache_path(settings) / "npm"] if has_packages else [SCRIPTS]
    return [
        "--quiet",
        "--no-prompt",
        "--no-config",
        *([] if plan.compiled or plan.save_compiled_to else ["--no-code-cache"]),
        "--node-modules-dir=none",
        # Without this, the address of an import could carry data out.
        "--cached-only",
        "--min-dep-age=0",
        "--lock=deno.lock" if plan.lock else "--no-lock",
        *([] if plan.has_remote_imports else ["--no-remote"]),
        *([] if has_packages else ["--no-npm"]),
        f"--allow-read={','.join([paths, *map(str, readable)])}",
        f"--allow-write={paths}",
        f"--deny-write={plan.folder / ORIGINALS}",
        f"--allow-net={','.join(f'unix:{socket}' for socket in sockets)},{_DUMMY_AUTHORITY}",
        "--ignore-env",
        # Common packages ask for these. A tool's own files already show its user, and its home is a scratch folder.
        "--allow-sys=osRelease,umask,cpus,uid,gid,homedir",
        # Packages rely on `__proto__` as in Node and browsers. It grants nothing that `Object.setPrototypeOf` does not.
        "--unstable-unsafe-proto",
        v8_flags(settings),
    ]


def v8_flags(settings: Settings) -> str:
    # Short calls need V8's built-in code mapped anew at every start.
    return f"--v8-flags=--max-old-space-size={settings.tool_memory_mb},--no-short-builtin-calls"
