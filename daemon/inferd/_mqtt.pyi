from collections.abc import Callable
from typing import Any

def split_packets(
    data: memoryview, packets: list[Any], version_5: bool, max_payload: int, message_type: Callable[..., Any], /
) -> tuple[int, int, int]:
    """Append the whole packets in `data`: a `message_type` for each PUBLISH, and the bytes of any other.

    Gives the bytes used, the size of the incomplete packet after them if that is known, and how many bytes of an
    oversized last message are still to be skipped. Raises `ValueError` if `data` is not MQTT.
    """

def publish_header(
    topic: bytes, payload_length: int, packet_id: int, retain: bool, properties: bytes, again: bool = False, /
) -> bytes:
    """A PUBLISH up to its payload. A packet id means QoS 1, `again` sets DUP, and MQTT 3.1.1 has no `properties`."""

def json_reply(
    status: str,
    request_id: str | None,
    node: str | None,
    model: str,
    accelerator: str | None,
    model_sha: str | None,
    error: str | None,
    queue_ms: float,
    prepare_ms: float,
    infer_ms: float,
    total_ms: float,
    release: int,
    body: bytes | memoryview,
    /,
) -> bytes:
    """The fields of `protocol.replies.envelope`, followed by those of `body`, which is a JSON object or empty."""
