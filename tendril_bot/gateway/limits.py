"""The limits on one run, and the words for each. The gateway counts its requests and bytes against them."""

import math
from collections import defaultdict
from typing import Literal

from tendril_bot.domain import Refusal
from tendril_bot.settings import Settings, variable_name

Limit = Literal[
    "tool_timeout",
    "tool_cpu_seconds",
    "tool_memory_mb",
    "tool_output_mb",
    "tool_call_mb",
    "tool_file_mb",
    "thread_folder_mb",
    "tool_requests",
    "tool_download_mb",
    "tool_upload_mb",
]

_WORDS: dict[Limit, tuple[str, str]] = {
    "tool_timeout": ("time limit of {:g} seconds", "Make requests in parallel, or raise definition.timeout."),
    "tool_cpu_seconds": ("CPU limit of {:g} seconds", "Look for an endless loop, or do less in one run."),
    "tool_memory_mb": ("memory limit of {:g} MB", "Work on the data in pieces."),
    "tool_output_mb": ("output limit of {:g} MB", "Print a summary, and write the rest to a file."),
    "tool_call_mb": ("limit of {:g} MB for the result of a call", "Ask it for less at a time."),
    "tool_file_mb": ("file size limit of {:g} MB", "Write smaller files."),
    "thread_folder_mb": (
        "limit of {:g} MB for this thread's folder",
        "New files were removed, and those that grew were cut back.",
    ),
    "tool_requests": ("limit of {:g} requests in a run", "Ask for larger pages, or split the work."),
    "tool_download_mb": ("download limit of {:g} MB in a run", "Ask for less data."),
    "tool_upload_mb": ("upload limit of {:g} MB in a run", "Send less data."),
}


def limit_message(limit: Limit, settings: Settings) -> str:
    name, advice = _WORDS[limit]
    return f"The tool reached the {name.format(getattr(settings, limit))} ({variable_name(limit)}). {advice}"


def is_long(timeout: int | None, settings: Settings) -> bool:
    return timeout is not None and timeout > settings.tool_timeout


def limits_for(timeout: int | None, settings: Settings) -> Settings:
    """Returns the settings for a run with its own time limit. A long job may work at the same rate as any other."""
    if timeout is None:
        return settings
    times = max(1, timeout / settings.tool_timeout)
    rates = ("tool_cpu_seconds", "tool_requests", "tool_download_mb")
    longer = {name: math.ceil(getattr(settings, name) * times) for name in rates}
    return settings.model_copy(update={"tool_timeout": timeout, **longer})


class Allowance:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._spent: defaultdict[Limit, float] = defaultdict(float)

    def spend(self, limit: Limit, amount: float) -> None:
        self._spent[limit] += amount
        if self._spent[limit] > getattr(self._settings, limit):
            raise Refusal(limit_message(limit, self._settings))
