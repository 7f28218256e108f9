"""A whole manifest."""

from typing import Literal

from inferd.manifest.local import Accelerators, Limits, MqttSpec, NodeSpec, Section
from inferd.manifest.models import ModelSpec


class Manifest(Section, frozen=True, kw_only=True):
    version: Literal[1]
    node: NodeSpec = NodeSpec()
    mqtt: MqttSpec = MqttSpec()
    accelerators: Accelerators = Accelerators()
    limits: Limits = Limits()
    models: dict[str, ModelSpec] = {}
