"""Non-maximum suppression of the caller's own boxes. It needs no model file."""

from collections.abc import Sequence
from typing import Any

from inferd import _native
from inferd.core.model_info import TensorInfo
from inferd.errors import bad_request, too_large
from inferd.inputs import Array
from inferd.inputs.ports import own_tensors
from inferd.inputs.tensors import cast, to_array
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result, Task
from inferd.tasks.selection import Selection, Selector

_DETECTION_BYTES = 1024  # what one costs in memory on its way into a reply


class Nms(Task):
    runs_model = False
    own_inputs = (TensorInfo("boxes", "float32", (-1, 4)), TensorInfo("scores", "float32", (-1, -1)))

    def __init__(self, model: ModelContext) -> None:
        super().__init__(model)
        self._selector = Selector(model, None, threshold=0.25, max_results=0)
        self.labels, self.threshold = self._selector.labels, self._selector.threshold

    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        boxes, scores = own_tensors(self.own_inputs, request)
        threshold, iou, sigma, most, allowed = self._selector.selection(request.options)
        room = int(self.model.limits.max_tensor_mb * 2**20) // _DETECTION_BYTES
        selection = (threshold, iou, sigma, min(most or room + 1, room + 1), allowed)
        detections = suppress(
            to_array(boxes, "boxes"), to_array(scores, "scores"), selection, request.box_format == "center"
        )
        if len(detections) > room:
            raise too_large(f"more than {room} boxes remain. Raise `threshold`, or set `max_results`.")
        for detection in detections:
            detection["label"] = self._selector.label(detection["class"])
        return {"detections": detections}


def suppress(boxes: Array, scores: Array, selection: Selection, center: bool = False) -> list[dict[str, Any]]:
    """Scores may be [n] for one class, and both may have a batch axis of length 1."""
    came = f"{list(boxes.shape)} and {list(scores.shape)} came"
    if not boxes.size and not scores.size:
        return []
    if boxes.ndim == 3 and len(boxes) == 1 and scores.ndim > 1 and len(scores) == 1:
        boxes, scores = boxes[0], scores[0]
    if scores.ndim == 1:
        scores = scores[:, None]
    if boxes.shape[1:] != (4,) or scores.ndim != 2 or len(boxes) != len(scores) or not scores.size:
        raise bad_request(f"`boxes` is [n, 4] and `scores` is [n, classes], but {came}.")
    found = _native.nms(cast(boxes, "float32", "boxes"), cast(scores, "float32", "scores"), selection, center)
    return [
        {"class": number, "label": None, "score": score, "box": list(box), "index": row}
        for number, score, box, row in found
    ]
