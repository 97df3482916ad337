"""OAuth: one account for everyone through client credentials, or each person's own."""

from functools import partial

from tendril_bot.secrets.errors import NotConnected
from tendril_bot.secrets.kinds.base import SecretKind, Use
from tendril_bot.secrets.oauth import GrantEnded, request_token
from tendril_bot.secrets.tokens import Token
from tendril_bot.store.secrets import NOBODY


class OAuthClientKind(SecretKind):
    name = "oauth-client"
    title = "OAuth, one account for all"
    value_label = "Client secret"
    usage = 'Send "Authorization: Bearer {}"; it becomes an access token.'
    required_options = ("client_id", "token_url")
    other_options = ("scope", "resource", "audience")

    async def text(self, use: Use) -> str:
        token = await use.tokens.current(use.secret, NOBODY, partial(_fetch, use))
        assert token is not None
        use.hide(token.value)
        return token.value

    async def renew(self, use: Use, rejected: str) -> bool:
        await use.tokens.current(use.secret, NOBODY, partial(_fetch, use), rejected)
        return True


async def _fetch(use: Use, _old: Token | None) -> Token:
    options = use.secret.options
    fields = {"scope": options.scope, "audience": options.audience}
    return await request_token(use.settings, use.secret, use.value, "client_credentials", **fields)


class OAuthUserKind(SecretKind):
    name = "oauth-user"
    title = "OAuth, each person's own account"
    value_label = "Client secret"
    usage = (
        'Send "Authorization: Bearer {}"; it becomes the asker\'s own token, and they are asked to connect if need be.'
    )
    required_options = ("client_id", "authorize_url", "token_url")
    other_options = ("scope", "resource", "audience", "issuer")
    # A public client has no secret, and relies on PKCE.
    value_is_optional = True

    async def require_ready(self, use: Use) -> None:
        await _current(use)

    async def text(self, use: Use) -> str:
        token = await _current(use)
        use.hide(token.value, token.refresh_token)
        return token.value

    async def renew(self, use: Use, rejected: str) -> bool:
        await _current(use, rejected)
        return True


async def _current(use: Use, rejected: str = "") -> Token:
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
