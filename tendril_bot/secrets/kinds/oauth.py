"""OAuth: one account for everyone or each person's own, and how a provider is asked for tokens in its dialect."""

import math
import re
from functools import partial

from tendril_bot.domain import Json, Refusal
from tendril_bot.secrets.errors import NotConnected
from tendril_bot.secrets.host_requests import Answer, send
from tendril_bot.secrets.kinds.base import SecretKind, Use, checked_url
from tendril_bot.secrets.tokens import Token, renewal_time
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import NOBODY, Options, Secret

_ENDED = {
    "invalid_grant",
    # GitHub and HubSpot
    "bad_refresh_token",
    # Slack
    "invalid_refresh_token",
    "token_revoked",
    # OpenID Connect, as Entra uses it when a person must sign in again
    "interaction_required",
    "login_required",
    "consent_required",
}
_UNKNOWN_CLIENT = {"invalid_client", "invalid_request", "incorrect_client_credentials", "bad_client_id"}


class _OAuthKind(SecretKind):
    value_label = "Client secret"

    def clean_options(self, options: Options, settings: Settings, shared: bool) -> Options:
        for option in ("token_url", "authorize_url", "issuer"):
            if address := getattr(options, option):
                checked_url(option, address, settings)
        return options

    async def text(self, use: Use) -> str:
        token = await self._current(use)
        use.hide(token.value, token.refresh_token)
        return token.value

    async def renew(self, use: Use, rejected: str) -> bool:
        await self._current(use, rejected)
        return True

    async def _current(self, use: Use, rejected: str = "") -> Token:
        raise NotImplementedError


class OAuthClientKind(_OAuthKind):
    name = "oauth-client"
    title = "OAuth, one account for all"
    usage = 'Send "Authorization: Bearer {}"; it becomes an access token.'
    required_options = ("client_id", "token_url")
    other_options = ("scope", "resource", "audience")

    async def _current(self, use: Use, rejected: str = "") -> Token:
        fields = use.secret.options.model_dump(include={"scope", "audience"})
        fetch = partial(request_token, use.settings, use.secret, use.value, "client_credentials", **fields)
        token = await use.tokens.current(use.secret, NOBODY, lambda _old: fetch(), rejected)
        assert token is not None
        return token


class OAuthUserKind(_OAuthKind):
    name = "oauth-user"
    title = "OAuth, each person's own account"
    usage = (
        'Send "Authorization: Bearer {}"; it becomes the asker\'s own token, and they are asked to connect if need be.'
    )
    required_options = ("client_id", "authorize_url", "token_url")
    other_options = ("scope", "resource", "audience", "issuer")
    # A public client has no secret, and relies on PKCE.
    value_is_optional = True

    async def require_ready(self, use: Use) -> None:
        await self._current(use)

    async def _current(self, use: Use, rejected: str = "") -> Token:
        token = await use.tokens.current(use.secret, use.person, partial(_refresh, use), rejected)
        if token is None:
            raise NotConnected(use.secret)
        return token


async def _refresh(use: Use, old: Token | None) -> Token | None:
    if old is None or not old.refresh_token:
        return None
    try:
        new = await request_token(use.settings, use.secret, use.value, "refresh_token", refresh_token=old.refresh_token)
    except GrantEnded:
        return None
    return new.model_copy(update={"refresh_token": new.refresh_token or old.refresh_token})


class GrantEnded(Refusal):
    """The provider no longer honours the code or the refresh token."""


async def request_token(settings: Settings, secret: Secret, client_secret: str, grant: str, **fields: str) -> Token:
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    resource = secret.options.resource
    form = prepare_token_request(grant, resource=resource, **fields)
    answer = await _ask(settings, secret, client_secret, form)
    # Some providers take a resource at sign-in and refuse it in a refresh, each with an error of its own.
    if grant == "refresh_token" and resource and answer.status == 400:
        answer = await _ask(settings, secret, client_secret, prepare_token_request(grant, **fields))

    given = answer.json()
    value = given.get("access_token")
    if answer.status == 200 and isinstance(value, str) and value and value.isprintable():
        return Token(value=value, renew_at=_renew_at(given), refresh_token=str(given.get("refresh_token") or ""))
    # The provider's own description is left out, because it may quote what it was sent.
    error = _error(answer)
    reason = error if re.fullmatch(r"[a-z]+(_[a-z]+){1,3}", error) and error not in form + client_secret else ""
    words = f"The provider of {secret.name} gave no token ({reason or f'HTTP {answer.status}'})."
    if _has_ended(answer):
        raise GrantEnded(words)
    if answer.status >= 500 or answer.status == 429:
        raise Refusal(f"{words} Try again later.")
    raise Refusal(f"{words} The secret's owner can check its client id, client secret, token URL, scope and audience.")


async def _ask(settings: Settings, secret: Secret, client_secret: str, form: str) -> Answer:
    from authlib.oauth2.auth import ClientAuth

    async def ask(method: str) -> Answer:
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        client = ClientAuth(secret.options.client_id, client_secret, method)
        url, authenticated, body = client.prepare("POST", secret.options.token_url, headers, form)
        return await send(settings, "POST", url, authenticated, body.encode())

    answer = await ask("client_secret_basic" if client_secret else "none")
    # The standard has every provider take Basic auth, but some look for the client only in the form.
    if client_secret and (answer.status == 401 or _error(answer) in _UNKNOWN_CLIENT):
        return await ask("client_secret_post")
    return answer


def _error(answer: Answer) -> str:
    given = answer.json()
    # HubSpot names the cause in `status`, and gives a vague `error` or none.
    status = str(given.get("status")).lower()
    return status if status in _ENDED | _UNKNOWN_CLIENT else str(given.get("error", ""))


def _has_ended(answer: Answer) -> bool:
    if _error(answer) == "unauthorized_client":
        # At Atlassian that may be a dead token, and at Entra it is a wrong app. Only the description tells.
        return "refresh_token is invalid" in str(answer.json().get("error_description"))
    return _error(answer) in _ENDED


def _renew_at(given: Json) -> float | None:
    try:
        lifetime = float(given["expires_in"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return renewal_time(lifetime) if math.isfinite(lifetime) else None
