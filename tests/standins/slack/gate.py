"""What every Web API call passes through: parsing, injected faults, tokens, scopes and rate limits."""

import asyncio
import json
import time
from dataclasses import dataclass, field

from aiohttp import web

from ..server import drop
from .errors import Refused, Violation, refuse_if, require

METHODS = {}


def method(name, scope=None):
    """Serve the decorated function as a Web API method."""

    def register(function):
        METHODS[name] = (function, scope)
        return function

    return register


def flag(value):
    return value in (True, "1", "true", "True")


@dataclass
class Call:
    method: str
    args: dict
    workspace: str | None = None
    error: str | None = None
    at: float = field(default_factory=time.monotonic)


@dataclass
class Fault:
    method: str
    times: float
    when: object
    error: str | None
    status: int | None
    retry_after: int
    drop: str | None
    delay: float


class Gate:
    def inject(self, method, *, error=None, status=None, retry_after=1, drop=None, delay=0, times=1, when=None):
        """Spoil the next `times` calls (None: all) whose args pass `when`; `drop` is "before" or "after" the effect."""
        assert method in METHODS or method in ("download", "upload", "response_url"), method
        assert drop in (None, "before", "after")
        fault = Fault(method, float("inf") if times is None else times, when, error, status, retry_after, drop, delay)
        self.faults.append(fault)
        return fault

    def calls_to(self, method):
        """The logged calls of one method, each with .args, .error, .workspace and .at."""
        return [call for call in self.calls if call.method == method]

    async def _serve_api(self, http):
        args = dict(http.query)
        args |= (await http.json() if http.content_type == "application/json" else await http.post()) or {}
        token = args.pop("token", None)
        token = http.headers.get("Authorization", "").partition(" ")[2] or token
        call = Call(http.match_info["method"], args, self._tokens.get(token))
        return await self._guarded(http, call, lambda: self._dispatch(call, token))

    async def _guarded(self, http, call, perform):
        self.calls.append(call)
        fault = next(
            (f for f in self.faults if f.times and f.method == call.method and (not f.when or f.when(call.args))),
            Fault("", 1, None, None, None, 1, None, 0),
        )
        fault.times -= 1
        if fault.delay:
            await asyncio.sleep(fault.delay)
        try:
            if fault.drop == "before":
                call.error = "dropped"
                return drop(http)
            if fault.status == 429:
                return self._too_many(call, fault.retry_after)
            if status := 503 if self.outage else fault.status:
                call.error = f"http_{status}"
                return web.Response(status=status, text="<html>Server Error</html>", content_type="text/html")
            refuse_if(fault.error, fault.error)
            response = perform()
            return drop(http) if fault.drop else response
        except Refused as refusal:
            call.error = refusal.body["error"]
            if isinstance(refusal, Violation):
                self.violations.append(f"{call.method}: {refusal}")
            return web.json_response(refusal.body, status=400 if call.method == "response_url" else 200)
        finally:
            self._changed.set()

    def _too_many(self, call, seconds):
        call.error = "ratelimited"
        return web.json_response({"ok": False, "error": call.error}, status=429, headers={"Retry-After": str(seconds)})

    def _dispatch(self, call, token):
        require(call.method in METHODS, "unknown_method")
        function, scope = METHODS[call.method]
        refuse_if(not token and call.method != "oauth.v2.access", "not_authed")
        if call.method == "apps.connections.open":
            refuse_if(call.workspace, "not_allowed_token_type")
            refuse_if(token != self.app_token, "invalid_auth")
        elif call.method == "oauth.v2.access":
            call.args["basic"] = token
        else:
            refuse_if(token == self.app_token, "not_allowed_token_type")
            refuse_if(not call.workspace, "invalid_auth")
            refuse_if(not call.workspace.installed or token != call.workspace.bot_token, "token_revoked")
        self._need(scope)
        if self.rate_scale and (
            wait := self._limits.retry_after(
                call.workspace, call.method, call.args.get("channel"), self.rate_scale, self.distributed
            )
        ):
            return self._too_many(call, wait)
        # Methods store and fill in their arguments, which must not change the log.
        args = {key: value for key, value in json.loads(json.dumps(call.args)).items() if value is not None}
        try:
            for key in args.keys() & {"blocks", "attachments", "view", "chunks", "files", "metadata", "prompts"}:
                args[key] = json.loads(args[key]) if isinstance(args[key], str) else args[key]
            result = function(self, call.workspace, args)
        except (KeyError, ValueError, TypeError) as error:
            raise Violation("invalid_arguments", f"missing or malformed field: {error!r}") from error
        return web.json_response({"ok": True, **result}, headers={"x-oauth-scopes": ",".join(sorted(self.scopes))})

    def _need(self, scope):
        if scope and scope not in self.scopes:
            raise Refused("missing_scope", needed=scope, provided=",".join(sorted(self.scopes)))
