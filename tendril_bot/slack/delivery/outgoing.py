"""An answer's files, copied aside until Slack has them, since the next turn may write over the originals."""

from contextlib import suppress

from tendril_bot.domain import Refusal, Session
from tendril_bot.sandbox import Folder
from tendril_bot.settings import MB, Settings
from tendril_bot.store.deliveries import Upload

# For one answer or post.
MAX_UPLOADS = 10


class OutgoingFiles:
    """Every method blocks on the disk, so call it in a thread."""

    def __init__(self, settings: Settings, session: Session) -> None:
        self._originals = Folder(settings.session_dir(session), settings)
        self._copies = Folder(settings.outgoing_dir(session), settings)
        self._limit = int(settings.tool_file_mb * MB)

    def keep(self, path: str) -> str | None:
        """Copies a file aside and gives the copy's name. Without a copy, the original is sent if it can be."""
        with suppress(Refusal):
            return self.add(path, self.original(path))
        return None

    def original(self, path: str) -> bytes:
        return self._originals.read(path, self._limit)

    def add(self, name: str, data: bytes) -> str:
        """Sets these bytes aside, and gives the name that they have there."""
        return self._copies.write(name, data)

    def read(self, upload: Upload) -> bytes:
        if upload.copy_name is None:
            return self.original(upload.path)
        return self._copies.read(upload.copy_name, self._limit)

    def discard(self, upload: Upload) -> None:
        if upload.copy_name is not None:
            self._copies.discard([upload.copy_name])
