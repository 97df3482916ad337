"""`/tendril …`, always answered privately. A new command is a function, and one line in `COMMANDS`."""

import difflib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from slack_bolt.async_app import AsyncAck, AsyncBoltContext

from tendril_bot.domain import Call, Invoke, Json, Message, Posting, Refusal
from tendril_bot.domain.text import clip, count
from tendril_bot.registry import check_args, parse_args
from tendril_bot.slack.features import audit, mcp, secrets, tools, usage
from tendril_bot.slack.features.departures import transfer_command
from tendril_bot.slack.features.facts import FACTS
from tendril_bot.slack.features.schedules import SCHEDULES
from tendril_bot.slack.features.tools import MATCHES, TOOLS
from tendril_bot.slack.inbound.content import as_typed
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.lists import PagedList, show_lists
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.forms import typed_json
from tendril_bot.slack.views.markdown import escape
from tendril_bot.work import retention

# A query rides in a button's value, which holds 2,000 characters once it is written as JSON.
MAX_QUERY_CHARS = 130
INTRODUCTION = (
    "Mention me or send me a DM. I can read a channel or a linked thread, work on files, call APIs, post for you,"
    " remember facts, and do any of it on a schedule or when a message arrives. My Home tab has your tools,"
    " schedules and facts. These commands need no model:"
)
FORGET_WARNING = (
    "This deletes your DM conversations with me, with their files, facts, schedules and tools, and disconnects"
    " the accounts that you connected. It cannot be undone."
)


@dataclass(frozen=True)
class Command:
    # Its word, and what follows it.
    usage: str
    meaning: str
    # It gets the text after the word.
    handle: Callable[[Interaction, str], Awaitable[None]]
    # It is stored before it is acknowledged, so that it outlasts a crash.
    changes: bool = False


def register(on: Listeners) -> None:
    showing = on.after_ack(_carry_out)
    changing = on.from_inbox("command", _carry_out)

    async def on_command(ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
        word, _ = _command_word(body)
        listener = changing if word in BY_WORD and BY_WORD[word].changes else showing
        await listener(ack, body, context)

    on.app.command("/tendril")(on_command)
    on.change("forget", _forget)


async def _carry_out(command: Interaction) -> None:
    word, rest = _command_word(command.body)
    if word in BY_WORD:
        await BY_WORD[word].handle(command, rest)
        return
    opening = f"I have no command “{clip(word, 50)}”."
    for nearest in difflib.get_close_matches(clip(word, 50), BY_WORD, n=1, cutoff=0.5):
        opening += f" Did you mean `{nearest}`?"
    await command.tell(opening, _command_list())


async def _list(listing: PagedList, command: Interaction, rest: str) -> None:
    await show_lists(command, listing)


async def _search(command: Interaction, rest: str) -> None:
    await show_lists(command, MATCHES, query=_required(rest, "search")[:MAX_QUERY_CHARS])


async def _manage(verb: str, command: Interaction, rest: str) -> None:
    name, _ = _tool_name(rest)
    await tools.manage(command, await command.in_private(), verb, _required(name, verb))


async def _run(command: Interaction, rest: str) -> None:
    caller = await command.in_private()
    name, rest = _tool_name(rest)
    tool = await command.services.registry.get(caller, _required(name, "run"))
    rest = rest.strip("`").removeprefix("json").strip()
    args = parse_args(typed_json(rest)) if rest else {}
    check_args(tool.definition, args)
    message = Message(
        caller.session,
        f"command:{command.body['trigger_id']}",
        caller.person.id,
        Invoke(Call(tool.name, args, tool.version_id)),
        posting=Posting(response_url=command.body["response_url"]),
    )
    async with command.changing():
        await command.bot.inbox.submit(message)


async def _secrets(command: Interaction, rest: str) -> None:
    await secrets.open_form(command)
    if rest:
        await command.tell("I ignored the rest of that command: a secret goes in the form, never in chat.")


async def _memory(command: Interaction, rest: str) -> None:
    await show_lists(command, FACTS, query=rest[:MAX_QUERY_CHARS])


async def _ask_to_forget(command: Interaction, rest: str) -> None:
    if rest:
        # Whoever types `forget 12` means one fact, and must not be handed the button that deletes everything.
        raise Refusal("To delete one fact, use `/tendril memory`. `/tendril forget` alone deletes all your DM data.")
    await command.tell(FORGET_WARNING, blocks.actions(blocks.button("Delete them", "forget", "yes", "danger")))


async def _forget(click: Interaction) -> None:
    sessions, removed = await retention.forget(click.services, await click.in_private())
    await click.tell(
        f"Deleted {count(sessions, 'conversation')} and {count(removed, 'private tool')}, and the facts from your DMs."
        " Slack keeps its own copy of the messages. Your secrets, and the facts that you gave me in channels, stay"
        " until you remove them in my Home tab."
    )


async def _help(command: Interaction, rest: str) -> None:
    await command.tell(INTRODUCTION, _command_list())


def _command_list() -> Json:
    return blocks.section("\n".join(f"`/tendril {entry.usage}`  {escape(entry.meaning)}" for entry in COMMANDS))


def _command_word(body: Json) -> tuple[str, str]:
    word, rest = _first_word(as_typed(body.get("text", ""), bare_links=True))
    return word.lower() or "help", rest


def _tool_name(text: str) -> tuple[str, str]:
    """A stored tool's name is in lower case, whatever a keyboard made of it. An MCP tool's has a dot, and any case."""
    name, rest = _first_word(text)
    server, dot, tool = name.partition(".")
    return server.lower() + dot + tool, rest


def _first_word(text: str) -> tuple[str, str]:
    """Gives the first word, without the backticks or quotes that typing and pasting put on it, and the rest."""
    text = text.strip()
    first = re.split(r"[\s{]", text, maxsplit=1)[0]
    return first.strip("`*\"'“”‘’.,:"), text[len(first) :].strip()


def _required(value: str, word: str) -> str:
    if not value:
        raise Refusal(f"Something is missing. Write it as `/tendril {BY_WORD[word].usage}`.")
    return value


COMMANDS = (
    Command("list", "the tools that you can use", partial(_list, TOOLS)),
    Command("search WORDS", "find a tool", _search),
    Command("show NAME", "what it does, its health and its code", partial(_manage, "show")),
    Command('run NAME {"a": 1}', "run it, with no model", _run, changes=True),
    Command("history NAME", "its versions", partial(_manage, "history")),
    Command("rollback NAME", "go back to the version before", partial(_manage, "rollback"), changes=True),
    Command("share NAME", "give your private tool to the workspace", partial(_manage, "share"), changes=True),
    Command("remove NAME", "take it out of use", partial(_manage, "remove"), changes=True),
    Command("restore NAME", "undo a removal", partial(_manage, "restore"), changes=True),
    Command("secrets", "add a credential that tools can use and never read", _secrets),
    Command("schedules", "list and manage schedules and triggers", partial(_list, SCHEDULES)),
    Command("memory [WORDS]", "list, find or delete the facts that I remember", _memory),
    Command("usage", "your tokens; for admins, everyone's, and what ran with no model", usage.command),
    Command("forget", "delete your DM conversations, files, facts and private tools", _ask_to_forget),
    Command("disable NAME", "admins: stop it from running", partial(_manage, "disable"), changes=True),
    Command("enable NAME", "admins: let it run again", partial(_manage, "enable"), changes=True),
    Command(audit.USAGE, "admins and auditors: who built, approved, ran or wrote what", audit.command),
    Command("transfer @FROM @TO", "admins: hand over all that someone keeps", transfer_command, changes=True),
    Command("mcp", "admins: add, list or remove MCP servers, and tick their reads", mcp.command),
    Command("help", "this list", _help),
)
BY_WORD = {entry.usage.split()[0]: entry for entry in COMMANDS}
