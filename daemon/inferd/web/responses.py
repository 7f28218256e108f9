"""What the routes share: a status as an HTTP code, errors, and JSON."""

from http import HTTPStatus

import msgspec
from aiohttp import web

from inferd.core.host import Host
from inferd.errors import Status

CODES: dict[str, HTTPStatus] = {
    Status.OK: HTTPStatus.OK,
    Status.BAD_REQUEST: HTTPStatus.BAD_REQUEST,
    Status.TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Status.UNKNOWN_MODEL: HTTPStatus.NOT_FOUND,
    Status.UNKNOWN_SESSION: HTTPStatus.NOT_FOUND,
    Status.OVERLOADED: HTTPStatus.SERVICE_UNAVAILABLE,
    Status.DEADLINE_EXCEEDED: HTTPStatus.SERVICE_UNAVAILABLE,
    Status.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    Status.WORKER_FAILED: HTTPStatus.SERVICE_UNAVAILABLE,
    Status.MODEL_ERROR: HTTPStatus.INTERNAL_SERVER_ERROR,
    Status.OUT_OF_MEMORY: HTTPStatus.INTERNAL_SERVER_ERROR,
}


class HttpError(Exception):
    """A request is turned away. `code` is for where HTTP has a closer word than the status."""

    def __init__(self, status: str, error: str, code: int | None = None) -> None:
        super().__init__(error)
        self.status, self.code = status, int(code or CODES[status])


def json_response(fields: object, code: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=msgspec.json.encode(fields), status=code, content_type="application/json")


def require_models(host: Host) -> None:
    """The port opens before the models load, and until then no name is unknown."""
    if not host.workload.models:
        raise HttpError(Status.UNAVAILABLE, "the node has no models loaded yet. Try again.")
