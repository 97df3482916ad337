"""`slack.people` and `slack.channels`, which find those that everyone who reads the answer may know of."""

import unicodedata

from tendril_bot.domain import Caller, Definition, Json, Refusal, is_person
from tendril_bot.domain.text import compact, one_line
from tendril_bot.running.built_ins import BuiltIn
from tendril_bot.running.context import RunContext
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.directory import Profile
from tendril_bot.slack.api.workspaces import Workspace, Workspaces
from tendril_bot.slack.builtins.history import note_origins
from tendril_bot.slack.inbound.content import MENTION
from tendril_bot.slack.readers import Readership

MAX_PEOPLE = 25

PEOPLE = Definition(
    "slack.people",
    "Finds people in Slack by `query` (name, title or id). Gives JSON with ids, titles and time zones.",
    triggers=("who is this person", "what time zone is a colleague in", "find someone's Slack id or job title"),
    hosts=(),
    parameters={
        "type": "object",
        "properties": {"query": {"type": "string", "minLength": 1, "maxLength": 200}},
        "required": ["query"],
        "additionalProperties": False,
    },
)

MAX_CHANNELS = 50
PURPOSE_CHARS = 150

CHANNELS = Definition(
    "slack.channels",
    "Lists Slack channels, or those whose name or purpose has the words of `query`."
    " Gives {channels: [{id, name, purpose, is_private, can_read}]}.",
    triggers=("which channel is for this topic", "list our Slack channels", "where should I ask or post about this"),
    hosts=(),
    parameters={
        "type": "object",
        "properties": {"query": {"type": "string", "maxLength": 200}},
        "additionalProperties": False,
    },
)


def people_built_in(workspaces: Workspaces) -> BuiltIn:
    async def run(args: Json, context: RunContext) -> str:
        workspace = await workspaces.require(context.caller.workspace)
        try:
            profiles = await _visible_profiles(workspace, context.caller)
        except SlackFailure as failure:
            raise Refusal(f"Slack did not give me its list of people ({failure}). Try again in a minute.") from None
        found = _matching(profiles, args["query"])
        shown = found if context.parent else found[:MAX_PEOPLE]
        result: Json = {"people": [_person_entry(profile) for profile in shown]}
        left_out = []
        if len(found) > len(shown):
            left_out.append(f"{len(found) - len(shown)} more match. Use a narrower query.")
        if workspace.directory.is_roster_cut and not (found and found[0].id in args["query"]):
            left_out.append("This workspace has more accounts than I list, and the newest were not searched.")
        if left_out and context.parent:
            raise Refusal(f"Code gets all of the people or none. {left_out[0]}")
        if left_out:
            result["left_out"] = " ".join(left_out)
        return compact(result)

    return BuiltIn(PEOPLE, run, is_private=True)


async def _visible_profiles(workspace: Workspace, caller: Caller) -> list[Profile]:
    """Guests and other organisations get no company directory, only those whom they can see in the channel."""
    profiles = [profile for profile in await workspace.directory.everyone() if profile.is_active]
    for place in await Readership(workspace, caller).limited_places():
        channel = (caller.posts_to or caller.session.channel) if is_person(place) else place
        members = frozenset() if is_person(channel) else await workspace.channels.members(channel)
        profiles = [profile for profile in profiles if profile.id in members or profile.id == caller.person.id]
    return profiles


def _matching(profiles: list[Profile], query: str) -> list[Profile]:
    """Gives those who have every word of the query, with whole names first."""
    wanted = folded(MENTION.sub(r"\1", query).strip().removeprefix("@"))
    exact = []
    others = []
    for profile in profiles:
        names = [folded(name) for name in (profile.name, profile.real_name, profile.handle)]
        text = " ".join([*names, folded(profile.title)])
        if wanted in (profile.id.casefold(), *names):
            exact.append(profile)
        elif all(word in text for word in wanted.split()):
            others.append(profile)
    return exact + others


def folded(text: str) -> str:
    """Drops case and accents, so that "zoe" finds Zoë."""
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def _person_entry(profile: Profile) -> Json:
    return {
        "id": profile.id,
        "name": profile.name,
        "real_name": profile.real_name,
        "title": profile.title,
        "timezone": profile.timezone,
        "is_bot": profile.is_bot,
        "is_guest": profile.is_guest,
    }


def channels_built_in(workspaces: Workspaces) -> BuiltIn:
    async def run(args: Json, context: RunContext) -> str:
        workspace = await workspaces.require(context.caller.workspace)
        words = folded(args.get("query", "")).replace("#", " ").split()
        try:
            matches = [channel for channel in await workspace.channels.listed() if _has_words(channel, words)]
            found = await Readership(workspace, context.caller).visible(matches)
        except SlackFailure as failure:
            raise Refusal(f"Slack did not give me its list of channels ({failure}). Try again in a minute.") from None
        found.sort(
            key=lambda channel: (not all(word in channel.name for word in words), not channel.has_bot, channel.name)
        )
        shown = found if context.parent else found[:MAX_CHANNELS]
        await note_origins(context, shown)
        result: Json = {"channels": [_channel_entry(channel) for channel in shown]}
        if len(found) > len(shown):
            result["left_out"] = f"{len(found) - len(shown):,} more match. Use a narrower query."
        return compact(result)

    return BuiltIn(CHANNELS, run, is_private=True)


def _has_words(channel: Channel, words: list[str]) -> bool:
    text = folded(f"{channel.name} {channel.purpose}")
    return not channel.is_archived and all(word in text for word in words)


def _channel_entry(channel: Channel) -> Json:
    return {
        "id": channel.id,
        "name": channel.name,
        "purpose": one_line(channel.purpose, PURPOSE_CHARS),
        "is_private": channel.is_private,
        "can_read": channel.has_bot,
    }
