"""The daemon's way into the HTTP server, which needs the `http` extra."""

from inferd.core.feature import Feature
from inferd.core.host import Host
from inferd.mqtt.connection import Connection
from inferd.util.extras import require_extra


def create(host: Host, control: Connection) -> Feature:
    require_extra("http", "the `http` section")
    from inferd.web.server import HttpServer

    return HttpServer(host, control)
