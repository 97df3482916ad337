"""One turn: a message in, events out, and exactly one `Done`."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast
from urllib.parse import urlsplit

from strands.types.content import ContentBlock

from tendril_bot.agent import briefing, search
from tendril_bot.agent.execute import as_answer, conclude, run_tool
from tendril_bot.agent.media import media, picture_blocks
from tendril_bot.agent.mind import Mind
from tendril_bot.agent.model_loop import GIVING_WAY, WAITING, ModelLoop
from tendril_bot.agent.scope import Progress, Report, Scope, learn
from tendril_bot.domain import Ask, Call, Done, Event, Invoke, Message, Operate, Refusal, Request, Resume, faults
from tendril_bot.domain.messages import FromReplay, FromRetry
from tendril_bot.domain.text import compact, fenced, head_and_tail
from tendril_bot.registry.provided import readers
from tendril_bot.running.budgets import OutOfBudget
from tendril_bot.services import Services
from tendril_bot.store.writes import Entry

NOTE_CHARS = 2000
SOURCES_SHOWN = 5
APPROVED = "The run of {} was approved. Do not repeat it; carry on. Its result follows."
APPROVED_AND_FINAL = "The run of {} was approved, and its result was posted as your answer. It follows."
SCHEDULED = (
    "Schedule {id}, which the requester set up earlier, sent this message. Do the task now. They may not be watching:"
    " to notify them, write <@{user}>. If there is nothing worth posting, answer only [silent]."
)


class Turn:
    def __init__(
        self, mind: Mind, services: Services, message: Message, request: Request, emit: Callable[[Event], None]
    ) -> None:
        self._mind = mind
        self._services = services
        self._message = message
        self._request = request
        self._caller = request.caller
        self._progress = Progress(emit)
        self._scope = Scope(services, request.caller, message, self._progress)

    async def take(self, stop: asyncio.Event) -> Done:
        """Does the message's work, and returns how it ended. `stop` is the only signal into a running turn."""
        progress = self._progress
        limit = self._services.settings.turn_timeout
        work = asyncio.create_task(self._answer())
        stopped = asyncio.create_task(stop.wait())
        try:
            while not (work.done() or stopped.done()) and (left := limit - progress.counted_seconds) > 0:
                await asyncio.wait([work, stopped], timeout=left, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            work.cancel()
            await asyncio.wait([work])
            self._services.sandbox.release(self._scope.folder.path)
        if work.cancelled() and stop.is_set():
            return progress.done("stopped", "Stopped.")
        if work.cancelled():
            return await self._out_of_budget(f"I stopped at the limit of {limit:g} seconds for one turn.")
        error = work.exception()
        if error is None:
            return self._with_sources(progress.done("waiting" if progress.is_waiting else "answered", work.result()))
        if isinstance(error, OutOfBudget):
            return await self._out_of_budget(str(error))
        is_outage = progress.met_outage or self._services.store.is_outage(error)
        return replace(progress.done("failed", await self._disarmed(faults.explain(error))), is_outage=is_outage)

    def _with_sources(self, done: Done) -> Done:
        """Links the best pages that a search gave, under an answer that links none of them."""
        sources = self._progress.sources
        is_shown = done.outcome == "answered" and done.text.strip() and not done.is_silent
        if not is_shown or not sources or any(url in done.text for url in sources):
            return done
        links = [f"[{urlsplit(url).hostname}]({url})" for url in list(dict.fromkeys(sources))[:SOURCES_SHOWN]]
        line = f"\n\nFrom a web search: {', '.join(links)}"
        if done.reached_model:
            self._progress.say(line)
        return replace(done, text=done.text + line)

    async def _out_of_budget(self, reason: str) -> Done:
        return self._progress.done("out_of_budget", await self._disarmed(reason + self._progress.what_was_tried()))

    async def _answer(self) -> str:
        return await self._disarmed(await self._work())

    async def _disarmed(self, markdown: str) -> str:
        return await self._scope.flow().disarmed(markdown)

    async def _work(self) -> str:
        await self._services.sessions.touch(self._caller)
        await self._scope.flow().take_request(self._request)
        match work := self._message.work:
            case Ask():
                return await self._ask_model(self._request)
            case Invoke():
                return await self._run_alone(work.call)
            case Resume():
                return await self._resume(work.call)
            case Operate():
                raise TypeError("A command is carried out by its transport, not by a turn.")

    async def _resume(self, call: Call) -> str:
        report = Report(call.report) if call.report else await self._run_approved(call)
        if report is None:
            return WAITING
        words = APPROVED if report.answer is None else APPROVED_AND_FINAL
        # Stored, so that the next turn has the result if this one ends before the model does.
        await self._services.sessions.add_note(self._caller.session, f"{words.format(call.name)}\n{report.text}")
        if report.answer is not None:
            await learn(self._scope)
            return report.answer
        if await self._scope.is_overtaken():
            return GIVING_WAY
        return await self._ask_model(replace(self._request, text=""), report.files)

    async def _run_approved(self, call: Call) -> Report | None:
        """Returns what the model is told of the run, or None if it waits for another approval."""
        is_final = self._message.is_final
        try:
            tool = await self._services.registry.version(self._caller, call.version_id)
            run = await run_tool(self._scope, tool, call.args, is_final=is_final, is_dry=call.is_dry)
        except Refusal as refusal:
            return Report(f"It could not run: {refusal}", ok=False)
        if run is None:
            return None
        report = await conclude(self._scope, tool, run, is_final)
        await self._services.store.messages.keep_report(self._message, report.text)
        return report

    async def _ask_model(self, request: Request, made_files: Sequence[str] = ()) -> str:
        await self._services.budgets.check(self._caller)
        loop = ModelLoop(self._mind, self._scope)
        await loop.load()
        opening = await self._opening(request, loop.has_shown)
        opening += cast(list[ContentBlock], await picture_blocks(made_files, self._scope.folder))
        answer = await loop.answer(opening, request)
        await learn(self._scope, request)
        return answer

    async def _opening(self, request: Request, has_shown: briefing.HasShown) -> list[ContentBlock]:
        services = self._services
        caller = self._caller
        paths = [attachment.path for attachment in request.attachments]
        query = request.topic or request.text.strip() or " ".join(paths)
        matches = "Not searched."
        if query:
            matches = await search.matches(self._scope, query, has_shown, readers(request.text, paths))
        recalled = await services.recall.for_request(self._scope.flow(), query)
        self._progress.instructed_by = tuple(dict.fromkeys(fact.author_name for fact in recalled.instructions))
        notes, secrets = await asyncio.gather(
            services.sessions.take_notes(caller.session), services.vault.usable(caller, with_own=True)
        )
        if self._message.schedule_id is not None and isinstance(self._message.work, Ask):
            notes.append(SCHEDULED.format(id=self._message.schedule_id, user=caller.person.id))
        if isinstance(self._message.source, FromRetry | FromReplay):
            notes += map(_earlier_write, await services.store.writes.of(caller.workspace, self._message.root))
        opening = [
            briefing.inventory(matches, secrets.values(), has_shown),
            briefing.briefing(request, notes, recalled=recalled, has_shown=has_shown),
        ]
        if request.attachments:
            opening += await asyncio.to_thread(
                media, request.attachments, self._scope.folder, services.settings.provider, self._progress.notices
            )
        return opening

    async def _run_alone(self, call: Call) -> str:
        tool = await self._services.registry.version(self._caller, call.version_id)
        run = await run_tool(self._scope, tool, call.args, is_dry=call.is_dry)
        if run is None:
            return WAITING
        if not run.ok:
            raise Refusal(f"{run.tool.label} failed:\n{fenced(head_and_tail(run.error, NOTE_CHARS))}")
        self._progress.notices += run.remarks
        if run.output.strip():
            note = (
                f"{run.tool.label} ran without you. Its arguments and output follow.\n{compact(run.args)}\n{run.output}"
            )
            await self._services.sessions.add_note(self._caller.session, head_and_tail(note, NOTE_CHARS))
        await learn(self._scope)
        return await as_answer(self._scope, run)


def _earlier_write(entry: Entry) -> str:
    outcome = entry.outcome.replace("_", " ")
    return f"An earlier try at this request ran {entry.tool}. Its write was {outcome}: {entry.method} {entry.target}"
