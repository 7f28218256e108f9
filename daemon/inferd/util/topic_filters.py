"""MQTT topic filters."""

import itertools


def overlap(one: str, other: str) -> bool:
    """Whether some topic may match both filters."""
    for first, second in itertools.zip_longest(one.split("/"), other.split("/")):
        if "#" in (first, second):
            return True
        if first is None or second is None or (first != second and "+" not in (first, second)):
            return False
    return True
