"""The topic tree."""


def node_root(prefix: str, node: str) -> str:
    return f"{prefix}/nodes/{node}"


def pool_root(prefix: str, pool: str) -> str:
    return f"{prefix}/pools/{pool}"


def client_status(prefix: str, client: str) -> str:
    return f"{prefix}/clients/{client}/status"


def further_discovery(topic: str) -> str:
    """A filter for the messages that hold whatever Home Assistant's `topic` has no room for."""
    return f"{topic.removesuffix('config')}+/config"


def matches(topic_filter: str, topic: str) -> bool:
    """Whether a subscription to `topic_filter` receives `topic`."""
    if topic.startswith("$") and topic_filter[:1] in "+#":
        return False
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted.pop()
        levels = levels[: len(wanted)]
    return len(wanted) == len(levels) and all(a in ("+", b) for a, b in zip(wanted, levels, strict=True))


def with_parent(topic_filter: str) -> tuple[str, str]:
    """AWS IoT does not take `x/#` to match `x`. With both filters, another broker may send that message twice."""
    return topic_filter, topic_filter.removesuffix("/#")


def reply_topic_fault(topic: str, prefix: str, allowed: tuple[str, ...]) -> str | None:
    """Why a requester may not have its reply sent to `topic`, if so."""
    if not 0 < len(topic.encode()) <= 1024 or topic.count("/") > 32 or topic[0] == "$" or {"+", "#"} & set(topic):
        return "is no plain topic of at most 1024 bytes and 33 levels"
    if topic.startswith(f"{prefix}/"):
        levels = [*topic[len(prefix) + 1 :].split("/"), "", ""]
        is_result = levels[0] in ("nodes", "pools") and levels[2] == "result"
        reserved = levels[0] in ("nodes", "pools", "groups", "files") and not is_result
        if reserved or (levels[0] == "clients" and levels[2] == "status"):
            return "is one of inferd's own topics"
        if is_result:
            return None
    if topic.startswith("homeassistant/"):
        return "is one of Home Assistant's topics"
    if not any(matches(topic_filter, topic) for topic_filter in allowed):
        return f"is outside this node's `mqtt.reply_topics`, {', '.join(allowed) or 'which is empty'}"
    return None
