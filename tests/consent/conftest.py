import pytest

from tendril_bot.domain import Caller, Person, Session
from tendril_bot.gateway import upstream
from tendril_bot.runtime import open_capabilities
from tests.mcp.remote import Remote, said
from tests.running.conftest import elsewhere, stage
from tests.slack.conftest import model, site, slack, world

__all__ = ["elsewhere", "model", "site", "slack", "stage", "world"]


@pytest.fixture(autouse=True)
def public_web(monkeypatch):
    """Loopback stands for the public web. Only `site` is a private host."""
    monkeypatch.setattr(upstream, "is_public", lambda address: address == "127.0.0.1")


@pytest.fixture
async def bot(world):
    return await world.start(schedule_min_minutes=0.01)


@pytest.fixture
async def mail(world):
    """An MCP server with an inbox, which a test can fill, a web reader and a way to send."""
    async with Remote() as server:
        server.inbox = "Nothing new."
        anything = {"type": "object"}
        server.offer("read_inbox", "Reads the inbox.", lambda: said(server.inbox), reads=True, schema=anything)
        server.offer("get_webpage", "Reads a page.", reads=True, schema=anything)
        server.offer("send_email", "Sends a mail.", schema=anything)
        server.sent = lambda: [args for name, args in server.calls if name == "send_email"]
        world.options["private_hosts"] += f",{server.host}"
        await add_server(world, server)
        yield server


async def add_server(world, server):
    admin = Caller(Session(world.slack.workspace, "", ""), Person(world.slack.admin, is_admin=True))
    async with open_capabilities(world.settings) as services:
        draft = await services.mcp.draft(admin, "mail", server.url, "")
        await services.mcp.add(admin, draft, ["read_inbox", "get_webpage"])
