"""Block Kit's schema and limits."""

import json
import re

from .content import MARKS, elements_of, options_of, walk
from .errors import Violation, require

# For each type: its required keys, then its optional ones.
BLOCKS = {
    "section": ("", "text fields accessory expand"),
    "divider": ("", ""),
    "header": ("text", "level"),
    "image": ("alt_text", "image_url slack_file title"),
    "context": ("elements", ""),
    "actions": ("elements", ""),
    "context_actions": ("elements", ""),
    "input": ("label element", "hint optional dispatch_action"),
    "markdown": ("text", ""),
    "rich_text": ("elements", ""),
    "table": ("rows", "column_settings"),
    "plan": ("title", "tasks"),
    "task_card": ("task_id title status", "details output sources icon hide_title"),
}
MESSAGE_ONLY = {"markdown", "plan", "task_card", "context_actions"}
TEXT_INPUTS = {"plain_text_input", "number_input", "email_text_input", "url_text_input", "rich_text_input"}
CONTEXT_ACTIONS = {"feedback_buttons", "icon_button"}
OPTION_LIMITS = {"overflow": 5, "checkboxes": 10, "radio_buttons": 10, "static_select": 100, "multi_static_select": 100}
OTHER_ELEMENTS = re.compile(
    r"(multi_)?(users|conversations|channels|external)_select|(date|time|datetime)picker"
    r"|button|image|file_input|icon_button|feedback_buttons"
)


def check(condition, detail):
    require(condition, "invalid_blocks", detail)


def check_size(value, limit, what, kind=str):
    check(isinstance(value, kind), f"{what} must be a {kind.__name__}")
    check(1 <= len(value) <= limit, f"{what} has length {len(value)}, outside 1 to {limit}")


def check_text(text, limit, what, plain=False):
    check(text["type"] in (("plain_text",) if plain else ("plain_text", "mrkdwn")), f"{what} cannot be {text['type']}")
    allowed = {"type", "text", "emoji" if text["type"] == "plain_text" else "verbatim"}
    check(text.keys() <= allowed, f"{what} has invalid properties {text.keys() - allowed}")
    check_size(text["text"], limit, what)


def expanded_count(markdown):
    """Slack makes each heading, rule and table a block, and each run of text between them another.

    The tables are then held to the limits of a table block.
    """
    count, previous, fence, rows = 0, None, None, []
    for line in filter(None, map(str.strip, markdown.splitlines())):
        kind = "text"
        if fence:
            fence = None if line.startswith(fence) and not line.strip(fence[0]) else fence
        elif opening := re.match(r"`{3,}(?!.*`)|~{3,}", line):
            fence = opening[0]
        elif re.match(r"#{1,6}\s|([-*_])( *\1){2,}$", line):
            kind = "alone"
        elif line.startswith("|"):
            kind = "table"
            rows += [re.split(r"(?<!\\)\|", line.strip("|"))] if line.strip("|:- ") else []
        count += kind == "alone" or kind != previous
        previous = kind
    check(len(rows) <= 100, f"a message's tables hold at most 100 rows, found {len(rows)}")
    check(all(len(row) <= 20 for row in rows), "a table row holds at most 20 cells")
    check(sum(len(cell.strip()) for row in rows for cell in row) <= 10_000, "tables hold at most 10,000 characters")
    return max(count, 1)


def checked_blocks(blocks, surface="message"):
    """Validate `blocks`, and return them with the ids that Slack fills in."""
    try:
        check(isinstance(blocks, list), "blocks must be a list")
        for block in blocks:
            check_block(block, surface)
    except (KeyError, TypeError, AttributeError) as error:
        raise Violation("invalid_blocks", f"malformed block ({error!r}): {str(block)[:300]}") from None
    markdown = [block["text"] for block in blocks if block["type"] == "markdown"]
    count, limit = len(blocks) + sum(expanded_count(text) - 1 for text in markdown), 50 if surface == "message" else 100
    check(count <= limit, f"no more than {limit} blocks allowed, found {count} once Markdown is expanded")
    require(sum(map(len, markdown)) <= 12_000, "msg_blocks_too_long", "over 12,000 characters of Markdown")
    ids = [block["block_id"] for block in blocks if "block_id" in block]
    check(len(ids) == len(set(ids)), f"block_id must be unique: {ids}")
    for index, block in enumerate(blocks):
        if block["type"] == "markdown":
            block.pop("block_id", None)
        else:
            block.setdefault("block_id", f"auto{index}")
        for position, element in enumerate(elements_of(block)):
            element.setdefault("action_id", f"auto{index}.{position}")
    return blocks


def check_block(block, surface):
    kind = block["type"]
    check(kind in BLOCKS and (surface == "message" or kind not in MESSAGE_ONLY), f"unsupported {surface} block {kind}")
    required, optional = (set(keys.split()) for keys in BLOCKS[kind])
    check(required <= block.keys(), f"{kind} is missing {required - block.keys()}")
    unknown = block.keys() - required - optional - {"type", "block_id"}
    check(not unknown, f"{kind} has invalid properties {unknown}")
    check(None not in block.values(), f"{kind} has a null property")
    check_size(block.get("block_id", "x"), 255, "block_id")
    match kind:
        case "section":
            check("text" in block or "fields" in block, "section needs text or fields")
            if "text" in block:
                check_text(block["text"], 3000, "section text")
            check_size(block.get("fields", [None]), 10, "section fields", list)
            for text in block.get("fields", []):
                check_text(text, 2000, "section field")
        case "header":
            check_text(block["text"], 150, "header", plain=True)
        case "context":
            check_size(block["elements"], 10, "context elements", list)
            for element in block["elements"]:
                if element["type"] != "image":
                    check_text(element, 3000, "context text")
        case "actions":
            check_size(block["elements"], 25, "actions elements", list)
        case "context_actions":
            check_size(block["elements"], 5, "context_actions elements", list)
            check(all(each["type"] in CONTEXT_ACTIONS for each in block["elements"]), "unsupported context action")
        case "input":
            check(block["element"]["type"] not in ("button", "overflow", "image"), "unsupported input element")
            for key in block.keys() & {"label", "hint"}:
                check_text(block[key], 2000, f"input {key}", plain=True)
        case "markdown":
            check(isinstance(block["text"], str) and block["text"], "markdown text must not be empty")
        case "rich_text":
            check_rich_text(block)
        case "table":
            check_size(block["rows"], 100, "table rows", list)
            check(all(len(row) <= 20 for row in block["rows"]), "a table row holds at most 20 cells")
        case "plan":
            check_plan(block, surface)
        case "task_card":
            check_size(block["task_id"], 255, "task_id")
            check_size(block["title"], 256, "task title")
            check(block["status"] in MARKS, f"invalid task status {block['status']!r}")
            for key in block.keys() & {"details", "output"}:
                check_rich_text(block[key])
    elements = elements_of(block)
    ids = [element["action_id"] for element in elements if "action_id" in element]
    check(len(ids) == len(set(ids)), f"action_id must be unique in its block: {ids}")
    for element in elements:
        check(kind == "input" or element["type"] not in TEXT_INPUTS, f"{element['type']} belongs in an input block")
        is_file_input = element["type"] == "file_input"
        check(not is_file_input or (kind, surface) == ("input", "modal"), "file_input belongs in a modal's input block")
        check(kind == "context_actions" or element["type"] not in CONTEXT_ACTIONS, "it belongs in context_actions")
        check_element(element)


def check_plan(plan, surface):
    tasks = plan.get("tasks", [])
    check_size(plan["title"], 256, "plan title")
    check(len(tasks) <= 50, "a plan holds at most 50 tasks")
    check(len({task["task_id"] for task in tasks}) == len(tasks), "task_id must be unique")
    for task in tasks:
        check_block({"type": "task_card"} | task, surface)


def check_rich_text(block):
    check(block["type"] == "rich_text", "expected a rich_text block")
    for part in block["elements"]:
        check(part["type"].startswith("rich_text_") and "elements" in part, f"rich_text cannot hold {part['type']}")
    check(all(node["text"] for node in walk(block) if node.get("type") == "text"), "rich text must not be empty")


def check_element(element):
    kind = element["type"]
    check(kind in TEXT_INPUTS or kind in OPTION_LIMITS or OTHER_ELEMENTS.fullmatch(kind), f"unsupported element {kind}")
    check(None not in element.values(), f"{kind} has a null property")
    for key, limit in (("action_id", 255), ("value", 2000), ("url", 3000)):
        check_size(element.get(key, "x"), limit, f"{kind} {key}")
    if "placeholder" in element:
        check_text(element["placeholder"], 150, "placeholder", plain=True)
    if "confirm" in element:
        for key, limit in (("title", 100), ("text", 300), ("confirm", 30), ("deny", 30)):
            check_text(element["confirm"][key], limit, f"confirm {key}", plain=key != "text")
    if kind == "button":
        check_text(element["text"], 75, "button text", plain=True)
        check(element.get("style", "primary") in ("primary", "danger"), "button style must be primary or danger")
    elif kind == "feedback_buttons":
        for button in (element["positive_button"], element["negative_button"]):
            check_text(button["text"], 75, "feedback button text", plain=True)
            check_size(button["value"], 2000, "feedback button value")
    elif kind == "file_input":
        check(1 <= element.get("max_files", 10) <= 10, "max_files must be from 1 to 10")
    elif kind in OPTION_LIMITS:
        check_options(element)
    elif kind in TEXT_INPUTS - {"rich_text_input"}:
        initial, limit = element.get("initial_value", ""), element.get("max_length", 3000)
        check(isinstance(initial, str), "initial_value must be a string")
        check(len(initial) <= limit <= 3000, "initial_value and max_length are limited to 3000")
        check(kind != "number_input" or "is_decimal_allowed" in element, "number_input needs is_decimal_allowed")


def check_options(element):
    kind, options = element["type"], options_of(element)
    for group in element.get("option_groups") or [element]:
        check_size(group["options"], OPTION_LIMITS[kind], f"{kind} options", list)
    for option in options:
        check_text(option["text"], 75, "option text", plain=kind not in ("checkboxes", "radio_buttons"))
        check_size(option["value"], 150, "option value")
    check(len({option["value"] for option in options}) == len(options), "option values must be unique")
    check(element.get("initial_options") != [], "initial_options must not be empty")
    initial = [element["initial_option"]] if "initial_option" in element else element.get("initial_options", [])
    check(all(option in options for option in initial), "an initial option must be one of the options")


def checked_view(view, kind):
    check(isinstance(view, dict) and view.get("type") == kind, f"view type must be {kind}")
    checked_blocks(view.get("blocks"), kind)
    require(len(json.dumps(view, ensure_ascii=False).encode()) <= 250_000, "view_too_large")
    check(len(view.get("private_metadata", "")) <= 3000, "private_metadata is limited to 3000 characters")
    check(len(view.get("callback_id", "")) <= 255, "callback_id is limited to 255 characters")
    if kind == "modal":
        check("title" in view, "a modal needs a title")
        for key in view.keys() & {"title", "submit", "close"}:
            check_text(view[key], 24, f"view {key}", plain=True)
        check("submit" in view or all(b["type"] != "input" for b in view["blocks"]), "inputs need a submit button")
    return view
