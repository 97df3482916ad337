"""What a provider's error means: wait and retry, send something plainer, or tell the person."""

import asyncio
import math
import re

import structlog
from botocore.exceptions import NoCredentialsError, SSOError, TokenRetrievalError
from strands import Agent
from strands.hooks import AfterModelCallEvent
from strands.retry import ModelRetryStrategy, RetryDecision
from strands.types.content import ContentBlock, Messages
from strands.types.exceptions import (
    ContextWindowOverflowException,
    EventLoopException,
    ModelNetworkException,
    ModelThrottledException,
)

from tendril_bot.agent import history, media
from tendril_bot.agent.providers.adaptive import REFUSED
from tendril_bot.agent.providers.errors import BrokenReply, is_wrong_path, reason_for, retry_after, status_of, words_of
from tendril_bot.agent.scope import Progress
from tendril_bot.domain import Refusal
from tendril_bot.domain.errors import Outage
from tendril_bot.domain.faults import pause_after
from tendril_bot.domain.text import duration, one_line
from tendril_bot.settings import Settings

MAX_WAIT_SECONDS = 60
# A provider that asks for a longer wait than this is not waited for.
MAX_RETRY_AFTER_SECONDS = 120
SAFETY_STOP = "The model provider's safety filter stopped this answer."
# Bedrock answers 404 until a new account has filled in Anthropic's form.
_NEEDS_FORM = "use case details"
# These come with the status of a passing fault, or of a bad request, and are neither.
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|balance|credits)|credit balance|usage limit|tokens per day", re.I)
_CANNOT_SEE = re.compile(r"image input|support (image|vision|multimodal)|not a multimodal model", re.I)
_THINKING = re.compile(r"thinking|signature", re.I)
_NO_TOOLS = re.compile(r"(not|n't) support (tool|function)|requires --(jinja|enable-auto-tool-choice)", re.I)
# Named, because the classes live in HTTP libraries that only some providers load.
_NETWORK_ERRORS = {
    "APIConnectionError",
    "ConnectionError",
    "HTTPClientError",
    "ProtocolError",
    "SSLError",
    "TimeoutError",
    "TransportError",
}
_OPENAI_STREAM_ERRORS = ("APIError", "_OpenAIResponsesStreamError")

log = structlog.get_logger()

SHORTEST_CHARS = 500
THREAD_CUT = "This thread is too long for the model, which saw only its start and its end."


class SafetyStop(Refusal):
    def __init__(self) -> None:
        super().__init__(SAFETY_STOP)


class ModelBusy(Refusal, Outage):
    pass


def is_transient(error: BaseException) -> bool:
    """Says whether the same request may well succeed after a wait."""
    if _is_out_of_credit(error) or is_rejection(error) or isinstance(error, ContextWindowOverflowException):
        return False
    if (status := status_of(error)) is not None:
        # 200 and -1 are error events inside a stream that had begun well.
        return status >= 500 or status in (200, -1, 408, 429)
    if isinstance(error, ModelThrottledException | ModelNetworkException):
        return True
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return type(error).__name__ in _OPENAI_STREAM_ERRORS or bool(kinds & _NETWORK_ERRORS)


def is_worth_retrying(error: BaseException) -> bool:
    return is_transient(error) and retry_after(error) <= MAX_RETRY_AFTER_SECONDS


def pause_before(attempt: int, error: BaseException, settings: Settings) -> float:
    """Gives the seconds to wait after this many failed tries, or as many as the provider asks for."""
    return max(pause_after(attempt - 1, settings.model_retry_seconds, MAX_WAIT_SECONDS), retry_after(error))


def is_about_the_text(error: BaseException) -> bool:
    """Says whether other messages may still get a reply."""
    return is_rejection(error) or isinstance(error, BrokenReply | ContextWindowOverflowException)


def is_rejection(error: BaseException) -> bool:
    """Says whether the provider, or Strands on its behalf, refused what the messages hold."""
    if isinstance(error, ContextWindowOverflowException) or _is_out_of_credit(error):
        return False
    if isinstance(error, TypeError) or cannot_see(error):
        return True
    return status_of(error) in REFUSED and not _is_unknown_model(error)


def cannot_see(error: BaseException) -> bool:
    return status_of(error) is not None and bool(_CANNOT_SEE.search(words_of(error)))


def is_crash(error: BaseException) -> bool:
    """Says whether the server failed by itself. Local servers also do so at a message that they cannot process."""
    return status_of(error) == 500 and not is_rejection(error)


def is_unauthorised(error: BaseException) -> bool:
    return status_of(error) == 401 or isinstance(error, NoCredentialsError | SSOError | TokenRetrievalError)


def unwrapped(error: Exception) -> Exception:
    while isinstance(error, EventLoopException):
        error = error.original_exception
    return error


def as_refusal(error: Exception, settings: Settings) -> Exception:
    """Puts a provider's expected error into plain words with the remedy. Any other error comes back as it is."""
    provider = settings.provider
    if isinstance(error, Refusal):
        return error
    if is_unauthorised(error):
        keys = "AWS credentials" if provider == "bedrock" else f"{provider} API key"
        return Refusal(f"The model provider did not accept the {keys}. The operator can check with `tendril doctor`.")
    if _is_out_of_credit(error):
        return Refusal(f"The account at {provider} has used up its credit or quota. The operator can raise it there.")
    if status_of(error) == 403 or _NEEDS_FORM in words_of(error):
        return Refusal(
            f"This account has no access to the model {settings.model}. The operator can grant access at {provider}"
            " (on Bedrock: model access, the use case form and bedrock:InvokeModelWithResponseStream),"
            " or change TENDRIL_MODEL."
        )
    if is_wrong_path(error):
        return Refusal(f"The server has no {provider} API at that address. The operator can correct TENDRIL_MODEL_URL.")
    if _is_unknown_model(error):
        return Refusal(f"{provider} does not serve the model {settings.model}. The operator can change TENDRIL_MODEL.")
    if status_of(error) is not None and _NO_TOOLS.search(words_of(error)):
        return Refusal(
            f"The model {settings.model} cannot call tools on this server."
            " The operator can switch that on there, or change TENDRIL_MODEL."
        )
    if isinstance(error, ContextWindowOverflowException):
        return Refusal("This is more than the model can read at once. Send less, or start a new thread.")
    if isinstance(error, BrokenReply):
        return Refusal("The model's replies were broken each time that I asked. Try again, perhaps in other words.")
    if is_transient(error):
        if (seconds := retry_after(error)) > MAX_RETRY_AFTER_SECONDS:
            return ModelBusy(
                f"The model is busy, and asks for a pause. Try again in {math.ceil(seconds / 60)} minutes."
            )
        return ModelBusy(
            f"The model is busy or unreachable, and {settings.model_attempts} tries failed. Try again soon."
        )
    if status_of(error) is not None:
        return Refusal(f"The model provider rejected this message: {one_line(words_of(error), 300)}")
    return error


class VisibleRetries(ModelRetryStrategy):
    """Retries every passing fault, with jitter or as late as the provider asks, and shows each wait as a step."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(max_attempts=settings.model_attempts)
        self._settings = settings
        self._progress = progress
        # Set while plainer forms are tried after every attempt has failed, so that each gets only one.
        self.is_paused = False

    def is_retryable(self, exception: Exception) -> bool:
        return not self.is_paused and is_worth_retrying(exception)

    async def compute_retry_decision(self, event: AfterModelCallEvent) -> RetryDecision:
        decision = await super().compute_retry_decision(event)
        error = event.exception
        if not decision.retry or error is None:
            return decision
        wait = pause_before(self._current_attempt, error, self._settings)
        log.warning("retrying the model", seconds=round(wait, 2), reason=reason_for(error, event.agent.messages))
        is_busy = isinstance(error, ModelThrottledException) or status_of(error) == 429
        cause = "is busy" if is_busy else "did not answer"
        with self._progress.step("wait", f"The model {cause}. Retrying in {duration(wait)}") as ending:
            await asyncio.sleep(wait)
            ending.title = f"The model {cause}. Waited and retried"
        return RetryDecision(retry=True, wait=0)


def _is_out_of_credit(error: BaseException) -> bool:
    is_providers = status_of(error) is not None or isinstance(error, ModelThrottledException)
    return status_of(error) == 402 or (is_providers and bool(_NO_CREDIT.search(words_of(error))))


def _is_unknown_model(error: BaseException) -> bool:
    return status_of(error) == 404 or any(
        sign in words_of(error) for sign in ("model identifier", "on-demand throughput")
    )


class Fallbacks:
    """Steps through the forms for one turn."""

    def __init__(self, agent: Agent, opening: list[ContentBlock]) -> None:
        self._agent = agent
        self._opening = list(opening)
        self._notices: list[str] = []
        # The history from before it was made one text, and how many characters that text may have.
        self._whole: Messages | None = None
        self._limit = history.FLATTENED_CHARS

    def apply(self, error: Exception) -> str | None:
        """Makes the history plainer and returns how, or returns None if nothing is left that could cure the error."""
        is_overflow = isinstance(error, ContextWindowOverflowException)
        if not (is_overflow or is_rejection(error) or is_crash(error)):
            return None
        if _THINKING.search(words_of(error)) and history.has_thinking(self._agent.messages):
            # A signature is also void for another account, which nothing here can foresee.
            history.drop_thinking(self._agent.messages)
            return "without thinking"
        reason = "there was no room for it" if is_overflow else "its provider would not take it"
        if not cannot_see(error) and self._hide("document", reason):
            return "without PDFs"
        if self._hide("image", reason):
            return "without pictures"
        if is_crash(error) and history.hide_unanswered(self._agent.messages):
            return "without the messages that failed before"
        if self._whole is None and len(self._agent.messages) > 1:
            self._flatten()
            return "as one text"
        # How many tokens a text takes depends on its language, so only a refusal shows that it is still too long.
        if self._whole is not None and is_overflow and self._limit >= SHORTEST_CHARS:
            self._flatten()
            return "as a shorter text"
        return None

    def take_notices(self) -> list[str]:
        """Returns, once each, the sentences that say what the model no longer sees."""
        notices = list(dict.fromkeys(self._notices))
        self._notices = []
        return notices

    def _hide(self, kind: str, reason: str) -> bool:
        paths = [media.path_of(block) for block in self._opening if kind in block]
        if not history.hide_media(self._agent.messages, kind):
            return False
        self._notices += [media.not_shown(path, reason) for path in paths]
        self._opening = [block for block in self._opening if kind not in block]
        return True

    def _flatten(self) -> None:
        if self._whole is None:
            self._whole = self._agent.messages
            self._limit = min(self._limit, self._agent.model.context_window_limit or self._limit)
        if len(history.text_of(self._whole)) > self._limit:
            self._notices.append(THREAD_CUT)
        request = max((block.get("text", "") for block in self._opening), key=lambda text: "<message>" in text)
        self._agent.messages = history.flattened(self._whole, self._limit, request)
        self._limit //= 4
