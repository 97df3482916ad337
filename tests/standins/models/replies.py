"""What a scripted model can be told to answer."""

import asyncio
import json
import sys
from dataclasses import dataclass, replace

FAILURES = ("throttle", "quota", "500", "503", "denied", "credentials", "unknown_model", "validation", "overflow")


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple = ()
    delay: float = 0
    chunk: int = 200
    pace: float = 0
    failure: str | None = None
    message: str | None = None
    truncated: bool = False
    hold: asyncio.Event | None = None
    pause: tuple | None = None
    fault: tuple | None = None
    tokens: tuple = (None, None)
    stop_reason: str | None = None
    reasoning: str = ""
    cites: bool = False
    retry_after: str | None = None

    def __add__(self, other):
        """Several tool calls in one reply: `call(...) + call(...)`."""
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls)

    def cut(self):
        """End with max_tokens: halfway through the last call's JSON, or else right after the text."""
        return replace(self, truncated=True)

    def held(self, event):
        """Send nothing until `event` is set."""
        return replace(self, hold=event)

    def paused(self, event, after=1):
        """Send `after` deltas, then wait for `event`."""
        return replace(self, pause=(after, event))

    def broken(self, kind="503", after=1):
        """Send `after` deltas, then the provider's in-stream error: a kind from `fail`, or "stream"."""
        return replace(self, fault=(after, kind))

    def dropped(self, after=1):
        """Send `after` deltas, then cut the socket."""
        return replace(self, fault=(after, "drop"))

    def unfinished(self):
        """Send every delta, then close the stream in good order, with no finish reason."""
        return replace(self, fault=(sys.maxsize, "end"))

    def stopped(self, reason):
        """End with this stop reason, in the provider's own spelling."""
        return replace(self, stop_reason=reason)

    def after_reasoning(self, text):
        """Begin with reasoning, in the provider's own field for it."""
        return replace(self, reasoning=text)

    def citing(self):
        """Give each piece of the text as a block of its own, and let every other one cite the first PDF."""
        return replace(self, cites=True)

    def usage(self, input=None, output=None):
        """Report these token counts instead of a quarter of the size."""
        return replace(self, tokens=(input, output))

    def pieces(self, text):
        return [text[start : start + self.chunk] for start in range(0, len(text), self.chunk)]

    def encoded_calls(self):
        encoded = [(name, json.dumps(input)) for name, input in self.calls]
        if self.truncated and encoded:
            name, whole = encoded[-1]
            encoded[-1] = (name, whole[: len(whole) // 2])
        return encoded

    def ending(self, finished, called, truncated):
        if self.stop_reason:
            return self.stop_reason
        if self.truncated:
            return truncated
        return called if self.calls else finished


def say(text, delay=0, chunk=200, pace=0):
    """Answer after `delay` seconds, in deltas of `chunk` characters, `pace` seconds apart."""
    return Reply(text=text, delay=delay, chunk=chunk, pace=pace)


def call(tool_name, input=None, text="", delay=0, chunk=200, pace=0):
    """Call a tool, optionally saying `text` first."""
    return Reply(text=text, calls=((tool_name, input or {}),), delay=delay, chunk=chunk, pace=pace)


def empty():
    """End the turn with no content at all."""
    return Reply()


def fail(kind, message=None, delay=0, retry_after=None):
    """Refuse the request as the provider would; `kind` is one of FAILURES."""
    assert str(kind) in FAILURES, f"{kind!r} is not one of {FAILURES}"
    return Reply(failure=str(kind), message=message, delay=delay, retry_after=retry_after)


def hang():
    """Never answer."""
    return Reply(hold=asyncio.Event())
