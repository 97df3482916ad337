"""The rules that all kinds of secret share, and secret URLs."""

import asyncio
import base64
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from tendril_bot.domain import Definition, Refusal
from tendril_bot.secrets import host_requests
from tendril_bot.secrets.authorizers import describe
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.secrets.discovery import discover
from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.vault import is_open_read
from tendril_bot.store.secrets import Options, Policy
from tests.registry.cast import ADMIN, ANA, BEN, dm, public
from tests.secrets.desk import HOLE, request

CLIENT = Options(client_id="id", token_url="https://login.test/token")
TOKEN = '{"access_token": "dummy-access-token", "expires_in": 3600}'


async def test_a_secret_url_is_called_and_never_shown(desk, site):
    secret = await desk.set(f"{site.url}/hooks/dummy-7f3a9c1e?sig=dummy%2Fsignature", kind="url")
    assert secret.hosts == ("127.0.0.1",)
    post = request(HOLE, "POST", "hello", authorization=None)
    assert "definition.writes" in (await desk.fetch(post))[0].text
    posted, misused = await desk.fetch(post, request(site.url), writes=True)
    assert [(seen.target, seen.body) for seen in site.seen] == [
        ("/hooks/dummy-7f3a9c1e?sig=dummy%2Fsignature", b"hello")
    ]
    assert posted.status == 200 and "dummy" not in posted.text
    assert "is of the kind url" in misused.text


async def test_a_post_that_is_refused_as_a_write_names_the_rule_that_would_make_it_a_read(desk, site):
    await desk.set("dummy", site.host)
    search, delete = await desk.fetch(request(f"{site.url}/v2/search?q=1", "POST"), request(site.url, "DELETE"))
    assert '--reads "POST /v2/search"' in search.text and "--reads" not in delete.text


async def test_a_token_goes_only_to_its_hosts_and_never_in_a_body(desk, site, other):
    site.page("/token", TOKEN)
    options = Options(client_id="id", token_url=f"{site.url}/token")
    await desk.set("dummy-client-secret", site.host, kind="oauth-client", options=options)
    in_body = request(site.url, "POST", "client_secret=%7B%7Bsecret%3AKEY%7D%7D", authorization=None)
    elsewhere, in_body = await desk.fetch(request(other.url), in_body, writes=True)
    assert "may be sent only to" in elsewhere.text
    assert "cannot go in a request's body" in in_body.text and "Put it in a header" in in_body.text
    assert site.seen == other.seen == []

    site.page("/leak", "dummy-client-secret dummy-access-token")
    redirected, leak = await desk.fetch(request(f"{site.url}/redirect?to={other.url}"), request(f"{site.url}/leak"))
    assert site.seen[1].headers["authorization"] == "Bearer dummy-access-token"
    assert "authorization" not in redirected.json["headers"]
    assert leak.text == f"{HOLE} {HOLE}"


async def test_token_and_discovery_requests_pass_the_address_checks(open_desk, open_site, authority, site, monkeypatch):
    login = await open_site(authority.issue_cert("localhost"))
    login.page("/token", TOKEN)

    async def reply(desk, path="/token"):
        options = Options(client_id="id", token_url=login.url + path)
        await desk.set("dummy-client-secret", site.host, kind="oauth-client", options=options)
        return (await desk.fetch(request(site.url)))[0]

    unlisted = await open_desk(site.host)
    assert "private address" in (await reply(unlisted)).text
    with pytest.raises(Refusal, match="private address"):
        await discover(unlisted.services.settings, login.url, "https://bot.test")
    strict = await open_desk(site.host, login.host, allowed_hosts=(site.host,))
    assert "TENDRIL_ALLOWED_HOSTS" in (await reply(strict)).text
    assert login.seen == []

    listed = await open_desk(site.host, login.host)
    assert "HTTP 307" in (await reply(listed, f"/redirect?status=307&to={site.url}")).text
    login.page("/endless", "x" * (host_requests.MAX_ANSWER_BYTES + 1))
    assert "more than 256 KB" in (await reply(listed, "/endless")).text
    login.page("/quoting", '{"error": "bad dummy-client-secret", "error_description": "dummy"}', status=400)
    assert "gave no token (HTTP 400)" in (await reply(listed, "/quoting")).text
    assert site.seen == []
    assert (await reply(listed)).status == 200

    monkeypatch.setattr(host_requests, "TIMEOUT_SECONDS", 0.1)
    login.routes["/silent"] = lambda _: asyncio.Event().wait()
    assert "did not answer within" in (await reply(listed, "/silent")).text


async def test_a_mistake_names_its_field_and_never_quotes_the_value(desk):
    database = "postgresql://me:dummy-password@db.test/sales"
    for field, value, hosts, details in (
        ("kind", "dummy", ["a.test"], {"kind": "oauth"}),
        ("client_id", "dummy", ["a.test"], {"options": CLIENT}),
        ("authorize_url", "dummy", ["a.test"], {"kind": "oauth-user", "options": CLIENT}),
        (
            "token_url",
            "dummy",
            ["a.test"],
            {"kind": "oauth-client", "options": Options(client_id="id", token_url="http://login.test")},
        ),
        ("client_id", "dummy", ["a.test"], {"kind": "oauth-client", "options": Options(client_id="x" * 2001)}),
        ("value", "dummy" * 1601, ["a.test"], {}),
        ("value", "http://a.test/dummy", [], {"kind": "url"}),
        ("hosts", "https://a.test/dummy", ["b.test"], {"kind": "url"}),
        ("value", "mysql://me:dummy@db.test", [], {"kind": "postgres"}),
        ("value", "postgresql://me:dummy@a@dummy/b@db.test", [], {"kind": "postgres"}),
        ("value", f"{database}?hostaddr=127.0.0.1", [], {"kind": "postgres"}),
        ("value", f"{database}?passfile=file", [], {"kind": "postgres"}),
        ("ca", database, [], {"kind": "postgres", "options": Options(ca="ca.pem")}),
        ("reads", "dummy", ["a.test"], {"policy": Policy(reads=("/search",))}),
        ("reads", "dummy", ["a.test"], {"policy": Policy(reads=("POST /" + "x" * 200,))}),
        ("channels", "dummy", ["a.test"], {"policy": Policy(channels=("#general",))}),
        ("users", "dummy", ["a.test"], {"policy": Policy(users=tuple(f"U{number}" for number in range(101)))}),
    ):
        with pytest.raises(BadField) as refusal:
            await desk.set(value, *hosts, **details)
        assert refusal.value.field == field, refusal.value
        assert "dummy" not in str(refusal.value)
    assert (await desk.set(database, kind="postgres")).hosts == ("db.test",)


async def test_a_policy_says_where_and_for_whom_a_secret_works(desk):
    async def works(caller):
        return "KEY" in await desk.vault.usable(caller)

    with_outsiders = replace(public(ANA), has_outsiders=True)
    await desk.set("dummy", "a.test")
    assert [await works(public(ANA)), await works(with_outsiders)] == [True, False]

    await desk.set(None, "a.test", policy=Policy(channels=("<#CPUBLIC|public>",), users=(ANA.id,)))
    assert await works(public(ANA)) and await works(with_outsiders)
    for caller in (public(BEN), public(ADMIN), dm(ANA), replace(public(ANA), posts_to="COTHER")):
        with pytest.raises(Refusal, match="works only"):
            await desk.vault.named(caller, ["KEY"], needed_by="a tool")

    with pytest.raises(Refusal, match="enter its value again"):
        await desk.set(None, "another.test")


async def test_a_secret_that_is_set_again_keeps_what_is_not_named(desk):
    policy = Policy(open_reads=True, reads=("POST /search",), channels=("C1",), users=("U1",), approvers=("U2",))
    first = await desk.set("dummy", "a.test", kind="oauth-client", options=CLIENT, allow_in_query=True, policy=policy)
    rotated = await desk.set("dummy-new")
    assert (rotated.id, rotated.policy) == (first.id, policy) and rotated.has_reach_of(first)

    moved = await desk.set("dummy", "b.test", policy=Policy(users=()))
    assert moved.policy == Policy(channels=("C1",), approvers=("U2",))


async def test_an_edit_keeps_the_owner_unless_they_are_deactivated(desk):
    await desk.set("dummy", "a.test")
    gone = set()

    async def is_active(person):
        return person not in gone

    other_admin = replace(public(replace(BEN, is_admin=True)), lookup=SimpleNamespace(is_active=is_active))
    assert (await desk.vault.set(other_admin, "KEY", None, ["a.test"], shared=True)).owner == ADMIN.id
    gone.add(ADMIN.id)
    await desk.vault.set(other_admin, "KEY", None, ["a.test"], shared=True)
    assert [secret.owner for secret in await desk.vault.named(other_admin, ["KEY"], needed_by="a tool")] == [BEN.id]


async def test_the_model_is_told_who_approves_and_whether_a_secret_is_personal(desk):
    shared = describe(await desk.set("dummy", "a.test", policy=Policy(approvers=("U2", "U3"))))
    own = describe(await desk.vault.set(dm(ANA), "KEY", "dummy", ["a.test"], shared=False))
    assert "never the asker: <@U2>, <@U3>" in shared and "Personal" not in shared
    assert "Personal" in own and "never the asker" not in own


async def test_open_reads_do_not_reach_a_bucket_that_only_a_wildcard_names(desk):
    secret = await desk.set("dummy", "*.amazonaws.com", "ours.s3.amazonaws.com", policy=Policy(open_reads=True))
    hosts = ["ce.us-east-1.amazonaws.com", "ours.s3.amazonaws.com", "theirs.s3.amazonaws.com", "*.amazonaws.com"]
    opened = [is_open_read(secret, Definition("tool", "Reads.", hosts=(host,))) for host in hosts]
    assert opened == [True, True, False, False]


def test_every_key_that_openssl_makes_works(settings):
    def cipher(key):
        return Cipher(settings.model_copy(update={"secret_key": SecretStr(key)}))

    for seed in range(50):
        key = random.Random(seed).randbytes(32)
        sealed = cipher(base64.b64encode(key).decode()).encrypt("dummy")
        assert cipher(base64.urlsafe_b64encode(key).decode()).decrypt(sealed) == "dummy"
    with pytest.raises(Refusal, match="32 bytes in base64"):
        cipher("too-short").encrypt("dummy")
