"""The listening socket, and what every request passes through."""

import asyncio
import logging
import time
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from inferd.core.errors import SetupError, Status
from inferd.core.host import Host
from inferd.manifest.addresses import listen_address
from inferd.mqtt.connection import Connection
from inferd.web import deepstack
from inferd.web.access import Access, read_token, unauthorized
from inferd.web.answers import Refusal, json_response
from inferd.web.clients import Client
from inferd.web.history import History
from inferd.web.infer import Infer
from inferd.web.metrics import HEALTH, Metrics
from inferd.web.status import FILES, StatusPage
from inferd.web.uploads import Uploads

log = logging.getLogger(__name__)
_DRAIN_S = 15.0
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "inferd",
}
_PUBLIC = frozenset([HEALTH, *FILES])  # these tell nothing of the node but its health


class Server:
    def __init__(self, host: Host, control: Connection) -> None:
        spec = host.manifest.http
        assert spec is not None
        self._host, self._listen = host, spec.listen
        self._access = Access(spec.token_file and read_token(spec.token_file))
        self._history = History(time.monotonic)
        self._clients: dict[Client, None] = {}
        self._listener: asyncio.Server | None = None
        uploads, app = Uploads(host.manifest.limits), web.Application(middlewares=[self._serve])
        app.add_routes(Infer(host, uploads).routes())
        app.add_routes(deepstack.DeepStack(host, self._access, uploads).routes())
        app.add_routes(Metrics(host, control, self._history).routes())
        app.add_routes(StatusPage(host, control, self._history).routes())
        self._runner = web.AppRunner(app, shutdown_timeout=_DRAIN_S)

    async def start(self) -> None:
        await self._runner.setup()
        server, address = self._runner.server, listen_address(self._listen)
        assert server is not None and address is not None
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                lambda: Client(server, self._clients), *address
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
        for client in [*self._clients]:
            if client.receiving:
                client.drop()
        await self._runner.cleanup()

    def info(self) -> dict[str, object]:
        return {}

    def _follow_models(self) -> None:
        self._history.follow(self._host.workload.models)

    @web.middleware
    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        client = request.protocol
        assert isinstance(client, Client)
        client.begin(request)
        try:
            self._admit(request)
            response = await handler(request)
        except Refusal as refusal:
            response = _refused(request, refusal)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            allowed = error.headers.get(hdrs.ALLOW)
            sentence = f"this route takes {allowed}." if allowed else "there is no such route. See docs/http.md."
            response = _refused(request, Refusal(Status.BAD_REQUEST, sentence, error.status))
            if allowed:
                response.headers[hdrs.ALLOW] = allowed
        finally:
            client.end()
        response.headers.update(_HEADERS)
        return response

    def _admit(self, request: web.Request) -> None:
        path = request.rel_url.raw_path  # as written, so that no other spelling of a route passes for a public one
        self._access.check_site(request, public=path in _PUBLIC)
        # DeepStack's routes look for the token themselves, since it comes inside the form.
        if not (path in _PUBLIC or path.startswith(deepstack.PREFIX) or self._access.admits(request)):
            raise unauthorized("as `Authorization: Bearer TOKEN`")


def _refused(request: web.Request, refusal: Refusal) -> web.Response:
    if request.path.startswith(deepstack.PREFIX):
        response = deepstack.failure(refusal)
    else:
        response = json_response({"status": refusal.status, "error": str(refusal)}, refusal.code)
    if refusal.code == HTTPStatus.UNAUTHORIZED:
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    return response
