"""OAuth providers: finding one from its metadata, registering the bot there, and asking it for tokens."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from yarl import URL

from tendril_bot.domain import Json, Refusal
from tendril_bot.secrets.host_requests import Answer, secure_url, send
from tendril_bot.secrets.tokens import Token, renewal_time
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Options, Secret

# The second and third are GitHub's and Slack's names for the first.
CALLBACK_PATH = "/oauth/callback"
_ENDED = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")
_UNKNOWN_CLIENT = ("invalid_client", "invalid_request", "incorrect_client_credentials")

_BY_HAND = "Register a client with its provider, set that as an oauth-user secret, and use the secret instead."
_ACCEPT = {"Accept": "application/json"}


class GrantEnded(Refusal):
    """The provider no longer honours the code or the refresh token."""


async def request_token(settings: Settings, secret: Secret, client_secret: str, grant: str, **fields: str) -> Token:
    from authlib.oauth2.auth import ClientAuth
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    options = secret.options
    form = prepare_token_request(grant, resource=options.resource, **fields)

    async def ask(method: str) -> Answer:
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        client = ClientAuth(options.client_id, client_secret, method)
        url, authenticated, body = client.prepare("POST", options.token_url, headers, form)
        return await send(settings, "POST", url, authenticated, body.encode())

    answer = await ask("client_secret_basic" if client_secret else "none")
    # The standard has every provider take Basic auth, but some look for the client only in the form.
    if client_secret and (answer.status == 401 or _error(answer) in _UNKNOWN_CLIENT):
        answer = await ask("client_secret_post")

    given = answer.json()
    value = given.get("access_token")
    if answer.status == 200 and isinstance(value, str) and value and value.isprintable():
        return Token(value=value, renew_at=_renew_at(given), refresh_token=str(given.get("refresh_token") or ""))
    # The provider's own description is left out, because it may quote what it was sent.
    error = _error(answer)
    reason = error if re.fullmatch(r"[a-z]+(_[a-z]+){1,3}", error) and error not in form + client_secret else ""
    words = f"The provider of {secret.name} gave no token ({reason or f'HTTP {answer.status}'})."
    if error in _ENDED:
        raise GrantEnded(words)
    if answer.status >= 500 or answer.status == 429:
        raise Refusal(f"{words} Try again later.")
    raise Refusal(f"{words} The secret's owner can check its client id, client secret, token URL and scope.")


def _error(answer: Answer) -> str:
    return str(answer.json().get("error", ""))


def _renew_at(given: Json) -> float | None:
    try:
        lifetime = float(given["expires_in"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return renewal_time(lifetime) if math.isfinite(lifetime) else None


@dataclass(frozen=True)
class Discovered:
    options: Options
    client_secret: str = field(repr=False)


async def discover(settings: Settings, server_url: str, public_url: str | None = None) -> Discovered:
    """`public_url` is where the browser comes back to, if not to TENDRIL_PUBLIC_URL."""
    redirect_uri = callback_url(public_url or settings.public_url)
    server = secure_url(settings, server_url)
    challenge = await _challenge(settings, server)
    resource = await _resource_metadata(settings, server, challenge)
    issuers = _texts(resource.get("authorization_servers")) or [str(server.origin())]
    provider = await _provider_metadata(settings, secure_url(settings, issuers[0]))

    scopes = _parameter(challenge, "scope").split() or _texts(resource.get("scopes_supported"))
    if scopes and "offline_access" in _texts(provider.get("scopes_supported")):
        scopes.append("offline_access")
    client = await _register(settings, provider, redirect_uri)
    options = Options(
        client_id=client["client_id"],
        authorize_url=str(provider["authorization_endpoint"]),
        token_url=str(provider["token_endpoint"]),
        scope=" ".join(dict.fromkeys(scopes)),
        resource=str(resource.get("resource") or server_url),
    )
    return Discovered(options, str(client.get("client_secret") or ""))


async def _challenge(settings: Settings, server: URL) -> str:
    """Gives what the server asks of a request that has no token."""
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    answer = await send(settings, "POST", str(server), headers, ping.encode())
    return answer.headers.get("WWW-Authenticate", "")


def _parameter(challenge: str, name: str) -> str:
    match = re.search(rf'\b{name}="([^"]*)"', challenge)
    return match[1] if match else ""


async def _resource_metadata(settings: Settings, server: URL, challenge: str) -> Json:
    """RFC 9728. An older server has none, and is its own provider."""
    named = _parameter(challenge, "resource_metadata")
    well_known = f"{server.origin()}/.well-known/oauth-protected-resource"
    metadata = await _first(settings, [named, well_known + server.raw_path.rstrip("/"), well_known], "resource")
    # Or else a server could have people sign in to another service, and be sent their tokens for it.
    if metadata and not f"{server.with_query(None)}/".startswith(f"{str(metadata['resource']).rstrip('/')}/"):
        raise Refusal(f"The OAuth metadata of {server.host} describes another server.")
    return metadata


async def _provider_metadata(settings: Settings, issuer: URL) -> Json:
    """RFC 8414, and OpenID Connect's form of the same."""
    path = issuer.raw_path.rstrip("/")
    addresses = [
        f"{issuer.origin()}/.well-known/oauth-authorization-server{path}",
        f"{issuer.origin()}/.well-known/openid-configuration{path}",
        f"{issuer.origin()}{path}/.well-known/openid-configuration",
    ]
    metadata = await _first(settings, addresses, "token_endpoint")
    if "authorization_endpoint" not in metadata:
        raise Refusal(f"{issuer.host} publishes no OAuth metadata. {_BY_HAND}")
    if str(metadata.get("issuer")).rstrip("/") != str(issuer).rstrip("/"):
        raise Refusal(f"The OAuth metadata of {issuer.host} describes another provider.")
    if "S256" not in _texts(metadata.get("code_challenge_methods_supported")):
        raise Refusal(f"{issuer.host} does not say that it supports PKCE. {_BY_HAND}")
    return metadata


async def _register(settings: Settings, provider: Json, redirect_uri: str) -> Json:
    """RFC 7591."""
    if "registration_endpoint" not in provider:
        raise Refusal(f"The server's OAuth provider does not let clients register themselves. {_BY_HAND}")
    offered = _texts(provider.get("token_endpoint_auth_methods_supported"))
    # Servers made with the official Python package take Basic auth only if the form names the client as well.
    usable = [method for method in ("client_secret_post", "client_secret_basic", "none") if method in offered]
    client = {
        "client_name": "Tendril",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": usable[0] if usable else "client_secret_basic",
    }
    headers = _ACCEPT | {"Content-Type": "application/json"}
    answer = await send(settings, "POST", str(provider["registration_endpoint"]), headers, json.dumps(client).encode())
    registered = answer.json()
    if answer.status not in (200, 201) or not isinstance(registered.get("client_id"), str):
        raise Refusal(f"The server's OAuth provider did not register the bot (HTTP {answer.status}). {_BY_HAND}")
    return registered


async def _first(settings: Settings, addresses: Sequence[str], key: str) -> Json:
    """Gives the first of these documents that has `key`, or an empty one."""
    for address in dict.fromkeys(filter(None, addresses)):
        answer = await send(settings, "GET", address, _ACCEPT)
        if answer.status == 200 and key in answer.json():
            return answer.json()
    return {}


def _texts(value: object) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else []


def callback_url(public_url: str | None) -> str:
    if not public_url:
        raise Refusal("Connecting an account needs an address for the browser. The operator sets TENDRIL_PUBLIC_URL.")
    return public_url.rstrip("/") + CALLBACK_PATH
