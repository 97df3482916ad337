"""Gathers and publishes one person's App Home."""

from collections.abc import Iterable

from tendril_bot.domain import Caller, Json
from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.approvals.views import DECISIONS, PERMISSIONS
from tendril_bot.slack.audit import views as audit
from tendril_bot.slack.home import views as home
from tendril_bot.slack.home.views import Place
from tendril_bot.slack.mcp.views import MCP_SERVERS
from tendril_bot.slack.schedules.views import ALL_SCHEDULES, SCHEDULES
from tendril_bot.slack.secrets.views import SECRETS
from tendril_bot.slack.tools.views import MATCHES, TOOLS
from tendril_bot.slack.views import lists, oversight
from tendril_bot.slack.views.facts import FACTS
from tendril_bot.slack.views.lists import PagedList, Viewer, Window
from tendril_bot.store.usage import REPORT_DAYS

# Home has these in this order, with the tools after the first.
PERSONAL = (DECISIONS, SCHEDULES, FACTS, SECRETS, PERMISSIONS)
ADMIN = (ALL_SCHEDULES, audit.SECRET_USES, oversight.SPEND, oversight.WITHOUT_MODEL, MCP_SERVERS)
LISTINGS = {listing.name: listing for listing in (*PERSONAL, *ADMIN, TOOLS, MATCHES, audit.AUDIT)}
# Of each list. Where that is more than a view holds, all of them show fewer.
HOME_ROWS = 10


async def publish_home(
    services: Services, workspace: Workspace, caller: Caller, place: Place, notice: list[Json]
) -> None:
    person = caller.person
    viewer = Viewer(services, workspace, caller)
    place, tools = await home.tool_list(viewer, place)
    allowances = home.allowances(sorted({each.tool for each in await services.approvals.always_allowed(caller)}))
    usage = await own_usage(services, caller)
    overseen = [listing for listing in ADMIN if listing.is_open_to(person)]
    rows = {listing: await listing.rows(viewer, Window(0, HOME_ROWS)) for listing in (*PERSONAL, *overseen)}

    def previews(listings: Iterable[PagedList], limit: int) -> list[Json]:
        body = []
        for listing in listings:
            body += lists.preview(listing.title, listing.empty, rows[listing], lists.ListPlace(listing.name), limit)
        return body

    def draw(limit: int) -> list[Json]:
        body = [*notice, *previews(PERSONAL[:1], limit), *tools, *previews(PERSONAL[1:], limit), *allowances, *usage]
        if overseen:
            body += [audit.heading(person), *previews(overseen, limit)]
        return body

    view = {"type": "home", "blocks": lists.fitted(draw, HOME_ROWS, lists.fits_view), "private_metadata": place.dump()}
    await workspace.client.call("views.publish", user_id=person.id, view=view)


async def own_usage(services: Services, caller: Caller) -> list[Json]:
    today = await services.budgets.spent(caller, days=1)
    month = await services.budgets.spent(caller, days=REPORT_DAYS)
    return home.usage_report(today, month, services.settings.daily_tokens_per_person)
