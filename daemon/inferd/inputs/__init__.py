"""From a payload to the tensors of a model: pictures, sound and arrays."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# An input to fill with a picture, or what lends one for a picture's width over its height. That may be a canvas: less
# high or wide than the input, and standing for its top left.
Buffer = Array | Callable[[float], Any]
