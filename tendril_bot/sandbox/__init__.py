"""Runs tool code in a single-use Deno process, behind the OS wall and the gateway."""

from tendril_bot.gateway.job import Job, Result, State, Tools
from tendril_bot.sandbox.folder import Folder
from tendril_bot.sandbox.service import Sandbox

__all__ = ["Folder", "Job", "Result", "Sandbox", "State", "Tools"]
