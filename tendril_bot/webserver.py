"""The one HTTP server: the health check, the pages of an OAuth sign-in, and whatever routes the other parts bring."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from html import escape

from aiohttp import web

from tendril_bot.domain import Refusal, faults
from tendril_bot.secrets.connections import CALLBACK_PATH, CLIENT_PATH, Connections, client_metadata, client_url
from tendril_bot.settings import Settings

DEFAULT_PORT = 3000
HEALTH_PATH = "/healthz"
HEALTH_SECONDS = 3

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_START = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>Tendril</title>
<style>
body { font: 18px/1.5 system-ui; max-width: 32em; margin: 4em auto; padding: 0 1em }
code { font-size: 2em }
</style>
"""

Check = Callable[[], Awaitable[bool]]


def health_route(checks: Mapping[str, Check]) -> web.RouteDef:
    async def health(_: web.Request) -> web.Response:
        results = await asyncio.gather(*(check() for check in checks.values()))
        return web.json_response(dict(zip(checks, results, strict=True)), status=200 if all(results) else 503)

    return web.get(HEALTH_PATH, health)


def callback_route(connections: Connections) -> web.RouteDef:
    async def callback(request: web.Request) -> web.Response:
        query = request.query
        try:
            shown = await connections.complete(query.get("state", ""), query.get("code", ""), query.get("iss"))
        except Exception as error:
            return _page(f"<h1>Not connected</h1><p>{escape(faults.explain(error))}</p>", status=400)
        person = escape(shown.person_name)
        return _page(
            f"<h1>One more step</h1>"
            f"<p>To connect {escape(shown.secret_name)}, enter this code where you got the link:</p>"
            f"<p><code>{shown.code}</code></p>"
            f"<p><strong>Give this code to nobody.</strong> With it, {person} can use the account that you just"
            f" signed in to. If you are not {person}, or somebody sent you the link, close this page."
            " Nothing has been connected yet.</p>"
        )

    return web.get(CALLBACK_PATH, callback, allow_head=False)


def client_route(settings: Settings) -> web.RouteDef:
    async def document(_: web.Request) -> web.Response:
        if not settings.public_url:
            raise web.HTTPNotFound
        metadata = client_metadata(settings.public_url, auth_method="none")
        return web.json_response(metadata | {"client_id": client_url(settings.public_url)})

    return web.get(CLIENT_PATH, document)


def _page(html: str, status: int = 200) -> web.Response:
    return web.Response(status=status, text=_START + html, content_type="text/html", headers=_HEADERS)


@asynccontextmanager
async def listening(settings: Settings, routes: Iterable[web.RouteDef]) -> AsyncIterator[None]:
    port = DEFAULT_PORT if settings.port is None else settings.port
    application = web.Application()
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=HEALTH_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.bind, port, backlog=1024).start()
        except OSError as error:
            raise Refusal(
                f"Cannot listen on {settings.bind}:{port} ({error.strerror}). Set PORT to a free one."
            ) from None
        yield
    finally:
        await runner.cleanup()
