"""Reads a Converse request and applies Bedrock's validation rules."""

import base64
import io
import json
import re

from PIL import Image

from .request import Invalid, Turn, require

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
TOOL_USE_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
DOCUMENT_NAME = re.compile(r"(?!.*  )[a-zA-Z0-9 ()\[\]-]{1,200}")
DOCUMENT_FORMATS = {"pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md"}


def read_converse(request):
    body, documents = request.body, []
    system, tools = body.get("system", []), body.get("toolConfig", {}).get("tools", [])
    specs = [tool["toolSpec"] for tool in tools if "toolSpec" in tool]
    request.system = "\n".join(block["text"] for block in system if "text" in block)
    request.tool_names = [spec["name"] for spec in specs]
    messages = body.get("messages", [])
    for index, message in enumerate(messages):
        request.turns.append(read_turn(message, f"messages.{index}", documents))

    require(all(block.get("text", "x").strip() for block in system), "system: text must not be blank")
    require("toolConfig" not in body or specs, "toolConfig.tools must not be empty")
    require(len(set(request.tool_names)) == len(specs), "Tool names must be unique")
    for spec in specs:
        require(TOOL_NAME.fullmatch(spec["name"]), f"invalid tool name {spec['name']!r}")
        require(spec.get("description", "x"), "toolSpec.description must not be empty")
        require(spec["inputSchema"]["json"].get("type") == "object", "inputSchema.json.type must be object")
    require(messages and messages[0]["role"] == "user", "A conversation must start with a user message.")
    require(messages[-1]["role"] == "user", "A conversation must end with a user message.")
    require(
        specs or not any(turn.call_ids or turn.result_ids for turn in request.turns),
        "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
    )
    request.check_pairing()
    require(request.media.count("image") <= 20, "too many images and documents: at most 20 images")
    require(len(documents) <= 5, "You can't include more than 5 documents in a request.")
    require(len(set(documents)) == len(documents), "Messages can't contain duplicate document names.")
    blocks = system + tools + [block for message in messages for block in message["content"]]
    cited = {block["document"].get("citations", {}).get("enabled", False) for block in blocks if "document" in block}
    require(len(cited) <= 1, "Citations must be enabled on all documents or on none.")
    require(True not in cited or "anthropic" in request.model, "This model doesn't support citations.")
    require(True not in cited or "outputConfig" not in body, "Citations cannot be used with structured output.")
    require(True in cited or not any("citationsContent" in block for block in blocks), "Invalid document index.")
    require(sum("cachePoint" in block for block in blocks) <= 4, "A maximum of 4 cache points may be provided.")


def read_turn(message, where, documents):
    turn = Turn(message["role"])
    require(turn.role in ("user", "assistant"), f"{where}: invalid role")
    require(message["content"], f"The content field in the Message object at {where} is empty.")
    for block in message["content"]:
        require(len(block) == 1, f"{where}: a content block must set exactly one key")
        if "text" in block:
            require(block["text"].strip(), f"The text field in the ContentBlock object at {where} is blank.")
            turn.texts.append(block["text"])
        elif use := block.get("toolUse"):
            require(TOOL_NAME.fullmatch(use["name"]), f"{where}: invalid toolUse.name {use['name']!r}")
            require(TOOL_USE_ID.fullmatch(use["toolUseId"]), f"{where}: invalid toolUseId")
            require(isinstance(use["input"], dict), f"{where}: toolUse.input must be a JSON object")
            require(not has_blank_key(use["input"]), f"{where}: toolUse.input has a blank key")
            turn.call_ids.append(use["toolUseId"])
        elif result := block.get("toolResult"):
            parts = result["content"]
            require(parts or result.get("status") != "error", f"{where}: an error toolResult needs content")
            texts = [json.dumps(part["json"]) if "json" in part else part.get("text") for part in parts]
            turn.result_ids.append(result["toolUseId"])
            turn.results.append("\n".join(text for text in texts if text is not None))
            for part in parts:
                read_media(part, turn, where, documents)
        else:
            read_media(block, turn, where, documents)
    if any("document" in block for block in message["content"]):
        require(turn.texts, f"{where}: A text block must be included when using documents.")
    require(turn.role == "user" or not turn.media, f"{where}: images and documents belong in user turns")
    return turn


def read_media(block, turn, where, documents):
    if image := block.get("image"):
        turn.media.append("image")
        check_image(base64.b64decode(image["source"]["bytes"]), image["format"], where)
    elif document := block.get("document"):
        turn.media.append("document")
        documents.append(document["name"])
        content = base64.b64decode(document["source"].get("bytes", ""))
        require(DOCUMENT_NAME.fullmatch(document["name"]), f"{where}: invalid document name {document['name']!r}")
        require(document["format"] in DOCUMENT_FORMATS, f"{where}: unsupported document format")
        require(0 < len(content) <= 4_500_000, f"{where}: a document must hold 1 byte to 4.5 MB")
        require(document["format"] != "pdf" or b"%PDF" in content[:1024], f"{where}: The PDF specified was not valid.")


def check_image(content, declared, where):
    require(declared in ("png", "jpeg", "gif", "webp"), f"{where}: unsupported image format")
    require(len(content) <= 3.75 * 2**20, f"{where}: image exceeds 3.75 MB")
    try:
        image = Image.open(io.BytesIO(content))
    except (OSError, Image.DecompressionBombError):
        raise Invalid(f"{where}: Could not process image") from None
    require(image.format.lower() == declared, f"{where}: the image is {image.format}, not {declared}")
    require(max(image.size) <= 8000, f"{where}: image dimensions exceed 8000 pixels")


def has_blank_key(value):
    if isinstance(value, dict):
        return any(not key.strip() or has_blank_key(item) for key, item in value.items())
    return isinstance(value, list) and any(map(has_blank_key, value))
