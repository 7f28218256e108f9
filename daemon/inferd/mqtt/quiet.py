"""When metrics are worth sending, on a node that states no interval."""

from collections.abc import Mapping
from typing import Any

USUAL_S, LONGEST_S = 10.0, 540.0  # the shipped alert takes ten minutes without metrics for a fault
_BYTES_A_DAY = 300_000
_SHORTEST_QUIET_S = 120.0
_ALWAYS_RISING = ("time", "uptime_s", "cpu_s", "gated")
_TOLERANCES = {"cpu_percent": 10.0, "memory_mb": 20.0, "temperature_c": 3.0, "accelerator_temperatures_c": 3.0}


def quiet_s(size: int) -> float:
    """How long metrics of this many bytes wait while they have no news."""
    return min(max(86400 * size / _BYTES_A_DAY, _SHORTEST_QUIET_S), LONGEST_S)


def has_news(new: Any, old: Any, tolerance: float = 0.0) -> bool:
    if isinstance(new, Mapping) and isinstance(old, Mapping):
        keys = new.keys() - _ALWAYS_RISING
        return new.keys() != old.keys() or any(has_news(new[k], old[k], _TOLERANCES.get(k, tolerance)) for k in keys)
    if isinstance(new, float) and isinstance(old, float):
        return abs(new - old) > tolerance
    return bool(new != old)
