"""Requests through a broker, from a client light enough to share the cores with what it measures."""

import socket
import time
from dataclasses import dataclass

from inferd.mqtt.packets import LARGEST_PACKET, Message, PacketReader, puback, publish_header
from inferd.protocol.values import read_reply

_CONNECT = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00"  # 3.1.1, a clean session, no keep-alive, no name


@dataclass
class Burst:
    per_second: float
    latencies_ms: list[float]
    results: list[dict]  # in the order asked


class Load:
    def __init__(self, broker, node):
        self._root = f"inferd/nodes/{node}".encode()
        self._socket = socket.create_connection(("127.0.0.1", broker.port), 60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = PacketReader(False, LARGEST_PACKET)
        topic = self._root + b"/result/#"
        for packet in (_CONNECT, b"\x82%c\x00\x01\x00%c%b\x01" % (len(topic) + 5, len(topic), topic)):
            self._socket.sendall(packet)
            self._receive()

    def _receive(self):
        count = self._socket.recv_into(self._reader.space())
        assert count, "the broker closed the connection"
        return [packet for packet in self._reader.packets(count) if isinstance(packet, Message)]

    def burst(self, payloads, in_flight, seconds, qos=0, model=b"m"):
        """Keep `in_flight` requests open for whole passes over the payloads, until `seconds` are over."""
        sent, replies, start = [], {}, time.perf_counter()

        def more():
            return len(sent) % len(payloads) or not sent or time.perf_counter() - start < seconds

        while more() or len(replies) < len(sent):
            while len(sent) - len(replies) < in_flight and more():
                payload, topic = payloads[len(sent) % len(payloads)], b"%b/infer/%b/%d" % (self._root, model, len(sent))
                head = publish_header(topic, len(payload), qos and len(sent) % 65535 + 1, False, b"")
                sent.append(time.perf_counter())
                self._socket.sendall(head + payload)
            for reply in self._receive() if len(replies) < len(sent) else ():
                replies[int(reply.topic.rpartition("/")[2])] = time.perf_counter(), reply.payload
                if reply.qos:
                    self._socket.sendall(puback(reply.packet_id))
        per_second = len(sent) / (time.perf_counter() - start)
        results = [read_reply(replies[number][1]) for number in range(len(sent))]
        assert not (failed := [result for result in results if result["status"] != "ok"]), failed[0]
        return Burst(per_second, [(replies[number][0] - at) * 1000 for number, at in enumerate(sent)], results)

    def close(self):
        self._socket.close()
