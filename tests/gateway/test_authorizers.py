"""The authorizers and the guard that a job brings, and secrets that are whole URLs."""

import base64
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiohttp import web
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import Passage
from tendril_bot.sandbox import Job
from tests.gateway.conftest import VALUE
from tests.registry.cast import ADMIN, public

HOOK = "{{secret:HOOK}}"
PATH = "/hooks/hunter2-0123456789"
SHOW = """
    const response = await fetch(args.url, args.init);
    const { url, status, redirected } = response;
    const text = await response.text();
    console.log(JSON.stringify({ url, status, redirected, headers: [...response.headers], text }));
"""


class Stamp:
    """Adds a header with a new secret, and keeps what it saw."""

    def __init__(self, value):
        self.value = value
        self.builds = 0
        self.seen = []

    def build(self, scrubber):
        self.builds += 1
        self.scrubber = scrubber
        return self

    async def authorize(self, request):
        self.seen.append(request)
        if request.body == b"forbidden":
            raise Refusal("Not with that body.")
        self.scrubber.add(self.value, "{{secret:STAMP}}")
        headers = request.headers.copy()
        headers["X-Stamp"] = headers.get("X-Stamp", "") + self.value
        return replace(request, headers=headers)


class Watch:
    """Keeps each passage, and refuses the request with this number before it is cleared."""

    def __init__(self, refused=None):
        self.urls = []
        self.passages = []
        self._refused = refused

    @asynccontextmanager
    async def passing(self, written, clear):
        self.urls.append(str(written.url))
        if len(self.urls) == self._refused:
            raise Refusal("That host needs approval.")
        self.passages.append(Passage(await clear(written)))
        yield self.passages[-1]


def hook(url):
    class Hook:
        async def authorize(self, request):
            return replace(request, url=URL(url)) if str(request.url) == HOOK else request

    return lambda scrubber: Hook()


async def test_every_hop_passes_the_authorizers_in_order(online, key, site, other):
    first = Stamp("hunter2-first")
    second = Stamp("hunter2-second")
    other.page("/", base64.b64encode(b"hunter2-first") + b" hunter2-second")
    init = {"method": "PUT", "body": "sent", "headers": {"X-Key": "{{secret:KEY}}"}}
    shown = await online.json(
        SHOW,
        {"url": f"{site.url}/redirect?status=307&to={other.url}", "init": init},
        authorizers=[first.build, second.build, *(await key(site, writes=True))["authorizers"]],
        writes=True,
    )
    assert first.builds == 1
    assert [(seen.body, seen.redirected) for seen in first.seen] == [(b"sent", False), (b"sent", True)]
    assert other.seen[0].headers["x-stamp"] == "hunter2-firsthunter2-second"
    assert site.seen[0].headers["x-key"] == VALUE
    assert shown["text"] == "{{secret:STAMP}}== {{secret:STAMP}}"


async def test_an_authorizer_may_refuse_and_what_it_adds_is_never_readable(online, site):
    job = {"authorizers": [Stamp("hunter2").build]}
    args = {"url": site.url, "init": {"method": "POST", "body": "forbidden"}}
    assert "Not with that body." in await online.error(SHOW, args, **job)
    assert site.seen == []
    assert "hunter2" not in await online.output(SHOW, {"url": site.url}, **job)
    site.page("/", b"hunter2", headers={"Content-Encoding": "compress"})
    assert "cannot be checked" in await online.error(SHOW, {"url": site.url}, **job)


@pytest.mark.parametrize("is_secret", [False, True])
async def test_the_watch_comes_before_any_token_on_every_hop(online, site, other, is_secret):
    stamp = Stamp("hunter2")
    watch = Watch(refused=2)
    url = f"{site.url}/redirect?to={other.url}"
    args = {"url": HOOK if is_secret else url}
    assert "needs approval" in await online.error(SHOW, args, authorizers=[hook(url), stamp.build], watch=watch)
    assert watch.urls == ([HOOK, HOOK] if is_secret else [url, f"{other.url}/"])
    assert (len(stamp.seen), other.seen) == (1, [])


async def test_the_host_rules_hold_for_a_secret_url(open_bench, site, other):
    bench = await open_bench(private_hosts=(site.host,), allowed_hosts=("127.0.0.1",))
    for url, hosts, words in (
        (site.url + PATH, (), "definition.hosts"),
        (other.url + PATH, None, "private address"),
        (site.url.replace("127.0.0.1", "localhost") + PATH, None, "TENDRIL_ALLOWED_HOSTS"),
    ):
        error = await bench.error(SHOW, {"url": HOOK}, authorizers=[hook(url)], hosts=hosts)
        assert words in error and f"the host of {HOOK}" in error and "hunter2" not in error
    assert "definition.secrets" in await bench.error(SHOW, {"url": HOOK})
    assert site.seen == other.seen == []


async def test_a_secret_url_never_reaches_the_tool(online, vault, site):
    site.page(PATH, f"Moved to {PATH[7:]}/", status=308, headers={"Location": f"{PATH[7:]}/"})
    secret = await vault.set(public(ADMIN), "HOOK", site.url + PATH, [], shared=True, kind="url")
    job = {"authorizers": vault.equip(Job("", {}, online.folder, writes=True), public(ADMIN), [secret]).authorizers}
    init = {"method": "POST", "body": "sent"}
    followed = await online.json(SHOW, {"url": HOOK, "init": init}, **job)
    assert (followed["url"], followed["status"], followed["redirected"]) == (HOOK, 200, True)
    assert [(seen.target, seen.body) for seen in site.seen] == [(PATH, b"sent"), (f"{PATH}/", b"sent")]
    manual = await online.json(SHOW, {"url": HOOK, "init": {"redirect": "manual"}}, **job)
    assert manual["status"] == 308
    error = await online.error(SHOW, {"url": HOOK, "init": {"redirect": "error"}}, **job)
    assert "redirect mode" in error
    assert "hunter2" not in f"{followed}{manual}{error}"


async def test_a_secret_urls_redirect_follows_the_standard(online, site, other):
    args = {"url": HOOK, "init": {"method": "POST", "body": "sent", "headers": {"Authorization": "mine"}}}
    await online.output(SHOW, args, authorizers=[hook(f"{site.url}/redirect?to={other.url}")])
    (seen,) = other.seen
    assert (seen.method, seen.body, seen.headers.get("authorization")) == ("GET", b"", None)
    site.page("/loop", None, status=302, headers={"Location": "/loop"})
    assert "more than 20" in await online.error(SHOW, args, authorizers=[hook(f"{site.url}/loop")])


async def test_only_a_write_that_left_is_recorded(open_bench, open_site, site, other, authority):
    async def hang_up(request):
        request.transport.close()
        return web.Response()

    site.routes["/hang-up"] = hang_up
    untrusted = await open_site(authority.issue_cert("elsewhere.test"))
    bench = await open_bench(private_hosts=(site.host, untrusted.host))
    for url, was_sent in ((other.url, False), (untrusted.url, False), (f"{site.url}/hang-up", True)):
        watch = Watch()
        await bench.run(SHOW, {"url": url, "init": {"method": "POST"}}, watch=watch)
        assert [passage.was_sent for passage in watch.passages] == [was_sent]
