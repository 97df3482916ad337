"""The people and places of the registry's tests, and the steps that most tests start with."""

import json
from dataclasses import replace

from tendril_bot.agent import toolbox
from tendril_bot.agent.execute import run_tool
from tendril_bot.agent.scope import Progress, Scope, learn
from tendril_bot.domain import EVERYONE, OPERATOR, Ask, Caller, Message, Person, Session, channel_audience, dm_audience
from tendril_bot.registry import parse_definition

ANA, BEN, ADMIN = Person("UANA"), Person("UBEN"), Person("UADMIN", is_admin=True)


def public(person, thread="1", workspace="T1"):
    return Caller(Session(workspace, "CPUBLIC", f"{person.id}.{thread}"), person, EVERYONE)


def dm(person, thread="1", workspace="T1"):
    return Caller(Session(workspace, f"D{person.id}", thread), person, dm_audience(person.id))


def private_channel(person):
    return Caller(Session("T1", "GSECRET", person.id), person, channel_audience("GSECRET"))


def operator(workspace="T1"):
    return Caller(Session(workspace, "cli", "1"), OPERATOR, sees_all=True)


async def draft(registry, caller, name="add", code="console.log(1)", capability="Adds two numbers.", **fields):
    return await registry.lifecycle.register(
        caller, parse_definition({"name": name, "capability": capability} | fields), code, ""
    )


async def build(registry, caller, *arguments, **fields):
    return await registry.lifecycle.record_run(caller, await draft(registry, caller, *arguments, **fields), True, "")


async def found(registry, caller, query, limit=None):
    return [tool.name for tool in await registry.search(caller, query, limit)]


async def listed(registry, caller):
    return [tool.label for tool in (await registry.page(caller))[0]]


def exchange_folder(folder, entries, files, index="index.json"):
    for path, content in (files | {index: json.dumps({"version": "1.0.0", "capabilities": entries})}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class Client:
    """Makes each call as a turn of its own."""

    def __init__(self, services):
        self.services = services
        self.registry = services.registry

    async def call(self, caller, tool, /, **given):
        self.events = []
        self.progress = Progress(self.events.append)
        await self.services.sessions.touch(caller)
        cause = Message(caller.session, "key", caller.person.id, work=Ask(""))
        scope = Scope(self.services, caller, cause, self.progress)
        report = await toolbox.call(scope, tool, given)
        await learn(scope)
        return report

    async def register(self, caller, **given):
        return (await self.call(caller, "registerCapability", **given)).text

    async def build(self, caller, name, code, args=None, **fields):
        definition = {"name": name, "capability": f"Does {name}."} | fields
        return await self.register(caller, definition=definition, code=code, args=args or {})

    async def edit(self, caller, name, *edits, args=None, **fields):
        return await self.register(caller, definition={"name": name} | fields, edits=list(edits), args=args or {})

    async def run(self, caller, name, **args):
        return (await self.call(caller, "execute", name=name, args=args)).text

    async def approve(self, caller):
        """Approves the card of the last call, and runs what it was for."""
        cause = await self.services.approvals.decide(caller, self.progress.approvals[0].id, approve=True)
        scope = Scope(self.services, caller, replace(cause, root=cause.key), self.progress)
        await run_tool(scope, await self.registry.version(caller, cause.call.version_id), cause.call.args)
        await learn(scope)

    async def match(self, caller, name):
        report = await self.call(caller, "searchCapabilities", query=name)
        return next(line for line in map(json.loads, report.text.splitlines()) if line["name"] == name)
