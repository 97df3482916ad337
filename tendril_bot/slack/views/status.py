"""The status message: a turn's steps as a plan block, or as plain blocks where Slack refuses that."""

from dataclasses import dataclass, replace

from tendril_bot.domain import Act, Json, Message, Observe, Outcome
from tendril_bot.domain.text import clip, count, duration, plain_name, well_formed
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape

MAX_STEPS = 20
TITLE_CHARS = 250
_ICONS = {"search": "🔎", "read": "📖", "build": "🛠", "run": "▶", "wait": "⏸"}
_SPINNER = "⏳"
_FAILED = "⚠"
_HEADLINES: dict[Outcome, str] = {
    "answered": "Done",
    "failed": "Failed",
    "stopped": "Stopped",
    "out_of_budget": "Stopped at a limit",
    # It stays true once the card is decided, so the status needs no further edit.
    "waiting": "Asked for approval",
}
# For each kind of step, its title while it runs and once it has ended.
_TITLES_WITHOUT_DETAIL = {
    "search": ("Looking for a tool", "Looked for a tool"),
    "read": ("Reading a tool", "Read a tool"),
    "build": ("Building a tool", "Worked on a tool"),
    "run": ("Running a tool", "Called a tool"),
    "wait": ("Pausing", "Paused"),
}


@dataclass
class Step:
    act: Act
    end: Observe | None = None

    @property
    def title(self) -> str:
        event = self.end or self.act
        title = event.title.replace(event.subject, plain_name(event.subject), 1) if event.subject else event.title
        return f"{title} · {duration(self.end.seconds)}" if self.end else title

    @property
    def detail(self) -> str:
        """The exact name, version and arguments, which show only to whoever opens the step."""
        return f"{(self.end or self.act).subject} {self.act.detail}".strip()

    @property
    def uses_a_tool(self) -> bool:
        return self.act.kind in ("build", "run")

    def without_detail(self) -> "Step":
        """Gives the step with no names, arguments or output, for readers from another organisation."""
        running, ended = _TITLES_WITHOUT_DETAIL[self.act.kind]
        act = replace(self.act, title=running, detail="", subject="")
        if self.end is None:
            return Step(act)
        return Step(act, replace(self.end, title=ended, detail="", subject=""))


def marker_name(message: Message) -> str:
    return f"status:{message.id}"


def status_message(message: Message, steps: list[Step], outcome: Outcome | None, as_plan: bool, receipt: str) -> Json:
    """With no `outcome` the turn is still running, and the message has a Stop button."""
    render = _task_card if as_plan else _plain_step
    shown = steps[-MAX_STEPS:]
    while len(shown) > 1 and blocks.size([render(step) for step in shown]) > blocks.MESSAGE_CHARS - len(receipt):
        del shown[0]

    headline = _headline(steps, outcome, as_plan)
    if hidden := len(steps) - len(shown):
        headline += f" ({count(hidden, 'earlier step')} not shown)"
    if as_plan and shown:
        body = [{"type": "plan", "title": _as_title(headline), "tasks": [_task_card(step) for step in shown]}]
    else:
        body = [blocks.context(f"*{headline}*"), *(blocks.context(_plain_step(step)) for step in shown)]
    body[0] = blocks.marked(body[0], marker_name(message))
    if receipt:
        body.append(blocks.context(escape(receipt)))
    if outcome is None:
        body.append(blocks.actions(blocks.button("Stop", "stop", message.id)))
    return {"text": blocks.fallback(headline), "blocks": body}


def has_steps(found: list[Json]) -> bool:
    """Says whether a status message that is in Slack shows more than its headline and its button."""
    body = [block for block in found if block["type"] != "actions"]
    return len(body) > 1 or body[0]["type"] == "plan"


def interrupted(found: list[Json]) -> Json:
    """Gives a status message that a crash left behind, with its steps kept and nothing still spinning."""
    headline, *rest = [block for block in found if block["type"] != "actions"]
    if headline["type"] == "plan":
        tasks = [task | {"status": "error"} if task["status"] == "in_progress" else task for task in headline["tasks"]]
        return {"text": "Interrupted", "blocks": [headline | {"title": "Interrupted", "tasks": tasks}]}
    steps = [blocks.context(block["elements"][0]["text"].replace(_SPINNER, _FAILED, 1)) for block in rest]
    return {"text": "Interrupted", "blocks": [headline | blocks.context("*Interrupted*"), *steps]}


def _headline(steps: list[Step], outcome: Outcome | None, as_plan: bool) -> str:
    if outcome is None:
        running = [step for step in steps if step.end is None]
        # Slack folds a plan up on every edit, so its title is all that people see without a click.
        if as_plan and running:
            return running[-1].title
        if as_plan and steps and steps[-1].uses_a_tool:
            return f"Thinking, after: {steps[-1].title}"
        return "Working on it"
    ends = [step.end for step in steps if step.end and step.uses_a_tool and step.act.parent is None]
    # A turn that went on to something that worked has recovered.
    if outcome == "answered" and ends and not ends[-1].ok:
        return "Finished with errors"
    return _HEADLINES[outcome]


def _task_card(step: Step) -> Json:
    card: Json = {"type": "task_card", "task_id": step.act.step, "title": _as_title(_indented(step))}
    if step.detail:
        card["details"] = blocks.literal(step.detail)
    if step.end is None:
        return card | {"status": "in_progress"}
    if step.end.detail:
        card["output"] = blocks.literal(step.end.detail)
    return card | {"status": "complete" if step.end.ok else "error"}


def _plain_step(step: Step) -> str:
    if step.end is None:
        icon = _SPINNER
    elif step.end.ok:
        icon = _ICONS[step.act.kind]
    else:
        icon = _FAILED
    line = f"{icon} {escape(_indented(step))}"
    if step.detail:
        line += f"\n`{escape(step.detail).replace('`', 'ˋ')}`"
    if step.end and step.end.detail:
        line += f"\n{escape(step.end.detail)}"
    return line


def _indented(step: Step) -> str:
    return f"↳ {step.title}" if step.act.parent else step.title


def _as_title(text: str) -> str:
    """A title is plain text that decodes no entities, so it is not escaped. A call to a whole group is still broken."""
    return clip(well_formed(text).replace("<!", "<\N{WORD JOINER}!"), TITLE_CHARS)
