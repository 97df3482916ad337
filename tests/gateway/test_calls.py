"""`tools.call`, and many calls to the gateway at once."""

import asyncio
import json

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.sandbox import Job
from tests.sandbox.test_running import MemoryState


class Echo:
    async def call(self, name, args):
        if name == "broken":
            raise Refusal("broken failed: HTTP 500")
        return json.dumps(args) if name == "json" else "Zoë's text\n"


async def test_a_call_gives_json_or_text_and_throws_on_failure(bench):
    code = """
        const failure = await tools.call("broken").catch((error) => error.message);
        console.log(JSON.stringify([await tools.call("json", { n: [1] }), await tools.call("text"), failure]));
    """
    assert await bench.json(code, tools=Echo(), hosts=()) == [{"n": [1]}, "Zoë's text", "broken failed: HTTP 500"]


async def test_a_call_that_cannot_be_made_says_what_to_change(bench):
    assert "definition.uses" in await bench.error('await tools.call("json")')
    assert "a name and an object" in await bench.error('await tools.call("json", [1])', tools=Echo())


@pytest.mark.parametrize("declaration", ["const tools = [7]", "var tools = [7]", "globalThis.tools = [7]"])
async def test_code_may_declare_its_own_tools(bench, declaration):
    assert await bench.output(f"{declaration}; console.log(tools[0])", tools=Echo()) == "7"


async def test_a_call_in_flight_has_ended_when_its_run_returns(bench):
    started = asyncio.Event()
    events = []

    class Slow:
        async def call(self, name, args):
            if name == "wait_for_slow":
                await started.wait()
                return ""
            started.set()
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.2)
                events.append("cleaned up")

    await bench.output('tools.call("slow"); await tools.call("wait_for_slow"); Deno.exit(0)', tools=Slow())
    assert events == ["cleaned up"]


async def test_a_child_runs_inside_its_parents_slot(open_bench):
    bench = await open_bench(max_runs=1, tool_timeout=20)

    class Children:
        async def call(self, name, args):
            result = await bench.sandbox.run(Job("console.log(args.n * 2)", args, bench.folder, is_child=True))
            return result.output

    assert await bench.output('console.log(await tools.call("double", { n: 3 }) + 1)', tools=Children()) == "7"


async def test_thousands_of_calls_at_once_wait_their_turn(bench):
    state = MemoryState()
    code = "await Promise.all(Array.from({ length: 3000 }, (_, n) => state.set(n, n)))"
    await bench.output(code, state=state)
    assert state == {str(n): str(n) for n in range(3000)}


async def test_too_many_requests_at_once_meet_the_request_limit(online, site):
    code = "await Promise.all(Array.from({ length: 3000 }, () => fetch(args.url)))"
    assert "limit of 200 requests" in await online.error(code, {"url": site.url})


async def test_eight_tools_are_called_at_once(bench):
    running = set()
    eight = asyncio.Event()
    counts = []

    class Counting:
        async def call(self, name, args):
            running.add(name)
            counts.append(len(running))
            if len(running) == 8:
                asyncio.get_running_loop().call_later(0.2, eight.set)
            await eight.wait()
            running.remove(name)
            return ""

    await bench.output('await Promise.all([..."abcdefghijkl"].map((name) => tools.call(name)))', tools=Counting())
    assert (max(counts), len(counts)) == (8, 12)


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"a": value}
    return value


async def test_arguments_may_be_nested_100_deep(bench):
    assert await bench.json("console.log(JSON.stringify(args))", nested(100)) == nested(100)
    assert "more than 100 levels" in await bench.error("", nested(101))
    code = 'let a = {}; for (let n = 0; n < args.n; n++) a = { a }; await tools.call("json", a)'
    for depth in (101, 2000):
        assert "Flatten" in await bench.error(code, {"n": depth}, tools=Echo())
