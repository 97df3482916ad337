"""The user message that opens a turn. All that varies goes here, behind the cached system prompt."""

import io
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from typing import cast

from strands.types.content import ContentBlock

from tendril_bot.control.timing import local_time
from tendril_bot.domain import Attachment, Refusal, Request
from tendril_bot.sandbox import Folder
from tendril_bot.store.secrets import Secret
from tendril_bot.wording import clip

# Bedrock's limits, the tightest of the four providers. MAX_MEDIA is its count of documents in one request.
MAX_MEDIA = 5
MAX_IMAGE_BYTES = 3_750_000
MAX_PDF_BYTES = 4_500_000
# Models scale larger images down anyway.
MAX_IMAGE_SIDE = 2000
SECRETS_CHARS = 1000

_TAGS = re.compile(r"<(?=/?(?:message|registry|secrets|earlier|files|requester|host)\b)", re.IGNORECASE)


def briefing(request: Request, notes: Sequence[str]) -> ContentBlock:
    person = request.caller.person
    now = f"{local_time(time.time(), person.timezone):%A %Y-%m-%d %H:%M}"
    files = "\n".join(f"{each.path} ({each.size:,} bytes)" for each in request.attachments)
    sections = [
        _tagged("requester", f"{person.name or person.id}, in time zone {person.timezone}, where it is now {now}"),
        _tagged("earlier", request.context),
        *(_tagged("host", note) for note in notes),
        _tagged("files", files),
        _tagged("message", request.text),
    ]
    return {"text": "\n".join(filter(None, sections))}


def inventory(matches: str, usable: Iterable[Secret]) -> ContentBlock:
    """What the model may use in this turn. It is left out of the stored history, so that lists do not pile up."""
    names = clip("; ".join(f"{each.name} for {', '.join(each.hosts)}" for each in usable), SECRETS_CHARS)
    return {"text": f"{_tagged('registry', matches)}\n{_tagged('secrets', names)}".strip()}


def is_for_one_turn(block: ContentBlock) -> bool:
    return block.get("text", "").startswith("<registry>")


def media(attachments: Sequence[Attachment], folder: Folder, provider: str) -> list[ContentBlock]:
    """The images and PDFs that the provider will accept, judged by their content. Blocking."""
    blocks: list[ContentBlock] = []
    for attachment in reversed(attachments):
        if len(blocks) == MAX_MEDIA:
            break
        try:
            data = folder.read(attachment.path, attachment.size)
        except Refusal:
            continue
        if block := _pdf(attachment.path, data, provider) if data.startswith(b"%PDF-") else _image(data):
            blocks.insert(0, block)
    return blocks


def _pdf(path: str, data: bytes, provider: str) -> ContentBlock | None:
    if provider == "ollama" or len(data) > MAX_PDF_BYTES:
        return None
    # Bedrock wants a name that is plain, and unique in the whole conversation.
    name = " ".join([*re.findall(r"[A-Za-z0-9]+", path[:100]), secrets.token_hex(3)])
    return {"document": {"format": "pdf", "name": name, "source": {"bytes": data}}}


def _image(data: bytes) -> ContentBlock | None:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            kind = (image.format or "").lower()
            image.load()
            if len(data) > MAX_IMAGE_BYTES or max(image.size) > MAX_IMAGE_SIDE or kind == "mpo":
                image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
                smaller = io.BytesIO()
                image.convert("RGB").save(smaller, "JPEG", quality=85)
                kind, data = "jpeg", smaller.getvalue()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return cast(ContentBlock, {"image": {"format": kind, "source": {"bytes": data}}})


def _tagged(tag: str, text: str) -> str:
    """Quoted text cannot close its section, or open one that the model would trust more."""
    return f"<{tag}>\n{_TAGS.sub('&lt;', text)}\n</{tag}>" if text.strip() else ""
