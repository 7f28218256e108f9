"""A data set of boxes in COCO's JSON."""

from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import Struct

from inferd.errors import SetupError, excerpt
from inferd.evaluation.dataset import BOX_LAYOUTS, Dataset, Example, TrueBox, in_fractions, read_text


class _CocoImage(Struct):
    id: int | str
    file_name: str
    width: float
    height: float


class _CocoAnnotation(Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _CocoCategory(Struct):
    id: int
    name: str


class _Coco(Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def read_coco(path: Path) -> Dataset:
    try:
        coco = msgspec.json.decode(read_text(path), type=_Coco, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SetupError(f"{path} is not a COCO file of boxes: {error}. {BOX_LAYOUTS}") from None
    names = {category.id: category.name for category in sorted(coco.categories, key=lambda category: category.id)}
    found = defaultdict(list)
    for annotation in coco.annotations:
        found[annotation.image_id].append(annotation)
    if strays := found.keys() - {image.id for image in coco.images}:
        raise SetupError(f"{path} has boxes for pictures that it does not list: {excerpt(list(strays))}. Add them.")
    if unnamed := {annotation.category_id for annotation in coco.annotations} - names.keys():
        raise SetupError(f"{path} has boxes of categories that it does not list: {excerpt(list(unnamed))}. Add them.")
    here = path.absolute().parent
    roots = [here, here.parent] if here.name.lower() == "annotations" else [here]
    folders = [root / name for root in roots for name in ("", "images", "data", path.stem.rpartition("_")[2])]
    folders += [root / "images" / path.stem.rpartition("_")[2] for root in roots]
    ids = {name: number for number, name in names.items()}
    # A model counts COCO's categories in order, or keeps their ids and gaps, with or without a background.
    dataset = Dataset([], [{name: place for place, name in enumerate(ids)}, {n: i - 1 for n, i in ids.items()}, ids])
    for image in coco.images:
        name = Path(image.file_name.replace("\\", "/"))
        file = next(
            (place for folder in folders for place in (folder / name, folder / name.name) if place.is_file()), None
        )
        if file is None or min(image.width, image.height) <= 0:
            fault = "there is no such file beside it or in images/" if file is None else "with no width or height"
            dataset.unreadable[file or path.parent / name] = f"{path.name} lists it, but {fault}."
            continue
        boxes = []
        for annotation in found[image.id]:
            left, top, width, height = annotation.bbox
            corners = in_fractions((left, top, left + width, top + height), image.width, image.height)
            boxes.append(TrueBox(names[annotation.category_id], corners, bool(annotation.iscrowd)))
        dataset.samples.append(Example(file, boxes=tuple(boxes)))
    return dataset
