"""`slack.history`, the built-in that reads a channel or a linked thread."""

import asyncio
import re
from bisect import bisect_left
from collections.abc import Iterable
from time import monotonic

from tendril_bot.consent.addresses import links_in
from tendril_bot.domain import HOME, Caller, Definition, Json, Refusal, channel_audience
from tendril_bot.domain.text import clip, compact, count, well_formed
from tendril_bot.domain.when import Period
from tendril_bot.running.built_ins import BuiltIn, Output
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox import Folder
from tendril_bot.schedules.timing import local_time
from tendril_bot.settings import MB, Settings
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.slack.builtins.paging import Pager, Thread
from tendril_bot.slack.inbound import content
from tendril_bot.slack.readers import Readership

FILE_PREFIX = "slack-history-"
# A schedule would otherwise fill its thread's folder.
FILES_KEPT = 10
# Beside a file, no one message may crowd out the others.
EXCERPT_CHARS = 2000
# Room for the sentence about the file, and for what the host adds to a result.
SPARE_CHARS = 500

# Reading stops at this share of a tool's time, so that what has arrived is still given.
TIME_SHARE = 0.6
# One sentence for every cause, so that it does not tell whether a private channel exists.
NOT_HERE = (
    "I cannot read that channel for an answer here, or it does not exist. I read a private channel only in itself or"
    " in a member's DM, and where guests or another organisation read the answer, only channels that they are in."
)

_LINK = re.compile(r"/archives/([A-Z0-9]+)(?:/p([0-9]{10})([0-9]{6}))?")
_THREAD = re.compile(r"thread_ts=([0-9]{10}\.[0-9]{6})")

HISTORY = Definition(
    "slack.history",
    "Reads a Slack `channel` (id or #name; default this one) or a thread's `link`. Optional: `since`, `until` (ISO"
    " 8601), `contains`. Gives {messages: [{time, user, name, text, permalink, replies}], left_out}.",
    triggers=(
        "summarise this channel since Monday",
        "what did I miss, catch me up",
        "read this Slack thread or message link",
        "what did people say or decide about this",
    ),
    hosts=(),
    parameters={
        "type": "object",
        "properties": {
            name: {"type": "string", "maxLength": 1000} for name in ("channel", "link", "since", "until", "contains")
        },
        "additionalProperties": False,
    },
)


async def describe(workspace: Workspace, channel: str, threads: list[Thread], timezone: str) -> list[Json]:
    messages = [message for thread in threads for message in (thread.root, *thread.replies)]
    if not messages:
        return []
    wires = await asyncio.to_thread(lambda: {message["ts"]: content.wire_text(message) for message in messages})
    users = [message["user"] for message in messages if message.get("user")]
    users += [user for wire in wires.values() for user in content.MENTION.findall(wire)]
    names = await workspace.directory.names(users)
    texts = await asyncio.to_thread(lambda: {ts: content.as_typed(wire, names) for ts, wire in wires.items()})
    address = await workspace.channels.address(channel, messages[0]["ts"])
    people = await content.people_behind(workspace, messages)

    def described(message: Json) -> Json:
        ts = message["ts"]
        person = people[ts]
        entry = {
            "ts": ts,
            "time": local_time(float(ts), timezone).isoformat(timespec="seconds"),
            "user": message.get("user") or message.get("bot_id") or "",
            "name": names[person] if person else content.bot_name(message),
            "text": texts[ts],
            "permalink": address.link(channel, ts, message.get("thread_ts")),
        }
        rare = {
            "is_bot": person is None,
            "files": [file.get("name") or "a file" for file in content.files_in(message)],
            "reactions": {reaction["name"]: reaction["count"] for reaction in message.get("reactions") or []},
            "reply_count": message.get("reply_count"),
        }
        return entry | {name: value for name, value in rare.items() if value}

    return [described(thread.root) | {"replies": [described(reply) for reply in thread.replies]} for thread in threads]


def matching(messages: list[Json], text: str) -> list[Json]:
    """A message that matches keeps all of its replies. A reply that matches keeps the message that it is under."""
    wanted = text.strip().casefold()
    found = []
    for message in messages:
        if wanted in message["text"].casefold():
            found.append(message)
        elif replies := [reply for reply in message["replies"] if wanted in reply["text"].casefold()]:
            found.append(message | {"replies": replies})
    return found


async def for_model(history: Json, context: RunContext, limit: int) -> Output:
    """Gives the whole history if it fits. Otherwise it gives a part, and the path of a file with all."""
    whole = await asyncio.to_thread(as_json, history)
    if len(whole) <= limit:
        return Output(whole)
    path = None
    try:
        if context.folder:
            await asyncio.to_thread(_discard_old_files, context.folder)
        path = await context.save_file(f"{FILE_PREFIX}{history['channel']['id']}.json", whole.encode())
        remedy = f"All are in the file {path}, in this same form, for a tool to read."
    except Refusal as refusal:
        remedy = f"The rest could not be saved. {refusal}"
    text = await asyncio.to_thread(_excerpt, history | {"file": path}, limit, remedy)
    # With no model to read the file, it is for the person.
    is_for_a_person = context.cause is not None and not context.cause.asks_model
    return Output(text, (path,) if path and is_for_a_person else ())


def for_code(result: Json, gaps: list[str], settings: Settings) -> Output:
    """Code would count a part as the whole, so it gets all or an error."""
    whole = as_json(result)
    if len(whole.encode()) > settings.tool_output_mb * MB:
        gaps = [f"They are more than {settings.tool_output_mb:g} MB (TENDRIL_TOOL_OUTPUT_MB)."]
    if gaps:
        advice = "Ask for a shorter period, with `since` and `until`."
        raise Refusal(f"Code gets all of the messages or none. {' '.join(gaps)} {advice}")
    return Output(whole)


def _excerpt(history: Json, limit: int, remedy: str) -> str:
    """Keeps the messages nearest to the linked one, or else the newest."""
    messages = history["messages"]
    entries = sorted(_entries(messages), key=lambda entry: entry["ts"])
    linked = next((index for index, entry in enumerate(entries) if entry.get("is_linked")), None)
    centre = len(entries) if linked is None else linked
    wanted = [entries[index]["ts"] for index in sorted(range(len(entries)), key=lambda index: abs(index - centre))]

    def with_only(number: int) -> Json:
        return history | {"messages": _only(messages, set(wanted[:number]), limit)}

    shown = bisect_left(range(len(wanted)), True, key=lambda index: len(as_json(with_only(index + 1))) > limit)
    which = f"the newest {shown:,}" if linked is None else f"the {shown:,} nearest to the linked one"
    note = f"Of {count(len(wanted), 'message')}, only {which} are shown, and long ones are cut. {remedy}"
    return as_json(with_only(shown) | {"left_out": [note, *history["left_out"]]})


def _entries(messages: list[Json]) -> list[Json]:
    return [entry for message in messages for entry in (message, *message["replies"])]


def _only(messages: list[Json], wanted: set[str], limit: int) -> list[Json]:
    def clipped(entry: Json) -> Json:
        return entry | {"text": clip(entry["text"], limit // 3 if entry.get("is_linked") else EXCERPT_CHARS)}

    kept = []
    for message in messages:
        replies = [clipped(reply) for reply in message["replies"] if reply["ts"] in wanted]
        if replies or message["ts"] in wanted:
            kept.append(clipped(message) | {"replies": replies})
    return kept


def as_json(result: Json) -> str:
    return well_formed(compact(result))


def _discard_old_files(folder: Folder) -> None:
    entries = folder.listing().entries
    paths = [path for path in entries if path.startswith(FILE_PREFIX) and path.endswith(".json")]
    paths.sort(key=lambda path: entries[path].changed_ns, reverse=True)
    folder.discard(paths[FILES_KEPT - 1 :])


def history_built_in(workspaces: Workspaces, settings: Settings) -> BuiltIn:
    async def run(args: Json, context: RunContext) -> Output:
        workspace = await workspaces.require(context.caller.workspace)
        try:
            history, gaps = await _read(workspace, context, args, deadline(context, settings))
        except SlackFailure as failure:
            raise Refusal(explain(str(failure))) from None
        if context.parent:
            return await asyncio.to_thread(for_code, history, gaps, settings)
        return await for_model(history, context, settings.result_chars - SPARE_CHARS)

    return BuiltIn(HISTORY, run, is_private=True)


async def note_origins(context: RunContext, channels: Iterable[Channel]) -> None:
    """Even a private channel's name is its own."""
    await context.flow.add(channel_audience(channel.id) for channel in channels if channel.is_private)


def note_links(context: RunContext, workspace: Workspace, messages: Iterable[Json]) -> None:
    """An answer may show a link that someone else wrote."""
    texts = [message.get("text") or "" for message in messages if not workspace.wrote(message)]
    context.flow.saw(links_in("\n".join(texts)), is_public=False)


def deadline(context: RunContext, settings: Settings) -> float:
    return monotonic() + (context.timeout or settings.tool_timeout) * TIME_SHARE


async def _read(workspace: Workspace, context: RunContext, args: Json, deadline: float) -> tuple[Json, list[str]]:
    """Gives the history, and sentences for what it is known to lack."""
    caller = context.caller
    timezone = caller.person.timezone
    reference, thread, linked = _target(args)
    channel = await _readable_channel(workspace, caller, reference)
    await note_origins(context, [channel])
    pager = Pager(workspace, channel.id, period(args, timezone), deadline)
    threads = await pager.thread(thread) if thread else await pager.channel()
    left_out = list(pager.left_out)
    if pager.reached:
        reached = local_time(float(pager.reached), timezone).isoformat()
        if pager.is_short_of_window:
            left_out.append(f"To go on, call again with `until` set to {reached}.")
        else:
            left_out.append(f"Threads begun before {reached} were not searched for new replies. Read one by its link.")
    messages = matching(await describe(workspace, channel.id, threads, timezone), args.get("contains", ""))
    note_links(context, workspace, [each for thread in threads for each in (thread.root, *thread.replies)])
    if entry := next((entry for entry in _entries(messages) if entry["ts"] == linked), None):
        entry["is_linked"] = True
    elif linked:
        left_out.append("The linked message is not among these: it was deleted, filtered out or not reached.")
    history = {"channel": {"id": channel.id, "name": channel.name}, "left_out": left_out, "messages": messages}
    return history, pager.left_out


def _target(args: Json) -> tuple[str, str | None, str | None]:
    """Gives the channel as it was named, and the thread and the message if a link names them."""
    reference = (args.get("link") or args.get("channel") or "").strip()
    link = _LINK.search(reference)
    if link is None and args.get("link"):
        raise Refusal("`link` is not a link to a Slack message. Copy link, in a message's menu, gives one.")
    if link is None:
        return reference, None, None
    linked = link[2] and f"{link[2]}.{link[3]}"
    thread = _THREAD.search(reference)
    return f"<#{link[1]}>", thread[1] if thread else linked, linked


async def _readable_channel(workspace: Workspace, caller: Caller, reference: str) -> Channel:
    if not reference and caller.session.channel == HOME:
        raise Refusal("Say which `channel` to read.")
    channel = await workspace.channels.resolve(reference or f"<#{caller.session.channel}>", strict=True)
    if channel is None or not await Readership(workspace, caller).sees(channel):
        raise Refusal(NOT_HERE)
    if not channel.has_bot:
        raise Refusal(f"I am not in #{channel.name}, so I cannot read it. Anyone there can add me with /invite.")
    return channel


def period(args: Json, timezone: str) -> Period:
    return Period.parse(args.get("since", ""), args.get("until", ""), local_time(0, timezone).tzinfo)


def explain(reason: str) -> str:
    if reason in ("channel_not_found", "not_in_channel"):
        return NOT_HERE
    if reason == "thread_not_found":
        return "That message does not exist. It may have been deleted."
    if reason == "missing_scope":
        return "The app lacks a scope that this needs. The operator can check with `tendril doctor`."
    if reason == "ratelimited":
        return "Slack limits how fast I may read. Try again in a minute."
    return f"Slack did not give me the messages ({reason}). Try again in a minute."
