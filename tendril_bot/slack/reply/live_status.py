"""The status message of one turn, kept current. Edits are merged, give way to answers, and never fail a turn.

A turn that uses a tool keeps its status as the record of its steps. Any other turn shows one only while it is slow,
so that it can be stopped, and then takes it down.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from tendril_bot.domain import Act, Done, Json, Message, Observe, Readers
from tendril_bot.domain.messages import FromApproval
from tendril_bot.domain.text import receipt
from tendril_bot.slack.api.client import BAD_BLOCKS, NoRoom, SlackDown, SlackFailure, SlackRefused
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.delivery.outbox import Address
from tendril_bot.slack.delivery.place import has_strayed
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.status import Step, marker_name, status_message
from tendril_bot.store.deliveries import Delivery, Edit, Remove

log = structlog.get_logger()

# Slack asks for an edit every 3 s at most. A short turn may be livelier, as it soon ends.
FIRST_PAUSES = (0.5, 1.0, 1.0, 2.0)
LATER_PAUSE = 3.0
SLOW_TURN_SECONDS = 3
# Each status needs a last edit, and Slack allows 50 a minute. In a burst, the others get one only if they run long.
MAX_OPEN_STATUSES = 40
LONG_TURN_SECONDS = 10
IN_FLIGHT_SECONDS = 2


class LiveStatus:
    def __init__(self, workspace: Workspace, message: Message, readers: Callable[[], Awaitable[Readers]]) -> None:
        self._workspace = workspace
        self._message = message
        self._readers = readers
        self._steps: dict[str, Step] = {}
        self._ts: str | None = None
        self._may_be_posted = False
        self._has_reserved_removal = False
        self._is_under_an_answer = False
        # Its thread is deleted, so it landed in the open channel.
        self._has_strayed = False
        self._began = time.monotonic()
        self._changed = asyncio.Event()
        self._closing = asyncio.Event()
        self._is_slow = False
        self._slow_timer = asyncio.get_running_loop().call_later(SLOW_TURN_SECONDS, self._note_slowness)
        self._pump = asyncio.create_task(self._keep_current())

    def show(self, event: Act | Observe) -> None:
        if isinstance(event, Act):
            self._steps[event.step] = Step(event)
            # Text that a step follows was only a remark, and is being taken down.
            self._is_under_an_answer = False
        else:
            self._steps[event.step].end = event
        self._changed.set()

    def give_way(self) -> None:
        """Notes that the answer has begun, so a status that is not there yet would land beneath it."""
        self._is_under_an_answer = True

    async def close(self, done: Done) -> list[Delivery]:
        """Gives the last edit or the removal, which unlike the other edits must happen."""
        if not await self._stop():
            return []
        if self._has_strayed or not self._is_kept:
            return [self._removal()]
        return [last_edit(self._message, ts=self._ts, message=await self._render(done))]

    async def take_down(self) -> list[Delivery]:
        """Gives what removes the status, if there may be one."""
        if not await self._stop():
            return []
        return [self._removal()]

    def _removal(self) -> Delivery:
        marker = _marker(self._message)
        return Address.of(self._message).delivery_of(Remove(ts=self._ts, marker=marker, at=0), lane=f":{marker}")

    @property
    def _is_kept(self) -> bool:
        # The turn that asked for the approval has left a status already, and one is enough for a request.
        follows_a_card = isinstance(self._message.source, FromApproval)
        return not follows_a_card and any(step.uses_a_tool for step in self._steps.values())

    def _note_slowness(self) -> None:
        self._is_slow = True
        self._changed.set()

    async def _stop(self) -> bool:
        """Ends the live edits. Says whether a status may be in the thread."""
        self._slow_timer.cancel()
        self._closing.set()
        self._changed.set()
        await asyncio.wait([self._pump], timeout=IN_FLIGHT_SECONDS)
        self._pump.cancel()
        if self._may_be_posted:
            self._workspace.open_statuses -= 1
        return self._may_be_posted

    async def _keep_current(self) -> None:
        pauses = iter(FIRST_PAUSES)
        while await self._changed.wait() and not self._closing.is_set() and not self._has_strayed:
            self._changed.clear()
            is_wanted = (self._is_kept or self._is_slow) and not self._is_under_an_answer
            if self._ts is None and (self._may_be_posted or not is_wanted):
                continue
            try:
                await self._post_or_edit()
            except SlackFailure as failure:
                if not isinstance(failure, NoRoom):
                    log.warning("Slack did not take a status", reason=str(failure), session=self._message.session.id)
                self._changed.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), next(pauses, LATER_PAUSE))

    async def _post_or_edit(self) -> None:
        if self._ts:
            await self._send("chat.update", ts=self._ts)
        elif time.monotonic() - self._began > LONG_TURN_SECONDS or self._claim_room():
            await self._post()
        else:
            raise NoRoom

    def _claim_room(self) -> bool:
        if self._workspace.open_statuses >= MAX_OPEN_STATUSES:
            return False
        if self._is_kept:
            return True
        # Slack limits deletions too, and a status that cannot be taken down would outstay its answer.
        if not self._has_reserved_removal:
            self._has_reserved_removal = self._workspace.client.limiter.reserve("chat.delete")
        return self._has_reserved_removal

    async def _post(self) -> None:
        self._may_be_posted = True
        self._workspace.open_statuses += 1
        thread = Address.of(self._message).thread
        try:
            posted = await self._send("chat.postMessage", thread_ts=thread)
        except SlackFailure as failure:
            if not isinstance(failure, SlackDown):
                self._may_be_posted = False
                self._workspace.open_statuses -= 1
            raise
        self._ts = posted["ts"]
        if await has_strayed(self._workspace, posted, thread):
            self._has_strayed = True
            await self._workspace.client.call("chat.delete", channel=posted["channel"], ts=posted["ts"])
            self._may_be_posted = False
            self._workspace.open_statuses -= 1

    async def _send(self, method: str, **place: object) -> Json:
        as_plan = self._workspace.has_plan_blocks
        channel = self._message.session.channel
        try:
            return await self._workspace.client.optional(method, channel=channel, **place, **await self._render())
        except SlackRefused as refusal:
            if not (as_plan and self._steps) or refusal.code not in BAD_BLOCKS:
                raise
            log.warning("Slack refused a plan block; steps are shown as plain blocks", reason=str(refusal))
            self._workspace.has_plan_blocks = False
            return await self._send(method, **place)

    async def _render(self, done: Done | None = None) -> Json:
        with_detail = not (await self._readers()).has_outsiders
        steps = [step if with_detail else step.without_detail() for step in self._steps.values()]
        outcome = done.outcome if done else None
        # A turn that ends in a card has no answer to carry its receipt.
        shown_receipt = receipt(done, with_detail) if done and outcome == "waiting" else ""
        return status_message(self._message, steps, outcome, self._workspace.has_plan_blocks, shown_receipt)


def last_edit(of: Message, ts: str | None = None, message: Json | None = None) -> Delivery:
    """With no `message`, it is for a turn that a crash cut short: its status is found in the thread and marked."""
    marker = _marker(of)
    return Address.of(of).delivery_of(Edit(ts=ts, marker=marker, message=message, at=0), lane=f":{marker}")


def _marker(message: Message) -> str:
    return blocks.MARKER + marker_name(message)
