"""A web server that notes what is POSTed to it."""

import contextlib
import http.server
import json
import threading
import time

from tests.support.broker import free_port


class Webhook:
    """`answers` holds the next statuses, each with its headers and its delay. After those it gives 204."""

    def __init__(self):
        self.port, self.answers, self.requests, self._server = free_port(), [], [], None
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def taken(self):
        """Without repeats."""
        bodies = (json.loads(request.body) for request in self.requests if request.status < 300)
        return [*{body["id"]: body for body in bodies}.values()]

    def start(self):
        webhook = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.body, self.at = self.rfile.read(int(self.headers["Content-Length"])), time.monotonic()
                self.status, headers, delay_s = webhook.answers.pop(0) if webhook.answers else (204, {}, 0)
                webhook.requests.append(self)
                time.sleep(delay_s)
                with contextlib.suppress(OSError):
                    self.send_response(self.status)
                    for header in headers.items():
                        self.send_header(*header)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server is not None:
            server.shutdown()
            server.server_close()
