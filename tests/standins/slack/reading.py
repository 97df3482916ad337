"""What a test can see of Slack, and how it waits for more."""

import asyncio
import contextlib
import inspect
import textwrap
import time


class Reading:
    def thread(self, channel, ts):
        """The root and its replies, oldest first. The messages are live: edits show in them."""
        return list(self._threads.get((channel, ts), []))

    def replies(self, channel, ts):
        """The bot's messages in a thread."""
        return [message for message in self.thread(channel, ts) if message.from_bot]

    def messages(self, channel):
        """Everything in a channel, thread replies included, oldest first."""
        return [message for message in self._messages.values() if message.channel == channel]

    def find(self, channel, ts, text):
        """The bot's latest finished message in a thread (or the channel, if `ts` is None) that shows `text`."""
        messages = reversed(self.thread(channel, ts) if ts else self.messages(channel))
        return next((m for m in messages if m.from_bot and not m.streaming and text in m.shown), None)

    async def wait_for(self, channel, ts, text, timeout=15):
        """Wait for `find` to succeed, and return the message."""
        return await self.until(lambda: self.find(channel, ts, text), timeout)

    def ephemerals(self, user):
        """The messages that only `user` can see, oldest first."""
        return list(self._ephemerals[user])

    def modal(self, user):
        """The modal that `user` has on top, or None."""
        return self._modals[user][-1] if self._modals[user] else None

    def home(self, user):
        """The Home view last published for `user`, or None."""
        return self._homes.get(user)

    def render(self, channel, ts):
        """A thread as a plain-text transcript."""
        return "\n\n".join(f"{m.user.name}:\n{textwrap.indent(m.shown, '  ')}" for m in self.thread(channel, ts))

    async def until(self, predicate, timeout=15):
        """Wait for `predicate()`, sync or async, to be true, and return its value."""
        deadline = time.monotonic() + timeout
        while True:
            value = predicate()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            if time.monotonic() > deadline:
                raise AssertionError(f"Timed out after {timeout} s.\n{self._summary()}")
            self._changed.clear()
            # The timeout serves predicates on things outside Slack; the sleep batches a burst of changes.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await self._changed.wait()
            await asyncio.sleep(0.005)

    def _summary(self):
        threads = [f"--- {key[0].name} {key[1]}\n{self.render(*key)[-3000:]}" for key in list(self._threads)[-4:]]
        return "\n".join(
            [
                *threads,
                f"--- ephemerals: {[message for seen in self._ephemerals.values() for message in seen][-4:]}",
                f"--- failed calls: {[(call.method, call.error) for call in self.calls if call.error][-10:]}",
                f"--- sockets: {self.connections}, unacknowledged: {len(self.unacked)}",
                f"--- violations: {self.violations[-10:]}",
            ]
        )
