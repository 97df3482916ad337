"""The address at which a signed request fires a schedule. It is answered once its event is stored."""

import asyncio
import hashlib
import json
import time
import uuid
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

READ_SECONDS = 30
REMINDER_SECONDS = 3600
FORM = "application/x-www-form-urlencoded"


def webhook_route(services: Services) -> web.RouteDef:
    async def receive(request: web.Request) -> web.Response:
        try:
            async with asyncio.timeout(READ_SECONDS):
                body = await request.clone(client_max_size=services.settings.webhook_kb * 1024).read()
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        # With the body in hand, the event outlasts a database outage even if its sender hangs up.
        schedule = await services.store.schedules.at_hook(request.match_info["hook"])
        if schedule is None:
            raise web.HTTPNotFound
        await _fire(services, schedule, request, body)
        # Linear takes no other status for a success.
        return web.Response(text="ok")

    return web.post(HOOKS_PATH + r"/{hook:[\w-]+}", receive)


async def _fire(services: Services, schedule: Schedule, request: web.Request, body: bytes) -> None:
    secret = await webhook_secret(services.vault, schedule)
    if secret is None:
        if await services.store.schedules.is_news(schedule, "failing", REMINDER_SECONDS):
            words = f"Schedule {schedule.id} turns its requests away, because its secret is gone or closed to you."
            await Notice(schedule.owner, words).send(services.store, schedule.session.workspace)
        # Most senders try again after this status.
        raise web.HTTPServiceUnavailable(text="This webhook has no secret.")
    try:
        verified = services.vault.verify_webhook(secret, request.headers, body)
    except BadSignature as refusal:
        raise web.HTTPUnauthorized(text=str(refusal)) from None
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
