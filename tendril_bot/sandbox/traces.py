"""Turns what Deno prints about a failure into an error about the tool's own source."""

import re
import signal

from tendril_bot.sandbox.launch import SCRIPTS

_LONGEST = 8000
_OUR_FRAME = re.compile(rf"^ +at .*({re.escape(SCRIPTS.as_uri())}|\bext:).*\n?", re.MULTILINE)
# Deno quotes the line that threw, with a caret under it. That is only noise when the line is ours.
_OUR_LINE = re.compile(rf"^.*\n *\^+\n(?=( +at .*\bext:.*\n)* +at .*{re.escape(SCRIPTS.as_uri())})", re.MULTILINE)
_ANY_FRAME = re.compile(r"^    at .*:\d+:\d+\)?$", re.MULTILINE)
_ADVICE = (
    (
        re.compile(r"Requires (read|write) access"),
        "A tool can use only the files in its own folder: give a relative path, or one under __workspace.",
    ),
    (
        re.compile(r"Requires net access"),
        "A tool has no sockets, WebSockets or servers. Use fetch, or a client built on node:https.",
    ),
    (re.compile(r"Requires (run|ffi) access"), "A tool cannot start programs or load native code. Use a package."),
    (re.compile(r"Requires sys access"), "A tool cannot ask about the machine that it runs on."),
    (
        re.compile(r"--cached-only|--no-remote|--no-npm|Requires import access"),
        'Packages are fetched when the tool is registered, so name each in a plain string, such as "npm:papaparse@5".',
    ),
    (
        re.compile(r"not a dependency|not prefixed with|cannot-be-a-base"),
        'A tool is a single file. Import packages as "npm:name" and built-in modules as "node:name".',
    ),
)


def explain(stderr: str, code: int = 1) -> str:
    # The end is where the uncaught error is, after whatever the tool logged.
    text = stderr if len(stderr) <= _LONGEST else f"{stderr[: _LONGEST // 2]}\n…\n{stderr[-_LONGEST // 2 :]}"
    text = re.sub(r"blob:[^/\s]*/[0-9a-f-]{36}", "tool.ts", _OUR_FRAME.sub("", _OUR_LINE.sub("", text)))
    text = re.sub(r"^error: (Uncaught (\(in promise\) )?)?", "", text, flags=re.MULTILINE)
    text = re.sub(r", run again with the --allow-\w+ flag|Object\.assign\(import\.meta,__meta\);", "", text).strip()
    text = text.replace("TypeError: SyntaxError:", "SyntaxError:")
    advice = [words for pattern, words in _ADVICE if pattern.search(text)]
    return "\n".join([text, *advice]) if text else _silent_end(code)


def has_stack_trace(stderr: str) -> bool:
    return _ANY_FRAME.search(stderr[-_LONGEST:]) is not None


def _silent_end(code: int) -> str:
    if code < 0:
        return f"The tool was ended by a signal: {signal.strsignal(-code)}."
    return f"The tool exited with code {code}."
