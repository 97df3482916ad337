"""How a schedule's times and events become messages: fired once, held where they must wait, and replayed."""

import time
import uuid
from dataclasses import replace

from tendril_bot.domain import Message, Session
from tendril_bot.domain.messages import Firing, FromClock, FromEvent, FromReplay, FromTrigger
from tendril_bot.schedules.notices import Notice, buttons
from tendril_bot.settings import Settings
from tendril_bot.store.schedules import Schedule, schedule_key
from tendril_bot.store.store import Store


class Firings:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._most_held = settings.trigger_held
        # A bot that answers each of our posts falls silent once we hold one. The daily cap ends even a slow loop.
        self._caps = ((settings.trigger_daily, 86_400, "a day"), (settings.trigger_burst, 600, "ten minutes"))

    async def on_time(self, schedule: Schedule) -> bool:
        """Fires what is due. Gives False if this or another clock has done so already."""
        source = FromClock(schedule.id, schedule.next_at)
        return await self._start(_firing(schedule, source, _root(schedule, str(schedule.next_at))))

    async def on_event(self, schedule: Schedule, source: FromEvent, occasion: str, alias: str | None = None) -> bool:
        """Fires or holds an event, once for its `occasion` or `alias`. Gives False if there is no room to hold it."""
        store = self._store
        firing = _firing(schedule, source, _root(schedule, occasion))
        # Counting and adding are one transaction, so replicas share the caps.
        async with store.transaction(schedule_key(schedule.id)):
            if await store.firings.is_known(firing, alias):
                return True
            if not schedule.paused and not await self._meets_cap(schedule, firing, source.due):
                await store.messages.add(firing, source.due)
                await store.firings.record(firing, "started", alias=alias, is_counted=True)
                return True
            if await store.firings.count_held(schedule.id) < self._most_held:
                await store.firings.record(firing, "held", alias=alias)
                return True
            if await store.schedules.turn_away(schedule):
                words = f"Schedule {schedule.id} holds {self._most_held:,} events, and has to turn further ones away."
                notice = Notice(schedule.owner, words, buttons(schedule.id, "replay", "discard"))
                await notice.send(store, schedule.session.workspace)
            return False

    async def run_now(self, schedule: Schedule, request: str) -> None:
        """`request` names the wish, so that carrying it out again fires nothing more."""
        source = FromClock(schedule.id, time.time())
        firing = _firing(schedule, source, _root(schedule, f"run:{request}"))
        await self._start(firing.again(firing.key, FromReplay(source, schedule.paused)))

    async def replay(self, schedule: Schedule) -> None:
        """Fires what is held or has failed, as the schedule is now. Each keeps its root, and so its finished writes."""
        async with self._store.transaction(schedule_key(schedule.id)):
            for root, source in await self._store.firings.replayable(schedule.id):
                firing = _firing(schedule, source, root)
                await self._start(firing.again(f"replay:{uuid.uuid4()}", FromReplay(source, schedule.paused)))
            await self._store.schedules.clear_troubles(schedule)

    async def may_begin(self, schedule: Schedule | None, message: Message) -> bool:
        """Says whether a stored message is still wanted, now that its turn has come."""
        source = message.source
        if schedule and schedule.owner != message.user:
            return False
        if not isinstance(source, Firing | FromReplay):
            return True
        if schedule and (not schedule.paused or (isinstance(source, FromReplay) and source.despite_pause)):
            return True
        # Its own outcome paused or ended the schedule, and a crash kept that from being posted.
        return await self._store.firings.state(message) in ("done", "failed")

    async def set_aside(self, schedule: Schedule | None, message: Message) -> None:
        """Ends a message that may not run. An event is held, and a time is not made up for."""
        async with self._store.transaction(schedule_key(message.schedule_id)):
            if schedule and isinstance(message.source, FromClock):
                await self._store.firings.record(message, "stopped", "The schedule was paused or handed over.")
            elif schedule and isinstance(message.first_source, Firing):
                await self._store.firings.record(message, "held")
            await self._store.messages.finish(message, None)

    async def _start(self, firing: Message) -> bool:
        async with self._store.transaction(schedule_key(firing.schedule_id)):
            if await self._store.messages.add(firing, time.time()) is None:
                return False
            await self._store.firings.record(firing, "started")
        return True

    async def _meets_cap(self, schedule: Schedule, firing: Message, now: float) -> bool:
        """Tells the owner so, once in the cap's period."""
        for cap, seconds, period in self._caps:
            if await self._store.firings.count_since(schedule.id, now - seconds) < cap:
                continue
            if await self._store.schedules.is_news(schedule, "capped", seconds):
                words = (
                    f"schedule {schedule.id} has reached its cap of {cap} firings in {period}."
                    " Until the rate falls, its events are held for a replay."
                )
                choices = buttons(schedule.id, "replay", "discard")
                notice = Notice(schedule.owner, words, choices, about=thread_of(firing), is_in_thread=True)
                await notice.send(self._store, schedule.session.workspace)
            return True
        return False


def other_readers(message: Message) -> str:
    """Gives the channel or the person that gets the answer and may not know its thread. Empty if there is none."""
    to = message.posting.to
    if to in (message.session.channel, message.user):
        return ""
    return to


def thread_of(firing: Message) -> Session:
    """Gives the thread that gets a firing's cards and failures."""
    return replace(firing.session, thread=firing.posting.thread or firing.session.thread)


def _root(schedule: Schedule, occasion: str) -> str:
    return f"schedule:{schedule.id}:{occasion}"


def _firing(schedule: Schedule, source: Firing, root: str) -> Message:
    thread = schedule.session.thread
    if isinstance(source, FromTrigger):
        thread = source.event.get("thread_ts") or source.event["ts"]
    session = replace(schedule.session, thread=thread)
    if schedule.message.asks_model and other_readers(schedule.message):
        # What was said in the thread may not be for those readers, so the model starts without it.
        session = replace(session, thread=f"schedule-{schedule.id}")
    elif schedule.once:
        # A session runs one turn at a time, so no firing begins before the last one could end the schedule.
        session = schedule.session
    posting = replace(schedule.message.posting, thread=thread)
    firing = Message(session, root, schedule.owner, schedule.message.work, source, posting)
    call = firing.call
    if isinstance(source, FromEvent) and call and "event" in call.args:
        return firing.running(replace(call, args=call.args | {"event": source.event}))
    return firing
