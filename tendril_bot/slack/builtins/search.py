"""`slack.search`, the built-in that finds messages.

Slack's own search covers every public channel, but needs an event's token, and its hits may not be stored.
Whatever it does not cover is scanned, newest first, for as long as the rate limits allow.
"""

import asyncio
import math
import re
from dataclasses import dataclass, field

import structlog

from tendril_bot.domain import Caller, Definition, Json, Refusal
from tendril_bot.domain.text import clip, count, listed
from tendril_bot.domain.when import Period
from tendril_bot.registry.search.text import stem, words
from tendril_bot.running.built_ins import BuiltIn, Output
from tendril_bot.running.context import RunContext
from tendril_bot.schedules.timing import local_time
from tendril_bot.settings import Settings
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure, next_cursor
from tendril_bot.slack.api.manifest import SEARCH_SCOPE
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.slack.builtins import history
from tendril_bot.slack.builtins.directory import folded
from tendril_bot.slack.builtins.paging import MAX_MESSAGES, PAGE_SIZE, Pager, Thread
from tendril_bot.slack.inbound import content
from tendril_bot.slack.inbound.reading import is_worth_reading
from tendril_bot.slack.readers import Readership

log = structlog.get_logger()

MAX_HITS = 20
HIT_CHARS = 500
# The pages of one scan, which its channels share. Slack gives 50 a minute.
SCAN_PAGES = 30
CHANNELS_NAMED = 10
# If no message has all of the words, those with this share of them are given.
LEAST_SHARE = 0.5

SEARCH = Definition(
    "slack.search",
    "Searches Slack messages across channels for the key words of `query` (OR works). Optional: `since`, `until`"
    " (ISO 8601). Gives {messages: [{channel, time, name, text, permalink}], searched, left_out}; link what you cite.",
    triggers=(
        "where did we decide or discuss this",
        "search Slack for messages about this",
        "who said or mentioned this, and when",
        "find the thread or conversation about this",
    ),
    hosts=(),
    parameters={
        "type": "object",
        "properties": {name: {"type": "string", "maxLength": 300} for name in ("query", "since", "until")},
        "required": ["query"],
        "additionalProperties": False,
    },
)


class Query:
    def __init__(self, text: str) -> None:
        alternatives = [list(dict.fromkeys(words(part))) for part in re.split(r"\sOR\s", text)]
        self._alternatives = [[_start_of(word) for word in found] for found in alternatives if found]
        if not self._alternatives:
            raise Refusal("Give `query` a word to search for, such as a name or a topic.")

    def share_in(self, text: str) -> float:
        """Gives the share of its words that a text has."""
        text = folded(text)
        return max(sum(bool(word.search(text)) for word in each) / len(each) for each in self._alternatives)

    def excerpt(self, text: str) -> str:
        """Gives the part of a long text around its first matching word."""
        bare = folded(text)
        first = min(
            (found.start() for each in self._alternatives for word in each if (found := word.search(bare))), default=0
        )
        start = max(min(first * len(text) // max(len(bare), 1) - HIT_CHARS // 3, len(text) - HIT_CHARS), 0)
        return ("…" if start else "") + clip(text[start:], HIT_CHARS)


def _start_of(word: str) -> re.Pattern[str]:
    """Matches a word with any ending. In a script with no spaces, it may stand anywhere."""
    root = folded(stem(word))
    while not folded(word).startswith(root):
        root = root[:-1]
    return re.compile(("(?<![a-z0-9])" if root.isascii() else "") + re.escape(root))


@dataclass
class Findings:
    messages: list[Json] = field(default_factory=list)
    # Sentences: what was searched, and what in the period was not.
    searched: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


@dataclass
class _Scanned:
    channel: Channel
    pager: Pager
    threads: list[Thread]


class Search:
    def __init__(self, workspace: Workspace, context: RunContext, args: Json, settings: Settings) -> None:
        self._workspace = workspace
        self._context = context
        self._caller = context.caller
        self._settings = settings
        self._text = args["query"]
        self._query = Query(self._text)
        self._period = history.period(args, context.caller.person.timezone)
        self._deadline = history.deadline(context, settings)
        # The request has the words too, and is no finding.
        self._asked_at = context.cause.spoken.get("ts") if context.cause else None
        self._found = Findings()

    async def run(self) -> Output:
        readership = Readership(self._workspace, self._caller)
        hits = None if await readership.limited_places() else await self._ask_slack()
        joined = [each for each in await self._workspace.channels.joined() if each.is_private or hits is None]
        await self._scan(await readership.visible(joined))
        found = self._found
        if self._context.parent:
            return history.for_code(self._result(found.messages), found.left_out, self._settings)
        output = self._fitted(hits or [])
        if hits and self._context.never_store:
            texts = [hit["text"] for hit in hits]
            self._context.never_store([output, *texts, *map(self._query.excerpt, texts)])
        return Output(output)

    def _fitted(self, hits: list[Json]) -> str:
        """Stays within what the model is given, since a longer result would be saved as a file."""
        scanned = self._found.messages
        # Neither kind crowds the other out.
        shown = sorted([*enumerate(hits), *enumerate(scanned)], key=lambda ranked: ranked[0])[:MAX_HITS]
        messages = [message | {"text": self._query.excerpt(message["text"])} for _, message in shown]
        while True:
            result = self._result(messages)
            if more := len(hits) + len(scanned) - len(messages):
                result["left_out"] = [*result["left_out"], f"{more:,} more match. Narrow the query or the period."]
            text = history.as_json(result)
            if len(text) <= self._settings.result_chars or not messages:
                return text
            messages.pop()

    def _result(self, messages: list[Json]) -> Json:
        searched = " ".join(self._found.searched) or "Nothing: I am in no channel that may be read here."
        return {"searched": searched, "left_out": self._found.left_out, "messages": messages}

    async def _ask_slack(self) -> list[Json] | None:
        """Gives None where Slack's own search cannot be used. Code, for one, could store what it gets."""
        cause = self._context.cause
        token = self._workspace.action_tokens.last_known(cause.key) if cause else None
        if (
            not (token and self._context.never_store and self._workspace.identity.has_scope(SEARCH_SCOPE))
            or self._context.parent
        ):
            return None
        period = self._period
        try:
            reply = await self._workspace.client.call_with_retries(
                "assistant.search.context",
                attempts=1,
                deadline=0,
                query=self._text,
                action_token=token,
                include_bots=True,
                limit=MAX_HITS,
                after=math.floor(period.since) or None,
                before=math.ceil(period.until) if period.until != Period.until else None,
            )
        except SlackFailure as failure:
            log.warning("Slack's own search failed, so channels are scanned", reason=str(failure))
            return None
        self._found.searched.append("Every public channel, with Slack's own search.")
        if next_cursor(reply):
            self._found.left_out.append("Slack has more matches. Narrow the query or the period.")
        ours = self._workspace.identity.bot_user
        hits = reply["results"].get("messages") or []
        return [
            self._hit(hit) for hit in hits if hit["message_ts"] != self._asked_at and hit.get("author_user_id") != ours
        ]

    def _hit(self, hit: Json) -> Json:
        return {
            "channel": f"#{hit.get('channel_name') or hit['channel_id']}",
            "time": _time(hit["message_ts"], self._caller),
            "user": hit.get("author_user_id") or "",
            "name": hit.get("author_name") or "",
            "text": content.as_typed(hit.get("content") or ""),
            "permalink": hit["permalink"],
        }

    async def _scan(self, channels: list[Channel]) -> None:
        here = self._caller.session.channel
        channels.sort(
            key=lambda each: (each.id != here, -self._query.share_in(f"{each.name} {each.purpose}"), each.is_archived)
        )
        await history.note_origins(self._context, channels)
        scans = await self._read_channels(channels)
        if not scans:
            return
        threads = [(scan, thread) for scan in scans for thread in scan.threads]
        # There may be time for only some threads, so those whose first message is on the subject come first.
        await asyncio.to_thread(threads.sort, key=lambda pair: self._promise(pair[1]), reverse=True)
        unread = sum([not await scan.pager.add_replies(thread) for scan, thread in threads])
        if unread:
            self._found.left_out.append(f"Replies in {count(unread, 'thread')} were not searched, for lack of time.")
        matches = await asyncio.to_thread(self._best, threads)
        history.note_links(self._context, self._workspace, [message for _, message in matches])
        described = {}
        for channel in {channel for channel, _ in matches}:
            roots = [Thread(message) for source, message in matches if source == channel]
            for entry in await history.describe(self._workspace, channel.id, roots, self._caller.person.timezone):
                fields = {name: entry[name] for name in ("time", "user", "name", "text", "permalink")}
                described[channel, entry["ts"]] = {"channel": f"#{channel.name}"} | fields
        self._found.messages = [described[channel, message["ts"]] for channel, message in matches]

    async def _read_channels(self, channels: list[Channel]) -> list[_Scanned]:
        limit = min(max(SCAN_PAGES // max(len(channels), 1), 1) * PAGE_SIZE, MAX_MESSAGES)
        scans = []
        unread = []
        for channel in channels:
            pager = Pager(self._workspace, channel.id, self._period, self._deadline)
            try:
                scans.append(_Scanned(channel, pager, await pager.roots(limit)))
            except SlackFailure:
                unread.append(f"#{channel.name}")
        found = self._found
        if scans:
            names = _some([f"#{scan.channel.name}" for scan in scans])
            found.searched.append(f"I read {count(len(scans), 'channel')} that I am in: {names}.")
        reach = {scan.channel.name: scan.pager for scan in scans if scan.pager.reached}
        ends = {name: f"#{name} back to {_time(pager.reached or '', self._caller)}" for name, pager in reach.items()}
        if short := [ends[name] for name, pager in reach.items() if pager.is_short_of_window]:
            found.left_out.append(f"I reached only {_some(short)}. Search further back with `until`.")
        if older := [ends[name] for name, pager in reach.items() if not pager.is_short_of_window]:
            found.searched.append(f"For new replies in older threads, I looked in {_some(older)}.")
        if scans and not reach:
            found.searched.append("I read each back to its start.")
        if unread:
            found.left_out.append(f"Slack did not give me {_some(unread)} in time. Read one with slack.history.")
        return scans

    def _promise(self, thread: Thread) -> tuple[float, str]:
        return self._query.share_in(content.wire_text(thread.root)), thread.root.get("latest_reply", "")

    def _best(self, threads: list[tuple[_Scanned, Thread]]) -> list[tuple[Channel, Json]]:
        """Gives the messages that match, best and then newest first. A reply also has its root's words."""
        scored = {}
        for scan, thread in threads:
            subject = content.wire_text(thread.root)
            for message in filter(self._is_searched, (thread.root, *thread.replies)):
                text = content.wire_text(message)
                if own := self._query.share_in(text):
                    share = self._query.share_in(f"{subject}\n{text}")
                    scored[scan.channel, message["ts"]] = ((share, own, message["ts"]), scan.channel, message)
        ranked = sorted(scored.values(), key=lambda entry: entry[0], reverse=True)
        least = 1 if ranked and ranked[0][0][0] == 1 else LEAST_SHARE
        matches = [(channel, message) for (share, *_), channel, message in ranked if share >= least]
        if matches and least < 1:
            self._found.searched.append("No message there has all of the words, so these have some of them.")
        return matches

    def _is_searched(self, message: Json) -> bool:
        is_ours = self._workspace.wrote(message) or message["ts"] == self._asked_at
        return not is_ours and self._period.holds(message["ts"]) and is_worth_reading(self._workspace, message)


def _time(ts: str, caller: Caller) -> str:
    return local_time(float(ts), caller.person.timezone).isoformat(timespec="seconds")


def _some(names: list[str]) -> str:
    others = len(names) - CHANNELS_NAMED
    return listed([*names[:CHANNELS_NAMED], f"{others:,} more"] if others > 0 else names)


def search_built_in(workspaces: Workspaces, settings: Settings) -> BuiltIn:
    async def run(args: Json, context: RunContext) -> Output:
        workspace = await workspaces.require(context.caller.workspace)
        try:
            return await Search(workspace, context, args, settings).run()
        except SlackFailure as failure:
            raise Refusal(history.explain(str(failure))) from None

    return BuiltIn(SEARCH, run, is_private=True)
