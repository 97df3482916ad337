"""The record of a tool's packages: what it imports, the versions that were chosen, and the adapters that they need."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from tendril_bot.domain import Json, Refusal

_RANGE = re.compile(r"npm:@?[^@]+@([*^~<>=\d].*)")
# A key of the lock file, which may end in the package's peers.
_KEY = re.compile(r"(?P<name>@?[^@]+)@(?P<version>[^_]+)(?P<peers>_.*)?")


# An adapter is loaded if the code holds one of its words. A needless one costs only time.
_WORDS = {
    "http": (
        b"worker_threads",
        *(
            f"{quote}{prefix}{module}{quote}".encode()
            for quote in "\"'`"
            for prefix in ("", "node:")
            for module in ("http", "https")
        ),
    ),
    "files": (b"existsSync",),
}
ALL = ("system", *_WORDS)
_SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs")


@dataclass(frozen=True)
class Package:
    """One npm package in a lock file."""

    name: str
    version: str
    dependencies: tuple[str, ...]
    has_peers: bool
    # False if it is built for one operating system or processor.
    is_portable: bool


@dataclass(frozen=True)
class Record:
    """What a tool imports, and Deno's lock file for it."""

    imports: list[str] = field(default_factory=list)
    lock: Json = field(default_factory=dict)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._text.encode()).hexdigest()

    @cached_property
    def lock_text(self) -> str:
        return json.dumps(self.lock) if self.imports else ""

    @property
    def is_npm_only(self) -> bool:
        return all(specifier.startswith("npm:") for specifier in self.imports)

    @cached_property
    def startup_lock(self) -> str:
        """The lock file, unless `pins` can do its work in a process that is already running."""
        only_ranges = all(_RANGE.fullmatch(specifier) for specifier in self.lock.get("specifiers", ()))
        # With two versions of one package, pins would not say who gets which.
        one_version_each = len({package.name for package in self.packages}) == len(self.packages)
        # Deno chooses peers, and what a package for another platform needs, without regard to pins.
        all_plain = all(package.is_portable and not package.has_peers for package in self.packages)
        if self.is_npm_only and only_ranges and one_version_each and all_plain:
            return ""
        return self.lock_text

    @cached_property
    def pins(self) -> list[str]:
        """Imports that make Deno choose each locked version."""
        if self.startup_lock:
            return []
        return [f"npm:{package.name}@{package.version}/.absent.mjs" for package in self.packages]

    @cached_property
    def packages(self) -> list[Package]:
        found = []
        for key, entry in self.lock.get("npm", {}).items():
            if match := _KEY.fullmatch(key):
                needs = [*entry.get("dependencies", ()), *entry.get("optionalDependencies", ())]
                package = Package(
                    name=match["name"],
                    version=match["version"],
                    dependencies=tuple(re.sub(r"(?<=.)@.*", "", need) for need in needs),
                    has_peers=bool(match["peers"]),
                    is_portable="os" not in entry and "cpu" not in entry,
                )
                found.append(package)
        return found

    @cached_property
    def _text(self) -> str:
        if not self.imports:
            return ""
        return json.dumps({"imports": self.imports, "lock": self.lock}, sort_keys=True, separators=(",", ":"))


@lru_cache(maxsize=64)
def parse_record(text: str) -> Record:
    """Cached, because every run of a tool needs the same facts about its record."""
    try:
        return Record(**json.loads(text)) if text else Record()
    except (ValueError, TypeError):
        raise Refusal("The record of this tool's packages is damaged. Register the tool again.") from None


def adapters_for_code(code: str) -> list[str]:
    return _named_in([code.encode(errors="replace")])


def adapters_for_packages(record: Record, npm_cache: Path) -> list[str]:
    """Reads the record's packages in the cache. Whatever it cannot find there is taken to need every adapter."""
    if not record.is_npm_only:
        return list(ALL)
    folders = []
    for package in record.packages:
        found = list(npm_cache.glob(f"*/{package.name}/{package.version}"))
        if not found and package.is_portable:
            return list(ALL)
        folders += found
    paths = (path for folder in folders for path in folder.rglob("*"))
    scripts = (path.read_bytes() for path in paths if path.suffix in _SCRIPT_SUFFIXES and path.is_file())
    return ["system", *_named_in(scripts)]


def _named_in(sources: Iterable[bytes]) -> list[str]:
    unseen = dict(_WORDS)
    for source in sources:
        unseen = {name: words for name, words in unseen.items() if not any(word in source for word in words)}
        if not unseen:
            break
    return [name for name in _WORDS if name not in unseen]
