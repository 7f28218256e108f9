"""Values and helpers that every other package shares. Nothing here imports numpy or a runtime."""
