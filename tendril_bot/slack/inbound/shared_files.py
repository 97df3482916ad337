"""Brings the files that people shared into a thread's folder, and notes each one that could not be read."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import PurePosixPath

import structlog

from tendril_bot.domain import Attachment, Json, Refusal, Session
from tendril_bot.domain.text import clip, head_and_tail
from tendril_bot.sandbox import Folder
from tendril_bot.services import Services
from tendril_bot.settings import MB
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.inbound import content
from tendril_bot.slack.inbound.downloads import canvas_text, described, fetch, is_canvas

MAX_CHANNELS = 10

log = structlog.get_logger()

MAX_EARLIER_FILES = 10
MAX_CANVAS_MB = 4
TRANSCRIPT_WAIT_SECONDS = 5


async def forwarded_file(workspace: Workspace, file: Json, forwarder: str | None, channel: str) -> Json:
    """Gives Slack's description of the file. Raises `Refusal` unless it is public, here, or the forwarder's to see.

    Whoever posts through the API can write any attachment, and our token opens more than they may see. So only the
    file's id is taken from it, and Slack says the rest.
    """
    file = await described(workspace.client, {name: file[name] for name in ("id", "name", "mode") if name in file})
    private_channels = file.get("groups") or []
    places = [*private_channels, *(file.get("ims") or [])]
    if file.get("channels") or not places or channel in places:
        return file
    if forwarder and file.get("user") == forwarder:
        return file
    try:
        for private_channel in private_channels[:MAX_CHANNELS]:
            if forwarder in await workspace.channels.members(private_channel, strict=True):
                return file
    except SlackFailure as failure:
        raise Refusal(f"Slack did not say who may see it ({failure}). Share it again.") from None
    raise Refusal("It is private to another conversation. Upload a copy.")


@dataclass(frozen=True)
class Share:
    file: Json
    # None stands for a bot.
    person: str | None
    is_forwarded: bool


def shares_in(message: Json, person: str | None) -> list[Share]:
    own = message.get("files") or []
    return [Share(file, person, is_forwarded=file not in own) for file in content.files_in(message)]


class SharedFiles:
    def __init__(self, services: Services, workspace: Workspace, session: Session, notices: list[str]) -> None:
        self._settings = services.settings
        self._mirror = services.files
        self._workspace = workspace
        self._client = workspace.client
        self._channel = session.channel
        self._folder = Folder(self._settings.session_dir(session), self._settings)
        self._notices = notices
        self.attachments: list[Attachment] = []
        # What the canvases and recordings say, worded for the model.
        self.contents: list[str] = []
        # What the asker said in a clip that they recorded. It is part of their request.
        self.spoken: list[str] = []

    async def add_earlier(self, shares: Sequence[Share]) -> None:
        self._name_left_out([_name(share.file) for share in shares[:-MAX_EARLIER_FILES]])
        for share in shares[-MAX_EARLIER_FILES:]:
            await self.add(share)

    async def add(self, share: Share, *, is_in_request: bool = False) -> None:
        file = share.file
        try:
            if share.is_forwarded:
                file = await forwarded_file(self._workspace, file, share.person, self._channel)
            else:
                file = await described(self._client, file)
            if is_canvas(file):
                await self._add_canvas(file)
                return
            if content.is_mail(file):
                await self._add_mail(file)
                return
            if file.get("subtype") in ("slack_audio", "slack_video") or file.get("transcription"):
                is_own_voice = file.get("subtype") == "slack_audio" and file.get("user", share.person) == share.person
                await self._add_transcript(file, is_request=is_in_request and is_own_voice and not share.is_forwarded)
            await self._store(_name(file), await fetch(self._client, file, self._settings.max_file_mb))
        except Refusal as refusal:
            log.warning("a shared file was not read", file=file.get("id"), reason=str(refusal))
            self._notices.append(f"I could not read {_name(file)}. {refusal}")

    async def carry_over(self, sessions: Sequence[Session]) -> None:
        """Copies the files of a person's other DM threads, given oldest first. Of two with one name, the newer wins."""
        async with AsyncExitStack() as stack:
            for session in sessions:
                await stack.enter_async_context(self._mirror.using(session))
            await self._copy_from(sessions)

    async def _copy_from(self, sessions: Sequence[Session]) -> None:
        sources: dict[str, tuple[Folder, str]] = {}
        for session in sessions:
            folder = Folder(self._settings.session_dir(session), self._settings)
            for path in await asyncio.to_thread(_files_by_age, folder):
                name = PurePosixPath(path).name
                sources.pop(name, None)
                sources[name] = (folder, path)
        for attachment in self.attachments:
            sources.pop(attachment.path, None)
        names = list(sources)
        self._name_left_out(names[:-MAX_EARLIER_FILES])
        for name in names[-MAX_EARLIER_FILES:]:
            folder, path = sources[name]
            try:
                data = await asyncio.to_thread(folder.read, path, int(self._settings.max_file_mb * MB))
                await self._store(name, data)
            except Refusal as refusal:
                self._notices.append(f"I could not bring {name} from your other thread. {refusal}")

    async def _add_canvas(self, file: Json) -> None:
        html = await fetch(self._client, file, min(self._settings.max_file_mb, MAX_CANVAS_MB))
        text = await asyncio.to_thread(canvas_text, html)
        path = await self._store(f"{file.get('title') or _name(file)}.md", text.encode())
        self.contents.append(f"The canvas in {path} says:\n{self._bounded(text)}")

    async def _add_mail(self, mail: Json) -> None:
        """Its text is in the message. Tools get its page, and the files that it carries."""
        await self._store(f"{_name(mail)}.html", await fetch(self._client, mail, self._settings.max_file_mb))
        for each in mail.get("attachments") or []:
            enclosed = {"name": each.get("filename"), "url_private": each.get("url"), "mimetype": each.get("mimetype")}
            await self.add(Share(enclosed, person=None, is_forwarded=False))

    async def _add_transcript(self, file: Json, *, is_request: bool) -> None:
        try:
            text = await self._transcript(file)
        except (Refusal, SlackFailure) as error:
            log.warning("a transcript was not read", file=file.get("id"), reason=str(error))
            text = ""
        if not text:
            self._notices.append(f"I cannot listen to {_name(file)}, and Slack gave me no transcript of it.")
            return
        if len(text) > self._settings.thread_context_chars:
            await self._store(f"{_name(file)}.txt", text.encode())
        if is_request:
            self.spoken.append(f"[Spoken, as Slack transcribed it] {self._bounded(text)}")
        else:
            self.contents.append(f"Slack's transcript of {_name(file)}:\n{self._bounded(text)}")

    async def _transcript(self, file: Json) -> str:
        # A clip is posted before Slack has transcribed it.
        for _ in range(TRANSCRIPT_WAIT_SECONDS):
            if (file.get("transcription") or {}).get("status") != "processing":
                break
            await asyncio.sleep(1)
            file = (await self._client.optional("files.info", file=file["id"]))["file"]
        preview = (file.get("transcription") or {}).get("preview") or {}
        text = str(preview.get("content") or "")
        if text and not preview.get("has_more"):
            return text
        if file.get("vtt"):
            captions = await fetch(self._client, {"url_private": file["vtt"]}, self._settings.max_file_mb)
            return await asyncio.to_thread(_words_in_captions, captions)
        if text:
            self._notices.append(f"Slack gave me only the start of its transcript of {_name(file)}.")
        return text

    async def _store(self, name: str, data: bytes) -> str:
        path = await asyncio.to_thread(self._folder.attach, name, data)
        self.attachments.append(Attachment(path, len(data)))
        return path

    def _bounded(self, text: str) -> str:
        return head_and_tail(text, self._settings.thread_context_chars)

    def _name_left_out(self, names: list[str]) -> None:
        if names:
            self._notices.append(
                f"I read only the newest {MAX_EARLIER_FILES} earlier files. Share these again if you need them:"
                f" {clip(', '.join(names), 500)}"
            )


def _name(file: Json) -> str:
    return str(file.get("name") or file.get("title") or "a file")


def _files_by_age(folder: Folder) -> list[str]:
    """Gives the files at the top of a folder and those that were delivered, oldest first."""
    entries = folder.listing().entries
    paths = [path for path, entry in entries.items() if entry.is_file and "/" not in path.removeprefix("out/")]
    return sorted((path for path in paths if not path.startswith(".")), key=lambda path: entries[path].changed_ns)


def _words_in_captions(captions: bytes) -> str:
    """Gives the text of a WebVTT file: in each cue, the lines after the one with its times."""
    words = []
    is_in_cue = False
    for line in captions.decode("utf-8-sig", "replace").splitlines():
        if "-->" in line:
            is_in_cue = True
        elif not line.strip():
            is_in_cue = False
        elif is_in_cue:
            words.append(line.removeprefix("- ").strip())
    return " ".join(words)
