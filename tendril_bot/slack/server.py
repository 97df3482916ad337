"""`tendril serve`: start in order, run until a signal, and stop without losing anything."""

import asyncio
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import structlog
from aiohttp import web
from filelock import FileLock, Timeout
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp

from tendril_bot.agent.mind import Mind
from tendril_bot.domain import Json, Refusal
from tendril_bot.runtime import Transport, as_replica, open_runtime, serve_forever
from tendril_bot.settings import Settings
from tendril_bot.slack.api.checks import with_remedy
from tendril_bot.slack.api.client import SlackClient, SlackFailure, SlackRefused, proxy_for
from tendril_bot.slack.api.manifest import EVENTS_PATH
from tendril_bot.slack.app import build_app
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.features.departures import owners_job
from tendril_bot.slack.features.mcp import watch_job
from tendril_bot.webserver import HEALTH_SECONDS
from tendril_bot.work.clock import TICK_SECONDS, Job

log = structlog.get_logger()

CONNECT_SECONDS = 120
SLACK_SECONDS = 30
FLUSH_SECONDS = 3


@asynccontextmanager
async def open_socket(app: AsyncApp, bot: Bot) -> AsyncIterator[AsyncSocketModeHandler | None]:
    settings = bot.services.settings
    if settings.slack_app_token is None:
        yield None
        return
    token = settings.slack_app_token.get_secret_value()
    # The SDK would retry a wrong token for ever.
    with with_remedy("SLACK_APP_TOKEN", settings):
        client = SlackClient(token, settings.slack_api_url, bot.http)
        opened = await client.call_with_retries("apps.connections.open", app_token=token)

    async def on_frame(_client: object, frame: Json, _raw: object) -> None:
        # Replicas that share a database are meant to share the events too.
        if frame.get("type") == "hello" and frame.get("num_connections", 1) > 1 and not settings.database_url:
            log.warning(
                "another process may be using SLACK_APP_TOKEN; Slack sends each message to only one of them",
                num_connections=frame["num_connections"],
            )

    handler = AsyncSocketModeHandler(app, token, ping_interval=settings.slack_ping_seconds)
    handler.client.wss_uri = opened["url"]
    handler.client.proxy = proxy_for(opened["url"])
    handler.client.message_listeners.append(on_frame)
    try:
        try:
            await asyncio.wait_for(handler.client.connect(), CONNECT_SECONDS)  # type: ignore[no-untyped-call]
        except TimeoutError:
            raise Refusal("Cannot open a WebSocket to Slack. Check the firewall, HTTPS_PROXY and NO_PROXY.") from None
        yield handler
    finally:
        await handler.client.close()  # type: ignore[no-untyped-call]


def slack_routes(app: AsyncApp, bot: Bot) -> list[web.RouteDef]:
    """Gives the routes that Slack and installers call. Socket Mode without OAuth has none."""

    async def events(request: web.Request) -> web.Response:
        return await to_aiohttp_response(await app.async_dispatch(await to_bolt_request(request)))

    routes = []
    if bot.services.settings.slack_signing_secret:
        routes.append(web.post(EVENTS_PATH, events))
    if flow := app.oauth_flow:

        async def oauth(request: web.Request) -> web.Response:
            handle = flow.handle_installation if request.path == flow.install_path else flow.handle_callback
            try:
                return await to_aiohttp_response(await handle(await to_bolt_request(request)))
            except Refusal as refusal:
                log.warning("an installation was refused", reason=str(refusal))
                return web.Response(status=403, text=f"Tendril was not installed. {refusal}")

        routes += [web.get(flow.install_path, oauth), web.get(flow.redirect_uri_path, oauth)]
    return routes


async def slack_is_up(bot: Bot, socket: AsyncSocketModeHandler | None) -> bool:
    settings = bot.services.settings
    if socket:
        # The socket has a token of its own, and stays open when the bot's is revoked.
        clients = [workspace.client for workspace in bot.workspaces.with_refused_token()]
        return await socket.client.is_connected() and all([await _answers(client) for client in clients])
    # Over HTTP there is no standing connection, so ask whether Slack answers, and takes our token if there is one.
    token = settings.slack_bot_token.get_secret_value() if settings.slack_bot_token else ""
    return await _answers(SlackClient(token, settings.slack_api_url, bot.http))


async def _answers(client: SlackClient) -> bool:
    try:
        await asyncio.wait_for(client.call("auth.test"), HEALTH_SECONDS)
    except (SlackFailure, TimeoutError) as failure:
        if isinstance(failure, SlackRefused) and not client.token:
            return True
        log.warning("Slack failed the health check", reason=str(failure) or "no answer")
        return False
    return True


async def serve(settings: Settings) -> None:
    serving = asyncio.create_task(serve_until_cancelled(settings))

    def stop() -> None:
        # A second signal must not cut the drain short.
        if not serving.cancelling():
            serving.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    await asyncio.wait([serving])
    if not serving.cancelled():
        serving.result()
    log.info("stopped")


async def serve_until_cancelled(settings: Settings) -> None:
    with _only_server(settings):
        async with _http_session() as http, open_runtime(settings) as (services, mind), as_replica(services):
            bot = Bot(services, mind, http)
            if settings.slack_bot_token:
                await bot.workspaces.sign_in(settings.slack_bot_token.get_secret_value())
            try:
                await _run(bot, mind)
            finally:
                await bot.inbox.drain()
                await bot.close(within=FLUSH_SECONDS)


def _http_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=SLACK_SECONDS),
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def _run(bot: Bot, mind: Mind) -> None:
    await bot.outbox.start()
    await bot.inbox.recover()
    app = build_app(bot)
    async with open_socket(app, bot) as socket:
        transport = Transport(
            name="slack",
            mode="socket" if socket else "http",
            inbox=bot.inbox,
            routes=slack_routes(app, bot),
            needs_port=socket is None or app.oauth_flow is not None,
            is_up=lambda: slack_is_up(bot, socket),
            on_expired=bot.cards.expire,
            jobs=[Job(TICK_SECONDS, bot.questions.close_due), watch_job(bot), owners_job(bot)],
        )
        await serve_forever(bot.services, mind, transport)


@contextmanager
def _only_server(settings: Settings) -> Iterator[None]:
    """Keeps a second bot off a SQLite data folder. On PostgreSQL there may be any number."""
    if settings.database_url:
        yield
        return
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(settings.serve_lock).acquire(blocking=False)
    except Timeout:
        raise Refusal(
            f"Another `tendril serve` is already running on {settings.data_dir}. Stop it, or set TENDRIL_DATA_DIR."
        ) from None
    except OSError as error:
        raise Refusal(
            f"Cannot use {settings.data_dir} ({error.strerror}). Set TENDRIL_DATA_DIR to a writable folder."
        ) from None
    with lock:
        yield
