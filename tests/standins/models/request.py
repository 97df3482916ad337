"""A model request, read the same way whichever provider it was sent to."""

from dataclasses import dataclass, field


class Invalid(Exception):
    """The real provider would reject this request."""


def require(condition, message):
    if not condition:
        raise Invalid(message)


@dataclass
class Turn:
    role: str
    texts: list = field(default_factory=list)
    call_ids: list = field(default_factory=list)
    result_ids: list = field(default_factory=list)
    results: list = field(default_factory=list)
    media: list = field(default_factory=list)


@dataclass
class Request:
    body: dict
    size: int
    headers: dict
    model: str = ""
    system: str = ""
    max_tokens: int | None = None
    tool_names: list = field(default_factory=list)
    turns: list = field(default_factory=list)
    # For the thinking in its reply.
    signature: str = ""

    @property
    def text(self):
        """All message text and tool results, in order."""
        return "\n".join(text for turn in self.turns for text in turn.results + turn.texts)

    @property
    def last_user_text(self):
        """The text of the latest user message that has any."""
        return next(("\n".join(t.texts) for t in reversed(self.turns) if t.role == "user" and t.texts), "")

    @property
    def last_results(self):
        """The tool results in the last message; empty if it has none."""
        return self.turns[-1].results if self.turns else []

    @property
    def media(self):
        """The kind of each attachment, in order: image or document."""
        return [kind for turn in self.turns for kind in turn.media]

    def check_pairing(self):
        waiting, seen = [], set()
        for index, turn in enumerate([*self.turns, Turn("user")]):
            require(not turn.call_ids or turn.role == "assistant", f"messages.{index}: a tool call in a user turn")
            require(not turn.result_ids or turn.role != "assistant", f"messages.{index}: a result in an assistant turn")
            require(
                sorted(waiting) == sorted(turn.result_ids),
                f"messages.{index}: expected tool results for ids {waiting}, found {turn.result_ids}",
            )
            waiting = turn.call_ids
            for call_id in waiting:
                require(call_id not in seen, f"messages.{index}: tool call ids must be unique")
                seen.add(call_id)
