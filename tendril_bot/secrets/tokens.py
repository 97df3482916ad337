"""Keeps the short-lived tokens that secrets are exchanged for, and renews each once, whoever asks."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from pydantic import Field

from tendril_bot.secrets.cipher import Cipher
from tendril_bot.store.forms import Form
from tendril_bot.store.secrets import Secret, TokenStore

# A token is renewed this long before it ends, so that it does not end on its way.
MARGIN_SECONDS = 60


class Token(Form, frozen=True):
    value: str = Field(repr=False)
    # None if the provider named no end.
    renew_at: float | None = None
    refresh_token: str = Field("", repr=False)
    # An AWS role's session token comes with a key pair.
    key_id: str = Field("", repr=False)
    key: str = Field("", repr=False)

    @property
    def is_fresh(self) -> bool:
        return self.renew_at is None or time.time() < self.renew_at


def renewal_time(lifetime: float) -> float:
    return time.time() + lifetime - min(MARGIN_SECONDS, lifetime / 2)


# Gives the token that follows the stored one, or None if there can be none until its holder connects again.
Renew = Callable[[Token | None], Awaitable[Token | None]]


class Tokens:
    def __init__(self, store: TokenStore, cipher: Cipher) -> None:
        self._store = store
        self._cipher = cipher
        self._renewals: set[asyncio.Task[Token | None]] = set()

    async def current(self, secret: Secret, holder: str, renew: Renew, rejected: str = "") -> Token | None:
        """Gives a token that is fresh and already stored. `rejected` is a value that a host has just refused."""
        token = await self.stored(secret, holder)
        if _is_good(token, rejected):
            return token
        renewal = asyncio.create_task(self._renew(secret, holder, renew, rejected))
        self._renewals.add(renewal)
        renewal.add_done_callback(self._forget)
        # The provider may cancel the old refresh token as it answers, so a Stop must not drop that answer.
        return await asyncio.shield(renewal)

    async def stored(self, secret: Secret, holder: str) -> Token | None:
        ciphertext = await self._store.get(secret.id, holder)
        if ciphertext is None:
            return None
        return Token.model_validate_json(self._cipher.decrypt(ciphertext))

    async def replace(self, secret: Secret, holder: str, token: Token | None) -> None:
        async with self._store.lock(_lock_name(secret, holder)):
            await self._save(secret, holder, token)

    async def finish_renewals(self) -> None:
        await asyncio.gather(*self._renewals, return_exceptions=True)

    async def _renew(self, secret: Secret, holder: str, renew: Renew, rejected: str) -> Token | None:
        # Some providers end the whole grant if a refresh token is used twice.
        async with self._store.lock(_lock_name(secret, holder)):
            token = await self.stored(secret, holder)
            if not _is_good(token, rejected):
                token = await renew(token)
                await self._save(secret, holder, token)
            return token

    async def _save(self, secret: Secret, holder: str, token: Token | None) -> None:
        if token is None:
            await self._store.delete(secret.id, holder)
        else:
            await self._store.put(secret.id, holder, self._cipher.encrypt(token.dump()))

    def _forget(self, renewal: asyncio.Task[Token | None]) -> None:
        self._renewals.discard(renewal)
        if not renewal.cancelled():
            # After a Stop nobody is left to hear of a failure, and the next use will meet it again.
            renewal.exception()


def _is_good(token: Token | None, rejected: str) -> bool:
    return token is not None and token.is_fresh and token.value != rejected


def _lock_name(secret: Secret, holder: str) -> str:
    return f"token:{secret.id}:{holder}"
