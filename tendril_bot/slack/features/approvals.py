"""The buttons on an approval card, and the lists of what waits for a person and what lasts."""

from functools import partial

from tendril_bot.consent.cards import gather_evidence
from tendril_bot.domain import EVERYONE, PROVIDED, Approval, Json, Person, Tool, dm_audience
from tendril_bot.slack.features.tools import open_code
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, Rows, Viewer, Window, row_caller
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.cards import accept_value, details
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.consents import Permission


def register(on: Listeners) -> None:
    on.change("decide", _decide, "approve|always_allow|deny")
    on.change("ask_again", _ask_again)
    on.change("withdraw", _withdraw)
    on.click("review_details", _review_details)
    on.click("review", _review)
    on.click(r"review_code(_\d+)?", _review_code)
    on.change("revoke_permission", _revoke_permission)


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
        await click.refresh_home()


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
    await open_code(click, caller, await click.services.registry.version_for_review(caller.workspace, version_id))


async def _revoke_permission(click: Interaction) -> None:
    caller = await row_caller(click)
    async with click.changing():
        await click.services.approvals.revoke(caller, click.value)
    await PERMISSIONS.confirm(click, "Revoked. The next run that needs it asks again.")


async def _decisions(viewer: Viewer, window: Window) -> Rows:
    waiting = await viewer.services.approvals.waiting_for(viewer.caller)
    return window.rows(waiting, lambda decision: _decision_row(*decision))


async def _permissions(viewer: Viewer, window: Window) -> Rows:
    lasting = await viewer.services.approvals.permissions(viewer.caller)
    return window.rows(lasting, partial(_permission_row, viewer.caller.person))


DECISIONS = PagedList("decisions", "Waiting for you", _decisions)
# An admin's has everyone's.
PERMISSIONS = PagedList("permissions", "Lasting approvals", _permissions)


def _decision_row(approval: Approval, tool: Tool) -> Json:
    wishes = {
        "secret": "wants {} to use a secret",
        "write": "has a run of {} to confirm",
        "change": "proposes {}",
        "host": "wants {} to send private data",
    }
    wish = wishes[approval.kind].format(f"*{tool.label}*")
    review = blocks.button("Review", "review", approval.id)
    return blocks.section(f"{blocks.quiet_mention(approval.requester)} {wish}.", review)


def _permission_row(person: Person, permission: Permission) -> Json:
    holder = blocks.quiet_mention(permission.holder)
    tool = _permitted_tool(person, permission)
    secret = f"*{escape(permission.secret)}*"
    match permission.kind:
        case "grant":
            text = f"Grant: {tool} may use the secret {secret}."
        case "always":
            text = f"Always allow: {holder} runs {tool} without being asked."
        case "channel":
            text = f"Channel: {holder} lets a channel see what their own {secret} gives: <#{permission.subject}>."
        case _:
            # Where a person's private data may go is itself theirs to know.
            to = escape(permission.subject.partition("mailto:")[2] or permission.subject)
            text = f"Always allow: {holder} lets {tool} send private data"
            text += f" to {to}." if permission.holder == person.id else "."
    return blocks.section(text, blocks.button("Revoke", "revoke_permission", permission.key))


def _permitted_tool(person: Person, permission: Permission) -> str:
    """Names a tool only to those who may use it, and to whoever chose Always allow for it."""
    is_own_choice = permission.kind in ("always", "release") and permission.holder == person.id
    if is_own_choice or permission.tool_audience in (EVERYONE, PROVIDED, dm_audience(person.id)):
        return f"*{escape(permission.tool)}* v{permission.version}"
    kind, _, holder = permission.tool_audience.partition(":")
    if kind == "user":
        return f"a private tool of {blocks.quiet_mention(holder)}"
    if kind == "channel":
        return f"a tool of <#{escape(holder)}>"
    return "a one-off"
