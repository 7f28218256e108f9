"""Connections to a broker, and the adapters that speak inferd's topics over them."""
