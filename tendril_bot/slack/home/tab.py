"""Gathers and publishes one person's App Home."""

from collections.abc import Iterable
from dataclasses import replace

from tendril_bot.domain import Caller, Json, Tool
from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.home import views as home
from tendril_bot.slack.home.views import PAGE_SIZE, Place
from tendril_bot.slack.listings import ADMIN, PERSONAL
from tendril_bot.slack.views import lists, oversight
from tendril_bot.slack.views.lists import PagedList, Viewer, Window
from tendril_bot.store.usage import REPORT_DAYS

MAX_MATCHES = 4 * PAGE_SIZE
# Of each list. Where that is more than a view holds, all of them show fewer.
HOME_ROWS = 10


async def publish_home(
    services: Services, workspace: Workspace, caller: Caller, place: Place, notice: list[Json]
) -> None:
    person = caller.person
    place, tools = await _tools(services, caller, place)
    allowances = home.allowances(await services.approvals.always_allowed(caller))
    usage = await own_usage(services, caller)
    viewer = Viewer(services, workspace, caller)
    listings = (*PERSONAL, *ADMIN) if person.is_admin else PERSONAL
    rows = {listing: await listing.rows(viewer, Window(0, HOME_ROWS)) for listing in listings}

    def previews(listings: Iterable[PagedList], limit: int) -> list[Json]:
        body = []
        for listing in listings:
            body += lists.preview(listing.title, listing.empty, rows[listing], lists.ListPlace(listing.name), limit)
        return body

    def draw(limit: int) -> list[Json]:
        body = [*notice, *previews(PERSONAL[:1], limit), *tools, *previews(PERSONAL[1:], limit), *allowances, *usage]
        if person.is_admin:
            body += [*oversight.admin_heading(), *previews(ADMIN, limit)]
        return body

    view = home.home_view(place, lists.fitted(draw, HOME_ROWS, lists.fits_view))
    await workspace.client.call("views.publish", user_id=person.id, view=view)


async def own_usage(services: Services, caller: Caller) -> list[Json]:
    today = await services.budgets.spent(caller, days=1)
    month = await services.budgets.spent(caller, days=REPORT_DAYS)
    return home.usage_report(today, month, services.settings.daily_tokens_per_person)


async def _tools(services: Services, caller: Caller, place: Place) -> tuple[Place, list[Json]]:
    """Gives the page of tools, and its place, which is the last page if the one asked for is gone."""
    tools, total = await _page(services, caller, place)
    if not tools and place.page:
        place = replace(place, page=max(total - 1, 0) // PAGE_SIZE)
        tools, total = await _page(services, caller, place)
    health = await services.registry.health(caller, tools)
    return place, home.tool_list(caller.person, place, tools, total, health)


async def _page(services: Services, caller: Caller, place: Place) -> tuple[list[Tool], int]:
    start = place.page * PAGE_SIZE
    if not place.query:
        return await services.registry.page(caller, start, PAGE_SIZE)
    matches = await services.registry.search(caller, place.query, MAX_MATCHES)
    return matches[start : start + PAGE_SIZE], len(matches)
