"""Fetches packages into the shared cache, and records the versions that were chosen."""

import asyncio
import hashlib
import json
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tendril_bot.domain import Json, Refusal
from tendril_bot.sandbox.launch import base_environment, cache_path, deno_path
from tendril_bot.sandbox.reaper import Reaper
from tendril_bot.sandbox.specifiers import find_packages, require_allowed
from tendril_bot.settings import Settings

_NETWORK_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("DENO_CERT", "SSL_CERT_FILE", "SSL_CERT_DIR", "DENO_AUTH_TOKENS"),
)
_RANGE = re.compile(r"npm:@?[^@]+@([*^~<>=\d].*)")


@dataclass(frozen=True)
class Record:
    """What a tool imports, and Deno's lock file for it."""

    imports: list[str] = field(default_factory=list)
    lock: Json = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Record":
        try:
            return cls(**json.loads(text)) if text else cls()
        except (ValueError, TypeError):
            raise Refusal("The record of this tool's packages is damaged. Register the tool again.") from None

    def __str__(self) -> str:
        return json.dumps(vars(self), sort_keys=True, separators=(",", ":")) if self.imports else ""

    @property
    def startup_lock(self) -> str:
        """The lock file, unless `pins` can do its work in a process that is already running."""
        only_npm = all(each.startswith("npm:") for each in self.imports)
        only_ranges = all(_RANGE.fullmatch(each) for each in self.lock.get("specifiers", ()))
        # With two versions of one package, pins would not say who gets which.
        names = [pin.rpartition("@")[0] for pin in self._versions()]
        return "" if only_npm and only_ranges and len(names) == len(set(names)) else json.dumps(self.lock)

    @property
    def pins(self) -> list[str]:
        """Imports that make Deno choose each locked version."""
        return [] if self.startup_lock else [f"{each}/.absent.mjs" for each in self._versions()]

    def _versions(self) -> list[str]:
        # A key may end in its peers, after an underscore. Packages for other platforms were never fetched.
        portable = (key for key, entry in self.lock.get("npm", {}).items() if not {"os", "cpu"} & entry.keys())
        return ["npm:" + re.sub(r"^(@?[^@]+@[^_]+).*", r"\1", key) for key in portable]


class Packages:
    def __init__(self, settings: Settings, reaper: Reaper) -> None:
        self._settings = settings
        self._reaper = reaper
        self._cache = cache_path(settings)
        self._fetches: dict[str, asyncio.Task[Record]] = {}
        self._slots = asyncio.Semaphore(os.cpu_count() or 1)

    async def resolve(self, code: str) -> Record:
        imports = await asyncio.to_thread(find_packages, code, self._settings)
        return await self._fetch_once(Record(imports)) if imports else Record()

    async def restore(self, text: str) -> Record:
        """The record in `text`, with its packages in the cache and still allowed."""
        record = Record.parse(text)
        for specifier in record.imports:
            require_allowed(specifier, self._settings)
        if record.imports and not self._receipt(record).exists():
            await self._fetch_once(record)
        return record

    async def close(self) -> None:
        for task in self._fetches.values():
            task.cancel()
        await asyncio.gather(*self._fetches.values(), return_exceptions=True)

    def _receipt(self, record: Record) -> Path:
        # It lies among the packages, so that it goes when they do.
        return self._cache / "npm" / ".fetched" / hashlib.sha256(str(record).encode()).hexdigest()

    async def _fetch_once(self, wanted: Record) -> Record:
        """Threads that want the same packages at the same time share one fetch."""
        key = str(wanted)
        if key not in self._fetches:
            self._fetches[key] = asyncio.create_task(self._fetch(wanted))
            self._fetches[key].add_done_callback(lambda _: self._fetches.pop(key))
        return await asyncio.shield(self._fetches[key])

    async def _fetch(self, wanted: Record) -> Record:
        async with self._slots:
            group, private = await asyncio.to_thread(self._reaper.adopt)
            try:
                record = await self._fill(wanted, private, group)
            finally:
                shutil.rmtree(private, ignore_errors=True)
        self._receipt(record).parent.mkdir(parents=True, exist_ok=True)
        self._receipt(record).touch()
        return record

    async def _fill(self, wanted: Record, private: Path, group: int) -> Record:
        lock = private / "deno.lock"
        if wanted.lock:
            lock.write_text(json.dumps(wanted.lock))
        # Deno sees the checked specifiers only. Given the tool's code, it would read any file that the code names.
        await self._cache_imports([f"import {json.dumps(each)};" for each in wanted.imports], private, group)
        if not wanted.lock:
            return Record(wanted.imports, json.loads(lock.read_bytes()))
        if wanted.pins:
            # With a lock file Deno skips each package's list of versions, which a process without one needs.
            lock.unlink()
            await self._cache_imports([f"import({json.dumps(each)});" for each in wanted.pins], private, group)
        return wanted

    async def _cache_imports(self, statements: list[str], private: Path, group: int) -> None:
        (private / "imports.js").write_text("\n".join(statements))
        network = {name: os.environ[name] for name in _NETWORK_VARIABLES if name in os.environ}
        child = await asyncio.create_subprocess_exec(
            deno_path(),
            # Install scripts need a node_modules folder, so without one none can run.
            *("cache", "--quiet", "--no-config", "--node-modules-dir=none", "--lock=deno.lock", "imports.js"),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            cwd=private,
            env=base_environment(private, self._cache) | network | {"DENO_TLS_CA_STORE": "system,mozilla"},
            process_group=group,
        )
        try:
            _, stderr = await asyncio.wait_for(child.communicate(), self._settings.package_timeout)
        except TimeoutError:
            raise Refusal(
                f"Fetching the packages took more than {self._settings.package_timeout:g} seconds "
                "(TENDRIL_PACKAGE_TIMEOUT). Try again, or do without them."
            ) from None
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if child.returncode:
            reason = re.sub(r"\s+at file://\S+", "", stderr.decode(errors="replace")).removeprefix("error: ")
            raise Refusal(f"Cannot fetch the packages: {reason.strip()[:1000]}")
