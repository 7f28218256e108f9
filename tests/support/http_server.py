"""A web server on loopback, which may be stopped and started again on the same port."""

import contextlib
import http.server
import threading

from tests.support.broker import free_port


class HttpServer:
    """A subclass's `_serve` gets each request."""

    def __init__(self):
        self.port, self._server = free_port(), None

    def start(self):
        serve = self._serve

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(OSError):
                    serve(self)

            def do_POST(self):
                self.do_GET()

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
