"""A real sandbox with one thread folder, and loopback servers for its tools to call."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import psutil
from aiohttp import web

from tendril_bot.sandbox import Job, Sandbox


class Bench:
    def __init__(self, sandbox: Sandbox, settings):
        self.sandbox = sandbox
        self.settings = settings
        self.folder = settings.data_dir / "thread"

    async def run(self, code, args=None, **job):
        if "packages" not in job:
            job["packages"] = await self.sandbox.resolve(code)
        return await self.sandbox.run(Job(code, args or {}, self.folder, **job))

    async def output(self, code, args=None, **job):
        result = await self.run(code, args, **job)
        assert result.ok, result.error
        return result.output.strip()

    async def json(self, code, args=None, **job):
        return json.loads(await self.output(code, args, **job))

    async def error(self, code, args=None, **job):
        result = await self.run(code, args, **job)
        assert not result.ok, result.output
        return result.error

    async def prepare(self, imports=False):
        self.sandbox.prepare(self.folder, imports)
        await self.sandbox.prepared()


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes


@dataclass
class Site:
    """Answers from `routes`, redirects /redirect?to=URL, and echoes every other request."""

    url: str = ""
    host: str = ""
    routes: dict = field(default_factory=dict)
    seen: list = field(default_factory=list)

    def page(self, path, body, **response):
        async def answer(_):
            return web.Response(body=body, **response)

        self.routes[path] = answer

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(request.method, request.raw_path, headers, await request.content.read())
        self.seen.append(seen)
        if request.path in self.routes:
            return await self.routes[request.path](request)
        if request.path == "/redirect":
            return web.Response(status=int(request.query.get("status", 302)), headers={"Location": request.query["to"]})
        return web.json_response(vars(seen) | {"body": seen.body.decode(errors="replace")})


@asynccontextmanager
async def serve_site(certificate=None):
    site, tls = Site(), None
    if certificate is not None:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(tls)
    handler = web.Server(site.handle, handler_cancellation=True)
    server = await asyncio.get_running_loop().create_server(handler, "127.0.0.1", 0, ssl=tls)
    site.host = f"{'localhost' if tls else '127.0.0.1'}:{server.sockets[0].getsockname()[1]}"
    site.url = f"{'https' if tls else 'http'}://{site.host}"
    try:
        yield site
    finally:
        server.close()
        await handler.shutdown(0.1)


def deno_processes(folder, parent=None):
    """The live sandbox processes whose thread folder is, or lies under, this one."""
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            if any(word.startswith(str(folder)) for word in child.cmdline()):
                found.append(child)
    return found


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)
