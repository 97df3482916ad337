"""Remote MCP servers, and the tools that each has listed."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tendril_bot.domain import Json
from tendril_bot.store.database import Statement
from tendril_bot.store.forms import Form
from tendril_bot.store.tables import Records, as_row, from_row, inserting

# An admin has decided the first two. Every standing but "read" makes a tool a write.
Standing = Literal["read", "write", "new", "changed"]


@dataclass(frozen=True)
class Server:
    workspace: str
    name: str
    url: str
    admin: str
    secret: str = ""
    owns_secret: bool = False
    checked_at: float = 0
    error: str = ""


class Listed(Form, frozen=True):
    """One tool, as its server described it."""

    # The server's own name for it, which may hold any character.
    remote_name: str
    # Changes with anything that the server says of it, and with the server's address.
    fingerprint: str
    description: str
    parameters: Json | None = None
    # Whether to prefill its tick. That is only the server's claim.
    seems_read: bool = False
    # Why it cannot be offered, or empty.
    problem: str = ""


@dataclass(frozen=True)
class ServerTool:
    # Without the server's name and the dot.
    name: str
    listed: Listed
    standing: Standing

    @property
    def is_undecided(self) -> bool:
        return self.standing in ("new", "changed") and not self.listed.problem


@dataclass(frozen=True)
class Tally:
    """How many usable tools a server has."""

    tools: int
    reads: int
    undecided: int

    @property
    def writes(self) -> int:
        return self.tools - self.reads


class McpStore(Records[Server]):
    _kind = Server
    _select = "SELECT * FROM mcp_servers"

    async def get(self, workspace: str, name: str) -> Server | None:
        return await self._first("workspace = ? AND name = ?", (workspace, name))

    async def in_workspace(self, workspace: str) -> list[Server]:
        return await self._where("workspace = ? ORDER BY name", (workspace,))

    async def put(self, server: Server) -> None:
        """Stores a server as checked just now."""
        key = {"workspace": server.workspace, "name": server.name}
        await self._put("mcp_servers", key, as_row(server) | {"checked_at": time.time()})

    async def delete(self, server: Server) -> None:
        await self._db.all("DELETE FROM mcp_servers WHERE workspace = ? AND name = ?", _key(server))

    async def checked_before(self, moment: float) -> list[Server]:
        return await self._where("checked_at < ? ORDER BY checked_at", (moment,))

    async def claim_check(self, server: Server) -> bool:
        """Says whether this process is the one to check a server that is due."""
        sql = "UPDATE mcp_servers SET checked_at = ? WHERE workspace = ? AND name = ? AND checked_at = ? RETURNING name"
        return await self._db.has(sql, (time.time(), *_key(server), server.checked_at))

    async def note_error(self, server: Server, error: str) -> None:
        await self._db.all("UPDATE mcp_servers SET error = ? WHERE workspace = ? AND name = ?", (error, *_key(server)))

    async def set_news(self, server: Server, has_news: bool) -> bool:
        """Says whether that changed anything, so that only one process tells the news."""
        sql = "UPDATE mcp_servers SET has_news = ? WHERE workspace = ? AND name = ? AND has_news != ? RETURNING name"
        return await self._db.has(sql, (has_news, *_key(server), has_news))

    async def with_news(self) -> list[Server]:
        return await self._where("has_news = 1 ORDER BY workspace, name")

    async def tools(self, server: Server) -> list[ServerTool]:
        query = "SELECT * FROM mcp_tools WHERE workspace = ? AND server = ? ORDER BY name"
        return [from_row(ServerTool, row) for row in await self._db.all(query, _key(server))]

    async def tool(self, server: Server, name: str) -> ServerTool | None:
        sql = "SELECT * FROM mcp_tools WHERE workspace = ? AND server = ? AND name = ?"
        row = await self._db.one(sql, (*_key(server), name))
        return from_row(ServerTool, row) if row else None

    async def set_tools(self, server: Server, tools: Sequence[ServerTool]) -> None:
        statements: list[Statement] = [("DELETE FROM mcp_tools WHERE workspace = ? AND server = ?", _key(server))]
        for tool in tools:
            values = {"workspace": server.workspace, "server": server.name, "is_usable": not tool.listed.problem}
            statements.append(inserting("mcp_tools", as_row(tool) | values))
        await self._db.atomically(*statements)

    async def tally(self, server: Server) -> Tally:
        rows = await self._db.all(
            "SELECT standing, count(*) AS number FROM mcp_tools WHERE workspace = ? AND server = ? AND is_usable = 1"
            " GROUP BY standing",
            _key(server),
        )
        numbers = Counter({row["standing"]: row["number"] for row in rows})
        return Tally(tools=numbers.total(), reads=numbers["read"], undecided=numbers["new"] + numbers["changed"])


def _key(server: Server) -> tuple[str, str]:
    return server.workspace, server.name
