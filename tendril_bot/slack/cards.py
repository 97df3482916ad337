"""Where an approval's card goes, and what becomes of its copies once it is settled."""

from tendril_bot.domain import OPERATOR, Approval, Json
from tendril_bot.services import Services
from tendril_bot.slack import blocks
from tendril_bot.slack.address import Address
from tendril_bot.slack.outbox import Outbox
from tendril_bot.slack.views.approvals import approval_card, settled_card
from tendril_bot.slack.workspaces import Workspace
from tendril_bot.store.deliveries import Delivery


class Cards:
    def __init__(self, services: Services, outbox: Outbox) -> None:
        self._services = services
        self._outbox = outbox

    async def card(self, workspace: Workspace, approval: Approval) -> Json:
        registry, directory = self._services.registry, workspace.directory
        tool = await registry.version_for_review(workspace.id, approval.version_id)
        listing = await (registry.diff if approval.kind == "change" else registry.source)(tool)
        names = await directory.name(approval.requester), await directory.name(approval.decider)
        return approval_card(approval, tool, listing, *names)

    async def deliveries(self, workspace: Workspace, approval: Approval, here: Address | None) -> list[Delivery]:
        """One copy where it was asked, and one in the DM of whoever decides, who may never see that thread."""
        card = await self.card(workspace, approval)
        deciders = self._services.settings.admins if approval.decider == OPERATOR.id else (approval.decider,)
        copies = [
            Address(approval.session, user, user).delivery(
                "post", lane=f":{user}", approval_id=approval.id, message=card
            )
            for user in deciders
            if user != approval.requester
        ]
        return ([here.delivery("post", approval_id=approval.id, message=card)] if here else []) + copies

    async def settle(self, approval: Approval, verdict: str) -> None:
        edits = [
            Address(approval.session, approval.requester, place["channel"]).delivery(
                "edit", lane=":cards", ts=place["ts"], message=settled_card(payload["message"]["blocks"], verdict)
            )
            for place, payload in await self._outbox.store.cards(approval.id)
        ]
        await self._outbox.send(edits)

    async def expire(self, approval: Approval) -> None:
        await self.settle(approval, "Expired with no decision")
        if approval.then and approval.then.call:
            text = f"The request to run {approval.then.call.name} expired with no decision, so it did not run."
            message = {"text": text, "blocks": [blocks.marked(blocks.section(text))]}
            await self._outbox.send([Address.of(approval.then).delivery("post", message=message)])
