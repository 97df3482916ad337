import io
import sqlite3
import stat
import tarfile
from contextlib import closing

import pytest
from filelock import FileLock

from tendril_bot.cli.backup import back_up, restore_from
from tendril_bot.domain import OPERATOR, Caller, Refusal, Session
from tendril_bot.sandbox import Folder
from tendril_bot.store.audit import Audit
from tendril_bot.store.store import open_database
from tests.cli.program import ADD, tool

pytestmark = pytest.mark.sqlite_only

CALLER = Caller(Session("local", "c", "t"), OPERATOR)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.fixture
async def archive(settings, tmp_path):
    async with open_database(settings.data_dir):
        pass
    return back_up(settings, tmp_path).archive


def with_member(archive, member, content=b""):
    changed = archive.with_name("changed.tar.gz")
    with tarfile.open(archive) as old, tarfile.open(changed, "w:gz") as new:
        for each in old:
            if each.name != member.name:
                new.addfile(each, old.extractfile(each))
        member.size = len(content)
        new.addfile(member, io.BytesIO(content))
    return changed


async def test_round_trip_with_a_secret_while_the_database_is_in_use(tendril, service):
    await tendril.store(service.tool("peek"))
    await tendril.ok("secrets", "set", "KEY", "--host", "127.0.0.1", stdin="value-1")
    async with open_database(tendril.data) as db:
        await Audit(db).record(CALLER, "only_in_the_journal", "x")
        async with db.transaction():
            await Audit(db).record(CALLER, "uncommitted", "x")
            await tendril.ok("backup", "saved.tar.gz", "--with-key")
    assert stat.S_IMODE((tendril.folder / "saved.tar.gz").stat().st_mode) == 0o600

    elsewhere = tendril.folder / "elsewhere"
    tendril.env["TENDRIL_DATA_DIR"] = str(elsewhere)
    await tendril.store(tool("add", ADD))
    await tendril.ok("restore", "saved.tar.gz")

    actions = [each["action"] for each in (await tendril.ok("audit", "--json")).json_lines]
    assert actions == ["imported", "secret_set", "only_in_the_journal"]
    assert (await tendril.ok("tools", "run", "peek")).out == "ticket 7\n"
    assert service.seen == [("GET", "value-1")]
    assert stat.S_IMODE((elsewhere / "secret.key").stat().st_mode) == 0o600
    [kept] = elsewhere.glob("before-restore-*")
    earlier = await tendril.ok("tools", "run", "add", '{"a": 1, "b": 2}', env={"TENDRIL_DATA_DIR": str(kept)})
    assert earlier.out == "3\n"


async def test_the_key_is_left_out_and_restore_says_what_needs_it(tendril, service):
    await tendril.store(service.tool("peek"))
    await tendril.ok("secrets", "set", "KEY", "--host", "127.0.0.1", stdin="value-1")
    assert "--with-key" in (await tendril.ok("backup", "saved.tar.gz")).out
    with tarfile.open(tendril.folder / "saved.tar.gz") as saved:
        assert "secret.key" not in saved.getnames()

    assert (await tendril.ok("restore", "saved.tar.gz")).err == ""
    assert (await tendril.ok("tools", "run", "peek")).out == "ticket 7\n"

    elsewhere = {"TENDRIL_DATA_DIR": str(tendril.folder / "elsewhere")}
    assert "made under: the secret KEY of local." in (await tendril.ok("restore", "saved.tar.gz", env=elsewhere)).err
    elsewhere["TENDRIL_SECRET_KEY"] = (tendril.data / "secret.key").read_text()
    assert (await tendril.ok("restore", "saved.tar.gz", env=elsewhere)).err == ""


async def test_only_stored_data_goes_in_and_no_link_is_followed(settings, archive, tmp_path):
    thread = settings.session_dir(CALLER.session)
    for path in (
        thread / "out/a.txt",
        tmp_path / "outside/b.txt",
        *(settings.data_dir / x / "c" for x in ("cache", "starter")),
    ):
        path.parent.mkdir(parents=True)
        path.write_text("text")
    (thread / "folder").symlink_to(tmp_path / "outside")
    (thread / "file").symlink_to(tmp_path / "outside/b.txt")

    with tarfile.open(back_up(settings, tmp_path / "second.tar.gz").archive) as saved:
        assert saved.getnames() == ["tendril.db", "workspaces/local/threads/c-t/out/a.txt"]


async def test_folders_nested_too_deep_are_left_out_and_named(settings, archive, tmp_path):
    folder = Folder(settings.session_dir(CALLER.session), settings)
    folder.write("kept.txt", b"text")
    deep = folder.path
    for _ in range(1100):
        (deep := deep / "d").mkdir()
    backup = back_up(settings, tmp_path / "second.tar.gz")
    folder.delete()
    assert (backup.files, len(backup.unreadable)) == (1, 1)


async def test_a_missing_folder_is_not_taken_for_a_file_name(tendril):
    assert "There is no folder nightly/" in (await tendril.run("backup", "nightly/")).err


async def test_stored_data_is_closed_to_other_users_in_a_folder_that_is_open(tendril):
    tendril.data.mkdir(mode=0o755)
    await tendril.store(tool("add", ADD))
    assert [stat.S_IMODE((tendril.data / each).stat().st_mode) for each in ("tendril.db", "workspaces")] == [
        0o600,
        0o700,
    ]


async def test_backup_overwrites_nothing_and_needs_data(settings, archive, tmp_path):
    with pytest.raises(Refusal, match="already exists"):
        back_up(settings, archive)
    with pytest.raises(Refusal, match="nothing to back up"):
        back_up(settings.model_copy(update={"data_dir": tmp_path / "typo"}), tmp_path)


async def test_restore_waits_for_the_bot_and_for_other_commands(settings, archive):
    with FileLock(settings.data_dir / "serve.lock"), pytest.raises(Refusal, match="A bot is running"):
        restore_from(settings, archive)
    async with open_database(settings.data_dir) as db:
        await Audit(db).entries("local")
        with pytest.raises(Refusal, match="Another Tendril command"):
            restore_from(settings, archive)


async def test_restore_replaces_a_damaged_database(settings, archive):
    (settings.data_dir / "tendril.db").write_text("rubbish" * 100)

    kept = restore_from(settings, archive)

    assert (kept / "tendril.db").read_text() == "rubbish" * 100
    async with open_database(settings.data_dir) as db:
        assert await Audit(db).entries("local") == []


def newer(archive):
    path = archive.with_name("newer.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")
    return with_member(archive, tarfile.TarInfo("tendril.db"), path.read_bytes())


def linked(archive):
    link = tarfile.TarInfo("workspaces/local")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    return with_member(archive, link)


def rewritten(change):
    def spoil(archive):
        archive.write_bytes(change(archive.read_bytes()))
        return archive

    return spoil


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (newer, "newer Tendril"),
        (linked, "does not belong"),
        (lambda archive: with_member(archive, tarfile.TarInfo("workspaces/../../up")), "does not belong"),
        (lambda archive: with_member(archive, tarfile.TarInfo("tendril.db"), b"rubbish" * 100), "damaged"),
        (rewritten(lambda data: data[:-200]), "not a whole"),
        (rewritten(lambda data: data[:-8] + bytes(8)), "not a whole"),
        (rewritten(lambda data: b"plain text"), "not a whole"),
    ],
)
async def test_a_bad_archive_changes_nothing(settings, archive, tmp_path, spoil, words):
    bad = spoil(archive)
    before = contents(tmp_path)

    with pytest.raises(Refusal, match=words):
        restore_from(settings, bad)

    assert contents(tmp_path) == before
