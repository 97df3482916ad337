"""The host's own access to a thread's folder. It never follows a link there."""

import itertools
import os
import re
import shutil
import stat
import subprocess
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tendril_bot.domain import Refusal
from tendril_bot.settings import MB, Settings

OUT = "out"
# Holds a copy of each file that a person shared. Tools can read it, and cannot change it.
ORIGINALS = ".originals"
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Every entry costs at least a block, so that the quota also bounds the number of empty files.
_BLOCK = 4096
_NAME_BYTES = 120


class Entry(NamedTuple):
    size: int
    changed_ns: int
    is_file: bool
    inode: int = 0


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry]

    @property
    def size(self) -> int:
        """The originals have a quota of their own, so that a shared file does not count twice."""
        sizes = [0, 0]
        for path, entry in self.entries.items():
            sizes[path.startswith(f"{ORIGINALS}/")] += max(entry.size, _BLOCK)
        return max(sizes)

    def grown_since(self, before: "Listing") -> list[str]:
        """A file that was only moved has not grown, and nor have the folders that it is in now."""
        old = before.entries
        files = {(entry.inode, entry.size) for entry in old.values() if entry.is_file}
        new = {path: entry for path, entry in self.entries.items() if path not in old or entry.size > old[path].size}
        moved = [
            PurePosixPath(path) for path, entry in new.items() if entry.is_file and (entry.inode, entry.size) in files
        ]
        kept = {str(step) for path in moved for step in (path, *path.parents)}
        return [path for path in new if path not in kept or new[path].size == sys.maxsize]

    def deliveries_since(self, before: "Listing") -> tuple[str, ...]:
        changed = (path for path, entry in self.entries.items() if entry.is_file and entry != before.entries.get(path))
        return tuple(sorted(path for path in changed if path.startswith(f"{OUT}/")))


class Folder:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path
        self._quota_mb = settings.thread_folder_mb

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._open(()) as top, suppress(FileExistsError):
            os.mkdir(OUT, dir_fd=top)

    def write(self, name: str, data: bytes) -> str:
        """Stores a new file at the top, under a safe name close to `name`, and returns that name."""
        try:
            self.create()
            listing = self.listing()
            if listing.size + len(data) > self._quota_mb * MB:
                raise Refusal(
                    f"This thread's folder is full: its limit is {self._quota_mb:g} MB (TENDRIL_THREAD_FOLDER_MB). "
                    "Start a new thread."
                )
            with self._open(()) as top:
                stored, descriptor = _create_unique(top, name, listing)
                with open(descriptor, "wb") as file:
                    file.write(data)
        except OSError as error:
            raise Refusal(f"Cannot store a file in this thread's folder: {error.strerror}.") from None
        return stored

    def attach(self, name: str, data: bytes) -> str:
        """Stores a person's file as `write` does, and keeps a copy that no tool can change."""
        stored = self.write(name, data)
        try:
            with self._open(()) as top, suppress(FileExistsError):
                os.mkdir(ORIGINALS, dir_fd=top)
            with self._open([ORIGINALS]) as originals, open(_create(originals, stored), "wb") as file:
                file.write(data)
        except OSError as error:
            raise Refusal(f"Cannot store a file in this thread's folder: {error.strerror}.") from None
        return stored

    def take_back(self, before: Listing, after: Listing) -> None:
        """Undoes a run's growth. A file that was there is cut back to its size, or a shared one is as it was shared."""
        old_sizes = {entry.inode: entry.size for entry in before.entries.values() if entry.is_file}
        grown = [path for path in after.grown_since(before) if path.partition("/")[0] != ORIGINALS]
        kept = [path for path in grown if after.entries[path].is_file and after.entries[path].inode in old_sizes]
        self.discard(list(set(grown).difference(kept)))
        for path in kept:
            with suppress(OSError):
                os.truncate(self.path / path, old_sizes[after.entries[path].inode])
        for path in grown:
            original = before.entries.get(f"{ORIGINALS}/{path}")
            if path in before.entries and original and original.is_file:
                with suppress(OSError):
                    shutil.copyfile(self.path / ORIGINALS / path, self.path / path)

    def read(self, relative: str, limit: int) -> bytes:
        parts = PurePosixPath(relative).parts
        if not parts or relative.startswith("/") or ".." in parts or "\0" in relative:
            raise Refusal(f"{relative!r} is not a file inside this thread's folder.")
        try:
            with self._open(parts[:-1]) as parent:
                # Without O_NONBLOCK, opening a named pipe would wait for ever.
                descriptor = os.open(parts[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except FileNotFoundError:
            raise Refusal(f"There is no file {relative!r} in this thread's folder.") from None
        except (OSError, UnicodeError):
            raise Refusal(f"{relative!r} is a link, or cannot be read.") from None
        try:
            return _read_regular(descriptor, relative, limit)
        finally:
            os.close(descriptor)

    def delete(self) -> None:
        _remove(self.path)

    def discard(self, paths: Sequence[str]) -> None:
        """Removes entries of a listing, which holds no path that leads through a link."""
        for path in paths:
            # It may have gone with its parent, or lie too deep to name.
            with suppress(OSError):
                _remove(self.path / path)

    def listing(self) -> Listing:
        entries: dict[str, Entry] = {}
        pending = [] if self.path.is_symlink() else [""]
        while pending:
            parent = pending.pop()
            try:
                found = list(_scan(self.path / parent))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                # What cannot be measured, being locked or too deep, counts as too large.
                entries[parent] = Entry(sys.maxsize, 0, False)
                continue
            for name, status in found:
                path = f"{parent}/{name}" if parent else name
                is_file = stat.S_ISREG(status.st_mode)
                entries[path] = Entry(status.st_size if is_file else 0, status.st_ctime_ns, is_file, status.st_ino)
                if stat.S_ISDIR(status.st_mode):
                    pending.append(path)
        return Listing(entries)

    @contextmanager
    def _open(self, parts: Sequence[str]) -> Iterator[int]:
        descriptor = os.open(self.path, _DIRECTORY)
        try:
            for part in parts:
                parent = descriptor
                descriptor = os.open(part, _DIRECTORY, dir_fd=parent)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)


def _scan(directory: Path) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(directory) as children:
        for child in children:
            with suppress(FileNotFoundError):
                yield child.name, child.stat(follow_symlinks=False)


def _read_regular(descriptor: int, relative: str, limit: int) -> bytes:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise Refusal(f"{relative!r} is not a regular file.")
    if status.st_size > limit:
        raise Refusal(f"{relative!r} is too large: {status.st_size:,} bytes, and the limit is {limit:,}.")
    with open(descriptor, "rb", closefd=False) as file:
        return file.read(status.st_size)


def _create(directory: int, name: str) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)


def _create_unique(directory: int, name: str, listing: Listing) -> tuple[str, int]:
    stem, suffix = _safe_name(name)
    numbers = itertools.count(2)
    candidate = stem + suffix
    while True:
        # A shared file that a tool removed still has its name.
        if f"{ORIGINALS}/{candidate}" not in listing.entries:
            with suppress(FileExistsError):
                return candidate, _create(directory, candidate)
        candidate = f"{stem}-{next(numbers)}{suffix}"


def _safe_name(name: str) -> tuple[str, str]:
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    visible = "".join(letter if letter.isprintable() else " " for letter in last).strip(". ")
    stem, suffix = os.path.splitext(visible)
    if len(suffix) > 16:
        stem = visible
        suffix = ""
    return stem.encode()[:_NAME_BYTES].decode(errors="ignore") or "file", suffix


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # A tool can leave folders that are locked, or nested deeper than Python recurses.
        subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True, check=False)
        subprocess.run(["rm", "-rf", path], capture_output=True, check=False)
