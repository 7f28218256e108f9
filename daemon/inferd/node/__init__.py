"""The daemon: scheduler, supervisor, routing table and health."""
