"""Slack's rate limits, for each workspace and method."""

import math
import time
from collections import defaultdict, deque

PER_MINUTE = {
    "chat.startStream": 20,
    "chat.stopStream": 20,
    "users.list": 20,
    "users.conversations": 20,
    "conversations.list": 20,
    "chat.update": 50,
    "chat.delete": 50,
    "conversations.replies": 50,
    "conversations.history": 50,
    "conversations.info": 50,
    "conversations.open": 50,
    "apps.connections.open": 50,
    "agents.sessions.setStatus": 50,
    "assistant.search.context": 10,
    # Slack says only "several hundred", or gives no figure, for these two.
    "chat.postMessage": 300,
    "auth.test": 300,
}
TIER_4 = 100
CHANNEL_BURST = 5


class Limits:
    def __init__(self):
        self._calls = defaultdict(deque)
        self._busy_until = defaultdict(float)

    def retry_after(self, workspace, method, channel, scale, distributed=False):
        """Count a call and return 0, or return the whole seconds until it would be allowed."""
        now, calls = time.monotonic(), self._calls[workspace, method]
        while calls and calls[0] <= now - 60:
            calls.popleft()
        allowed = PER_MINUTE.get(method, TIER_4) * scale
        if distributed and method in ("conversations.history", "conversations.replies"):
            allowed = 1
        if len(calls) >= allowed:
            return math.ceil(calls[0] + 60 - now)
        if method == "chat.postMessage":
            busy_until = max(self._busy_until[channel], now) + 1 / scale
            if (excess := busy_until - now - max(CHANNEL_BURST, 1 / scale)) > 1e-6:
                return math.ceil(excess)
            self._busy_until[channel] = busy_until
        calls.append(now)
        return 0
