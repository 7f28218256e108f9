"""Draws a result on its picture, for `--draw` and for snapshots."""

import colorsys
import functools
import io
import math
import unicodedata
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from inferd.protocol.replies import answer_in

Colour = tuple[int, int, int]
_LEAST_QUALITY, _SMALLEST_SIDE = 70, 32
_SHADES = ((0.62, 1.0), (1.0, 0.78), (0.3, 1.0))  # saturation and value
Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]
Item = Mapping[str, Any]

_WHITE, _INK = (255, 255, 255), (16, 18, 24)
_ZONE, _LINE = (255, 214, 64), (255, 110, 200)
_SIDES = {"left": (64, 200, 255), "right": (255, 150, 50)}
_LIMBS = (("shoulder", "elbow"), ("elbow", "wrist"), ("shoulder", "hip"), ("hip", "knee"), ("knee", "ankle"))
_BONES = (
    *((f"{side}_{near}", f"{side}_{far}") for side in _SIDES for near, far in (*_LIMBS, ("eye", "ear"))),
    *(("nose", f"{side}_eye") for side in _SIDES),
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
)
_VISIBLE = 0.2  # a keypoint that scores less is a guess
_LIKELY = 0.3  # the same, for a detector's
_MOST_ROWS = 8
_LONGEST_NAME = 40


def annotate(
    image: Image.Image, result: Item, zones: Mapping[str, Sequence[Sequence[float]]] | None = None
) -> Image.Image:
    """The upright `image`, or an RGB copy of one that is not, with all that can be drawn of a reply or a task's result.

    `zones` maps names to polygons, in fractions of the picture. A stream may add `lines` and `trails` to its result.
    """
    sheet = _Sheet(image)
    segments = [segment for segment in result.get("segments", ()) if not _is_background(segment)]
    if "mask" in result:
        sheet.mask(result["mask"], [segment["class"] for segment in segments])
    for polygon in (zones or {}).values():
        sheet.zone(polygon)
    for line in result.get("lines", ()):
        sheet.counting_line(*line["ends"])
    _draw_shapes(sheet, result)
    for detection in result.get("detections", ()):
        if trail := result.get("trails", {}).get(detection.get("track")):
            sheet.path(trail, _colour_of(detection))
    for line in result.get("lines", ()):
        sheet.tag(f"{line['name']}: {line['in']} in, {line['out']} out", sheet.point(*line["ends"][0]), _LINE)
    for detection in result.get("detections", ()):
        box = sheet.rectangle(detection["box"])
        sheet.tag(_caption(detection), box[:2], _colour_of(detection))
    for name, polygon in (zones or {}).items():
        answer = result.get("answers", {}).get(name)
        sheet.tag(
            name if answer is None else f"{name}: {_shown(answer)}",
            min((sheet.point(*corner) for corner in polygon), key=sum),
            _ZONE,
        )
    rows = [(item, item["score"]) for item in result.get("classes", ())]
    if ("text" in result or "values" in result) and (said := answer_in(result)):
        rows.append(({"label": _shown(said[0]), "class": 0}, result.get("score")))
    sheet.legend(rows + [(segment, segment["fraction"]) for segment in segments])
    return sheet.image


def _draw_shapes(sheet: "_Sheet", result: Item) -> None:
    for detection in reversed(result.get("detections", ())):  # the best on top
        colour = _colour_of(detection)
        sheet.box(detection["box"], colour)
        if polygon := detection.get("polygon"):
            sheet.path([*polygon, polygon[0]], colour)
        likely = [keypoint for keypoint in detection.get("keypoints", ()) if keypoint.get("score", 1) >= _LIKELY]
        _draw_bones(sheet, [keypoint for keypoint in likely if "score" in keypoint])
        for keypoint in likely:
            sheet.dot(keypoint, colour)
        _draw_shapes(sheet, detection.get("then") or {})
    for pose in result.get("poses", ()):
        seen = [keypoint for keypoint in pose["keypoints"] if keypoint["score"] >= _VISIBLE]
        _draw_bones(sheet, seen)
        for keypoint in seen:
            sheet.dot(keypoint, _side(keypoint["name"]))


def _draw_bones(sheet: "_Sheet", keypoints: Sequence[Item]) -> None:
    seen = {keypoint["name"]: keypoint for keypoint in keypoints}
    for start, end in _BONES:
        if start in seen and end in seen:
            sheet.bone(seen[start], seen[end], _side(start) if _side(start) == _side(end) else _WHITE)


def _side(name: str) -> Colour:
    return _SIDES.get(name.partition("_")[0], _WHITE)


def _is_background(segment: Item) -> bool:
    return segment["class"] == 0 and (segment.get("label") or "background").strip("_").lower() == "background"


def _colour(number: int) -> Colour:
    """Steps of the golden ratio part neighbours in hue. Classes 8 apart meet again, so they differ in shade."""
    shade = _SHADES[number // 8 % len(_SHADES)]
    red, green, blue = colorsys.hsv_to_rgb((0.42 + number * 0.618034) % 1, *shade)
    return round(red * 255), round(green * 255), round(blue * 255)


def _colour_of(detection: Item) -> Colour:
    """Each track has its own, so that a swap shows."""
    return _colour(detection.get("track") or detection["class"])


def _name(item: Item) -> str:
    name = str(item.get("label") or f"class {item['class']}").partition(", ")[0]
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _caption(detection: Item) -> str:
    track = f" #{detection['track']}" if detection.get("track") else ""
    caption = f"{_name(detection)}{track} {_percent(detection['score'])}"
    if "answer" in detection:
        return f"{caption} > {_shown(detection['answer'])}"
    then = detection.get("then") or {}
    if answers := then.get("classes") or then.get("detections"):
        return f"{caption} > {_caption(answers[0])}"
    return f"{caption} > {_shown(said[0])}" if (said := answer_in(then)) else caption


def _shown(answer: str | float | Sequence[float]) -> str:
    if isinstance(answer, str):
        return _name({"label": answer})
    return ", ".join(f"{one:.4g}" for one in (answer if isinstance(answer, Sequence) else [answer]))


def _percent(score: float | None) -> str:
    if score is None:
        return ""
    return f"{score:.0%}" if 0 <= score <= 1 else f"{score:.3g}"


def _printable(text: str) -> str:
    """One line, without accents, which Pillow's own font lacks."""
    return "".join(c for c in unicodedata.normalize("NFKD", " ".join(text.split())) if not unicodedata.combining(c))


@functools.lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


class _Sheet:
    """A picture being drawn on. Lines and letters grow with it."""

    def __init__(self, image: Image.Image) -> None:
        if image.mode.startswith("I"):  # 16 bits, which a plain conversion would clip to white
            image = image.convert("I").point(lambda level: level / 257)
        self.image = image if image.mode == "RGB" else image.convert("RGB")
        self._draw = ImageDraw.Draw(self.image, "RGBA")
        side = (image.width + image.height) / 2
        self._line = max(2, round(side / 220))
        self._size = max(11, round(side / 30))  # legible when shown at the width of a phone
        self._font = _font(self._size)
        self._pad = self._size // 3
        self._tags: list[Rectangle] = []

    def point(self, x: float, y: float) -> Point:
        return round(x * (self.image.width - 1)), round(y * (self.image.height - 1))

    def rectangle(self, box: Sequence[float]) -> Rectangle:
        return self.point(box[0], box[1]) + self.point(box[2], box[3])

    def box(self, box: Sequence[float], colour: Colour) -> None:
        self._draw.rectangle(self.rectangle(box), None, (*_INK, 110), self._line + 1)
        self._draw.rectangle(self.rectangle(box), None, colour, self._line)

    def dot(self, keypoint: Item, colour: Colour) -> None:
        (x, y), radius = self.point(keypoint["x"], keypoint["y"]), self._line + 2
        self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour, _INK)

    def bone(self, start: Item, end: Item, colour: Colour) -> None:
        ends = [self.point(keypoint["x"], keypoint["y"]) for keypoint in (start, end)]
        self._draw.line(ends, (*_INK, 110), self._line + 3)
        self._draw.line(ends, colour, self._line + 1)

    def zone(self, polygon: Sequence[Sequence[float]]) -> None:
        corners = [self.point(*corner) for corner in polygon]
        self._draw.polygon(corners, (*_ZONE, 36))
        self._draw.line([*corners, corners[0]], (*_ZONE, 220), max(1, self._line - 1), "curve")

    def path(self, points: Sequence[Sequence[float]], colour: Colour) -> None:
        self._draw.line([self.point(*point) for point in points], colour, max(1, self._line - 1), "curve")

    def counting_line(self, start: Sequence[float], end: Sequence[float]) -> None:
        """With an arrow that points `in`."""
        (x0, y0), (x1, y1) = self.point(*start), self.point(*end)
        self._draw.line((x0, y0, x1, y1), _LINE, self._line)
        scale = self._size / 2 / (math.hypot(x1 - x0, y1 - y0) or 1)
        x, y, across, down = (x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) * scale, (y1 - y0) * scale
        self._draw.polygon([(x - across, y - down), (x + 2 * down, y - 2 * across), (x + across, y + down)], _LINE)

    def mask(self, png: bytes | str, numbers: Sequence[int]) -> None:
        with Image.open(io.BytesIO(b64decode(png) if isinstance(png, str) else png), formats=["PNG"]) as classes:
            for number in numbers:
                area = classes.point([255 * (level == number) for level in range(256)])
                inner = area.filter(ImageFilter.MinFilter(3))
                # Translucent within, solid along the edge.
                cover = ImageChops.subtract(area, inner.point(lambda level: level * 0.55))
                self.image.paste(_colour(number), mask=cover.resize(self.image.size, Image.Resampling.BILINEAR))

    def tag(self, text: str, corner: Point, colour: Colour) -> None:
        """A caption above `corner`; or below it, where the picture's edge or another caption is in the way."""
        text = _printable(text)
        width, height = self._font.getlength(text) + 2 * self._pad, self._size + self._pad + 1
        left = max(0, min(corner[0], self.image.width - width))
        tops = [top for step in range(-1, 4) if 0 <= (top := corner[1] + step * height) <= self.image.height - height]
        places = [(left, top, left + width, top + height) for top in tops or [0]]
        place = next((place for place in places if not any(_overlap(place, tag) for tag in self._tags)), places[0])
        self._tags.append(place)
        self._draw.rectangle(place, colour)
        self._draw.text((left + self._pad, place[1] + height / 2), text, _INK, self._font, "lm")

    def legend(self, rows: Sequence[tuple[Item, float | None]]) -> None:
        """A panel in the corner: a name, a bar and a figure for each row."""
        rows = rows[:_MOST_ROWS]
        if not rows:
            return
        names = [_printable(_name(item)) for item, _ in rows]
        margin, step = 2 * self._pad, round(self._size * 1.75)
        width = max(map(self._font.getlength, names)) + 4 * self._size
        left, right = 2 * margin, 2 * margin + width
        panel = (margin, margin, right + margin, 3 * margin + step * len(rows) - self._pad)
        self._draw.rounded_rectangle(panel, self._pad, (*_INK, 200))
        for place, (name, (item, share)) in enumerate(zip(names, rows, strict=True)):
            middle = 2 * margin + place * step + self._size / 2
            self._draw.text((left, middle), name, _WHITE, self._font, "lm")
            self._draw.text((right, middle), _percent(share), _WHITE, self._font, "rm")
            bar = middle + self._size * 0.8
            self._draw.line((left, bar, right, bar), (*_WHITE, 50), self._line)
            filled = width * min(1, max(0, share or 0))
            self._draw.line((left, bar, left + filled, bar), _colour(item["class"] or 0), self._line)


def _overlap(one: Rectangle, other: Rectangle) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def jpeg_within(image: Image.Image, most_bytes: int | None = None, quality: int = 85) -> bytes:
    """To fit, it gives up some quality first, and then pixels."""
    scaled = image
    while True:
        scaled.save(file := io.BytesIO(), "JPEG", quality=quality)
        if most_bytes is None or file.tell() <= most_bytes or max(scaled.size) <= _SMALLEST_SIDE:
            return file.getvalue()
        if quality > _LEAST_QUALITY:
            quality = _LEAST_QUALITY
        else:
            scale = 0.95 * math.sqrt(most_bytes / file.tell())
            scaled = image.resize((math.ceil(scaled.width * scale), math.ceil(scaled.height * scale)))
