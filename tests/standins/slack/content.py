"""Reads Block Kit as a person would: the visible text, the controls and the live mentions."""

import re
from collections import namedtuple

Control = namedtuple("Control", "label block element option")

MENTION = re.compile(r"<(@[UW][A-Z0-9]+|!(?:channel|here|everyone|group|subteam\^\w+))(?:\|[^>]*)?>")
BARE_MENTION = re.compile(r"(?<![\w/])@(?:channel|here|everyone)\b")
LINK = re.compile(r"https?://[^\s<>|)`\"]+")
MARKS = {"pending": "○", "in_progress": "…", "complete": "✓", "error": "✗"}


def walk(node):
    """Every object nested in `node`."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            if isinstance(child, dict | list):
                yield from walk(child)


def unescape(text):
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def read_mrkdwn(text, names):
    def read(match):
        target, _, label = match[1].partition("|")
        if target[:1] in ("@", "#"):
            return target[0] + names.get(target[1:], label or target[1:])
        return label or re.sub("^!", "@", target)

    return unescape(re.sub(r"<((?:[@#!]|\w+:)[^<>\n]*)>", read, text))


def shown(node, names):
    def join(parts, separator="\n"):
        return separator.join(filter(None, (shown(part, names) for part in parts)))

    if not node or isinstance(node, str):
        return node or ""
    if isinstance(node, list):
        return join(node)
    match node.get("type", "task_card" if "task_id" in node else None):
        case "mrkdwn" | "markdown":
            return read_mrkdwn(node["text"], names)
        case "plain_text":
            return unescape(node["text"])
        case "text" | "raw_text":
            return node["text"]
        case "link" | "url":
            return node.get("text") or node["url"]
        case "user":
            return "@" + names.get(node["user_id"], node["user_id"])
        case "broadcast":
            return "@" + node["range"]
        case "emoji":
            return f":{node['name']}:"
        case "button":
            return f"[{join([node['text']])}]"
        case "divider":
            return "---"
        case "table":
            return "\n".join(join(row, " | ") for row in node["rows"])
        case "task_card":
            body = join([node.get("details"), node.get("output"), node.get("sources")])
            return f"{MARKS[node['status']]} {node['title']}" + "".join(f"\n    {line}" for line in body.splitlines())
        case "rich_text_section" | "rich_text_preformatted" | "rich_text_quote":
            return join(node["elements"], "")
        case "actions" | "context":
            return join(node["elements"], " ")
    keys = ("title", "label", "text", "fields", "elements", "tasks", "element", "accessory", "hint", "alt_text")
    return join([node.get(key) for key in (*keys, "initial_value", "initial_option")])


def options_of(element):
    return element.get("options") or [o for group in element.get("option_groups", []) for o in group["options"]]


def elements_of(block):
    elements = block["elements"] if block["type"] in ("actions", "context_actions") else []
    return [element for element in (*elements, block.get("accessory"), block.get("element")) if element]


def controls(blocks):
    found = []
    for block in blocks:
        for element in elements_of(block):
            if options := options_of(element):
                found += [Control(unescape(option["text"]["text"]), block, element, option) for option in options]
            elif element["type"] == "feedback_buttons":
                # A click sends the pressed button's text and value under the element's action id.
                pair = (element["positive_button"], element["negative_button"])
                found += [Control(button["text"]["text"], block, element | button, None) for button in pair]
            elif element["type"] != "image":
                label = element.get("text") or block.get("label") or element.get("placeholder") or {"text": ""}
                found.append(Control(unescape(label["text"]), block, element, None))
    return found


def mentions(text, parts, link_names=False):
    """The mentions that would notify someone. Those inside code count too, as Slack does not promise otherwise."""
    found, texts = [], [text]
    found += BARE_MENTION.findall(text) if link_names else []
    for node in walk(parts):
        kind = node.get("type")
        if kind in ("mrkdwn", "markdown"):
            texts.append(node["text"])
            found += BARE_MENTION.findall(node["text"]) if kind == "mrkdwn" and not node.get("verbatim") else []
        elif kind == "user":
            found.append(f"<@{node['user_id']}>")
        elif kind == "broadcast":
            found.append(f"<!{node['range']}>")
        elif kind == "usergroup":
            found.append(f"<!subteam^{node['usergroup_id']}>")
        elif kind is None:
            texts += [node[key] for key in ("text", "pretext", "fallback") if isinstance(node.get(key), str)]
    return found + [f"<{target}>" for text in texts for target in MENTION.findall(text)]


def links(text, blocks):
    nodes = list(walk(blocks))
    texts = [text] + [node["text"] for node in nodes if node.get("type") in ("mrkdwn", "markdown")]
    return LINK.findall("\n".join(texts)) + [node["url"] for node in nodes if node.get("type") == "link"]
