"""`slack.channels`, the built-in that lists the channels which everyone who reads the answer may know of."""

from tendril_bot.domain import Definition, Json, Refusal
from tendril_bot.domain.text import compact, one_line
from tendril_bot.running.built_ins import BuiltIn
from tendril_bot.running.context import RunContext
from tendril_bot.slack.api.channels import Channel
from tendril_bot.slack.api.client import SlackFailure
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.builtins.history import note_origins
from tendril_bot.slack.builtins.people import folded
from tendril_bot.slack.readers import Readership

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


def channels_built_in(workspaces: Workspaces) -> BuiltIn:
    async def run(args: Json, context: RunContext) -> str:
        workspace = await workspaces.require(context.caller.workspace)
        words = folded(args.get("query", "")).replace("#", " ").split()
        try:
            matches = [channel for channel in await workspace.channels.listed() if _matches(channel, words)]
            found = await Readership(workspace, context.caller).visible(matches)
        except SlackFailure as failure:
            raise Refusal(f"Slack did not give me its list of channels ({failure}). Try again in a minute.") from None
        found.sort(
            key=lambda channel: (not all(word in channel.name for word in words), not channel.has_bot, channel.name)
        )
        shown = found if context.parent else found[:MAX_CHANNELS]
        await note_origins(context, shown)
        result: Json = {"channels": [_described(channel) for channel in shown]}
        if len(found) > len(shown):
            result["left_out"] = f"{len(found) - len(shown):,} more match. Use a narrower query."
        return compact(result)

    return BuiltIn(CHANNELS, run, is_private=True)


def _matches(channel: Channel, words: list[str]) -> bool:
    text = folded(f"{channel.name} {channel.purpose}")
    return not channel.is_archived and all(word in text for word in words)


def _described(channel: Channel) -> Json:
    return {
        "id": channel.id,
        "name": channel.name,
        "purpose": one_line(channel.purpose, PURPOSE_CHARS),
        "is_private": channel.is_private,
        "can_read": channel.has_bot,
    }
