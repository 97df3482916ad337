"""The buttons on an approval card."""

import re

from slack_bolt.async_app import AsyncApp

from tendril_bot.consent.cards import gather_evidence
from tendril_bot.domain import Approval, Tool
from tendril_bot.slack.approvals.views import accept_value, details
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.home.views import Place
from tendril_bot.slack.listeners.interaction import Interaction, handled_after_ack, handled_from_inbox
from tendril_bot.slack.tools import listeners as tools
from tendril_bot.slack.views import blocks


def register(app: AsyncApp, bot: Bot) -> None:
    decide = handled_from_inbox(bot, "decide", _decide)
    for action in ("approve", "always_allow", "deny"):
        app.action(action)(decide)
    app.action("ask_again")(handled_from_inbox(bot, "ask_again", _ask_again))
    app.action("withdraw")(handled_from_inbox(bot, "withdraw", _withdraw))
    app.action("review_details")(handled_after_ack(bot, _review_details))
    app.action("review")(handled_after_ack(bot, _review))
    app.action(re.compile(r"^review_code(_\d+)?$"))(handled_after_ack(bot, _review_code))


async def _decide(click: Interaction) -> None:
    services = click.services
    action = click.action["action_id"]
    approve = action != "deny"
    caller = await click.in_private()
    approval = await services.approvals.to_decide(caller, int(click.value.partition(":")[0]))
    tool = await services.registry.version_for_review(caller.workspace, approval.version_id)
    if approve and await _is_out_of_date(click, approval, tool):
        card = await click.bot.cards.card(click.workspace, approval)
        words = f"{tool.name} has changed since that card. This is what accepting would do now."
        await click.tell(words, *card["blocks"])
        return

    # Together, so that a crash cannot leave a run approved and never submitted, or a card with dead buttons.
    async with click.changing():
        then = await services.approvals.decide(caller, approval.id, approve, always=action == "always_allow")
        if then:
            await click.bot.inbox.submit(then)
        verdict = await _settle_cards(click, approval, tool, action)
    await _confirm(click, verdict)


async def _is_out_of_date(click: Interaction, approval: Approval, tool: Tool) -> bool:
    if approval.kind != "change":
        return False
    return click.value != accept_value(approval, await click.services.registry.diff(tool))


async def _settle_cards(click: Interaction, approval: Approval, tool: Tool, action: str) -> str:
    """Has the verdict put on every copy of the card, and gives it."""
    cards = click.bot.cards
    name = click.person.name
    if approval.kind == "change":
        word = "declined" if action == "deny" else "accepted"
        news = f"{name} {word} {tool.label}."
    elif action == "deny":
        word = "denied"
        news = f"{name} denied the run of {tool.label}."
    else:
        word = "always allowed" if action == "always_allow" else "approved"
        news = ""
    if click.person.id == approval.requester:
        news = ""

    verdict = f"{word.capitalize()} by {name}"
    if word == "denied":
        await cards.close(approval, verdict, news)
    else:
        await cards.settle(approval, verdict, news)
    return verdict


async def _withdraw(click: Interaction) -> None:
    caller = await click.in_private()
    verdict = f"Withdrawn by {click.person.name}"
    async with click.changing():
        approval = await click.services.approvals.withdraw(caller, int(click.value))
        news = "" if click.person.id == approval.requester else f"{click.person.name} withdrew your request."
        await click.bot.cards.close(approval, verdict, news)
    await _confirm(click, verdict)


async def _confirm(click: Interaction, verdict: str) -> None:
    if "message" not in click.body:
        # A private card or a modal cannot be edited from outside.
        await click.tell(f"{verdict}.")
    if click.view:
        await click.refresh_home(Place())


async def _ask_again(click: Interaction) -> None:
    caller = await click.in_private()
    async with click.changing():
        for permission in await click.services.approvals.always_allowed(caller):
            await click.services.approvals.revoke(caller, permission.key)
    await click.tell("From now on I will ask you before each run that changes something.")


async def _review(click: Interaction) -> None:
    approval = await click.services.approvals.to_decide(await click.in_private(), int(click.value))
    card = await click.bot.cards.card(click.workspace, approval)
    await click.open(blocks.modal("Review", card["blocks"]))


async def _review_details(click: Interaction) -> None:
    services = click.services
    approval = await services.approvals.to_review(await click.in_private(), int(click.value), click.session)
    await click.open(details(approval, await gather_evidence(approval, services.registry, services.store)))


async def _review_code(click: Interaction) -> None:
    caller = await click.in_private()
    approval_id, _, wanted = click.value.partition(":")
    approval = await click.services.approvals.to_review(caller, int(approval_id), click.session)
    version_id = int(wanted) if wanted and int(wanted) in approval.family else approval.version_id
    await tools.open_code(click, caller, await click.services.registry.version_for_review(caller.workspace, version_id))
