import asyncio
import gzip

import pytest
import trustme
from aiohttp import web

from tests.sandbox.harness import until

FETCH = "console.log(await (await fetch(args.url, args.init)).text())"


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_refused_however_it_is_written(bench, site, name):
    result = await bench.run(FETCH, {"url": site.url.replace("127.0.0.1", name)})
    assert "TENDRIL_PRIVATE_HOSTS" in result.error and "gateway.js" not in result.error
    assert (site.seen, result.hosts) == ([], ())


async def test_a_refused_head_request_says_why(bench, site):
    code = 'console.log(await fetch(args.url, { method: "HEAD" }).catch((error) => error.message))'
    assert "private address" in await bench.output(code, {"url": site.url})


async def test_a_host_name_has_a_greatest_length(bench):
    assert "253 characters" in await bench.error(FETCH, {"url": f"http://{'a.' * 125}test"}, hosts=())
    assert "definition.hosts" in await bench.error(FETCH, {"url": f"http://{'a.' * 124}atest"}, hosts=())


async def test_each_redirect_is_checked(open_bench, site, other):
    bench = await open_bench(private_hosts=(site.host,))
    result = await bench.run(FETCH, {"url": f"{site.url}/redirect?to={other.url}"})
    assert "private address" in result.error
    assert (len(site.seen), other.seen, result.hosts) == (1, [], ("127.0.0.1",))


async def test_a_version_reaches_only_its_hosts(online, site, other):
    await online.output(FETCH, {"url": site.url}, hosts=(site.host,))
    for url, hosts in ((other.url, ()), (f"{site.url}/redirect?to={other.url}", (site.host,))):
        assert "definition.hosts" in await online.error(FETCH, {"url": url}, hosts=hosts)
    assert other.seen == []


async def test_the_operators_list_binds_every_version(open_bench, site, other):
    bench = await open_bench(private_hosts=("127.0.0.1",), allowed_hosts=(site.host,))
    await bench.output(FETCH, {"url": site.url})
    assert "TENDRIL_ALLOWED_HOSTS" in await bench.error(FETCH, {"url": other.url}, hosts=(other.host,))
    assert other.seen == []


async def test_a_request_arrives_as_written(online, site):
    init = {"method": "PATCH", "body": "Zoë", "headers": {"X-One": "1", "Host": "elsewhere.test"}}
    await online.output(FETCH, {"url": f"{site.url}/a%2Fb/ü?q=a+b%26c&x=[1]#part", "init": init})
    (seen,) = site.seen
    assert (seen.method, seen.target, seen.body) == ("PATCH", "/a%2Fb/%C3%BC?q=a+b%26c&x=[1]", "Zoë".encode())
    assert (seen.headers["x-one"], seen.headers["host"]) == ("1", site.host)
    assert not any(name.startswith("tendril") for name in seen.headers)


async def test_forms_streams_and_request_objects(online, site):
    code = """
        const form = new FormData();
        form.set("file", new Blob(["inside"]), "a.txt");
        await fetch(new Request(args.url, { method: "POST", body: form }));
        await fetch(new URL(args.url), { method: "PUT", body: new Blob(["streamed"]).stream() });
        console.log(await (await fetch("data:,local")).text());
    """
    assert await online.output(code, {"url": site.url}) == "local"
    form, stream = site.seen
    assert form.headers["content-type"].split("boundary=")[1].encode() in form.body and b"inside" in form.body
    assert stream.body == b"streamed"


async def test_statuses_headers_and_compression_come_back_and_no_cookie_is_kept(online, site):
    headers = [("Content-Encoding", "gzip"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Tendril-Refusal", "1")]
    site.page("/", gzip.compress(b"tea"), status=418, headers=headers)
    site.page("/empty", None, status=204)
    code = """
        const [full, head] = [await fetch(args.url), await fetch(args.url, { method: "HEAD" })];
        const empty = await fetch(`${args.url}/empty`);
        console.log(JSON.stringify([full.status, await full.text(), full.headers.getSetCookie()]));
        console.log(head.status, await head.text(), empty.status);
    """
    assert await online.output(code, {"url": site.url}) == '[418,"tea",["a=1","b=2"]]\n418  204'
    assert not any("cookie" in seen.headers for seen in site.seen)


@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", b""), (303, "GET", b""), (307, "POST", b"x")])
async def test_redirects_follow_the_standard(online, site, other, status, method, body):
    code = """
        const response = await fetch(args.url, { method: "POST", body: "x", headers: { Authorization: "mine" } });
        console.log(JSON.stringify([response.clone().url, response.redirected]));
    """
    url = f"{site.url}/redirect?status={status}&to={other.url}/end"
    assert await online.json(code, {"url": url}) == [f"{other.url}/end", True]
    assert (other.seen[0].method, other.seen[0].body) == (method, body)
    assert "authorization" in site.seen[0].headers and "authorization" not in other.seen[0].headers


async def test_redirect_modes_and_loops(online, site, canary):
    site.page("/loop", None, status=302, headers={"Location": "/loop"})
    manual = 'console.log((await fetch(args.url, { redirect: "manual" })).headers.get("location"))'
    loop = {"url": f"{site.url}/loop"}
    assert await online.output(manual, loop) == "/loop"
    assert "redirect mode" in await online.error(FETCH, loop | {"init": {"redirect": "error"}})
    assert "more than 20" in await online.error(FETCH, loop)
    assert "only ordinary" in await online.error(FETCH, {"url": f"{site.url}/redirect?to={canary.as_uri()}"})


async def test_a_response_streams_and_an_abort_reaches_the_server(online, site):
    dropped = asyncio.Event()

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first")
        try:
            await asyncio.Future()
        finally:
            dropped.set()

    async def once_dropped(_):
        await dropped.wait()
        return web.Response(text="dropped")

    site.routes |= {"/": endless, "/after": once_dropped}
    code = """
        const controller = new AbortController();
        const reader = (await fetch(args.url, { signal: controller.signal })).body.getReader();
        console.log(new TextDecoder().decode((await reader.read()).value));
        controller.abort();
        console.log(await reader.read().catch((error) => error.name));
        console.log(await (await fetch(`${args.url}/after`)).text());
    """
    assert (await online.output(code, {"url": site.url})).split() == ["first", "AbortError", "dropped"]


async def test_a_request_ends_with_its_run(online, site):
    ended = []

    async def silent(_):
        try:
            await asyncio.Future()
        finally:
            ended.append(True)

    site.routes["/"] = silent
    run = asyncio.create_task(online.run(FETCH, {"url": site.url}))
    await until(lambda: site.seen)
    run.cancel()
    await until(lambda: ended)


async def test_a_body_that_breaks_off_is_a_failure(online, site):
    async def partial(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    site.routes["/"] = partial
    assert "127.0.0.1" in await online.error(FETCH, {"url": site.url})


async def test_certificates_are_verified(open_bench, open_site, authority):
    bench = await open_bench(private_hosts=("localhost",))
    good = await open_site(authority.issue_cert("localhost"))
    assert (await bench.run(FETCH, {"url": good.url})).hosts == ("localhost",)
    assert len(good.seen) == 1
    for certificate in (authority.issue_cert("elsewhere.test"), trustme.CA().issue_cert("localhost")):
        bad = await open_site(certificate)
        assert "certificate is not trusted" in await bench.error(FETCH, {"url": bad.url})


NODE = """
    import https from "node:https";
    const response = await new Promise((done) => https.request(args.url, { method: "POST" }, done).end("sent"));
    let text = "";
    for await (const chunk of response) text += chunk;
    if (response.statusCode !== 200) throw new Error("the client's own words");
    console.log(JSON.parse(text).body);
"""


async def test_node_clients_pass_the_same_gateway(open_bench, open_site, authority):
    secure = await open_site(authority.issue_cert("localhost"))
    bench = await open_bench(private_hosts=(secure.host,))
    assert await bench.output(NODE, {"url": secure.url}) == "sent"
    assert "definition.hosts" in await bench.error(NODE, {"url": secure.url}, hosts=())
    assert len(secure.seen) == 1
