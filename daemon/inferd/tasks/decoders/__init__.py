"""One module a family of detectors. A new family is a module and a line in this table.

A family is known by the file's metadata first, then by its graph, and by its shapes last. Where that leaves two, or
the metadata fits none, nothing is guessed: the entry must name its `decoder`.
"""

from inferd.errors import excerpt, model_error
from inferd.formats.description import Description
from inferd.tasks.base import ModelContext
from inferd.tasks.decoders import (
    blazeface,
    detr,
    distances,
    faces,
    fomo,
    hailo_nms,
    mediapipe,
    ssd,
    text_finder,
    yolo,
    yolo_strides,
    yolo_variants,
    yolox,
    yunet,
)
from inferd.tasks.decoders.base import Decoder
from inferd.tasks.picture_task import canvas_of
from inferd.util.spelling import suggestion

DECODERS: dict[str, type[Decoder]] = {
    "ssd": ssd.PostProcessed,
    "ssd_anchors": ssd.RawAnchors,
    "mediapipe": mediapipe.MediaPipe,
    "blazeface": blazeface.BlazeFace,
    "yunet": yunet.YuNet,
    "scrfd": faces.Scrfd,
    "retinaface": faces.RetinaFace,
    "ultraface": faces.UltraFace,
    "text_finder": text_finder.TextFinder,
    "yolo": yolo.Yolo,
    "yolov5": yolo.YoloV5,
    "yolov5_landmarks": yolo.Landmarks,
    "yolo_end2end": yolo.EndToEnd,
    "yolo_pose": yolo_variants.YoloPose,
    "yolo_segment": yolo_variants.YoloSegment,
    "yolo_obb": yolo_variants.YoloObb,
    "yolo_split": distances.YoloSplit,
    "yolo_strides": yolo_strides.YoloStrides,
    "hailo_nms": hailo_nms.HailoNms,
    "yolox": yolox.YoloX,
    "nanodet": distances.NanoDet,
    "picodet": distances.PicoDet,
    "detr": detr.Detr,
    "rf_detr": detr.RfDetr,
    "rt_detr": detr.RtDetr,
    "detr_processed": detr.Processed,
    "detr_ultralytics": detr.UltralyticsDetr,
    "fomo": fomo.Fomo,
}
YOLO_TASKS = ("detect", "pose", "segment", "obb")  # Ultralytics' names for those that give boxes


def fitting_decoders(model: ModelContext) -> dict[str, Decoder]:
    """Every family that the model's tensors would fit, however little says that it is theirs."""
    canvas = canvas_of(model.inputs[0]) if model.inputs and model.outputs else None
    matches = {name: family.match(model, canvas) for name, family in DECODERS.items() if canvas}
    return {name: decoder for name, decoder in matches.items() if decoder}


def find_decoder(model: ModelContext) -> Decoder | None:
    """The decoder that the entry names, or else the one that the file points to. Raises `model_error` on doubt."""
    named, fitting = model.bundle.spec.decoder, fitting_decoders(model)
    has = ", ".join(map(str, model.outputs[:8]))
    if named is not None:
        if named not in DECODERS:
            raise model_error(f"there is no `decoder` {excerpt(named)}. {suggestion(named, DECODERS)}")
        if named not in fitting:
            raise model_error(f"`decoder: {named}` cannot read this model's outputs, {has}; {choices(fitting)}")
        return fitting[named]
    strongest = max((decoder.clue for decoder in fitting.values()), default=0)
    likely = {name: decoder for name, decoder in fitting.items() if decoder.clue == strongest > 0}
    if len(likely) > 1:
        raise model_error(f"the model's file does not say which family its outputs, {has}, are of; {choices(likely)}")
    if not likely and (task := model.file.ultralytics.get("task")) in YOLO_TASKS:
        raise model_error(
            f"its metadata describes a YOLO {task} model that its outputs, {has}, do not fit; {choices(fitting)}"
        )
    return next(iter(likely.values()), None)


def choices(decoders: dict[str, Decoder]) -> str:
    if not decoders:
        return "no `decoder` fits them, so use `task: tensors`"
    return f"set `decoder` to {' or '.join(f'`{name}`' for name in decoders)}, or use `task: tensors`"


def usual_size(file: Description, task: str | None) -> tuple[int, int] | None:
    """The width and height at which a family is usually run, for a file that leaves them open."""
    names = {tensor.name for tensor in file.outputs}
    if task in (None, "detect") and (text_finder.is_text_finder(file) or faces.has_scrfds_outputs(file)):
        return 640, 640
    if names in detr.RAW_NAMES and "GridSample" not in file.operator_names:
        return 800, 800
    return (640, 640) if names in (yunet.OUTPUT_NAMES, set(detr.PROCESSED_NAMES), *detr.RAW_NAMES) else None
