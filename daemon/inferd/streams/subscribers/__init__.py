"""What becomes of a stream's results and events. A new subscriber is a module and a line in this table.

Each module has `subscribe(subscription) -> Subscriber | None`, which is called for each sender of each stream. They
hear in this order, so whatever is published has first been counted and kept.
"""

SUBSCRIBERS = {
    "rules": "inferd.streams.subscribers.rules",
    "totals": "inferd.streams.subscribers.totals",
    "evidence": "inferd.streams.subscribers.evidence",
    "clips": "inferd.streams.subscribers.clips",
    "history": "inferd.streams.subscribers.history",
    "trend": "inferd.streams.subscribers.trend",
    "publishing": "inferd.streams.subscribers.publishing",
    "sending": "inferd.streams.subscribers.sending",
    "presence": "inferd.streams.subscribers.presence",
    "snapshot": "inferd.streams.subscribers.snapshot",
    "collect": "inferd.streams.subscribers.collect",
}
