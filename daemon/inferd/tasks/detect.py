"""Boxes round the objects in a picture, from whichever family of detectors the model is of."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec.structs import replace as with_fields

from inferd.errors import InferenceError, model_error
from inferd.inputs import Array
from inferd.inputs.pictures import Geometry
from inferd.manifest.models import ModelSpec
from inferd.protocol.requests import Request
from inferd.tasks.base import ModelContext, Result
from inferd.tasks.decoders import choices, find_decoder, fitting_decoders
from inferd.tasks.decoders.base import Belied, Decoder, Shapes, check_scores
from inferd.tasks.decoders.coded import Coded
from inferd.tasks.picture_task import AS_GIVEN, PictureTask, check_steps, misfit, placed, require_size, result
from inferd.tasks.pose import keypoints
from inferd.tasks.selection import Selector
from inferd.tasks.tensors import Tensors

_SIDES = 320, 960  # the least and the most of the longer side, where a picture keeps its own size
_UNTUNED = (ModelSpec().iou, ModelSpec().sigma)


class Detect(PictureTask):
    def __init__(self, model: ModelContext) -> None:
        self._decoder = decoder = _decoder_for(model)
        self.fixed_inputs, self.prunes, self.letterboxed = decoder.fixed_inputs, decoder.prunes, decoder.convolutional
        own_range = model.inputs[0].rescaled and model.inputs[0].dtype == "float32"
        super().__init__(model, decoder.recipe._replace(mean=None, std=None) if own_range else decoder.recipe)
        self._selector = Selector(
            model,
            decoder.classes,
            threshold=decoder.threshold,
            max_results=decoder.most_results,
            background=decoder.background,
        )
        spec = model.bundle.spec
        self.sizes_itself = decoder.any_size and model.file.has_open_width and not (spec.size or spec.resize)
        self.rewritable = not spec.code
        self.labels, self.threshold = self._selector.labels, self._selector.threshold
        # A caller who brings the further inputs decides the boxes' units, and so gets the outputs as they are.
        self._tensors = Tensors(model) if decoder.fixed_inputs else None
        self.batches = self._tensors is not None

    def verify(self, outputs: Sequence[Array]) -> None:
        if isinstance(self._decoder, Coded):
            self._decoder.load()
            return
        try:
            self._decoder = _verified(self._decoder, outputs)
        except Belied as error:
            if error.fix:
                raise
            raise model_error(f"{error.why}; {choices(_borne_out(self.model, outputs))}") from None

    def finish(self, request: Request, outputs: Sequence[Array], context: Geometry | None) -> Result:
        if context is None and self._tensors:
            return self._tensors.finish(request, outputs, None)
        selection = self._selector.selection(request.options)
        tuned = selection[1:3] != _UNTUNED or request.options.iou is not None
        geometry, label, decoder = context or AS_GIVEN, self._selector.label, self._decoder
        detections = []
        for number, score, corners, points in decoder.decode(outputs, selection, tuned):
            if score > 1:
                check_scores(score)
                score = 1.0
            box = placed(corners, geometry)
            if box[0] >= box[2] or box[1] >= box[3]:
                continue  # nothing of it is in the picture
            detection: Result = {"class": number, "label": label(number), "score": round(score, 4), "box": box}
            names, spots, polygon = (
                points if type(points) is Shapes else (decoder.keypoints, points, points if decoder.polygons else ())
            )
            if names:
                detection["keypoints"] = keypoints(names, spots, geometry)
            if polygon or decoder.polygons:
                detection["polygon"] = [[round(at, 4) for at in geometry.point(x, y)] for x, y in polygon]
            detections.append(detection)
        found = result(context, "detections", detections)
        if detections and (least := decoder.cut_off_at(outputs)) is not None and least >= selection[0]:
            found["cut_off_at"] = round(least, 4)
        return found

    def _size_for(self, width: float, height: float) -> tuple[tuple[int, int], int]:
        scale = min(max(max(width, height), _SIDES[0]), _SIDES[1]) / max(width, height)
        across, down = (max(round(side * scale / 32), 1) * 32 for side in (width, height))
        return (across, down), across


def _decoder_for(model: ModelContext) -> Decoder:
    require_size(model)
    if model.bundle.spec.code:
        return Coded(model)
    decoder = find_decoder(model)
    if decoder is None:
        if fitting := fitting_decoders(model):
            has = ", ".join(map(str, model.outputs[:8]))
            raise model_error(
                f"neither the file nor `labels` says which family the outputs, {has}, are of; {choices(fitting)}"
            )
        raise misfit("detect", "a picture input, and outputs that a `decoder` fits", model.outputs)
    for tensor in decoder.tables:
        check_steps(tensor, mixed=True)
    for tensor in decoder.scores:
        check_steps(tensor, logits=decoder.logits)
    return decoder


def _verified(decoder: Decoder, blank: Sequence[Array]) -> Decoder:
    decoder = decoder.verified(blank)
    for _, score, _, _ in decoder.decode(blank, (-1e30, 1.0, 0.0, 1, None), False):
        check_scores(score)
    return decoder


def _borne_out(model: ModelContext, blank: Sequence[Array]) -> dict[str, Decoder]:
    """The families that would load if the entry named them, so that no advice leads in a circle."""
    passing = {}
    for name in fitting_decoders(model):
        named = replace(model, bundle=with_fields(model.bundle, spec=with_fields(model.bundle.spec, decoder=name)))
        with suppress(InferenceError):
            passing[name] = _verified(_decoder_for(named), blank)
    return passing
