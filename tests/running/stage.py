"""Puts tools and secrets in place without a turn, and takes the steps that the tests of running share."""

import time

from aiohttp import web

from tendril_bot.domain import EVERYONE, Caller, Person, Session
from tendril_bot.registry import Registry, parse_definition
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.secrets.vault import Vault
from tendril_bot.store.secrets import Policy
from tendril_bot.store.store import open_store
from tests.harness import Site, execute, repeat_result
from tests.slack.team import TOKEN, said

CALL = "console.log(await tools.call(args.name, args.args ?? {}));"


class Host(Site):
    """`/redirect` leads to `redirects_to`."""

    async def handle(self, request):
        response = await super().handle(request)
        if request.path == "/redirect":
            raise web.HTTPFound(self.redirects_to)
        return response


class Stage:
    def __init__(self, bot):
        self.bot = bot
        self.slack = bot.slack

    def store(self):
        return open_store(self.bot.settings)

    def caller(self, user, audience=EVERYONE):
        session = Session(self.slack.workspace, self.slack.general, "stage")
        return Caller(session, Person(user, is_admin=user.admin), audience)

    async def tool(self, name, code, owner=None, audience=EVERYONE, **definition):
        """Stores a version as if it had run once, and gives it."""
        caller = self.caller(owner or self.slack.bob, audience)
        if "uses" in definition:
            # The bot stores its built-ins when it is first asked for a tool.
            await said(self.bot, self.slack.bob, "show schedule")
        definition = parse_definition({"name": name, "capability": f"Does {name}.", **definition})
        async with self.store() as store, Registry(store, self.bot.settings) as registry:
            draft = await registry.lifecycle.register(caller, definition, code, "")
            return await registry.lifecycle.conclude_check(caller, draft)

    async def secret(self, name="API_TOKEN", owner=None, value=TOKEN, kind="token", hosts=None, **policy):
        """An admin's secret is the workspace's. Anyone else's is their own."""
        owner = owner or self.slack.admin
        async with self.store() as store:
            vault = Vault(store.secrets, Cipher(self.bot.settings), store.audit)
            hosts = [self.bot.site.host] if hosts is None else hosts
            caller = self.caller(owner)
            await vault.set(caller, name, value, hosts, shared=owner.admin, kind=kind, policy=Policy(**policy))

    async def card(self, user, channel, name, args=None, thread=None):
        """Has the model run a tool, and gives the card that this leads to."""
        answer = await self.bot.ask(user, channel, "do it", execute(name, args), thread=thread)
        assert "Approve" in answer.buttons, answer.shown
        return answer

    async def approve(self, user, card, button="Approve", answer_in=None):
        """Clicks, and gives the answer in which the model repeats what it was told of the run."""
        asked = answer_in or card
        before = len(self.bot.answers(asked.channel, asked.thread_ts))
        self.bot.model.script(lambda request: f"Told: {request.last_user_text.partition('Its result follows.')[2]}")
        await self.slack.click(user, card, button)
        return (await self.bot.answer(asked.channel, asked.thread_ts, before + 1)).markdown

    async def run(self, user, channel, name, args=None, thread=None, text="go on", **options):
        """Has the model run a tool, and gives its answer. A card in its place fails the test."""
        answer = await self.bot.ask(user, channel, text, execute(name, args), repeat_result, thread=thread, **options)
        assert answer.markdown.startswith("Result:"), answer.shown
        return answer

    async def details(self, user, card):
        shown = (await self.bot.open_modal(user, card, "Details")).shown
        self.slack.close_modal(user)
        return shown

    async def fire_schedules(self):
        async with self.store() as store:
            for schedule in await store.schedules.in_workspace(self.slack.workspace):
                await store.schedules.advance(schedule, time.time() - 1)
