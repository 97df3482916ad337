"""The running bot's parts, as the listeners reach them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import aiohttp

from tendril_bot.agent.mind import Mind
from tendril_bot.domain import Json, Message, Operate
from tendril_bot.services import Services
from tendril_bot.slack.api.workspaces import Workspaces
from tendril_bot.slack.builtins.ask import Questions
from tendril_bot.slack.builtins.directory import channels_built_in, people_built_in
from tendril_bot.slack.builtins.history import history_built_in
from tendril_bot.slack.builtins.post import Posts
from tendril_bot.slack.builtins.search import search_built_in
from tendril_bot.slack.delivery.outbox import Outbox
from tendril_bot.slack.destinations import SlackChannels
from tendril_bot.slack.reply.cards import Cards, withdraw_built_in
from tendril_bot.slack.reply.firing_reply import FiringReply
from tendril_bot.slack.reply.slack_reply import SlackReply
from tendril_bot.work.inbox import Inbox


class Bot:
    def __init__(self, services: Services, mind: Mind, http: aiohttp.ClientSession) -> None:
        self.services = services
        self.http = http
        self.workspaces = Workspaces(services, http)
        self.outbox = Outbox(services, self.workspaces)
        self.cards = Cards(services, self.outbox)
        self.questions = Questions(services, self.workspaces, self.outbox)
        self.inbox = Inbox(services, mind, self._reply_to, self._operate)
        services.schedules.planner.channels = SlackChannels(self.workspaces)
        # The handlers of stored commands and clicks, by name.
        self.operations: dict[str, Callable[[Message, Json], Awaitable[None]]] = {}
        self._errands: set[asyncio.Task[None]] = set()
        services.runner.built_ins.add(history_built_in(self.workspaces, services.settings))
        services.runner.built_ins.add(search_built_in(self.workspaces, services.settings))
        services.runner.built_ins.add(channels_built_in(self.workspaces))
        services.runner.built_ins.add(withdraw_built_in(self.cards))
        services.runner.built_ins.add(people_built_in(self.workspaces))
        services.runner.built_ins.add(self.questions.built_in)
        services.runner.built_ins.add(Posts(services, self.workspaces, self.outbox).built_in)

    def _reply_to(self, message: Message) -> SlackReply:
        reply = SlackReply if message.schedule_id is None else FiringReply
        return reply(self.services, self.workspaces, self.outbox, message)

    async def _operate(self, message: Message) -> None:
        assert isinstance(message.work, Operate)
        await self.operations[message.work.handler](message, message.work.body)

    def after_ack(self, errand: Coroutine[Any, Any, None]) -> None:
        """Slack wants its acknowledgement within 3 s, so what only shows something is handled beside it."""
        task = asyncio.create_task(errand)
        self._errands.add(task)
        task.add_done_callback(self._errands.discard)

    async def close(self, within: float) -> None:
        if self._errands:
            await asyncio.wait(self._errands, timeout=within)
        for errand in self._errands:
            errand.cancel()
        await asyncio.gather(*self._errands, return_exceptions=True)
        await self.outbox.close(within)
