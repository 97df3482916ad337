"""`tendril acp` in a process of its own, driven by the protocol package's client."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

import pytest
from acp import RequestError, connect_to_agent, schema

from tests.cli.conftest import model, service, tendril
from tests.cli.program import ADD, tool
from tests.harness import build
from tests.standins import call, fail, hang, say

__all__ = ["model", "service", "tendril"]


class Editor:
    def __init__(self):
        self.updates, self.questions, self.choices = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(tool_call)
        if not self.choices:
            await asyncio.Event().wait()
        kind = self.choices.pop(0)
        [chosen] = [each for each in options if each.kind == kind]
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=chosen.option_id))

    def of(self, kind):
        return [each for each in self.updates if each.session_update == kind]

    @property
    def said(self):
        return "".join(getattr(each.content, "text", "") for each in self.of("agent_message_chunk"))

    async def new(self):
        return (await self.agent.new_session(cwd="/", mcp_servers=[])).session_id

    async def prompt(self, session, *blocks):
        blocks = [schema.TextContentBlock(text=each) if isinstance(each, str) else each for each in blocks]
        return (await self.agent.prompt(session_id=session, prompt=blocks)).stop_reason


@asynccontextmanager
async def editor_of(tendril):
    async with tendril.started("acp") as process:
        editor = Editor()
        editor.agent = connect_to_agent(editor, process.stdin, process.stdout)
        editor.greeting = await editor.agent.initialize(protocol_version=1)
        try:
            yield editor
        finally:
            await editor.agent.close()
        process.stdin.close()
        assert await process.wait() == 0


async def test_a_turn_streams_its_steps_and_is_replayed_after_a_restart(tendril, model):
    code = f'{ADD} Deno.writeTextFileSync("out/sum.txt", "5");'
    model.script(build("add", code, {"a": 2, "b": 3}), say("The sum is 5.", chunk=4), "You asked for a sum.")
    async with editor_of(tendril) as editor:
        session = await editor.new()
        assert await editor.prompt(session, "add 2 and 3") == "end_turn"

    assert editor.greeting.protocol_version == 1 and editor.greeting.agent_capabilities.load_session
    starts, ends = editor.of("tool_call"), editor.of("tool_call_update")
    assert [each.kind for each in starts] == ["search", "edit", "execute"]
    assert [(each.tool_call_id, each.status) for each in ends] == [(each.tool_call_id, "completed") for each in starts]
    assert editor.said.startswith("The sum is 5.") and "add v1 · " in editor.said
    assert [each.content.name for each in editor.of("agent_message_chunk") if each.content.type != "text"] == [
        "sum.txt"
    ]

    async with editor_of(tendril) as editor:
        await editor.agent.load_session(cwd="/", session_id=session, mcp_servers=[])
        asked, called, result, answer = editor.updates
        assert (asked.session_update, asked.content.text) == ("user_message_chunk", "add 2 and 3")
        assert (called.title, result.status, answer.content.text) == ("Built add", "completed", "The sum is 5.")
        await editor.prompt(session, "what did I ask?")

    assert "add 2 and 3" in model.requests[-1].text
    assert len({each.tool_call_id for each in editor.of("tool_call")}) == 2
    assert (await tendril.ok("tools", "run", "add", '{"a": 1, "b": 1}')).out == "2\n"


async def test_a_retry_does_not_repeat_what_was_already_sent(tendril, model):
    model.script(say("First half, ").cut(), fail("503"), "second half.")
    async with editor_of(tendril) as editor:
        await editor.prompt(await editor.new(), "go")
    assert editor.said.startswith("First half, second half.")


async def test_cancel_ends_one_session_and_spares_the_other(tendril, model):
    model.script(hang(), "Meanwhile.", "Back again.")
    async with editor_of(tendril) as editor:
        slow, other = await editor.new(), await editor.new()
        turn = asyncio.create_task(editor.prompt(slow, "think for ever"))
        await model.until(lambda: model.open_streams)
        assert await editor.prompt(other, "hello") == "end_turn"
        with pytest.raises(RequestError, match="still working"):
            await editor.prompt(slow, "and this")

        await editor.agent.cancel(session_id=slow)

        assert await turn == "cancelled"
        assert await editor.prompt(slow, "hello") == "end_turn"


async def test_approvals_are_permission_requests(tendril, model, service):
    await tendril.store(service.tool("file_ticket", writes=True))
    await tendril.ok("secrets", "set", "KEY", "--host", "127.0.0.1", stdin="value-1")
    run = call("execute", {"name": "file_ticket", "args": {"title": "Disk full"}})
    model.script(run, run, run, "Filed.", run, "Filed again.")
    async with editor_of(tendril) as editor:
        session = await editor.new()
        unanswered = asyncio.create_task(editor.prompt(session, "file it"))
        await model.until(lambda: editor.questions, timeout=60)
        await editor.agent.cancel(session_id=session)
        assert await unanswered == "cancelled"

        editor.choices = ["reject_once", "allow_always"]
        assert await editor.prompt(session, "file it") == "end_turn"
        assert service.seen == []
        await editor.prompt(session, "do file it")
        await editor.prompt(session, "and again")

    assert service.seen == [("POST", "value-1")] * 2
    shown = [each.content[0].content.text for each in editor.questions]
    assert len(shown) == 3 and "{{secret:KEY}}" in shown[2] and "Disk full" in shown[2]
    assert {question.kind for question in editor.questions} == {"execute"}
    assert "ticket 7" in model.requests[3].last_user_text


async def test_a_childs_step_ends_within_its_parents(tendril, model):
    await tendril.store(tool("add", ADD))
    code = 'console.log(await tools.call("add", {a: 1, b: 2}))'
    model.script(build("adder", code, {}, uses=["add"]), "Three.")
    async with editor_of(tendril) as editor:
        await editor.prompt(await editor.new(), "add")

    begun = {update.tool_call_id: update.title for update in editor.of("tool_call")}
    ended = {begun[update.tool_call_id]: update.title for update in editor.of("tool_call_update")}
    assert len(ended) == len(begun) and ended["Running adder v1"] == "Ran adder v1"
    assert any("add v1" in title for title in ended)


async def test_attachments_reach_the_tools(tendril, model):
    (linked := tendril.folder / "my notes.txt").write_text("linked")
    blocks = [
        schema.ResourceContentBlock(name="notes", uri=linked.as_uri()),
        schema.ResourceContentBlock(name="page", uri="https://example.com/page"),
        schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri="file:///a.py", text="embedded")),
        schema.ImageContentBlock(mime_type="image/png", data=base64.b64encode(b"pixels").decode()),
    ]
    code = (
        'console.log([...Deno.readDirSync(".")].filter(e => e.isFile).map(e => Deno.readTextFileSync(e.name)).sort())'
    )
    model.script(build("read_all", code, {}), "Read.")
    async with editor_of(tendril) as editor:
        await editor.prompt(await editor.new(), "read these", *blocks)

    assert "embedded" in model.requests[0].text and "https://example.com/page" in model.requests[0].text
    assert '"embedded", "linked", "pixels"' in model.requests[1].last_results[0]


async def test_mentions_keep_their_place_and_a_safety_stop_is_a_refusal(tendril, model):
    (linked := tendril.folder / "old.txt").write_text("old")
    old = schema.ResourceContentBlock(name="old", uri=linked.as_uri())
    new = schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri="file:///new.txt", text="new"))
    damaged = schema.ImageContentBlock(mime_type="image/png", data=base64.b64encode(b"pixels").decode())
    model.script("Done.", say("I wil").stopped("content_filtered"))
    async with editor_of(tendril) as editor:
        session = await editor.new()
        await editor.prompt(session, "Compare ", new, " with", old, ", as in", damaged)
        assert await editor.prompt(session, "and this") == "refusal"

    assert "Compare new.txt with old.txt, as in image.png" in model.requests[0].last_user_text
    assert "not shown image.png" in editor.said and "safety filter" in editor.said


async def test_failures_and_limits_are_told_in_plain_words(tendril, model):
    tendril.env |= {"TENDRIL_TURN_MODEL_CALLS": "1", "TENDRIL_MAX_FILE_MB": "0.001"}
    model.script(fail("denied"), call("searchCapabilities"))
    large = schema.ImageContentBlock(mime_type="image/png", data=base64.b64encode(bytes(2000)).decode())
    async with editor_of(tendril) as editor:
        session = await editor.new()
        for target, block, words in (
            (session, "hello", "no access to the model"),
            (session, " ", "empty"),
            (session, large, "TENDRIL_MAX_FILE_MB"),
            ("../other", "hello", "no such session"),
        ):
            with pytest.raises(RequestError, match=words):
                await editor.prompt(target, block)
        assert await editor.prompt(session, "look") == "max_turn_requests"

    assert "limit of 1 model calls" in editor.said


async def test_stdout_is_protocol_only_and_closing_stdin_ends_a_running_turn(tendril, model):
    model.script(hang())
    async with tendril.started("acp", env={"TENDRIL_LOG_LEVEL": "debug"}) as process:

        def send(method, **params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            process.stdin.write(f"{json.dumps(request)}\n".encode())

        send("session/new", cwd="/", mcpServers=[])
        session = json.loads(await process.stdout.readline())["result"]["sessionId"]
        send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "hello"}])
        await model.until(lambda: model.open_streams)
        process.stdin.close()
        out, err = await process.communicate()

    assert process.returncode == 0 and b"sandbox ready" in err
    updates = [json.loads(line)["params"]["update"]["sessionUpdate"] for line in out.splitlines()]
    assert updates == ["tool_call", "tool_call_update"]
