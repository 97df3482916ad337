"""Fetches packages into the shared cache, records their versions, and keeps what Deno compiles for them."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tendril_bot.domain import Refusal
from tendril_bot.sandbox.launch import Plan, base_environment, cache_path, deno_path, v8_flags
from tendril_bot.sandbox.process import Process, Reaper
from tendril_bot.sandbox.record import ALL, Record, adapters_for_packages, parse_record
from tendril_bot.sandbox.syntax import find_packages, require_allowed
from tendril_bot.settings import Settings

_NETWORK_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("DENO_CERT", "SSL_CERT_FILE", "SSL_CERT_DIR", "DENO_AUTH_TOKENS"),
)
_LONGEST_ERROR = 1000

# Compiling costs about one run, which a tool that runs once or twice would never earn back.
_RUNS_BEFORE_COMPILING = 3
_MOST_KEPT = 30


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
        """Returns the record in `text`, with its packages in the cache and still allowed."""
        record = parse_record(text)
        for specifier in record.imports:
            require_allowed(specifier, self._settings)
        if record.imports and not self._receipt(record).exists():
            await self._fetch_once(record)
        return record

    async def file(self, package: str, version: str, path: str) -> Path:
        specifier = f"npm:{package}@{version}"
        require_allowed(specifier, self._settings)
        pattern = f"npm/*/{package}/{version}*/{path}"
        if not any(self._cache.glob(pattern)):
            await self._fetch_once(Record([specifier]))
        if found := max(self._cache.glob(pattern), default=None):
            return found
        raise Refusal(f"{specifier} has no file {path}.")

    def adapters(self, record: Record) -> list[str]:
        """Returns the adapters that a restored record's packages need."""
        if not record.imports:
            return []
        # An earlier release left the receipt empty.
        return self._receipt(record).read_text().split() or list(ALL)

    async def close(self) -> None:
        for task in self._fetches.values():
            task.cancel()
        await asyncio.gather(*self._fetches.values(), return_exceptions=True)

    def _receipt(self, record: Record) -> Path:
        # It lies among the packages, so that it goes when they do.
        return self._cache / "npm" / ".fetched" / record.digest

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
        await asyncio.to_thread(self._write_receipt, record)
        return record

    def _write_receipt(self, record: Record) -> None:
        """Notes that the packages are in the cache, and which adapters they need."""
        receipt = self._receipt(record)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(" ".join(adapters_for_packages(record, self._cache / "npm")))

    async def _fill(self, wanted: Record, private: Path, group: int) -> Record:
        lock = private / "deno.lock"
        if wanted.lock:
            lock.write_text(json.dumps(wanted.lock))
        # Deno sees the checked specifiers only. Given the tool's code, it would read any file that the code names.
        statements = [f"import {json.dumps(specifier)};" for specifier in wanted.imports]
        await self._cache_imports(statements, private, group)
        if not wanted.lock:
            return Record(wanted.imports, json.loads(lock.read_bytes()))
        if wanted.pins:
            # With a lock file Deno skips each package's list of versions, which a process without one needs.
            lock.unlink()
            await self._cache_imports([f"import({json.dumps(pin)});" for pin in wanted.pins], private, group)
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
            reason = re.sub(r"\n *at file://\S+", "", stderr[:_LONGEST_ERROR].decode(errors="replace"))
            raise Refusal(f"Cannot fetch the packages: {reason.removeprefix('error: ').strip()}")


class CompiledCode:
    """What Deno compiles for a set of packages, so that a new process need not compile it again.

    It comes from a process that only links the packages. No tool's or package's code has run there, so none can have
    tampered with it, and each later process gets a copy of its own.
    """

    def __init__(self, start: Callable[[Plan], Process], settings: Settings) -> None:
        self._start = start
        self._settings = settings
        self._root = cache_path(settings) / "compiled"
        self._misses: Counter[Path] = Counter()
        self._compiling: asyncio.Task[None] | None = None

    def find(self, record: Record) -> Path | None:
        """Returns the folder of the record's compiled code. If there is none, it may start to make one."""
        if not record.imports:
            return None
        # Deno discards code that another release compiled, or the same one with other flags.
        identity = f"{record.digest} {deno_path().stat().st_mtime_ns} {v8_flags(self._settings)}"
        folder = self._root / hashlib.sha256(identity.encode()).hexdigest()
        if folder.is_dir():
            return folder
        if self._compiling is None or self._compiling.done():
            self._misses[folder] += 1
            if self._misses[folder] == _RUNS_BEFORE_COMPILING:
                self._compiling = asyncio.create_task(self._compile(record, folder))
        return None

    async def settled(self) -> None:
        if self._compiling is not None:
            await asyncio.wait([self._compiling])

    async def close(self) -> None:
        if self._compiling is not None:
            self._compiling.cancel()
        await self.settled()

    async def _compile(self, record: Record, folder: Path) -> None:
        # Runs work without it, and a run that meets the same fault reports it.
        with suppress(Refusal, OSError):
            self._root.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._root, prefix=".") as scratch:
                result = Path(scratch, "result")
                await self._link(record, Plan(Path(scratch), "warm", save_compiled_to=result).with_packages(record))
                result.rename(folder)
            # It may be needed again, if this folder is ever dropped.
            del self._misses[folder]
            await asyncio.to_thread(self._drop_oldest)

    async def _link(self, record: Record, plan: Plan) -> None:
        process = self._start(plan)
        code = "\n".join(f"import {json.dumps(specifier)};" for specifier in record.imports)
        try:
            async with asyncio.timeout(self._settings.tool_timeout):
                await process.ready()
                await process.link({"code": code, "pins": []})
                process.dismiss()
                await asyncio.shield(process.life)
        finally:
            process.kill()

    def _drop_oldest(self) -> None:
        newest_first = sorted(self._root.iterdir(), key=lambda folder: -folder.stat().st_mtime)
        for folder in newest_first[_MOST_KEPT:]:
            shutil.rmtree(folder, ignore_errors=True)
