"""The sections that belong to one machine. No release can change them. Paths are absolute once loaded."""

from typing import Annotated, Literal

from msgspec import Meta

from inferd.manifest.values import Count, Folder, Library, Name, Positive, Prefix, SecretFile, Section, Text, about


class NodeSpec(Section, frozen=True, kw_only=True):
    """Who this node is. The loader fills in `name` and `state_dir`."""

    name: Annotated[Name, about("The node's level in its topics. Default: the host name")] = ""
    group: Annotated[Name | None, about("The group whose releases the node follows")] = None
    pools: Annotated[tuple[Name, ...], about("The pools whose requests the node shares")] = ()
    state_dir: Annotated[Folder, about("Default: $STATE_DIRECTORY, else the XDG state folder")] = ""
    metrics_interval_s: Annotated[
        Positive | None, about("How often metrics go out. Default: 10, or seldom if idle")
    ] = None
    timezone: Annotated[Text | None, about("Of local times, such as Europe/Berlin. Default: the system's")] = None


class Tls(Section, frozen=True, kw_only=True):
    ca_file: Annotated[SecretFile | None, about("The authority to trust. Default: the system's")] = None
    cert_file: Annotated[SecretFile | None, about("This client's certificate")] = None
    key_file: Annotated[SecretFile | None, about("The certificate's key, unless `cert_file` holds it")] = None


class MqttSpec(Section, frozen=True, kw_only=True):
    """How to reach the broker."""

    url: Annotated[Text, about("mqtt://, mqtts://, ws://, wss:// or embedded://")] = "mqtt://127.0.0.1:1883"
    prefix: Annotated[Prefix, about("The start of every topic")] = "inferd"
    version: Annotated[Literal["auto", "5", "3.1.1"], about("auto tries MQTT 5, then 3.1.1")] = "auto"
    client_id: Annotated[Text | None, about("Default: the node's name. Further connections add a suffix")] = None
    keepalive_s: Annotated[int, Meta(ge=1, le=65535), about("The silence after which the link is tested")] = 30
    username: Annotated[Text | None, about("The user to log in as")] = None
    password_file: Annotated[SecretFile | None, about("A file that holds the password")] = None
    tls: Annotated[Tls | None, about("Certificates. With these, mqtt:// and ws:// use TLS too")] = None
    reply_topics: Annotated[tuple[Text, ...], about("Filters that MQTT 5 response topics must match")] = ("replies/#",)


class CpuSpec(Section, frozen=True, kw_only=True):
    workers: Annotated[
        Annotated[int, Meta(ge=1, le=256)] | Literal["auto"], about("Worker processes. auto: up to one a core")
    ] = "auto"


class EdgeTpuSpec(Section, frozen=True, kw_only=True):
    library: Annotated[Library, about("libedgetpu's name or path")] = "libedgetpu.so.1"
    runtime_dir: Annotated[Folder | None, about("A folder with the tflite_runtime that matches the library")] = None
    options: Annotated[dict[str, str], about("Passed to libedgetpu as typed")] = {}


class HailoSpec(Section, frozen=True, kw_only=True):
    runtime_dir: Annotated[Folder | None, about("The folder of `hailo_platform`. Default: Debian's")] = None


class KneronSpec(Section, frozen=True, kw_only=True):
    firmware_dir: Annotated[Folder, about("The folder of Kneron's firmware")] = "/opt/kneron/firmware"
    runtime_dir: Annotated[Folder | None, about("A folder with Kneron's `kp` package")] = None


class DelegateSpec(Section, frozen=True, kw_only=True):
    library: Annotated[Library, about("The delegate's name or path")]
    options: Annotated[dict[str, str], about("Passed to the delegate as typed")] = {}
    paths: Annotated[tuple[Folder, ...], about("Further files and folders that its worker may read and write")] = ()


class ProviderSpec(Section, frozen=True, kw_only=True):
    provider: Annotated[Text, about("ONNX Runtime's name for it, such as OpenVINOExecutionProvider")]
    options: Annotated[dict[str, str], about("Passed to the provider as typed")] = {}
    library: Annotated[Folder | None, about("The path of its plugin, if it is one")] = None
    runtime_dir: Annotated[Folder | None, about("A folder with the build of onnxruntime that has the provider")] = None
    paths: Annotated[tuple[Folder, ...], about("Further files and folders that its worker may read and write")] = ()


class Accelerators(Section, frozen=True, kw_only=True):
    """Settings for each kind of device. The devices themselves are found by probing."""

    cpu: Annotated[CpuSpec, about("The processor")] = CpuSpec()
    edgetpu: Annotated[EdgeTpuSpec, about("Coral Edge TPUs")] = EdgeTpuSpec()
    hailo: Annotated[HailoSpec, about("Hailo-8, 8L and 10H")] = HailoSpec()
    kneron: Annotated[KneronSpec, about("Kneron KL520 and KL720")] = KneronSpec()
    delegates: Annotated[dict[Name, DelegateSpec], about("External TFLite delegates, named for `run_on`")] = {}
    providers: Annotated[dict[Name, ProviderSpec], about("ONNX Runtime execution providers, named for `run_on`")] = {}


class Limits(Section, frozen=True, kw_only=True):
    """A megabyte is 2**20 bytes."""

    max_payload_mb: Annotated[float, Meta(gt=0, le=256), about("The largest request")] = 16
    max_megapixels: Annotated[Positive, about("The largest picture")] = 50
    max_tensor_mb: Annotated[Positive, about("All the tensors of one run")] = 256
    queue_length: Annotated[Count, about("Requests that may wait")] = 64
    queue_mb: Annotated[Positive, about("The size of all waiting requests, and of each stream's waiting readings")] = 64
    max_senders: Annotated[Count, about("Senders of readings for each stream")] = 5000
    max_sessions: Annotated[Count, about("Sessions open at once")] = 32
    session_idle_s: Annotated[Positive, about("How long an unused session is kept")] = 300
    outbox_mb: Annotated[Positive, about("Stream events kept on disk while the broker is away")] = 256
    evidence_mb: Annotated[Positive, about("Event pictures and collected samples together")] = 256
    clips_mb: Annotated[Positive, about("All clips together")] = 1024
