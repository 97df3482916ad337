"""The agent in a terminal. Answers go to stdout; steps, questions and receipts go to stderr."""

import asyncio
import signal
import sys
import uuid
from collections.abc import AsyncIterator, Iterable

from markdown_it import MarkdownIt
from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output
from rich.console import Console
from rich.markdown import Markdown
from rich.text import Text

from tendril_bot.domain import Act, Done, Event, Observe, Outcome, Session, StepKind, Think, faults
from tendril_bot.domain.text import duration, receipt
from tendril_bot.local.conversation import Conversation
from tendril_bot.local.question import Answer, Question
from tendril_bot.local.screen import harmless, say
from tendril_bot.runtime import open_runtime
from tendril_bot.settings import Settings

EXIT_CODES: dict[Outcome, int] = {"answered": 0, "failed": 1, "out_of_budget": 1, "waiting": 1, "stopped": 130}
ICONS: dict[StepKind, str] = {"search": "🔎", "read": "📖", "build": "🛠", "run": "▶", "wait": "⏳"}
ANSWERS: dict[str, Answer] = {"y": "yes", "yes": "yes", "a": "always", "always": "always"}
PREVIEW_CHARS = 200


async def chat(settings: Settings, workspace: str, prompt: str | None) -> int:
    """Returns the exit code. Where nobody is typing, it is that of the worst turn."""
    async with open_runtime(settings) as (services, mind):
        terminal = Terminal(Conversation(services, mind, Session(workspace, "terminal", uuid.uuid4().hex)))
        if prompt is not None:
            return await terminal.take(prompt)
        if not sys.stdin.isatty():
            lines = (line.decode(errors="replace").strip() for line in sys.stdin.buffer)
            return await terminal.take_each(filter(None, lines))
        async for text in terminal.typed():
            await terminal.take(text)
        return 0


class Terminal:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._console = Console(stderr=True)
        self._status = self._console.status("")
        self._stop = asyncio.Event()
        self._said = ""
        # By step. A child's step begins and ends within its parent's.
        self._acts: dict[str, Act] = {}

    async def typed(self) -> AsyncIterator[str]:
        self._line("Ask for anything. Ctrl-C stops a turn, and Ctrl-D leaves.", "dim")
        keyboard = _keyboard()
        while True:
            try:
                text = (await keyboard.prompt_async("› ")).strip()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            if text in ("exit", "quit"):
                return
            if text:
                yield text

    async def take_each(self, prompts: Iterable[str]) -> int:
        worst = 0
        for prompt in prompts:
            worst = max(worst, await self.take(prompt))
            if self._stop.is_set():
                break
        return worst

    async def take(self, text: str) -> int:
        self._stop = asyncio.Event()
        self._catch_interrupt()
        try:
            return EXIT_CODES[await self._conversation.take(text, self, self._stop)]
        except Exception as error:
            self._line(faults.explain(error), "red")
            return 1
        finally:
            self._status.stop()
            asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)

    def emit(self, event: Event) -> None:
        match event:
            case Think(text):
                self._said += text
                self._working(" ".join(self._said[-PREVIEW_CHARS:].split()))
            case Act():
                if self._said.strip():
                    self._line(self._said.strip(), "italic")
                self._said = ""
                self._acts[event.step] = event
                self._working(f"{event.title} {event.detail}")
            case Observe():
                self._show_step(event)
                self._working("Thinking")
            case Done():
                self._said = ""
                self._status.stop()
                self._show_end(event)

    async def ask(self, question: Question) -> Answer | None:
        if not sys.stdin.isatty():
            self._line(f"{question.title} Not approved: there is no terminal to ask in.", "yellow")
            return None
        self._line(question.title, "bold")
        self._console.print(_markdown(question.body))
        choices = "[y]es, [a]lways, [N]o" if question.offers_always else "[y]es, [N]o"
        try:
            typed = await _keyboard().prompt_async(f"Approve? {choices}: ")
        except (KeyboardInterrupt, EOFError):
            self._stop.set()
            return None
        finally:
            # The prompt takes the signal over, and does not hand it back to the loop.
            self._catch_interrupt()
        answer = ANSWERS.get(typed.strip().lower(), "no")
        self._line("Denied." if answer == "no" else "Approved.", "dim")
        return answer

    def _catch_interrupt(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, self._stop.set)

    def _show_step(self, end: Observe) -> None:
        act = self._acts.pop(end.step)
        icon = ICONS[act.kind] if end.ok else "✗"
        self._line(" ".join(filter(None, [icon, end.title, act.detail, f"({duration(end.seconds)})"])))
        if end.detail:
            self._line(f"   {end.detail}", "dim" if end.ok else "red")

    def _show_end(self, done: Done) -> None:
        if done.outcome != "answered":
            self._line(done.text, "red" if done.outcome == "failed" else "yellow")
        elif sys.stdout.isatty():
            Console().print("", _markdown(done.text), "")
        else:
            say(done.text)
        for path in self._conversation.files_of(done):
            self._line(f"File: {path}")
        for advice in self._conversation.advice_on_secrets(done):
            self._line(f"A secret is missing. {advice}", "yellow")
        for notice in done.notices:
            self._line(notice, "yellow")
        self._line(receipt(done), "dim")

    def _working(self, text: str) -> None:
        if self._console.is_interactive:
            self._status.update(Text(harmless(text), "dim"))
            self._status.start()

    def _line(self, text: str, style: str = "") -> None:
        self._console.print(Text(harmless(text), style), soft_wrap=True)


def _keyboard() -> PromptSession[str]:
    return PromptSession(output=create_output(sys.stderr))


def _markdown(text: str) -> Markdown:
    """Links show their address, and what looks like HTML stays, where Rich would drop it."""
    rendered = Markdown("", hyperlinks=False)
    rendered.parsed = MarkdownIt("js-default").parse(harmless(text))
    return rendered
