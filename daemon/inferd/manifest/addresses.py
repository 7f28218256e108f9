"""URLs, listening addresses and topic filters. No message here repeats a URL, since it may hold a password."""

import ipaddress
import re
from urllib.parse import SplitResult, urlsplit

BROKER_SCHEMES = ("mqtt", "mqtts", "ws", "wss", "embedded")
_BAD_PORT = "has a wrong host or port. Use a port from 1 to 65535, and percent-encode '/', '?' and '#' in a password."
_CUT_PASSWORD = (
    "seems to have '#', '/' or '?' in its password, which cuts the URL short. "
    "Move the password to `password_file`, or write those as %23, %2F and %3F. An '@' in a path is %40."
)
_UP_TO_A_HOST = re.compile(r"[^=@]*@[\w\[]")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def split_url(url: str) -> SplitResult | None:
    """The parts of a URL, or None unless its host and any port are well formed."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        return parts if host and b" " not in host and parts.port != 0 else None
    except ValueError:
        return None


def listen_address(listen: str) -> tuple[str, int] | None:
    """The host and port of `http.listen`, or None if it is not of that form."""
    parts = split_url(f"//{listen}")
    if parts and parts.hostname and parts.port and parts.netloc == listen and "@" not in listen:
        return parts.hostname, parts.port
    return None


def broker_url_fault(url: str) -> str | None:
    scheme, slashes, _ = url.lower().partition("://")
    if not slashes or scheme not in BROKER_SCHEMES:
        return "is not a broker's URL. Write mqtt://HOST:PORT, or use mqtts://, ws://, wss:// or embedded://."
    if "@" in url:
        return "has a login in it. Put that in the `mqtt` section, as `username` and `password_file`."
    if not (parts := split_url(url)):
        return "has a wrong host or port. Write mqtt://HOST:PORT, with a port from 1 to 65535."
    if scheme == "embedded" and not is_loopback(parts.hostname or ""):
        return "the embedded broker has no logins, so it listens on loopback only. Use 127.0.0.1, or run Mosquitto."
    if not scheme.startswith("ws") and (parts.path.strip("/") or parts.query or parts.fragment):
        return "has something after its host and port. Remove that; topics start with `mqtt.prefix`."
    return None


def own_broker_fault(url: str) -> str | None:
    """Of a broker besides the node's."""
    if url.lower().startswith("embedded:"):
        return "cannot be embedded, as only the node's own can. Run Mosquitto, and write mqtt://HOST:PORT."
    return "has a login in it. Put that in `username` and `password_file`." if "@" in url else broker_url_fault(url)


def source_url_fault(url: str) -> str | None:
    if url.startswith("mqtt://"):
        return "names a broker. Write mqtt:TOPIC, and give any other broker as `broker`, in `sources`."
    if url.startswith("mqtt:"):
        return topic_filter_fault(url.removeprefix("mqtt:"))
    if url.startswith("picam:") and not re.fullmatch("picam:[0-9]{1,2}", url):
        return "names no camera. Write picam:0, or a number from `rpicam-vid --list-cameras`."
    if url == "alsa:":
        return "names no device. Write alsa:default, or a name from `arecord -L`."
    if "://" not in url or url.startswith("file://"):
        return None
    if not (parts := split_url(url)):
        return _BAD_PORT
    return _CUT_PASSWORD if _password_is_cut(url, parts) else None


def _password_is_cut(url: str, parts: SplitResult) -> bool:
    """In admin:1234#ab@camera, the login passes for a host and a port. But a path or a query may hold an '@' too."""
    rest = url.partition(parts.netloc)[2]
    could_be_host = "." in (host := parts.hostname or "") or ":" in host or host == "localhost"
    return "@" in parts.fragment or (":" in parts.netloc and not could_be_host and bool(_UP_TO_A_HOST.match(rest)))


def topic_filter_fault(topic_filter: str) -> str | None:
    levels = topic_filter.split("/")
    if not topic_filter or len(topic_filter.encode()) > 65535 or not topic_filter.isprintable():
        return "is not a topic. Give one such as plant/+/vibration."
    if "#" in levels[:-1] or any(len(level) > 1 and {"+", "#"} & set(level) for level in levels):
        return "misplaces a wildcard. Make '+' a whole level, and '#' the whole last level."
    return None
