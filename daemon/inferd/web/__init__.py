"""The HTTP side of a node: its status page, metrics, and two ways to ask for an inference."""
