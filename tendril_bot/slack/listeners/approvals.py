"""The buttons on an approval card."""

from slack_bolt.async_app import AsyncApp

from tendril_bot.slack import blocks
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.interaction import Interaction, handled_after_ack
from tendril_bot.slack.listeners import tools
from tendril_bot.slack.views.home import Place


def register(app: AsyncApp, bot: Bot) -> None:
    for action in ("approve", "always_allow", "deny"):
        app.action(action)(handled_after_ack(bot, _decide))
    app.action("review")(handled_after_ack(bot, _review))
    app.action("review_code")(handled_after_ack(bot, _review_code))


async def _decide(click: Interaction) -> None:
    services, action, caller = click.services, click.action["action_id"], await click.in_private()
    approval = await services.approvals.to_decide(caller, int(click.value))
    # Together, so that a crash cannot leave a run approved and never submitted.
    async with services.db.transaction():
        if then := await services.approvals.decide(caller, approval.id, action != "deny", action == "always_allow"):
            await click.bot.inbox.submit(then)
    words = ("Accepted", "Declined") if approval.kind == "change" else ("Approved", "Denied")
    verdict = f"{words[action == 'deny']} by {click.person.name}"
    await click.bot.cards.settle(approval, verdict)
    if "message" not in click.body:
        # A private card or a modal cannot be edited from outside.
        await click.tell(f"{verdict}.")
    if click.view:
        await click.refresh_home(Place())


async def _review(click: Interaction) -> None:
    approval = await click.services.approvals.to_decide(await click.in_private(), int(click.value))
    await click.open(blocks.modal("Review", (await click.bot.cards.card(click.workspace, approval))["blocks"]))


async def _review_code(click: Interaction) -> None:
    caller = await click.in_private()
    await tools.open_code(click, caller, await click.services.approvals.tool_under_review(caller, int(click.value)))
