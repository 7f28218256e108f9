"""Prometheus's metrics, made from a node's `info` and `metrics` alone, so that the exporter can make them too.

Every label's value is a configured name, a model's own label, an accelerator or a status: no request can add a series.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

_FATES = {
    "answered": "frames",
    "skipped": "skipped",
    "gated": "gated",
    "failed": "failed",
    "malformed": "bad_readings",
    "refused": "refused",
}


def from_payloads(info: dict[str, Any], metrics: dict[str, Any]) -> Iterator[Metric]:
    yield from _node(info, metrics)
    yield from _models(info, metrics)
    yield from _drift(metrics)
    yield from _accelerators(info, metrics)
    yield from _evidence(metrics.get("evidence", {}))
    if "streams" in metrics:
        yield from _streams(info, metrics)


def _models(info: dict[str, Any], metrics: dict[str, Any]) -> Iterator[Metric]:
    usable = ((name, model["usable"]) for name, model in info["models"].items())
    yield gauge("model_usable", "1 while the model can be served", usable, "model")
    counts = Counter({(name, "ok"): 0 for name in info["models"]})  # so that rate() sees the first request
    for name, model in metrics["models"].items():
        counts.update({(name, status): row["count"] for status, row in model["requests"].items()})
    rows = ((*labels, count) for labels, count in counts.items())
    yield _counter("requests", "Requests and stream frames, by how they ended", rows, "model", "status")


def _drift(metrics: dict[str, Any]) -> Iterator[Metric]:
    models = {name: model for name, model in metrics["models"].items() if "best_scores" in model}
    scores = {name: model["best_scores"] for name, model in models.items()}
    rows = ((name, one["bounds"], one["counts"], one["sum"]) for name, one in scores.items())
    yield histogram("best_score", "The score of each result's best finding", rows)
    nothing = ((name, one["nothing"]) for name, one in scores.items())
    yield _counter("empty_results", "Results in which the model found nothing", nothing, "model")
    labels = ((name, *pair) for name, model in models.items() for pair in model["best_labels"].items())
    yield _counter("best_label", "Results by their best finding, for the commonest labels", labels, "model", "label")


def _node(info: dict[str, Any], metrics: dict[str, Any]) -> Iterator[Metric]:
    yield gauge("build_info", "The running version", [(info["version"], 1)], "version")
    for name, help_text, value in (
        ("healthy", "0 while the node is degraded", info["health"] == "ok"),
        ("problems", "Problems listed in the node's info", len(info["problems"])),
        ("release", "The running release, or 0 under the local manifest", info["release"]),
        ("uptime_seconds", "Time since the daemon started", metrics["uptime_s"]),
        ("queue_depth", "Jobs waiting for a worker", metrics["queue_depth"]),
        ("open_sessions", "Sessions open now", metrics["open_sessions"]),
        ("resident_memory_bytes", "Memory of the daemon and its workers", round(metrics["memory_mb"] * 2**20)),
        ("temperature_celsius", "The processor's temperature", metrics["temperature_c"]),
    ):
        yield gauge(name, help_text, [(value,)])
    yield _counter("cpu_seconds", "CPU time of the daemon and its workers", [(metrics["cpu_s"],)])
    yield _counter("worker_crashes", "Workers that died or hung in a job", [(metrics["worker_crashes"],)])
    yield _counter("dropped_messages", "MQTT messages that got no reply", metrics["dropped"].items(), "cause")


def _accelerators(info: dict[str, Any], metrics: dict[str, Any]) -> Iterator[Metric]:
    usable = ((device["id"], device["usable"]) for device in info["accelerators"])
    yield gauge("accelerator_usable", "1 while the accelerator is in service", usable, "accelerator")
    heat = metrics["accelerator_temperatures_c"].items()
    yield gauge("accelerator_temperature_celsius", "The accelerator's temperature", heat, "accelerator")


def _streams(info: dict[str, Any], metrics: dict[str, Any]) -> Iterator[Metric]:
    """Senders come from outside, so they are never labels here."""
    up = ((name, stream["health"] == "ok") for name, stream in info["streams"].items())
    yield gauge("stream_up", "1 while the source delivers", up, "stream")
    streams, outbox = metrics["streams"].items(), metrics["outbox"]
    fates = ((name, fate, counters[key]) for name, counters in streams for fate, key in _FATES.items())
    yield _counter("stream_frames", "Frames and readings, by what became of them", fates, "stream", "fate")
    yield _counter("stream_events", "Events", ((name, counters["events"]) for name, counters in streams), "stream")
    for name, key, help_text in (
        ("stream_senders", "senders", "Senders of readings"),
        ("stream_stalled_senders", "stalled", "Senders that are well past their rhythm"),
    ):
        yield gauge(name, help_text, ((stream, counters.get(key, 0)) for stream, counters in streams), "stream")
    lines = (
        (name, line, label, way, total)
        for name, counters in streams
        for line, labels in counters.get("lines", {}).items()
        for label, ways in labels.items()
        for way, total in ways.items()
    )
    yield _counter("line_crossings", "Crossings of a line", lines, "stream", "line", "label", "direction")
    zones = (
        (name, zone, *pair)
        for name, counters in streams
        for zone, labels in counters.get("zones", {}).items()
        for pair in labels.items()
    )
    yield gauge("zone_objects", "Objects that are in a zone", zones, "stream", "zone", "label")
    rules = ((name, *pair) for name, counters in streams for pair in counters.get("rules", {}).items())
    yield gauge("rule_active", "Senders for which a rule holds", rules, "stream", "rule")
    sinks = metrics.get("sinks", {}).items()
    fates = ((name, fate, counts[fate]) for name, counts in sinks for fate in ("sent", "withheld"))
    yield _counter("sink_messages", "A sink's messages, by what became of them", fates, "sink", "fate")
    yield gauge("sink_waiting", "Messages that a sink has yet to take", ((n, c["depth"]) for n, c in sinks), "sink")
    yield gauge("outbox_events", "Events that the broker has yet to acknowledge", [(outbox["depth"],)])
    yield _counter("outbox_dropped_events", "Events given up", [(outbox["dropped"],)])


def _evidence(store: dict[str, Any]) -> Iterator[Metric]:
    size = round(store["size_mb"] * 2**20) if store else None
    yield gauge("evidence_bytes", "The size of the evidence store", [(size,)])
    yield gauge("evidence_unsent", "Evidence that the broker has yet to acknowledge", [(store.get("unsent"),)])
    yield _counter("evidence_dropped", "Evidence given up", [(store.get("dropped"),)])
    yield _counter("samples_dropped", "Collected samples that made room", [(store.get("samples_dropped"),)])


def histogram(name: str, help_text: str, rows: Iterable[tuple[str, Sequence[float], Sequence[int], float]]) -> Metric:
    """A row is a model, the buckets' upper bounds, their counts with one more for the rest, and the values' sum."""
    family = HistogramMetricFamily(f"inferd_{name}", help_text, labels=["model"])
    for model, bounds, counts, total in rows:
        family.add_metric(
            [model], [*zip([*map(str, bounds), "+Inf"], itertools.accumulate(counts), strict=True)], total
        )
    return family


def gauge(name: str, help_text: str, rows: Iterable[tuple[Any, ...]], *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"inferd_{name}", help_text, labels=labels), rows)


def _counter(name: str, help_text: str, rows: Iterable[tuple[Any, ...]], *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"inferd_{name}", help_text, labels=labels), rows)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: Iterable[tuple[Any, ...]]) -> Metric:
    """A row is its labels' values and then its own. One without a reading is left out."""
    for *labels, value in rows:
        if value is not None:
            family.add_metric(labels, float(value))
    return family
