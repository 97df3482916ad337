import os

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.sandbox import Folder


@pytest.fixture
def folder(settings):
    made = Folder(settings.data_dir / "thread", settings.model_copy(update={"thread_folder_mb": 1}))
    made.create()
    return made


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("Zoë's plan #2.pdf", "Zoë's plan #2.pdf"),
        ("Zoe\u0308.txt", "Zoë.txt"),
        ("../x", "x"),
        ("C:\\Users\\me\\a.csv", "a.csv"),
        ("..", "file"),
        ("", "file"),
        (".npmrc", "npmrc"),
        ("a\nb\0\ud800.txt", "a b  .txt"),
        ("out", "out-2"),
        ("é" * 300 + ".pdf", "é" * 60 + ".pdf"),
        ("a." + "b" * 300, "a." + "b" * 118),
    ],
    ids=ascii,
)
def test_a_file_is_stored_at_the_top_under_a_safe_name(folder, name, stored):
    assert folder.write(name, b"data") == stored
    assert (folder.path / stored).read_bytes() == folder.read(stored, 4) == b"data"


def test_the_same_name_twice_keeps_both(folder):
    names = [folder.write("a.csv", data) for data in (b"1", b"2")]
    assert [(name, folder.read(name, 9)) for name in names] == [("a.csv", b"1"), ("a-2.csv", b"2")]


def test_writing_respects_the_quota(folder):
    folder.write("a", bytes(600_000))
    with pytest.raises(Refusal, match="TENDRIL_THREAD_FOLDER_MB"):
        folder.write("b", bytes(600_000))
    assert not (folder.path / "b").exists()


def test_links_are_never_followed(folder, canary):
    (folder.path / "file").symlink_to(canary)
    (folder.path / "dir").symlink_to(canary.parent)
    for relative in ("file", "dir/canary.json"):
        with pytest.raises(Refusal, match="link"):
            folder.read(relative, 99)
    assert folder.write("file", b"new") == "file-2"
    assert set(folder.listing().entries) == {"out", "file", "file-2", "dir"}
    folder.delete()
    assert not folder.path.exists()
    assert canary.read_text() == '"CANARY"'


def test_reading_refuses_what_is_not_a_small_file_inside(folder, canary):
    folder.write("big", b"12345")
    os.mkfifo(folder.path / "pipe")
    for relative, reason in {
        "big": "too large",
        "missing": "no file",
        "out": "not a regular",
        "pipe": "not a regular",
        "": "not a file inside",
        "../../outside/canary.json": "not a file inside",
        str(canary): "not a file inside",
    }.items():
        with pytest.raises(Refusal, match=reason):
            folder.read(relative, 4)


def test_deleting_copes_with_deep_nesting_and_with_no_folder(folder):
    for depth in range(1, 1200):
        os.mkdir(f"{folder.path}{'/d' * depth}")
    folder.delete()
    folder.delete()
    assert not folder.path.exists()
