import base64
import gzip
import html
import json
import zlib
from urllib.parse import quote, quote_plus

import pytest
from aiohttp import web
from hypothesis import given, strategies
from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.gateway.scrub import Scrubber
from tests.gateway.conftest import VALUE
from tests.registry.cast import ADMIN, public

HOLE = "{{secret:KEY}}"
FETCH = """
    const response = await fetch(args.url, args.init);
    console.log(response.statusText, JSON.stringify([...response.headers]), await response.text());
"""


def scrubber_of(secret):
    scrubber = Scrubber()
    scrubber.add(secret, HOLE)
    return scrubber


def call(url, method="GET", **headers):
    return {"url": url, "init": {"method": method, "headers": {"X-Key": f"Token {HOLE}"} | headers}}


async def test_the_host_gets_the_secret_and_its_echo_is_scrubbed(online, key, site):
    output = await online.output(FETCH, call(site.url), **await key(site))
    assert site.seen[0].headers["x-key"] == f"Token {VALUE}"
    assert f"Token {HOLE}" in output and "hunter2" not in output


@pytest.mark.parametrize(
    "request_code",
    [
        f'fetch(args.url, {{ headers: {{ Authorization: "Basic " + btoa("me:{HOLE}") }} }})',
        f'fetch(args.url.replace("//", "//me:" + encodeURIComponent("{HOLE}") + "@"))',
    ],
)
async def test_basic_auth(online, key, site, request_code):
    echo = await online.json(f"console.log(await (await {request_code}).text())", {"url": site.url}, **await key(site))
    sent, echoed = (base64.b64decode(each["authorization"][6:]) for each in (site.seen[0].headers, echo["headers"]))
    assert (sent.decode(), echoed.decode()) == (f"me:{VALUE}", f"me:{HOLE}")


@pytest.mark.parametrize("written", [HOLE, quote(HOLE, safe="")])
async def test_a_query_needs_the_secrets_permission(online, key, site, written):
    args = {"url": f"{site.url}/?a=1&flag&key={written}"}
    assert "may not go in a URL" in await online.error(FETCH, args, **await key(site))
    assert "hunter2" not in await online.output(FETCH, args, **await key(site, in_query=True))
    assert [seen.target for seen in site.seen] == [f"/?a=1&flag&key={quote(VALUE, safe='')}"]


async def test_refusals_say_what_to_change_and_send_nothing(online, key, site, other):
    assert "definition.secrets" in await online.error(FETCH, call(site.url))
    assert f"only to {site.host}" in await online.error(FETCH, call(other.url), **await key(site))
    assert "path" in await online.error(FETCH, {"url": f"{site.url}/{HOLE}"}, **await key(site, in_query=True))
    for write in (call(site.url, "POST"), call(site.url, **{"X-HTTP-Method-Override": "DELETE"})):
        assert "definition.writes" in await online.error(FETCH, write, **await key(site))
    assert site.seen == other.seen == []


async def test_a_tool_that_writes_may_post_but_a_placeholder_in_its_body_is_an_error(online, key, site):
    args = call(site.url, "POST")
    args["init"]["body"] = "plain"
    await online.output(FETCH, args, **await key(site, writes=True))
    args["init"]["body"] = HOLE
    assert "Put it in a header" in await online.error(FETCH, args, **await key(site, writes=True))
    assert [(seen.headers["x-key"], seen.body) for seen in site.seen] == [(f"Token {VALUE}", b"plain")]


async def test_a_public_host_gets_a_secret_only_over_https(vault):
    secret = await vault.set(public(ADMIN), "KEY", VALUE, ["a.test"], shared=True)

    async def sent(url):
        request = await vault.authorize(public(ADMIN), secret, Outgoing("GET", URL(url), CIMultiDict()), Scrubber())
        return request.headers["authorization"]

    assert await sent("https://a.test") == f"Bearer {VALUE}"
    with pytest.raises(Refusal, match="only over HTTPS"):
        await sent("http://a.test")


async def test_each_redirect_is_judged_anew(online, key, site, other):
    args = call(f"{site.url}/redirect?to={other.url}")
    await online.output(FETCH, args, **await key(site))
    await online.output(FETCH, args, **await key(site, other))
    assert [seen.headers.get("x-key") for seen in other.seen] == [None, f"Token {VALUE}"]


async def test_a_redirect_cannot_carry_the_secret_away_in_its_address(online, key, site, other):
    site.page("/", None, status=302, headers={"Location": f"{other.url}/?key={quote(VALUE)}"})
    error = await online.error(FETCH, call(site.url), **await key(site, in_query=True))
    assert "may be sent only to" in error and "hunter2" not in error
    assert other.seen == []


@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("identity", bytes)]
)
async def test_bodies_and_headers_are_scrubbed(online, key, site, encoding, pack):
    body = pack(f"{VALUE}.".encode() * 20_000)
    site.page("/", body, headers={"Content-Encoding": encoding, "X-Echo": VALUE})
    output = await online.output(FETCH, call(site.url), **await key(site))
    assert output.count(HOLE) == 20_001 and "hunter2" not in output


@pytest.mark.parametrize("encoding", ["compress", "gzip, gzip", "br"])
async def test_a_body_that_cannot_be_scrubbed_is_withheld(online, key, site, encoding):
    site.page("/", VALUE.encode(), headers={"Content-Encoding": encoding})
    result = await online.run(FETCH, call(site.url), **await key(site))
    assert not result.ok and "hunter2" not in result.output + result.error


async def test_errors_and_logs_do_not_hold_the_secret(online, key, site, vault, caplog, capsys):
    async def hang_up(request):
        request.transport.write(f"{VALUE}\r\n\r\n".encode())
        request.transport.close()
        return web.Response()

    site.routes["/"] = hang_up
    caplog.set_level("WARNING")
    errors = [await online.error(FETCH, {"url": f"{site.url}/?key={HOLE}"}, **await key(site, in_query=True))]
    with pytest.raises(Refusal) as two_lines:
        await vault.set(public(ADMIN), "KEY", "hunter2\nmore", [site.host], shared=True)
    errors.append(str(two_lines.value))
    assert "failed" in errors[0] and "one line" in errors[1]
    assert "hunter2" not in "".join([*errors, caplog.text, *capsys.readouterr()])


ENCODINGS = [
    VALUE,
    quote(VALUE),
    quote_plus(VALUE),
    quote(quote(VALUE)),
    html.escape(VALUE),
    json.dumps(VALUE)[1:-1],
    json.dumps(VALUE)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    VALUE.encode().hex(),
    base64.urlsafe_b64encode(VALUE.encode()).decode().rstrip("="),
]


@given(strategies.sampled_from(ENCODINGS), strategies.text("hunt \n", max_size=400), strategies.integers(1, 200))
def test_scrubbing_does_not_depend_on_chunk_borders(encoded, filler, size):
    stream = scrubber_of(VALUE).stream()
    data = f"{filler}{encoded}{filler}!{encoded}".encode()
    pieces = [stream.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert b"".join([*pieces, stream.finish()]).decode() == f"{filler}{HOLE}{filler}!{HOLE}"


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_secret_inside_longer_base64_is_scrubbed(before):
    encoded = base64.b64encode(f"xyz{before}{VALUE} and more".encode()).decode()
    start, end = scrubber_of(VALUE).text(encoded).split(HOLE)
    assert len(start) <= 7 and len(end) <= 16


@given(strategies.lists(strategies.sampled_from(["a", "ü", " ", "\\", "%", "%25", "&", "&amp;", "/", '"']), min_size=1))
def test_a_secret_of_any_characters_is_scrubbed(pieces):
    secret = f"<{''.join(pieces)}>"
    scrubber = scrubber_of(secret)
    for echo in (secret, json.dumps(secret)[1:-1], quote(secret), html.escape(secret)):
        assert scrubber.text(echo) == HOLE


def test_a_whole_event_is_not_held_back():
    assert scrubber_of(VALUE).stream().feed(b"data: hunt\n\n") == b"data: hunt\n\n"
