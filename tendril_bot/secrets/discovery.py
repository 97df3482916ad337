"""Finds an MCP server's OAuth provider, and makes the bot its client. The MCP package makes this slow to import."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import httpx2
from mcp.client.auth import OAuthFlowError, utils
from mcp.shared.auth import OAuthMetadata, ProtectedResourceMetadata
from mcp.shared.auth_utils import check_resource_allowed
from pydantic import BaseModel, ValidationError

from tendril_bot.domain import Refusal
from tendril_bot.secrets.connections import client_metadata, client_url
from tendril_bot.secrets.host_requests import Answer, secure_url, send
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Options

Metadata = TypeVar("Metadata", bound=BaseModel)

_BY_HAND = "Register a client with its provider, set that as an oauth-user secret, and use the secret instead."


@dataclass(frozen=True)
class Discovered:
    options: Options
    client_secret: str = field(repr=False)


async def discover(settings: Settings, server_url: str, public_url: str | None = None) -> Discovered:
    """`public_url` is where the browser comes back to, if not to TENDRIL_PUBLIC_URL."""
    server = secure_url(settings, server_url)
    refusal = await _post(settings, server_url, {"jsonrpc": "2.0", "id": 1, "method": "ping"})
    header = refusal.headers.get("WWW-Authenticate", "").encode(errors="replace")
    challenge = httpx2.Response(401, headers=[(b"WWW-Authenticate", header)])

    named = utils.extract_resource_metadata_from_www_auth(challenge)
    addresses = utils.build_protected_resource_metadata_discovery_urls(named, server_url)
    resource = await _first(settings, addresses, ProtectedResourceMetadata)
    # Or else a server could have people sign in to another service, and be sent their tokens for it.
    if resource and not check_resource_allowed(server_url, str(resource.resource)):
        raise Refusal(f"The OAuth metadata of {server.host} describes another server.")
    # An older server has no such metadata, and is its own provider.
    provider = await _provider(settings, str(resource.authorization_servers[0] if resource else server.origin()))

    scope = utils.get_client_metadata_scopes(utils.extract_scope_from_www_auth(challenge), resource)
    if scope and "offline_access" in (provider.scopes_supported or ()):
        scope = utils.union_scopes(scope, "offline_access")
    client_id, client_secret = await _client(settings, provider, public_url or settings.public_url)
    options = Options(
        client_id=client_id,
        authorize_url=str(provider.authorization_endpoint),
        token_url=str(provider.token_endpoint),
        scope=scope or "",
        resource=str(resource.resource) if resource else server_url,
        issuer=str(provider.issuer),
    )
    return Discovered(options, client_secret)


async def require_issuer(settings: Settings, issuer: str, iss: str | None) -> None:
    """Refuses a sign-in that another provider answered, whose code would go to this one's token URL (RFC 9207)."""
    try:
        utils.validate_authorization_response_iss(iss, await _provider(settings, issuer))
    except OAuthFlowError:
        raise Refusal(f"The answer to the sign-in did not come from {issuer}, so nothing was connected.") from None


async def _provider(settings: Settings, issuer: str) -> OAuthMetadata:
    host = secure_url(settings, issuer).host
    addresses = utils.build_oauth_authorization_server_metadata_discovery_urls(issuer, issuer)
    provider = await _first(settings, addresses, OAuthMetadata)
    if provider is None:
        raise Refusal(f"{host} publishes no OAuth metadata. {_BY_HAND}")
    if not utils.issuers_match(str(provider.issuer), issuer):
        raise Refusal(f"The OAuth metadata of {host} describes another provider.")
    return provider


async def _client(settings: Settings, provider: OAuthMetadata, public_url: str | None) -> tuple[str, str]:
    """Gives the bot's client id and secret at this provider."""
    if "S256" not in (provider.code_challenge_methods_supported or ()):
        raise Refusal(f"{provider.issuer.host} does not say that it supports PKCE. {_BY_HAND}")
    own_url = client_url(public_url or "")
    if utils.is_valid_client_metadata_url(own_url) and utils.should_use_client_metadata_url(provider, own_url):
        return own_url, ""
    if provider.registration_endpoint is None:
        needed = _BY_HAND
        if provider.client_id_metadata_document_supported:
            needed = "Set TENDRIL_PUBLIC_URL to an https:// address that it can reach."
        raise Refusal(f"The server's OAuth provider does not let clients register themselves. {needed}")
    offered = provider.token_endpoint_auth_methods_supported or ()
    # Servers made with the official Python package take Basic auth only if the form names the client as well.
    usable = [method for method in ("client_secret_post", "client_secret_basic", "none") if method in offered]
    metadata = client_metadata(public_url, usable[0] if usable else "client_secret_basic")
    answer = await _post(settings, str(provider.registration_endpoint), metadata)
    client = answer.json()
    if answer.status not in (200, 201) or not isinstance(client.get("client_id"), str):
        raise Refusal(f"The server's OAuth provider did not register the bot (HTTP {answer.status}). {_BY_HAND}")
    return client["client_id"], str(client.get("client_secret") or "")


async def _post(settings: Settings, address: str, body: object) -> Answer:
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    return await send(settings, "POST", address, headers, json.dumps(body).encode())


async def _first(settings: Settings, addresses: Sequence[str], kind: type[Metadata]) -> Metadata | None:
    for address in dict.fromkeys(addresses):
        answer = await send(settings, "GET", address, {"Accept": "application/json"})
        if answer.status == 200:
            with suppress(ValidationError):
                return kind.model_validate_json(answer.body)
    return None
