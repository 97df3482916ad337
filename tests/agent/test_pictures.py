"""A model sees a picture as the person does, or the person is told that it does not."""

import base64
import io
import json
import random
import struct
import zlib

import pillow_heif
import pytest
from PIL import Image

from tendril_bot.agent import history, media
from tendril_bot.agent.media import prepare_picture
from tendril_bot.domain import Refusal
from tendril_bot.sandbox import Folder
from tendril_bot.store.sessions import SessionStore
from tests.agent.test_providers import SESSION, asking, model, red_png, settings, share

__all__ = ["model", "settings"]


@pytest.fixture
def provider():
    return "bedrock"


@pytest.fixture
def folder(settings):
    return Folder(settings.session_dir(SESSION), settings)


def saved(image, file_format="PNG", **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def as_sent(data):
    return Image.open(io.BytesIO(prepare_picture(data).data)).convert("RGB")


def noise(seed, side=600):
    return saved(Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(side * side * 3)), compress_level=0)


def png_header(side):
    """A PNG with no pixels, so only a check before decoding can give its size as the cause."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def pictures_in(request):
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    return [base64.b64decode(block["image"]["source"]["bytes"]) for block in blocks if "image" in block]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("width", [64, 2400])
def test_a_turned_photo_is_upright(file_format, width):
    pillow_heif.register_heif_opener()
    stored = Image.new("RGB", (width, 32), "blue")
    stored.paste("red", (0, 0, width // 2, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    shown = as_sent(saved(stored, file_format, exif=exif.tobytes()))
    assert shown.height == min(width, 2000) > shown.width
    assert shown.getpixel((5, 5))[0] > 200 and shown.getpixel((5, shown.height - 5))[2] > 200


@pytest.mark.parametrize(
    ("mode", "colour", "file_format", "seen"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("I;16", 128 * 257, "PNG", (128, 128, 128)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("RGB", (0, 0, 255), "BMP", (0, 0, 255)),
    ],
)
def test_colours_are_kept(mode, colour, file_format, seen):
    shown = as_sent(saved(Image.new(mode, (16, 16), colour), file_format))
    assert shown.getpixel((8, 8)) == pytest.approx(seen, abs=3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [8001, 13_000, 60_000])
def test_too_many_pixels_are_refused_before_decoding(side):
    with pytest.raises(Refusal, match="64 megapixels"):
        prepare_picture(png_header(side))


def test_a_48_megapixel_photo_is_shown():
    assert as_sent(saved(Image.new("L", (8064, 6048), 90), "JPEG")).size == (2000, 1500)


async def test_each_file_that_is_not_shown_whole_is_named(settings, model):
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
    files = {
        "cut.png": noise(0, 50)[:4000],
        "logo.svg": b"<svg/>",
        "huge.pdf": b"%PDF-" + bytes(media.MAX_PDF_BYTES),
        "moving.gif": saved(frames[0], "GIF", save_all=True, append_images=frames[1:]),
        "page.png": saved(Image.new("L", (400, 4000))),
        "numbers.csv": b"1,2",
        "BMW.txt": b"BMW makes cars, and this is no bitmap.",
    }
    model.script("Fine.")
    async with asking(settings) as ask:
        done = await ask("look", tuple(share(settings, name, data) for name, data in files.items()))

    causes = ["damaged", "not a picture", "4.5 MB", "only the first", "much smaller"]
    assert len(done.notices) == len(causes)
    for name, cause, notice in zip(files, causes, done.notices, strict=False):
        assert name in notice and cause in notice and notice in model.requests[0].text
    assert model.requests[0].media == ["image"] * 2


async def test_twenty_pictures_are_shown_and_the_oldest_give_way(settings, model):
    model.respond = "Fine."
    async with asking(settings) as ask:
        done = await ask("sum these", tuple(share(settings, f"receipt{number}.png", red_png()) for number in range(21)))
        later = await ask("and this", (share(settings, "last.png", noise(0, 8)),))

    [notice] = done.notices
    assert "receipt0.png" in notice and later.notices == ()
    assert [len(request.media) for request in model.requests] == [20, 20]
    assert pictures_in(model.requests[1])[-1] == noise(0, 8)


def test_one_request_holds_a_bounded_number_of_bytes(settings, folder):
    files = [share(settings, f"{number}.pdf", b"%PDF-" + bytes(4_000_000)) for number in range(4)]
    blocks = media.media(files, folder, "bedrock", notices := [])
    assert sum("document" in block for block in blocks) == 3
    assert "0.pdf" in notices[0] and "14 MB" in notices[0]


async def test_a_history_refers_to_its_pictures_and_never_shows_a_changed_one(settings, model, db, folder):
    model.respond = "Fine."
    async with asking(settings) as ask:
        await ask("look", tuple(share(settings, f"shot{number}.png", noise(number)) for number in range(3)))
        sessions = SessionStore(db)
        stored = await sessions.history(SESSION)
        assert len(stored) < 5000

        # In another folder, as after a restore, nothing is cached and the files are read.
        moved = settings.model_copy(update={"data_dir": settings.data_dir.with_name("restored")})
        share(moved, "shot0.png", noise(0))
        share(moved, "shot1.png", red_png())
    messages = json.loads(stored)["data"]["messages"]
    history.read_files(messages, Folder(moved.session_dir(SESSION), moved))

    shown = [media.bytes_of(content[index]) for content, index in history.media_places(messages)]
    assert shown == pictures_in(model.requests[0])[:1]
    assert history.text_of(messages).count("not shown to you") == 3


async def test_an_old_history_with_its_pictures_inside_still_opens(settings, model, db):
    model.respond = "Fine."
    async with asking(settings) as ask:
        await ask("look", (share(settings, "red.png", red_png()),))
        sessions = SessionStore(db)
        snapshot = json.loads(await sessions.history(SESSION))
        inline = {"__bytes_encoded__": True, "data": base64.b64encode(noise(0, 8)).decode()}
        snapshot["data"]["messages"][0]["content"][-1]["image"]["source"] = {"bytes": inline}
        await sessions.save_history(SESSION, json.dumps(snapshot))
        await ask("and now?")
        await ask("and again?")

    assert pictures_in(model.requests[-1]) == [noise(0, 8)]


async def test_a_run_shows_its_first_few_pictures(settings, folder):
    paths = [share(settings, name, red_png()).path for name in ["sums.csv", *(f"{number}.png" for number in range(6))]]
    *blocks, rest = await media.picture_blocks(paths, folder)
    assert "not shown 4.png, 5.png" in rest["text"]
    assert [media.path_of(block) for block in blocks] == ["0.png", "1.png", "2.png", "3.png"]
