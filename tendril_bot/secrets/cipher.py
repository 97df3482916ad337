"""Encryption at rest, with the key from a setting or from a file in the data folder."""

import os
import tempfile
from contextlib import suppress
from functools import cached_property

from cryptography.fernet import Fernet, InvalidToken

from tendril_bot.domain import Refusal
from tendril_bot.settings import Settings

KEY_FILE = "secret.key"


class Cipher:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._setting = settings.secret_key
        self._key_file = settings.data_dir / KEY_FILE

    def encrypt(self, text: str) -> bytes:
        if self._setting is None and not self._key_file.exists():
            self._create_key_file()
        return self._fernet.encrypt(text.encode())

    def decrypt(self, ciphertext: bytes) -> str:
        try:
            return self._fernet.decrypt(ciphertext).decode()
        except InvalidToken:
            raise Refusal(
                f"A stored secret was encrypted with another key. The operator can put back the old TENDRIL_SECRET_KEY"
                f" or {KEY_FILE}, or the secret can be set again."
            ) from None

    @cached_property
    def _fernet(self) -> Fernet:
        try:
            key = self._setting.get_secret_value() if self._setting else self._key_file.read_text("utf-8-sig")
            # openssl writes base64 with + and /, and Fernet takes only the form for URLs.
            return Fernet(key.strip().strip("\"'").replace("+", "-").replace("/", "_"))
        except (OSError, ValueError):
            raise Refusal(
                f"The encryption key is missing or damaged. The operator can put back {KEY_FILE} in the data folder,"
                " or set TENDRIL_SECRET_KEY to 32 bytes in base64 (`openssl rand -base64 32`)."
            ) from None

    def _create_key_file(self) -> None:
        # A temporary file has mode 600, and linking it is atomic, so two processes end up with one whole key.
        with tempfile.NamedTemporaryFile(dir=self._key_file.parent) as draft, suppress(FileExistsError):
            draft.write(Fernet.generate_key())
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, self._key_file)
