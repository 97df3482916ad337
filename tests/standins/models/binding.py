"""Claude's thinking blocks, each signed for the model, the system prompt, the tools and all the messages before it."""

import hashlib
import json
import re

from .request import Invalid

BETA = "thinking-binding-controls-2026-08-01"
BROKEN = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def always_thinks(model):
    return bool(re.search(r"claude-\w+-5-[5-9]", model))


def signature_of(block):
    return block.get("signature") or block.get("reasoningContent", {}).get("reasoningText", {}).get("signature")


def bound(blocks):
    """Cache points may move, and thinking is accounted for apart."""
    if isinstance(blocks, str):
        return blocks
    kept = (block for block in blocks if "cachePoint" not in block and not signature_of(block))
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in kept]


def sign(request, system, tools, thinking, betas):
    """Checks the blocks that a request sends back, and gives the signature for the thinking in its reply.

    A signature also names the block before it, so the oldest may go, but none may leave a gap or return.
    """
    may_drop = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block" and BETA in betas
    prefix = hashlib.sha256(json.dumps([request.model, bound(system), bound(tools)], sort_keys=True).encode())
    last = ""
    for index, message in enumerate(request.body["messages"]):
        for signature in filter(None, map(signature_of, message["content"])):
            digest, _, previous = signature.partition(".")
            if digest == prefix.hexdigest()[:16] and last in ("", previous):
                last = digest
            elif not may_drop:
                raise Invalid(f"messages.{index}: {BROKEN}")
        prefix.update(json.dumps([message["role"], bound(message["content"])], sort_keys=True).encode())
    return f"{prefix.hexdigest()[:16]}.{last}"
