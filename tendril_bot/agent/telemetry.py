"""OpenTelemetry through Strands, switched on by the standard variables."""

import os

from strands.telemetry import StrandsTelemetry


def start_telemetry() -> None:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return
    traces, metrics = (_is_exported(signal) for signal in ("TRACES", "METRICS"))
    if not traces and not metrics:
        return
    # Spans hold prompts and results unless this option names what may stay; the operator's own list is kept.
    options = os.environ.get("OTEL_SEMCONV_STABILITY_OPT_IN", "")
    if "gen_ai_unredacted_attributes=" not in options:
        os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = f"{options},gen_ai_unredacted_attributes=".lstrip(",")
    os.environ.setdefault("OTEL_SERVICE_NAME", "tendril")
    telemetry = StrandsTelemetry()
    if traces:
        telemetry.setup_otlp_exporter()
    if metrics:
        telemetry.setup_meter(enable_otlp_exporter=True)


def _is_exported(signal: str) -> bool:
    endpoint = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    return bool(endpoint) and os.environ.get(f"OTEL_{signal}_EXPORTER") != "none"
