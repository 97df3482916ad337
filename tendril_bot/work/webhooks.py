"""The address at which a signed request fires a schedule. It is answered once its event is stored."""

import asyncio
import hashlib
import json
import time
import uuid
from collections import defaultdict, deque
from contextlib import suppress
from urllib.parse import parse_qsl

from aiohttp import web

from tendril_bot.domain import Refusal
from tendril_bot.domain.messages import FromWebhook
from tendril_bot.domain.when import HOOKS_PATH
from tendril_bot.gateway.job import require_shallow
from tendril_bot.schedules.notices import Notice
from tendril_bot.schedules.transfers import webhook_secret
from tendril_bot.secrets.errors import BadSignature
from tendril_bot.services import Services
from tendril_bot.store.schedules import Schedule
from tendril_bot.store.secrets import Secret

READ_SECONDS = 30
REMINDER_SECONDS = 3600
LOOKUP_SECONDS = 0.05
BAD_PER_MINUTE = 60
FORM = "application/x-www-form-urlencoded"

Found = dict[str | None, tuple[Schedule, Secret | None]]


class Hooks:
    """Only its signature tells a good request from a flood, so none is refused unread. They share look-ups instead."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._wanted: set[str] = set()
        self._lookup: asyncio.Task[Found]
        self._bad: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=BAD_PER_MINUTE))

    async def find(self, hook: str) -> tuple[Schedule, Secret | None]:
        if not self._wanted:
            self._lookup = asyncio.create_task(self._look_up())
        self._wanted.add(hook)
        if found := (await asyncio.shield(self._lookup)).get(hook):
            return found
        raise web.HTTPNotFound

    def refusal(self, schedule: Schedule, fault: BadSignature) -> web.HTTPError:
        times = self._bad[schedule.id]
        if len(times) == BAD_PER_MINUTE and times[0] > time.monotonic() - 60:
            return web.HTTPTooManyRequests(text=str(fault), headers={"Retry-After": "60"})
        times.append(time.monotonic())
        return web.HTTPUnauthorized(text=str(fault))

    async def _look_up(self) -> Found:
        await asyncio.sleep(LOOKUP_SECONDS)
        hooks, self._wanted = list(self._wanted), set()
        schedules = await self._services.store.schedules.at_hooks(hooks)
        return {each.hook: (each, await webhook_secret(self._services.vault, each)) for each in schedules}


def webhook_route(services: Services) -> web.RouteDef:
    hooks = Hooks(services)

    async def receive(request: web.Request) -> web.Response:
        try:
            async with asyncio.timeout(READ_SECONDS):
                body = await request.clone(client_max_size=services.settings.webhook_kb * 1024).read()
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        # With the body in hand, the event outlasts a database outage even if its sender hangs up.
        await _fire(services, hooks, request, body)
        # Linear takes no other status for a success.
        return web.Response(text="ok")

    return web.post(HOOKS_PATH + r"/{hook:[\w-]{1,64}}", receive)


async def _fire(services: Services, hooks: Hooks, request: web.Request, body: bytes) -> None:
    schedule, secret = await hooks.find(request.match_info["hook"])
    if secret is None:
        if await services.store.schedules.is_news(schedule, "failing", REMINDER_SECONDS):
            words = f"Schedule {schedule.id} turns its requests away, because its secret is gone or closed to you."
            await Notice(schedule.owner, words).send(services.store, schedule.session.workspace)
        # Most senders try again after this status.
        raise web.HTTPServiceUnavailable(text="This webhook has no secret.")
    try:
        verified = services.vault.verify_webhook(secret, request.headers, body)
    except BadSignature as fault:
        raise hooks.refusal(schedule, fault) from None
    event = {"body": _parsed(body.decode("utf-8-sig", "replace"), request.content_type), "headers": verified.headers}
    try:
        require_shallow({"event": event}, "The body's values")
    except Refusal as refusal:
        raise web.HTTPBadRequest(text=str(refusal)) from None

    names = [hashlib.sha256(ascii(each).encode()).hexdigest() for each in verified.ids] or [str(uuid.uuid4())]
    source = FromWebhook(schedule.id, time.time(), event)
    firings = services.schedules.firings
    if not await services.store.once_possible(lambda: firings.on_event(schedule, source, names[0], alias=names[-1])):
        raise web.HTTPTooManyRequests(text="This webhook holds as many events as it may.")


def _parsed(text: str, content_type: str) -> object:
    """Gives JSON's values, a form's fields, or else the text. curl calls anything a form, so JSON is tried first."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        # Python also reads NaN and 1e999, which no tool could be given.
        json.dumps(value, allow_nan=False)
        return value
    if content_type != FORM or "=" not in text:
        return text
    fields = dict(parse_qsl(text, keep_blank_values=True))
    # GitHub's form has all of its JSON in one field.
    return _parsed(fields["payload"], "") if list(fields) == ["payload"] else fields
