"""Secrets with a fixed value: a token or API key, and a URL that is itself the secret."""

from yarl import URL

from tendril_bot.secrets.fields import clean_value
from tendril_bot.secrets.kinds.base import SecretKind, Use, checked_url
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Options

# A shorter part of the URL, such as "services", would turn up in innocent data.
_SHORTEST_PART = 12


class TokenKind(SecretKind):
    name = "token"
    title = "Token or API key"
    value_label = "Value"
    usage = "Put {} in a header."

    async def text(self, use: Use) -> str:
        return use.value


class UrlKind(SecretKind):
    name = "url"
    title = "Secret URL, such as a webhook"
    value_label = "URL"
    usage = 'It is a whole URL: fetch("{}", ...).'
    value_has_host = True

    def clean_value(self, value: str, options: Options, settings: Settings) -> str:
        value = clean_value(value)
        checked_url("value", value, settings)
        return value

    def address(self, value: str) -> tuple[str, int]:
        url = URL(value)
        return url.raw_host or "", url.port or 0

    def hide(self, use: Use) -> None:
        url = self.url(use)
        use.hide(use.value, str(url))
        if url.user or url.password:
            use.hide(f"{url.user or ''}:{url.password or ''}", url.password or "")
        parts = (url.raw_path, url.raw_query_string, *url.parts, *url.query.values(), url.user or "")
        use.hide(*(part for part in parts if len(part) >= _SHORTEST_PART))

    def url(self, use: Use) -> URL:
        # A signed URL stops working if its escapes are rewritten.
        return URL(use.value, encoded=use.value.isascii())
