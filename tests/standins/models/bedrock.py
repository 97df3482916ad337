"""Amazon Bedrock's Converse, ConverseStream and CountTokens."""

import json
import struct
import zlib

from aiohttp import web

from .bedrock_rules import read_converse
from .binding import always_thinks, sign
from .request import require
from .scripted import ScriptedModel

ERRORS = {
    "throttle": (429, "ThrottlingException", "Too many requests, please wait before trying again."),
    "quota": (429, "ThrottlingException", "Too many tokens per day, please wait before trying again."),
    "500": (500, "InternalServerException", "The system encountered an unexpected error during processing."),
    "503": (503, "ServiceUnavailableException", "Bedrock is unable to process your request."),
    "denied": (403, "AccessDeniedException", "You don't have access to the model with the specified model ID."),
    "credentials": (403, "UnrecognizedClientException", "The security token included in the request is invalid."),
    "unknown_model": (400, "ValidationException", "The provided model identifier is invalid."),
    "validation": (400, "ValidationException", "The model returned the following errors: invalid request."),
    "overflow": (400, "ValidationException", "Input is too long for requested model."),
    "stream": (424, "ModelStreamErrorException", "The model stream ended unexpectedly."),
}


CITATION = {
    "title": "a PDF",
    "sourceContent": [{"text": "A passage."}],
    "location": {"documentPage": {"documentIndex": 0, "start": 1, "end": 2}},
}


def frame(name, payload, kind="event"):
    headers = b""
    for key, value in ((":message-type", kind), (f":{kind}-type", name), (":content-type", "application/json")):
        headers += bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def metadata(input, output):
    usage = {"inputTokens": input, "outputTokens": output, "totalTokens": input + output}
    return {"usage": usage, "metrics": {"latencyMs": 1}}


class Bedrock(ScriptedModel):
    """Give `.url` to boto3 as `endpoint_url`. Botocore's own retries each use up a scripted failure."""

    content_type = "application/vnd.amazon.eventstream"
    output_too_large = "The maximum tokens you requested exceeds the model limit of {limit}."

    def routes(self):
        return [
            web.post("/model/{model:.+}/converse-stream", self._serve),
            web.post("/model/{model:.+}/converse", self._serve),
            web.post("/model/{model:.+}/count-tokens", self._count),
        ]

    async def _count(self, http):
        return web.json_response({"inputTokens": len(await http.read()) // 4})

    def _authorised(self, headers):
        scheme, _, key = headers.get("Authorization", "").partition(" ")
        return scheme == "AWS4-HMAC-SHA256" or (scheme == "Bearer" and self._key_matches(key))

    def _read(self, request, http):
        request.model = http.match_info["model"]
        request.max_tokens = request.body.get("inferenceConfig", {}).get("maxTokens")
        read_converse(request)
        body = request.body
        extra = body.get("additionalModelRequestFields", {})
        tools = body.get("toolConfig", {})
        settings = (body.get("system", []), tools.get("tools", []))
        request.signature = sign(request, *settings, extra.get("thinking", {}), extra.get("anthropic_beta", []))
        if always_thinks(request.model):
            require(not {"temperature", "topP"} & set(body.get("inferenceConfig", {})), "sampling is not supported")
            require("auto" in tools.get("toolChoice", {"auto": {}}), "tool_choice: forcing a tool is not supported")

    def _streams(self, http, request):
        return http.path.endswith("-stream")

    def _error(self, kind, message=None):
        status, name, default = ERRORS[kind]
        return web.json_response({"message": message or default}, status=status, headers={"x-amzn-ErrorType": name})

    def _error_frame(self, kind):
        _, name, message = ERRORS[kind]
        return frame(name[0].lower() + name[1:], {"message": message}, "exception")

    def _frames(self, request, reply, *usage):
        yield frame("messageStart", {"role": "assistant"}), False
        thinks = bool(reply.reasoning) or (always_thinks(request.model) and bool(reply.text or reply.calls))
        if thinks:
            for delta in ({"text": reply.reasoning}, {"signature": request.signature}):
                yield frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"reasoningContent": delta}}), False
            yield frame("contentBlockStop", {"contentBlockIndex": 0}), False
        texts = reply.pieces(reply.text) if reply.cites else [reply.text] * bool(reply.text)
        blocks = [(None, text) for text in texts] + reply.encoded_calls()
        for index, (name, content) in enumerate(blocks, start=int(thinks)):
            at = {"contentBlockIndex": index}
            if name:
                start = {"toolUse": {"toolUseId": f"tooluse_{next(self._ids)}", "name": name}}
                yield frame("contentBlockStart", at | {"start": start}), False
            for piece in reply.pieces(content):
                delta = {"toolUse": {"input": piece}} if name else {"text": piece}
                yield frame("contentBlockDelta", at | {"delta": delta}), True
            if reply.cites and not name and index % 2:
                yield frame("contentBlockDelta", at | {"delta": {"citation": CITATION}}), False
            yield frame("contentBlockStop", at), False
        yield frame("messageStop", {"stopReason": reply.ending("end_turn", "tool_use", "max_tokens")}), False
        yield frame("metadata", metadata(*usage)), False

    def _whole(self, request, reply, *usage):
        content = [{"text": reply.text}] * bool(reply.text) + [
            {"toolUse": {"toolUseId": f"tooluse_{next(self._ids)}", "name": name, "input": input}}
            for name, input in reply.calls
        ]
        return metadata(*usage) | {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": reply.ending("end_turn", "tool_use", "max_tokens"),
        }
