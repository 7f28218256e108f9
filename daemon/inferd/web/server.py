"""The listening socket, what every request passes through, and `POST /infer/MODEL[/ID]`."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from inferd.core.feature import Feature
from inferd.core.host import Host
from inferd.core.jobs import Outcome
from inferd.errors import SetupError, Status
from inferd.manifest.addresses import listen_address
from inferd.manifest.document import Manifest
from inferd.mqtt.connection import Connection
from inferd.protocol.replies import encode_brief, reply_for
from inferd.util.futures import called_back
from inferd.util.outgoing import gather_writes
from inferd.web import deepstack
from inferd.web.access import Access, read_token, unauthorized
from inferd.web.events import EventRoutes
from inferd.web.history import History
from inferd.web.limits import HttpConnection, OpenConnections, Uploads
from inferd.web.metrics import HEALTH, MetricsRoutes
from inferd.web.open_inference import OpenInference
from inferd.web.repeats import Respond
from inferd.web.responses import CODES, HttpError, json_response, require_models
from inferd.web.status import FILES, StatusPage

log = logging.getLogger(__name__)
_DRAIN_S = 15.0
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; media-src blob:; "
        "connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "inferd",
}
_PUBLIC = frozenset([HEALTH, *FILES])  # these tell nothing of the node but its health


class HttpServer(Feature):
    def __init__(self, host: Host, control: Connection) -> None:
        spec = host.manifest.http
        assert spec is not None
        self._host, self._listen = host, spec.listen
        self._token_file = spec.token_file
        self._access = Access(spec.token_file and read_token(spec.token_file))
        self._history = History(time.monotonic)
        self._connections = OpenConnections()
        self._listener: asyncio.Server | None = None
        self._uploads, app = Uploads(host.manifest.limits), web.Application(middlewares=[self._serve])
        app.add_routes([web.post("/infer/{model}", self._infer), web.post("/infer/{model}/{id:.*}", self._infer)])
        app.add_routes(deepstack.DeepStack(host, self._access, self._uploads).routes())
        app.add_routes(OpenInference(host, self._uploads).routes())
        app.add_routes(MetricsRoutes(host, control, self._history).routes())
        app.add_routes(EventRoutes(host).routes())
        app.add_routes(StatusPage(host, control, self._history).routes())
        self._runner = web.AppRunner(app, shutdown_timeout=_DRAIN_S)

    async def start(self) -> None:
        await self._runner.setup()
        server, address = self._runner.server, listen_address(self._listen)
        assert server is not None and address is not None
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                lambda: HttpConnection(server, self._connections), *address
            )
        except OSError as error:
            await self._runner.cleanup()
            cause = (error.strerror or str(error)).rpartition(": ")[2]
            raise SetupError(f"cannot listen on {self._listen}: {cause}. Check `http.listen`.") from None
        self._host.requests.observe(self._history.observe)
        self._host.watch(self._follow_models)
        self._follow_models()
        log.info("the status page is at http://%s/", self._listen)

    async def stop(self) -> None:
        """Requests that have arrived whole get their answers."""
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        for connection in [one for one in self._connections.served if one.receiving]:
            connection.drop()
        for refusal in [*self._connections.refused]:
            refusal.drop()
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                while any(connection.repeating for connection in self._connections.served):
                    await asyncio.sleep(0.005)
        await self._runner.cleanup()

    def reloading(self, fresh: Manifest | None) -> None:
        """A token loses its power at once, whatever becomes of the reload."""
        self._token_file = (fresh.http.token_file if fresh and fresh.http else None) or self._token_file
        if self._token_file:
            token = problem = None
            try:
                token = read_token(self._token_file)
            except SetupError as error:
                problem = f"web: every client is refused, because {error} Then reload."
            self._access.require(token)
            self._host.report("web token", problem)

    def _follow_models(self) -> None:
        self._history.follow(self._host.workload.models)

    @web.middleware
    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, HttpConnection)
        connection.begin(request)
        try:
            self._admit(request)
            response = await handler(request)
        except HttpError as refused:
            response = _error_response(request, refused)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            allowed = error.headers.get(hdrs.ALLOW)
            sentence = (
                f"this route takes {allowed}." if allowed else "there is no such route. See docs/reference/http.md."
            )
            response = _error_response(request, HttpError(Status.BAD_REQUEST, sentence, error.status))
            if allowed:
                response.headers[hdrs.ALLOW] = allowed
        finally:
            connection.end()
        response.headers.update(_HEADERS)
        return response

    def _admit(self, request: web.Request) -> None:
        path = request.rel_url.raw_path  # as written, so that no other spelling of a route passes for a public one
        self._access.check_site(request, public=path in _PUBLIC)
        # DeepStack's routes look for the token themselves, since it comes inside the form.
        if not (path in _PUBLIC or path.startswith(deepstack.PREFIX) or self._access.admits(request)):
            raise unauthorized("as `Authorization: Bearer TOKEN`")

    async def _infer(self, request: web.Request) -> web.Response:
        """A request and its reply, exactly as they are on MQTT."""
        model, request_id = request.match_info["model"], request.match_info.get("id")
        arrived, code = time.monotonic(), None
        assert isinstance(request.protocol, HttpConnection)
        request.protocol.repeatable = partial(self._repeat, self._access.changes, model, request_id)
        try:
            require_models(self._host)
            payload, skipped = await self._uploads.body(request)
            arrived, serve = time.monotonic(), self._host.requests.request
            outcome: Outcome = await called_back(lambda done: serve(model, payload, done, skipped_bytes=skipped))
        except HttpError as refused:
            outcome, code = Outcome(refused.status, str(refused), release=self._host.workload.release), refused.code
        kind, reply = self._reply(model, request_id, arrived, outcome)
        return web.Response(body=reply, status=code or CODES[outcome.status], content_type=kind)

    def _repeat(self, token_changes: int, model: str, request_id: str | None, payload: bytes, respond: Respond) -> bool:
        if token_changes != self._access.changes or self._listener is None or not self._host.workload.models:
            return False
        arrived = time.monotonic()

        def done(outcome: Outcome) -> None:
            respond(CODES[outcome.status], *self._reply(model, request_id, arrived, outcome))

        gather_writes()
        self._host.requests.request(model, payload, done)
        return True

    def _reply(self, model: str, request_id: str | None, arrived: float, outcome: Outcome) -> tuple[str, bytes]:
        """Its content type, and itself."""
        kind = "application/msgpack" if outcome.packed else "application/json"
        if request_id is not None and request_id.rpartition("/")[2] == "brief":
            return kind, encode_brief(outcome)
        total_ms = (time.monotonic() - arrived) * 1000
        return kind, bytes(reply_for(outcome, request_id, self._host.manifest.node.name, model, total_ms))


def _error_response(request: web.Request, refused: HttpError) -> web.Response:
    if request.path.startswith(deepstack.PREFIX):
        response = deepstack.failure(refused)
    else:
        response = json_response({"status": refused.status, "error": str(refused)}, refused.code)
    if refused.code == HTTPStatus.UNAUTHORIZED:
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    return response
