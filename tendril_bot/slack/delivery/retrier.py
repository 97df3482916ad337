"""Repeats a call that gets no clear answer, and tells an outage from a call that Slack will never take."""

import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from tendril_bot.domain.faults import back_off
from tendril_bot.slack.api.client import BAD_TOKEN, SlackClient, SlackDown, SlackRefused
from tendril_bot.store.deliveries import Payload

log = structlog.get_logger()

T = TypeVar("T")

TRIES = 6
# These are what Slack answers to a payload that it chokes on, so fewer tries are spent on them.
CHOKING = ("internal_error", "fatal_error", "http_500")
CHOKING_TRIES = 3
FALLBACK_TRIES = 2


class KeepsFailing(SlackRefused):
    """Slack answers other calls, and failed this one each time. Unlike a plain refusal, a try may have had effect."""


class TokenRefused(Exception):
    """Nothing can be delivered until the workspace has a new token. No fallback catches this."""


class Retrier:
    """Makes the calls of one delivery."""

    def __init__(self, client: SlackClient, payload: Payload, maybe_sent: bool) -> None:
        self._client = client
        self._log = log.bind(channel=payload.channel, thread=payload.thread)
        # Whether some earlier call may have had effect, so that the next must look before it sends.
        self.maybe_sent = maybe_sent

    async def call(self, what: str, attempt: Callable[[], Awaitable[T]], limit: int = TRIES) -> T:
        """Raises `SlackDown` if all of Slack is down, and `SlackRefused` if it will not take this."""
        chokes = 0
        for failures in itertools.count(1):
            try:
                return await attempt()
            except SlackRefused as refusal:
                self._log.warning("Slack refused a delivery", what=what, reason=refusal.code, detail=refusal.detail)
                if refusal.code in BAD_TOKEN:
                    raise TokenRefused(refusal.code) from None
                raise
            except SlackDown as failure:
                reason = str(failure)
            self._log.warning("Slack failed a delivery", what=what, reason=reason, tries=failures)
            self.maybe_sent = True
            await self._require_slack_up()
            if reason in CHOKING:
                chokes += 1
            if failures >= limit or chokes >= CHOKING_TRIES:
                break
            await back_off(failures - 1)
        raise KeepsFailing(reason)

    async def _require_slack_up(self) -> None:
        try:
            await self._client.call("auth.test")
        except SlackRefused as refusal:
            raise TokenRefused(refusal.code) from None
