"""A loopback service for tools to call with a secret."""

from aiohttp import web

from tests.cli.program import tool
from tests.standins.server import Server


class Service(Server):
    def __init__(self):
        self.seen = []

    def routes(self):
        return [web.route("*", "/", self._serve)]

    async def _serve(self, request):
        self.seen.append((request.method, request.headers["Authorization"]))
        return web.Response(text="ticket 7")

    def tool(self, name, writes=False):
        init = f'{{method: "{"POST" if writes else "GET"}", headers: {{Authorization: "{{{{secret:KEY}}}}"}}}}'
        code = f'console.log(await (await fetch("{self.url}/", {init})).text());'
        return tool(name, code, hosts=["127.0.0.1"], secrets=["KEY"], writes=writes)

    @property
    def env(self):
        return {"TENDRIL_PRIVATE_HOSTS": self.url.removeprefix("http://")}
