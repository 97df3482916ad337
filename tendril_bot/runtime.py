"""The only wiring: it gives the services their capabilities, opens the model, and starts the clock and the server."""

import asyncio
import gc
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from tendril_bot.agent.ask import SmallModel, ask_built_in
from tendril_bot.domain import Approval
from tendril_bot.mcp.executor import McpExecutor
from tendril_bot.memory.built_ins import memory_built_ins
from tendril_bot.registry.provided import standard_tools
from tendril_bot.running.fonts import font_built_in
from tendril_bot.running.sql_query import sql_query_built_in
from tendril_bot.running.tls_certificate import tls_certificate_built_in
from tendril_bot.running.web_search import web_search_built_in
from tendril_bot.schedules.built_in import schedule_built_in
from tendril_bot.services import Services, open_services
from tendril_bot.settings import Settings

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

    from tendril_bot.agent.mind import Mind
    from tendril_bot.work.clock import Job
    from tendril_bot.work.inbox import Inbox

log = structlog.get_logger()

SPARE_THREADS = 16


@asynccontextmanager
async def open_capabilities(settings: Settings, mind: "Mind | None" = None) -> AsyncIterator[Services]:
    """Opens the services, with every capability that needs no Slack."""
    async with open_services(settings) as services, AsyncExitStack() as closing:
        for offer in standard_tools(settings):
            services.registry.provided.add(offer)
        built_ins = services.runner.built_ins
        built_ins.add(schedule_built_in(services.schedules, services.transfers))
        for built_in in memory_built_ins(services.memory, services.recall):
            built_ins.add(built_in)
        built_ins.add(sql_query_built_in(services.vault))
        built_ins.add(web_search_built_in(settings))
        built_ins.add(ask_built_in(SmallModel(services, mind, closing)))
        built_ins.add(font_built_in(services.sandbox))
        built_ins.add(tls_certificate_built_in(settings))
        services.runner.executors["mcp"] = McpExecutor(services.store, services.vault, services.mcp.checks)
        yield services


@asynccontextmanager
async def open_runtime(settings: Settings) -> AsyncIterator[tuple[Services, "Mind"]]:
    # Strands is slow to import, and a command on stored data does without it.
    from tendril_bot.agent.mind import open_mind
    from tendril_bot.agent.telemetry import start_telemetry

    # Each Bedrock stream holds a thread, and asyncio's own pool has only a few.
    threads = settings.max_turns + settings.small_model_calls + SPARE_THREADS
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))
    start_telemetry()
    async with open_mind(settings) as mind, open_capabilities(settings, mind) as services:
        services.sandbox.log_wall()
        services.registry.load_search_model()
        yield services, mind


@asynccontextmanager
async def as_replica(services: Services) -> AsyncIterator[None]:
    """Makes this process a service: it waits out its database's outages, and shares work with any others on it."""
    services.store.waits_out_outages = True
    if services.settings.database_url is None:
        yield
        return
    services.files.evicts = True
    async with services.store.replica.joined(services.settings.replica_timeout):
        yield


@dataclass(frozen=True)
class Transport:
    """What a transport that runs unattended brings to the service."""

    name: str
    mode: str
    inbox: "Inbox"
    routes: Sequence["RouteDef"]
    # Without it, the server listens only if PORT or TENDRIL_PUBLIC_URL is set.
    needs_port: bool
    is_up: Callable[[], Awaitable[bool]]
    on_expired: Callable[[Approval], Awaitable[None]]
    jobs: Sequence["Job"] = ()


async def serve_forever(services: Services, mind: "Mind", transport: Transport) -> None:
    """Runs the inbox, the clock and the HTTP server until it is cancelled."""
    from tendril_bot.webserver import HEALTH_SECONDS, callback_route, client_route, health_route, listening
    from tendril_bot.work.clock import Clock
    from tendril_bot.work.webhooks import webhook_route

    settings = services.settings
    checks = {transport.name: transport.is_up, "database": lambda: services.store.is_writable(HEALTH_SECONDS)}
    routes = [
        health_route(checks),
        callback_route(services.vault.connections),
        client_route(settings),
        webhook_route(services),
        *transport.routes,
    ]
    # What start-up has loaded stays for good, and scanning it again would stall the loop in a burst.
    gc.freeze()
    async with AsyncExitStack() as stack:
        if transport.needs_port or settings.port is not None or settings.public_url:
            await stack.enter_async_context(listening(settings, routes))
        log.info("ready", mode=transport.mode, wall=services.sandbox.wall)
        clock = Clock(services, transport.on_expired)
        await asyncio.gather(transport.inbox.dispatch(), clock.run(*transport.jobs))
