"""An answer's messages: its Markdown in parts, who may be pinged in them, and the buttons beneath."""

import json
import re
from collections.abc import Collection, Sequence

from tendril_bot.domain import EVERYONE, PROVIDED, Done, Json, Message, Tool, is_person
from tendril_bot.domain.text import clip
from tendril_bot.slack.api.directory import NAME_CHARS
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.views import blocks, mrkdwn
from tendril_bot.slack.views.markdown import defuse, escape

# Bounds the look-ups for one text.
MAX_NAMES = 300
# It spans no white space, so that a stream's words come out as the whole answer's do.
_REFERENCE = re.compile(r"<[@#]([UWCG][A-Z0-9]{2,})(?:\|[^<>\s]*)?>")
# People choose their own names, so only what cannot be markup or an address is kept.
_NOT_IN_A_NAME = re.compile(r"[\\`*_~\[\]<>|&:/@#]|\.(?=\w)")

# With these, the longest part of an answer still fits in its message.
NOTICE_CHARS = 2000
MAX_PARTS = 10
# How many of an answer's tools a vote counts for.
MAX_JUDGED = 5
MAX_UNDOS = 5

MAX_SECRET_BUTTONS = 3
HOSTS_CHARS = 1000


class Mentions:
    """A few people may be pinged, and everyone else is shown by name."""

    def __init__(self, workspace: Workspace, may_ping: Collection[str]) -> None:
        self._workspace = workspace
        self._may_ping = may_ping
        # A name once given stays, since a stream cannot take it back.
        self._names: dict[str, str] = {}

    async def written(self, markdown: str) -> str:
        """Gives the text as it is posted."""
        named = dict.fromkeys(_REFERENCE.findall(markdown))
        new = [each for each in named if each not in self._may_ping and each not in self._names]
        new = new[: MAX_NAMES - len(self._names)]
        found = await self._workspace.directory.names(filter(is_person, new))
        for each in new:
            name = found[each] if is_person(each) else await self._workspace.channels.public_name(each)
            self._names[each] = "" if name == each else " ".join(_NOT_IN_A_NAME.sub(" ", name[:NAME_CHARS]).split())
        return defuse(_REFERENCE.sub(self._shown, markdown), self._may_ping)

    def _shown(self, reference: re.Match[str]) -> str:
        target = reference[1]
        if target in self._may_ping:
            return f"<@{target}>"
        name = self._names.get(target)
        if is_person(target):
            return name or "someone"
        return f"#{name}" if name else "another channel"


def answer_messages(parts: Sequence[str], footer: list[Json]) -> list[Json]:
    """Gives a message for each part. Every one has a marker, and the last has the footer."""
    messages = []
    for number, part in enumerate(parts, start=1):
        ending = footer
        if number < len(parts):
            ending = [blocks.context(f"Part {number} of {len(parts)}")]
        messages.append(answer_message(part, [blocks.marked(ending[0]), *ending[1:]]))
    return messages


def answer_message(markdown: str, ending: list[Json]) -> Json:
    body = [{"type": "markdown", "text": markdown}] if markdown.strip() else []
    return {"text": mrkdwn.bare_text(markdown), "blocks": body + ending}


def answer_controls(message: Message, done: Done, to_connect: Sequence[str], *, in_thread: bool) -> list[Json]:
    """`to_connect` is what `Vault.to_connect` gave."""
    buttons = _run_buttons(done) if in_thread else []
    buttons += _secret_buttons(message, done, to_connect)
    for fact_id in done.forgotten[:MAX_UNDOS]:
        buttons.append(undo_button(fact_id, "Undo" if len(done.forgotten) == 1 else f"Undo for fact {fact_id}"))
    if done.can_retry and in_thread:
        buttons.append(blocks.button("Retry", "retry", message.id))
    controls = [blocks.actions(*buttons)] if buttons else []
    if in_thread and done.outcome == "answered":
        controls.append(_feedback_buttons(done))
    return controls


def notice_blocks(notices: Sequence[str]) -> list[Json]:
    """Gives as many whole notices as fit, and the number of the others."""
    if not notices:
        return []
    lines = [escape(notice) for notice in notices]
    shown = [clip(lines[0], NOTICE_CHARS)]
    room = NOTICE_CHARS - len(shown[0])
    for line in lines[1:]:
        room -= len(line) + 1
        if room < 0:
            shown.append(f"… and {len(lines) - len(shown):,} more.")
            break
        shown.append(line)
    return [blocks.section("\n".join(shown))]


def notices_message(notices: Sequence[str]) -> Json:
    """Gives a message of their own to notices that have no answer to go beneath."""
    return blocks.message(notices[0], *notice_blocks(notices))


def posted_for(name: str, schedule_id: int | None) -> str:
    """Gives the line under a post whose readers did not see who asked for it."""
    words = f"Posted for {escape(name)}"
    if schedule_id is not None:
        words += f" by schedule {schedule_id}"
    return words


def _feedback_buttons(done: Done) -> Json:
    """A button's value is the vote, then the runs that the answer rests on."""
    worked = [run for run in done.runs if run.ok and run.tool.kind != "built_in" and not run.tool.is_one_off]
    runs = {run.tool.id: str(run.id) for run in worked}
    ids = " ".join(list(runs.values())[-MAX_JUDGED:])
    buttons = {
        "positive_button": {"text": blocks.plain("Helpful"), "value": f"up {ids}"},
        "negative_button": {"text": blocks.plain("Not helpful"), "value": f"down {ids}"},
    }
    return {"type": "context_actions", "elements": [{"type": "feedback_buttons", "action_id": "feedback"} | buttons]}


def _run_buttons(done: Done) -> list[Json]:
    """Gives the buttons for the last run that worked, which is the one that the answer rests on."""
    run = next((run for run in reversed(done.runs) if run.ok and run.tool.kind not in ("built_in", "skill")), None)
    if run is None:
        return []
    buttons = [blocks.button("View code", "view_code", run.id), blocks.button("Run again", "run_again", run.id)]
    if run.tool.is_one_off:
        # It goes with its thread, and Share would act on a stored tool of the same name.
        return buttons
    buttons.append(blocks.button("Schedule", "schedule_run", run.id))
    if run.tool.audience not in (EVERYONE, PROVIDED):
        buttons.append(share_button("share_run", run.id, run.tool))
    return buttons


def _secret_buttons(message: Message, done: Done, to_connect: Sequence[str]) -> list[Json]:
    missing = done.missing_secrets
    only_read = not any(run.tool.definition.writes for run in done.runs)
    buttons = []
    for name in to_connect[:MAX_SECRET_BUTTONS]:
        # If the grant ended in the middle of a run that writes, asking again might repeat a write.
        may_go_on = name in missing or only_read
        buttons.append(connect_button(name, waiting=message.id if may_go_on else None))
    unset = [name for name in missing if name not in to_connect][:MAX_SECRET_BUTTONS]
    for name in unset:
        buttons.append(add_secret_button(name, ", ".join(missing[name])))
    if unset:
        wanted = {name: _whole_hosts(", ".join(missing[name]), HOSTS_CHARS // MAX_SECRET_BUTTONS) for name in unset}
        buttons.append(blocks.button("Ask an admin", "ask_for_secret", json.dumps(wanted)))
    return buttons


def add_secret_button(name: str, hosts: str, asker: str = "") -> Json:
    """`asker` is the member who asked the admins for it, and is told once it is there."""
    value = [name, _whole_hosts(hosts, HOSTS_CHARS)]
    if asker:
        value.append(asker)
    return blocks.button(f"Add {name}", f"add_secret:{name}", json.dumps(value), "primary")


def connect_button(name: str, waiting: int | None = None) -> Json:
    """`waiting` is the message to carry on with once the account is connected."""
    return blocks.button(f"Connect {name}", f"connect_account:{name}", json.dumps([name, waiting]), "primary")


def _whole_hosts(hosts: str, limit: int) -> str:
    """Cuts a list between two hosts, because the start of a host's name is another host."""
    if len(hosts) <= limit:
        return hosts
    return hosts[:limit].rpartition(", ")[0]


def share_button(action: str, value: object, tool: Tool) -> Json:
    question = f"Everyone in the workspace will be able to run {tool.name} and read its code."
    return blocks.confirmed(blocks.button("Share", action, value), question)


def undo_button(fact_id: int, label: str = "Undo") -> Json:
    return blocks.button(label, f"restore_fact:{fact_id}", fact_id)
