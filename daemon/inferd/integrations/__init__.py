"""Adapters that show a node in other tools over MQTT."""
