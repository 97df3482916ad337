"""Runs the tools of remote MCP servers, and turns their results into output and files."""

import asyncio
import base64
import mimetypes
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from tendril_bot.domain import Invoke, Json, Refusal, Tool
from tendril_bot.domain.text import compact, json_or, well_formed
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.mcp.link import CallRejected, Overruled, ServerLink, ToolChanged
from tendril_bot.mcp.listing import Checks, exchange, fingerprint, offer, scrubbed
from tendril_bot.registry import check_args
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox import Result
from tendril_bot.secrets.errors import NotConnected
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import MB
from tendril_bot.store.mcp import Listed, Server
from tendril_bot.store.store import Store

if TYPE_CHECKING:
    from tendril_bot.mcp.client import Remote


MAX_FILES = 20


@dataclass(frozen=True)
class File:
    name: str
    data: bytes = field(repr=False)
    # Whether people get it with the answer. Otherwise it only lies in the thread's folder.
    is_delivered: bool = True


@dataclass(frozen=True)
class Content:
    text: str
    files: tuple[File, ...]
    is_error: bool
    # Whether `text` is the result's JSON, to which nothing may be added.
    is_structured: bool


def read_result(result: Json, tool_name: str, scrubber: Scrubber, for_code: bool) -> Content:
    """Takes a valid tools/call result. Blocking."""
    blocks = result["content"]
    texts = list(filter(None, map(_text, blocks)))
    text = "\n".join(texts)
    with_files = [block for block in blocks if block["type"] in ("image", "audio", "resource")]
    if len(with_files) > MAX_FILES:
        raise Refusal(f"The result has more than {MAX_FILES} files. Ask for fewer.")
    is_error = bool(result.get("isError"))
    structured = result.get("structuredContent")
    is_structured = structured is not None and not (is_error and text) and not _only_wraps(structured, text)
    if is_structured and _repeats(structured, texts):
        text = compact(structured)
    elif is_structured and for_code:
        fields = structured if isinstance(structured, dict) else {"result": structured}
        text = compact(fields | {"_text": text})
    elif is_structured:
        text = f"{text}\n{compact(structured)}"
        is_structured = False
    return Content(
        text=scrubber.text(text),
        files=tuple(_file(block, tool_name, scrubber) for block in with_files),
        is_error=is_error,
        is_structured=is_structured,
    )


def _text(block: Json) -> str:
    if block["type"] == "resource_link":
        return f"{block['name']}: {block['uri']}"
    return str(block.get("resource", block).get("text", ""))


def _only_wraps(structured: object, text: str) -> bool:
    """Structured content is mostly an object, so servers send a plain value again as {"result": value}."""
    if not isinstance(structured, dict) or len(structured) != 1:
        return False
    [value] = structured.values()
    return text in (value, compact(value))


def _repeats(structured: object, texts: list[str]) -> bool:
    """Says whether the text is the same value as JSON. A list may come unwrapped, with a block for each item."""
    values = [json_or(text, text) for text in texts]
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    return not texts or any(form in (values, texts) or [form] == values for form in forms)


def _file(block: Json, tool_name: str, scrubber: Scrubber) -> File:
    source = block.get("resource", block)
    is_delivered = True
    if "text" in source:
        data = source["text"].encode(errors="replace")
        # The output has this text too, and a server that reads files for the model must not flood the thread.
        is_delivered = "user" in block.get("annotations", {}).get("audience", ())
    else:
        try:
            data = base64.b64decode(source.get("blob") or source.get("data") or "")
        except ValueError:
            raise Refusal("A file in the result is damaged.") from None
    safe, _ = scrubber.split(data, final=True)
    return File(_file_name(source, tool_name, scrubber), safe, is_delivered)


def _file_name(source: Json, tool_name: str, scrubber: Scrubber) -> str:
    address = scrubber.text(unquote(source.get("uri", "")))
    name = address.partition("?")[0].rpartition("/")[2]
    if PurePosixPath(name).suffix:
        return name
    media_type = source.get("mimeType", "").partition(";")[0].strip()
    return (name or tool_name) + (mimetypes.guess_extension(media_type) or "")


class McpExecutor:
    def __init__(self, store: Store, vault: Vault, checks: Checks) -> None:
        self._store = store
        self._vault = vault
        self._checks = checks
        self._settings = vault.settings
        # For each server, so that a slow one holds up no other.
        self._slots: dict[tuple[str, str], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(self._settings.max_runs)
        )

    async def prepare(self, tool: Tool) -> Tool:
        """A server has only today's form of a tool, so a schedule or a button that names an older one gets that."""
        stored = await self._store.tools.current(tool.id)
        if stored is None or _destination(stored.tool) != _destination(tool):
            raise Refusal(f"{tool.name} has moved to another host or secret since this was set up. Ask for it anew.")
        return stored.tool

    async def run(self, tool: Tool, args: Json, context: RunContext) -> Result:
        started = time.monotonic()
        try:
            # `prepare` may have put a newer version in the place of the one that they were checked for.
            check_args(tool.definition, args)
            content = await self._call(tool, args, context)
            result = await self._as_result(content, context)
        except NotConnected:
            # The transport answers this with a Connect button.
            raise
        except Refusal as refusal:
            is_blameless = isinstance(refusal, Overruled | ToolChanged)
            result = Result(ok=False, output="", error=str(refusal), seconds=0, blameless=is_blameless)
        return replace(result, seconds=time.monotonic() - started, hosts=tuple(context.contacted))

    async def _call(self, tool: Tool, args: Json, context: RunContext) -> Content:
        server, listed = await self._require_current(tool)
        link = ServerLink(
            server=server,
            caller=context.caller,
            secret=next(iter(context.secrets), None),
            vault=self._vault,
            guard=context.guard,
            slot=self._slots[server.workspace, server.name],
            contacted=context.contacted,
        )
        try:
            result = await exchange(link, partial(self._call_if_unchanged, link, tool, listed, args))
        except CallRejected:
            link.has_called = False
            raise
        finally:
            if link.has_called and tool.definition.writes:
                context.written_to.update(link.contacted)
        name = tool.name.partition(".")[2]
        return await asyncio.to_thread(read_result, result, name, link.scrubber, for_code=context.parent is not None)

    async def _call_if_unchanged(
        self, link: ServerLink, tool: Tool, listed: Listed, args: Json, remote: "Remote"
    ) -> Json:
        """Looks at the tool's description before every call, so that a tick never outlasts what it was for."""
        found = ""
        async for described in remote.tools():
            if described["name"] == listed.remote_name:
                found = fingerprint(link.server, await asyncio.to_thread(scrubbed, described, link.scrubber))
                break
        if found != listed.fingerprint:
            # It may differ only for this person's account. What counts is what its admin is shown.
            await self._checks.refresh(link.server, link.caller)
        await self._require_current(tool)
        return await remote.call(listed.remote_name, args)

    async def _require_current(self, tool: Tool) -> tuple[Server, Listed]:
        server_name, _, name = tool.name.partition(".")
        server = await self._store.mcp.get(tool.workspace, server_name)
        known = await self._store.mcp.tool(server, name) if server else None
        if server is None or known is None or known.listed.problem:
            raise ToolChanged(f"The MCP server {server_name} no longer offers {name}, so it was not called.")
        current = offer(server, known)
        if current.sha256 != tool.sha256 or (current.definition.writes and not tool.definition.writes):
            raise ToolChanged(
                f"{tool.name} has just changed, so it was not called. Read its new definition and run it again."
                " It counts as a write until an admin ticks it as a read."
            )
        return server, known.listed

    async def _as_result(self, content: Content, context: RunContext) -> Result:
        text = well_formed(content.text)
        limit = self._settings.tool_output_mb
        if len(text.encode()) > limit * MB:
            raise Refusal(f"The result has more than {limit:g} MB of text (TENDRIL_TOOL_OUTPUT_MB). Ask for less.")
        if content.is_error:
            raise Refusal(text or "The server gave no reason.")
        lines = [text]
        delivered = []
        for number, file in enumerate(content.files, start=1):
            path = await self._save(file, number, context)
            if file.is_delivered:
                delivered.append(path)
            if not content.is_structured:
                lines.append(f"[File: {path}]")
        return Result(ok=True, output="\n".join(filter(None, lines)), error="", seconds=0, files=tuple(delivered))

    async def _save(self, file: File, number: int, context: RunContext) -> str:
        assert context.folder is not None
        cause = context.cause
        if cause is None or cause.schedule_id is None or context.parent or not isinstance(cause.work, Invoke):
            return await context.save_file(file.name, file.data)
        # Each firing replaces the files of the one before, or a schedule would fill the folder.
        prefix = f"schedule-{cause.schedule_id}-file-{number}-"
        listing = await asyncio.to_thread(context.folder.listing)
        await asyncio.to_thread(context.folder.discard, [path for path in listing.entries if path.startswith(prefix)])
        return await context.save_file(prefix + file.name.replace("\\", "_"), file.data)


def _destination(tool: Tool) -> tuple[object, object]:
    return tool.definition.hosts, tool.definition.secrets
