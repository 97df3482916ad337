"""Anthropic's Messages API."""

import base64
import json

from aiohttp import web

from .bedrock_rules import TOOL_NAME, check_image
from .binding import always_thinks, sign
from .request import Turn, require
from .scripted import ScriptedModel

ERRORS = {
    "throttle": (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
    "quota": (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    "500": (500, "api_error", "Internal server error"),
    "503": (529, "overloaded_error", "Overloaded"),
    "denied": (403, "permission_error", "Your API key does not have permission to use the specified resource."),
    "credentials": (401, "authentication_error", "invalid x-api-key"),
    "unknown_model": (404, "not_found_error", "model: not found"),
    "validation": (400, "invalid_request_error", "Invalid request"),
    "overflow": (400, "invalid_request_error", "prompt is too long: 250000 tokens > 200000 maximum"),
    "stream": (500, "api_error", "Internal server error"),
}


def event(name, **fields):
    return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def read_turn(message):
    turn = Turn(message["role"])
    require(turn.role in ("user", "assistant"), "messages: unexpected role")
    require(message["content"], "messages: all messages must have non-empty content")
    for block in blocks_of(message["content"]):
        if block["type"] == "text":
            require(block["text"].strip(), "messages: text content blocks must contain non-whitespace text")
            turn.texts.append(block["text"])
        elif block["type"] == "tool_use":
            require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
            turn.call_ids.append(block["id"])
        elif block["type"] == "tool_result":
            require(not turn.texts, "messages: tool_result blocks must come before any text")
            turn.result_ids.append(block["tool_use_id"])
            parts = blocks_of(block.get("content", []))
            turn.results.append("\n".join(part["text"] for part in parts if "text" in part))
            turn.media += [part["type"] for part in parts if part["type"] == "image"]
        elif block["type"] in ("image", "document"):
            turn.media.append(block["type"])
            if block["type"] == "image":
                source = block["source"]
                check_image(base64.b64decode(source["data"]), source["media_type"].removeprefix("image/"), "messages")
    return turn


class Anthropic(ScriptedModel):
    """Give `.url` to the client as `base_url`. Any key passes unless `api_key` is given."""

    def routes(self):
        return [web.post("/v1/messages", self._serve), web.post("/v1/messages/count_tokens", self._count)]

    async def _count(self, http):
        return web.json_response({"input_tokens": len(await http.read()) // 4})

    def _authorised(self, headers):
        return self._key_matches(headers.get("x-api-key") or headers.get("Authorization", "").partition(" ")[2])

    def _read(self, request, http):
        body = request.body
        request.model = body["model"]
        request.system = "\n".join(block["text"] for block in blocks_of(body.get("system", [])))
        request.tool_names = [tool["name"] for tool in body.get("tools", [])]
        request.max_tokens = body.get("max_tokens")
        request.turns = [read_turn(message) for message in body["messages"]]
        require("anthropic-version" in http.headers, "anthropic-version: header is required")
        require(body.get("max_tokens"), "max_tokens: Field required")
        require(request.turns, "messages: at least one message is required")
        require(all(map(TOOL_NAME.fullmatch, request.tool_names)), "tools: invalid name")
        blocks = blocks_of(body.get("system", [])) + body.get("tools", [])
        blocks += [block for message in body["messages"] for block in blocks_of(message["content"])]
        require(sum("cache_control" in b for b in blocks) <= 4, "A maximum of 4 blocks with cache_control is allowed.")
        request.check_pairing()
        if not any(isinstance(message["content"], str) for message in body["messages"]):
            settings = (body.get("system", []), body.get("tools", []))
            request.signature = sign(
                request, *settings, body.get("thinking", {}), http.headers.get("anthropic-beta", "")
            )

    def _error(self, kind, message=None):
        status, name, default = ERRORS[kind]
        return web.json_response(
            {"type": "error", "error": {"type": name, "message": message or default}}, status=status
        )

    def _error_frame(self, kind):
        return event("error", error={"type": ERRORS[kind][1], "message": ERRORS[kind][2]})

    def _tool_use(self, name, input):
        return {"type": "tool_use", "id": f"toolu_{next(self._ids)}", "name": name, "input": input}

    def _frames(self, request, reply, input, output):
        whole = self._whole(request, reply, input, 1)
        yield event("message_start", message=whole | {"content": [], "stop_reason": None}), False
        thinks = bool(reply.reasoning) or (always_thinks(request.model) and bool(reply.text or reply.calls))
        if thinks:
            block = {"type": "thinking", "thinking": "", "signature": ""}
            yield event("content_block_start", index=0, content_block=block), False
            for key, value in (("thinking", reply.reasoning), ("signature", request.signature)):
                yield event("content_block_delta", index=0, delta={"type": f"{key}_delta", key: value}), False
            yield event("content_block_stop", index=0), False
        blocks = [(None, reply.text)] * bool(reply.text) + reply.encoded_calls()
        for index, (name, content) in enumerate(blocks, start=int(thinks)):
            block = self._tool_use(name, {}) if name else {"type": "text", "text": ""}
            yield event("content_block_start", index=index, content_block=block), False
            kind, key = ("input_json_delta", "partial_json") if name else ("text_delta", "text")
            for piece in reply.pieces(content):
                yield event("content_block_delta", index=index, delta={"type": kind, key: piece}), True
            yield event("content_block_stop", index=index), False
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage={"output_tokens": output}), False
        yield event("message_stop"), False

    def _whole(self, request, reply, input, output):
        text = [{"type": "text", "text": reply.text}] * bool(reply.text)
        return {
            "id": f"msg_{next(self._ids)}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": text + [self._tool_use(*call) for call in reply.calls],
            "stop_reason": reply.ending("end_turn", "tool_use", "max_tokens"),
            "stop_sequence": None,
            "usage": {"input_tokens": input, "output_tokens": output},
        }
