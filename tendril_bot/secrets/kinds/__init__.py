"""The kinds of secret. A new kind is one module here, and one line in `KINDS`."""

from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.kinds.aws import AwsKind
from tendril_bot.secrets.kinds.base import SecretKind
from tendril_bot.secrets.kinds.fixed import TokenKind, UrlKind
from tendril_bot.secrets.kinds.oauth import OAuthClientKind, OAuthUserKind
from tendril_bot.secrets.kinds.postgres import PostgresKind
from tendril_bot.secrets.kinds.webhook import WebhookKind

__all__ = ["KINDS", "SecretKind", "kind_named"]

KINDS: dict[str, SecretKind] = {
    kind.name: kind
    for kind in (
        TokenKind(),
        OAuthClientKind(),
        OAuthUserKind(),
        AwsKind(),
        UrlKind(),
        PostgresKind(),
        WebhookKind(),
    )
}


def kind_named(name: str) -> SecretKind:
    kind = KINDS.get(name.strip().lower().replace("_", "-"))
    if kind is None:
        raise BadField("kind", f"{name[:100]!r} is not a kind of secret. The kinds are {', '.join(KINDS)}.")
    return kind
