"""Where an approval's card goes, and what becomes of its copies once it is settled."""

from collections.abc import Callable
from dataclasses import replace

from tendril_bot.consent.cards import as_json, gather_evidence
from tendril_bot.domain import OPERATOR, Approval, Caller, Definition, Json, Readers, Session
from tendril_bot.domain.text import count
from tendril_bot.running.built_ins import BuiltIn, Needs
from tendril_bot.running.context import RunContext
from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.outbox import Address, Outbox
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.cards import card_message
from tendril_bot.store.deliveries import Delivery, SettleCard

REPLACED = "Replaced by a newer request"

MAX_NAMES = 50

WITHDRAW = Definition(
    "approval.withdraw",
    "Takes back the asker's approval cards that wait in this thread, so that they do not run. No arguments.",
    triggers=("never mind, do not send that", "take back my request for approval", "scrap that, I changed my mind"),
    hosts=(),
)


class Cards:
    def __init__(self, services: Services, outbox: Outbox) -> None:
        self._services = services
        self._outbox = outbox

    async def card(self, workspace: Workspace, approval: Approval, readers: Readers | None = None) -> Json:
        """Builds the card for a DM or a modal, or with `readers` for the place where it was asked."""
        evidence = await gather_evidence(approval, self._services.registry, self._services.store)
        named = blocks.BARE_ID.findall(as_json(approval))[:MAX_NAMES] if evidence.tool.kind == "built_in" else []
        names = await workspace.directory.names([approval.requester, *approval.deciders, *named])
        link = "" if readers else await _link(workspace, approval)
        return card_message(approval, evidence, names, link, with_code=not (readers and readers.has_outsiders))

    async def deliveries(
        self, workspace: Workspace, approval: Approval, here: tuple[Address, Readers] | None = None
    ) -> list[Delivery]:
        """One copy where it was asked, and one in the DM of whoever decides, who may never see that thread."""
        approval, deciders = await self._to_be_asked(workspace, approval)
        deliveries = []
        if here:
            address, readers = here
            deliveries.append(address.post(await self.card(workspace, approval, readers), approval_id=approval.id))
        if deciders:
            card = await self.card(workspace, approval)
            for user in deciders:
                dm = Address(approval.session, user, user)
                deliveries.append(dm.post(card, lane=f":{user}", approval_id=approval.id))
        for older in approval.replaces:
            deliveries += await self._edits(older, REPLACED)
        return deliveries

    async def settle(self, approval: Approval, verdict: str, news: str = "") -> None:
        """Takes the buttons off every copy. `news` is for the requester, who is not notified of an edit."""
        deliveries = await self._edits(approval, verdict)
        if news:
            deliveries.append(_address_for_news(approval, deliveries).post(blocks.notice(news)))
        await self._outbox.send(deliveries)

    async def close(self, approval: Approval, verdict: str, news: str = "") -> None:
        """Settles a request to run that nothing follows, so the agent view must stop showing it as waiting."""
        if approval.then and (address := Address.of(approval.then)).thread:
            await self._outbox.send([address.session_status("active")])
        await self.settle(approval, verdict, news)

    async def withdraw_own(self, caller: Caller, is_meant: Callable[[Session], bool]) -> int:
        """Takes back a person's requests in the threads that are meant, and gives their number."""
        async with self._services.store.transaction(caller.workspace):
            withdrawn = await self._services.approvals.withdraw_own(caller, is_meant)
            for approval in withdrawn:
                await self.close(approval, f"Withdrawn by {caller.person.name}")
        return len(withdrawn)

    async def expire(self, approval: Approval) -> None:
        news = ""
        if approval.then and approval.then.call:
            news = f"The request to run {approval.then.call.name} expired with no decision, so it did not run."
        await self.close(approval, "Expired with no decision", news)

    async def _edits(self, approval: Approval, verdict: str) -> list[Delivery]:
        edits = []
        for copy in await self._services.store.deliveries.card_copies(approval.id):
            # The copy's own place is kept, so that news can follow it there.
            edit = SettleCard(
                card_id=copy.id, verdict=verdict, channel=copy.payload.channel, thread=copy.payload.thread
            )
            edits.append(replace(copy, payload=edit, approval_id=None))
        return edits

    async def _to_be_asked(self, workspace: Workspace, approval: Approval) -> tuple[Approval, list[str]]:
        """Gives those who get a copy in their DM. If none of its deciders is there any more, they are the admins."""
        deciders = [user for user in approval.deciders if user != approval.requester]
        if not deciders:
            return approval, []
        directory = workspace.directory
        active = [user for user in deciders if user != OPERATOR.id and await directory.is_active(user)]
        if active:
            return approval, active
        if approval.decider != OPERATOR.id:
            approval = await self._services.approvals.hand_to_admins(approval)
        return approval, [user for user in await directory.admins() if user != approval.requester]


async def _link(workspace: Workspace, approval: Approval) -> str:
    """A command, the terminal and a post at top level have no thread to link to."""
    session = approval.session
    if not session.thread.replace(".", "").isdigit():
        return ""
    return await workspace.channels.permalink(session.channel, session.thread)


def _address_for_news(approval: Approval, edits: list[Delivery]) -> Address:
    """News goes to the thread that has the card, or else to the requester's DM."""
    for edit in edits:
        if edit.payload.thread:
            return Address(approval.session, approval.requester, edit.payload.channel, edit.payload.thread)
    return Address(approval.session, approval.requester, approval.requester)


def withdraw_built_in(cards: Cards) -> BuiltIn:
    async def run(_args: Json, context: RunContext) -> str:
        number = await cards.withdraw_own(context.caller, context.caller.session.__eq__)
        return f"Withdrew {count(number, 'request')}. What was withdrawn will not run."

    async def needs(_args: Json, _context: RunContext) -> Needs:
        return Needs(changes=True)

    return BuiltIn(WITHDRAW, run, needs)
