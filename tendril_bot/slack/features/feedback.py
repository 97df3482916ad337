"""The thumbs under an answer. A thumbs-down counts against the tools that it rests on, and their owners are told."""

import hashlib
from contextlib import suppress

import structlog

from tendril_bot.domain import PROVIDED, Caller, Refusal, Tool, channel_audience, is_person
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape

log = structlog.get_logger()


def register(on: Listeners) -> None:
    on.change("feedback", _vote)


async def _vote(click: Interaction) -> None:
    vote, *run_ids = click.value.split()
    is_down = vote == "down"
    caller = await click.in_thread()
    answer = click.body["container"]["message_ts"]
    key = hashlib.sha256(f"{caller.session.id} {answer} {caller.person.id}".encode()).hexdigest()
    tools = await _tools_of(click, caller, run_ids)
    others = [tool for tool in tools if tool.audience != PROVIDED and tool.owner != caller.person.id]
    news = {tool.id: await _news(click, caller, tool, answer) for tool in others if is_down and is_person(tool.owner)}
    async with click.changing():
        for tool in tools:
            if await click.services.store.health.vote(caller, tool, key, is_down=is_down) and tool.id in news:
                await click.send_dm(
                    tool.owner, blocks.message(f"Feedback on {tool.name}", blocks.section(news[tool.id]))
                )
    log.info("an answer got a vote", vote=vote, session=caller.session.id)
    if is_down:
        told = " Whoever owns the tool behind it is told." if news else ""
        await click.tell(f"Thank you.{told} Say here what was wrong, and I will try again.")


async def _tools_of(click: Interaction, caller: Caller, run_ids: list[str]) -> list[Tool]:
    """Leaves out a run that has expired, and a tool that is gone."""
    tools = []
    for run_id in run_ids:
        if call := await click.services.sessions.run(caller.session, int(run_id)):
            with suppress(Refusal):
                tools.append(await click.services.registry.version(caller, call.version_id))
    return tools


async def _news(click: Interaction, caller: Caller, tool: Tool, answer: str) -> str:
    """Says who voted and where only to an owner who may read that place."""
    session = caller.session
    verdict = f"from your tool *{escape(tool.name)}* (v{tool.version}) as not helpful."
    if not await caller.may_read(channel_audience(session.channel), place=tool.owner):
        return f"In a private conversation, someone marked an answer {verdict}"
    link = await click.workspace.channels.permalink(session.channel, answer, session.thread)
    return f"{escape(caller.person.name)} marked <{escape(link)}|an answer> {verdict}"
