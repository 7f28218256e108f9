"""The topic tree."""

import re

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def node_root(prefix: str, node: str) -> str:
    return f"{prefix}/nodes/{node}"


def pool_root(prefix: str, pool: str) -> str:
    return f"{prefix}/pools/{pool}"


def client_status(prefix: str, client: str) -> str:
    return f"{prefix}/clients/{client}/status"


def matches(topic_filter: str, topic: str) -> bool:
    """Whether a subscription to `topic_filter` receives `topic`."""
    if topic.startswith("$") and topic_filter[:1] in "+#":
        return False
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted.pop()
        levels = levels[: len(wanted)]
    return len(wanted) == len(levels) and all(a in ("+", b) for a, b in zip(wanted, levels, strict=True))
