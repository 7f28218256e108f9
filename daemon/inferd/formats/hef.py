"""A Hailo executable, read without HailoRT. Its tensors are described as `runtimes/hailo.py` has them delivered."""

from collections.abc import Iterator

from msgspec.structs import replace

from inferd.core.model_info import Quantization
from inferd.errors import model_error
from inferd.files.hef import compiled_for, hef_body
from inferd.files.protobuf import DAMAGE, ProtoMessage
from inferd.formats.description import NMS_BY_CLASS, Description, Tensor

_NC, _ON_CHIP_NMS, _YUV = 2, 6, (11, 14, 15, 16)  # a layer's formats, as the compiler numbers them
_SSD, _MASKS = 9, 11  # the fields of two kinds of NMS


def read(data: bytes, name: str) -> Description:
    try:
        body = hef_body(data)
        if len(groups := body.messages(2)) != 1:
            raise model_error(f"{name} holds {len(groups)} network groups. Compile each model into a HEF of its own.")
        return _describe(groups[0], compiled_for(body), name)
    except DAMAGE as error:
        raise model_error(f"{name} cannot be read as a HEF: {error}. Download or compile it again.") from None


def _describe(group: ProtoMessage, chip: str, name: str) -> Description:
    group = next((each.message(1) for each in group.messages(7)), group)  # an 8L has one for each layout
    operators = group.messages(8)
    core = next((each.message(4) for each in operators if each.has(4)), group)
    core = next((each.message(1) for each in core.messages(7)), core)
    is_transposed = bool(core.message(1).integer(3))
    sides: tuple[dict[str, Tensor], dict[str, Tensor]] = {}, {}
    for layer in (layer for context in core.messages(3) for layer in context.message(3).messages(2)):
        if layer.has(8) or layer.message(3).message(2).integer(7) in _YUV:
            raise model_error(f"{name} takes YUV. Compile it for RGB pictures.")
        for info in _infos(layer, 3, 4) if layer.message(5).integer(3) == 0 else ():
            sides[layer.integer(1)][info.text(1)] = _tensor(info, not layer.integer(1), is_transposed, name)
    order = {each: place for place, each in enumerate(core.texts(4) or group.texts(4))}
    outputs = sorted(sides[1].values(), key=lambda tensor: order.get(tensor.name, len(order)))
    names = {"Conv"}
    for operator in operators:
        if operator.has(5):
            if len(operator.blobs(2)) < len(outputs):
                raise model_error(f"{name} has other outputs beside its NMS. Compile it without them, or with no NMS.")
            outputs = [_nms(operator, name)]
            names |= {"Ssd"} if operator.message(5).has(_SSD) else set()
        elif operator.has(6):
            outputs = [_after_logits(operator, outputs, name)]
    if not (sides[0] and outputs):
        raise ValueError("it has no inputs, or no outputs")
    return Description(
        format="hef",
        inputs=tuple(replace(tensor, index=place) for place, tensor in enumerate(sides[0].values())),
        outputs=tuple(replace(tensor, index=place) for place, tensor in enumerate(outputs)),
        operator_names=frozenset(names),
        quantized=True,
        chip=chip,
    )


def _infos(edge: ProtoMessage, plain: int, multiplexed: int) -> Iterator[ProtoMessage]:
    yield from edge.messages(plain)
    for predecessor in edge.message(multiplexed).messages(5):
        yield from _infos(predecessor, 1, 2)


def _tensor(info: ProtoMessage, is_input: bool, is_transposed: bool, name: str) -> Tensor:
    base, zero_point, scale = info.message(2), info.message(3).real(1), info.message(3).real(2)
    if base.integer(7) == _ON_CHIP_NMS:
        raise model_error(f"{name} runs its NMS on the chip. Compile it with `engine=cpu` in its `nms_postprocess`.")
    height, width, channels = (
        base.integer(number) for number in ((3, 1, 5) if is_transposed or info.integer(6) else (1, 3, 5))
    )
    shape = (1, channels) if base.integer(7) == _NC or height == width == 1 else (1, height, width, channels)
    is_byte = base.integer(12) == 1
    if is_input and is_byte and len(shape) == 4 and channels in (1, 3):
        scales_itself = not scale or (round(scale, 2), zero_point) == (1, 0)
        quantization = None if scales_itself else Quantization(scale, round(zero_point))
        return Tensor(name=info.text(1), dtype="uint8", shape=shape, quantization=quantization, rescaled=scales_itself)
    span = (-zero_point * scale, (255 - zero_point) * scale) if is_byte and scale and not is_input else None
    return Tensor(name=info.text(1), dtype="float32", shape=shape, span=span)


def _nms(operator: ProtoMessage, name: str) -> Tensor:
    nms = operator.message(5)
    if nms.has(_MASKS) or nms.integer(13):
        raise model_error(f"{name} ends in masks or in bare boxes. Compile it with a plain NMS, or with none.")
    classes = nms.integer(4) - nms.integer(5)  # less any background
    shape = (1, classes * (1 + 5 * nms.integer(3)))
    return Tensor(name=operator.message(3).text(2), dtype="float32", shape=shape, role=NMS_BY_CLASS, classes=classes)


def _after_logits(operator: ProtoMessage, outputs: list[Tensor], name: str) -> Tensor:
    if len(outputs) != 1:
        raise model_error(f"{name} has a softmax or an argmax beside other outputs. Compile it without that.")
    logits, called = outputs[0], operator.message(3).text(2)
    if operator.message(6).integer(1) == 0:
        return Tensor(name=called, dtype="float32", shape=logits.shape, role="probabilities")
    classes = logits.shape[-1]
    return Tensor(name=called, dtype="uint8" if classes < 256 else "uint16", shape=logits.shape[:-1], classes=classes)
