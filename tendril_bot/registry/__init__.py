"""The rules of tools: versions, audiences, ownership, search and the exchange format."""

from tendril_bot.registry.catalog import UnknownTool
from tendril_bot.registry.definition import check_args, clean_code, parse_args, parse_definition
from tendril_bot.registry.exchange import ExportReport, ImportReport
from tendril_bot.registry.registry import Registry
from tendril_bot.store.tool_runs import Health

__all__ = [
    "ExportReport",
    "Health",
    "ImportReport",
    "Registry",
    "UnknownTool",
    "check_args",
    "clean_code",
    "parse_args",
    "parse_definition",
]
