"""The real bot between the two stand-ins, in this process or its own. Tests, the demo and benchmarks share it."""

import asyncio
import gc
import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from tendril_bot.settings import Settings, variable_name
from tendril_bot.slack.api.manifest import bot_scopes
from tests import forks
from tests.closed_port import CLOSED_URL
from tests.standins import Bedrock, Slack, call

DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-west-2",
    "AWS_EC2_METADATA_DISABLED": "true",
}
SCOPES = bot_scopes()
OWN_PREFIXES = ("SLACK_", "TENDRIL_", "AWS_", "OTEL_", "PORT")

FETCH = """const response = await fetch(args.url);
if (!response.ok) throw new Error(`HTTP ${response.status}`);
console.log(await response.text());"""
FETCH_PARAMETERS = {"type": "object", "properties": {"url": {"type": "string"}}, "required": ["url"]}


def build(name, code, args=None, capability=None, **definition):
    """The model's call that registers a tool and, with `args`, runs it."""
    definition |= {"name": name, "capability": capability or f"Does {name.replace('_', ' ')}."}
    return call(
        "registerCapability", {"definition": definition, "code": code} | ({} if args is None else {"args": args})
    )


def build_fetch(url):
    return build("fetch_url", FETCH, {"url": url}, "Fetches a URL and prints its text.", parameters=FETCH_PARAMETERS)


def execute(name, args=None):
    return call("execute", {"name": name, "args": args or {}})


def repeat_result(request):
    """A model that answers with whatever its tool call gave."""
    return "Result: " + "\n".join(request.last_results)


def is_answer(message):
    return message.from_bot and not message.streaming and not is_status(message) and not message.files


def is_status(message):
    return any(":status:" in block.get("block_id", "") for block in message.blocks)


class Site:
    """A loopback web server for tools to call. `/hang` waits until `release` is set."""

    def __init__(self):
        self.pages, self.hits, self.release = {}, [], asyncio.Event()
        # All that each request carried, as text.
        self.received = []

    async def handle(self, request):
        self.hits.append((request.method, request.path, dict(request.headers)))
        self.received.append(f"{request.raw_path} {list(request.headers.values())} {await request.read()}")
        if request.path == "/hang":
            await self.release.wait()
        echo = request.headers.get("Authorization", "") if request.path == "/echo" else f"page {request.path}"
        status = {"/broken": 500, "/refused": 422}.get(request.path, 200)
        return web.Response(text=self.pages.get(request.path, echo), status=status)

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self.host}"
        return self

    async def __aexit__(self, *_):
        self.release.set()
        await self._runner.cleanup()


class World:
    def __init__(self, slack, model, site, folder):
        self.slack, self.model, self.site, self.folder = slack, model, site, Path(folder)
        self.log = self.folder / "bot.log"
        self.task = self.process = None
        self.options = {
            "slack_bot_token": slack.env["SLACK_BOT_TOKEN"],
            "slack_app_token": slack.env["SLACK_APP_TOKEN"],
            "slack_api_url": slack.api_url,
            "model_url": model.url,
            "web_search_url": CLOSED_URL,
            "data_dir": self.folder / "data",
            "private_hosts": site.host,
            "embedding_model": "none",
            "model_retry_seconds": 0.05,
            "drain_seconds": 0.2,
            "bind": "127.0.0.1",
        }

    @property
    def settings(self):
        return Settings(**self.options)

    @property
    def environment(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(OWN_PREFIXES)}
        own = {variable_name(name): str(value) for name, value in self.options.items() if value is not None}
        return inherited | DUMMY_AWS | own | {"PYTHONPATH": str(Path(__file__).parents[1])}

    async def start(self, **options):
        """In this process, which is quick."""
        from tendril_bot.slack.server import serve_until_cancelled

        self.options |= options
        self.task = asyncio.create_task(serve_until_cancelled(self.settings))
        await self._until_connected(self.task)
        return self

    async def spawn(self, **options):
        """As `tendril serve`, for signals and measurements."""
        self.options |= options
        with self.log.open("ab") as log:
            self.process = await self.command("serve", stdout=log, stderr=log)
        exited = asyncio.create_task(self.process.wait())
        await self._until_connected(exited)
        exited.cancel()
        return self

    async def command(self, *words, stdin=-3, **streams):
        return await forks.start(forks.TENDRIL, words, env=self.environment, cwd=self.folder, stdin=stdin, **streams)

    async def cli(self, *words):
        process = await self.command(*words, stdout=-1, stderr=-1)
        output, errors = await process.communicate()
        return process.returncode, output.decode(), errors.decode()

    async def stop(self):
        if self.task:
            self.task.cancel()
            with suppress(asyncio.CancelledError):
                await self.task
            # The bot exempts what it has loaded from collection, which in this process would pile up.
            gc.unfreeze()
        if self.process and self.process.returncode is None:
            self.process.terminate()
            await self.process.wait()
        self.task = None

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def restart(self, **options):
        await self.stop()
        await self.start(**options)

    def answers(self, channel, thread):
        return [each for each in self.slack.thread(channel, thread) if is_answer(each)]

    def statuses(self, channel, thread):
        return [each for each in self.slack.thread(channel, thread) if is_status(each)]

    async def answer(self, channel, thread, number=1, timeout=30):
        await self.slack.until(lambda: len(self.answers(channel, thread)) >= number, timeout=timeout)
        return self.answers(channel, thread)[number - 1]

    async def settled_status(self, channel, thread, number=1):
        def is_settled():
            found = self.statuses(channel, thread)
            return len(found) >= number and "Stop" not in found[number - 1].buttons

        await self.slack.until(is_settled)
        return self.statuses(channel, thread)[number - 1]

    async def ask(self, user, channel, text, *replies, thread=None, **options):
        """Mentions the bot, or DMs it, with the model's replies scripted. Returns its answer."""
        self.model.script(*replies)
        before = len(self.answers(channel, thread)) if thread else 0
        speak = self.slack.say if channel.startswith("D") else self.slack.mention
        ts = await speak(user, channel, text, thread, **options)
        return await self.answer(channel, thread or ts, before + 1)

    async def command_reply(self, user, text, channel=None):
        return (await self.slack.command(user, channel or self.slack.general, text))[0]

    async def click_reply(self, user, message, label):
        replies = await self.slack.click(user, message, label)
        await self.slack.until(lambda: replies)
        return replies[0]

    async def open_modal(self, user, surface, label, **options):
        before = self.slack.modal(user)
        await self.slack.click(user, surface, label, **options)
        await self.slack.until(lambda: self.slack.modal(user) not in (None, before))
        return self.slack.modal(user)

    async def health(self, port):
        """Gives the status of /healthz."""
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/healthz") as response:
            return response.status

    def deno_processes(self):
        found = []
        for child in psutil.Process(self.process.pid if self.process else None).children(recursive=True):
            with suppress(psutil.Error):
                if child.name() == "deno" and child.status() != psutil.STATUS_ZOMBIE:
                    found.append(child)
        return found

    async def _until_connected(self, ended):
        before = self.slack.connects
        if not self.options.get("slack_app_token"):
            return
        connected = asyncio.create_task(self.slack.until(lambda: self.slack.connects > before, timeout=60))
        await asyncio.wait([connected, ended], return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            connected.cancel()
            raise AssertionError(f"the bot ended with {ended.result()}: {self.log.exists() and self.log.read_text()}")
        await connected
        await self.slack.connected()


async def eventually(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.02)


@asynccontextmanager
async def open_world(folder, **switches):
    async with Slack(scopes=SCOPES, **switches) as slack, Bedrock() as model, Site() as site:
        world = World(slack, model, site, folder)
        try:
            yield world
        finally:
            await world.stop()
