"""Watches one streamed reply, so that one which is cut, malformed or only reasoning never passes as an answer."""

import json
import re
import secrets
from collections.abc import Iterator
from typing import Any, cast

from strands.types.content import Messages
from strands.types.exceptions import ModelNetworkException
from strands.types.streaming import StreamEvent
from strands.types.tools import ToolSpec

from tendril_bot.agent.providers.errors import BrokenReply, WindowFilled
from tendril_bot.domain.text import clip

_REASONING_TAGS = ("think", "thinking", "thought", "reasoning", "scratchpad")
_CALL_MARKS = ("<tool_call>", "<function_calls>", "<function=", "<invoke name=", "<|python_tag|>", "[TOOL_CALLS]")
_MARKS = (*(f"<{slash}{tag}>" for tag in _REASONING_TAGS for slash in ("", "/")), *_CALL_MARKS, '{"')
_MARK = re.compile("|".join(map(re.escape, _MARKS)))
_LONGEST_MARK = max(map(len, _MARKS))
_CODE_OR_TAG = re.compile(rf"`+|<(/?)({'|'.join(_REASONING_TAGS)})>")
_MARKED_CALL = re.compile(rf"^(?:{'|'.join(map(re.escape, _CALL_MARKS))})", re.MULTILINE)
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_JSON_CALL = re.compile(r'"(?:name|tool|function)"\s{0,9}:\s{0,9}"(\w{1,64})"')
# Small models also write a stored tool's name here, which could be any name.
_ONLY_A_CALL = re.compile(r'\[?\s*+\{\s*+"name"\s*+:\s*+"[\w.]++"\s*+,\s*+"(?:arguments|parameters)"\s*+:')

FINISHED = ("end_turn", "stop_sequence", "tool_use")
FILTERED = ("content_filtered", "refusal", "guardrail_intervened")
ENDED_EARLY = "The model's reply ended early."
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ReplyText:
    """Passes one block of text on as it streams, up to the first sign that it may be something else."""

    def __init__(self, holds_all: bool = False) -> None:
        self.passed = ""
        self._held = ""
        self._is_holding = holds_all

    def add(self, piece: str) -> str:
        """Takes the next piece, and returns the text that can be shown now."""
        self._held += piece
        if self._is_holding:
            return ""
        if not self.passed and not self._held.strip():
            return ""
        if not self.passed and self._held.lstrip().startswith(("{", "[", "`")):
            self._is_holding = True
            return ""
        if mark := _MARK.search(self._held):
            self._is_holding = True
            end = mark.start()
        else:
            end = _start_of_unfinished_mark(self._held)
        shown = self._held[:end]
        if not self.passed and not shown.strip():
            return ""
        self._held = self._held[end:]
        self.passed += shown
        return shown

    @property
    def whole(self) -> str:
        return self.passed + self._held


def without_reasoning(text: str) -> str:
    """Removes reasoning between tags such as `<think>`. A tag in code, or inside a sentence, is only text."""
    kept: list[str] = []
    start = 0
    open_code = ""
    open_tag = ""
    mentioned = set()
    for token in _CODE_OR_TAG.finditer(text):
        is_closing = token[1] == "/"
        tag = token[2]
        if open_tag:
            if is_closing and tag == open_tag:
                open_tag = ""
                start = token.end()
        elif not tag:
            if not open_code:
                open_code = token[0]
            elif open_code == token[0]:
                open_code = ""
        elif open_code:
            continue
        elif is_closing:
            if tag not in mentioned and text[token.end() : token.end() + 1] in ("\n", ""):
                # The opening tag was in the model's prompt template, so all of the text so far is reasoning.
                kept = []
                start = token.end()
        elif token.start() == start or _is_between_sentences(text, token.start()):
            kept.append(text[start : token.start()])
            open_tag = tag
        else:
            mentioned.add(tag)
    if not open_tag:
        kept.append(text[start:])
    answer = "".join(kept)
    # Space that only followed reasoning is no part of the answer.
    if answer == text or (len(kept) > 1 and kept[0].strip()):
        return answer
    return answer.lstrip()


def is_written_call(text: str, tool_names: set[str]) -> bool:
    """Says whether the text is a tool call that the model wrote out, rather than made."""
    text = text.strip()
    if _MARKED_CALL.search(_CODE_BLOCK.sub("", text)):
        return True
    if _ONLY_A_CALL.match(text):
        return True
    return bool(tool_names.intersection(_JSON_CALL.findall(text))) and text.endswith(("}", "]", "```", ">"))


def _start_of_unfinished_mark(text: str) -> int:
    for start in range(max(0, len(text) - _LONGEST_MARK), len(text)):
        if text[start] in "<[{" and any(mark.startswith(text[start:]) for mark in _MARKS):
            return start
    return len(text)


def _is_between_sentences(text: str, position: int) -> bool:
    before = text[max(0, position - 20) : position].rstrip(" \t")
    return not before or before[-1] in "\n.!?"


class LateReasoningTag(BrokenReply):
    """Text that was passed on turned out to be reasoning."""


class ReplyCheck:
    def __init__(self, messages: Messages, tool_specs: list[ToolSpec], holds_text: bool) -> None:
        self._tool_names = {spec["name"] for spec in tool_specs}
        blocks = (block for message in messages for block in message["content"])
        self._used_ids = {block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block}
        self._holds_text = holds_text
        self._text = ReplyText(holds_text)
        self._inputs: list[str] = []
        self._stop_reason: str | None = None
        self._has_answer = False
        self._has_reasoning = False
        self._has_written_call = False
        self._has_shown_reasoning = False
        self.has_begun = False
        self.has_usage = False
        self.characters = 0

    def passed(self, event: StreamEvent) -> Iterator[StreamEvent]:
        """Takes the provider's next event, and yields the events to pass on in its place."""
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        self.has_begun = self.has_begun or "messageStart" not in event
        if "text" in delta:
            self.characters += len(delta["text"])
            yield from self._say(self._text.add(delta["text"]))
            return
        if "toolUse" in delta and self._inputs:
            self.characters += len(delta["toolUse"]["input"])
            self._inputs[-1] += delta["toolUse"]["input"]
        elif "reasoningContent" in delta:
            self._has_reasoning = True
        elif call := event.get("contentBlockStart", {}).get("start", {}).get("toolUse"):
            self._begin_call(cast(dict[str, Any], call))
        elif "contentBlockStop" in event:
            yield from self._end_text()
        elif "messageStop" in event:
            self._stop_reason = event["messageStop"]["stopReason"]
        elif "metadata" in event:
            self.has_usage = True
        yield event

    def require_ended(self) -> None:
        if self._stop_reason is None:
            raise ModelNetworkException(ENDED_EARLY)

    def require_usable(self) -> None:
        """Raises unless the reply is whole, or is cut in a way that the loop can continue."""
        reason = self._stop_reason or ""
        if reason in FILTERED:
            return
        if reason == "model_context_window_exceeded":
            raise WindowFilled("Your reply was cut off, because your context is full. Give a shorter one.")
        if reason not in (*FINISHED, "max_tokens"):
            raise BrokenReply(f"Your reply broke off ({clip(reason, 60)}). Give it again from its start.")
        if self._has_shown_reasoning:
            raise LateReasoningTag("Your reply mixed reasoning with the answer. Give it again.")
        if self._inputs:
            if reason != "max_tokens" and not all(map(_is_json, self._inputs)):
                raise BrokenReply("Your tool call was not valid JSON, so nothing was run. Make it again.")
        elif self._has_written_call:
            raise BrokenReply(
                "You wrote a tool call as text, so nothing was run. Make it as a real tool call."
                " If you meant only to show it, put a sentence before it and after it."
            )
        elif reason == "tool_use":
            raise BrokenReply("Your tool call did not arrive. Make it again.")
        elif self._has_reasoning and not self._has_answer:
            raise BrokenReply("Your reply held only reasoning. Now call a tool, or answer the person.")

    def _begin_call(self, call: dict[str, Any]) -> None:
        """Gives the call an id of its own. Some servers give none, or number each reply's calls from the start."""
        if call["toolUseId"] in self._used_ids or not _CALL_ID.fullmatch(call["toolUseId"] or ""):
            # Mistral takes only nine letters or digits, and every other provider takes those too.
            call["toolUseId"] = secrets.token_hex(5)[:9]
        self._used_ids.add(call["toolUseId"])
        # A call with no name is answered as one to an unknown tool, rather than dropped.
        call["name"] = call["name"] or "unnamed"
        self._inputs.append("")

    def _end_text(self) -> Iterator[StreamEvent]:
        text = self._text
        self._text = ReplyText(self._holds_text)
        answer = without_reasoning(text.whole)
        self._has_reasoning = self._has_reasoning or answer != text.whole
        if not answer.startswith(text.passed):
            self._has_shown_reasoning = True
        elif is_written_call(answer, self._tool_names):
            self._has_written_call = True
        else:
            yield from self._say(answer.removeprefix(text.passed))

    def _say(self, text: str) -> Iterator[StreamEvent]:
        self._has_answer = self._has_answer or bool(text.strip())
        if text:
            yield {"contentBlockDelta": {"delta": {"text": text}}}


def _is_json(text: str) -> bool:
    try:
        json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        return False
    return True
