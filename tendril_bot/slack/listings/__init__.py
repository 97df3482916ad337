"""The lists that people page through. A new one is a `PagedList`, and its name below."""

from tendril_bot.slack.listings import admin, personal
from tendril_bot.slack.mcp import views as mcp

# Home has these in this order, with the tools after the first.
PERSONAL = (personal.DECISIONS, personal.SCHEDULES, personal.FACTS, personal.SECRETS, personal.PERMISSIONS)
ADMIN = (admin.ALL_SCHEDULES, admin.SECRET_USES, admin.SPEND, admin.WITHOUT_MODEL, mcp.MCP_SERVERS)

LISTINGS = {listing.name: listing for listing in (*PERSONAL, *ADMIN, admin.AUDIT)}
