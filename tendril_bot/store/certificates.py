"""How a PostgreSQL server proves who it is: the bot's own database, and those of secrets."""

import base64
import hashlib
import os
import re
import socket
import ssl
import tempfile
from pathlib import Path
from urllib.parse import quote, urlencode

from tendril_bot.domain import Refusal
from tendril_bot.domain.hosts import is_public
from tendril_bot.settings import Settings

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")
_ENCRYPTED = ("require", "verify-ca", "verify-full")


def certificates_in(text: str) -> str:
    """Gives the certificates as clean PEM, whatever became of their line breaks. A key among them is left out."""
    try:
        bodies = _PEM.findall(text.replace("\\n", "\n"))
        pem = "".join(ssl.DER_cert_to_PEM_cert(base64.b64decode(body)) for body in bodies)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ValueError, ssl.SSLError):
        raise Refusal("That is no whole certificate in PEM form, which begins -----BEGIN CERTIFICATE-----.") from None
    return pem


def tls_parameters(given: dict[str, str], ca: str, may_be_plain: bool, settings: Settings) -> dict[str, str]:
    """Gives what libpq needs besides, so that a connection which must be encrypted is also verified.

    `ca` is a private authority, as PEM. `sslmode=verify-ca` pins the server to it, under any name.
    """
    mode = given.get("sslmode")
    root = _stored(ca, settings) if ca else given.get("sslrootcert", "system")
    if may_be_plain and not ca and mode not in _ENCRYPTED and given.get("sslrootcert") != "system":
        return {}
    if root == "system":
        # psycopg brings an OpenSSL of its own, which does not know where this system keeps its certificates.
        return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
    return {"sslmode": "verify-ca" if mode == "verify-ca" else "verify-full", "sslrootcert": root}


def verified_url(url: str, settings: Settings) -> str:
    """Gives the URL of the bot's own database with its `tls_parameters`. Blocking."""
    from psycopg.conninfo import conninfo_to_dict

    from tendril_bot.store.postgres import parse_url

    given = _libpq_defaults() | {name: str(value) for name, value in conninfo_to_dict(parse_url(url)).items()}
    hosts = (given.get("hostaddr") or given.get("host", "")).split(",")
    may_be_plain = given.get("sslmode") == "disable" or not any(map(_has_public_address, hosts))
    added = tls_parameters(given, _own_authority(settings), may_be_plain, settings)
    if not added:
        return url
    return url.rstrip("?&") + ("&" if "?" in url.rstrip("?") else "?") + urlencode(added, quote_via=quote)


def _libpq_defaults() -> dict[str, str]:
    usual_root = Path("~/.postgresql/root.crt").expanduser()
    defaults = {
        "sslmode": os.environ.get("PGSSLMODE"),
        "sslrootcert": os.environ.get("PGSSLROOTCERT") or (str(usual_root) if os.path.exists(usual_root) else ""),
    }
    return {name: value for name, value in defaults.items() if value}


def _has_public_address(host: str) -> bool:
    if not host or host.startswith(("/", "@")):
        return False
    try:
        return any(is_public(str(entry[4][0])) for entry in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return True


def _own_authority(settings: Settings) -> str:
    text = settings.database_ca
    if not text:
        return ""
    try:
        return certificates_in(text if "-----" in text else Path(text).expanduser().read_text(errors="replace"))
    except OSError as error:
        raise Refusal(f"TENDRIL_DATABASE_CA names a file that cannot be read ({error.strerror}).") from None
    except Refusal as refusal:
        raise Refusal(f"TENDRIL_DATABASE_CA: {refusal}") from None


def _stored(pem: str, settings: Settings) -> str:
    """libpq takes an authority only from a file."""
    path = settings.data_dir / "cache" / "authorities" / f"{hashlib.sha256(pem.encode()).hexdigest()}.pem"
    if not path.exists():
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(pem)
        os.replace(draft.name, path)
    return str(path)
