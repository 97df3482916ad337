"""Showing a list, paging through it, and the Delete and Revoke buttons on its rows."""

import re
from collections.abc import Sequence
from dataclasses import replace

from slack_bolt.async_app import AsyncApp

from tendril_bot.domain import CONTROLS, Caller, Json, Session
from tendril_bot.schedules.timing import describe
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.home.tab import LISTINGS
from tendril_bot.slack.home.views import Place
from tendril_bot.slack.listeners.interaction import Interaction, handled_after_ack, handled_from_inbox
from tendril_bot.slack.views import blocks, lists
from tendril_bot.slack.views.facts import undo_button
from tendril_bot.slack.views.lists import MAX_ALL_ROWS, MAX_ROWS, ListPlace, PagedList, Viewer, Window
from tendril_bot.slack.views.markdown import escape


def register(app: AsyncApp, bot: Bot) -> None:
    app.action("see_more")(handled_after_ack(bot, _see_more))
    app.action(re.compile("^list_page:"))(handled_after_ack(bot, _turn_page))
    app.action("delete_fact")(handled_from_inbox(bot, "delete_fact", _delete_fact))
    app.action(re.compile("^restore_fact:"))(handled_from_inbox(bot, "restore_fact", _restore_fact))
    app.action("revoke_schedule")(handled_from_inbox(bot, "revoke_schedule", _revoke_schedule))
    app.action("revoke_permission")(handled_from_inbox(bot, "revoke_permission", _revoke_permission))


async def show_listings(command: Interaction, *listings: PagedList, query: str = "") -> None:
    """Answers a slash command with as many of the first rows as a message holds."""
    viewer = Viewer(command.services, command.workspace, await command.in_private())
    rows = {listing: await listing.rows(viewer, Window(0, MAX_ROWS, query)) for listing in listings}

    def draw(limit: int) -> list[Json]:
        body = []
        for listing in listings:
            place = ListPlace(listing.name, query=query)
            body += lists.preview(listing.title, listing.empty, rows[listing], place, limit)
        return body

    await command.show(listings[0].title, lists.fitted(draw, MAX_ROWS, lists.fits_message))


async def send_dm(interaction: Interaction, user: str, summary: str, body: Sequence[Json]) -> None:
    """Stores a post for a person's DM, as part of the transaction that is open."""
    message = {"text": blocks.fallback(summary), "blocks": [blocks.marked(body[0]), *body[1:]]}
    address = Address(Session(interaction.workspace.id, CONTROLS, user), user, channel=user)
    await interaction.bot.outbox.send([address.post(message)])


async def _see_more(click: Interaction) -> None:
    place = replace(ListPlace.parse(click.value), channel=click.channel)
    await click.open(await _modal(click, place))


async def _turn_page(click: Interaction) -> None:
    view = await _modal(click, ListPlace.parse(click.value))
    await click.workspace.client.call("views.update", view_id=click.view["id"], view=view)


async def _delete_fact(click: Interaction) -> None:
    caller = await _caller(click)
    fact = await click.services.memory.get(caller, int(click.value))
    async with click.changing():
        await click.services.memory.forget(caller, fact)
    await _confirm(click, f"Deleted fact {fact.id}: “{fact.text}”", blocks.actions(undo_button(fact.id)))


async def _restore_fact(click: Interaction) -> None:
    caller = await _caller(click)
    fact = await click.services.memory.get(caller, int(click.value), is_gone=True)
    async with click.changing():
        await click.services.memory.undo(caller, fact)
    await _confirm(click, f"Brought back fact {fact.id}: “{fact.text}”")


async def _revoke_schedule(click: Interaction) -> None:
    caller = await _caller(click)
    async with click.changing():
        schedule = await click.services.schedules.cancel_as_admin(caller, int(click.value))
        if schedule.owner != click.person.id:
            news = f"{click.person.name}, an admin, cancelled this schedule of yours. {describe(schedule)}"
            await send_dm(click, schedule.owner, news, [blocks.section(escape(news))])
    await _confirm(click, f"Cancelled schedule {schedule.id}.")


async def _revoke_permission(click: Interaction) -> None:
    caller = await _caller(click)
    async with click.changing():
        await click.services.approvals.revoke(caller, click.value)
    await _confirm(click, "Revoked. The next run that needs it asks again.")


def _open_place(click: Interaction) -> ListPlace | None:
    """Gives the place of the list's modal, if the click was in one."""
    if click.view.get("type") == "modal":
        return ListPlace.parse(click.view["private_metadata"])
    return None


async def _caller(click: Interaction) -> Caller:
    if place := _open_place(click):
        click.channel = place.channel
    return await click.in_private()


async def _confirm(click: Interaction, words: str, *more: Json) -> None:
    """In a list's modal the person stays on their page, so that they can go on to the next row."""
    place = _open_place(click)
    if place is None:
        await click.tell(words, *more)
        return
    view = await _modal(click, place, [blocks.section(escape(words)), *more])
    await click.workspace.client.call("views.update", view_id=click.view["id"], view=view)
    # Home has the same rows, and must not show the tools of the channel that the modal came from.
    click.channel = None
    await click.refresh_home(Place())


async def _modal(click: Interaction, place: ListPlace, notice: Sequence[Json] = ()) -> Json:
    listing = LISTINGS[place.name]
    viewer = Viewer(click.services, click.workspace, await _caller(click))
    rows = await listing.rows(viewer, Window(place.offset, MAX_ALL_ROWS, place.query))
    if not rows.blocks and place.offset:
        # Its last rows have gone.
        place = replace(place, offset=max(rows.total - MAX_ALL_ROWS, 0))
        rows = await listing.rows(viewer, Window(place.offset, MAX_ALL_ROWS, place.query))
    return lists.page_modal(listing.title, listing.empty, rows, place, notice)
