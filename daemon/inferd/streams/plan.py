"""A stream's settings, fitted to its model: what goes in, what is asked, and what counts as seen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from inferd.capture.watched import Watched
from inferd.core.jobs import Options, Outline
from inferd.core.model_info import ModelInfo
from inferd.errors import SetupError
from inferd.manifest.document import Manifest
from inferd.manifest.local import Limits
from inferd.manifest.models import EVERY_BOX, ModelSpec, by_label
from inferd.manifest.problems import quoted
from inferd.manifest.streams import Polygon, SourceSpec, StreamSpec, source_kind
from inferd.streams.feeds.windows import Windowing, windowing_for
from inferd.streams.findings import ANOMALY, FOUND, Filters
from inferd.streams.labels import Labels
from inferd.streams.readings.layout import Layout, layout_for
from inferd.streams.regions import AUTO_RUNS
from inferd.streams.rules.rule import Rule, fitted_rules
from inferd.streams.scores import Scoring, scoring_for
from inferd.streams.tracking.geometry import WHOLE
from inferd.streams.tracking.places import TrackRules
from inferd.streams.tracking.tracker import MOST_TRACKS
from inferd.util.boxes import area, bounds
from inferd.util.homography import fitted

_SPARE_RESULTS = 200  # asked for besides, so that boxes which the filters drop crowd out none that count
_LEAVE_AFTER_MS = 3000
_ANSWERING = ("classify", "text", "regress")
PROOF_S = 0.15  # two frames at the usual rate. A window needs no second: a bang is over by then


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that a stream is made from. The stream is made anew whenever this changes."""

    spec: StreamSpec
    source: SourceSpec | None = None
    obstacle: tuple[str, str | None] | None = None  # the health and problem of a stream that cannot run
    off: bool = False  # by its switch
    notice: str | None = None  # why it can never give an event
    takes: Literal["pictures", "windows", "requests"] = "requests"
    windowing: Windowing | None = None
    scoring: Scoring | None = None
    task: str = ""
    answers: bool = False  # each zone, or the whole picture, has one answer at a time
    stateful: bool = False  # each sender keeps to one worker, which remembers it
    remembers: bool = False  # the model itself has state
    raw: bool = False
    layout: Layout | None = None  # of readings, as are the next three
    most_senders: int = Limits().max_senders
    queue_bytes: float = 0.0
    timezone: str | None = None
    deadline_ms: float = 0.0
    options: Options = field(default_factory=Options)
    filters: Filters = field(default_factory=Filters)
    rules: TrackRules = field(default_factory=TrackRules)
    model_size: tuple[int, int] | None = None  # width and height, if the stream looks at regions
    most_runs: int = 1  # for one frame
    most_results: int = 0  # boxes, of all its regions together and after its filters; 0 without a detector
    budget_s: float = 0.0  # the time that its runs may take
    counted: tuple[str, ...] = ()  # in `state` even at zero
    labels: tuple[str, ...] = ()
    conditions: Mapping[str, Rule] = field(default_factory=dict)  # its `rules`
    value_names: tuple[str | None, ...] = ()  # a regressor's
    then: Mapping[str, str] = field(default_factory=dict)  # by reported label

    @property
    def has_boxes(self) -> bool:
        return self.takes == "pictures" and self.task == "detect"

    @property
    def reads_zones(self) -> bool:
        return self.answers and bool(self.spec.zones)

    @property
    def takes_readings(self) -> bool:
        return self.spec.fields is not None and self.source is not None and source_kind(self.source.url) == "mqtt"

    @property
    def overflow_notice(self) -> str:
        seen, low = "it has seen more objects at once than", "so its counts may be low."
        if self.most_results >= MOST_TRACKS:
            return f"{seen} the {MOST_TRACKS} that it can follow, {low} Split it with `crop`."
        return f"{seen} model {self.spec.model}'s `max_results`, {self.most_results}, {low} Raise that."

    @property
    def cut_off_notice(self) -> str:
        return (
            f"model {self.spec.model} has given all the boxes that it can, so counts may be low. "
            "Export it with a higher `max_detections`, or run it on the CPU with `optimize` on, which raises that."
        )

    @property
    def fleeting_notice(self) -> str:
        return (
            "things pass in only a frame or two, which is too fast to follow, so its counts may be low. "
            f"Raise `fps` from {self.spec.fps:g}, and the camera's own rate if need be."
        )

    def continues(self, before: "Plan") -> bool:
        """Whether both run, and look at one scene for one kind of thing."""
        if self.obstacle or self.off or self.source is None or before.source is None:
            return False
        scenes = [(plan.spec.source, plan.task, plan.takes, plan.answers, plan.reads_zones) for plan in (self, before)]
        return scenes[0] == scenes[1] and (self.source.url, self.source.rotate) == (
            before.source.url,
            before.source.rotate,
        )


def on_node(plan: Plan, manifest: Manifest) -> Plan:
    limits = manifest.limits
    return replace(
        plan, most_senders=limits.max_senders, queue_bytes=limits.queue_mb * 2**20, timezone=manifest.node.timezone
    )


def make_plan(spec: StreamSpec, source: SourceSpec, on_mqtt: bool, model: ModelSpec, info: ModelInfo) -> Plan:
    """Raises `SetupError` if the stream cannot work with this model."""
    if spec.fields and not on_mqtt:
        raise SetupError("`fields` is for readings on MQTT. Remove it, or use an mqtt:TOPIC source.")
    windowing = windowing_for(spec, info, on_mqtt)
    pictures = windowing is None and (info.takes == "picture" or (not on_mqtt and _may_take_pictures(info)))
    if not (on_mqtt or pictures or windowing):
        raise SetupError(
            f"model {spec.model} takes no pictures. Name another, or use an mqtt:TOPIC source. "
            "For sound, give the model `features` or `sample_rate_hz`."
        )
    _check_keys(spec, info, pictures)

    names = Labels(spec, info)
    thresholds = spec.threshold if isinstance(spec.threshold, dict) else {}
    stated = None if isinstance(spec.threshold, dict) else spec.threshold
    filters = Filters(
        task=info.task,
        threshold=(info.threshold or 0.0) if stated is None else stated,
        thresholds={names.reported(label, "threshold"): score for label, score in thresholds.items()},
        rename=names.rename,
        crop=spec.crop,
        ignore=spec.ignore,
        min_area=spec.min_area,
    )
    counted: tuple[str, ...] = (ANOMALY,) if info.task == ANOMALY else ()
    labels, options = counted, Options(threshold=stated, classes=spec.classes, crop=spec.crop)
    most_results = model.max_results or MOST_TRACKS if info.task == "detect" else 0
    if info.task in FOUND:
        chosen = [names.reported(name, "classes") for name in spec.classes or ()]
        counted = tuple(dict.fromkeys(chosen or map(names.of_model, model.classes or ())))
        labels = counted or tuple(dict.fromkeys(names.rename.get(label, label) for label in info.labels if label))
        classes = names.behind(chosen) if chosen and names.rename else spec.classes
        asked = most_results + _SPARE_RESULTS if most_results else None
        options = Options(threshold=filters.least, max_results=asked, classes=classes, crop=spec.crop)
    answers = pictures and info.task in _ANSWERING and (info.task != "classify" or info.exclusive or bool(spec.zones))
    if answers and spec.zones:
        outlines = tuple(map(_outline, spec.zones.values()))
        options = structs.replace(options, crop=None, crops=tuple(map(bounds, spec.zones.values())), outlines=outlines)
    own = {label if label == EVERY_BOX else names.of_model(label): it for label, it in by_label(model.then).items()}
    added = {
        label if label == EVERY_BOX else names.reported(label, "then"): it for label, it in by_label(spec.then).items()
    }
    most_runs = AUTO_RUNS if spec.regions is True or spec.regions == "auto" else int(spec.regions)
    closely = most_runs > 0 and pictures and info.task == "detect" and not info.stateful
    scoring = scoring_for(spec, model, info, windowing, source)
    is_single = bool(windowing and windowing.fields and windowing.length == 1)
    leave_after_ms = _LEAVE_AFTER_MS * (not is_single) if spec.leave_after_ms is None else spec.leave_after_ms
    return Plan(
        spec=spec,
        source=source,
        layout=layout_for(spec, source.url, () if info.signal else info.inputs) if spec.fields else None,
        remembers=info.stateful,
        notice=next(_hindrances(spec, info), None),
        takes="pictures" if pictures else "windows" if windowing else "requests",
        windowing=windowing,
        task=info.task,
        answers=answers,
        scoring=scoring,
        stateful=info.stateful or bool(windowing and windowing.pinned),
        raw=model.payload == "raw",
        deadline_ms=model.live_deadline_ms(),
        options=scoring.asking(options) if scoring else options,
        filters=filters,
        rules=TrackRules(
            zones=spec.zones,
            lines=spec.lines,
            view=spec.crop or WHOLE,
            proof_s=PROOF_S if pictures else 0.0,
            leave_after_s=leave_after_ms / 1000,
            dwell_s=spec.dwell_s,
            ground=fitted(spec.ground.points, spec.ground.metres) if spec.ground else None,
        ),
        model_size=_picture_size(info) if closely else None,
        most_runs=max(most_runs, 1),
        most_results=most_results,
        budget_s=min(1 / spec.fps, model.timeout_ms / 3000),
        counted=counted,
        labels=labels,
        conditions=fitted_rules(spec, info, labels, answers),
        value_names=info.labels if info.task == "regress" else (),
        then=added if EVERY_BOX in added else own | added,
    )


def _check_keys(spec: StreamSpec, info: ModelInfo, pictures: bool) -> None:
    if spec.zones and info.task != "detect":
        if not (pictures and info.task in _ANSWERING and not info.stateful):
            needs = "a model of pictures that detects, classifies, reads text or regresses"
            raise SetupError(f"`zones` needs {needs}, and model {spec.model} is none. Remove it.")
        if spec.smooth > 1 or spec.dwell_s:
            key, instead = ("smooth", "`leave_after_ms`") if spec.smooth > 1 else ("dwell_s", "a rule's `for_s`")
            raise SetupError(f"`{key}` does not apply to zones that a model reads. Remove it, and use {instead}.")
        if flat := next((name for name, zone in spec.zones.items() if not area(bounds(zone))), None):
            raise SetupError(
                f"the zone {quoted(flat)} has no area, so there is nothing to read. Move its corners apart."
            )
    for key in ("then", "lines", "ground", "min_area"):
        if getattr(spec, key) and not (pictures and info.task == "detect"):
            raise SetupError(f"`{key}` needs boxes, and model {spec.model} is no detector of pictures. Remove it.")
    for key in ("snapshot", "clips", "crop", "ignore"):
        if getattr(spec, key) and not pictures:
            raise SetupError(f"`{key}` needs pictures, which this stream does not have. Remove it.")
    if info.task not in FOUND and (spec.rename or isinstance(spec.threshold, dict)):
        key = "`rename`" if spec.rename else "a `threshold` by label"
        raise SetupError(f"{key} needs a detector or a classifier, and model {spec.model} is neither. Remove it.")
    if type(spec.regions) is int and not (pictures and info.task == "detect" and not info.stateful):
        raise SetupError(f"`regions` needs a detector without state, and model {spec.model} is none. Remove it.")


def _hindrances(spec: StreamSpec, info: ModelInfo) -> Iterator[str]:
    """Why the stream, or a zone or line of it, can never give an event."""
    never = "it can never give an event, since"
    if info.task not in (*FOUND, ANOMALY, *_ANSWERING):
        fix = (
            f"Give it `task: {info.advice['task']}`."
            if "task" in info.advice
            else "Only detect, classify, anomaly, text and regress give events."
        )
        yield f"{never} model {spec.model}'s task is {info.task}. {fix}"
    if info.task == ANOMALY and info.threshold is None and spec.threshold is None and spec.baseline_s is None:
        yield f"{never} no score is anomalous. Add `threshold` or `baseline_s`."
    if spec.min_area > area(view := spec.crop or WHOLE):
        yield f"{never} `min_area` is more than its `crop` holds. Lower it."
    if spec.ignore and not any(Watched(spec.crop, spec.ignore).cells() or b""):
        yield f"{never} `ignore` covers all that it looks at. Make that smaller."
    for kind, places in (("zone", spec.zones), ("line", spec.lines)):
        for name, points in places.items():
            if any(
                max(spans) < view[axis] or min(spans) > view[axis + 2]
                for axis, spans in enumerate(zip(*points, strict=True))
            ):
                yield f"its {kind} {quoted(name)} can never give an event, since it lies outside `crop`. Move it."


def _outline(zone: Polygon) -> Outline | None:
    """A zone of four corners is straightened, unless it is upright already."""
    is_upright = len({x for x, _ in zone}) == len({y for _, y in zone}) == 2
    return Outline("points", zone) if len(zone) == 4 and not is_upright else None


def _may_take_pictures(info: ModelInfo) -> bool:
    """`task: tensors` fits a picture to an input that can hold one."""
    return info.task == "tensors" and len(info.inputs) == 1 and len(info.inputs[0].shape) >= 3


def _picture_size(info: ModelInfo) -> tuple[int, int] | None:
    """From an input's shape, wherever its channels are."""
    sides = max(([side for side in tensor.shape if side > 4] for tensor in info.inputs), key=len, default=[])
    return (sides[1], sides[0]) if len(sides) == 2 else None
