"""Optional dependencies."""

import importlib.util

from inferd.errors import SetupError

_MODULES = {
    "broker": ("amqtt",),
    "frigate": ("zmq",),
    "http": ("aiohttp", "prometheus_client"),
    "onnx": ("onnxruntime",),
    "quantize": ("ai_edge_quantizer", "onnx", "onnxruntime"),
    "video": ("av",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise with the install command unless the extra is installed. Imports nothing."""
    for module in _MODULES[extra]:
        if importlib.util.find_spec(module) is None:
            raise SetupError(
                f"{purpose} needs {module}, which is not installed. In inferd's checkout, run: pip install '.[{extra}]'"
            )
