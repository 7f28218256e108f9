"""Object detection as DeepStack and CodeProject.AI serve it, shaped round what their clients cannot bear.

Frigate reads every answer as JSON, stops at the first low score or unknown label, and has room for 20 predictions.
Home Assistant needs `predictions` even when it is empty, and divides by the picture's size as stored, not upright.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import BodyPartReader, web

from inferd import __version__
from inferd.core.host import Host
from inferd.core.jobs import Form, Options, Outcome, Submission
from inferd.core.model_info import ModelInfo
from inferd.errors import Status, excerpt
from inferd.util.client_problem import ClientProblem
from inferd.util.futures import called_back
from inferd.web.access import Access, unauthorized
from inferd.web.limits import BodyTooLarge, Upload, Uploads
from inferd.web.responses import HttpError, json_response, require_models

PREFIX = "/v1/"
_MOST_PREDICTIONS = 20
_MOST_FIELDS, _FIELD_BYTES, _CHUNK_BYTES = 16, 4096, 1 << 16
_HOW_TO_SEND = "Send multipart/form-data with the picture in a field named `image`."
# Darknet's label files are common, and name six of COCO's classes in ways that these clients do not know.
_COCO_NAMES = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


@dataclass
class _FormFields:
    admitted: bool
    image: bytes | None = None
    min_confidence: str = ""


def failure(refused: HttpError) -> web.Response:
    fields = {"success": False, "error": str(refused), "code": refused.code, "predictions": []}
    return json_response(fields, refused.code)


def stored_box(box: Sequence[float], width: int, height: int, orientation: int = 1) -> dict[str, int]:
    """A box in fractions of the upright `width` x `height` picture, in pixels of the picture as its file stores it."""
    across, down = (box[0] * width, box[2] * width), (box[1] * height, box[3] * height)
    if orientation in (2, 3, 6, 7):
        across = (width - across[1], width - across[0])
    if orientation in (3, 4, 7, 8):
        down = (height - down[1], height - down[0])
    if orientation >= 5:
        across, down = down, across
    return {"x_min": round(across[0]), "y_min": round(down[0]), "x_max": round(across[1]), "y_max": round(down[1])}


def predictions(result: dict[str, Any], coco_names: bool) -> list[dict[str, Any]]:
    image, renamed = result["image"], _COCO_NAMES if coco_names else {}
    labelled = [found for found in result["detections"] if found["label"]]
    return [
        {"label": renamed.get(found["label"], found["label"]), "confidence": found["score"]}
        | stored_box(found["box"], image["width"], image["height"], image.get("orientation", 1))
        for found in labelled[:_MOST_PREDICTIONS]
    ]


class DeepStack:
    def __init__(self, host: Host, access: Access, uploads: Uploads) -> None:
        self._host, self._access, self._uploads = host, access, uploads
        self._locked_out = ClientProblem(host.report, "deepstack_token")

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/vision/detection", self._detect),
            web.post("/v1/vision/custom/list", self._list),
            web.post("/v1/vision/custom/{model}", self._detect),
            web.get("/v1/status/updateavailable", self._update),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        await self._read(request)
        return json_response({"success": True, "models": [*self._detectors()]} | self._about("list-custom"))

    async def _update(self, request: web.Request) -> web.Response:
        """Servers written for Blue Iris answer this, so it may well ask."""
        await self._read(request)
        version = dict(zip(("major", "minor", "patch"), map(int, re.findall(r"\d+", __version__)), strict=False))
        return json_response({"success": True, "updateAvailable": False, "current": version, "latest": version})

    async def _detect(self, request: web.Request) -> web.Response:
        form, custom = await self._read(request), request.match_info.get("model")
        if (image := form.image) is None:
            raise HttpError(Status.BAD_REQUEST, f"the request has no picture. {_HOW_TO_SEND}")
        began, model, options = time.monotonic(), self._choose(custom), _options(form.min_confidence)
        submit = self._host.requests.submit
        outcome: Outcome = await called_back(lambda done: submit(Submission(model, Form.FILE, image, done, options)))
        if not outcome.ok:
            raise HttpError(outcome.status, outcome.error or outcome.status)
        if "image" not in (result := outcome.result()) or "detections" not in result:
            raise HttpError(Status.BAD_REQUEST, "`image` is not a picture. Send a JPEG, PNG, WebP or BMP.")
        found, total_ms = predictions(result, coco_names=custom is None), round((time.monotonic() - began) * 1000)
        fields = {
            "success": True,
            "predictions": found,
            "count": len(found),
            "message": f"Found {', '.join(one['label'] for one in found)}" if found else "No objects found",
            "inferenceMs": round(outcome.infer_ms),
            "processMs": round(outcome.prepare_ms + outcome.infer_ms),
            "analysisRoundTripMs": total_ms,
        }
        return json_response(fields | self._about("custom" if custom else "detect", outcome))

    def _about(self, command: str, outcome: Outcome | None = None) -> dict[str, Any]:
        """The fields that CodeProject.AI adds to every answer."""
        accelerator = (outcome and outcome.accelerator) or "cpu"
        return {
            "code": 200,
            "command": command,
            "moduleId": "inferd",
            "processedBy": self._host.manifest.node.name,
            "executionProvider": accelerator.partition(":")[0].upper(),
            "canUseGPU": False,
        }

    def _detectors(self) -> dict[str, ModelInfo]:
        require_models(self._host)
        infos = {name: self._host.model_info(name) for name in self._host.workload.models}
        return {name: info for name, info in infos.items() if info and info.task == "detect" and any(info.labels)}

    def _choose(self, custom: str | None) -> str:
        detectors = self._detectors()
        if custom is None:
            general = [name for name, info in detectors.items() if "person" in info.labels]
            if not detectors:
                raise HttpError(Status.UNKNOWN_MODEL, "this node serves no `detect` model with labels. Add one.")
            return (general or [*detectors])[0]
        if custom not in detectors and (info := self._host.model_info(custom)):
            why = "has no labels. Add `labels` to it" if info.task == "detect" else "finds no boxes. Use /infer/"
            raise HttpError(Status.BAD_REQUEST, f"model {custom} {why}.")
        return custom  # the router explains one that is unknown or failed to load

    async def _read(self, request: web.Request) -> _FormFields:
        form = _FormFields(self._access.admits(request))
        try:
            async with self._uploads.receiving() as upload:
                if request.content_type == "multipart/form-data" and request.can_read_body:
                    await self._read_parts(request, upload, form)
                elif request.content_type == "application/x-www-form-urlencoded":
                    query = await upload.read(request.content.readany, _FIELD_BYTES, form.admitted)
                    for name, value in parse_qsl(query.decode(errors="replace")):
                        self._take(form, name, value)
        except BodyTooLarge:
            raise HttpError(Status.BAD_REQUEST, f"a form field is over {_FIELD_BYTES} bytes. {_HOW_TO_SEND}") from None
        except (ValueError, RuntimeError, LookupError, AssertionError):  # the ways in which aiohttp rejects a form
            raise HttpError(Status.BAD_REQUEST, f"the form is cut short or malformed. {_HOW_TO_SEND}") from None
        if not form.admitted:
            raise self._refusal()
        self._locked_out.mended()
        return form

    def _refusal(self) -> HttpError:
        self._locked_out.happened(
            "http: a DeepStack client has no token, or a wrong one, and may take that for an empty scene. "
            "If it is Frigate, put the token in its URL as the password."
        )
        return unauthorized("as `api_key`, or as a Basic password")

    async def _read_parts(self, request: web.Request, upload: Upload, form: _FormFields) -> None:
        parts = await request.multipart()
        for _ in range(_MOST_FIELDS + 1):
            if (part := await parts.next()) is None:
                return
            if not isinstance(part, BodyPartReader):
                break
            chunks, name = partial(_next_chunk, part), (part.name or "").lower()
            if name != "image":
                value = await upload.read(chunks, _FIELD_BYTES, form.admitted)
                self._take(form, name, value.decode(errors="replace"))
            elif form.image is None:
                form.image = await self._read_image(upload, part, form.admitted)
            else:
                break
        error = f"the form has two pictures, nested parts, or over {_MOST_FIELDS} fields."
        raise HttpError(Status.BAD_REQUEST, f"{error} {_HOW_TO_SEND}")

    async def _read_image(self, upload: Upload, part: BodyPartReader, admitted: bool) -> bytes:
        try:
            return await upload.read(partial(_next_chunk, part), self._uploads.most_bytes, admitted)
        except BodyTooLarge:
            error = f"the picture is over `limits.max_payload_mb` of {self._host.manifest.limits.max_payload_mb:g}."
            raise HttpError(Status.TOO_LARGE, f"{error} Send less, or raise the limit.") from None

    def _take(self, form: _FormFields, name: str, value: str) -> None:
        if name == "min_confidence":
            form.min_confidence = value
        elif name == "api_key" and not form.admitted:
            if not self._access.accepts(value):
                raise self._refusal()
            form.admitted = True


async def _next_chunk(part: BodyPartReader) -> bytes:
    """Empty only at the part's end, which `read_chunk` does not promise."""
    while not (chunk := await part.read_chunk(_CHUNK_BYTES)) and not part.at_eof():
        pass
    return chunk


def _options(min_confidence: str) -> Options | None:
    if not min_confidence.strip():
        return None
    try:
        threshold = float(min_confidence.replace(",", "."))  # Windows clients write numbers in their own locale
    except ValueError:
        threshold = -1
    if not 0 <= threshold <= 1:
        raise HttpError(Status.BAD_REQUEST, f"`min_confidence` is {excerpt(min_confidence)}. Give one from 0 to 1.")
    return Options(threshold=threshold)
