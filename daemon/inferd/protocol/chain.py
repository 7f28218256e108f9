"""A chain: all the models that answer for one name, and the jobs that they take. No I/O.

`steps` yields jobs and is sent their outcomes. The router drives it in the daemon, and `drive` everywhere else.

- A `head` takes its model's embedding, whose numbers are never decoded, and answers for it.
- A `then` model takes the crops of another's boxes: all that are its own in one job, with one decoding.
"""

import functools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from inferd.core.jobs import Form, Inference, Options, Outcome, Outline, Submission, Summary
from inferd.core.model_info import ModelInfo
from inferd.errors import Status, excerpt
from inferd.manifest.models import DEEPEST_CHAIN, EVERY_BOX, ModelSpec, by_label
from inferd.protocol.replies import CORNERS, label_of
from inferd.util.buffers import Payload
from inferd.util.spelling import suggestion

M = TypeVar("M")  # a model, as whoever drives the chain runs it
T = TypeVar("T")
Detection = dict[str, Any]

MOST_CROPS = 256  # of one picture, for one model
_LIST_STARTS = frozenset(b"[\xdc\xdd" + bytes(range(0x90, 0xA0)))  # in JSON and in MessagePack
_split_windows = msgspec.msgpack.Decoder(list[Raw]).decode


class Chain(Struct, Generic[M], frozen=True):
    name: str
    model: M
    head: "Chain[M] | None" = None
    then: "Mapping[str, Chain[M]]" = {}  # by label or class number, in lower case, or EVERY_BOX

    def __iter__(self) -> "Iterator[Chain[M]]":
        """Itself, and each model after it."""
        yield self
        for later in (*([self.head] if self.head else []), *{one.name: one for one in self.then.values()}.values()):
            yield from later


class Step(NamedTuple, Generic[M]):
    """A job to run."""

    chain: Chain[M]  # which starts with the job's model
    form: Form
    payload: Payload
    options: Options | None = None


Steps = Generator[Step[M], Outcome, Outcome]
Listener = Callable[[Inference, bool], None]  # with whether the model saw the input, which a head does not


class _Embedding(Struct):
    embedding: list[Raw] = []  # the numbers of one vector, or the rows of a batch
    image: Raw = Raw()
    head_keys: dict[str, Raw] = {}


class _Parts(Struct):
    parts: list[tuple[Summary, Raw]]


def resolve(
    name: str,
    spec_of: Callable[[str], ModelSpec | None],
    model_of: Callable[[str], M],
    then: Mapping[str, str] | None = None,
) -> Chain[M]:
    """Fix all of a chain's models at once. `then` is a stream's."""

    @functools.cache
    def chain_of(model: str, depth: int) -> Chain[M]:
        spec = spec_of(model)
        head = Chain(spec.head, model_of(spec.head)) if spec and spec.head else None
        own = then if then is not None and not depth else by_label(spec.then) if spec and depth < DEEPEST_CHAIN else {}
        return Chain(
            model, model_of(model), head, {label.casefold(): chain_of(one, depth + 1) for label, one in own.items()}
        )

    return chain_of(name, 0)


def members(models: Mapping[str, ModelSpec], name: str, then: Mapping[str, str] | None = None) -> dict[str, ModelSpec]:
    """The entries that decide a model's answers, with its own first."""
    return {each.name: each.model for each in resolve(name, models.get, models.get, then) if each.model is not None}


def steps(chain: Chain[M], asked: Submission, listener: Listener) -> Steps[M]:
    """Returns the chain's outcome."""
    outcome = yield Step(chain, asked.form, asked.payload, asked.options)
    if asked.form is Form.WINDOWS and outcome.ok:
        windows = _split_windows(asked.payload)
        for window, own in zip(windows, _by_part(outcome, len(windows)), strict=True):
            answer = (yield from _through_head(chain, own, listener)) if chain.head else own
            listener(Inference(chain.name, asked.options, answer, memoryview(window)), True)
        return outcome
    if asked.options and asked.options.crops:
        yield from _of_crops(chain, asked.options, outcome, listener)
        return outcome
    outcome = yield from _through_head(chain, outcome, listener)
    listener(Inference(chain.name, asked.options, outcome), True)
    if asked.cascade and outcome.ok:
        yield from _go_on(chain, asked, asked.cascade.choose(outcome), listener)
    elif chain.then and outcome.ok and "image" in (result := outcome.result()) and result.get("detections"):
        outcome = replace(outcome)
        for job in (yield from _go_on(chain, asked, result["detections"], listener)):
            _add_times(outcome, job)
        outcome.body = (msgspec.msgpack if outcome.packed else msgspec.json).encode(result)
    return outcome


def drive(chain: Chain[M], asked: Submission, run: Callable[[Step[M]], Outcome]) -> None:
    """Run a chain's jobs one after another, in this thread."""
    inferred = asked.inferred or (lambda inference: None)
    jobs = steps(chain, asked, lambda inference, saw_input: inferred(inference) if saw_input else None)
    step = next(jobs)
    while True:
        outcome = run(step)
        try:
            step = jobs.send(outcome)
        except StopIteration as end:
            return asked.done(end.value)


def _through_head(chain: Chain[M], first: Outcome, listener: Listener) -> Steps[M]:
    """The head's outcome, with the times of both."""
    codec = msgspec.msgpack if first.packed else msgspec.json
    given = codec.decode(first.body, type=_Embedding) if chain.head and first.body else _Embedding()
    if chain.head is None or not (rows := given.embedding):
        return first
    batch = rows if memoryview(rows[0])[0] in _LIST_STARTS else [rows]
    request = codec.encode({"inputs": [batch], **given.head_keys})
    second = yield Step(chain.head, Form.MSGPACK if first.packed else Form.JSON, request)
    listener(Inference(chain.head.name, None, second), False)
    both = replace(second, model_sha=first.model_sha, cpu_ms=first.cpu_ms, memory_mb=first.memory_mb)
    if given.image and second.body:
        both.body = codec.encode({"image": given.image} | codec.decode(second.body, type=dict[str, Raw]))
    _add_times(both, first)
    return both


def _add_times(outcome: Outcome, other: Outcome) -> None:
    outcome.queue_ms += other.queue_ms
    outcome.prepare_ms += other.prepare_ms
    outcome.infer_ms += other.infer_ms


def _go_on(
    chain: Chain[M], asked: Submission, detections: Sequence[Detection], listener: Listener
) -> Generator[Step[M], Outcome, list[Outcome]]:
    """Add `then` to each of a model's detections that has a further one, and to theirs. Returns the jobs' outcomes."""
    by_model: dict[str, tuple[Chain[M], list[Detection]]] = {}
    for detection in detections:
        if later := following(chain.then, detection):
            by_model.setdefault(later.name, (later, []))[1].append(detection)
    jobs = []
    for later, its in by_model.values():
        its.sort(key=lambda detection: -detection["score"])
        for detection in its[MOST_CROPS:]:
            error = f"model {later.name} takes at most {MOST_CROPS} boxes of one picture. Lower `max_results`."
            detection["then"] = {"status": Status.TOO_LARGE, "error": error}
        its = its[:MOST_CROPS]
        options = Options(crops=tuple(tuple(one["box"]) for one in its), outlines=tuple(map(_outline, its)))
        jobs.append(job := (yield Step(later, asked.form, asked.payload, options)))
        for detection, outcome in zip(its, (yield from _of_crops(later, options, job, listener)), strict=True):
            detection["then"] = as_part(outcome)
        found = [one for detection in its for one in detection["then"].get("detections", ())]
        jobs += yield from _go_on(later, asked, found, listener)
    return jobs


def following(then: Mapping[str, T], detection: Detection) -> T | None:
    keys = label_of(detection).casefold(), str(detection["class"]), EVERY_BOX
    return next((then[key] for key in keys if key in then), None)


def as_part(outcome: Outcome) -> dict[str, Any]:
    """A crop's result, as it stands within its picture's."""
    result: dict[str, Any] = outcome.result() if outcome.ok else {"status": outcome.status, "error": outcome.error}
    if "placed" not in result.get("image", ()):
        result.pop("image", None)
    return result


def _outline(detection: Detection) -> Outline | None:
    if len(polygon := detection.get("polygon", ())) > 2:
        return Outline("polygon", tuple(map(tuple, polygon)))
    if len(points := detection.get("keypoints", ())) not in (4, 5):
        return None
    are_corners = tuple(point["name"] for point in points) == CORNERS
    return Outline("corners" if are_corners else "points", tuple((point["x"], point["y"]) for point in points))


def _of_crops(
    chain: Chain[M], options: Options, job: Outcome, listener: Listener
) -> Generator[Step[M], Outcome, list[Outcome]]:
    """Each crop's outcome, of which the listener hears. Once the head has failed, it is not asked again."""
    outcomes: list[Outcome] = []
    for at, (box, outcome) in enumerate(zip(options.crops, _by_part(job, len(options.crops)), strict=True)):
        has_failed = outcomes and not outcomes[-1].ok
        outcomes.append(outcomes[-1] if has_failed else (yield from _through_head(chain, outcome, listener)))
        own = replace(options, crops=(), crop=box, outlines=options.outlines[at : at + 1])
        listener(Inference(chain.name, own, outcomes[-1]), True)
    return outcomes


def _by_part(job: Outcome, count: int) -> list[Outcome]:
    """An outcome for each crop or window, with its share of the job's time."""
    share = replace(job, prepare_ms=job.prepare_ms / count, infer_ms=job.infer_ms / count, cpu_ms=job.cpu_ms / count)
    if not job.ok:
        return [share] * count
    parts = (msgspec.msgpack if job.packed else msgspec.json).decode(job.body, type=_Parts).parts
    return [replace(share, summary=summary, body=bytes(body)) for summary, body in parts]


def head_keys(spec: ModelSpec, asked: Options) -> dict[str, Any]:
    """What a request to an `embed` model, or else its entry, says of the classes that its head is to report."""
    keys = ("threshold", "max_results", "classes")
    chosen = {key: getattr(spec if getattr(asked, key) is None else asked, key) for key in keys}
    return {key: value for key, value in chosen.items() if value is not None}


def with_head(spec: ModelSpec, info: ModelInfo | None, head: ModelInfo | None) -> ModelInfo | None:
    """An `embed` model as its callers see it: it takes its own input, and gives its head's answer."""
    if info is None or head is None or info.task != "embed":
        return info
    threshold = head.threshold if spec.threshold is None else spec.threshold
    return replace(
        info, task=head.task, outputs=head.outputs, labels=head.labels, exclusive=head.exclusive, threshold=threshold
    )


def head_trial(name: str, spec: ModelSpec, info: ModelInfo) -> tuple[str, bytes] | None:
    """A model, and a JSON request to it, that show whether the `head` takes this model's vector."""
    if info.task == "embedding_table":
        return name, b"[0]"
    if spec.head and len(info.outputs) == 1 and -1 not in (shape := info.outputs[0].shape)[1:]:
        vector = [0.0] * abs(math.prod(shape))
        return spec.head, msgspec.json.encode({"inputs": [[vector]], **head_keys(spec, Options())})
    return None


def head_fault(spec: ModelSpec, tried: Outcome) -> str | None:
    """What the answer to `head_trial` says against the manifest."""
    if tried.status != Status.BAD_REQUEST:
        return None
    if "`classes`" in (tried.error or ""):
        return f"for its `head`, {spec.head}, {tried.error}"
    return f"its `head`, {spec.head}, does not take its vector: {tried.error} Name a head that was made for this model."


def then_fault(spec: ModelSpec, info: ModelInfo, info_of: Callable[[str], ModelInfo | None]) -> str | None:
    """What the loaded models say against an entry's `then`."""
    known = [label for label in info.labels if label]
    for label, name in by_label(spec.then).items():
        if info.task != "detect":
            return f"`then` needs boxes, and its task is {info.task}. Remove `then`, or set `task: detect`."
        if not (label == EVERY_BOX or label.isdecimal() or label.casefold() in map(str.casefold, known)):
            fix = suggestion(label, known, "Add `labels`, or give class numbers.")
            return f"`then` has {excerpt(label)}, which is not one of its labels. {fix}"
        if (later := info_of(name)) and later.takes != "picture" and later.task != "tensors":
            return f"its `then` model, {name}, takes no pictures. Name one that does."
    return None
