"""The Open Inference Protocol's routes under `/v2`, with Triton's `config`."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web

from inferd import __version__
from inferd.core.host import Host
from inferd.core.jobs import Outcome
from inferd.core.model_info import ModelInfo, TensorInfo
from inferd.errors import InferenceError, Status, excerpt
from inferd.util.futures import called_back
from inferd.util.spelling import suggestion
from inferd.web.limits import Uploads
from inferd.web.open_tensors import DATATYPES, Translated, read_request, write_reply
from inferd.web.responses import HttpError, json_response, require_models

_JSON_LENGTH = "Inference-Header-Content-Length"
_NOT_READY = HTTPStatus.BAD_REQUEST  # as the protocol has it


class OpenInference:
    def __init__(self, host: Host, uploads: Uploads) -> None:
        self._host, self._uploads = host, uploads

    def routes(self) -> list[web.RouteDef]:
        routes = [web.get("/v2", _server), web.get("/v2/health/live", _live), web.get("/v2/health/ready", self._ready)]
        for model in ("/v2/models/{model}", "/v2/models/{model}/versions/1"):
            routes += [web.get(model, self._metadata), web.get(f"{model}/ready", self._ready)]
            routes += [web.get(f"{model}/config", self._config), web.post(f"{model}/infer", self._infer)]
        return [*routes, web.post("/v2/repository/index", self._index)]

    async def _ready(self, request: web.Request) -> web.Response:
        name = request.match_info.get("model")
        names = [name] if name else self._host.workload.models
        is_ready = bool(names) and all(map(self._host.servable, names))
        fields = {"ready": is_ready} | ({"name": name} if name else {"live": is_ready})
        return json_response(fields, HTTPStatus.OK if is_ready else _NOT_READY)

    async def _index(self, request: web.Request) -> web.Response:
        states = {name: "READY" if self._host.servable(name) else "UNAVAILABLE" for name in self._host.workload.models}
        return json_response([{"name": name, "state": state} for name, state in states.items()])

    async def _metadata(self, request: web.Request) -> web.Response:
        def listed(tensors: Sequence[TensorInfo]) -> list[dict[str, Any]]:
            return [{"name": it.name, "datatype": DATATYPES[it.dtype], "shape": it.shape} for it in tensors]

        name, info = self._model(request)
        sides = {"inputs": listed(info.inputs), "outputs": listed(info.outputs)}
        return json_response({"name": name, "platform": "inferd", "versions": ["1"]} | sides)

    async def _config(self, request: web.Request) -> web.Response:
        def listed(tensors: Sequence[TensorInfo]) -> list[dict[str, Any]]:
            kinds = {dtype: datatype.replace("BYTES", "STRING") for dtype, datatype in DATATYPES.items()}
            return [{"name": it.name, "data_type": f"TYPE_{kinds[it.dtype]}", "dims": it.shape} for it in tensors]

        name, info = self._model(request)
        names = {number: label or str(number) for number, label in enumerate(info.labels)}
        notes = info.ultralytics | ({"names": names} if names else {})  # Ultralytics reads it as a Python literal
        sides = {"input": listed(info.inputs), "output": listed(info.outputs)}
        parameters = {"metadata": {"string_value": repr(notes)}}
        return json_response(
            {"name": name, "platform": "inferd", "max_batch_size": 0, "parameters": parameters} | sides
        )

    async def _infer(self, request: web.Request) -> web.Response:
        self._model(request)
        (body, skipped), stated = await self._uploads.body(request), request.headers.get(_JSON_LENGTH)
        if skipped:
            raise HttpError(Status.TOO_LARGE, "the body is over `limits.max_payload_mb`. Send less, or raise that.")
        if stated is not None and not (re.fullmatch(r"[0-9]{1,10}", stated) and int(stated) <= len(body)):
            raise HttpError(Status.BAD_REQUEST, f"{_JSON_LENGTH} is not within the body. Give the JSON's length.")
        name, info = self._model(request)
        try:
            has_head = bool(self._host.workload.models[name].head)
            asked = read_request(body, None if stated is None else int(stated), info, has_head)
            outcome = await self._run(name, asked)
            if asked.keys.get("open") and "already open" in (outcome.error or ""):  # a sequence may begin again
                outcome = await self._run(name, asked._replace(keys=asked.keys | {"open": False, "reset": True}))
            if not outcome.ok:
                raise HttpError(outcome.status, outcome.error or outcome.status)
            header, tails = write_reply(asked, outcome, name)
        except InferenceError as error:
            raise HttpError(error.status, str(error)) from None
        if not tails:
            return web.Response(body=header, content_type="application/json")
        return web.Response(body=b"".join([header, *tails]), headers={_JSON_LENGTH: str(len(header))})

    async def _run(self, model: str, asked: Translated) -> Outcome:
        payload = (msgspec.msgpack if asked.is_packed else msgspec.json).encode(asked.keys)
        outcome: Outcome = await called_back(lambda done: self._host.requests.request(model, payload, done))
        return outcome

    def _model(self, request: web.Request) -> tuple[str, ModelInfo]:
        require_models(self._host)
        name, models = request.match_info["model"], self._host.workload.models
        if name not in models:
            raise HttpError(Status.UNKNOWN_MODEL, f"this node has no model {excerpt(name)}. {suggestion(name, models)}")
        if (info := self._host.model_info(name)) is None:
            raise HttpError(Status.UNAVAILABLE, f"model {name} has not loaded. See the node's problems.")
        return name, info


async def _server(request: web.Request) -> web.Response:
    extensions = ["binary_tensor_data", "model_configuration", "sequence"]
    return json_response({"name": "inferd", "version": __version__, "extensions": extensions})


async def _live(request: web.Request) -> web.Response:
    return json_response({"live": True})
