"""What follows a fault: the one error boundary, and the one back-off."""

import asyncio
import random
import secrets

import structlog

from tendril_bot.domain import Refusal

log = structlog.get_logger()


def explain(error: BaseException) -> str:
    """An expected error keeps its words. Anything else is logged, and gets a reference."""
    if isinstance(error, Refusal):
        return str(error)
    reference = secrets.token_hex(4)
    log.error("unexpected error", reference=reference, exc_info=error)
    return f"Something went wrong on my side. The operator can find it in the log under reference {reference}."


def pause_after(failures: int, first: float = 0.5, most: float = 30) -> float:
    """Doubles with each earlier failure. Up to half is taken off by chance, so that a crowd does not return as one."""
    return min(first * 2.0 ** min(failures, 32), most) * random.uniform(0.5, 1)


async def back_off(failures: int, first: float = 0.5, most: float = 30) -> None:
    await asyncio.sleep(pause_after(failures, first, most))
