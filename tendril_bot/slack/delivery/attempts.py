"""Sees one delivery through an outage, until Slack has it or will not take it."""

import asyncio
import itertools
import time

import structlog

from tendril_bot.services import Services
from tendril_bot.slack.api.client import SlackDown, SlackRefused, back_off
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.delivery.outgoing import OutgoingFiles
from tendril_bot.slack.delivery.sender import Sender
from tendril_bot.slack.delivery.tries import TokenRefused
from tendril_bot.store.deliveries import Delivery, Fate, Post, Upload

log = structlog.get_logger()

OUTAGE_SECONDS = 24 * 3600


class Attempts:
    def __init__(self, services: Services, workspaces: Workspaces) -> None:
        self._services = services
        self._store = services.store
        self._workspaces = workspaces

    async def see_through(self, delivery: Delivery, maybe_sent: bool) -> None:
        """Delivers it or gives it up, and takes it out of the outbox."""
        payload = delivery.payload
        fate = await self._deliver(delivery, maybe_sent)
        if fate.refusal:
            log.warning("a delivery is given up", kind=payload.kind, reason=fate.refusal, session=delivery.session)
        if isinstance(payload, Post) and (key := payload.key):
            await self._store.once_possible(lambda: self._store.posts.settle(key, fate))
        await self._store.once_possible(lambda: self._store.deliveries.delivered(delivery, fate.place))
        if isinstance(payload, Upload):
            outgoing = OutgoingFiles(self._services.settings, payload.session)
            await asyncio.to_thread(outgoing.discard, payload)

    async def _deliver(self, delivery: Delivery, maybe_sent: bool) -> Fate:
        deadline = time.monotonic() + OUTAGE_SECONDS
        attempts = itertools.count()
        while workspace := await self._workspaces.get(delivery.workspace):
            try:
                sender = Sender(workspace, self._services.settings, delivery.payload, maybe_sent)
                return Fate(place=await sender.deliver())
            except SlackRefused as refusal:
                return Fate(refusal=refusal.code)
            except (SlackDown, TokenRefused) as failure:
                if time.monotonic() >= deadline:
                    return Fate(refusal=str(failure))
            maybe_sent = True
            await back_off(next(attempts))
        return Fate(refusal="app_uninstalled")
