"""A whole manifest."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from inferd.manifest.actions import SinkSpec
from inferd.manifest.fleet import FleetSpec
from inferd.manifest.integrations import FrigateSpec, HomeAssistantSpec, HttpSpec
from inferd.manifest.local import Accelerators, Limits, MqttSpec, NodeSpec
from inferd.manifest.models import ModelSpec
from inferd.manifest.streams import SourceSpec, StreamSpec
from inferd.manifest.values import Name, Section, about


class SiteSpec(Section, frozen=True, kw_only=True):
    """One node's own values. Once loaded, each entry is whole: merged over the shared one, or None if removed."""

    models: Annotated[dict[Name, ModelSpec | None], about("Merged over `models`. null removes an entry or a key")] = {}
    streams: Annotated[dict[Name, StreamSpec | None], about("Merged over `streams`, in the same way")] = {}


class Manifest(Section, frozen=True, kw_only=True):
    """The models that an inferd node serves, and how it reaches its broker, devices and cameras."""

    version: Annotated[Literal[1], about("The version of the manifest's format")]
    node: Annotated[NodeSpec, about("Who this node is")] = NodeSpec()
    mqtt: Annotated[MqttSpec, about("How to reach the broker")] = MqttSpec()
    accelerators: Annotated[Accelerators, about("Settings for each kind of device")] = Accelerators()
    sources: Annotated[dict[Name, SourceSpec], about("This machine's cameras and sensors, by name")] = {}
    sinks: Annotated[dict[Name, SinkSpec], about("The topics and webhooks that rules send to, by name")] = {}
    limits: Annotated[Limits, about("Bounds on requests, queues and storage")] = Limits()
    fleet: Annotated[FleetSpec | None, about("Signed releases. Absent: none are taken")] = None
    http: Annotated[HttpSpec | None, about("The status page and HTTP routes. Absent: no HTTP")] = None
    home_assistant: Annotated[HomeAssistantSpec, about("Home Assistant")] = HomeAssistantSpec()
    frigate: Annotated[FrigateSpec | None, about("Frigate's zmq detector. Absent: not served")] = None
    models: Annotated[dict[Name, ModelSpec], about("The models, by name")] = {}
    streams: Annotated[dict[Name, StreamSpec], about("Sources watched by models, by name")] = {}
    nodes: Annotated[dict[Name, SiteSpec], about("Only in a release: each site's own values, by its node's name")] = {}


def with_keys(manifest: Manifest, name: str, keys: Mapping[str, Any]) -> Manifest:
    """A copy in which one model has these keys over its own."""
    return replace(manifest, models=manifest.models | {name: replace(manifest.models[name], **keys)})
