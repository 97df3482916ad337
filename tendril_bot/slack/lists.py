"""What every list shares: its first rows in Home or a message, and the whole of it in a modal, a page at a time."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

from tendril_bot.domain import Caller, Json, Person, Refusal
from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.interaction import Interaction
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape

MAX_ROWS = 20
# The list on its own, in a modal.
MAX_ALL_ROWS = 95
VIEW_BLOCKS = 100
# Slack takes 250 kB, of which the ids that it adds take a few.
VIEW_BYTES = 240_000

T = TypeVar("T")


@dataclass(frozen=True)
class Rows:
    """Part of a list, with one block for each row."""

    blocks: Sequence[Json]
    # Of the whole list.
    total: int
    # False if the list is too long to count, and `total` only says whether it goes on.
    is_counted: bool = True
    above: Sequence[Json] = ()
    below: Sequence[Json] = ()


@dataclass(frozen=True)
class ListPlace:
    """Where in which list a person is. It rides in a button or a modal, so the server keeps nothing."""

    name: str
    offset: int = 0
    query: str = ""
    # The channel from which it was opened, since a click in a modal does not say.
    channel: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ListPlace":
        """Takes what `dump` gave, or a list's bare name."""
        if text.startswith("{"):
            return cls(**json.loads(text))
        return cls(text)

    def dump(self) -> str:
        return json.dumps(asdict(self))


def fitted(draw: Callable[[int], list[Json]], limit: int, fits: Callable[[list[Json]], bool]) -> list[Json]:
    """Draws with the most rows, up to `limit`, that Slack takes. As a last resort it cuts the end off."""
    body = draw(limit)
    while limit > 0 and not fits(body):
        limit -= 1
        body = draw(limit)
    while not fits(body):
        body.pop()
    return body


def fits_view(body: list[Json]) -> bool:
    return len(body) <= VIEW_BLOCKS and blocks.size(body) <= VIEW_BYTES


def _page_controls(rows: Rows, place: ListPlace, shown: int) -> list[Json]:
    end = place.offset + shown
    moves = []
    if place.offset:
        back = replace(place, offset=max(place.offset - MAX_ALL_ROWS, 0))
        moves.append(blocks.button("Previous", "list_page:back", back.dump()))
    if end < rows.total:
        moves.append(blocks.button("Next", "list_page:on", replace(place, offset=end).dump()))
    if not moves:
        return []
    position = f"{place.offset + 1:,} to {end:,}"
    if rows.is_counted:
        position += f" of {rows.total:,}"
    return [blocks.context(position), blocks.actions(*moves)]


@dataclass(frozen=True)
class Viewer:
    services: Services
    workspace: Workspace
    caller: Caller


@dataclass(frozen=True)
class Window:
    """The part of a list that is wanted."""

    offset: int
    limit: int
    query: str = ""

    def of(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.offset : self.offset + self.limit]

    def rows(self, items: Sequence[T], draw: Callable[[T], Json]) -> Rows:
        return Rows([draw(item) for item in self.of(items)], len(items))


@dataclass(frozen=True)
class PagedList:
    """A list that Home, a slash command and a modal can all show. `features/home.py` names each one."""

    # Buttons in Slack hold it, so it is fixed.
    name: str
    # At most 24 characters, as a modal's title.
    title: str
    load: Callable[[Viewer, Window], Awaitable[Rows]]
    # What to say if it has no rows. With nothing to say, Home leaves it out.
    empty: str = ""
    for_admins: bool = False
    # Admins read these too.
    for_auditors: bool = False

    async def rows(self, viewer: Viewer, window: Window) -> Rows:
        """Checks the right on every page, since a button outlasts the right that it was drawn for."""
        self.require_reader(viewer.caller.person)
        return await self.load(viewer, window)

    def preview(self, rows: Rows, limit: int, query: str = "") -> list[Json]:
        """Gives its first rows under its title."""
        if not rows.total and not self.empty:
            return []
        shown = list(rows.blocks[:limit]) if rows.total else [blocks.context(self.empty)]
        title = f"{self.title} ({rows.total:,})" if rows.total and rows.is_counted else self.title
        if (more := rows.total - len(shown)) > 0:
            words = f"… and {more:,} more." if rows.is_counted else "There are older ones."
            place = ListPlace(self.name, query=query)
            shown.append(blocks.section(words, blocks.button("See more", "see_more", place.dump())))
        return [blocks.header(title), *rows.above, *shown, *rows.below]

    async def modal(self, click: Interaction, place: ListPlace, notice: Sequence[Json] = ()) -> Json:
        viewer = Viewer(click.services, click.workspace, await row_caller(click))
        rows = await self.rows(viewer, Window(place.offset, MAX_ALL_ROWS, place.query))
        if not rows.blocks and place.offset:
            # Its last rows have gone.
            place = replace(place, offset=max(rows.total - MAX_ALL_ROWS, 0))
            rows = await self.rows(viewer, Window(place.offset, MAX_ALL_ROWS, place.query))

        def body(limit: int) -> list[Json]:
            shown = rows.blocks[:limit]
            if not shown:
                return [*notice, *rows.above, blocks.context(self.empty or "Nothing is left."), *rows.below]
            return [*notice, *rows.above, *shown, *_page_controls(rows, place, len(shown)), *rows.below]

        return blocks.modal(self.title, fitted(body, MAX_ALL_ROWS, fits_view)) | {"private_metadata": place.dump()}

    async def confirm(self, click: Interaction, words: str, *more: Json) -> None:
        """Says what a row's button did. In the modal the person stays on their page, to go on to the next row."""
        if not click.is_in_modal:
            await click.tell(words, *more)
            return
        place = ListPlace.parse(click.view["private_metadata"])
        await click.update(await self.modal(click, place, [blocks.section(escape(words)), *more]))
        await click.refresh_home()

    def is_open_to(self, person: Person) -> bool:
        if self.for_auditors:
            return person.is_admin or person.is_auditor
        return person.is_admin or not self.for_admins

    def require_reader(self, person: Person) -> None:
        if not self.is_open_to(person):
            raise Refusal("Only an admin can see this. Ask one.")


async def show_lists(command: Interaction, *listings: PagedList, query: str = "") -> None:
    """Answers a slash command with as many of the first rows as a message holds."""
    viewer = Viewer(command.services, command.workspace, await command.in_private())
    rows = {listing: await listing.rows(viewer, Window(0, MAX_ROWS, query)) for listing in listings}

    def draw(limit: int) -> list[Json]:
        return [block for listing in listings for block in listing.preview(rows[listing], limit, query)]

    await command.show(listings[0].title, fitted(draw, MAX_ROWS, blocks.fit_a_message))


async def row_caller(click: Interaction) -> Caller:
    """Gives the caller for a click in a list. Its modal remembers the channel that it was opened from."""
    if click.is_in_modal:
        click.channel = ListPlace.parse(click.view["private_metadata"]).channel
    return await click.in_private()
