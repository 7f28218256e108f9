"""Two models as one: an embedding becomes the request to the `head`, and its numbers are never decoded."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from inferd.core.jobs import Done, Form, Options, Outcome
from inferd.core.model_info import ModelInfo
from inferd.errors import Status
from inferd.manifest.models import ModelSpec

_LIST_STARTS = frozenset(b"[\xdc\xdd" + bytes(range(0x90, 0xA0)))  # in JSON and in MessagePack


class _Embedding(Struct):
    embedding: list[Raw] = []  # the numbers of one vector, or the rows of a batch
    image: Raw = Raw()
    head_keys: dict[str, Raw] = {}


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


def through_head(ask_head: Callable[[Form, bytes, Done], object], done: Done) -> Done:
    """The callback for the first model's job. `done` gets the head's outcome, with the times of both."""

    def first_ended(first: Outcome) -> None:
        codec = msgspec.msgpack if first.packed else msgspec.json
        given = codec.decode(first.body, type=_Embedding) if first.body else _Embedding()
        if not (rows := given.embedding):
            return done(first)

        def head_ended(second: Outcome) -> None:
            if given.image and second.body:
                second.body = codec.encode({"image": given.image} | codec.decode(second.body, type=dict[str, Raw]))
            second.model_sha = first.model_sha
            second.queue_ms += first.queue_ms
            second.prepare_ms += first.prepare_ms
            second.infer_ms += first.infer_ms
            done(second)

        batch = rows if memoryview(rows[0])[0] in _LIST_STARTS else [rows]
        request = codec.encode({"inputs": [batch], **given.head_keys})
        ask_head(Form.MSGPACK if first.packed else Form.JSON, request, head_ended)
        return None

    return first_ended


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
