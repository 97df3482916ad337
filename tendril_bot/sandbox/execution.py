"""What happens in a process that is ready: a link check or the one run, and its failure in the tool's own terms."""

import asyncio
import json
import re
import signal
from collections.abc import Sequence

from tendril_bot.domain import Refusal
from tendril_bot.gateway.job import Job, Result
from tendril_bot.gateway.limits import Limit, limit_message
from tendril_bot.gateway.network import Line, Network
from tendril_bot.sandbox.folder import Folder, Listing
from tendril_bot.sandbox.launch import SCRIPTS
from tendril_bot.sandbox.limits import disk_limit, exit_limit, watch
from tendril_bot.sandbox.process import Process
from tendril_bot.sandbox.record import Package, Record, adapters_for_code
from tendril_bot.sandbox.syntax import find_unused_entry
from tendril_bot.settings import MB, Settings

_LONGEST = 8000
_FRAME = re.compile(r" +at ")
_DENO_FRAME = re.compile(r"\bext:")
_CARET = re.compile(r" *\^+")
_ANY_FRAME = re.compile(r"^    at .*:\d+:\d+\)?$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")
# Deno ends some errors with hints about flags and files that a tool does not have.
_HINT_FOR_OPERATORS = re.compile(r"^ +(?:info|hint): .*(?:\n {10}.*)*", re.MULTILINE)
_OPERATORS_WORDS = re.compile(r"--[a-z]|deno\.json|package\.json|`deno |node_modules")
_NOT_CALLABLE = re.compile(r"TypeError: (\w+)(?:\.\w+)? is not a (?:function|constructor)")
_NAMESPACE_IMPORT = re.compile(r"import \* as (\w+) from .npm:")
_CRASH = "Deno crashed while it ran the tool. Do less at once, or use another package."
_ADVICE = {
    r"Requires (read|write) access": (
        "A tool can use only the files in its own folder: give a relative path, or one under __workspace."
    ),
    r"Requires net access": "A tool has no sockets, WebSockets or servers. Use fetch, or a client built on node:https.",
    r"Requires (run|ffi) access": "A tool cannot start programs or load native code. Use a pure JavaScript package.",
    r"Requires sys access": (
        "A tool cannot ask about the machine that it runs on. Leave that out, or use another package."
    ),
    r"Too many open files": "Too many files or responses are open. Read or close each before opening more.",
    r"--cached-only|--no-remote|--no-npm|Requires import access": (
        'Packages are fetched when the tool is registered, so name each in a plain string, such as "npm:papaparse@5".'
    ),
    r"not a dependency|not prefixed with|cannot-be-a-base": (
        'A tool is a single file. Import packages as "npm:name" and built-in modules as "node:name".'
    ),
    r"\b(require|module|exports|__dirname) is not defined": (
        'A tool is an ES module. Write `import name from "npm:name"`, and print the result with console.log.'
    ),
    r"does not provide an export named 'default'": 'Import it as `import * as name from "…"`, or by its names.',
    r"does not provide an export named '(?!default')": (
        'Check the name. If the package is CommonJS, write `import name from "…"` and use its properties.'
    ),
}

_LOADERS = {"bindings", "node-addon-api", "node-gyp-build", "prebuild-install", "node-pre-gyp", "@mapbox/node-pre-gyp"}
# Many packages list this as an option for macOS, and work without it.
_HARMLESS = {"fsevents"}
_SIGNS = re.compile(r"Requires ffi access|Node-API addons")
_INSTEAD = (
    "Use a pure JavaScript or WebAssembly package instead: jimp for pictures, node:sqlite or sql.js for SQLite, "
    "@resvg/resvg-wasm for SVG to PNG (draw by writing SVG), bcryptjs for bcrypt."
)

ONLY_LOGGED = (
    "The tool ran to its end and may have had effect, but this logged error was its only result."
    " If it is harmless, have the tool print a result, or log only the error's message."
)


def explain(stderr: str, code: int = 1) -> str:
    """Returns the error as the model should see it, followed by what to do about it where that is known."""
    if "Deno has panicked" in stderr:
        # The report quotes Deno's flags, which would set off the wrong advice.
        return _CRASH
    text = stderr
    if len(text) > _LONGEST:
        # The end is where the uncaught error is, after whatever the tool logged.
        text = f"{text[: _LONGEST // 2]}\n…\n{text[-_LONGEST // 2 :]}"
    text = _without_our_lines(_COLOUR.sub("", text))
    text = _HINT_FOR_OPERATORS.sub(lambda hint: "" if _OPERATORS_WORDS.search(hint[0]) else hint[0], text)
    text = re.sub(r"blob:[^/\s]{0,20}/[0-9a-f-]{36}", "tool.ts", text)
    text = re.sub(r"^error: (Uncaught (\(in promise\) )?)?", "", text, flags=re.MULTILINE)
    text = re.sub(r", run again with the --allow-\w+ flag|Object\.assign\(import\.meta,__meta\);", "", text)
    text = text.replace("TypeError: SyntaxError:", "SyntaxError:").strip()
    if not text:
        return _silent_end(code)
    advice = [words for pattern, words in _ADVICE.items() if re.search(pattern, text)]
    return "\n".join([text, *advice])


def import_advice(source: str, error: str) -> str:
    """Returns advice if the error comes from using a CommonJS package through `import * as`, and otherwise nothing."""
    match = _NOT_CALLABLE.search(error)
    if match and match[1] in _NAMESPACE_IMPORT.findall(source):
        return f'\nIf the package is CommonJS, write `import {match[1]} from "npm:…"`, without `* as`.'
    return ""


def has_stack_trace(stderr: str) -> bool:
    return _ANY_FRAME.search(stderr[-_LONGEST:]) is not None


def _without_our_lines(text: str) -> str:
    """Drops the frames of Deno and of the sandbox's own scripts, and any line of those scripts that Deno quotes."""
    ours = SCRIPTS.as_uri()
    kept: list[str] = []
    for line in text.split("\n"):
        if not _FRAME.match(line):
            kept.append(line)
        elif ours in line:
            # Deno quotes the line that threw, with a caret under it, just above that line's frame.
            if kept and _CARET.fullmatch(kept[-1]):
                del kept[-2:]
        elif not _DENO_FRAME.search(line):
            kept.append(line)
    return "\n".join(kept)


def _silent_end(code: int) -> str:
    if code < 0:
        return f"The tool was ended by a signal: {signal.strsignal(-code)}."
    return f"The tool exited with code {code}."


def native_add_on_error(stderr: str, record: Record) -> str:
    """Returns what to tell the model if a native add-on caused this failure, and otherwise nothing."""
    # A package may only have warned that an optional add-on is missing, before something else went wrong.
    _, _, error = stderr.rpartition("error: Uncaught")
    binaries = {package.name for package in record.packages if not package.is_portable} - _HARMLESS
    for package in record.packages:
        helpers = (_LOADERS | binaries).intersection(package.dependencies)
        is_native = package.is_portable and bool(helpers)
        if is_native and (_is_in_trace(package, error) or any(f"/{name}/" in error for name in helpers)):
            return _message(package.name)
    return _message("A package in this tool") if _SIGNS.search(error) else ""


def _is_in_trace(package: Package, error: str) -> bool:
    return f"/{package.name}/{package.version}/" in error


def _message(name: str) -> str:
    return f"{name} is a native add-on, and a tool cannot load native code. {_INSTEAD}"


async def link(process: Process, code: str, record: Record, settings: Settings) -> None:
    order = {"code": code, "pins": _pins(process, record)}
    try:
        fault = await asyncio.wait_for(process.link(order), settings.tool_timeout)
    except TimeoutError:
        raise Refusal(limit_message("tool_timeout", settings)) from None
    if fault is None:
        status = await asyncio.shield(process.life)
        limit = exit_limit(status, process.stderr.text)
        raise Refusal(limit_message(limit, settings) if limit else explain(process.stderr.text, status))
    if fault:
        raise Refusal(explain(fault))
    process.linked = str(record) or process.linked


async def execute(
    process: Process, job: Job, record: Record, network: Network, settings: Settings, adapters: Sequence[str]
) -> Result:
    """Runs the job in the process. `adapters` are those that its packages need."""
    folder = Folder(job.folder, settings)
    before = await asyncio.to_thread(folder.listing)
    line = Line(network, job)
    process.accept = line.accept
    needed = sorted({*adapters, *adapters_for_code(job.code)})
    if job.is_child:
        # Its output is data for code, which needs all of it.
        process.stdout.cap = int(settings.tool_call_mb * MB)
    order = {"code": job.code, "pins": _pins(process, record), "adapters": needed}
    process.run(order | {"args": json.dumps(job.args), "isCalled": job.is_child})
    try:
        limit = await _supervise(process, job, folder, before, settings)
    finally:
        process.kill()
        line.close()
        # Also after a stop, or stopped runs could fill the disk between them.
        after, overflow = await asyncio.shield(_wind_up(process, line, folder, before, settings))
    files = after.deliveries_since(before)
    error = await _error(process, job, record, overflow or limit, files, settings)
    if error:
        # A client library may have hidden the gateway's reason behind its own error.
        error = "\n".join([error, *(refusal for refusal in job.refusals if refusal not in error)])
    return Result(
        ok=not error,
        output=process.stdout.text,
        error=error,
        seconds=0,
        hosts=tuple(job.contacted),
        files=files,
        blameless=bool(error and job.overruled),
    )


async def _supervise(process: Process, job: Job, folder: Folder, before: Listing, settings: Settings) -> Limit | None:
    watcher = asyncio.create_task(watch(process.pid, folder, before, settings, job.is_held_up))
    try:
        await asyncio.wait([process.life, watcher], return_when=asyncio.FIRST_COMPLETED)
        return watcher.result() if watcher.done() else None
    finally:
        watcher.cancel()


async def _wind_up(
    process: Process, line: Line, folder: Folder, before: Listing, settings: Settings
) -> tuple[Listing, Limit | None]:
    """Waits for the run and its children to end. Returns the folder's listing, and the disk limit that was passed."""
    await line.end_calls()
    await process.life
    after = await asyncio.to_thread(folder.listing)
    limit = disk_limit(before, after, settings)
    if not limit:
        return after, None
    await asyncio.to_thread(folder.take_back, before, after)
    left = await asyncio.to_thread(folder.listing)
    if disk_limit(before, left, settings):
        # The new folders around moved files are themselves too much.
        await asyncio.to_thread(folder.discard, list(left.entries.keys() - before.entries.keys()))
    return before, limit


async def _error(
    process: Process, job: Job, record: Record, limit: Limit | None, files: tuple[str, ...], settings: Settings
) -> str:
    """Returns why the run failed, or nothing if it succeeded."""
    status = process.life.result()
    stderr = process.stderr.text
    if process.stdout.overflowed or process.stderr.overflowed:
        limit = "tool_call_mb" if job.is_child and process.stdout.overflowed else "tool_output_mb"
    if status and not limit:
        limit = exit_limit(status, stderr)
    if limit:
        return limit_message(limit, settings)
    if status:
        error = native_add_on_error(stderr, record) or explain(stderr, status)
        return error + import_advice(job.code, error)
    if files or (process.stdout.data and not process.stdout.data.isspace()):
        return ""
    if has_stack_trace(stderr):
        # `main().catch(console.error)` exits with 0, and must not pass for a tool that works.
        return native_add_on_error(stderr, record) or f"{explain(stderr)}\n{ONLY_LOGGED}"
    entry = await asyncio.to_thread(find_unused_entry, job.code)
    return str(entry) if entry else ""


def _pins(process: Process, record: Record) -> list[str]:
    """A lock file, or an earlier check in the same process, has already settled the versions."""
    return [] if process.plan.lock or process.linked else record.pins
