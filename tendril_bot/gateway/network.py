"""Connects a run to the gateway. aiohttp is slow to import, so it loads only when a tool first calls out."""

import asyncio
import resource
from typing import TYPE_CHECKING

from tendril_bot.gateway.job import Job
from tendril_bot.gateway.limits import limits_for
from tendril_bot.settings import Settings

if TYPE_CHECKING:
    from tendril_bot.gateway.server import Gateway
    from tendril_bot.gateway.upstream import Upstream


_OPEN_FILES = 10240


def _allow_many_connections() -> None:
    """Each request takes two descriptors here, so a few busy tools would use up the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Network:
    """What all runs share: the connections to the outside."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._upstream: Upstream | None = None

    def gateway(self, job: Job) -> "Gateway":
        from tendril_bot.gateway.server import Gateway
        from tendril_bot.gateway.upstream import Upstream

        if self._upstream is None:
            _allow_many_connections()
            self._upstream = Upstream(self._settings)
        return Gateway(job, self._upstream, limits_for(job.timeout, self._settings))

    async def close(self) -> None:
        if self._upstream is not None:
            await self._upstream.close()


class Line:
    """One run's use of the network."""

    def __init__(self, network: Network, job: Job) -> None:
        self._network = network
        self._job = job
        self._gateway: Gateway | None = None

    def accept(self, scheme: str) -> asyncio.BaseProtocol:
        self._gateway = self._gateway or self._network.gateway(self._job)
        return self._gateway.accept(scheme)

    def close(self) -> None:
        if self._gateway is not None:
            self._gateway.close()

    async def end_calls(self) -> None:
        if self._gateway is not None:
            await self._gateway.calls.close()
