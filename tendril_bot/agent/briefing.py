"""What the model is told: the system prompt, which never varies so that it is cached, and each turn's opening."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from tendril_bot.domain import Request
from tendril_bot.memory.recall import Recalled, line_of
from tendril_bot.schedules.timing import local_time
from tendril_bot.secrets.authorizers import describe
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Secret

if TYPE_CHECKING:
    from strands.types.content import ContentBlock

SECRETS_CHARS = 4000

HasShown = Callable[[str], bool]

_TAGS = re.compile(
    r"<(?=/?(?:message|registry|secrets|earlier|files|requester|host|output|place|permalink|memories|instructions)\b)",
    re.IGNORECASE,
)


def briefing(request: Request, notes: Sequence[str], *, recalled: Recalled, has_shown: HasShown) -> "ContentBlock":
    """Returns the request, with who asks, where, and what happened since the model last heard of this thread."""
    person = request.caller.person
    now = f"{local_time(time.time(), person.timezone):%A %Y-%m-%d %H:%M}"
    who = f"{person.name} ({person.id})" if person.name else person.id
    place = _tagged("place", request.surroundings)
    # That outsiders read along is worth saying every time.
    if has_shown(place) and not request.caller.has_outsiders:
        place = ""
    permalink = _tagged("permalink", request.permalink)
    memories = [line for line in map(line_of, recalled.facts) if not has_shown(_defused(line))]
    if recalled.withheld:
        memories.append("Facts that were saved beside private data may bear on this. memory.list gives them.")
    if recalled.untranslated:
        memories.append(f"{recalled.untranslated} more facts are in other languages. Query memory.list in theirs.")
    files = [f"{attachment.path} ({attachment.size:,} bytes)" for attachment in request.attachments]
    sections = [
        _tagged("requester", f"{who}, in time zone {person.timezone}, where it is now {now}"),
        place,
        "" if has_shown(permalink) else permalink,
        _tagged("memories", "\n".join(memories)),
        _tagged("instructions", "\n".join(map(line_of, recalled.instructions))),
        _tagged("earlier", request.context),
        *map(_note, notes),
        _tagged("files", "\n".join(files)),
        _tagged("message", request.text),
    ]
    return {"text": _joined(sections)}


def inventory(matches: str, usable: Iterable[Secret], has_shown: HasShown) -> "ContentBlock":
    """Returns the tools and the secrets that the model may use in this turn."""
    return {"text": _joined([_tagged("registry", matches), secrets_section(list(usable), has_shown)])}


def secrets_section(secrets: Sequence[Secret], has_shown: HasShown) -> str:
    """Names every secret in each turn, since the next asker may have others, but describes each only once."""
    lines: list[str] = []
    room = SECRETS_CHARS
    for secret in secrets:
        line = describe(secret)
        if has_shown(f"{_defused(line)}\n"):
            line = f"{secret.name}, as earlier."
        room -= len(line) + 1
        if room < 0:
            lines.append(f"… and {len(secrets) - len(lines)} more.")
            break
        lines.append(line)
    return _tagged("secrets", "\n".join(lines))


def _note(note: str) -> str:
    """A note's first line is the host's own. Whatever follows came from a run, and is marked as data."""
    words, _, output = note.partition("\n")
    return _joined([_tagged("host", words), _tagged("output", output)])


def _joined(sections: Iterable[str]) -> str:
    return "\n".join(filter(None, sections))


def _tagged(tag: str, text: str) -> str:
    if not text.strip():
        return ""
    return f"<{tag}>\n{_defused(text)}\n</{tag}>"


def _defused(text: str) -> str:
    """Keeps quoted text from closing its section, or opening one that the model would trust more."""
    return _TAGS.sub("&lt;", text)


def system_prompt(settings: Settings) -> str:
    prompt = Template((files(__package__) / "prompt.md").read_text("utf-8"))
    limits = ("tool_timeout", "tool_memory_mb", "turn_timeout", "turn_model_calls")
    return prompt.substitute({name: f"{getattr(settings, name):g}" for name in limits})
