"""The status page: its files, and the state that it polls. Nothing under `/page/` is an API."""

import time
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import partial
from http import HTTPStatus
from importlib import resources
from pathlib import PurePath
from typing import Any

import msgspec
from aiohttp import web

from inferd.core.host import Host
from inferd.core.stream_view import StreamView
from inferd.manifest.streams import StreamSpec
from inferd.mqtt.connection import Connection
from inferd.protocol.topics import node_root
from inferd.web.history import History
from inferd.web.recent_events import RecentEvents
from inferd.web.responses import json_response

_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
FILES = {
    "/" if file.name == "index.html" else f"/page/{file.name}": file
    for file in (resources.files("inferd.web") / "page").iterdir()
    if PurePath(file.name).suffix in _KINDS
}


class StatusPage:
    def __init__(self, host: Host, control: Connection, history: History) -> None:
        self._host, self._control, self._history = host, control, history
        self._events = RecentEvents(host)

    def routes(self) -> list[web.RouteDef]:
        files = [
            web.get(path, partial(_file, file.read_bytes(), _KINDS[PurePath(file.name).suffix]))
            for path, file in FILES.items()
        ]
        return [*files, web.get("/page/state", self._state), web.get("/page/streams/{stream}", self._frame)]

    async def _state(self, request: web.Request) -> web.Response:
        host, events = self._host, await self._events.latest(self._host.streams.values())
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
                "streams": [*_cards(host.streams, pictures)],
                "events": events,
            }
        )

    async def _frame(self, request: web.Request) -> web.Response:
        """A clean frame together with its own result, unless the page has `seen` that one."""
        view, sender = self._host.streams.get(request.match_info["stream"]), request.query.get("sender")
        if view is None or (result := view.latest(sender)) is None or _frame_id(result) == request.query.get("seen"):
            return web.Response(status=HTTPStatus.NO_CONTENT)
        if (still := await view.still(sender)) is None:
            return web.Response(status=HTTPStatus.NO_CONTENT)
        age_s = max(0.0, time.time() - datetime.fromisoformat(still.result["time"]).timestamp())
        fields = {"jpeg": still.jpeg, "result": still.result, "trails": still.trails}
        return json_response(fields | {"frame": _frame_id(still.result), "age_s": age_s})


def _cards(views: Mapping[str, StreamView], picture_models: Collection[str]) -> Iterator[dict[str, Any]]:
    for name, view in views.items():
        for sender, state in (view.states() or {None: {}}).items():
            latest = view.latest(sender) or {}
            yield {
                "stream": name,
                "sender": sender,
                "model": view.spec.model,
                "pictures": view.spec.model in picture_models,
                "health": state.get("source_health", view.health),
                "problem": state.get("problem") or (view.problem if sender is None else None),
                "frames": view.counters_of(sender).frames,
                "frame": _frame_id(latest) if latest else None,
                "areas": _areas(view.spec),
                "state": state,
                "best": next(iter(latest.get("classes", ())), None),
                "score": latest.get("score"),
            }


def _frame_id(result: Mapping[str, Any]) -> str:
    return f"{result['boot']}-{result['seq']}"


def _areas(spec: StreamSpec) -> dict[str, Any]:
    return {"zones": [*spec.zones.items()], "lines": [*spec.lines.items()], "ignore": spec.ignore, "crop": spec.crop}


async def _file(content: bytes, kind: str, request: web.Request) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8")
