"""The reply to a command or a click, which only that person sees."""

import structlog

from tendril_bot.domain import CONTROLS, Json, Session
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.outbox import Outbox
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.views import blocks, mrkdwn

log = structlog.get_logger()

# A response URL works five times, and a card or a retry may need the others.
MAX_PRIVATE_PARTS = 3


def private_messages(summary: str, body: list[Json]) -> list[Json]:
    """Gives the messages that hold a reply. If it is too long for them, its last block is still shown."""
    parts = blocks.in_messages(body)
    if len(parts) > MAX_PRIVATE_PARTS:
        parts[MAX_PRIVATE_PARTS - 1 :] = [[blocks.context("Some of this is too long to show here."), body[-1]]]
    return [{"text": blocks.fallback(summary), "blocks": part} for part in parts]


async def reply_privately(
    workspace: Workspace, outbox: Outbox, user: str, response_url: str, message: Json, thread: str | None
) -> None:
    """Replies at once. If that fails, the outbox tries the URL again, and then the person's DM."""
    place = {"thread_ts": thread} if thread else {}
    try:
        await workspace.client.respond(response_url, **mrkdwn.without_markdown(message), **place)
    except SlackFailure as failure:
        log.warning("Slack did not take a private reply", reason=str(failure), user=user)
        address = Address(Session(workspace.id, CONTROLS, user), user, channel=user, response_url=response_url)
        await outbox.send([address.post(message)])
