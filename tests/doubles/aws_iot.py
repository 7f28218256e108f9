"""Mosquitto behind a proxy that adds two habits of AWS IoT, as its developer guide describes them."""

import contextlib
import socket
import threading

from tests.support.broker import Broker, free_port

MOST_PAYLOAD = 131_072


def _length(number):
    return bytes([number & 127 | 128 * (number > 127)]) + (_length(number >> 7) if number > 127 else b"")


def _read_length(read):
    byte = read(1)[0]
    return byte & 127 | (_read_length(read) << 7 if byte > 127 else 0)


class AwsIot(Broker):
    """It announces packets of 149,504 bytes and hangs up on a payload over 128 KB. `x/#` does not match `x`.

    Clients of MQTT 5 connect to `strict_url`. With `says_why`, a DISCONNECT comes before the hang-up.
    """

    def __init__(self, folder, says_why):
        super().__init__(folder, "max_packet_size 149504\nlog_type subscribe")
        self.hang_ups, self._says_why = 0, says_why
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.strict_url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.stop()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                server, writing = socket.create_connection(("127.0.0.1", self.port)), threading.Lock()
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._carry, args=(*ends, writing), daemon=True).start()

    def _carry(self, source, sink, from_client, writing):
        with contextlib.suppress(OSError, IndexError), source.makefile("rb") as stream:
            while first := stream.read(1):
                body = stream.read(_read_length(stream.read))
                if from_client and first[0] >> 4 == 3 and self._payload_size(first[0], body) > MOST_PAYLOAD:
                    self.hang_ups += 1
                    with writing:
                        source.sendall(b"\xe0\x01\x95" * self._says_why)
                    break
                if from_client and first[0] >> 4 in (8, 10):  # one filter, and no properties
                    topic_filter = body[5 : 5 + int.from_bytes(body[3:5])]
                    strict = topic_filter.replace(b"/#", b"/+/#")
                    body = body[:3] + len(strict).to_bytes(2) + strict + body[5 + len(topic_filter) :]
                with contextlib.nullcontext() if from_client else writing:
                    sink.sendall(first + _length(len(body)) + body)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _payload_size(first, body):
        properties = 2 + int.from_bytes(body[:2]) + 2 * bool(first & 6)
        return len(body) - properties - 1 - body[properties]
