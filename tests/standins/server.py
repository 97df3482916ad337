"""The loopback HTTP server under every stand-in."""

import asyncio

from aiohttp import web


class Server:
    """An async context manager that serves `routes()` on a free port, at `.url`."""

    cancel_on_hangup = False

    def routes(self):
        raise NotImplementedError

    async def __aenter__(self):
        self._tasks = set()

        @web.middleware
        async def track(request, handler):
            task = asyncio.current_task()
            self._tasks.add(task)
            try:
                return await handler(request)
            finally:
                self._tasks.discard(task)

        app = web.Application(client_max_size=2**30, middlewares=[track])
        app.add_routes(self.routes())
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=self.cancel_on_hangup, shutdown_timeout=0.2
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        # Held replies and open sockets would otherwise keep the server alive.
        for task in list(self._tasks):
            task.cancel()
        await self._runner.cleanup()

    def _spawn(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def drop(request):
    """Cut the connection without finishing the response."""
    if request.transport:
        request.transport.abort()
    return web.Response()
