"""An answer's messages: its Markdown in parts, and under the last one the receipt and the buttons."""

from collections.abc import Sequence

from tendril_bot.domain import EVERYONE, PROVIDED, Done, Json, Message
from tendril_bot.domain.text import clip
from tendril_bot.slack.secrets.views import secret_buttons
from tendril_bot.slack.tools.views import share_button
from tendril_bot.slack.views import blocks, mrkdwn
from tendril_bot.slack.views.facts import undo_button
from tendril_bot.slack.views.markdown import escape

# With these, the longest part of an answer still fits in its message.
NOTICE_CHARS = 2000
MAX_PARTS = 10
# How many of an answer's tools a vote counts for.
MAX_JUDGED = 5
MAX_UNDOS = 5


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
    buttons += secret_buttons(message, done, to_connect)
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
