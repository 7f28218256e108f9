"""The sections that belong to one machine. No release can change them. Paths are absolute once loaded."""

from typing import Literal

from msgspec import Struct


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class NodeSpec(Section, frozen=True, kw_only=True):
    name: str = ""  # the loader fills in the host name
    group: str | None = None
    pools: tuple[str, ...] = ()
    state_dir: str = ""  # the loader fills in $STATE_DIRECTORY or the XDG state folder


class Tls(Section, frozen=True, kw_only=True):
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class MqttSpec(Section, frozen=True, kw_only=True):
    url: str = "mqtt://127.0.0.1:1883"
    prefix: str = "inferd"
    version: Literal["auto", "5", "3.1.1"] = "auto"
    client_id: str | None = None
    username: str | None = None
    password_file: str | None = None
    tls: Tls | None = None
    reply_topics: tuple[str, ...] | None = None


class Cpu(Section, frozen=True, kw_only=True):
    workers: int | Literal["auto"] = "auto"


class EdgeTpu(Section, frozen=True, kw_only=True):
    library: str = "libedgetpu.so.1"
    runtime_dir: str | None = None
    options: dict[str, str] = {}


class Kneron(Section, frozen=True, kw_only=True):
    firmware_dir: str = "/opt/kneron/firmware"


class Delegate(Section, frozen=True, kw_only=True):
    library: str
    options: dict[str, str] = {}


class Accelerators(Section, frozen=True, kw_only=True):
    cpu: Cpu = Cpu()
    edgetpu: EdgeTpu = EdgeTpu()
    kneron: Kneron = Kneron()
    delegates: dict[str, Delegate] = {}


class Limits(Section, frozen=True, kw_only=True):
    """A megabyte is 2**20 bytes."""

    max_payload_mb: float = 16
    max_megapixels: float = 50
    max_tensor_mb: float = 256  # all the tensors of one run
    queue_length: int = 64
    queue_mb: float = 64
    max_sessions: int = 32
    session_idle_s: float = 300
