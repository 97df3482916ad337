"""A session's history: how it is stored, kept fit to send again, and read back for a person.

A turn only adds to it, so that a provider's prompt cache still holds the earlier turns.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

from strands.types.content import ContentBlock, Message, Messages
from strands.types.session import decode_bytes_values, encode_bytes_values

from tendril_bot.agent import toolbox
from tendril_bot.agent.media import FileBytes, MediaAllowance, read_again, source_of
from tendril_bot.agent.scope import DETAIL_CHARS
from tendril_bot.domain import Act, Json, Observe, StepKind, Think
from tendril_bot.domain.text import compact, head_and_tail, one_line, redacted
from tendril_bot.sandbox import Folder

FLATTENED_CHARS = 60_000
UNANSWERED = "[This turn ended with no answer.]"
NO_LONGER_SHOWN = "[A file that is not shown to you. Tools can read it, if it is still in the thread's folder.]"

_MESSAGE = re.compile(r"^<message>\n(.*)\n</message>\Z", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Seal:
    """What the model was last sent. While a history still begins with that, its thinking can be sent again.

    Claude signs each block of its thinking for all that came before it, and refuses the block if that changes.
    """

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


def restore(stored: str) -> tuple[Messages, Seal]:
    """Files that the messages refer to are read by `read_files`."""
    snapshot = json.loads(stored)
    messages = repaired(snapshot["data"]["messages"])
    # Only where bytes belong. A call's input is the model's own JSON, whatever it looks like.
    for content, index in _places(messages):
        if is_media(content[index]) or "reasoningContent" in content[index]:
            content[index] = decode_bytes_values(content[index])
    return messages, Seal(**snapshot.get("app_data", {}).get("seal", {}))


def dump(messages: Messages, seal: Seal) -> str:
    """Returns a history with references in place of files."""
    return json.dumps({"data": {"messages": messages}, "app_data": {"seal": vars(seal)}}, default=_encoded)


def read_files(messages: Messages, folder: Folder) -> None:
    """Replaces each reference to one of the thread's files with its content. Blocking."""
    for content, index in media_places(messages):
        source = source_of(content[index])
        reference = source.get("bytes")
        if not isinstance(reference, dict):
            continue
        if data := read_again(folder, reference["path"], reference["sha256"]):
            source["bytes"] = data
        else:
            content[index] = {"text": NO_LONGER_SHOWN}


def repaired(messages: Messages) -> Messages:
    """Returns the messages with nothing blank, a user's first, and each tool call answered by the next one only."""
    result: Messages = []
    for message in messages:
        unanswered = calls_in(result[-1]) if result else []
        given = [block for block in message["content"] if "toolResult" in block]
        content = [block for block in message["content"] if "toolResult" not in block and not _is_blank(block)]
        results = [_take_result(call, given) for call in unanswered]
        if message["role"] == "user":
            content = results + content
        elif results:
            result.append({"role": "user", "content": results})
        if content and (result or message["role"] == "user"):
            result.append({**message, "content": content})
    if result and (unanswered := calls_in(result[-1])):
        result.append({"role": "user", "content": [_lost_result(call) for call in unanswered]})
    return result


def join_text(reply: Message) -> None:
    """Makes one plain text of the pieces in which a reply cites a PDF. A citation could outlive its PDF."""
    content: list[ContentBlock] = []
    for block in reply["content"]:
        if cited := block.get("citationsContent"):
            block = {"text": "".join(part.get("text", "") for part in cited["content"])}
        if "text" in block and content and "text" in content[-1]:
            content[-1] = {"text": content[-1]["text"] + block["text"]}
        else:
            content.append(block)
    reply["content"] = [block for block in content if not _is_blank(block)] or content


def without(messages: Messages, passages: Sequence[str]) -> Messages:
    """Returns the messages with these passages taken out, and with no reasoning, which may hold them too."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cleaned(item) for name, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item) for item in value if not (isinstance(item, dict) and "reasoningContent" in item)]
        return redacted(value, passages) if isinstance(value, str) else value

    return cleaned(messages) if passages else messages


def keep_newest_media(messages: Messages) -> None:
    """Hides the oldest pictures and PDFs that exceed what one request may hold."""
    allowance = MediaAllowance()
    for content, index in reversed(media_places(messages)):
        if not allowance.take(content[index]):
            content[index] = {"text": NO_LONGER_SHOWN}


def hide_media(messages: Messages, kind: str) -> bool:
    """Hides every block of this kind, "image" or "document", and returns whether there was any."""
    places = [(content, index) for content, index in media_places(messages) if kind in content[index]]
    for content, index in places:
        content[index] = {"text": NO_LONGER_SHOWN}
    return bool(places)


def hide_unanswered(messages: Messages) -> bool:
    """Hides the last thing that was sent in each turn that got no answer, and returns whether there was any."""
    failed = [sent for sent, reply in pairwise(messages) if reply["content"] == [{"text": UNANSWERED}]]
    hidden = "[Left out, because the model could not answer it.]"
    places = [content[index] for content, index in _places(failed) if content[index].get("text", hidden) != hidden]
    for block in places:
        block["text"] = hidden
    return bool(places)


def media_places(messages: Messages) -> list[tuple[list[ContentBlock], int]]:
    """Returns where each picture and PDF is, oldest first, as a list of blocks and an index into it."""
    return [(content, index) for content, index in _places(messages) if is_media(content[index])]


def text_of(messages: Messages) -> str:
    """Returns the conversation as plain text, with its tool calls and results."""
    return "\n".join(f"{message['role']}: {_as_text(block)}" for message in messages for block in message["content"])


def flattened(messages: Messages, limit: int, request: str) -> Messages:
    """Returns the conversation as one plain message, which any provider accepts whatever it disliked before.

    Its middle is cut to fit `limit`, but the model still gets the whole of `request`.
    """
    text = f"The conversation so far, as text. Carry on from its end.\n{head_and_tail(text_of(messages), limit)}"
    if request not in text:
        text += f"\n\nThe request that you are working on, in full:\n{request}"
    return [{"role": "user", "content": [{"text": text}]}]


def is_media(block: ContentBlock) -> bool:
    return "image" in block or "document" in block


def _places(messages: Messages) -> Iterator[tuple[list[ContentBlock], int]]:
    for message in messages:
        for index, block in enumerate(message["content"]):
            yield message["content"], index
            if "toolResult" in block:
                parts = cast(list[ContentBlock], block["toolResult"]["content"])
                yield from ((parts, position) for position in range(len(parts)))


def _encoded(data: bytes) -> Any:
    if isinstance(data, FileBytes):
        return {"path": data.path, "sha256": data.sha256}
    return encode_bytes_values(data)


def _as_text(block: ContentBlock) -> str:
    if "toolUse" in block:
        return f"[called {block['toolUse']['name']} with {compact(block['toolUse']['input'])}]"
    if "toolResult" in block:
        return f"[result: {' '.join(part.get('text', '') for part in block['toolResult']['content'])}]"
    if is_media(block):
        return NO_LONGER_SHOWN
    return block.get("text", "")


def calls_in(message: Message) -> list[str]:
    return [block["toolUse"]["toolUseId"] for block in message["content"] if "toolUse" in block]


def _is_blank(block: ContentBlock) -> bool:
    return not block or ("text" in block and not (block["text"] or "").strip())


def _take_result(call: str, given: list[ContentBlock]) -> ContentBlock:
    for index, block in enumerate(given):
        if block["toolResult"]["toolUseId"] == call:
            return given.pop(index)
    return _lost_result(call)


def _lost_result(call: str) -> ContentBlock:
    text = "The turn was interrupted. This call may or may not have taken effect."
    return {"toolResult": {"toolUseId": call, "status": "error", "content": [{"text": text}]}}


@dataclass(frozen=True)
class Asked:
    text: str


def transcript(stored: str) -> Iterator[Asked | Think | Act | Observe]:
    """Turns that were summarised to fit the model's context are no longer there."""
    titles: dict[str, str] = {}
    for message in json.loads(stored)["data"]["messages"]:
        for block in message["content"]:
            if "toolUse" in block:
                act = _act(block["toolUse"])
                titles[act.step] = act.title
                yield act
            elif result := block.get("toolResult"):
                text = one_line(" ".join(part.get("text", "") for part in result["content"]), DETAIL_CHARS)
                yield Observe(result["toolUseId"], result["status"] == "success", titles[result["toolUseId"]], text)
            elif message["role"] == "assistant" and "text" in block:
                yield Think(block["text"])
            elif asked := _MESSAGE.search(block.get("text", "")):
                yield Asked(asked[1])


def _act(call: Json) -> Act:
    given = call["input"] if isinstance(call["input"], dict) else {}
    kind, title = _kind_and_title(call["name"], given)
    detail = compact(given["args"]) if given.get("args") else ""
    return Act(call["toolUseId"], kind, one_line(title, DETAIL_CHARS), one_line(detail, DETAIL_CHARS))


def _kind_and_title(tool: str, given: Json) -> tuple[StepKind, str]:
    if tool == toolbox.EXECUTE["name"]:
        return "run", f"Ran {given.get('name', 'a tool')}"
    if tool == toolbox.REGISTER["name"]:
        definition = given.get("definition")
        if isinstance(definition, dict) and definition.get("name"):
            return "build", f"Built {definition['name']}"
        return "build", "Built a tool"
    if given.get("name"):
        return "read", f"Read {given['name']}"
    return "search", "Looked for a tool"
