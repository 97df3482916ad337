"""OpenTelemetry against a loopback collector. Its providers are global, so each test has a process of its own."""

from collections import defaultdict

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.cli.conftest import model, tendril
from tests.harness import build
from tests.standins import fail
from tests.standins.server import Server

__all__ = ["model", "tendril"]


class Collector(Server):
    def __init__(self):
        self.received = defaultdict(bytes)

    def routes(self):
        return [web.post("/v1/{signal}", self._take)]

    async def _take(self, request):
        # Protocol buffers merge when they are joined.
        self.received[request.match_info["signal"]] += await request.read()
        return web.Response(content_type="application/x-protobuf")


@pytest.fixture
async def collector(tendril):
    async with Collector() as standin:
        tendril.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = standin.url
        yield standin


async def test_spans_and_metrics_arrive_with_no_message_text(tendril, model, collector):
    model.script(
        build("echo", 'throw new Error("PRIVATE error");', {}),
        build("echo", 'console.log("PRIVATE output");', {"text": "PRIVATE argument"}),
        "PRIVATE answer",
        fail("denied", "the provider quotes PRIVATE text"),
    )

    ended = await tendril.run("chat", stdin="PRIVATE question\nPRIVATE follow-up\n")

    assert ended.out == "PRIVATE answer\n"
    traces = ExportTraceServiceRequest.FromString(collector.received["traces"]).resource_spans
    names = {span.name for each in traces for scope in each.scope_spans for span in scope.spans}
    assert {"invoke_agent tendril", "execute_tool registerCapability"} <= names
    assert {each.key: each.value.string_value for each in traces[0].resource.attributes}["service.name"] == "tendril"
    assert b"AccessDeniedException" in collector.received["traces"]
    assert b"tokens" in collector.received["metrics"]
    assert [line for line in str(traces).splitlines() if "PRIVATE" in line] == []
    assert b"PRIVATE" not in collector.received["metrics"]


async def test_the_operator_can_let_text_in_and_switch_a_signal_off(tendril, model, collector):
    model.script("PRIVATE answer")
    options = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_unredacted_attributes=gen_ai.output.*"}

    await tendril.ok("chat", "PRIVATE question", env=options | {"OTEL_METRICS_EXPORTER": "none"})

    assert list(collector.received) == ["traces"]
    assert b"PRIVATE answer" in collector.received["traces"]
    assert b"PRIVATE question" not in collector.received["traces"]
