"""What every kind of secret has, and what it is given to work with."""

from dataclasses import dataclass, field
from typing import ClassVar

from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.injector import placeholder
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.fields import clean_value
from tendril_bot.secrets.host_requests import secure_url
from tendril_bot.secrets.reads import is_plain_read
from tendril_bot.secrets.tokens import Tokens
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Options, Secret


@dataclass(frozen=True)
class Use:
    """One secret, unlocked for one person."""

    secret: Secret
    value: str = field(repr=False)
    person: str
    settings: Settings
    tokens: Tokens
    scrubber: Scrubber

    def hide(self, *values: str) -> None:
        for value in values:
            self.scrubber.add(value, placeholder(self.secret.name))


class SecretKind:
    """A kind overrides one of `text`, `url` and `sign`: the way in which a tool may use it."""

    name: ClassVar[str]
    # For people: what the kind is called, and what its value is.
    title: ClassVar[str]
    value_label: ClassVar[str]
    # For the model: how to use it, with {} for the placeholder, and what counts as a read.
    usage: ClassVar[str]
    reads: ClassVar[str] = "GET and HEAD"
    required_options: ClassVar[tuple[str, ...]] = ()
    other_options: ClassVar[tuple[str, ...]] = ()
    value_is_optional: ClassVar[bool] = False
    # Otherwise it only checks what comes in, and has no hosts.
    is_sent: ClassVar[bool] = True
    # The value names its host, so none need be given.
    value_has_host: ClassVar[bool] = False
    # The placeholder is a whole Authorization header, which `sign` replaces.
    signs: ClassVar[bool] = False

    def clean_options(self, options: Options, settings: Settings, shared: bool) -> Options:
        """Raises `BadField` for options that cannot work."""
        return options

    def takes_value(self, options: Options) -> bool:
        return True

    def clean_value(self, value: str, options: Options, settings: Settings) -> str:
        if self.value_is_optional and not value.strip():
            return ""
        return clean_value(value)

    def address(self, value: str) -> tuple[str, int]:
        """Gives the host and port that the value names."""
        raise NotImplementedError

    def hide(self, use: Use) -> None:
        """Tells the scrubber all that is confidential in the value."""
        use.hide(use.value)

    async def require_ready(self, use: Use) -> None:
        """Is called before a run, and raises if the person has something to do first."""

    async def is_read(self, use: Use, request: Outgoing) -> bool:
        return is_plain_read(request)

    async def text(self, use: Use) -> str:
        """Gives what takes the placeholder's place in a header or a query."""
        raise self.misused(use.secret)

    def url(self, use: Use) -> URL:
        """Gives what takes the placeholder's place as a request's whole URL."""
        raise self.misused(use.secret)

    async def sign(self, use: Use, request: Outgoing) -> Outgoing:
        raise self.misused(use.secret)

    async def renew(self, use: Use, rejected: str) -> bool:
        """Is called when a host has answered 401 to what `text` gave. Says whether `text` now gives something else."""
        return False

    def misused(self, secret: Secret) -> Refusal:
        usage = self.usage.format(placeholder(secret.name))
        return Refusal(f"The secret {secret.name} is of the kind {self.name}, and cannot be used like that. {usage}")


def checked_url(name: str, text: str, settings: Settings) -> URL:
    try:
        return secure_url(settings, text)
    except Refusal as refusal:
        raise BadField(name, str(refusal)) from None
