"""The notifications that systemd expects of a `Type=notify` service. Without systemd they go nowhere."""

import contextlib
import os
import socket


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "\n".join(" ".join(assignment.splitlines()) for assignment in assignments)
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(message.encode(errors="replace"), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_interval_s() -> float | None:
    """How often to feed the watchdog, if it watches this process."""
    if "WATCHDOG_USEC" not in os.environ or os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return None
    return int(os.environ["WATCHDOG_USEC"]) / 4e6
