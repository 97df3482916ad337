"""The dialects of hosted OAuth providers, from stand-ins that refuse what each is reported to refuse."""

import json
import time

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.secrets.discovery import discover, require_issuer
from tendril_bot.secrets.errors import NotConnected
from tendril_bot.secrets.tokens import Token
from tendril_bot.store.secrets import Options
from tendril_bot.webserver import client_route, listening
from tests.registry.cast import ANA, public
from tests.secrets.desk import request
from tests.secrets.programs import free_port

GRANTED = 200, {"access_token": "dummy-new", "expires_in": 3600}


def serve_tokens(site, answer):
    """`answer` gets the form of a token request, and gives a status and a body."""

    async def handle(_):
        status, body = answer(URL(f"?{site.seen[-1].body.decode()}", encoded=True).query)
        return web.json_response(body, status=status)

    site.routes["/token"] = handle
    return {"client_id": "id", "token_url": f"{site.url}/token"}


async def refreshed(desk, site, answer, **more):
    """Gives the person's token after a refresh."""
    options = Options(**serve_tokens(site, answer), authorize_url=f"{site.url}/auth", **more)
    secret = await desk.set("dummy-secret", site.host, kind="oauth-user", options=options)
    expired = Token(value="dummy-old", renew_at=time.time() - 1, refresh_token="dummy-refresh")
    await desk.vault.tokens.replace(secret, ANA.id, expired)
    await desk.vault.named(public(ANA), ["KEY"], needed_by="a tool")
    return (await desk.vault.tokens.stored(secret, ANA.id)).value


def hubspot(then, **vague):
    return lambda form: then if "client_secret" in form else (400, {"status": "BAD_CLIENT_ID"} | vague)


async def test_a_dead_grant_asks_to_connect_again_and_a_wrong_app_does_not(desk, site):
    for answer in (
        lambda _: (403, {"error": "invalid_grant"}),
        lambda _: (403, {"error": "unauthorized_client", "error_description": "refresh_token is invalid"}),
        lambda _: (400, {"error": "interaction_required", "error_description": "AADSTS50076"}),
        hubspot((400, {"status": "BAD_REFRESH_TOKEN"})),
        hubspot((400, {"status": "BAD_REFRESH_TOKEN", "error": "invalid_request"})),
    ):
        with pytest.raises(NotConnected):
            await refreshed(desk, site, answer)
    with pytest.raises(Refusal, match=r"\(unauthorized_client\). The secret's owner can check"):
        await refreshed(desk, site, lambda _: (400, {"error": "unauthorized_client", "error_description": "AADSTS7"}))


async def test_a_refresh_works_where_the_client_must_be_in_the_form_or_the_resource_must_not(desk, site):
    for answer in (
        hubspot(GRANTED),
        hubspot(GRANTED, error="invalid_request"),
        lambda form: (400, {"error": "invalid_target"}) if "resource" in form else GRANTED,
        lambda form: (400, {"error": "invalid_request"}) if "resource" in form else GRANTED,
        lambda form: GRANTED if "resource" in form else (400, {"error": "invalid_target"}),
    ):
        assert await refreshed(desk, site, answer, resource="https://api.test") == "dummy-new"


async def test_auth0_is_told_the_audience(desk, site):
    def auth0(form):
        return GRANTED if form.get("audience") == "https://api.test" else (403, {"error": "access_denied"})

    client = serve_tokens(site, auth0)
    await desk.set("dummy-secret", site.host, kind="oauth-client", options=Options(**client))
    assert "scope and audience" in (await desk.fetch(request(site.url)))[0].text
    await desk.set("dummy-secret", options=Options(audience="https://api.test"))
    assert (await desk.fetch(request(site.url)))[0].status == 200

    options = Options(**client, authorize_url=f"{site.url}/auth", audience="https://api.test")
    secret = await desk.set("", site.host, kind="oauth-user", options=options)
    link = await desk.vault.connections.link(public(ANA), secret, "https://bot.test")
    assert URL(link).query["audience"] == "https://api.test"


def publish(site, **more):
    endpoints = {"authorization_endpoint": f"{site.url}/auth", "token_endpoint": f"{site.url}/token"}
    metadata = {"issuer": site.url, "code_challenge_methods_supported": ["S256"]} | endpoints | more
    site.page("/.well-known/oauth-authorization-server", json.dumps(metadata))


async def test_the_bot_registers_as_native_only_on_loopback(desk, site):
    publish(site, registration_endpoint=f"{site.url}/register")
    site.page("/register", '{"client_id": "new"}', status=201)
    for public_url, application_type in (("http://127.0.0.1:3000", "native"), ("https://bot.test", "web")):
        found = await discover(desk.services.settings, f"{site.url}/mcp", public_url)
        assert json.loads(site.seen[-1].body)["application_type"] == application_type
        assert (found.options.client_id, found.options.issuer) == ("new", site.url)
    # This provider does not promise to name itself.
    await require_issuer(desk.services.settings, site.url, None)
    with pytest.raises(Refusal, match="did not come from"):
        await require_issuer(desk.services.settings, site.url, "https://another.test")


async def test_a_provider_that_reads_client_metadata_is_given_its_address(open_desk, site):
    port = free_port()
    settings = (await open_desk(site.host, public_url="https://bot.test/", bind="127.0.0.1", port=port)).vault.settings
    publish(site, client_id_metadata_document_supported=True)
    found = await discover(settings, f"{site.url}/mcp")
    served = f"http://127.0.0.1:{port}{URL(found.options.client_id).path}"
    async with listening(settings, [client_route(settings)]), aiohttp.request("GET", served) as response:
        document = await response.json()
    assert document["client_id"] == found.options.client_id == "https://bot.test/oauth/client.json"
    assert (document["client_name"], document["redirect_uris"]) == ("Tendril", ["https://bot.test/oauth/callback"])
    with pytest.raises(Refusal, match="Set TENDRIL_PUBLIC_URL"):
        await discover(settings, f"{site.url}/mcp", "http://127.0.0.1:3000")
