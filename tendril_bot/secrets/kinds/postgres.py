"""A PostgreSQL connection URL. Only `sql.query` uses it."""

from tendril_bot.domain import Refusal
from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.fields import clean_value
from tendril_bot.secrets.kinds.base import SecretKind, Use
from tendril_bot.settings import Settings
from tendril_bot.store.certificates import certificates_in
from tendril_bot.store.secrets import Options

DEFAULT_PORT = 5432

# The others name files of the bot's host, or another address than the one that is checked.
_PARAMETERS = ("sslmode", "channel_binding", "options", "application_name", "connect_timeout")
_PARTS = ("host", "port", "user", "password", "dbname")
_SHAPE = (
    "Write it like postgresql://user:password@db.example.com:5432/name, with any @ or / in the password as %40 or %2F."
)


class PostgresKind(SecretKind):
    name = "postgres"
    title = "PostgreSQL database"
    value_label = "Connection URL"
    usage = "Give its name to sql.query; fetch cannot use it."
    reads = "every query"
    other_options = ("ca",)
    value_has_host = True

    def clean_options(self, options: Options, settings: Settings, shared: bool) -> Options:
        try:
            return Options(ca="" if options.ca.lower() in ("", "none") else certificates_in(options.ca))
        except Refusal as refusal:
            raise BadField("ca", str(refusal)) from None

    def clean_value(self, value: str, options: Options, settings: Settings) -> str:
        value = clean_value(value)
        connection_parameters(value)
        return value

    def address(self, value: str) -> tuple[str, int]:
        parameters = connection_parameters(value)
        return parameters["host"], int(parameters["port"])

    def hide(self, use: Use) -> None:
        use.hide(use.value, connection_parameters(use.value).get("password", ""))


def connection_parameters(url: str) -> dict[str, str]:
    """Reads the URL as libpq does. No refusal quotes it."""
    import psycopg

    if not url.startswith(("postgresql://", "postgres://")):
        raise BadField("value", f"That is not a PostgreSQL URL. {_SHAPE}")
    try:
        parsed = psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise BadField("value", f"The URL is malformed. {_SHAPE}") from None
    parameters = {"port": str(DEFAULT_PORT)} | {name: str(value) for name, value in parsed.items()}
    for name, value in parameters.items():
        if name not in (*_PARTS, *_PARAMETERS) and (name, value) != ("sslrootcert", "system"):
            allowed = ", ".join(_PARAMETERS)
            remedy = "Give the certificate with --ca." if name == "sslrootcert" else f"It may set {allowed}."
            raise BadField("value", f"The URL may not set {name}. {remedy}")
    host = parameters.get("host", "")
    port = parameters["port"]
    has_one_host = bool(host) and not any(mark in host for mark in ",/@* ")
    if not has_one_host or not parameters.get("user") or not port.isdecimal() or not 0 < int(port) < 65536:
        raise BadField("value", f"The URL must name a user, and one host with a valid port. {_SHAPE}")
    return parameters
