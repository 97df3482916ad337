"""`slack.history`, the built-in that reads a channel or a linked thread."""

import asyncio
import re
from bisect import bisect_left
from datetime import date, datetime, time

from tendril_bot.domain import HOME, Caller, Definition, Json, Refusal
from tendril_bot.domain.text import clip, compact, count, well_formed
from tendril_bot.running.built_ins import BuiltIn, Output
from tendril_bot.running.context import RunContext
from tendril_bot.sandbox import Folder
from tendril_bot.schedules.timing import local_time
from tendril_bot.settings import MB, Settings
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.slack.builtins.paging import Pager, Period, Thread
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
    "Reads Slack messages with their replies, as JSON: a `channel` (id or #name; default this one) or a thread's"
    " `link`. Optional: `since`, `until` (ISO 8601), `contains`.",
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


async def fitted(history: Json, context: RunContext, settings: Settings) -> Output:
    """Gives the whole history if it fits. Otherwise it gives the newest messages, and the path of a file with all."""
    # Code can take far more than a model should read. A character is at most four bytes.
    limit = int(settings.tool_output_mb * MB) // 4 if context.parent else settings.result_chars
    limit -= SPARE_CHARS
    whole = await asyncio.to_thread(_json, history)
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
    # With no model and no code to read the file, it is for the person.
    is_for_a_person = context.parent is None and context.cause is not None and not context.cause.asks_model
    return Output(text, (path,) if path and is_for_a_person else ())


def _excerpt(history: Json, limit: int, remedy: str) -> str:
    messages = history["messages"]
    times = sorted((entry["ts"] for message in messages for entry in (message, *message["replies"])), reverse=True)

    def is_too_long(index: int) -> bool:
        return len(_json(history | {"messages": _newest(messages, times[index])})) > limit

    shown = bisect_left(range(len(times)), True, key=is_too_long)
    note = f"Of {count(len(times), 'message')}, only the newest {shown:,} are shown, and long ones are cut. {remedy}"
    newest = _newest(messages, times[shown - 1]) if shown else []
    return _json(history | {"left_out": [note, *history["left_out"]], "messages": newest})


def _newest(messages: list[Json], since: str) -> list[Json]:
    kept = []
    for message in messages:
        replies = [_clipped(reply) for reply in message["replies"] if reply["ts"] >= since]
        if replies or message["ts"] >= since:
            kept.append(_clipped(message) | {"replies": replies})
    return kept


def _clipped(message: Json) -> Json:
    return message | {"text": clip(message["text"], EXCERPT_CHARS)}


def _json(history: Json) -> str:
    return well_formed(compact(history))


def _discard_old_files(folder: Folder) -> None:
    entries = folder.listing().entries
    paths = [path for path in entries if path.startswith(FILE_PREFIX) and path.endswith(".json")]
    paths.sort(key=lambda path: entries[path].changed_ns, reverse=True)
    folder.discard(paths[FILES_KEPT - 1 :])


def history_built_in(workspaces: Workspaces, settings: Settings) -> BuiltIn:
    async def run(args: Json, context: RunContext) -> Output:
        workspace = await workspaces.require(context.caller.workspace)
        try:
            history = await _read(workspace, context.caller, args, settings.tool_timeout * TIME_SHARE)
        except SlackFailure as failure:
            raise Refusal(_explain(str(failure))) from None
        return await fitted(history, context, settings)

    return BuiltIn(HISTORY, run, is_private=True)


async def _read(workspace: Workspace, caller: Caller, args: Json, seconds: float) -> Json:
    timezone = caller.person.timezone
    window = _window(args, timezone)
    reference, thread = _target(args)
    channel = await _readable_channel(workspace, caller, reference)
    pager = Pager(workspace, channel.id, window, seconds)
    threads = await pager.thread(thread) if thread else await pager.channel()
    if pager.reached:
        until = local_time(float(pager.reached), timezone).isoformat()
        pager.left_out.append(f"To go on, call again with `until` set to {until}.")
    messages = matching(await describe(workspace, channel.id, threads, timezone), args.get("contains", ""))
    return {"channel": {"id": channel.id, "name": channel.name}, "left_out": pager.left_out, "messages": messages}


def _target(args: Json) -> tuple[str, str | None]:
    """Gives the channel as it was named, and the thread if a link names one."""
    reference = (args.get("link") or args.get("channel") or "").strip()
    link = _LINK.search(reference)
    if link is None and args.get("link"):
        raise Refusal("`link` is not a link to a Slack message. Copy link, in a message's menu, gives one.")
    if link is None:
        return reference, None
    if thread := _THREAD.search(reference):
        return f"<#{link[1]}>", thread[1]
    return f"<#{link[1]}>", link[2] and f"{link[2]}.{link[3]}"


async def _readable_channel(workspace: Workspace, caller: Caller, reference: str) -> Channel:
    if not reference and caller.session.channel == HOME:
        raise Refusal("Say which `channel` to read.")
    channel = await workspace.channels.resolve(reference or f"<#{caller.session.channel}>", strict=True)
    if channel is None or not await Readership(workspace, caller).sees(channel):
        raise Refusal(NOT_HERE)
    if not channel.has_bot:
        raise Refusal(f"I am not in #{channel.name}, so I cannot read it. Anyone there can add me with /invite.")
    return channel


def _window(args: Json, timezone: str) -> Period:
    window = Period(
        since=_moment(args, "since", timezone, time.min) or Period.since,
        until=_moment(args, "until", timezone, time.max) or Period.until,
    )
    if window.since > window.until:
        raise Refusal("`since` is later than `until`.")
    return window


def _moment(args: Json, name: str, timezone: str, time_of_day: time) -> float | None:
    """A time with no offset is the asker's own. A date alone stands for the whole of that day."""
    text = args.get(name, "").strip()
    if not text:
        return None
    try:
        if len(text) <= len("2026-01-31"):
            moment = datetime.combine(date.fromisoformat(text), time_of_day)
        else:
            moment = datetime.fromisoformat(text.upper())
        zone = local_time(0, timezone).tzinfo
        return max(moment.replace(tzinfo=moment.tzinfo or zone).timestamp(), 1)
    except (ValueError, OverflowError):
        raise Refusal(f"`{name}` must be in ISO 8601, such as 2026-01-31 or 2026-01-31T09:00.") from None


def _explain(reason: str) -> str:
    if reason in ("channel_not_found", "not_in_channel"):
        return NOT_HERE
    if reason == "thread_not_found":
        return "That message does not exist. It may have been deleted."
    if reason == "missing_scope":
        return "The app lacks a scope that this needs. The operator can check with `tendril doctor`."
    if reason == "ratelimited":
        return "Slack limits how fast I may read. Try again in a minute."
    return f"Slack did not give me the messages ({reason}). Try again in a minute."
