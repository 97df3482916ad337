"""How a person connects their own account to an `oauth-user` secret.

A link cannot know who opens it. So the browser that comes back from the provider is shown a code, and the account is
connected only when the person who asked for the link enters that code where they asked. Whoever else opens the link
gets no token, and connects nothing.
"""

import asyncio
import hashlib
import importlib
import re
import secrets
import time
from dataclasses import dataclass

from pydantic import Field
from yarl import URL

from tendril_bot.domain import Caller, Json, Refusal
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.secrets.kinds.oauth import request_token
from tendril_bot.secrets.tokens import Token, Tokens
from tendril_bot.store.audit import Audit
from tendril_bot.store.forms import Form
from tendril_bot.store.secrets import ConnectLink, Secret, SecretStore

CALLBACK_PATH = "/oauth/callback"
CLIENT_PATH = "/oauth/client.json"
LINK_MINUTES = 10
CODE_DIGITS = 6
MAX_ATTEMPTS = 5

_SPENT = "This link was already used, or has expired. Ask for a new one with Connect."


class _Pending(Form, frozen=True):
    """What a link holds, encrypted. The last two come with the provider's answer."""

    person_name: str
    redirect_uri: str
    verifier: str = Field(repr=False)
    code: str = Field("", repr=False)
    token: Token | None = None


class WrongCode(Refusal):
    """The person may try again."""


@dataclass(frozen=True)
class Confirmation:
    """What the browser is shown."""

    secret_name: str
    person_name: str
    code: str


class Connections:
    def __init__(self, store: SecretStore, cipher: Cipher, tokens: Tokens, audit: Audit) -> None:
        self._store = store
        self._cipher = cipher
        self._tokens = tokens
        self._audit = audit

    async def is_connected(self, secret: Secret, person: str) -> bool:
        return await self._store.tokens.get(secret.id, person) is not None

    async def link(self, caller: Caller, secret: Secret, public_url: str | None) -> str:
        """Gives the provider's address at which the caller signs in."""
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        state = secrets.token_urlsafe(32)
        pending = _Pending(
            person_name=caller.person.name or caller.person.id,
            redirect_uri=callback_url(public_url),
            verifier=secrets.token_urlsafe(48),
        )
        link = ConnectLink(_digest(state), secret.id, caller.person.id, self._cipher.encrypt(pending.dump()))
        await self._store.links.delete_expired()
        await self._store.links.add(link, expires_at=time.time() + LINK_MINUTES * 60)
        options = secret.options
        return prepare_grant_uri(
            options.authorize_url,
            client_id=options.client_id,
            response_type="code",
            redirect_uri=pending.redirect_uri,
            scope=options.scope,
            state=state,
            code_challenge=create_s256_code_challenge(pending.verifier),
            code_challenge_method="S256",
            resource=options.resource or None,
            audience=options.audience or None,
        )

    async def complete(self, state: str, authorization_code: str, iss: str | None) -> Confirmation:
        """Takes the provider's answer. The token is only held, until `confirm`."""
        link = await self._store.links.open(_digest(state))
        secret = await self._store.by_id(link.secret_id) if link else None
        if link is None or secret is None:
            raise Refusal(_SPENT)
        if not authorization_code:
            raise Refusal("The sign-in was declined or failed, so nothing was connected. Press Connect to try again.")
        if secret.options.issuer:
            # In a thread, because Slack's acknowledgements cannot wait for it.
            discovery = await asyncio.to_thread(importlib.import_module, "tendril_bot.secrets.discovery")
            await discovery.require_issuer(self._cipher.settings, secret.options.issuer, iss)
        pending = self._pending(link)
        token = await request_token(
            self._cipher.settings,
            secret,
            self._cipher.decrypt(secret.ciphertext),
            "authorization_code",
            code=authorization_code,
            redirect_uri=pending.redirect_uri,
            code_verifier=pending.verifier,
        )
        code = "".join(secrets.choice("0123456789") for _ in range(CODE_DIGITS))
        answered = pending.model_copy(update={"code": code, "token": token})
        await self._store.links.answer(link, self._cipher.encrypt(answered.dump()))
        return Confirmation(secret.name, pending.person_name, code)

    async def confirm(self, caller: Caller, secret: Secret, code: str) -> None:
        """Connects the account, if this is the code that was shown for the caller's own link."""
        link = await self._store.links.attempt(secret.id, caller.person.id)
        if link is None:
            raise WrongCode(
                f"No sign-in of yours waits for a code. Open your link first; it lasts {LINK_MINUTES} minutes."
            )
        pending = self._pending(link)
        typed = re.sub(r"[\s-]", "", code).encode(errors="replace")
        if link.attempts <= MAX_ATTEMPTS and secrets.compare_digest(typed, pending.code.encode()):
            await self._tokens.replace(secret, caller.person.id, pending.token)
            await self._store.links.delete(link)
            await self._audit.record(caller, "connected", secret.name)
            return
        if link.attempts < MAX_ATTEMPTS:
            raise WrongCode("That is not the code that the browser showed.")
        await self._store.links.delete(link)
        raise Refusal("That was wrong too often, so the link has ended. Ask for a new one with Connect.")

    async def disconnect(self, caller: Caller, secret: Secret) -> None:
        await self._tokens.replace(secret, caller.person.id, None)
        await self._audit.record(caller, "disconnected", secret.name)

    def _pending(self, link: ConnectLink) -> _Pending:
        return _Pending.model_validate_json(self._cipher.decrypt(link.ciphertext))


def _digest(state: str) -> str:
    return hashlib.sha256(state.encode(errors="replace")).hexdigest()


def callback_url(public_url: str | None) -> str:
    if not public_url:
        raise Refusal("Connecting an account needs an address for the browser. The operator sets TENDRIL_PUBLIC_URL.")
    return public_url.rstrip("/") + CALLBACK_PATH


def client_metadata(public_url: str | None, auth_method: str) -> Json:
    """Describes the bot to a provider (RFC 7591)."""
    redirect_uri = callback_url(public_url)
    return {
        "client_name": "Tendril",
        "application_type": "native" if URL(redirect_uri).host in ("localhost", "127.0.0.1", "::1") else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": auth_method,
    }


def client_url(public_url: str) -> str:
    """Gives the address of the bot's metadata, which some providers take as its client id."""
    return public_url.rstrip("/") + CLIENT_PATH
