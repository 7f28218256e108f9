"""The status page: its files, and the state that it polls. Nothing under `/page/` is an API."""

import time
from datetime import datetime
from functools import partial
from http import HTTPStatus
from importlib import resources
from pathlib import PurePath

import msgspec
from aiohttp import web

from inferd.core.host import Host
from inferd.mqtt.connection import Connection
from inferd.protocol.topics import node_root
from inferd.web.history import History
from inferd.web.responses import json_response
from inferd.web.stream_cards import cards, entry, frame_id

_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
FILES = {
    "/" if file.name == "index.html" else f"/page/{file.name}": file
    for file in (resources.files("inferd.web") / "page").iterdir()
    if PurePath(file.name).suffix in _KINDS
}


class StatusPage:
    def __init__(self, host: Host, control: Connection, history: History) -> None:
        self._host, self._control, self._history = host, control, history

    def routes(self) -> list[web.RouteDef]:
        files = [
            web.get(path, partial(_file, file.read_bytes(), _KINDS[PurePath(file.name).suffix]))
            for path, file in FILES.items()
        ]
        streams = web.get("/page/streams/{stream}", self._frame), web.get("/page/entries/{stream}", self._entry)
        return [*files, web.get("/page/state", self._state), *streams]

    async def _entry(self, request: web.Request) -> web.Response:
        view = self._host.streams.get(request.match_info["stream"])
        return json_response(entry(view.spec)) if view else web.Response(status=HTTPStatus.NO_CONTENT)

    async def _state(self, request: web.Request) -> web.Response:
        host = self._host
        pictures = [
            name for name in host.workload.models if (info := host.model_info(name)) and info.takes == "picture"
        ]
        root = node_root(host.manifest.mqtt.prefix, host.manifest.node.name)
        return json_response(
            {
                "node": host.manifest.node.name,
                "info": host.info(),
                "metrics": host.metrics(),
                "notices": host.notices(),
                "awaits_release": host.manifest.fleet is not None and not host.manifest.models,
                "broker_connected": self._control.connected,
                "broker_problem": self._control.problem,
                "release": msgspec.Raw(self._control.retained(f"{root}/release/status") or b"null"),
                "history": self._history.series(),
                "picture_models": pictures,
                "streams": [*cards(host)],
                "errors": {name: record.last_error for name, record in self._history.models.items()},
                "names_models": bool(host.manifest.models),
                "keeps_events": host.evidence is not None,
            }
        )

    async def _frame(self, request: web.Request) -> web.Response:
        """A clean frame together with its own result, unless the page has `seen` that one."""
        view, sender = self._host.streams.get(request.match_info["stream"]), request.query.get("sender")
        if view is None or (result := view.latest(sender)) is None or frame_id(result) == request.query.get("seen"):
            return web.Response(status=HTTPStatus.NO_CONTENT)
        if (still := await view.still(sender)) is None:
            return web.Response(status=HTTPStatus.NO_CONTENT)
        age_s = max(0.0, time.time() - datetime.fromisoformat(still.result["time"]).timestamp())
        fields = {"jpeg": still.jpeg, "result": still.result, "trails": still.trails}
        return json_response(fields | {"frame": frame_id(still.result), "age_s": age_s})


async def _file(content: bytes, kind: str, request: web.Request) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8")
