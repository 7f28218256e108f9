"""A chain: all the models that answer for one name, and the jobs that they take. No I/O.

`steps` yields jobs and is sent their outcomes. The router drives it in the daemon, and `drive` everywhere else.

- A `head` takes its model's embedding, whose numbers are never decoded, and answers for it.
- A `then` model takes the crops of the first model's boxes: all that are its own in one job, with one decoding.
"""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from inferd.core.jobs import Box, Form, Inference, Options, Outcome, Submission, Summary
from inferd.core.model_info import ModelInfo
from inferd.errors import Status
from inferd.manifest.models import ModelSpec
from inferd.protocol.replies import label_of
from inferd.util.buffers import Payload

M = TypeVar("M")  # a model, as whoever drives the chain runs it

_LIST_STARTS = frozenset(b"[\xdc\xdd" + bytes(range(0x90, 0xA0)))  # in JSON and in MessagePack
_split_windows = msgspec.msgpack.Decoder(list[Raw]).decode


class Chain(Struct, Generic[M], frozen=True):
    name: str
    model: M
    head: "Chain[M] | None" = None
    then: "Mapping[str, Chain[M]]" = {}  # by label

    def __iter__(self) -> "Iterator[Chain[M]]":
        """Itself, and each model after it."""
        yield self
        for later in (*([self.head] if self.head else []), *self.then.values()):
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
    name: str, spec_of: Callable[[str], ModelSpec | None], model_of: Callable[[str], M], then: Mapping[str, str] = {}
) -> Chain[M]:
    """Fix all of a chain's models at once. `then` is a stream's."""
    spec = spec_of(name)
    head = Chain(spec.head, model_of(spec.head)) if spec and spec.head else None
    later = {model: resolve(model, spec_of, model_of) for model in dict.fromkeys(then.values())}
    return Chain(name, model_of(name), head, {label: later[model] for label, model in then.items()})


def members(models: Mapping[str, ModelSpec], name: str) -> dict[str, ModelSpec]:
    """The entries that decide a model's answers, with its own first."""
    return {each.name: each.model for each in resolve(name, models.get, models.get) if each.model is not None}


def steps(chain: Chain[M], asked: Submission, listener: Listener) -> Steps[M]:
    """Returns the chain's outcome."""
    outcome = yield Step(chain, asked.form, asked.payload, asked.options)
    if asked.form is Form.WINDOWS and outcome.ok:
        windows = _split_windows(asked.payload)
        for window, own in zip(windows, _by_part(outcome, len(windows)), strict=True):
            answer = (yield from _through_head(chain, own, listener)) if chain.head else own
            listener(Inference(chain.name, asked.options, answer, memoryview(window)), True)
        return outcome
    outcome = yield from _through_head(chain, outcome, listener)
    listener(Inference(chain.name, asked.options, outcome), True)
    if asked.cascade and outcome.ok:
        by_model: dict[str, tuple[Chain[M], list[dict[str, Any]]]] = {}
        for detection in asked.cascade.choose(outcome):
            if later := chain.then.get(label_of(detection)):
                by_model.setdefault(later.name, (later, []))[1].append(detection)
        for later, detections in by_model.values():
            yield from _on_crops(later, asked, detections, listener)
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
    both.queue_ms += first.queue_ms
    both.prepare_ms += first.prepare_ms
    both.infer_ms += first.infer_ms
    return both


def _on_crops(
    chain: Chain[M], asked: Submission, detections: Sequence[dict[str, Any]], listener: Listener
) -> Generator[Step[M], Outcome, None]:
    """Add `then` to each detection. Once the head has failed, it is not asked again."""
    boxes: tuple[Box, ...] = tuple(tuple(detection["box"]) for detection in detections)
    job = yield Step(chain, asked.form, asked.payload, Options(crops=boxes))
    failure = None
    for detection, box, outcome in zip(detections, boxes, _by_part(job, len(boxes)), strict=True):
        outcome = failure or (yield from _through_head(chain, outcome, listener))
        listener(Inference(chain.name, Options(crop=box), outcome), True)
        failure = None if outcome.ok else outcome
        detection["then"] = outcome.result() if outcome.ok else {"status": outcome.status, "error": outcome.error}
        detection["then"].pop("image", None)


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
    return replace(info, task=head.task, outputs=head.outputs, labels=head.labels, threshold=threshold)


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
