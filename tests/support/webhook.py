"""A web server that notes what is POSTed to it."""

import json
import time

from tests.support.http_server import HttpServer


class Webhook(HttpServer):
    """`answers` holds the next statuses, each with its headers and its delay. After those it gives 204."""

    def __init__(self):
        super().__init__()
        self.answers, self.requests = [], []
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def taken(self):
        """Without repeats."""
        bodies = (json.loads(request.body) for request in self.requests if request.status < 300)
        return [*{body["id"]: body for body in bodies}.values()]

    def _serve(self, request):
        request.body, request.at = request.rfile.read(int(request.headers["Content-Length"])), time.monotonic()
        request.status, headers, delay_s = self.answers.pop(0) if self.answers else (204, {}, 0)
        self.requests.append(request)
        time.sleep(delay_s)
        request.send_response(request.status)
        for header in headers.items():
            request.send_header(*header)
        request.end_headers()
