"""Work on outside text is linear. Each input here would take minutes or more if it were not."""

import asyncio
import html
import json
from contextlib import suppress
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from tendril_bot.domain import Refusal
from tendril_bot.gateway.server import Gateway
from tendril_bot.gateway.upstream import Upstream
from tendril_bot.sandbox import Job
from tendril_bot.sandbox.execution import explain, has_stack_trace, import_advice
from tendril_bot.sandbox.limits import exit_limit
from tendril_bot.sandbox.syntax import find_packages, find_unused_entry
from tendril_bot.settings import Settings
from tests.gateway.test_secrets import scrubber_of

HOLE = "{{secret:KEY}}"


def long_runs(pieces, size):
    """Text in which one short unit is repeated up to `size` characters, between a random start and end."""
    unit = strategies.lists(strategies.sampled_from(pieces), min_size=1, max_size=4).map("".join)
    return strategies.builds(lambda start, run, end: start + run * (size // len(run)) + end, unit, unit, unit)


TRACE = [" ", "\n", "    at ", "ext:", "^", "blob:", ":1", "error: ", "\x1b[", "    hint: ", "TypeError: ", "a"]


@given(long_runs(TRACE, 100_000))
def test_any_trace_is_explained_briefly(stderr):
    error = explain(stderr)
    assert 0 < len(error) < 9000
    assert not exit_limit(1, stderr) and not import_advice(stderr, error)
    assert has_stack_trace(f"{stderr}\n    at tool.ts:1:1")


def test_frames_that_match_in_many_ways_are_dropped_at_once():
    assert explain("Error: no\n^\n" + "    at ext: ext: ext: ext:\n" * 200) == "Error: no\n^"


def test_a_trace_has_no_colours_and_no_advice_for_operators():
    stderr = (
        'error: Uncaught \x1b[31mError\x1b[0m: no\n    hint: Run again with --unstable-kv,\n          or "deno.json".'
    )
    assert explain(stderr) == "Error: no"
    assert "Packages" not in explain('Deno has panicked.\nArgs: ["--cached-only"]')


CODE = ['import("npm:a")', ".a()", "export ", "(", "[", "{", "`${", "/", '"', "<", "a", ";", "\n", "main"]


@settings(max_examples=25)
@given(long_runs(CODE, 5000))
def test_any_code_gives_specifiers_or_a_refusal(code):
    with suppress(Refusal):
        assert find_packages(f"export {code}", Settings()) in ([], ["npm:a"])
    find_unused_entry(code)


def test_code_on_which_the_parser_is_quadratic_is_refused():
    with pytest.raises(Refusal, match="unclosed comment"):
        find_packages("export " + "/*\n" * 60_000, Settings())


def test_the_longest_good_code_is_parsed():
    code = 'f("🙂é", [1, 2]).g().h();\n' * 6000 + 'await import("npm:a")'
    assert find_packages(code, Settings()) == ["npm:a"]


@pytest.mark.parametrize("unit", ["a", "a/", "%41"])
def test_a_secret_that_repeats_itself_is_found_in_data_that_nearly_does(unit):
    secret = unit * 20_000 + "END"
    scrubber = scrubber_of(secret)
    filler = unit * 300_000 + "!"
    assert scrubber.text(f"{filler}{quote(secret, safe='')}") == f"{filler}{HOLE}"


ESCAPERS = [
    str,
    quote_plus,
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    html.escape,
    lambda text: "".join(letter if letter.isalnum() else f"&#{ord(letter)};" for letter in text),
]


@given(
    strategies.text('ab1 +/="<ü🙂-', min_size=1, max_size=30),
    strategies.sampled_from(ESCAPERS),
    strategies.lists(strategies.sampled_from(["%2F", "\\/", "&lt;", "%", " ", "x", "\n"]), max_size=20).map("".join),
    strategies.integers(1, 50),
)
def test_only_the_secret_is_replaced_among_other_escapes(middle, escape, filler, size):
    secret = f"key{middle}key"
    stream = scrubber_of(secret).stream()
    data = f"{filler}{escape(secret)}{filler}".encode()
    pieces = [stream.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert b"".join([*pieces, stream.finish()]).decode() == f"{filler}{HOLE}{filler}"


URL_PIECES = ["http://", "a", ".", "1", ":", "[", "]", "@", "%7B", "{{secret:", "}}", "?", "&", "=", "/", "ü", "xn--"]
BODY_PIECES = ["[", '{"tool":', '{"key":', '"args":', '"value":', '"a"', ",", "1", "}", "\\"]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(url=long_runs(URL_PIECES, 60_000), body=long_runs(BODY_PIECES, 60_000), is_call=strategies.booleans())
async def test_any_request_to_the_gateway_is_refused_briefly_and_in_words(tmp_path, url, body, is_call):
    upstream = Upstream(Settings())
    # With no hosts, nothing can leave.
    gateway = Gateway(Job("", {}, tmp_path, hosts=()), upstream, Settings())
    server = await asyncio.get_running_loop().create_server(lambda: gateway.accept("http"), "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    header = "tendril-call: 1" if is_call else f"tendril-url: {url[:30_000]}"
    head = f"POST / HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: {len(body)}\r\n{header}"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    reply = await reader.read()
    writer.close()
    server.close()
    await upstream.close()
    assert reply.startswith(b"HTTP/1.1 403") and len(reply) < 1000
    assert b"could not carry out" not in reply
