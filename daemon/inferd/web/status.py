"""The status page: its files, and the state that it polls. Nothing under `/page/` is an API."""

from functools import partial
from importlib import resources
from pathlib import PurePath

from aiohttp import web

from inferd.core.host import Host
from inferd.mqtt.connection import Connection
from inferd.web.answers import json_response
from inferd.web.history import History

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
        return [*files, web.get("/page/state", self._state)]

    async def _state(self, request: web.Request) -> web.Response:
        host = self._host
        infos = {name: host.model_info(name) for name in host.workload.models}
        return json_response(
            {
                "node": host.manifest.node.name,
                "info": host.info(),
                "metrics": host.metrics(),
                "broker_problem": self._control.problem,
                "history": self._history.series(),
                "picture_models": [name for name, info in infos.items() if info and info.takes == "picture"],
            }
        )


async def _file(content: bytes, kind: str, request: web.Request) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8")
