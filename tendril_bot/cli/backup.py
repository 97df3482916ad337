"""The data folder as a whole: into one archive, back again, and into PostgreSQL."""

import gzip
import io
import os
import shutil
import stat
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from tendril_bot.domain import Refusal, Session
from tendril_bot.sandbox.mirror import local_files, read_file
from tendril_bot.secrets.cipher import KEY_FILE, Cipher
from tendril_bot.settings import MB, Settings
from tendril_bot.store.certificates import verified_url
from tendril_bot.store.database import FILE_NAME
from tendril_bot.store.move import Move, moving
from tendril_bot.store.secrets import encrypted_in
from tendril_bot.store.sqlite import copy_database, is_open_elsewhere, require_sound
from tendril_bot.store.store import open_database

WORKSPACES = "workspaces"
# All that cannot be fetched again. The database is last, so that a restore moves it in after its files.
CONTENTS = (WORKSPACES, KEY_FILE, FILE_NAME)
JOURNALS = (f"{FILE_NAME}-wal", f"{FILE_NAME}-shm")
# A tool can nest folders deeper than a walk can follow, or a restore can name.
MAX_FOLDER_BYTES = 700

FILE_COLUMNS = ("session", "folder", "path", "content", "sha256")


@dataclass
class Backup:
    archive: Path
    files: int = 0
    unreadable: list[Path] = field(default_factory=list)


def back_up(settings: Settings, target: Path, with_key: bool = False) -> Backup:
    """`target` is a new file, or a folder to make one in."""
    _require_sqlite(settings, instead="pg_dump")
    data = settings.data_dir
    if not (data / FILE_NAME).is_file():
        raise Refusal(f"There is no database in {data}, so nothing to back up. Check TENDRIL_DATA_DIR.")
    if with_key and settings.secret_key:
        raise Refusal("The key is TENDRIL_SECRET_KEY, which never goes into a backup. Leave out --with-key.")
    backup = Backup(target / f"tendril-backup-{_now()}.tar.gz" if target.is_dir() else target)
    if backup.archive.exists():
        raise Refusal(f"{backup.archive} already exists. Name a new file.")
    if not backup.archive.parent.is_dir():
        raise Refusal(f"There is no folder {backup.archive.parent}. Create it first.")
    # Made aside, so that an archive under the real name is always whole.
    with tempfile.TemporaryDirectory(dir=backup.archive.parent, prefix=".backup-") as scratch:
        draft = Path(scratch, "archive")
        database = Path(scratch, FILE_NAME)
        # A source is written before its row, so every row of this copy finds its file below.
        copy_database(data / FILE_NAME, database)
        draft.touch(0o600)
        with tarfile.open(draft, "w:gz", compresslevel=6, dereference=True) as archive:
            archive.add(database, FILE_NAME)
            if with_key and (data / KEY_FILE).exists():
                archive.add(data / KEY_FILE, KEY_FILE)
            _add_workspaces(archive, (data / WORKSPACES).resolve(), backup)
        draft.rename(backup.archive)
    return backup


def restore_from(settings: Settings, archive: Path) -> Path | None:
    """Nothing is touched until the whole archive has proved sound. Returns where the earlier data went."""
    _require_sqlite(settings, instead="pg_restore, or restore into a data folder and run `tendril move`")
    data = settings.data_dir
    if not archive.is_file():
        raise Refusal(f"There is no file {archive}. Name an archive that `tendril backup` made.")
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with bot_kept_out(settings, to="restore"), tempfile.TemporaryDirectory(dir=data, prefix=".restore-") as scratch:
        _extract(archive, Path(scratch))
        require_sound(Path(scratch, FILE_NAME), shown_as=archive)
        if is_open_elsewhere(data / FILE_NAME):
            raise Refusal(f"Another Tendril command, such as chat or acp, is using {data}. End it, then restore.")
        if (data / KEY_FILE).exists() and not Path(scratch, KEY_FILE).exists():
            # It is most likely the key that the backup left out.
            shutil.copy(data / KEY_FILE, scratch)
        kept = _set_aside(data)
        for name in CONTENTS:
            if Path(scratch, name).exists():
                Path(scratch, name).rename(data / name)
    return kept


def needing_key(settings: Settings) -> list[str]:
    """Names what a database that was just restored holds, and the key at hand cannot open."""
    cipher = Cipher(settings)
    locked = []
    for what, ciphertext in encrypted_in(settings.data_dir / FILE_NAME):
        try:
            cipher.decrypt(ciphertext)
        except Refusal:
            locked.append(what)
    return locked


def _require_sqlite(settings: Settings, instead: str) -> None:
    if settings.database_url:
        raise Refusal(f"With TENDRIL_DATABASE_URL, all of the data is in PostgreSQL. Use {instead}.")


def _add_workspaces(archive: tarfile.TarFile, root: Path, backup: Backup) -> None:
    """Tools write here while we read, so this goes by descriptor and takes only regular files."""

    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            backup.unreadable.append(Path(error.filename))

    for folder, inner, names, descriptor in os.fwalk(root, onerror=note) if root.is_dir() else ():
        if len(os.fsencode(folder)) - len(os.fsencode(root)) > MAX_FOLDER_BYTES:
            backup.unreadable.append(WORKSPACES / Path(folder).relative_to(root))
            inner.clear()
            continue
        for name in names:
            member = tarfile.TarInfo(str(WORKSPACES / Path(folder, name).relative_to(root)))
            try:
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if not stat.S_ISREG(status.st_mode):
                    continue
                with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor), "rb") as file:
                    content = file.read()
            except OSError as error:
                error.filename = member.name
                note(error)
                continue
            member.size = len(content)
            member.mtime = int(status.st_mtime)
            member.mode = 0o600
            archive.addfile(member, io.BytesIO(content))
            backup.files += 1


def _extract(archive: Path, into: Path) -> None:
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
            for member in members:
                if not member.isdir():
                    _extract_file(members, member, into)
            # gzip's checksum is at the very end, past where tar stops reading.
            while stream.read(MB):
                pass
        if not (into / FILE_NAME).is_file():
            raise tarfile.TarError(f"it holds no {FILE_NAME}")
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Refusal(f"{archive} is not a whole Tendril backup ({error}). Nothing was changed.") from None


def _extract_file(members: tarfile.TarFile, member: tarfile.TarInfo, into: Path) -> None:
    parts = PurePosixPath(member.name).parts
    is_ours = parts in ((FILE_NAME,), (KEY_FILE,)) or (len(parts) > 1 and parts[0] == WORKSPACES and ".." not in parts)
    content = members.extractfile(member) if is_ours and member.isreg() else None
    if content is None:
        raise tarfile.TarError(f"{member.name!r} does not belong in one")
    path = into.joinpath(*parts)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(0o600)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


@contextmanager
def bot_kept_out(settings: Settings, to: str) -> Iterator[None]:
    try:
        held = FileLock(settings.serve_lock).acquire(timeout=0)
    except Timeout:
        raise Refusal(f"A bot is running on {settings.data_dir}. Stop it, then {to}.") from None
    with held:
        yield


def _set_aside(data: Path) -> Path | None:
    present = [name for name in (*CONTENTS, *JOURNALS) if os.path.lexists(data / name)]
    if not present:
        return None
    kept = Path(tempfile.mkdtemp(dir=data, prefix=f"before-restore-{_now()}-"))
    for name in present:
        (data / name).rename(kept / name)
    return kept


def _now() -> str:
    return time.strftime("%Y%m%d-%H%M%S")


@dataclass
class MoveReport:
    rows: int = 0
    files: int = 0
    # The tools' sources that were already missing from the folder.
    lost_sources: list[str] = field(default_factory=list)


async def move_to(settings: Settings, url: str) -> MoveReport:
    # TENDRIL_DATABASE_URL may be set already, for the bot that starts next.
    settings = settings.model_copy(update={"database_url": None})
    original = settings.data_dir / FILE_NAME
    if not original.is_file():
        raise Refusal(f"There is no database in {settings.data_dir}, so nothing to move. Check TENDRIL_DATA_DIR.")
    report = MoveReport()

    def read_source(folder: str, name: str) -> bytes | None:
        try:
            return (settings.data_dir / folder / f"{name}.ts").read_bytes()
        except FileNotFoundError:
            report.lost_sources.append(folder)
            return None

    with bot_kept_out(settings, to="move"), tempfile.TemporaryDirectory() as scratch:
        # An older format is brought up to date in the copy, so that the original stays as it is.
        snapshot = Path(scratch, FILE_NAME)
        copy_database(original, snapshot)
        require_sound(snapshot, shown_as=original)
        async with open_database(snapshot.parent):
            pass
        async with moving(snapshot, verified_url(url, settings)) as move:
            move.set_sources(read_source)
            report.rows = await move.copy_tables()
            report.files = await move.copy("files", FILE_COLUMNS, _file_rows(settings, move))
    return report


def _file_rows(settings: Settings, move: Move) -> Iterator[tuple[object, ...]]:
    for place in move.sessions():
        session = Session(*place)
        for key in local_files(settings, session):
            yield (session.id, *key, *read_file(settings, session, key))
