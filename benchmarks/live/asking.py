"""Puts the questions to the real agent, each in a session of its own, and all on one new registry."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.live.scoring import is_right
from benchmarks.live.site import Question, open_site
from tendril_bot.agent.mind import Mind
from tendril_bot.agent.turn import Turn
from tendril_bot.domain import (
    OPERATOR,
    Act,
    Ask,
    Attachment,
    Caller,
    Done,
    Event,
    Message,
    Outcome,
    Refusal,
    Request,
    Session,
    Usage,
)
from tendril_bot.runtime import open_runtime
from tendril_bot.sandbox import Folder
from tendril_bot.services import Services
from tendril_bot.settings import MB, Settings

# A turn that registers anything, a repair included, has built.
Tools = Literal["built", "reused", "none"]


@dataclass(frozen=True)
class Attempt:
    question: Question
    outcome: Outcome
    reply: str
    is_right: bool
    tools: Tools
    usage: Usage
    seconds: float


async def attempts(settings: Settings, tasks: Sequence[str], seed: int) -> AsyncIterator[Attempt]:
    """Every task is asked before any is repeated, so a repeat has to find its tool among all the others."""
    with tempfile.TemporaryDirectory() as scratch:
        async with open_site() as site:
            # What the model writes runs unattended, so it may reach nothing else.
            own = {"data_dir": Path(scratch).resolve(), "allowed_hosts": (site.host,), "private_hosts": (site.host,)}
            questions = [site.pose(task, seed, is_repeat) for is_repeat in (False, True) for task in tasks]
            async with open_runtime(settings.model_copy(update=own)) as (services, mind):
                for number, question in enumerate(questions):
                    await services.registry.search_ready()
                    attempt = await _ask(services, mind, Session("benchmark", "live", str(number)), question)
                    if number == 0 and attempt.outcome == "failed" and not attempt.usage.model_calls:
                        raise Refusal(f"The model never answered, so there is nothing to score. {attempt.reply}")
                    yield attempt


async def _ask(services: Services, mind: Mind, session: Session, question: Question) -> Attempt:
    events: list[Event] = []
    message = Message(session, session.thread, OPERATOR.id, Ask(question.text))
    folder = Folder(services.settings.session_dir(session), services.settings)
    attachments = tuple(Attachment(folder.write(name, data), len(data)) for name, data in question.files.items())
    request = Request(Caller(session, OPERATOR), question.text, attachments=attachments)
    done = await Turn(mind, services, message, request, events.append).take(asyncio.Event())

    tools: Tools = "none"
    if any(isinstance(event, Act) and event.kind == "build" for event in events):
        tools = "built"
    elif any(run.ok for run in done.runs):
        tools = "reused"
    # A turn that ran out of budget quotes its tools' output, which is not an answer.
    has_answer = done.outcome == "answered" and is_right(done.text, question.text, question.answer)
    return Attempt(
        question=question,
        outcome=done.outcome,
        reply=done.text,
        is_right=has_answer and _has_wanted_file(question, done, folder),
        tools=tools,
        usage=done.usage,
        seconds=done.seconds,
    )


def _has_wanted_file(question: Question, done: Done, folder: Folder) -> bool:
    if question.is_wanted_file is None:
        return True
    for path in {path for run in done.runs if run.ok for path in run.files}:
        # A later run may have removed the file.
        with suppress(Refusal):
            if question.is_wanted_file(folder.read(path, limit=20 * MB)):
                return True
    return False
