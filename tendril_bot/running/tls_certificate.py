"""`tls.certificate`: reads the certificate that a host presents, which tool code cannot see."""

import asyncio
import json
import ssl
from datetime import UTC, datetime
from urllib.parse import urlsplit

from cryptography import x509

from tendril_bot.domain import Definition, Json, Refusal
from tendril_bot.domain.hosts import normalise_host
from tendril_bot.domain.tools import taking
from tendril_bot.running.built_ins import BuiltIn, Needs
from tendril_bot.running.context import RunContext
from tendril_bot.secrets.host_requests import resolve
from tendril_bot.settings import Settings

DEFAULT_PORT = 443
CONNECT_SECONDS = 10

TLS_CERTIFICATE = Definition(
    "tls.certificate",
    "Reads the TLS certificate of a `host` (or host:port): names, issuer, expiry, and whether it verifies.",
    triggers=("when does the SSL or TLS certificate of this site expire", "is this HTTPS certificate valid or trusted"),
    parameters=taking({"host": {"type": "string"}}, "host"),
)


def tls_certificate_built_in(settings: Settings) -> BuiltIn:
    async def needs(args: Json, _context: RunContext) -> Needs:
        host, port = _target(args["host"])
        settings.require_allowed(host, port)
        bracketed = f"[{host}]" if ":" in host else host
        return Needs(hosts=(f"{bracketed}:{port}",))

    async def run(args: Json, context: RunContext) -> str:
        host, port = _target(args["host"])
        # Before the name is looked up, since the look-up itself tells the name to somebody.
        await context.guard(host, port)
        addresses = await resolve(settings, host, port)
        context.contacted[host] = None
        tls = await asyncio.to_thread(ssl.create_default_context)
        problem = None
        try:
            certificate = await _presented(addresses, host, port, tls)
        except ssl.SSLCertVerificationError as error:
            problem = error.verify_message
            tls.check_hostname = False
            tls.verify_mode = ssl.CERT_NONE
            certificate = await _presented(addresses, host, port, tls)
        return json.dumps(
            {"host": host, "port": port, "verifies": not problem, "problem": problem} | _facts(certificate)
        )

    return BuiltIn(TLS_CERTIFICATE, run, needs)


def _target(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{normalise_host(text)}")
    if not parts.hostname or "*" in parts.hostname:
        raise Refusal("Name one host, such as example.com or example.com:8443.")
    return parts.hostname, parts.port or DEFAULT_PORT


async def _presented(addresses: list[str], host: str, port: int, tls: ssl.SSLContext) -> bytes:
    """Shakes hands with the first address that answers, sends nothing, and gives its certificate."""
    for address in addresses:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, writer = await asyncio.open_connection(address, port, ssl=tls, server_hostname=host)
        except ssl.SSLCertVerificationError:
            raise
        except ssl.SSLError:
            raise Refusal(f"The TLS handshake with {host} (port {port}) failed. Check the port.") from None
        except OSError:
            continue
        certificate: bytes = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.transport.abort()
        return certificate
    raise Refusal(f"{host} (port {port}) could not be connected to with TLS.")


def _facts(der: bytes) -> Json:
    try:
        certificate = x509.load_der_x509_certificate(der)
        names = [
            str(name.value)
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
        ]
        return {
            "subject": certificate.subject.rfc4514_string(),
            "issuer": certificate.issuer.rfc4514_string(),
            "names": names,
            "not_before": certificate.not_valid_before_utc.isoformat(),
            "not_after": certificate.not_valid_after_utc.isoformat(),
            "days_left": (certificate.not_valid_after_utc - datetime.now(UTC)).days,
        }
    except (ValueError, x509.InvalidVersion, x509.DuplicateExtension):
        raise Refusal("The host's certificate is malformed.") from None
