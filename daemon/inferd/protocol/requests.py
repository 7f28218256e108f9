"""A request as a worker reads it."""

from typing import Any

from msgspec import Struct

from inferd.core.jobs import Frame, Options, Payload

NO_OPTIONS = Options()


class Request(Struct, gc=False):
    """At most one of `picture`, `audio`, `raw` and `inputs` is set."""

    picture: Payload | Frame | None = None  # a picture file's bytes (or bytes that are no known file), or a frame
    audio: Payload | None = None  # a WAV file
    raw: Payload | None = None  # the only input's own bytes
    inputs: Any = None
    options: Options = NO_OPTIONS  # the request's own keys over the job's; None still means the manifest's
    signature: str | None = None
    outputs: list[str | int] | None = None
    dequantize: bool = True
    box_format: str = "corners"
    invoke: bool = True
    reset: bool = False
