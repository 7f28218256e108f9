"""`POST /infer/MODEL[/ID]`: a request and its reply, exactly as they are on MQTT."""

import time

from aiohttp import web

from inferd.core.host import Host
from inferd.core.jobs import Outcome
from inferd.protocol.replies import encode_brief, encode_reply, envelope
from inferd.web.answers import CODES, Refusal, outcome_of, require_models
from inferd.web.uploads import Oversize, Uploads


class Infer:
    def __init__(self, host: Host, uploads: Uploads) -> None:
        self._host, self._uploads = host, uploads

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/infer/{model}", self._infer), web.post("/infer/{model}/{id:.*}", self._infer)]

    async def _infer(self, request: web.Request) -> web.Response:
        model, request_id = request.match_info["model"], request.match_info.get("id")
        arrived, code = time.monotonic(), None
        try:
            require_models(self._host)
            payload, skipped = await self._payload(request)
            arrived, serve = time.monotonic(), self._host.requests.request
            outcome = await outcome_of(lambda done: serve(model, payload, done, skipped_bytes=skipped))
        except Refusal as refusal:
            outcome, code = Outcome(refusal.status, str(refusal), release=self._host.workload.release), refusal.code
        if request_id is not None and request_id.rpartition("/")[2] == "brief":
            reply = encode_brief(outcome)
        else:
            node, total_ms = self._host.manifest.node.name, (time.monotonic() - arrived) * 1000
            reply = encode_reply(envelope(outcome, request_id, node, model, total_ms), outcome)
        kind = "application/msgpack" if outcome.packed else "application/json"
        return web.Response(body=reply, status=code or CODES[outcome.status], content_type=kind)

    async def _payload(self, request: web.Request) -> tuple[bytes, int]:
        """The body, or the size of one too large to read."""
        if (declared := request.content_length or 0) > self._uploads.most_bytes:
            return b"", declared
        try:
            async with self._uploads.receiving() as upload:
                return await upload.read(request.content.readany, self._uploads.most_bytes), 0
        except Oversize as oversize:
            return b"", oversize.size
