"""TFLite inference on an MQTT bus. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING

from inferd.errors import InferenceError

__version__ = "0.3.0"
__all__ = ["AsyncClient", "Client", "InferenceError", "__version__", "load", "nms"]

# Every process imports this module, so each of these waits for its first use.
_HOMES = {
    "AsyncClient": "inferd.client.async_api",
    "Client": "inferd.client.api",
    "load": "inferd.engine.api",
    "nms": "inferd.engine.api",
}

if TYPE_CHECKING:
    from inferd.client.api import Client
    from inferd.client.async_api import AsyncClient
    from inferd.engine.api import load, nms
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'inferd' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value

    def __dir__():
        return __all__
