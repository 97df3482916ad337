"""OAuth, against oidc-provider."""

import asyncio
import time
from contextlib import AsyncExitStack

import psycopg
import pytest

from tendril_bot.domain import LOCAL_WORKSPACE, Refusal
from tendril_bot.secrets import connections
from tendril_bot.secrets.connections import WrongCode
from tendril_bot.secrets.discovery import discover
from tendril_bot.secrets.errors import NotConnected
from tendril_bot.services import open_services
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Policy
from tendril_bot.webserver import callback_route, listening
from tests.cli.program import Program, tool
from tests.postgres import KEY, on_postgres
from tests.registry.cast import ADMIN, ANA, BEN, operator, public
from tests.secrets.desk import HOLE, request
from tests.secrets.provider import CLIENT_SECRET, visit

pytestmark = pytest.mark.outside

CALL = f"""const response = await fetch(args.url, {{ headers: {{ Authorization: "Bearer {HOLE}" }} }});
console.log((await response.json()).account);"""
NOTE_TRIES = """
CREATE TABLE tries (holder text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO tries VALUES (NEW.holder); RETURN NEW; END';
CREATE TRIGGER noting BEFORE INSERT ON locks FOR EACH ROW WHEN (NEW.name LIKE 'token:%') EXECUTE FUNCTION note();
"""


@pytest.fixture
async def desk(open_desk, provider, stack):
    desk = await open_desk(provider.host, bind="127.0.0.1", port=provider.bot_port)
    await stack.enter_async_context(listening(desk.services.settings, [callback_route(desk.vault.connections)]))
    return desk


@pytest.fixture
async def secret(desk, provider):
    return await desk.set(CLIENT_SECRET, provider.host, kind="oauth-user", options=provider.for_people)


async def connect(vault, provider, secret, caller, account):
    back = await provider.sign_in(await vault.connections.link(caller, secret, provider.bot_url), account)
    shown = await vault.connections.complete(back.query["state"], back.query["code"], back.query.get("iss"))
    await vault.connections.confirm(caller, secret, shown.code)


async def expire(vault, secret, holder):
    token = await vault.tokens.stored(secret, holder)
    await vault.tokens.replace(secret, holder, token.model_copy(update={"renew_at": time.time() - 1}))


async def account_of(desk, provider, person):
    [reply] = await desk.fetch(request(f"{provider.url}/api/me"), person=person)
    return reply.json["account"]


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.05)


async def test_client_credentials_become_one_token_that_code_never_sees(desk, provider):
    await desk.set(CLIENT_SECRET, provider.host, kind="oauth-client", options=provider.for_client)
    me = request(f"{provider.url}/api/me")
    replies = await desk.fetch(*[me] * 5, together=True)
    assert [reply.json for reply in replies] == [{"scope": "reports", "header": f"Bearer {HOLE}"}] * 5
    assert await provider.seen("grants") == ["client_credentials"]

    await provider.control("end_access")
    replies = await desk.fetch(*[me] * 3, together=True)
    assert [reply.json["header"] for reply in replies] == [f"Bearer {HOLE}"] * 3
    assert len(await provider.seen("grants")) == 2

    # A host that refuses every token costs one renewal in a run.
    replies = await desk.fetch(*[request(f"{provider.url}/api/refuse")] * 3)
    assert [reply.status for reply in replies] == [401] * 3
    assert len(await provider.seen("grants")) == 3

    stored = b"".join(path.read_bytes() for path in desk.services.settings.data_dir.rglob("*") if path.is_file())
    assert not [text for text in (CLIENT_SECRET, *await provider.seen("tokens")) if text.encode() in stored]

    await desk.set("dummy-mistyped", provider.host, kind="oauth-client", options=provider.for_client)
    [reply] = await desk.fetch(me)
    assert "gave no token (invalid_client)" in reply.text


async def test_each_person_acts_as_their_own_account(desk, provider, secret):
    await connect(desk.vault, provider, secret, public(ANA), "ana")
    with pytest.raises(NotConnected):
        await account_of(desk, provider, BEN)
    await connect(desk.vault, provider, secret, public(BEN), "ben")
    assert [await account_of(desk, provider, person) for person in (ANA, BEN)] == ["ana", "ben"]

    await desk.vault.connections.disconnect(public(BEN), secret)
    with pytest.raises(NotConnected):
        await account_of(desk, provider, BEN)

    details = {"kind": "oauth-user", "options": provider.for_people}
    await desk.set(None, provider.host, policy=Policy(open_reads=True), **details)
    assert await account_of(desk, provider, ANA) == "ana"
    # She agreed to act at these hosts, and at no others.
    await desk.set(CLIENT_SECRET, provider.host, "more.test", **details)
    with pytest.raises(NotConnected):
        await account_of(desk, provider, ANA)


async def test_a_link_works_once_and_only_for_the_person_who_asked(desk, provider, secret, monkeypatch):
    links = desk.vault.connections
    link = await links.link(public(ANA), secret, provider.bot_url)
    # Ben was forwarded Ana's link. That connects his account neither for him nor for her.
    code = await provider.code_for(link, "ben")
    with pytest.raises(WrongCode):
        await links.confirm(public(BEN), secret, code)
    assert not await links.is_connected(secret, ANA.id)
    assert not await links.is_connected(secret, BEN.id)

    status, page = await visit(await provider.sign_in(link, "ana"))
    assert (status, "already used" in page) == (400, True)

    for _ in range(connections.MAX_ATTEMPTS):
        with pytest.raises(Refusal, match=r"not the code|too often"):
            await links.confirm(public(ANA), secret, "guess")
    with pytest.raises(Refusal, match="No sign-in of yours"):
        await links.confirm(public(ANA), secret, code)

    code = await provider.code_for(await links.link(public(ANA), secret, provider.bot_url), "ana")
    await links.confirm(public(ANA), secret, f" {code[:3]} {code[3:]}")
    assert await account_of(desk, provider, ANA) == "ana"

    monkeypatch.setattr(connections, "LINK_MINUTES", 0)
    late = await links.link(public(BEN), secret, provider.bot_url)
    assert "expired" in (await visit(await provider.sign_in(late, "ben")))[1]


async def test_a_stop_loses_no_refresh_and_a_revoked_grant_asks_to_connect_again(desk, provider, secret):
    await connect(desk.vault, provider, secret, public(ANA), "ana")
    await expire(desk.vault, secret, ANA.id)
    await provider.control("hold")
    stopped = asyncio.create_task(account_of(desk, provider, ANA))

    async def refresh_has_arrived():
        return await provider.seen("arrived") == 2

    await until(refresh_has_arrived)
    stopped.cancel()
    await provider.control("release")
    assert await asyncio.gather(*(account_of(desk, provider, ANA) for _ in range(3))) == ["ana"] * 3
    assert await provider.seen("grants") == ["authorization_code", "refresh_token"]

    await provider.control("revoke")
    [reply] = await desk.fetch(request(f"{provider.url}/api/me"), person=ANA)
    assert "not connected, or no longer is" in reply.text
    with pytest.raises(NotConnected):
        await account_of(desk, provider, ANA)
    await connect(desk.vault, provider, secret, public(ANA), "ana")
    assert await account_of(desk, provider, ANA) == "ana"


async def test_two_processes_refresh_once_and_a_crash_loses_nothing(postgres_url, provider, tmp_path):
    shared = on_postgres(postgres_url) | {"private_hosts": provider.host}
    programs = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        program = Program(tmp_path / name)
        program.env |= {"TENDRIL_DATABASE_URL": postgres_url, "TENDRIL_SECRET_KEY": KEY}
        program.env |= {"TENDRIL_PRIVATE_HOSTS": provider.host}
        programs.append(program)
    await programs[0].store(tool("call", CALL, secrets=["KEY"]))
    caller = operator(LOCAL_WORKSPACE)

    def run(path):
        return "tools", "run", "call", f'{{"url": "{provider.url}/api/{path}"}}'

    async def both_want_a_token():
        with psycopg.connect(postgres_url) as connection:
            [wanting] = connection.execute("SELECT count(DISTINCT holder) FROM tries").fetchone()
        # The first to arrive was the sign-in.
        return wanting >= 2 and await provider.seen("arrived") >= 2

    async def token_is_in_use():
        return "hang" in await provider.seen("calls")

    async with AsyncExitStack() as stack:
        on_database = Settings(data_dir=tmp_path / "data", embedding_model="none", **shared)
        vault = (await stack.enter_async_context(open_services(on_database))).vault
        secret = await vault.set(
            caller, "KEY", CLIENT_SECRET, [provider.host], shared=True, kind="oauth-user", options=provider.for_people
        )
        await connect(vault, provider, secret, caller, "ana")
        await expire(vault, secret, caller.person.id)
        with psycopg.connect(postgres_url) as connection:
            connection.execute(NOTE_TRIES)
        await provider.control("hold")
        runs = asyncio.gather(*(program.ok(*run("me")) for program in programs))
        await until(both_want_a_token)
        await provider.control("release")
        assert [ended.out for ended in await runs] == ["ana\n"] * 2
        assert await provider.seen("arrived") == 2

        await expire(vault, secret, caller.person.id)
        # Leaving this block kills the process.
        async with programs[0].started(*run("hang")):
            await until(token_is_in_use)
        await expire(vault, secret, caller.person.id)
        assert (await programs[1].ok(*run("me"))).out == "ana\n"
        assert await provider.seen("grants") == ["authorization_code", *["refresh_token"] * 3]


async def test_the_operator_connects_at_a_terminal(provider, tmp_path):
    tendril = Program(tmp_path)
    tendril.env |= {"TENDRIL_PRIVATE_HOSTS": provider.host, "PORT": str(provider.bot_port)}
    await tendril.store(tool("call", CALL, secrets=["KEY"]))
    options = ["--kind", "oauth-user", "--host", provider.host, "--client-id", "tendril", "--scope", "openid"]
    options += ["--token-url", f"{provider.url}/token", "--authorize-url", f"{provider.url}/auth"]
    await tendril.ok("secrets", "set", "KEY", *options, stdin=CLIENT_SECRET)
    run = ("tools", "run", "call", f'{{"url": "{provider.url}/api/me"}}')
    assert "tendril secrets connect KEY" in await tendril.refused(*run)

    async with tendril.at_terminal("secrets", "connect", "KEY") as screen:
        await screen.sees("The code that the browser shows")
        link = next(word for word in screen.text.split() if word.startswith(provider.url))
        screen.type(f"{await provider.code_for(link, 'ana')}\r")
        await screen.sees("is connected")
        assert await screen.exit_code() == 0
    assert (await tendril.ok(*run)).out == "ana\n"


async def test_a_servers_provider_is_discovered_and_registered_with(open_desk, provider, site):
    desk = await open_desk(provider.host, site.host)
    path = "/.well-known/oauth-protected-resource/mcp"

    def describe(resource):
        metadata = f'{{"resource": "{resource}", "authorization_servers": ["{provider.url}"]}}'
        site.page(path, metadata)

    site.page("/mcp", "", status=401, headers={"WWW-Authenticate": 'Bearer scope="reports"'})
    describe(f"{site.url}/mcp")
    found = await discover(desk.services.settings, f"{site.url}/mcp", provider.bot_url)
    assert (found.options.token_url, found.options.scope) == (f"{provider.url}/token", "reports")
    assert found.options.client_id not in ("", "tendril") and found.client_secret
    await desk.vault.set(
        public(ADMIN), "KEY", found.client_secret, [site.host], shared=True, kind="oauth-user", options=found.options
    )

    describe("https://another.test/mcp")
    with pytest.raises(Refusal, match="describes another server"):
        await discover(desk.services.settings, f"{site.url}/mcp", provider.bot_url)


async def test_a_sign_in_that_another_provider_answers_gets_no_token(desk, provider):
    options = provider.for_people.model_copy(update={"issuer": provider.url})
    secret = await desk.set(CLIENT_SECRET, provider.host, kind="oauth-user", options=options)
    for iss in ({"iss": "https://another.test"}, {"iss": f"{provider.url}/"}, {}):
        back = await provider.sign_in(await desk.vault.connections.link(public(ANA), secret, provider.bot_url), "ana")
        status, page = await visit(back.without_query_params("iss").extend_query(iss))
        assert (status, "did not come from" in page) == (400, True)
    assert await provider.seen("grants") == []
    await connect(desk.vault, provider, secret, public(ANA), "ana")
    assert await account_of(desk, provider, ANA) == "ana"
