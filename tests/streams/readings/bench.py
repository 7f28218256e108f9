"""A stream of readings up to its windows, with no model, broker or clock."""

import math
from array import array

import msgspec

from inferd.core.model_info import ModelInfo, TensorInfo
from inferd.core.stream_view import Counters
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import SourceSpec, StreamSpec
from inferd.offline.replaying import LineReporter
from inferd.protocol.topics import matches
from inferd.streams.events import Origin
from inferd.streams.plan import make_plan
from inferd.streams.readings.intake import Arrival, Delivery
from inferd.streams.readings.pipeline import ReadingPipeline
from inferd.streams.services import Services


class Bench:
    def __init__(self, fields, length=1, source="mqtt:t", inputs=None, **keys):
        spec = msgspec.convert({"source": source, "model": "m", "fields": fields} | keys, StreamSpec)
        info = ModelInfo(task="tensors", inputs=inputs or (TensorInfo("x", "float32", (1, length, len(fields))),))
        self.plan, self.counters = make_plan(spec, SourceSpec(url=source), True, ModelSpec(), info), Counters()
        services = Services(None, LineReporter("n", print))
        self.pipeline = ReadingPipeline(Origin("s", source), self.plan, self.plan.layout, services, self.counters)
        self.cuts = []

    def send(self, payload, topic="t", at=0.0, waited=False):
        """Gives the windows that it completes."""
        if not isinstance(payload, bytes):
            payload = payload.encode() if isinstance(payload, str) else msgspec.json.encode(payload)
        filters = {one for topics in self.plan.layout.topics for one in (topics.topic_filter, topics.death_filter)}
        arrivals = [Arrival(one, topic, payload, waited) for one in filters if one and matches(one, topic)]
        return self.wait(at, [Delivery(at, arrivals)])

    def wait(self, until=math.inf, deliveries=()):
        cuts = [cut for _, cut in self.pipeline.intake.cuts(deliveries, until, {})]
        self.cuts += cuts
        return [[*array("d", cut.data)] if isinstance(cut.data, bytes) else [*cut.data] for cut in cuts]

    def problem(self, sender=None):
        return self.pipeline.senders.by_name[sender].complaint[0]
