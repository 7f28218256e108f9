"""Signed releases: their formats, the node that takes them, and the operator who rolls them out."""
