"""Puts the questions to the real agent, each in a session of its own, starting from an empty registry."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.live.scoring import is_right
from benchmarks.live.site import Question, open_site
from tendril_bot.agent.dialogue import Mind
from tendril_bot.agent.turn import Turn
from tendril_bot.domain import OPERATOR, Act, Caller, Event, Message, Outcome, Refusal, Request, Session, Usage
from tendril_bot.runtime import open_runtime
from tendril_bot.services import Services
from tendril_bot.settings import Settings


@dataclass(frozen=True)
class Attempt:
    question: Question
    outcome: Outcome
    reply: str
    is_right: bool
    # A turn that registers anything, a repair included, has built.
    tools: Literal["built", "reused", "none"]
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
    message = Message(session, session.thread, OPERATOR.id, question.text)
    request = Request(Caller(session, OPERATOR), question.text)
    done = await Turn(mind, services, message, request, events.append).take(asyncio.Event())
    has_built = any(isinstance(event, Act) and event.kind == "build" for event in events)
    return Attempt(
        question,
        done.outcome,
        done.text,
        # A turn that ran out of budget quotes its tools' output, which is not an answer.
        done.outcome == "answered" and is_right(done.text, question.text, question.answer),
        "built" if has_built else "reused" if any(run.ok for run in done.runs) else "none",
        done.usage,
        done.seconds,
    )
