"""The capabilities that the host provides. Each workspace holds them as versions, beneath its own tools."""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from tendril_bot.domain import OPERATOR, PROVIDED, Caller, Definition, Kind, Refusal, Session
from tendril_bot.registry.search.finder import Search
from tendril_bot.registry.search.text import URL, bounded, language
from tendril_bot.registry.sources import INDEX, PortableTool
from tendril_bot.sandbox.syntax import find_packages
from tendril_bot.settings import Settings
from tendril_bot.store.forms import from_json
from tendril_bot.store.store import Store
from tendril_bot.store.tools import SEARCH_KEY

TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PAGES = (".html", ".htm")
PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".heic", ".heif")


def offer_of(definition: Definition, kind: Kind, code: str = "") -> PortableTool:
    # Each workspace pins a script's packages on its first run there.
    return PortableTool(definition, code, PROVIDED, packages=None if kind == "script" else "", kind=kind)


class Provided:
    def __init__(self, store: Store, search: Search) -> None:
        self._store = store
        self._search = search
        self._offers: dict[str, PortableTool] = {}
        self._up_to_date: set[str] = set()

    def add(self, offer: PortableTool) -> None:
        """Offers a capability to every workspace."""
        self._offers[offer.definition.name] = offer
        self._up_to_date.clear()

    async def ensure(self, workspace: str) -> None:
        """Gives a workspace what this process offers to all, the first time that it is asked for a tool."""
        if self._offers and workspace not in self._up_to_date:
            await self.put(workspace, list(self._offers.values()))
            self._store.after_commit(lambda: self._up_to_date.add(workspace))

    async def put(self, workspace: str, offers: Sequence[PortableTool]) -> None:
        """Makes each offer the current version of its name, unless it is that already."""
        if not await self._changed(workspace, offers):
            return
        operator = Caller(Session(workspace, "", ""), OPERATOR)
        async with self._store.transaction(workspace, SEARCH_KEY):
            # Another task or process may have been quicker.
            for offer in await self._changed(workspace, offers):
                version_id = await self._store.tool_changes.add_draft(operator, offer.as_version)
                [draft] = await self._store.tools.versions([version_id])
                await self._search.describe(draft.tool)
                await self._store.tool_changes.release(draft.tool, OPERATOR.id)
        self._search.embedder.catch_up()

    async def withdraw(self, workspace: str, names: Collection[str]) -> None:
        """Removes provided tools, so that they can be neither found nor run."""
        async with self._store.transaction(workspace, SEARCH_KEY):
            for stored in await self._store.tools.provided(workspace):
                if stored.tool.name in names:
                    await self._store.tool_changes.remove(stored.tool)

    async def _changed(self, workspace: str, offers: Sequence[PortableTool]) -> list[PortableTool]:
        current = {
            stored.tool.name: (stored.tool.definition, stored.tool.sha256)
            for stored in await self._store.tools.provided(workspace)
        }
        return [offer for offer in offers if current.get(offer.definition.name) != (offer.definition, offer.sha256)]


def standard_tools(settings: Settings) -> list[PortableTool]:
    """Returns the standard tools whose packages the operator allows."""
    # A wheel carries a copy beside this module; a checkout has the original at its top.
    here = Path(__file__)
    folder = here.with_name("starter")
    if not folder.exists():
        folder = here.parents[2] / "registry" / "starter"
    offers = []
    for entry in json.loads((folder / INDEX).read_bytes())["capabilities"]:
        code = (folder / entry["tool_path"]).read_text("utf-8")
        if _is_allowed(code, settings):
            offers.append(offer_of(from_json(Definition, entry), "script", code))
    return offers


def readers(message: str, paths: Iterable[str]) -> list[str]:
    """Returns the names of the tools that read the URLs and files of a message."""
    names = []
    if URL.search(message):
        names.append("read_page")
    if language(bounded(message)) != "en":
        # Search cannot tell what such a message needs, and these are needed most.
        names += ["web.search", "slack.search", "slack.history"]
    for path in paths:
        suffix = PurePosixPath(path).suffix.lower()
        if suffix in TABLES:
            names.append("summarise_table")
        elif suffix in PAGES:
            names.append("read_page")
        elif suffix not in PICTURES:
            names.append("read_file")
    return list(dict.fromkeys(names))


def _is_allowed(code: str, settings: Settings) -> bool:
    # Parsing the scripts would slow the start of every command.
    if "*" in settings.packages:
        return True
    try:
        find_packages(code, settings)
    except Refusal:
        return False
    return True
