"""TFLite inference on an MQTT bus. Only the names in `__all__` are public."""

from inferd.core.errors import InferenceError

__version__ = "0.1.0"
__all__ = ["InferenceError", "__version__"]
