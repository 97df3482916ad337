"""Files that people share, fetched into the session's folder."""

import asyncio
import html
import re
from urllib.parse import urlsplit

import aiohttp
import structlog
from yarl import URL

from tendril_bot.domain import Attachment, Json, Refusal
from tendril_bot.domain.faults import back_off
from tendril_bot.sandbox import Folder
from tendril_bot.settings import MB
from tendril_bot.slack.api.client import (
    FILE_TIMEOUT,
    SlackClient,
    SlackDown,
    SlackFailure,
    SlackRefused,
    proxy_for,
)

_OPENINGS = {"h1": "\n# ", "h2": "\n## ", "h3": "\n### ", "br": "\n", "tr": "\n|", "td": " ", "th": " "}
_BLOCKS = ("p", "div", "blockquote", "pre", "table", "ul", "ol", "li", "h1", "h2", "h3")
_HIDDEN = ("script", "style", "title")
# Python's own HTML parser takes quadratic time on tags that never close, and raises on some declarations.
_TAG = re.compile(r"<(?:[!?]|(/?)([a-zA-Z][a-zA-Z0-9]*+))([^<>]*+)>")
_ATTRIBUTE = re.compile(r"""\s(href|alt|class)=(?:"([^"]*)"|'([^']*)')""")
_ENTITY = re.compile(r"&#?[a-zA-Z0-9]{1,32};")

log = structlog.get_logger()

SLACK_FILE_DOMAINS = ("slack.com", "slack-gov.com", "slack-files.com", "slack-edge.com")
MAX_REDIRECTS = 4
ATTEMPTS = 3
NO_SCOPE = "Slack sent its sign-in page instead. The app is probably missing the `files:read` scope."


def is_canvas(file: Json) -> bool:
    return file.get("filetype") in ("quip", "canvas") or file.get("mimetype") == "application/vnd.slack-docs"


def canvas_text(page: bytes) -> str:
    source = page.decode("utf-8-sig", "replace")
    writer = _TextWriter()
    position = 0
    for tag in _TAG.finditer(source):
        writer.add_text(source[position : tag.start()])
        position = tag.end()
        if tag[1]:
            writer.close_tag(tag[2].lower())
        elif tag[2]:
            attributes = {name: double or single for name, double, single in _ATTRIBUTE.findall(tag[3])}
            writer.open_tag(tag[2].lower(), attributes)
    writer.add_text(source[position:])
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), "".join(writer.pieces))
    lines = [line.rstrip() for line in text.splitlines()]
    return re.sub(r"\n{2,}", "\n", "\n".join(lines)).strip()


class _TextWriter:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._link = ""
        self._is_hidden = False
        # A paragraph inside a cell or a list item stays on that line.
        self._stays_on_line = False

    def open_tag(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in _HIDDEN:
            self._is_hidden = True
        elif tag == "a":
            self._link = attributes.get("href", "")
        elif tag == "img":
            self.pieces.append(f"[Image: {attributes.get('alt', '')}]")
        elif tag == "li":
            self.pieces.append("\n- [x] " if "checked" in attributes.get("class", "").split() else "\n- ")
        elif tag in _OPENINGS:
            self.pieces.append(_OPENINGS[tag])
        elif tag in _BLOCKS and not self._stays_on_line:
            self.pieces.append("\n")
        if tag in ("td", "th", "li"):
            self._stays_on_line = True

    def close_tag(self, tag: str) -> None:
        if tag in ("td", "th", "li"):
            self._stays_on_line = False
        if tag in _HIDDEN:
            self._is_hidden = False
        elif tag == "a" and self._link:
            self.pieces.append(f" ({self._link})")
            self._link = ""
        elif tag in ("td", "th"):
            self.pieces.append(" |")
        elif tag in _BLOCKS:
            self.pieces.append(" " if self._stays_on_line else "\n")

    def add_text(self, text: str) -> None:
        if not self._is_hidden:
            self.pieces.append(text)


async def download(client: SlackClient, file: Json, folder: Folder, limit_mb: float) -> Attachment:
    """Stores one file as it is. Raises a `Refusal` that names the file and the cause."""
    try:
        file = await described(client, file)
        data = await fetch(client, file, limit_mb)
        return Attachment(await asyncio.to_thread(folder.attach, file.get("name") or "file", data), len(data))
    except Refusal as refusal:
        raise Refusal(f"I could not read {file.get('name') or 'a file'}. {refusal}") from None


async def described(client: SlackClient, file: Json) -> Json:
    """Gives a file's full description, which Slack sometimes leaves out of a message."""
    if file.get("mode") in ("tombstone", "hidden_by_limit"):
        raise Refusal("It was deleted, or the workspace's plan hides it.")
    # Slack's sign-in page could pass for a file that is HTML, so for those the scope is tested first.
    is_enough = ("url_private" in file or "url_private_download" in file) and not _is_html(file)
    if is_enough or file.get("is_external") or "id" not in file:
        return file
    try:
        return file | dict((await client.call_with_retries("files.info", attempts=ATTEMPTS, file=file["id"]))["file"])
    except SlackRefused as refusal:
        if refusal.code == "missing_scope":
            raise Refusal("The app is missing the `files:read` scope.") from None
        raise Refusal(f"Slack refused it ({refusal}). If it is in a channel that I am not in, upload a copy.") from None
    except SlackFailure as failure:
        raise Refusal(f"Slack did not deliver it ({failure}). Share it again.") from None


async def fetch(client: SlackClient, file: Json, limit_mb: float) -> bytes:
    url = file.get("url_private_download") or file.get("url_private")
    if not url or file.get("is_external"):
        raise Refusal("It is not stored in Slack. Upload a copy.")
    _check_size(file.get("size") or 0, limit_mb)
    for attempt in range(ATTEMPTS):
        try:
            return await _fetch(client, url, file, limit_mb)
        except (aiohttp.ClientError, TimeoutError, SlackDown) as error:
            log.warning("a download failed", file=file.get("id"), reason=str(error) or type(error).__name__)
            await back_off(attempt)
    raise Refusal("Slack did not deliver it. Share it again.")


def _is_html(file: Json) -> bool:
    is_named_so = (file.get("name") or "").lower().endswith((".html", ".htm"))
    return is_named_so or "html" in f"{file.get('mimetype')} {file.get('filetype')}" or is_canvas(file)


async def _fetch(client: SlackClient, url: str, file: Json, limit_mb: float) -> bytes:
    # Redirects are followed by hand, so that the token goes only to Slack.
    for _ in range(MAX_REDIRECTS):
        if not is_slack_host(url, client.api_url):
            raise Refusal("It is not on one of Slack's file hosts.")
        headers = {"Authorization": f"Bearer {client.token}"}
        async with client.http.get(
            url, headers=headers, allow_redirects=False, timeout=FILE_TIMEOUT, proxy=proxy_for(url)
        ) as response:
            if location := response.headers.get("Location"):
                url = str(response.url.join(URL(location)))
                continue
            if response.status >= 500 or response.status == 429:
                raise SlackDown(f"http_{response.status}")
            if response.status in (401, 403):
                raise Refusal(NO_SCOPE)
            if response.status != 200:
                raise Refusal(f"Slack answered with status {response.status}. It may have been deleted.")
            data = bytearray()
            async for chunk in response.content.iter_any():
                data += chunk
                _check_size(len(data), limit_mb)
            # Slack describes a snippet of HTML as plain text. Only its size tells it from the sign-in page.
            if response.content_type == "text/html" and not _is_html(file) and len(data) != file.get("size"):
                raise Refusal(NO_SCOPE)
            return bytes(data)
    raise Refusal(NO_SCOPE)


def is_slack_host(url: str, api_url: str) -> bool:
    parts = urlsplit(url)
    api = urlsplit(api_url)
    if (parts.scheme, parts.netloc) == (api.scheme, api.netloc):
        return True
    return parts.scheme == "https" and any(f".{parts.hostname}".endswith(f".{name}") for name in SLACK_FILE_DOMAINS)


def _check_size(size: int, limit_mb: float) -> None:
    if size > limit_mb * MB:
        raise Refusal(f"It is larger than the limit of {limit_mb:g} MB.")
