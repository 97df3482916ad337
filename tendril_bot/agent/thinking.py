"""Claude signs each block of its thinking for all that came before it, and refuses the block if that changes."""

import hashlib
import json
from dataclasses import dataclass

from strands.types.content import ContentBlock, Messages

from tendril_bot.agent.media import FileBytes


@dataclass(frozen=True)
class Seal:
    """What the model was last sent. While a history still begins with that, its thinking can be sent again."""

    messages: int = 0
    digest: str = ""

    @classmethod
    def of(cls, setting: str, messages: Messages) -> "Seal":
        """`setting` stands for the model, the system prompt and the tools."""
        sent = json.dumps([(message["role"], message["content"]) for message in messages], default=_mark)
        return cls(len(messages), hashlib.sha256(f"{setting}{sent}".encode()).hexdigest())

    def holds(self, setting: str, messages: Messages) -> bool:
        return self == Seal.of(setting, messages[: self.messages])


def has_thinking(messages: Messages) -> bool:
    return any(_is_signed(block) for message in messages for block in message["content"])


def drop_thinking(messages: Messages) -> None:
    """Takes all of it out, since a gap among the blocks would be refused too."""
    for message in messages:
        kept = [block for block in message["content"] if not _is_signed(block)]
        message["content"] = kept or [{"text": "[A reply that held only thinking.]"}]


def _is_signed(block: ContentBlock) -> bool:
    """Other makers' models need their reasoning back, whatever has changed."""
    reasoning = block.get("reasoningContent")
    if reasoning is None or ("providerData" in reasoning and reasoning["providerData"]["provider"] != "anthropic"):
        return False
    return "redactedContent" in reasoning or "signature" in reasoning.get("reasoningText", {})


def _mark(data: bytes) -> str:
    return data.sent_sha256 if isinstance(data, FileBytes) else hashlib.sha256(data).hexdigest()
