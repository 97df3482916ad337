"""The pictures and PDFs in a thread's folder, as blocks that a provider accepts."""

import asyncio
import hashlib
import io
import mimetypes
import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from strands.types.content import ContentBlock
from strands.types.tools import ToolResultContent

from tendril_bot.domain import Attachment, Refusal
from tendril_bot.domain.text import clip
from tendril_bot.sandbox import Folder
from tendril_bot.settings import MB

if TYPE_CHECKING:
    from PIL.Image import Image


# A phone's 50-megapixel photo passes. Decoding takes four bytes a pixel, however small the file is.
MAX_PIXELS = 64_000_000
# Models scale larger pictures down anyway.
MAX_SIDE = 2000
# A picture travels with every later call of its thread, so a heavier one is compressed.
LIGHT_BYTES = 1_000_000
# Text in a long screenshot cannot be read once the picture is narrower than this.
LEGIBLE_SIDE = 400
READ_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "HEIF", "AVIF", "BMP", "TIFF")
SENT_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
TOO_MANY_PIXELS = f"it has more than {MAX_PIXELS // 1_000_000} megapixels"

# One picture is decoded at a time, which bounds the memory that any number of them can take.
_decoding = threading.Lock()

# What one request may hold. These are Bedrock's limits, the tightest of the four providers.
MAX_PICTURES = 20
MAX_PDFS = 5
MAX_PDF_BYTES = 4_500_000
MAX_TOTAL_BYTES = 14_000_000

MAX_FILE_BYTES = 64 * MB
PICTURES_PER_RUN = 4
CACHE_BYTES = 32 * MB
TOO_MANY = f"it can see at most {MAX_PICTURES} pictures and {MAX_PDFS} PDFs, or {MAX_TOTAL_BYTES // 10**6} MB, at once"
UNSUPPORTED = "it cannot take this kind of file"


class NotAPicture(Refusal):
    """The file cannot be read as a picture."""


@dataclass(frozen=True)
class Picture:
    format: str
    data: bytes
    # What was lost on the way, worded to follow the file's name. It is empty if nothing was.
    loss: str = ""


def prepare_picture(data: bytes) -> Picture:
    """Returns the picture as a model should get it, or raises a Refusal that says why it cannot. Blocking."""
    from PIL import Image, UnidentifiedImageError

    _register_heif()
    try:
        with _decoding, Image.open(io.BytesIO(data), formats=READ_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Refusal(TOO_MANY_PIXELS)
            try:
                return _prepared(image, data)
            finally:
                image.close()  # Leaving the block does not free the pixels.
    except UnidentifiedImageError:
        raise NotAPicture("it is not a picture of a kind that I can read") from None
    except Image.DecompressionBombError:
        raise Refusal(TOO_MANY_PIXELS) from None
    except Refusal:
        raise
    except Exception as error:
        # Each decoder has its own errors, which text that happens to begin like a picture also raises.
        raise NotAPicture("it is damaged") from error


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _prepared(image: "Image", data: bytes) -> Picture:
    from PIL import ExifTags, ImageOps

    source_format = image.format or ""
    original_size = image.size
    # The further frames of a phone's JPEG are previews and depth maps.
    has_more_frames = getattr(image, "is_animated", False) and source_format != "MPO"
    image.draft(None, (MAX_SIDE, MAX_SIDE))
    image.load()
    is_plain = (
        source_format in SENT_FORMATS
        and image.mode in ("RGB", "L", "P")
        and not image.has_transparency_data
        and not has_more_frames
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    )
    if is_plain and len(data) <= LIGHT_BYTES and max(original_size) <= MAX_SIDE:
        return Picture(source_format.lower(), data)

    shown = _in_full_colour(image)
    shown.thumbnail((MAX_SIDE, MAX_SIDE))
    # Providers ignore the orientation tag, and some show what is transparent as black.
    shown = _on_white(ImageOps.exif_transpose(shown))
    loss = ""
    if has_more_frames:
        loss = "has several frames or pages, and the model was shown only the first"
    elif min(shown.size) < LEGIBLE_SIDE <= min(original_size):
        loss = "is so long that the model was shown it much smaller. Share it in parts if its details matter"
    if source_format in ("PNG", "GIF", "BMP", "TIFF"):
        lossless = _encoded(shown, "PNG", compress_level=3)
        if len(lossless) <= LIGHT_BYTES:
            return Picture("png", lossless, loss)
    return Picture("jpeg", _encoded(shown, "JPEG", quality=85), loss)


def _in_full_colour(image: "Image") -> "Image":
    if image.mode.startswith("I;16"):
        # Converting would clip sixteen bits to eight, which makes nearly everything white.
        image = image.point(lambda value: value / 257)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode == mode:
        return image
    return image.convert(mode)


def _on_white(image: "Image") -> "Image":
    from PIL import Image

    if image.mode != "RGBA":
        return image
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def _encoded(image: "Image", file_format: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


class FileBytes(bytes):
    """What a model is sent of a file. It remembers the file, so that a stored history need hold only its name."""

    path: str
    # Of the file itself, since a tool may replace it.
    sha256: str

    @cached_property
    def sent_sha256(self) -> str:
        return hashlib.sha256(self).hexdigest()

    def __deepcopy__(self, _: object) -> Self:
        return self


@dataclass
class MediaAllowance:
    """Counts files against what one request may hold."""

    pictures: int = MAX_PICTURES
    pdfs: int = MAX_PDFS
    size: int = MAX_TOTAL_BYTES

    def take(self, block: ContentBlock) -> bool:
        """Counts the block and returns True, if there is room for it."""
        size = len(bytes_of(block))
        is_picture = "image" in block
        places = self.pictures if is_picture else self.pdfs
        if places == 0 or size > self.size:
            return False
        self.size -= size
        if is_picture:
            self.pictures -= 1
        else:
            self.pdfs -= 1
        return True


class _RecentFiles:
    """Spares each turn of a thread from decoding its pictures again."""

    def __init__(self) -> None:
        self._files: OrderedDict[tuple[Path, str, str], FileBytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, folder: Folder, path: str, sha256: str) -> FileBytes | None:
        with self._lock:
            key = (folder.path, path, sha256)
            if key in self._files:
                self._files.move_to_end(key)
            return self._files.get(key)

    def add(self, folder: Folder, file: FileBytes) -> None:
        with self._lock:
            key = (folder.path, file.path, file.sha256)
            if key not in self._files:
                self._files[key] = file
                self._size += len(file)
            while self._size > CACHE_BYTES:
                _, oldest = self._files.popitem(last=False)
                self._size -= len(oldest)


_recent = _RecentFiles()


def media(attachments: Sequence[Attachment], folder: Folder, provider: str, notices: list[str]) -> list[ContentBlock]:
    """Returns the pictures and PDFs among a person's files, judged by their content. Blocking.

    Each one that the model will not see whole is named in `notices`, and in a last block for the model.
    """
    blocks: list[ContentBlock] = []
    told: list[str] = []
    allowance = MediaAllowance()
    # The newest files are the likeliest to be meant.
    for attachment in reversed(attachments):
        try:
            block, loss = _block(folder, attachment.path, folder.read(attachment.path, attachment.size))
            if "document" in block and provider == "ollama":
                raise Refusal(UNSUPPORTED)
            if not allowance.take(block):
                raise Refusal(TOO_MANY)
        except Refusal as refusal:
            if _is_named_as_media(attachment.path) or not isinstance(refusal, NotAPicture):
                told.insert(0, not_shown(attachment.path, str(refusal)))
            continue
        blocks.insert(0, block)
        if loss:
            told.insert(0, f"{attachment.path} {loss}.")
    if told:
        notices += told
        blocks.append({"text": f"[{' '.join(told).replace('<', '&lt;')}]"})
    return blocks


async def picture_blocks(paths: Sequence[str], folder: Folder) -> list[ToolResultContent]:
    """Returns the first few pictures among the files that a run made, to follow the text of its tool result.

    Other files are skipped. A model that cannot see gets a line of text in each picture's place.
    """
    pictures = [path for path in paths if _type_of(path).startswith("image/")]
    if not pictures:
        return []
    return await asyncio.to_thread(_picture_blocks, pictures, folder)


def read_again(folder: Folder, path: str, sha256: str) -> bytes | None:
    """Returns what a model was sent of a file before, or None if the file has changed or gone. Blocking."""
    if file := _recent.get(folder, path, sha256):
        return file
    try:
        data = folder.read(path, MAX_FILE_BYTES)
        if hashlib.sha256(data).hexdigest() != sha256:
            return None
        block, _ = _block(folder, path, data)
    except Refusal:
        return None
    return bytes_of(block)


def not_shown(path: str, reason: str) -> str:
    return f"The model was not shown {path}: {reason.removesuffix('.')}."


def path_of(block: ContentBlock) -> str:
    return getattr(bytes_of(block), "path", "a file")


def source_of(block: ContentBlock) -> dict[str, Any]:
    return cast(dict[str, Any], (block.get("image") or block["document"])["source"])


def bytes_of(block: ContentBlock) -> bytes:
    return cast(bytes, source_of(block).get("bytes", b""))


def _picture_blocks(paths: Sequence[str], folder: Folder) -> list[ToolResultContent]:
    blocks: list[ToolResultContent] = []
    for path in paths[:PICTURES_PER_RUN]:
        try:
            block, _ = _block(folder, path, folder.read(path, MAX_FILE_BYTES))
        except Refusal as refusal:
            blocks.append({"text": f"[{not_shown(path, str(refusal))}]"})
            continue
        if "image" in block:
            blocks.append({"image": block["image"]})
    if rest := ", ".join(paths[PICTURES_PER_RUN:]):
        blocks.append({"text": f"[{not_shown(clip(rest, 500), f'a run shows {PICTURES_PER_RUN} pictures at most')}]"})
    return blocks


def _block(folder: Folder, path: str, data: bytes) -> tuple[ContentBlock, str]:
    """Returns the file's block, and what was lost in making it."""
    if not data.startswith(b"%PDF-"):
        picture = prepare_picture(data)
        source = {"bytes": _remembered(folder, path, data, picture.data)}
        return cast(ContentBlock, {"image": {"format": picture.format, "source": source}}), picture.loss
    if len(data) > MAX_PDF_BYTES:
        raise Refusal(f"it is larger than {MAX_PDF_BYTES / 10**6:g} MB, so only tools can read it")
    # Bedrock wants a name that is plain, and unique in the whole conversation.
    name = " ".join([*re.findall(r"[A-Za-z0-9]+", path[:100]), secrets.token_hex(3)])
    return {"document": {"format": "pdf", "name": name, "source": {"bytes": _remembered(folder, path, data, data)}}}, ""


def _remembered(folder: Folder, path: str, original: bytes, sent: bytes) -> FileBytes:
    file = FileBytes(sent)
    file.path = path
    file.sha256 = hashlib.sha256(original).hexdigest()
    _recent.add(folder, file)
    return file


def _is_named_as_media(path: str) -> bool:
    kind = _type_of(path)
    return kind.startswith("image/") or kind == "application/pdf"


def _type_of(path: str) -> str:
    suffix = Path(path).suffix.lower()
    if suffix in (".webp", ".heic", ".heif", ".avif"):
        # Python 3.11 knows these only where the system lists them.
        return f"image/{suffix[1:]}"
    return mimetypes.guess_type(f"file{suffix}")[0] or ""
